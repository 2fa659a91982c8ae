//! Implements `cvmtune calibrate`, which runs one sweep and shows the parameters that follow.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::Timestamp;
use serde::Serialize;

use crate::daemon::store::read_profile;
use cvmtune_advisor::findings::machine::{SMALL_HOST_PAGES, huge_page_saving};
use cvmtune_calibrate::{Excess, Intervals, OLD_PROFILE, Profile};
use cvmtune_probe::{Budget, Interval, Overhead, Stage, Sweep};
use cvmtune_report::{Block, curve, text};
use cvmtune_telemetry::platform::{self, Hardware};

const EXAMPLES: &str = "\
Examples:
  cvmtune calibrate                        Draw the latency curve and show the parameters
  cvmtune calibrate --json > plain.json    Save this machine's profile
  cvmtune calibrate --baseline plain.json  Compare this machine with a saved one
  cvmtune calibrate --max-memory 166MiB    Use less memory";

/// Measure this machine's memory once, and show the planner costs that result
///
/// Takes one core for a few seconds. It stores and publishes nothing.
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// Also show how much slower this machine's memory is than another's. Give the file that `calibrate --json` wrote there
    #[arg(long, value_name = "PROFILE")]
    baseline: Option<PathBuf>,
    /// The most memory to use; never more than three quarters of what is free
    #[arg(long, value_name = "SIZE", default_value_t = ByteSize(cvmtune_probe::DEFAULT_MEMORY_BYTES))]
    max_memory: ByteSize,
    #[command(flatten)]
    output: super::output::Output,
}

#[derive(Serialize)]
struct Calibration {
    #[serde(flatten)]
    profile: Profile,
    #[serde(skip_serializing_if = "Option::is_none")]
    excess: Option<Excess>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let baseline = args.baseline.as_deref().map(read_profile).transpose()?;
    let l3_reported_bytes = platform::detect_here().l3_reported_bytes;
    let headroom_bytes = platform::memory_headroom_bytes(Path::new("/"))?;
    let budget = Budget {
        memory_bytes: cvmtune_probe::usable_memory(args.max_memory.0, headroom_bytes),
        l3_reported_bytes,
    };
    let sweep = sweep_with_progress(budget).with_context(|| {
        let free = text::bytes(headroom_bytes);
        format!(
            "cannot calibrate with --max-memory {} and {free} free",
            args.max_memory
        )
    })?;
    let profile = Profile::new(
        sweep,
        Hardware::here(),
        l3_reported_bytes,
        Timestamp::now(),
        None,
    )?;
    let excess = baseline
        .as_ref()
        .map(|baseline| Excess::over(baseline, &profile));
    args.output.show(&Calibration { profile, excess }, |it| {
        let mut blocks = Vec::from(drawing(&it.profile));
        blocks.push(measurements(&it.profile));
        let saving = it.profile.huge_page_saving_ns().map(huge_page_saving);
        blocks.extend(saving.map(Block::Paragraph));
        if it.profile.has_small_host_pages() {
            let clauses = SMALL_HOST_PAGES.split_inclusive("; ").map(str::trim_end);
            blocks.push(Block::TitledList("Note", clauses.map(Into::into).collect()));
        }
        blocks.push(text::parameters(
            &it.profile.parameters(),
            &it.profile.parameter_intervals,
        ));
        if let Some((excess, baseline)) = it.excess.as_ref().zip(baseline.as_ref()) {
            blocks.extend(comparison(&it.profile, baseline, excess));
        }
        blocks
    })?;
    Ok(ExitCode::SUCCESS)
}

/// indicatif draws nothing unless stderr is a terminal.
fn sweep_with_progress(budget: Budget) -> Result<Sweep> {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template("{bar:30} {msg}")?)
        .with_finish(ProgressFinish::AndClear);
    Ok(cvmtune_probe::run(budget, |progress| {
        bar.set_length(progress.steps);
        bar.set_position(progress.steps_done);
        bar.set_message(match progress.stage {
            Stage::Allocating => "touching memory".into(),
            Stage::Latency { size_bytes } => format!("latency over {}", text::bytes(size_bytes)),
            Stage::Bandwidth => "bandwidth".into(),
            Stage::Translation => "translation".into(),
            Stage::Overheads => "traps, wake-ups, page faults and the clock".into(),
        });
    })?)
}

fn drawing(profile: &Profile) -> [Block; 2] {
    let mut marks = vec![("cache budget", profile.level.cache_budget_bytes)];
    marks.extend(
        profile
            .l3_reported_bytes
            .map(|bytes| ("reported L3", bytes)),
    );
    let pages = if profile.sweep.huge_pages {
        "on huge pages"
    } else {
        "on small pages, so with translation"
    };
    let drawing = curve::draw(&profile.sweep.latency_curve, &marks);
    let title = format!("Latency of a random load by working set, {pages}");
    [Block::Paragraph(title), Block::Preformatted(drawing)]
}

