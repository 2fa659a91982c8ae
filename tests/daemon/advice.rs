//! The advice that the daemon shows.

use std::fs;

use cvmtune_advisor::advice::{Load, Outcome, Trial, Verdict, Verified};
use cvmtune_testkit::Cluster;

use crate::harness::{Daemon, open_to_the_daemon};

#[test]
fn open_advice_is_a_metric_and_on_the_page_until_a_trial_finds_no_gain() {
    const HUGE_PAGES: &str = "cvmtune_advice_open{item=\"huge_pages\"}";
    let cluster = open_to_the_daemon(Cluster::builder().setting("huge_pages", "off").start());
    let config = format!(
        "[probes]\nmax_cpu_pressure = 0\n[postgres]\ndsn = {:?}\n",
        cluster.dsn()
    );
    let mut daemon = Daemon::running(&config);
    daemon.wait_for_metric("cvmtune_advice_open{item=\"io_method\"}", 0.0);
    daemon.wait_for_metric(HUGE_PAGES, 1.0);
    let page = daemon.get("/").1;
    assert!(
        page.contains("<code>ALTER SYSTEM SET huge_pages = 'try';</code>"),
        "{page}"
    );
    assert!(
        !daemon.get("/metrics").1.contains("item=\"allocator\""),
        "an unknown item has a series"
    );

    let outcome = |load| Outcome {
        load,
        verdict: Verdict::NoGain,
        speedup: 1.0,
        interval: None,
        rounds: 8,
    };
    let synthetic = Verified {
        trial: Trial::of_huge_pages(128 << 20),
        verified_at: jiff::Timestamp::now(),
        outcomes: [Load::Transactional, Load::Analytical].map(outcome).into(),
    };
    cvmtune_remedy::verify::store::add(&daemon.path("state"), &[synthetic]).unwrap();
    daemon.reload(&config);
    daemon.wait_for_metric(HUGE_PAGES, 0.0);
    assert!(daemon.get("/").1.contains("huge_pages is not advised"));

    fs::write(daemon.path("state/verified-advice.json"), "{").unwrap();
    daemon.reload(&config);
    daemon.wait_for_metric("cvmtune_task_up{task=\"advice\"}", 0.0);
}
