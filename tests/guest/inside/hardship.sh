# shellcheck shell=bash
# What only a machine of its own can have done to it.

check_clock_step() {
    local step
    for step in '+40 days' '-80 days' '+40 days'; do
        date --set "$step" >/dev/null
        sleep 3
        [[ $(sql "SELECT state = 'live' AND age BETWEEN '0' AND '30 s' FROM cvmtune.status") == t ]] || fail "not live after $step"
        [[ $(cvmtune status) == live* ]]
        holds "$(metric cvmtune_profile_age_seconds 0) >= 0"
        [[ $step != -* ]] || doctor_says profile detail "set back"
        get / >/dev/null
    done
    has_never_restarted
}

check_small_machine() {
    local cgroup=/sys/fs/cgroup/system.slice/cvmtune.service
    systemctl stop cvmtune
    rm /var/lib/cvmtune/profile.json
    systemctl set-property --runtime cvmtune MemoryMax=256M AllowedCPUs=0
    systemctl start cvmtune
    wait_until "a sweep" test -e /var/lib/cvmtune/profile.json
    [[ $(<$cgroup/memory.max) == $((256 << 20)) && $(<$cgroup/cpuset.cpus.effective) == 0 ]]
    grep --quiet --line-regexp 'max 0' $cgroup/memory.events
    echo "  at most $(($(<$cgroup/memory.peak) >> 20)) MiB"
    wait_until "the parameters" get /healthz
    is_live
}
