# shellcheck shell=bash
# The bounce buffers. /dev/vdc is the one disk that uses them.

bounced_bytes() {
    metric cvmtune_swiotlb_bounced_bytes_total 0
}

has_bounced() {
    (($(bounced_bytes) >= $1))
}

has_a_new_ring() {
    local pid
    pid=$(helper_pid) && [[ $pid != "$1" ]] && grep --quiet perf_event "/proc/$pid/maps"
}

# expect_64_mib WHAT TOLERANCE_PERCENT DD_OPERAND...
expect_64_mib() {
    local what=$1 tolerance=$2 before added
    shift 2
    before=$(bounced_bytes)
    dd status=none bs=1M count=64 "$@"
    wait_until "the bytes of the $what" has_bounced $((before + (100 - tolerance) * 2 ** 26 / 100))
    # Bytes beyond the tolerance get time to show too.
    sleep 3
    added=$(($(bounced_bytes) - before))
    awk "BEGIN { printf \"  64 MiB of $what: $added bytes, %+.3f%%\n\", ($added / 2^26 - 1) * 100 }"
    holds "($added / 2^26 - 1)^2 <= ($tolerance / 100)^2"
}

check_bytes() {
    wait_until "the tracepoint" source_is_up swiotlb_bounces
    expect_64_mib "direct reads" 2 if=/dev/vdc iflag=direct of=/dev/null
    expect_64_mib "direct writes" 2 if=/dev/zero of=/dev/vdc oflag=direct
    holds "$(metric cvmtune_swiotlb_pool_peak_used_bytes) > 0"
    local before
    before=$(bounced_bytes)
    sleep 5
    [[ $(bounced_bytes) == "$before" ]] || fail "an idle disk added bytes"
}

check_small_ring() {
    local lost old_helper
    old_helper=$(helper_pid)
    configure 'ring_size = "4 KiB"'
    wait_until "a helper with the small ring" has_a_new_ring "$old_helper"
    lost=$(metric cvmtune_swiotlb_lost_events_total)
    expect_64_mib "reads with a 4 KiB ring" 10 if=/dev/vdc iflag=direct of=/dev/null
    lost=$(($(metric cvmtune_swiotlb_lost_events_total) - lost))
    echo "  $lost events lost"
    ((lost > 0))
    holds "$(metric cvmtune_swiotlb_estimated_bytes_total) > 0"
    configure ''
}

check_lockdown() {
    doctor_says swiotlb_bounces detail lockdown=confidentiality
    ! metric cvmtune_swiotlb_lost_events_total || fail "a source that is down has a series"
    source_is_up swiotlb_pool
    has_never_restarted
}

check_full_pool() {
    doctor_says swiotlb_pool state ok
    for skip in 0 16 32 48; do
        dd status=none if=/dev/vdc iflag=direct of=/dev/null bs=4M skip=$skip count=3 &
    done
    wait
    sleep 2
    doctor_says swiotlb_pool detail "nearly full"
    doctor_says swiotlb_pool fix "swiotlb=4096"
}

check_no_bounces() {
    dd status=none if=/dev/vdc iflag=direct of=/dev/null bs=1M count=16
    sleep 3
    source_is_up swiotlb_bounces
    [[ $(bounced_bytes) == 0 ]]
    doctor_says swiotlb_bounces detail "unless it boots with swiotlb=force"
    doctor_says swiotlb_pool detail "no swiotlb pool"
    has_never_restarted
}
