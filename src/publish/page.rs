//! Builds the status page.

use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::history::{History, SPAN, Trend};
use super::{ClusterSnapshot, Snapshot};
use cvmtune_advisor::advice::report;
use cvmtune_advisor::findings::{self, Finding, Severity};
use cvmtune_advisor::health::Link;
use cvmtune_advisor::{Status, overhead};
use cvmtune_client::extension;
use cvmtune_client::units::Measurement;
use cvmtune_files::config::ClusterName;
use cvmtune_report::plot::{Chart, Line, Mark};
use cvmtune_report::{Block, html, text};

const BLUE: usize = 5;
const GREEN: usize = 6;
const ORANGE: usize = 2;
const MEBIBYTE: f64 = 1_048_576.0;

pub fn render(
    snapshot: &Snapshot,
    name: &ClusterName,
    now: Timestamp,
    clock: Instant,
) -> Result<String> {
    let (cluster, status) = (snapshot.clusters.get(name).zip(snapshot.status(name)))
        .context("the config has no such cluster")?;
    let findings = findings::of_status(&status, snapshot.sweep_period, snapshot.is_bouncing, now);
    let (state, verdict) = verdict(&status, snapshot.fault(cluster), &findings);
    let parameters = match &status.parameters {
        Some(parameters) => text::parameters(parameters, &status.intervals),
        None => no_data(&status, Link::PROBES),
    };
    let section = |title: &str, block| vec![Block::Heading(title.into()), block];
    // A chart that has no data takes one line below the others.
    let (mut charts, mut without_data) = (Vec::new(), Vec::new());
    for (title, chart, caveat) in [
        (
            "Cycles per instruction",
            cpi(&status, &cluster.history, clock),
            None,
        ),
        (
            "Mapped through bounce buffers",
            bounces(&status, &cluster.history, clock),
            Some(text::MAPPED_ONCE),
        ),
    ] {
        match chart {
            Block::Note(why) => without_data.push(Block::Note(format!("{title}. {why}"))),
            chart => {
                let mut blocks = section(title, chart);
                blocks.extend(caveat.map(|it| Block::Note(it.into())));
                charts.push(blocks);
            }
        }
    }
    let link = |name: &ClusterName| [name.to_string(), format!("?cluster={name}")];
    let clusters = Block::Links("Clusters", snapshot.clusters.keys().map(link).collect());
    let mut document = Vec::from_iter((snapshot.clusters.len() > 1).then_some(clusters));
    document.extend([
        Block::Verdict(state.as_str(), verdict),
        Block::Heading("Where the overhead goes".into()),
        Block::PageOnly(overhead::report::document(&status.breakdown())),
        Block::Heading("What cvmtune has saved".into()),
        Block::PageOnly(
            status
                .saving_of_settings()
                .into_iter()
                .map(Block::Paragraph)
                .collect(),
        ),
        Block::PageOnly(search(&status, name)),
        Block::Heading("Advice".into()),
        Block::PageOnly(advice(snapshot, cluster, name)),
        Block::Columns(vec![
            section("Latency of a random load", latency_curve(snapshot, &status)),
            section("Parameters", parameters),
        ]),
        Block::Columns(charts),
        Block::PageOnly(without_data),
        Block::Heading("How well the model predicts PostgreSQL".into()),
        Block::PageOnly(predictions(&status)),
        Block::Heading("Findings".into()),
        findings::table(&findings),
        Block::Note(format!("As of {}.", now.strftime("%F %T UTC"))),
        Block::Links(
            "Also",
            ["metrics", "status.json", "profile.json"]
                .map(|route| [route; 2].map(String::from))
                .into(),
        ),
    ]);
    let title = name
        .named()
        .map_or("cvmtune".into(), |name| format!("cvmtune: {name}"));
    html::render(&title, &document)
}

fn verdict(status: &Status, fault: Option<&str>, findings: &[Finding]) -> (Severity, String) {
    let (platform, extension) = (&status.platform, &status.extension);
    let machine = if platform.technology.is_confidential() {
        let technology = platform.technology.as_str().to_uppercase();
        format!("{technology} guest ({})", platform.certainty.as_str())
    } else {
        "Not a confidential VM".into()
    };
    if let Some(fault) = fault {
        return (
            Severity::Failed,
            format!("{machine}. Nothing is published: {fault}."),
        );
    }
    let reader = match extension {
        Some(seen)
            if seen.state == extension::ExtensionState::Live && seen.enabled == Some(true) =>
        {
            let modes: Vec<_> = seen.modes.iter().map(String::as_str).collect();
            format!(", and PostgreSQL reads them (mode {})", modes.join(", "))
        }
        _ => String::new(),
    };
    let live = format!("{machine}. Parameters are live{reader}.");
    match findings::worst(findings) {
        Some((state, sentence)) => (state, format!("{live} {sentence}")),
        None => (Severity::Ok, live),
    }
}

fn advice(snapshot: &Snapshot, cluster: &ClusterSnapshot, name: &ClusterName) -> Vec<Block> {
    let mut all = snapshot.advice(cluster);
    if all.is_empty() {
        return vec![Block::Note(
            "No data: the kernel's settings could not be read.".into(),
        )];
    }
    // Whether a change can be applied depends on what the command sees, not the daemon.
    for change in all.iter_mut().filter_map(|advice| advice.change.as_mut()) {
        change.refusal = None;
    }
    let mut blocks = report::document(&all, &format!("{}.dsn", name.section()));
    blocks.push(Block::Note(
        "The daemon cannot see PostgreSQL's cgroup. Before a change, run `sudo cvmtune advise`, which checks its limits.".into(),
    ));
    blocks
}

