# `make help` lists the targets.

PREFIX ?= /usr/local
DESTDIR ?=

# The newest of Debian's servers that is installed; else Debian 12's, which is then installed.
debian_servers := $(sort $(wildcard /usr/lib/postgresql/1[5-8]/bin/postgres))
debian_bindir := $(dir $(lastword /usr/lib/postgresql/15/bin/postgres $(debian_servers)))
PG_CONFIG ?= $(if $(wildcard /etc/debian_version),$(debian_bindir)pg_config,pg_config)
export PG_CONFIG

# Empty for a PostgreSQL that is not Debian's: it brings its own server and headers.
debian_major := $(patsubst /usr/lib/postgresql/%/bin/pg_config,%,$(filter /usr/lib/postgresql/%/bin/pg_config,$(PG_CONFIG)))
build_packages := build-essential libclang-dev libpq5 $(debian_major:%=postgresql-server-dev-%)
demo_packages := $(build_packages) $(debian_major:%=postgresql-%)
test_packages := $(demo_packages) prometheus cpuid openssl chromium python3-venv strace pgbouncer patroni etcd-server python3-etcd $(debian_major:%=postgresql-%-pgaudit) $(debian_major:%=postgresql-%-hypopg)
dashboards_packages := python3-venv
lint_packages := $(build_packages) $(dashboards_packages) shellcheck
bench_packages := $(demo_packages) prometheus-node-exporter
deb_packages := $(build_packages) debhelper
rpm_packages := $(build_packages) rpm
kubernetes_packages := etcd-server curl openssl python3
assert_packages := build-essential libclang-dev postgresql-server-dev-15 bzip2 strace
guest_packages := build-essential libclang-dev postgresql-server-dev-15 debhelper rpm xz-utils mmdebstrap e2fsprogs
image_packages := buildah mmdebstrap jq curl libcap2-bin
ci_packages := $(test_packages) $(lint_packages) $(assert_packages) $(guest_packages) $(kubernetes_packages)

target := $(or $(CARGO_TARGET_DIR),target)
binary := $(target)/release/cvmtune

.PHONY: build demo test test-assert test-upgrade test-guest test-image test-kubernetes soak fuzz deb rpm install lint dashboards bench help
# Cargo uses every core already, and two runs of apt would collide.
.NOTPARALLEL:

build: need-build ## Build the daemon and the extension (the default)
	cargo build --release --locked
	scripts/build-extension "$(PG_CONFIG)"

demo: need-demo build ## Show each part at work on a private PostgreSQL, in under three minutes
	scripts/demo "$(binary)" "$(PG_CONFIG)"

test: need-test ## Run the tests, on private PostgreSQL clusters
	scripts/build-extension "$(PG_CONFIG)"
	scripts/test

# Assertions do not change the server's ABI, so the library under test is the one that is shipped.
test-assert: PG_CONFIG = /usr/lib/postgresql/15/bin/pg_config
test-assert: need-assert ## Test on a server with assertions, also with PostgreSQL's regression suite
	scripts/build-extension "$(PG_CONFIG)"
	PG_CONFIG=$$(scripts/assert-postgres 15) && \
		scripts/test --test extension && \
		scripts/test --test regress --run-ignored only --success-output final && \
		DISCARD_CACHES=1 scripts/test --test extension guard::

test-upgrade: PG_CONFIG = /usr/lib/postgresql/15/bin/pg_config
test-upgrade: need-demo ## Test pg_upgrade from 15 to 18, which comes from conda-forge
	scripts/build-extension "$(PG_CONFIG)"
	new=$$(scripts/conda-postgres 18) && scripts/build-extension "$$new" && \
		OLD_PG_CONFIG="$(PG_CONFIG)" PG_CONFIG="$$new" scripts/test --test extension --run-ignored only upgrade::

