# shellcheck shell=bash
# An upgrade from the packages of an earlier release, with all that it has stored.

misplanned='SELECT count(*) FROM parcels p JOIN scans s USING (order_id)
            WHERE (p.depot, p.region, p.carrier, s.depot, s.region, s.carrier) = (7, 7, 7, 7, 7, 7)'

runs_the_adopted_plan() {
    [[ $(PGOPTIONS='-c cvmtune.mode=guarded' sql "EXPLAIN $misplanned") != *"Nested Loop"* ]]
}

has_a_winner_again() {
    PGOPTIONS='-c cvmtune.mode=guarded' sql "$misplanned" && runs_the_adopted_plan
}

stored_files() {
    md5sum /var/lib/cvmtune/{units,settings-backup}.json
    jq '.measured_at, .recent_levels[0].dram_latency_ns' /var/lib/cvmtune/profile.json
}

as_root_in_postgres() {
    cvmtune settings "$1" --dsn 'dbname=postgres user=root' >/dev/null
}

check_released_state() {
    wait_until "PostgreSQL" sql 'SELECT 1'
    dpkg --install /in/released/*.deb >/dev/null
    cvmtune --version | tee /root/released
    wait_until "the first parameters" get /healthz
    check_postgres
    wait_until "a quiet sweep" is_measured_for_good
    # Timings under emulation are too noisy to measure units, so that release's sample stands in.
    install --owner cvmtune --mode 644 /in/units-v1.json /var/lib/cvmtune/units.json
    sql 'CREATE ROLE root LOGIN SUPERUSER'
    sql 'ALTER SYSTEM SET random_page_cost = 3.5'
    sql 'ALTER SYSTEM SET cvmtune.above_cost = 0'
    as_root_in_postgres apply
    sql "$(</in/tables.sql)"
    ! runs_the_adopted_plan || fail "the stock plan has no nested loop, so this shows nothing"
    PGOPTIONS='-c cvmtune.mode=always -c cvmtune.avoid_join=nestloop' runuser -u postgres -- /usr/lib/postgresql/15/bin/psql -Xq \
        -v ON_ERROR_STOP=1 -c "$misplanned" -c 'SELECT cvmtune.adopt(cvmtune.last_plan(), 1000000, 100000)' >/dev/null
    runs_the_adopted_plan
}

check_released_upgrade() {
    local before
    before=$(stored_files)
    serves_throughout recovers_from dpkg --install /in/revision-1/*.deb
    [[ $(cvmtune --version) != "$(</root/released)" ]]
    runs_the_adopted_plan
    restart_postgres
    wait_until "the state live" is_live
    # The stored prices can give another plan under today's formulas. That must be said, and mended.
    if ! runs_the_adopted_plan; then
        sql 'ALTER SYSTEM SET cvmtune.trial_delay = 0'
        sql 'ALTER SYSTEM SET cvmtune.replay_cpu_share = 1'
        sql 'SELECT pg_reload_conf()' >/dev/null
        wait_until "a new winner" has_a_winner_again
        grep "this release's cost formulas" /var/log/postgresql/postgresql-15-main.log
    fi
    sql 'ALTER EXTENSION cvmtune UPDATE'
    runs_the_adopted_plan
    [[ $(sql 'SELECT count(*) FROM cvmtune.cost_units') == 5 ]]
    [[ $(stored_files) == "$before" ]]
    as_root_in_postgres revert
    [[ $(sql 'SHOW random_page_cost') == 3.5 ]]
}