/// Says why `source` has nothing to show.
fn no_data(status: &Status, source: Link) -> Block {
    let cause = status.fault(&source).unwrap_or("nothing has been read yet");
    Block::Note(format!("No data: {cause}."))
}

fn search(status: &Status, name: &ClusterName) -> Vec<Block> {
    let Some((extension, guard)) = (status.extension.as_ref()).and_then(|it| Some((it, it.guard?)))
    else {
        let needs = format!(
            "{}.dsn, and the extension preloaded and created in that database",
            name.section()
        );
        return vec![Block::Note(format!(
            "The search for faster plans is not seen: that needs {needs}."
        ))];
    };
    let progress = match (extension.guarding_mode(), guard.trials_running > 0) {
        (_, true) => "A worker is trying plans now.",
        (Some(_), false) => "No plan is being tried at the moment.",
        (None, false) => {
            "No role or database has cvmtune.mode = recommend or guarded, so nothing is searched."
        }
    };
    let [saved, spent] =
        [guard.saved_seconds, guard.lost_seconds].map(|seconds| text::milliseconds(seconds * 1e3));
    let rows = [
        ("run a faster plan", guard.adopted),
        (
            "keep the stock plan",
            guard.stock + guard.skipped.unwrap_or_default(),
        ),
        ("are being searched", guard.learning + guard.trying),
        (
            "wait to be accepted or replayed",
            guard.waiting + guard.recommended.unwrap_or_default(),
        ),
    ];
    vec![
        Block::Paragraph(format!(
            "{progress} Since PostgreSQL started, adopted plans have saved about {saved}, and the search has taken {spent} in the background."
        )),
        Block::List(
            rows.map(|(state, count)| format!("Statements that {state}: {count}"))
                .into(),
        ),
        Block::Note("`cvmtune queries` lists the statements.".into()),
    ]
}

fn predictions(status: &Status) -> Vec<Block> {
    let units = status.units.as_ref();
    let failed = units.and_then(|units| units.failed_fit.as_ref());
    match (units.and_then(Measurement::fit), failed) {
        (Some(fit), _) => vec![
            Block::Paragraph(format!(
                "On queries that the fit did not use, {}.",
                fit.score()
            )),
            findings::prices::checks_table(&fit.checks),
        ],
        (None, Some(failed)) => vec![Block::Note(format!(
            "No prices were fitted, as {}. `cvmtune settings show` has the details.",
            failed.cause
        ))],
        _ => vec![Block::Note(
            "No data: `cvmtune settings measure` has fitted no prices yet.".into(),
        )],
    }
}

fn latency_curve(snapshot: &Snapshot, status: &Status) -> Block {
    let profile = snapshot.profile.as_ref();
    let curve = profile.map(|profile| profile.sweep.latency_curve.as_slice());
    let Some(curve @ [first, .., last]) = curve else {
        return no_data(status, Link::PROBES);
    };
    let doublings = |bytes: u64| (bytes as f64).log2();
    let points = curve
        .iter()
        .map(|it| (doublings(it.size_bytes), Some(it.latency_ns)));
    let lines = vec![Line {
        label: "last sweep, by working set",
        colour: BLUE,
        points: points.collect(),
    }];
    let effective = (status.parameters).map(|it| it.cache_budget_bytes.value as u64);
    let marks = [
        ("effective cache", GREEN, effective),
        ("reported L3", ORANGE, status.platform.l3_reported_bytes),
    ];
    let mark = |(name, colour, bytes): (&str, usize, Option<u64>)| {
        Some(Mark {
            label: format!("{name}, {}", text::bytes(bytes?)),
            colour,
            x: doublings(bytes?),
        })
    };
    let marks: Vec<_> = marks.into_iter().filter_map(mark).collect();
    // A reported L3 can be larger than the largest size that is probed.
    let end = marks
        .iter()
        .map(|mark| mark.x.ceil())
        .fold(doublings(last.size_bytes), f64::max);
    Block::Chart(Chart {
        size: (528, 240),
        x: doublings(first.size_bytes)..end,
        least_top: 0.0,
        x_label: |doublings| text::bytes(doublings.exp2().round() as u64).replace(".0 ", " "),
        y_unit: Some(" ns"),
        lines,
        marks,
    })
}

fn cpi(status: &Status, history: &History, clock: Instant) -> Block {
    let trends = [
        ("machine", BLUE, Trend::MachineCpi),
        ("PostgreSQL", ORANGE, Trend::PostgresCpi),
    ];
    let lines = trends.map(|(label, colour, trend)| Line {
        label,
        colour,
        points: history.points(trend, clock),
    });
    last_hour(status, Link::MACHINE_COUNTERS, lines.into(), "")
}

fn bounces(status: &Status, history: &History, clock: Instant) -> Block {
    let points = history.points(Trend::BouncedBytesPerSecond, clock);
    let scaled = |(minutes, bytes): (f64, Option<f64>)| (minutes, bytes.map(|it| it / MEBIBYTE));
    let line = Line {
        label: "all devices",
        colour: BLUE,
        points: points.into_iter().map(scaled).collect(),
    };
    last_hour(status, Link::SWIOTLB_BOUNCES, vec![line], " MiB/s")
}

fn last_hour(status: &Status, source: Link, mut lines: Vec<Line>, y_unit: &'static str) -> Block {
    lines.retain(|line| line.points.iter().any(|point| point.1.is_some()));
    if lines.is_empty() {
        return no_data(status, source);
    }
    Block::Chart(Chart {
        size: (528, 180),
        x: -SPAN.as_secs_f64() / 60.0..0.0,
        least_top: 1.0,
        x_label: |minutes| {
            if minutes > -0.5 {
                "now".into()
            } else {
                format!("{minutes:.0} min")
            }
        },
        y_unit: Some(y_unit),
        lines,
        marks: Vec::new(),
    })
}