test-guest: PG_CONFIG = /usr/lib/postgresql/15/bin/pg_config
test-guest: need-guest build ## Test the packages in an emulated guest with real bounce buffers
	tests/guest/run "$(binary)" $(ONLY)

test-image: need-image ## Build the Dockerfile with buildah, and run the image; needs root
	scripts/test-image

test-kubernetes: need-kubernetes ## Have a real API server, from conda-forge, validate the manifest
	scripts/test-kubernetes

soak: need-demo ## Run two of the tests at length: 10 million reads, and 30 minutes of trouble
	scripts/build-extension "$(PG_CONFIG)"
	SEGMENT_READS=10000000 scripts/test --test race --no-capture
	SOAK_SECONDS=1800 scripts/test --test soak --no-capture

fuzz: need-build ## Fuzz each of five parsers for 3 minutes
	scripts/fuzz $(ONLY)

deb: need-deb build ## Make the two Debian packages, in target/deb
	scripts/build-debs "$(binary)" "$(PG_CONFIG)" "$(target)/deb"

rpm: need-rpm build ## Make the two packages for RHEL 9's family and PGDG's paths, in target/rpm
	scripts/build-rpms "$(binary)" "$(PG_CONFIG)" "$(target)/rpm"

# Under sudo nothing is built: root may have no cargo, and would leave its files in the checkout.
install: ## Install the daemon and the extension: make && sudo make install
	@if [ -O . ] && command -v cargo >/dev/null; then $(MAKE) --no-print-directory build; fi
	@library=$$(scripts/build-extension --path "$(PG_CONFIG)") && for file in "$(binary)" "$(binary)-helper" "$$library"; do \
		[ -e "$$file" ] || { echo "$$file is not built. First run, without sudo: make PG_CONFIG=$(PG_CONFIG)" >&2; exit 1; }; \
	done
	install -D --mode 755 --target-directory "$(DESTDIR)$(PREFIX)/bin" "$(binary)" "$(binary)-helper"
	scripts/install-extension "$(PG_CONFIG)" "$(DESTDIR)"

lint: need-lint ## Run rustfmt, shellcheck, ruff, mypy and clippy, with warnings denied
	cargo fmt --all --check
	shellcheck --external-sources .ci/run $$(find scripts tests/guest -type f) packaging/*.p* examples/pgbench-latency
	scripts/python -m ruff format --check --no-cache
	scripts/python -m ruff check --no-cache
	scripts/python -m mypy --cache-dir "$(target)/mypy"
	scripts/python dashboards/source/generate.py --check
	cargo clippy --workspace --all-targets --locked -- --deny warnings
	cargo fmt --check --manifest-path fuzz/Cargo.toml
	cargo clippy --locked --manifest-path fuzz/Cargo.toml --target-dir "$(target)/fuzz" -- --deny warnings
	scripts/build-extension --lint "$(PG_CONFIG)"

dashboards: need-dashboards ## Write the Grafana dashboards from their source
	scripts/python dashboards/source/generate.py

bench: need-bench ## Measure cvmtune beside its peers; wants a quiet machine
	scripts/build-extension "$(PG_CONFIG)"
	cargo bench --locked --bench '$(or $(ONLY),*)'

need-%:
	@scripts/need-rust
	@scripts/need-packages $(sort $($*_packages))

help: ## List the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | while IFS='|' read -r name text; do \
		printf '  make %-15s %s\n' "$$name" "$$text"; \
	done
	@printf '\n'
	@printf '  %-20s %s\n' \
		PG_CONFIG= 'The PostgreSQL to build for, 15 to 18 (now $(PG_CONFIG))' \
		PREFIX= 'The daemon goes in PREFIX/bin (now $(PREFIX))' \
		DESTDIR= 'Install under this folder, for packaging' \
		ONLY= 'Run one benchmark, guest or fuzzer, such as ONLY=daemon or ONLY=6.12'
	@printf '\nA target installs the Debian packages that it lacks, and says so first.\n'
