//! The status page.

use std::time::Instant;

use anyhow::Result;
use jiff::Timestamp;
use maud::{Markup, html};

use super::history::{SPAN, Trend};
use super::{Snapshot, Status};
use cvmtune_advisor::findings::{self, Finding, State};
use cvmtune_client::extension;
use cvmtune_report::html::{page, table};
use cvmtune_report::lines::{self, Axes, Line, Mark};
use cvmtune_report::text;

const BLUE: usize = 5;
const GREEN: usize = 6;
const ORANGE: usize = 2;
const MEBIBYTE: f64 = 1_048_576.0;

pub fn render(snapshot: &Snapshot, now: Timestamp, clock: Instant) -> Result<String> {
    let findings = snapshot.findings(now);
    let (state, verdict) = verdict(snapshot, &findings);
    let body = html! {
        p.verdict.(state.as_str()) { (verdict) }
        div.beside {
            section { h2 { "Latency of a random load" } (latency_curve(snapshot)?) }
            section {
                h2 { "Parameters" }
                @match &snapshot.status.parameters {
                    Some(parameters) => (table(&text::PARAMETERS_HEADER, text::parameter_rows(parameters))),
                    None => (nothing(&snapshot.status, "probes")),
                }
            }
        }
        div.beside {
            section { h2 { "Cycles an instruction" } (cpi(snapshot, clock)?) }
            section {
                h2 { "Mapped through bounce buffers" }
                (bounces(snapshot, clock)?)
                p.quiet { (text::MAPPED_ONCE) }
            }
        }
        h2 { "Findings" }
        div.wide { table.findings { @for finding in &findings { (row(finding)) } } }
        p.quiet {
            "As of " (now.strftime("%F %T UTC")) ". Also: "
            @for route in ["metrics", "status.json", "profile.json"] { a href=(route) { (route) } " " }
        }
    };
    Ok(page("cvmtune", body))
}

fn verdict(snapshot: &Snapshot, findings: &[Finding]) -> (State, String) {
    let Status {
        platform,
        extension,
        ..
    } = &snapshot.status;
    let machine = if platform.technology.is_confidential() {
        let technology = platform.technology.as_str().to_uppercase();
        format!("{technology} guest ({})", platform.certainty.as_str())
    } else {
        "Not a confidential VM".into()
    };
    if let Some(fault) = snapshot.fault() {
        return (
            State::Failed,
            format!("{machine}. Nothing is published: {fault}."),
        );
    }
    let reader = match extension {
        Some(seen) if seen.state == extension::State::Live && seen.enabled == Some(true) => {
            let modes: Vec<_> = seen.modes.iter().map(String::as_str).collect();
            format!(", and PostgreSQL reads them (mode {})", modes.join(", "))
        }
        _ => String::new(),
    };
    let names_in = |state| findings::names_in(findings, state);
    let (state, faults) = match (names_in(State::Failed), names_in(State::Warning)) {
        (Some(failed), _) => (State::Failed, format!(" Failed: {failed}.")),
        (None, Some(warned)) => (State::Warning, format!(" Worth a look: {warned}.")),
        (None, None) => (State::Ok, String::new()),
    };
    (
        state,
        format!("{machine}. Parameters are live{reader}.{faults}"),
    )
}

fn row(finding: &Finding) -> Markup {
    html! {
        tr.(finding.state.as_str()) {
            td { (finding.state.as_str()) }
            td { (finding.name) }
            td { (finding.detail) @if let Some(fix) = &finding.fix { div.quiet { "Fix: " (fix) } } }
        }
    }
}

/// In place of what `source` would give.
fn nothing(status: &Status, source: &str) -> Markup {
    let why = status
        .sources
        .get(source)
        .and_then(|health| health.why_not.as_ref());
    html! { p.quiet { "No data: " (why.map_or("nothing has been read yet", |why| &why.cause)) "." } }
}

fn latency_curve(snapshot: &Snapshot) -> Result<Markup> {
    let status = &snapshot.status;
    let curve = snapshot
        .profile
        .as_ref()
        .map(|profile| profile.sweep.latency_curve.as_slice());
    let Some(curve @ [first, .., last]) = curve else {
        return Ok(nothing(status, "probes"));
    };
    let doublings = |bytes: u64| (bytes as f64).log2();
    let lines = [Line {
        label: "last sweep, by working set",
        colour: BLUE,
        points: curve
            .iter()
            .map(|point| (doublings(point.size_bytes), Some(point.latency_ns)))
            .collect(),
    }];
    let effective = status
        .parameters
        .map(|parameters| parameters.cache_budget_bytes.value as u64);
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
    let axes = Axes {
        size: (528, 240),
        x: doublings(first.size_bytes)..end,
        highest: lines::highest(&lines),
        x_label: &|doublings| text::bytes(doublings.exp2().round() as u64).replace(".0 ", " "),
        y_label: &|ns| format!("{ns:.0} ns"),
    };
    lines::draw(&axes, &lines, &marks)
}

fn cpi(snapshot: &Snapshot, clock: Instant) -> Result<Markup> {
    let trends = [
        ("machine", BLUE, Trend::MachineCpi),
        ("PostgreSQL", ORANGE, Trend::PostgresCpi),
    ];
    let lines = trends.map(|(label, colour, trend)| Line {
        label,
        colour,
        points: snapshot.history.points(trend, clock),
    });
    last_hour(&snapshot.status, "machine_counters", lines.into(), "")
}

fn bounces(snapshot: &Snapshot, clock: Instant) -> Result<Markup> {
    let points = snapshot
        .history
        .points(Trend::BouncedBytesPerSecond, clock)
        .into_iter();
    let line = Line {
        label: "all devices",
        colour: BLUE,
        points: points
            .map(|(minutes, bytes)| (minutes, bytes.map(|bytes| bytes / MEBIBYTE)))
            .collect(),
    };
    last_hour(&snapshot.status, "swiotlb_bounces", vec![line], " MiB/s")
}

fn last_hour(status: &Status, source: &str, mut lines: Vec<Line>, unit: &str) -> Result<Markup> {
    lines.retain(|line| line.points.iter().any(|point| point.1.is_some()));
    if lines.is_empty() {
        return Ok(nothing(status, source));
    }
    let axes = Axes {
        size: (528, 180),
        x: -SPAN.as_secs_f64() / 60.0..0.0,
        highest: lines::highest(&lines).max(1.0),
        x_label: &|minutes| {
            if minutes > -0.5 {
                "now".into()
            } else {
                format!("{minutes:.0} min")
            }
        },
        y_label: &|value| format!("{}{unit}", text::tick(value)),
    };
    lines::draw(&axes, &lines, &[])
}
