"""The dashboard for many VMs."""

from grafana_foundation_sdk.models.common import BigValueTextMode

import reasons
from panels import Graph, Stat

MATCHERS = 'job=~"$job", instance=~"$instance"'
# The label is empty for a VM's default cluster.
CLUSTER = "{{instance}} {{pg_cluster}}"


def _rate(metric: str, more: str = "") -> str:
    return f"rate(cvmtune_{metric}{{@{more}}}[$__rate_interval])"


def _machine_rate(metric: str) -> str:
    return _rate(metric, ', scope="machine"')


def _by_vm(title: str, description: str, unit: str, why_empty: str, promql: str) -> Graph:
    return Graph(title, description, unit, why_empty, {"{{instance}}": promql}, width=6)


def _by_cluster(title: str, description: str, unit: str, why_empty: str, promql: str) -> Graph:
    return Graph(title, description, unit, why_empty, {CLUSTER: promql}, width=6)


ANSWERS: list[Graph | Stat] = [
    Stat(
        "Is it working?",
        "Daemons that write their parameters, and those that Prometheus cannot reach.",
        "suffix: VMs",
        reasons.NO_DAEMON,
        {
            "publishing": 'sum(cvmtune_task_up{@, task="segment", pg_cluster=""})',
            "unreachable": "sum(1 - up{@})",
        },
        height=8,
    ),
    Graph(
        "Where does the overhead go?",
        "Shares of the time in which PostgreSQL's processes ran or waited to run, over all servers.",
        "percentunit",
        reasons.NO_USAGE,
        {
            "{{cause}}": "sum by (cause) (cvmtune_overhead_ratio{@}"
            " * ignoring (cause, basis) group_left cvmtune_postgres_busy_processes{@})"
            " / scalar(sum(cvmtune_postgres_busy_processes{@}))"
        },
        width=12,
    ),
    Stat(
        "What have the settings saved?",
        "The proved share of time, as the mean of the servers that have proved cost settings.",
        "percentunit",
        reasons.NO_PROOF,
        {"saved": 'avg(cvmtune_settings_saving_ratio{@, figure="proved"})'},
        height=8,
    ),
    Stat(
        "What has the guard saved?",
        "Over the chosen period and all servers, by the clients' own times.",
        "s",
        reasons.NO_GUARD,
        {"saved": "sum(increase(cvmtune_guard_saved_seconds_total{@}[$__range]))"},
        height=8,
    ),
]

