# shellcheck shell=bash
# PostgreSQL, with the extension loaded.

is_live() {
    [[ $(sql 'SELECT state FROM cvmtune.status') == live ]]
}

eta_dm() {
    sql "SELECT value FROM cvmtune.parameters WHERE name = 'eta_dm'"
}

# eta_dm_is COMPARISON
eta_dm_is() {
    holds "$(eta_dm) $1"
}

is_measured_for_good() {
    get /status.json | jq --exit-status '.provisional == false'
}

restart_postgres() {
    systemctl restart postgresql@15-main
    wait_until "PostgreSQL" sql 'SELECT 1'
}

check_postgres() {
    sql "ALTER SYSTEM SET shared_preload_libraries = 'cvmtune'"
    restart_postgres
    sql 'CREATE EXTENSION cvmtune'
    wait_until "the state live" is_live
    cvmtune doctor >/dev/null
    runuser -u postgres -- cvmtune doctor --dsn 'host=/var/run/postgresql user=postgres' >/dev/null
}

# The README's SQL, as a new user would paste it.
check_readme() {
    runuser -u postgres -- createdb new
    awk '/^```/ { is_sql = /sql$/; next } is_sql' /in/README.md | sed 's/…/count(*) FROM pg_class/' |
        runuser -u postgres -- psql -Xq -v ON_ERROR_STOP=1 new >/root/printed
    grep --quiet live /root/printed
    grep --quiet calibrated /root/printed
}

check_cold_scan() {
    cold_scan_moves_eta_dm /dev/vdc
}

# It leaves the table `cold` on the device, which is mounted at /mnt.
cold_scan_moves_eta_dm() {
    configure $'reference_scan_rate = "1 MiB"\nbounce_smoothing = "2s"'
    mkfs.ext4 -q -F -E lazy_itable_init=0,lazy_journal_init=0 "$1"
    mount "$1" /mnt
    install --directory --owner postgres /mnt/space
    sql "CREATE TABLESPACE bouncing LOCATION '/mnt/space'"
    sql "CREATE UNLOGGED TABLE cold WITH (fillfactor = 10) TABLESPACE bouncing
         AS SELECT i, repeat('x', 700) FROM generate_series(1, 8000) i"
    sql 'CREATE UNLOGGED TABLE cached WITH (fillfactor = 10) AS SELECT * FROM cold LIMIT 2000; ANALYZE cached, cold'
    restart_postgres
    sql 'SELECT count(*) FROM cached' >/dev/null
    wait_until "a quiet sweep" is_measured_for_good
    wait_until "no bounced reads" bounced_share_is_zero
    sleep 2
    local before during
    sync
    read -ra before < <(costs_while_cold)
    wait_until "eta_dm to rise from ${before[0]}" a_cold_scan_raises_eta_dm "${before[0]}"
    read -ra during </root/costs
    wait_until "no bounced reads" bounced_share_is_zero
    wait_until "eta_dm to settle at ${before[0]}" eta_dm_is "<= 1.15 * ${before[0]}"
    echo "  eta_dm: ${before[0]}, then ${during[0]}, then $(eta_dm)"
    echo "  a scan of the cold table: ${before[1]}, then ${during[1]}; a join of the cached one: ${before[2]}, then ${during[2]}"
    holds "${during[1]} > 1.01 * ${before[1]}" || fail "the cold table's cost did not rise"
    [[ ${during[*]:2} == "${before[*]:2}" ]] || fail "the cached table's cost or plan moved"
    sql 'DROP TABLE cached'
}

# Only the table leaves the kernel's cache, as reading psql anew would take seconds.
evict_cold() {
    find /mnt/space -type f -exec dd if={} iflag=nocache count=0 status=none ';'
}

# Prints eta_dm, the cost of scanning `cold`, and the cost and the plan of a join of `cached`.
costs_while_cold() {
    evict_cold
    sql "SELECT concat_ws(' ', (SELECT value FROM cvmtune.parameters WHERE name = 'eta_dm'),
             (SELECT max(total_cost) FROM cvmtune.explain('TABLE cold') WHERE plan = 'calibrated'), max(total_cost), string_agg(operation, ' '))
         FROM cvmtune.explain('SELECT * FROM cached a JOIN cached b USING (i)') WHERE plan = 'calibrated'"
}

# The rise lasts only seconds, so a slow guest can miss it and must scan again.
a_cold_scan_raises_eta_dm() {
    evict_cold &&
        sql 'SELECT count(*) FROM cold' &&
        costs_while_cold >/root/costs &&
        holds "$(cut --delimiter ' ' --fields 1 /root/costs) > 1.15 * $1"
}

