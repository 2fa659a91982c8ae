//! Gathers the facts that the advice rests on, as far as this user and this connection allow.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::Session;
use crate::daemon::config::Config;
use crate::daemon::places::{self, Flags};
use crate::daemon::{store, sweeper};
use crate::doctor;
use cvmtune_advisor::Status;
use cvmtune_advisor::advice::Facts;
use cvmtune_advisor::overhead::{Activity, Breakdown, Costs};
use cvmtune_calibrate::Profile;
use cvmtune_client::facts::ServerFacts;
use cvmtune_client::units::Measurement;
use cvmtune_remedy::{drop_ins, verify};
use cvmtune_telemetry::platform::{self, Hardware, KernelSettings, Technology};
use cvmtune_telemetry::sample::{
    self, Family, KernelOptions, KernelSampler, Pool, Reading, ServerProcess, Unavailable, Usage,
};

/// Without a daemon, the server is watched for this long, this often.
const WATCH: Duration = Duration::from_secs(2);
const WATCH_PERIOD: Duration = Duration::from_millis(50);
const LEAST_WATCHED_SECONDS: f64 = 0.2;

pub fn gather(flags: &Flags, session: &mut Session) -> Result<Facts> {
    let root = Path::new("/");
    let ask = |segment: PathBuf| doctor::ask_daemon(&segment, Duration::from_secs(5));
    let daemon = flags.segment_to_read(&session.config).and_then(ask).ok();
    let daemon = daemon.map(|(_, status)| status);
    let server = session.server.as_mut().map(ServerFacts::read).transpose();
    let technology = platform::detect_here().technology;
    let is_bouncing = platform::is_bouncing(technology);
    let mut facts = Facts {
        kernel: KernelSettings::read(root)?,
        is_bouncing,
        is_tdx: technology == Technology::Tdx,
        pool: is_bouncing
            .then(|| pool(daemon.as_ref(), &session.config))
            .flatten(),
        server: server.context("cannot read the server's settings and statistics")?,
        drop_ins: drop_ins::find(root),
        ..Facts::default()
    };
    facts.kernel.ask_dmsetup();
    let followed = sample::find_postmaster(root, session.config.chosen().pid_file.as_deref());
    let followed = followed.ok().map(|it| it.pid);
    take_processes(&mut facts, followed);

    // The user's own files come last, so that they replace the service's.
    for state_dir in flags.state_dirs_to_read(&session.config) {
        if let Some(profile) = store::read_profile_of_this_machine(&state_dir) {
            facts.take_profile(&profile);
        }
        let mut take_stored = || -> Result<()> {
            facts.verified.extend(verify::store::load(&state_dir)?);
            Measurement::load(&places::cluster_dir(
                &state_dir,
                &session.config.chosen_name(),
            ))?
            .inspect(|units| facts.take_units(units));
            Ok(())
        };
        session.notes.extend(
            take_stored()
                .err()
                .map(|error| format!("Left out: {error:#}.")),
        );
    }
    if facts.copy_bytes_per_second.is_none() {
        match sweep(&session.config) {
            Ok(profile) => facts.take_profile(&profile),
            Err(error) => session
                .notes
                .push(format!("The memory was not measured: {error:#}.")),
        }
    }
    facts.overheads = cvmtune_probe::run_overheads_or(&facts.overheads);

    // The connection may lead to another server than the one that the daemon follows.
    let is_followed = facts.server.as_ref().is_none_or(|server| {
        server.is_near && (server.postmaster_pid.is_none() || server.postmaster_pid == followed)
    });
    let daemon = daemon.filter(|_| is_followed);
    daemon
        .iter()
        .for_each(|it| facts.take_recent_past(it.recent_past.clone()));
    let lasting = facts.overhead.take().filter(|_| !facts.recent.has_ended);
    facts.overhead = lasting.or(daemon.and_then(|it| it.overhead));
    Ok(facts)
}

/// Returns the overhead, which is watched for if no daemon knows it, or why it is not known.
pub fn overhead(facts: &mut Facts) -> Reading<Breakdown> {
    let breakdown = facts.overhead.take().map_or_else(|| watch(facts), Ok);
    facts.overhead = breakdown.clone().ok();
    breakdown
}

fn watch(facts: &Facts) -> Reading<Breakdown> {
    let process = facts.process.as_ref().ok_or_else(|| {
        Unavailable::new(
            "cvmtune sees no running PostgreSQL here, or more than one",
            "start it, or pass --dsn",
        )
    })?;
    let (mut family, started) = (Family::of(Path::new("/"), process.pid), Instant::now());
    let first = family.read(started)?;
    let mut usage = Usage::default();
    while started.elapsed() < WATCH {
        std::thread::sleep(WATCH_PERIOD);
        usage = family.read(Instant::now())?.since(first);
    }
    let uncounted = || Err(Unavailable::without_fix("only the daemon counts that"));
    let activity = Activity {
        usage,
        copied_bytes: if facts.is_bouncing {
            uncounted()
        } else {
            Activity::without_bounces()
        },
        dtlb_misses: uncounted(),
    };
    activity.break_down(
        &Costs::of_overheads(&facts.overheads),
        None,
        LEAST_WATCHED_SECONDS,
    )
}

fn sweep(config: &Config) -> Result<Profile> {
    let (sweep, hardware) = (
        sweeper::measure(config.probes.max_memory_bytes)?,
        Hardware::here(),
    );
    let l3_reported_bytes = hardware.l3_reported_bytes;
    Profile::new(sweep, hardware, l3_reported_bytes, Timestamp::now(), None)
}

/// The daemon knows the last minute's peak. Without it, root can watch the pool for a moment.
fn pool(daemon: Option<&Status>, config: &Config) -> Option<Pool> {
    daemon.and_then(|status| status.pool).or_else(|| {
        let options = KernelOptions {
            counters: false,
            swiotlb: true,
            ..config.kernel_options()
        };
        KernelSampler::new(options)
            .sample(Duration::from_millis(500))
            .pool
            .ok()
    })
}

fn take_processes(facts: &mut Facts, followed: Option<u32>) {
    let root = Path::new("/");
    let page_bytes = facts.kernel.huge_pages.map(|pool| pool.page_bytes);
    let pids = Vec::from_iter(
        sample::postmasters(root)
            .into_iter()
            .flatten()
            .map(|it| it.pid),
    );
    let limit = |&pid: &u32| {
        platform::cgroup_limits(root, pid, page_bytes)
            .ok()?
            .hugetlb_bytes
    };
    facts.least_hugetlb_limit_bytes = pids.iter().filter_map(limit).min();
    let pid = (facts.server.as_ref()).map_or(followed, |server| server.postmaster_pid);
    let all = Vec::from_iter(
        pids.iter()
            .filter_map(|&pid| ServerProcess::read(root, pid, page_bytes)),
    );
    facts.servers_on_small_pages = all.iter().filter(|it| !it.is_on_huge_pages).count();
    facts.process = all.into_iter().find(|it| Some(it.pid) == pid);
}