fn measurements(Profile { level, sweep, .. }: &Profile) -> Block {
    let translation = &sweep.translation;
    let against_huge = translation.small_against_huge_ns;
    let samples = format!(
        "{} kept and {} preempted, in {:.1} s",
        sweep.samples_kept, sweep.samples_preempted, sweep.duration_seconds
    );
    let within = |value, write: fn(f64) -> String, of: fn(Intervals) -> Interval| {
        let interval = |it| format!(" ({})", text::interval(of(it), write));
        write(value) + &level.intervals.map(interval).unwrap_or_default()
    };
    let paged = format!(
        "{} over {} pages",
        within(level.translation_ns, ns, |it| it.translation_ns),
        translation.pages
    );
    let against_huge = against_huge.map_or("not measured: no huge pages were granted".into(), ns);
    let against_few = ns(translation.equal_footprint_ns);
    let rows = [
        [
            "cache latency",
            &within(level.cache_latency_ns, ns, |it| it.cache_latency_ns),
        ],
        [
            "DRAM latency",
            &within(level.dram_latency_ns, ns, |it| it.dram_latency_ns),
        ],
        ["translation", &paged],
        ["  small against huge pages", &against_huge],
        ["  many pages against few", &against_few],
        [
            "streaming",
            &within(level.bandwidth_bytes_per_second, rate, |it| {
                it.bandwidth_bytes_per_second
            }),
        ],
        [
            "copying",
            &within(level.copy_bytes_per_second, rate, |it| {
                it.copy_bytes_per_second
            }),
        ],
    ];
    let overheads = Overhead::ALL.map(|overhead| {
        let why_not = sweep.unmeasured.get(&overhead);
        let why_not = why_not.map(|why| format!("not measured: {why}"));
        let value = level
            .overheads
            .ns(overhead)
            .map(text::nanoseconds)
            .or(why_not);
        [overhead.label().into(), value.unwrap_or_default()]
    });
    let rows = (rows.into_iter().map(|row| row.map(String::from)))
        .chain(overheads)
        .chain([["samples".into(), samples]]);
    Block::table(&["measurement", "value (interval)"], rows)
}

fn comparison(here: &Profile, baseline: &Profile, excess: &Excess) -> [Block; 2] {
    type Value = fn(&Profile) -> f64;
    type Within = fn(Intervals) -> Interval;
    let row = |name: &str, show: fn(f64) -> String, field: Value, within: Within, excess: f64| {
        let sign = if excess > 0.0 { "+" } else { "" };
        let excess = match here.level.is_like(&baseline.level, within) {
            true => "within the intervals".into(),
            false => sign.to_owned() + &show(excess),
        };
        let [here, baseline] = [here, baseline].map(field).map(show);
        [name.into(), here, baseline, excess]
    };
    let dram: Value = |p| p.level.dram_latency_ns;
    let translation: Value = |p| p.level.translation_ns;
    let stream: Value = |p| p.level.bandwidth_bytes_per_second;
    let of_dram: Within = |it| it.dram_latency_ns;
    let of_misses: Within = |it| it.translation_ns;
    let of_stream: Within = |it| it.bandwidth_bytes_per_second;
    let (number, streaming) = (text::number, excess.bandwidth_bytes_per_second);
    let rows = [
        row("DRAM latency", ns, dram, of_dram, excess.dram_latency_ns),
        row(
            "translation",
            ns,
            translation,
            of_misses,
            excess.translation_ns,
        ),
        row("streaming", rate, stream, of_stream, streaming),
        row("eta_dm", number, |p| p.eta_dm, of_stream, excess.eta_dm),
        row("eta_rmp", number, |p| p.eta_rmp, of_misses, excess.eta_rmp),
    ];
    let mut remarks = vec!["The excess is the whole difference between the two machines.".into()];
    if baseline.level.intervals.is_none() {
        remarks.push(format!("The baseline has no intervals, as {OLD_PROFILE}."));
        remarks.push("Its translation may be far too high, so calibrate it again.".into());
    }
    if baseline.hardware.cpu_signature != here.hardware.cpu_signature {
        remarks.push("The baseline has another processor, which may explain all of it.".into());
    }
    let table = Block::table(&["", "here", "baseline", "excess"], rows);
    [table, Block::List(remarks)]
}

fn ns(value: f64) -> String {
    format!("{} ns", text::number(value))
}

fn rate(bytes_per_second: f64) -> String {
    format!("{} GB/s", text::number(bytes_per_second / 1e9))
}