# Prints what the latest replay was charged for bouncing a page, in ms.
bounce_of_a_replay() {
    grep --only-matching '[0-9.]* for its bounce' /var/log/postgresql/postgresql-15-main.log | tail --lines 1 | cut --delimiter ' ' --fields 1
}

# Clients read `cold` from the disk, and the guard searches after PAUSE_COMMAND.
# a_replay_pays COMPARISON PAUSE_COMMAND...
a_replay_pays() {
    sql 'ALTER SYSTEM SET cvmtune.max_trials = 0'
    sql 'SELECT pg_reload_conf(), cvmtune.reset()'
    for _ in 1 2 3; do
        evict_cold
        sql 'SET cvmtune.mode = guarded; SELECT count(*) FROM cold WHERE i > 0'
    done
    "${@:2}"
    sql 'ALTER SYSTEM RESET cvmtune.max_trials'
    sql 'SELECT pg_reload_conf(), cvmtune.search(queryid) FROM cvmtune.statements'
    wait_until "a verdict" is_searched
    holds "$(bounce_of_a_replay) $1"
}

is_searched() {
    [[ $(sql 'SELECT bool_or(searching) FROM cvmtune.statements') == f ]]
}

check_cold_replay() {
    sql 'CREATE INDEX ON cold (i)'
    sql 'ALTER SYSTEM SET log_min_messages = debug1'
    sql "ALTER SYSTEM SET shared_buffers = '16MB'"
    restart_postgres
    local quiet reader
    a_replay_pays '>= 0' wait_until "no bounced reads" is_quiet >/dev/null
    quiet=$(bounce_of_a_replay)
    rm -f /root/stop
    while [[ ! -e /root/stop ]]; do
        dd status=none if=/dev/vdc iflag=direct of=/dev/null bs=1M count=4
        sleep 0.5
    done &
    reader=$!
    wait_until "a higher charge" a_replay_pays "> 10 * $quiet" sleep 3
    touch /root/stop
    wait $reader
    echo "  a page's bounce in a replay: $quiet ms, and $(bounce_of_a_replay) ms while the disk is read"
}

is_quiet() {
    bounced_share_is_zero && sleep 3
}

# Each method reads `cold` once from the bouncing disk, so each must show at least its size.
check_joins() {
    local size
    size=$(sql "SELECT pg_relation_size('cold')")
    sql 'CREATE TABLE keys AS SELECT generate_series(1, 20) i; ANALYZE keys'
    echo 'SELECT count(*) FROM cold JOIN keys USING (i)' >/root/join.sql
    runuser -u postgres -- /usr/lib/postgresql/15/bin/createuser --role pg_read_all_data root
    cvmtune profile --dsn 'dbname=postgres user=root' --query /root/join.sql --joins -o /root/joins.json --html /root/joins.html \
        --prepare 'systemctl restart postgresql@15-main; sync; echo 1 >/proc/sys/vm/drop_caches' | sed 's/^/  /'
    jq --exit-status --argjson size "$size" '.runs[0].phases | length == 3 and all(
        .bounced_bytes >= $size and .bounced_bytes < 1.1 * $size and .bounced_bytes == (.bounced_bytes_each_second | add)
        and .cpu_seconds > 0 and .cycles == null)' /root/joins.json >/dev/null
    [[ $(grep --only-matching '<svg' /root/joins.html | wc --lines) == 3 ]]
    [[ $(get /) == *"all devices"* ]]
    jq --exit-status '.runs[0].phases | all(.bounce_copy_seconds > 0 and .bounce_copy_seconds < .seconds)' /root/joins.json >/dev/null
    # The daemon's sandbox hides the server's processes, so this shows that the helper reads them.
    wait_until "the share of bounce copies" a_cold_scan_has_a_share_of_bounces
    cvmtune status | sed --quiet '/^In the last/,/^No figure/s/^/  /p'
}

a_cold_scan_has_a_share_of_bounces() {
    evict_cold
    sql 'SELECT count(*) FROM cold'
    holds "$(metric 'cvmtune_overhead_ratio{cause="bounce_copies"' 0) > 0"
}

