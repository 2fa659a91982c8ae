"""The dashboard for one VM. The label pg_cluster is empty for the default cluster."""

from grafana_foundation_sdk.models.common import BigValueTextMode

import reasons
from panels import Graph, Stat

MATCHERS = 'job="$job", instance="$instance"'


def _rate(metric: str, more: str = "") -> str:
    return f"rate(cvmtune_{metric}{{@{more}}}[$__rate_interval])"


def _setting(kind: str, names: str) -> str:
    return f'cvmtune_{kind}_setting{{@, setting=~"{names}"}}'


def _each_thousand_instructions(metric: str) -> str:
    return f"1000 * {_rate(metric)} / {_rate('instructions_total')}"


ANSWERS: list[Graph | Stat] = [
    Stat(
        "Is it working?",
        "Whether the daemon's last write to the segment, which PostgreSQL reads, succeeded.",
        "none",
        reasons.NO_SWEEP,
        {"segment {{pg_cluster}}": 'cvmtune_task_up{@, task="segment"}'},
        words={0: ("not published", "red"), 1: ("published", "green")},
        height=8,
    ),
    Graph(
        "Where does the overhead go?",
        "Shares of the time in which PostgreSQL's processes ran or waited to run. cvmtune status says more.",
        "percentunit",
        reasons.NO_USAGE,
        {"{{cause}} {{pg_cluster}}": "max by (cause, pg_cluster) (cvmtune_overhead_ratio{@})"},
        width=12,
    ),
    Stat(
        "What have the settings saved?",
        "The share of time that the cost settings in force save, as it was proved.",
        "percentunit",
        reasons.NO_PROOF,
        {"saved {{pg_cluster}}": 'cvmtune_settings_saving_ratio{@, figure="proved"}'},
        height=8,
    ),
    Stat(
        "What has the guard saved?",
        "Over the chosen period, by the clients' own times before and after each adoption.",
        "s",
        reasons.NO_GUARD,
        {"saved {{pg_cluster}}": "increase(cvmtune_guard_saved_seconds_total{@}[$__range])"},
        height=8,
    ),
]

# Nothing in this row needs a PMU, a privilege or a connection.
OVERVIEW: list[Graph | Stat] = [
    Stat(
        "Technology",
        "What encrypts this guest's memory. This is detection, not attestation.",
        "none",
        reasons.NO_DAEMON,
        {"{{technology}} ({{certainty}})": "cvmtune_platform_info{@}"},
        width=8,
        shows=BigValueTextMode.NAME,
    ),
    Stat(
        "Last measured",
        "Time since the last sweep. Sweeps wait for a quiet moment.",
        "s",
        reasons.NO_SWEEP,
        {"age": "cvmtune_profile_age_seconds{@}"},
    ),
    Stat(
        "Cache",
        "The cache that one backend really gets, beside the L3 that the CPU reports.",
        "bytes",
        reasons.NO_SWEEP,
        {
            "effective {{pg_cluster}}": "cvmtune_cache_budget_bytes{@}",
            "reported": "cvmtune_l3_reported_bytes{@}",
        },
        width=6,
    ),
    Stat(
        "Memory access",
        "A random load from memory, and what a TLB miss adds to it.",
        "ns",
        reasons.NO_SWEEP,
        {
            "DRAM": "1e9 * cvmtune_dram_latency_seconds{@}",
            "translation": "1e9 * cvmtune_translation_seconds{@}",
        },
        width=6,
    ),
    Stat(
        "Sources of readings",
        "Which sources give readings. Most confidential VMs have no counters, and work without.",
        "none",
        reasons.NO_DAEMON,
        {"{{source}} {{pg_cluster}}": "cvmtune_source_up{@}"},
        width=24,
        height=3,
        shows=BigValueTextMode.VALUE_AND_NAME,
        words={0: ("absent", "text"), 1: ("working", "green")},
    ),
]

MEMORY: list[Graph | Stat] = [
    Graph(
        "Reported and effective cache",
        "The knee of the latency curve moves with the neighbours; the reported size does not.",
        "bytes",
        reasons.NO_SWEEP,
        {
            "effective {{pg_cluster}}": "cvmtune_cache_budget_bytes{@}",
            "reported": "cvmtune_l3_reported_bytes{@}",
        },
        has_steps=True,
    ),
    Graph(
        "Memory latency",
        "One random load, as the median of the last five sweeps.",
        "ns",
        reasons.NO_SWEEP,
        {
            "last cache level": "1e9 * cvmtune_cache_latency_seconds{@}",
            "DRAM": "1e9 * cvmtune_dram_latency_seconds{@}",
            "a TLB miss adds": "1e9 * cvmtune_translation_seconds{@}",
        },
        has_steps=True,
    ),
    Graph(
        "Memory bandwidth",
        "One thread reading, and copying, memory in order.",
        "Bps",
        reasons.NO_SWEEP,
        {
            "read": "cvmtune_bandwidth_bytes_per_second{@}",
            "copy": "cvmtune_copy_bytes_per_second{@}",
        },
        has_steps=True,
    ),
    Graph(
        "Penalty for moving data",
        "eta_dm for an 8 KiB page that does not fit the cache. Stock seq_page_cost is 1.",
        "suffix: cost units",
        reasons.NO_SWEEP,
        {"a page {{pg_cluster}}": "8192 * cvmtune_eta_dm{@}"},
        has_steps=True,
    ),
    Graph(
        "Penalty for a random access",
        "eta_rmp, and eta_rmp * (1 + alpha_rmp). Stock cpu_tuple_cost is 0.01.",
        "suffix: cost units",
        reasons.NO_SWEEP,
        {
            "within the cache {{pg_cluster}}": "cvmtune_eta_rmp{@}",
            "far beyond it {{pg_cluster}}": "cvmtune_eta_rmp{@} * (1 + cvmtune_alpha_rmp{@})",
        },
        has_steps=True,
    ),
    Stat(
        "Origin of each parameter",
        "Measured, adjusted, tuned, from the config, or a default.",
        "none",
        reasons.NO_SWEEP,
        {"{{parameter}}: {{source}} {{pg_cluster}}": "cvmtune_parameter_info{@}"},
        width=8,
        height=8,
        shows=BigValueTextMode.NAME,
    ),
]

