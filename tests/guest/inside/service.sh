# shellcheck shell=bash
# The packages and the unit.

postgres_fingerprint() {
    head --lines 3 /var/lib/postgresql/15/main/postmaster.pid
    find /etc/postgresql /var/lib/postgresql/15/main/postgresql.auto.conf -type f -exec md5sum {} +
}

check_install() {
    installs_and_leaves_postgres_alone dpkg --install /in/revision-1/*.deb
    doctor_says preload detail "installed but not preloaded"
    # udev reads a disk again after each write to it.
    udevadm control --stop-exec-queue
}

# installs_and_leaves_postgres_alone COMMAND...
installs_and_leaves_postgres_alone() {
    local before
    wait_until "PostgreSQL" sql 'SELECT 1'
    before=$(postgres_fingerprint)
    "$@" >/dev/null
    systemctl --quiet is-enabled cvmtune
    wait_until "the first parameters" get /healthz
    has_never_restarted
    [[ $(postgres_fingerprint) == "$before" ]] || fail "installing edited or restarted PostgreSQL"
    doctor_says preload fix shared_preload_libraries
    runuser -u postgres -- cvmtune status >/dev/null
    zgrep --quiet calibrate /usr/share/man/man1/cvmtune.1.gz
    bash -c 'source /usr/share/bash-completion/completions/cvmtune && complete -p cvmtune' >/dev/null
}

check_sandbox() {
    [[ $(</proc/sys/kernel/perf_event_paranoid) == 3 ]]
    local unit
    for unit in cvmtune.service "$(ps --no-headers --format unit:80 "$(helper_pid)")"; do
        systemd-analyze verify --man=no --recursive-errors=no "$unit"
        systemd-analyze security --threshold=20 "$unit" | tail --lines 1 | grep --only-matching 'level for [^:]*: [0-9.]*'
    done
    [[ $(stat --format %U "/proc/$(daemon_pid)") == cvmtune ]]
    local sets
    sets=$(grep --no-filename '^Cap' "/proc/$(daemon_pid)"/task/*/status | cut -f 2 | sort --unique)
    [[ $sets == 0000000000000000 ]] || fail "the serving process has capability sets $sets"
    [[ $(readlink "/proc/$(helper_pid)/exe") == /usr/bin/cvmtune-helper ]]
    [[ $(stat --format %s /usr/bin/cvmtune-helper) -le 2000000 ]] || fail "the helper's program is over 2 MB"
    # SYS_ADMIN, PERFMON and DAC_READ_SEARCH.
    grep --quiet '^CapPrm:.0000004000200004' "/proc/$(helper_pid)/status"
    holds "$(metric cvmtune_swiotlb_pool_size_bytes) == 64 * 2^20"
    metric cvmtune_swiotlb_pool_used_bytes >/dev/null
    metric 'cvmtune_cpu_clock_seconds_total{scope="machine"}' >/dev/null
    [[ $(systemctl show --property WatchdogTimestampMonotonic --value cvmtune) -gt \
        $(systemctl show --property ActiveEnterTimestampMonotonic --value cvmtune) ]]
}

# The unit of 0.1.0 starts the helper through the main program, and users have copies of it.
check_released_unit() {
    local dropin=/run/systemd/system/cvmtune-helper@.service.d before
    before=$(helper_pid)
    mkdir "$dropin"
    printf '[Service]\nExecStart=\nExecStart=/usr/bin/cvmtune helper\n' >"$dropin/released.conf"
    systemctl daemon-reload
    kill -KILL "$before"
    wait_until "a helper with all its sources" is_another_helper "$before"
    [[ $(readlink "/proc/$(helper_pid)/exe") == /usr/bin/cvmtune ]]
    rm -r "$dropin"
    systemctl daemon-reload
}

check_detect() {
    cvmtune detect --json | jq --exit-status '.technology == "none"' >/dev/null
    [[ $(metric cvmtune_confidential) == 0 ]]
    # The trap is really there: the leaf answers with the SEV bit set, though it is out of range.
    local eax
    eax=$(cpuid -1 -r -l 0x8000001f | grep --only-matching --perl-regexp 'eax=\K\w+')
    echo "  leaf 0x8000001F has EAX=$eax"
    ((eax & 2))
}

check_removal() {
    local refusal
    ! refusal=$(dpkg --remove postgresql-15-cvmtune 2>&1) || fail "the extension was removed from under PostgreSQL"
    [[ $refusal == */var/lib/postgresql/15/main*shared_preload_libraries* ]] || fail "$refusal"
    sql 'DROP EXTENSION cvmtune'
    sql 'ALTER SYSTEM RESET shared_preload_libraries'

    # Stopped, and set in an included file with a folder before the name.
    systemctl stop postgresql@15-main
    echo "shared_preload_libraries = 'auto_explain, \"\$libdir/cvmtune\"'" >/etc/postgresql/15/main/conf.d/a.conf
    ! dpkg --remove postgresql-15-cvmtune >/dev/null 2>&1 || fail "an included file was overlooked"
    echo "work_mem = 4 MB" >>/etc/postgresql/15/main/conf.d/a.conf
    ! dpkg --remove postgresql-15-cvmtune >/dev/null 2>&1 || fail "a mistake in the config hid the setting"
    echo "shared_preload_libraries = 'auto_explain' # , cvmtune" >/etc/postgresql/15/main/conf.d/a.conf

    dpkg --remove cvmtune >/dev/null
    ! pgrep --exact cvmtune || fail "the daemon outlived its package"
    dpkg --install /in/revision-2/cvmtune_*.deb >/dev/null
    wait_until "the daemon, installed again" get /healthz

    local backup=/var/lib/cvmtune/cluster-reports/settings-backup.json
    install -D /dev/null $backup
    [[ $(dpkg --purge postgresql-15-cvmtune cvmtune 2>&1) == *"Kept $backup"* ]]
    [[ $(find /var/lib/cvmtune -type f) == "$backup" ]] || fail "the purge did not keep the backup alone"
    rm $backup
    dpkg --install /in/revision-2/cvmtune_*.deb >/dev/null
    dpkg --purge cvmtune >/dev/null
    systemctl start postgresql@15-main
    wait_until "PostgreSQL" sql 'SELECT 1'
    local left
    left=$(find / /run -xdev -name '*cvmtune*' -not -path '/in/*' -not -path '/run/systemd/*'; getent passwd cvmtune; getent group cvmtune; pgrep cvmtune) || true
    [[ -z $left ]] || fail "the purge left: $left"
}
