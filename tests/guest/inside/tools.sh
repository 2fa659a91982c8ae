# shellcheck shell=bash
# What the checks share.

fail() {
    echo "  $*" >&2
    exit 1
}

# wait_until WHAT COMMAND...
wait_until() {
    local what=$1 deadline=$((SECONDS + 240))
    shift
    until "$@" >/dev/null 2>&1; do
        ((SECONDS < deadline)) || fail "waited in vain for $what"
        sleep 0.5
    done
}

get() {
    curl --silent --fail --max-time 30 "http://127.0.0.1:9877$1"
}

# The sum of the series that start with this text. It fails if there is none, unless given a default.
metric() {
    get /metrics | awk -v start="$1" -v sum="${2:-}" \
        'index($0, start) == 1 { sum += $NF } END { if (sum == "") exit 1; printf "%.15g\n", sum }'
}

# An expression in awk, which has fractions.
holds() {
    awk "BEGIN { exit !($1) }"
}

source_is_up() {
    [[ $(metric "cvmtune_source_up{source=\"$1\"}") == 1 ]]
}

# doctor_says FINDING FIELD TEXT
doctor_says() {
    local said
    said=$({ cvmtune doctor --json || true; } | jq --raw-output ".findings[] | select(.name == \"$1\") | .$2")
    echo "  doctor on $1: $said"
    [[ $said == *"$3"* ]]
}

# The probes' level must stand still while the checks compare values, hence max_cpu_pressure.
configure() {
    printf '[probes]\nmax_cpu_pressure = 1\n[sampling]\n%s\n' "$1" >/etc/cvmtune/cvmtune.toml
    systemctl reload cvmtune
    sleep 4
}

daemon_pid() {
    systemctl show --property MainPID --value cvmtune
}

helper_pid() {
    pgrep --newest --exact cvmtune-helper
}

has_never_restarted() {
    systemctl --quiet is-active cvmtune && [[ $(systemctl show --property NRestarts --value cvmtune) == 0 ]]
}

sql() {
    runuser -u postgres -- /usr/lib/postgresql/15/bin/psql -XqAt -v ON_ERROR_STOP=1 -c "$1"
}
