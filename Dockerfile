# The daemon alone. docs/deploy.md gives the capabilities and mounts that each source needs.
ARG BUILD_IMAGE=rust:1.95-slim-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
RUN apt-get update && apt-get install --yes --no-install-recommends libcap2-bin
WORKDIR /src
COPY . .
# --cap-add gives nothing to a user other than root, unless the file asks for it. Permitted only,
# so the helper also starts where none is granted.
RUN cargo build --release --locked \
    && setcap cap_sys_admin,cap_perfmon,cap_dac_read_search=p target/release/cvmtune-helper

FROM ${RUNTIME_IMAGE}
COPY --from=build /src/target/release/cvmtune /src/target/release/cvmtune-helper /usr/local/bin/
RUN apt-get update && apt-get install --yes --no-install-recommends libpq5 && rm -r /var/lib/apt/lists/* \
    && install -d -o 9877 -g 9877 /run/cvmtune /var/lib/cvmtune \
    && install -d /etc/cvmtune \
    && echo 'listen = "0.0.0.0:9877"' >/etc/cvmtune/cvmtune.toml
# A number, so that Kubernetes can check runAsNonRoot.
USER 9877:9877
ENV XDG_RUNTIME_DIR=/run XDG_STATE_HOME=/var/lib
EXPOSE 9877
HEALTHCHECK --interval=30s --timeout=5s --start-period=60s CMD ["cvmtune", "status"]
ENTRYPOINT ["cvmtune"]
CMD ["run"]