ADVICE: list[Graph | Stat] = [
    Stat(
        "Advice",
        "Each item that the daemon can judge. cvmtune advise gives the change, its gain and its risk.",
        "none",
        reasons.NO_DAEMON,
        {"{{item}} {{pg_cluster}}": "cvmtune_advice_open{@}"},
        width=8,
        height=8,
        shows=BigValueTextMode.VALUE_AND_NAME,
        words={0: ("nothing to do", "green"), 1: ("open", "orange")},
    ),
    Graph(
        "Waking a thread on another vCPU",
        "The gap between the two is what halt polling could save, twice for each statement.",
        "s",
        reasons.NO_WAKEUP,
        {
            "after a halt": 'cvmtune_overhead_seconds{@, kind="wakeup"}',
            "without halting": 'cvmtune_overhead_seconds{@, kind="awake_wakeup"}',
        },
        has_steps=True,
    ),
    Graph(
        "Traps, page faults and the clock",
        "One trap to the host, one first touch of a page, and one read of the clock.",
        "s",
        reasons.NO_SWEEP,
        {"{{kind}}": 'cvmtune_overhead_seconds{@, kind!~".*wakeup"}'},
        has_steps=True,
    ),
    Graph(
        "PostgreSQL's CPU",
        "CPUs kept busy by PostgreSQL's cgroup. It needs no PMU.",
        "suffix: CPUs",
        reasons.NO_CGROUP,
        {"busy {{pg_cluster}}": _rate("cpu_clock_seconds_total", ', scope="postgres"')},
        width=12,
    ),
    Graph(
        "Steal time and resource pressure",
        "CPU time that the host gave to others, where 100% is one CPU, and time in which some task waited.",
        "percentunit",
        reasons.NO_PROCFS,
        {
            "steal": _rate("steal_seconds_total"),
            "waiting for {{resource}}": _rate("pressure_stall_seconds_total"),
        },
        width=12,
    ),
]

COUNTERS: list[Graph | Stat] = [
    Graph(
        "Cycles per instruction",
        "CPI of the machine, and of PostgreSQL's cgroup, which is counted in short bursts.",
        "suffix: cycles",
        reasons.NO_PMU,
        {"{{scope}} {{pg_cluster}}": f"{_rate('cycles_total')} / {_rate('instructions_total')}"},
        width=12,
    ),
    Graph(
        "Misses per 1,000 instructions",
        "Misses of the data TLB, the instruction TLB and the last cache level.",
        "suffix: misses",
        reasons.NO_PMU,
        {
            "dTLB, {{scope}} {{pg_cluster}}": _each_thousand_instructions("dtlb_misses_total"),
            "iTLB, {{scope}} {{pg_cluster}}": _each_thousand_instructions("itlb_misses_total"),
            "cache, {{scope}} {{pg_cluster}}": _each_thousand_instructions("cache_misses_total"),
        },
        width=12,
    ),
]

BOUNCES: list[Graph | Stat] = [
    Graph(
        "Mapped through bounce buffers",
        "Bytes mapped, by device. The estimated part stands for lost events."
        " A buffer that is mapped once and reused, as in gVNIC's receive path, counts once.",
        "Bps",
        reasons.NO_BOUNCES,
        {
            "{{device}}": _rate("swiotlb_bounced_bytes_total"),
            "{{device}}, estimated part": _rate("swiotlb_estimated_bytes_total"),
        },
    ),
    Graph(
        "Bounce buffer pool in use",
        "A full pool shows as I/O errors, unless the kernel can add to it in time."
        " The peak is the highest of the last minute.",
        "bytes",
        reasons.NO_POOL,
        {
            "size": "cvmtune_swiotlb_pool_size_bytes{@}",
            "peak": "max_over_time(cvmtune_swiotlb_pool_peak_used_bytes{@}[$__rate_interval])",
            "in use": "cvmtune_swiotlb_pool_used_bytes{@}",
        },
    ),
    Graph(
        "Share of scans mapped through bounce buffers",
        "Mapped disk reads over the reference scan rate. It raises eta_dm.",
        "percentunit",
        reasons.NO_BOUNCES,
        {"share": "cvmtune_bounced_share{@}"},
    ),
]