# The same rows are read from a disk that bounces and from one that does not.
check_bounces_rank_first() {
    sql 'CREATE UNLOGGED TABLE direct WITH (fillfactor = 10) AS TABLE cold; ANALYZE direct'
    sql "ALTER SYSTEM SET shared_buffers = '16MB'"
    restart_postgres
    runuser -u postgres -- /usr/lib/postgresql/15/bin/createuser --role pg_read_all_data root
    local table file until
    mkfifo /root/rows
    for table in direct cold; do
        file=/var/lib/postgresql/15/main/$(sql "SELECT pg_relation_filepath('$table')")
        echo "SELECT count(*) FROM $table" >/root/scan.sql
        cvmtune profile --dsn 'dbname=postgres user=root' --query /root/scan.sql --warmup 2 --runs 15 -o "/root/$table.json" \
            --prepare "sync; dd if=$file iflag=nocache count=0 status=none" >/dev/null
    done
    cvmtune compare --details /root/direct.json /root/cold.json | sed 's/^/  /'
    until=$((SECONDS + 70))
    # One session scans, and each row that comes back starts the next eviction.
    # shellcheck disable=SC2094
    while ((SECONDS < until)); do
        echo 'SELECT count(*) FROM cold;'
        read -r <&3
        dd if="$file" iflag=nocache count=0 status=none
    done 3</root/rows | runuser -u postgres -- psql --no-align --tuples-only >/root/rows
    cvmtune status | sed --quiet '/^In the last/,/^No figure/s/^/  /p'
    [[ $(cvmtune compare --json /root/direct.json /root/cold.json | jq --raw-output '.answer.grown[0].measure') == 'bounce copies' ]]
    [[ $(get /metrics | grep '^cvmtune_overhead_ratio' | sort --key 2 --general-numeric-sort | tail --lines 1) == *bounce_copies* ]]
}

bounced_share_is_zero() {
    [[ $(metric cvmtune_bounced_share) == 0 ]]
}

postgres_clock() {
    metric 'cvmtune_cpu_clock_seconds_total{scope="postgres"}'
}

check_cgroup() {
    local cgroup=/sys/fs/cgroup/system.slice/system-postgresql.slice/postgresql@15-main.service inode before
    wait_until "PostgreSQL's cgroup" source_is_up postgres_cgroup
    inode=$(stat --format %i "$cgroup")
    restart_postgres
    [[ $(stat --format %i "$cgroup") != "$inode" ]] || fail "the restart kept the cgroup, so this shows nothing"
    sleep 2
    wait_until "the new cgroup" source_is_up postgres_cgroup
    before=$(postgres_clock)
    sql "DO \$\$ BEGIN WHILE clock_timestamp() < now() + '2 s' LOOP END LOOP; END \$\$"
    sleep 2
    holds "$(postgres_clock) > $before + 0.3"
}

# Queries run, in new sessions, all the while that COMMAND does, and must see the same parameters.
serves_throughout() {
    local parameters='SELECT pg_postmaster_start_time(), array_agg(p) FROM cvmtune.parameters p' before loop
    before=$(sql "$parameters")
    rm -f /root/stop
    while [[ ! -e /root/stop ]]; do
        sql "$parameters" 2>&1 || true
        sleep 0.2
    done >/root/answers &
    loop=$!
    "$@"
    touch /root/stop
    wait $loop
    echo "  $(wc --lines </root/answers) queries meanwhile"
    [[ $(sort --unique /root/answers) == "$before" ]] || fail "PostgreSQL's answers changed: $(uniq /root/answers)"
}

# Whatever ends the daemon ends its helper too.
is_another_helper() {
    local helper
    helper=$(helper_pid) && [[ $helper != "$1" ]] && source_is_up swiotlb_bounces && source_is_up swiotlb_pool
}

# A heartbeat counts as live for 30 s, so the state alone would not show that the new daemon is read.
has_a_heartbeat_since() {
    [[ $(sql "SELECT state = 'live' AND clock_timestamp() - age > to_timestamp($1) FROM cvmtune.status") == t ]]
}

recovers_from() {
    local helper
    helper=$(helper_pid)
    "$@" >/dev/null
    wait_until "a new helper with all its sources" is_another_helper "$helper"
    wait_until "a new heartbeat in PostgreSQL" has_a_heartbeat_since "$EPOCHREALTIME"
}

check_kills() {
    # The earlier checks' reads raise eta_dm for a while, and its fall would be blamed on a kill.
    wait_until "no bounced reads" bounced_share_is_zero
    wait_until "a new heartbeat in PostgreSQL" has_a_heartbeat_since "$EPOCHREALTIME"
    serves_throughout recovers_from kill -KILL "$(helper_pid)"
    has_never_restarted
    serves_throughout recovers_from kill -KILL "$(daemon_pid)"
}

check_upgrade() {
    local config
    config=$(</etc/cvmtune/cvmtune.toml)
    serves_throughout recovers_from dpkg --install /in/revision-2/*.deb
    [[ $(dpkg-query --show --showformat "\${Version}" cvmtune) == *-2 ]]
    [[ $(</etc/cvmtune/cvmtune.toml) == "$config" ]]
}
