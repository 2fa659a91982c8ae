//! The status page, as a browser shows it.

use std::time::{Duration, Instant};

use cvmtune::publish::{Snapshot, page};
use cvmtune_advisor::health::Health;
use cvmtune_client::extension::ExtensionState;
use cvmtune_telemetry::platform::Technology;
use cvmtune_telemetry::sample::Unavailable;
use cvmtune_testkit::browse;

use crate::harness::Daemon;
use crate::synthetic::{default_cluster, full_snapshot, readings, serve};

fn verdict(page: &str) -> &str {
    let (_, rest) = page.split_once("class=\"verdict ").unwrap();
    rest.split_once("</p>").unwrap().0
}

#[test]
fn a_browser_shows_the_real_daemons_curve_parameters_and_findings() {
    let daemon = Daemon::running(
        "[sampling]\ncounters = false\n[parameters]\ncache_budget_bytes = \"3 MiB\"\n",
    );
    daemon.wait_for_metric("cvmtune_source_up{source=\"machine_counters\"}", 0.0);
    let Some(page) = browse(&format!("http://{}/", daemon.address())) else {
        return;
    };
    assert!(verdict(&page).contains("Parameters are live."), "{page}");
    for part in [
        "<polyline",
        "effective cache, 3.0 MiB",
        "<td>cache_budget_bytes</td><td>3.0 MiB</td><td>config</td><td>none: it is set</td>",
        "No data: counters are switched off in the config.",
        "Fix: switch the source on there",
        "Where the overhead goes",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    for outside in ["<script", "<link", "src=", "url(", "href=\"http"] {
        assert!(!page.contains(outside), "{outside} in {page}");
    }
}

#[test]
fn the_last_hour_is_drawn_and_a_cause_stays_text() {
    let mut snapshot = full_snapshot();
    let start = Instant::now();
    for second in 0..30 {
        let history = &mut default_cluster(&mut snapshot).history;
        history.add(
            start + Duration::from_secs(second),
            &readings(),
            &readings().postgres,
        );
    }
    let why = Unavailable {
        cause: "<img src=x>".into(),
        fix: Some("</td><script>x()</script>".into()),
    };
    snapshot
        .sources
        .insert("<b>disk".into(), Health::of(&Err::<(), _>(why)));
    let (address, _serving) = serve(snapshot);
    let Some(page) = browse(&format!("http://{address}/")) else {
        return;
    };
    assert_eq!(page.matches("<svg").count(), 3);
    for part in [
        "saved about 2.50 s, and the search has taken 250 ms",
        "checks are predicted within",
        "maps a buffer once and reuses it",
    ] {
        assert!(page.contains(part), "no {part} in {page}");
    }
    let in_order = [
        "Parameters are live",
        "waiting for a core",
        "have saved about",
        "<svg",
    ];
    assert!(
        in_order.map(|part| page.find(part).unwrap()).is_sorted(),
        "{page}"
    );
    assert!(page.contains("&lt;img src=x&gt;") && verdict(&page).contains("&lt;b&gt;disk"));
    assert!(!page.contains("<img") && !page.contains("<script"));
}

#[test]
fn the_verdict_names_what_is_broken() {
    let said = |change: fn(&mut Snapshot)| {
        let mut snapshot = full_snapshot();
        snapshot.platform.technology = Technology::SevSnp;
        snapshot.platform.certainty = cvmtune_telemetry::platform::Certainty::Confirmed;
        change(&mut snapshot);
        verdict(
            &page::render(
                &snapshot,
                &Default::default(),
                jiff::Timestamp::now(),
                Instant::now(),
            )
            .unwrap(),
        )
        .to_owned()
    };
    assert_eq!(
        said(|_| {}),
        "ok\">SEV-SNP guest (confirmed). Parameters are live, and PostgreSQL reads them (mode guarded)."
    );
    assert_eq!(
        said(
            |snapshot| default_cluster(snapshot).extension.as_mut().unwrap().state =
                ExtensionState::Holding
        ),
        "failed\">SEV-SNP guest (confirmed). Parameters are live. Failed: extension."
    );
    assert_eq!(
        said(|snapshot| (default_cluster(snapshot).parameters, snapshot.profile) = (None, None)),
        "failed\">SEV-SNP guest (confirmed). Nothing is published: the first sweep has not finished."
    );
}