SETTINGS: list[Graph | Stat] = [
    *(
        Graph(
            title,
            "The server's setting, beside what the daemon measured.",
            unit,
            reasons.NO_SETTINGS,
            {
                "{{setting}} now {{pg_cluster}}": _setting("server", names),
                "{{setting}} measured {{pg_cluster}}": _setting("recommended", names),
            },
            width=6,
            has_steps=True,
        )
        for title, names, unit in [
            ("Page costs", ".*_page_cost", "suffix: cost units"),
            ("CPU costs", "cpu_.*", "suffix: cost units"),
            ("effective_cache_size", "effective_cache_size", "bytes"),
        ]
    ),
    Graph(
        "Settings changed by the daemon",
        "Since the daemon started. Its log gives the reason for each.",
        "suffix: changes",
        reasons.NO_FEED,
        {"{{setting}} {{pg_cluster}}": "cvmtune_setting_changes_total{@}"},
        width=6,
        has_steps=True,
    ),
    Graph(
        "Time that the cost settings save",
        "As proved, with its interval, and as clients have had it since.",
        "percentunit",
        reasons.NO_PROOF,
        {"{{figure}} {{pg_cluster}}": "cvmtune_settings_saving_ratio{@}"},
        width=16,
        has_steps=True,
    ),
    Stat(
        "Time that the proof covered",
        "The share of the server's time that went to the statements of the proof.",
        "percentunit",
        reasons.NO_PROOF,
        {"covered {{pg_cluster}}": "cvmtune_settings_coverage_ratio{@}"},
        width=8,
        height=8,
    ),
]

MODEL: list[Graph | Stat] = [
    Graph(
        "Predicted over measured time",
        "Each line is a join that the fit of the prices did not use. At 1 the model predicts it exactly.",
        "suffix: times",
        reasons.NO_FIT,
        {"{{check}} {{pg_cluster}}": "cvmtune_fit_check_ratio{@}"},
        width=16,
        has_steps=True,
    ),
    Stat(
        "The model's worst error",
        "The factor by which the worst of those predictions is too high or too low.",
        "suffix: times",
        reasons.NO_FIT,
        {"error {{pg_cluster}}": "exp(max by (pg_cluster) (abs(ln(cvmtune_fit_check_ratio{@}))))"},
        width=8,
        height=8,
    ),
]

GUARD: list[Graph | Stat] = [
    Stat(
        "Extension",
        "Its state, and each cvmtune.mode that the server, a role or a database has.",
        "none",
        reasons.NO_CONNECTION,
        {
            "{{state}} {{pg_cluster}}": "cvmtune_extension_state{@} == 1",
            "mode {{mode}} {{pg_cluster}}": "cvmtune_extension_mode{@} == 1",
        },
        height=8,
        shows=BigValueTextMode.NAME,
    ),
    Stat(
        "Time saved and spent",
        "Over the chosen period. Both are estimates, against the stock plans' own runs.",
        "s",
        reasons.NO_GUARD,
        {
            "saved {{pg_cluster}}": "increase(cvmtune_guard_saved_seconds_total{@}[$__range])",
            "spent searching {{pg_cluster}}": "increase(cvmtune_guard_lost_seconds_total{@}[$__range])",
        },
        height=8,
    ),
    Graph(
        "Statements by verdict",
        "Statements that the guard knows. cvmtune.statements lists them.",
        "suffix: statements",
        reasons.NO_GUARD,
        {"{{verdict}} {{pg_cluster}}": "cvmtune_guard_statements{@}"},
        has_steps=True,
    ),
    Graph(
        "Plans tried per minute",
        "Runs of candidate plans by the background worker. At zero the search is idle or held back.",
        "suffix: runs",
        reasons.NO_GUARD,
        {"runs {{pg_cluster}}": f"60 * {_rate('guard_trials_total')}"},
    ),
    Graph(
        "Time saved and spent per minute",
        "The search takes time first, and adopted plans save it afterwards.",
        "s",
        reasons.NO_GUARD,
        {
            "saved {{pg_cluster}}": f"60 * {_rate('guard_saved_seconds_total')}",
            "spent searching {{pg_cluster}}": f"60 * {_rate('guard_lost_seconds_total')}",
        },
    ),
]

ROWS = {
    "Answers": ANSWERS,
    "The machine": OVERVIEW,
    "Advice and overheads": ADVICE,
    "Cache, latency and penalties": MEMORY,
    "Hardware counters": COUNTERS,
    "Bounce buffers": BOUNCES,
    "Planner settings": SETTINGS,
    "How well the model predicts PostgreSQL": MODEL,
    "The search for faster plans": GUARD,
}

# Many machines can never fill these, so each takes one line until it is opened.
COLLAPSED = {"Hardware counters", "Bounce buffers"}

# Whoever made the change.
MARKS = {"Planner setting changed": "changes(cvmtune_server_setting{@}[$__rate_interval]) > 0"}