# Nothing in this row needs a PMU, a privilege or a connection.
OVERVIEW: list[Graph | Stat] = [
    Stat(
        "VMs by technology",
        "What encrypts each guest's memory. This is detection, not attestation.",
        "suffix: VMs",
        reasons.NO_DAEMON,
        {"{{technology}}": "count by (technology) (cvmtune_platform_info{@})"},
        width=8,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
    Stat(
        "Oldest measurement",
        "The VM that has gone longest without a sweep.",
        "s",
        reasons.NO_SWEEP,
        {"{{instance}}": "topk(1, cvmtune_profile_age_seconds{@})"},
        width=8,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
    Stat(
        "Smallest effective cache",
        "The VM whose backends get the least cache.",
        "bytes",
        reasons.NO_SWEEP,
        {"{{instance}}": 'bottomk(1, cvmtune_cache_budget_bytes{@, pg_cluster=""})'},
        width=8,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
    Stat(
        "Sources of readings",
        "The share of VMs on which each source works. Most confidential VMs have no counters.",
        "percentunit",
        reasons.NO_DAEMON,
        {"{{source}}": "avg by (source) (cvmtune_source_up{@})"},
        width=24,
        height=3,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
]

MEMORY: list[Graph | Stat] = [
    _by_vm(
        "Usable share of the L3 cache",
        "The share of the reported L3 that one backend really gets.",
        "percentunit",
        reasons.NO_SWEEP,
        "cvmtune_cache_budget_bytes{@} / cvmtune_l3_reported_bytes{@}",
    ),
    _by_vm(
        "Memory latency",
        "One random load from memory, with its TLB miss.",
        "ns",
        reasons.NO_SWEEP,
        "1e9 * (cvmtune_dram_latency_seconds{@} + cvmtune_translation_seconds{@})",
    ),
    _by_cluster(
        "Penalty for moving data",
        "eta_dm for an 8 KiB page that does not fit the cache. Stock seq_page_cost is 1.",
        "suffix: cost units",
        reasons.NO_SWEEP,
        "8192 * cvmtune_eta_dm{@}",
    ),
    _by_cluster(
        "Penalty for a random access",
        "eta_rmp. Stock cpu_tuple_cost is 0.01.",
        "suffix: cost units",
        reasons.NO_SWEEP,
        "cvmtune_eta_rmp{@}",
    ),
]

ADVICE: list[Graph | Stat] = [
    Stat(
        "Open advice",
        "The VMs on which each change is advised. cvmtune advise gives it, with its gain and its risk.",
        "suffix: VMs",
        reasons.NO_DAEMON,
        {"{{item}}": "sum by (item) (max by (item, instance) (cvmtune_advice_open{@}))"},
        width=24,
        height=3,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
    *(
        _by_vm(title, description, "s", why_empty, f'cvmtune_overhead_seconds{{@, kind="{kind}"}}')
        for title, description, why_empty, kind in [
            ("Trap to the host", "One instruction that the host answers.", reasons.NO_SWEEP, "host_trap"),
            ("Wake-up", "Waking a thread on another, idle vCPU.", reasons.NO_WAKEUP, "wakeup"),
            ("First touch of a page", "The fault that maps a new page.", reasons.NO_SWEEP, "first_touch"),
            ("Reading the clock", "One call of clock_gettime.", reasons.NO_SWEEP, "clock_read"),
        ]
    ),
]

TRAFFIC: list[Graph | Stat] = [
    _by_vm(
        "Cycles per instruction",
        "CPI of each machine that has counters.",
        "suffix: cycles",
        reasons.NO_PMU,
        f"{_machine_rate('cycles_total')} / {_machine_rate('instructions_total')}",
    ),
    _by_vm(
        "dTLB misses in 1,000 instructions",
        "Each costs a page walk, which SEV-SNP checks against the RMP.",
        "suffix: misses",
        reasons.NO_PMU,
        f"1000 * {_machine_rate('dtlb_misses_total')} / {_machine_rate('instructions_total')}",
    ),
    _by_vm(
        "Mapped through bounce buffers",
        "Bytes mapped, over all devices."
        " A buffer that is mapped once and reused, as in gVNIC's receive path, counts once.",
        "Bps",
        reasons.NO_BOUNCES,
        f"sum by (instance) ({_rate('swiotlb_bounced_bytes_total')})",
    ),
    _by_vm(
        "Bounce buffer pool in use",
        "The peak over the pool's size. A full pool shows as I/O errors."
        " A pool that grows by itself can stay just under 100% without harm.",
        "percentunit",
        reasons.NO_POOL,
        "max_over_time(cvmtune_swiotlb_pool_peak_used_bytes{@}[$__rate_interval])"
        " / cvmtune_swiotlb_pool_size_bytes{@}",
    ),
]

PLANNER: list[Graph | Stat] = [
    Graph(
        "The model's worst error",
        "The factor by which each cluster's worst prediction of a join's time is too high or too low.",
        "suffix: times",
        reasons.NO_FIT,
        {CLUSTER: "exp(max by (instance, pg_cluster) (abs(ln(cvmtune_fit_check_ratio{@}))))"},
        width=24,
        has_steps=True,
    ),
    _by_cluster(
        "random_page_cost",
        "The setting in force on each server.",
        "suffix: cost units",
        reasons.NO_CONNECTION,
        'cvmtune_server_setting{@, setting="random_page_cost"}',
    ),
    _by_cluster(
        "Settings changed by the daemon",
        "Since each daemon started, over all settings.",
        "suffix: changes",
        reasons.NO_FEED,
        "sum by (instance, pg_cluster) (cvmtune_setting_changes_total{@})",
    ),
    Stat(
        "Extension",
        "Servers by the extension's state.",
        "suffix: servers",
        reasons.NO_CONNECTION,
        {"{{state}}": "sum by (state) (cvmtune_extension_state{@}) > 0"},
        width=6,
        height=8,
        shows=BigValueTextMode.VALUE_AND_NAME,
    ),
    Stat(
        "Time saved and spent",
        "Over the chosen period. Both are estimates, against the stock plans' own runs.",
        "s",
        reasons.NO_GUARD,
        {
            "saved": "sum(increase(cvmtune_guard_saved_seconds_total{@}[$__range]))",
            "spent searching": "sum(increase(cvmtune_guard_lost_seconds_total{@}[$__range]))",
        },
        width=6,
        height=8,
    ),
    Graph(
        "Statements by verdict",
        "Statements that the guards know, over all servers.",
        "suffix: statements",
        reasons.NO_GUARD,
        {"{{verdict}}": "sum by (verdict) (cvmtune_guard_statements{@})"},
        width=12,
        has_steps=True,
    ),
    Graph(
        "Net time saved per minute",
        "Below zero, the search costs more than adopted plans save.",
        "s",
        reasons.NO_GUARD,
        {CLUSTER: f"60 * ({_rate('guard_saved_seconds_total')} - {_rate('guard_lost_seconds_total')})"},
        width=12,
    ),
]

ROWS = {
    "Answers": ANSWERS,
    "The machines": OVERVIEW,
    "Advice and overheads": ADVICE,
    "Cache, latency and penalties": MEMORY,
    "Counters and bounce buffers": TRAFFIC,
    "Planner settings and the search for faster plans": PLANNER,
}

# Many machines can never fill this, so it takes one line until it is opened.
COLLAPSED = {"Counters and bounce buffers"}
