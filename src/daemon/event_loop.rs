//! Starts the daemon, and runs the loop that feeds its state with time, signals and readings.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use cvmtune_segment::{WriteError, Writer};
use rustix::thread::CapabilitySet;
use sd_notify::NotifyState;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};
use tracing::{info, warn};

use super::config::Config;
use super::helper::Launcher;
use super::jobs::{Jobs, deliver};
use super::places::{DEFAULT_ADDRESS, Flags};
use super::state::{Cluster, DaemonState};
use super::{settings_job, status_poll, sweeper, verdict_copy};
use crate::publish::{Snapshot, http};
use cvmtune_telemetry::sample::{KernelOptions, KernelReadings};
use cvmtune_telemetry::{platform, process};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// procfs is the most expensive read at rest, and its pressure figures average ten seconds anyway.
const HEARTBEATS_PER_SYSTEM_READ: u64 = 5;
const HEARTBEATS_PER_ADVICE_READ: u64 = 60;

/// Runs until SIGTERM or SIGINT. The segment stays behind, for PostgreSQL to hold.
pub fn run(flags: &Flags, listen: Option<SocketAddr>, helper_socket: Option<&Path>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let config = Config::load(flags.config.as_deref())?;
        // Both steps need capabilities, which are dropped before any request is read or thread started.
        let detection = platform::detect_here();
        let launcher = match helper_socket {
            Some(path) => Launcher::Socket(path.into()),
            None => Launcher::Child { config_file: flags.config.clone() },
        };
        let link = launcher.launch().await;
        let was_privileged = process::keep_only(CapabilitySet::empty())?;

        let segment = flags.segment_to_write(&config)?;
        let state_dir = flags.state_dir(&config)?;
        let writer = Writer::lock(&segment).inspect_err(|error| {
            if was_privileged && matches!(error, WriteError::Io { .. }) {
                warn!("the daemon gives up its capabilities, so even root writes only where the mode lets it");
            }
        })?;
        let address = listen.or(config.listen).unwrap_or(DEFAULT_ADDRESS);
        let listener = TcpListener::bind(address).await.with_context(|| {
            format!("cannot listen on {address} (choose another address with --listen)")
        })?;
        let address = listener.local_addr()?;
        info!(
            "listening on http://{address}; segment {}; state in {}",
            segment.display(),
            state_dir.display()
        );

        let state = DaemonState::new(config, detection, &segment, writer, state_dir);
        let snapshots = watch::Sender::new(state.snapshot());
        tokio::spawn(http::serve(listener, snapshots.subscribe()));
        let (sender, readings) = mpsc::channel(4);
        let reloads = watch::Sender::new(());
        tokio::spawn(launcher.supervise(link, was_privileged, sender, reloads.subscribe()));
        serve(state, snapshots, flags, address, readings, reloads).await
    })
}

async fn serve(
    mut state: DaemonState,
    snapshots: watch::Sender<Snapshot>,
    flags: &Flags,
    address: SocketAddr,
    mut readings: mpsc::Receiver<KernelReadings>,
    helper_reloads: watch::Sender<()>,
) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut sweeps = JoinSet::new();
    let (mut settings_jobs, mut status_polls, mut verdict_copies) =
        (Jobs::new(), Jobs::new(), Jobs::new());
    let mut heartbeat = heartbeat();
    let mut heartbeats = 0u64;
    loop {
        tokio::select! {
            _ = heartbeat.tick() => {
                state.publish();
                store(&mut state, &snapshots).await;
                if heartbeats.is_multiple_of(HEARTBEATS_PER_SYSTEM_READ) {
                    state.read_system();
                    state.clusters.values_mut().for_each(|cluster| cluster.note_address(address));
                }
                tell_systemd(if heartbeats == 0 { NotifyState::Ready } else { NotifyState::Watchdog });
                heartbeats += 1;
                if heartbeats.is_multiple_of(HEARTBEATS_PER_ADVICE_READ) {
                    state.read_facts_for_advice();
                }
                if status_polls.is_empty() {
                    status_polls.start(&mut state, usize::MAX, Cluster::due_status_poll, status_poll::run);
                }
                verdict_copies.start(&mut state, usize::MAX, Cluster::due_verdict_copy, verdict_copy::run);
                // Measurements run one at a time, as each would disturb the other's timings.
                if sweeps.is_empty() && settings_jobs.is_empty() {
                    if state.is_sweep_due() {
                        sweeps.spawn(sweeper::sweep(state.config.probes.max_memory_bytes));
                    } else {
                        let stalls = state.stalls().cloned();
                        settings_jobs.start(&mut state, 1, |it| it.due_settings_job(stalls.as_ref()), settings_job::run);
                    }
                }
            }
            Some(done) = settings_jobs.next() => deliver(&mut state, done, Cluster::take_settings_job),
            Some(seen) = status_polls.next() => deliver(&mut state, seen, Cluster::take_status_poll),
            Some(copied) = verdict_copies.next() => deliver(&mut state, copied, Cluster::take_verdict_copy),
            Some(readings) = readings.recv() => state.take_readings(readings),
            Some(sweep) = sweeps.join_next() => {
                state.take_sweep(sweep.unwrap_or_else(|error| Err(error.into())));
                store(&mut state, &snapshots).await;
                state.publish();
            }
            _ = hangup.recv() => {
                let before = for_helper(&state.config);
                reload(&mut state, flags);
                if for_helper(&state.config) != before {
                    helper_reloads.send_replace(());
                }
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
        snapshots.send_replace(state.snapshot());
    }
    info!("stopping; PostgreSQL keeps using the last parameters");
    Ok(())
}

/// Scrapes are answered while the disk syncs, so they first get what is being stored.
async fn store(state: &mut DaemonState, snapshots: &watch::Sender<Snapshot>) {
    if state.has_unsaved_profile {
        snapshots.send_replace(state.snapshot());
        state.store_profile().await;
    }
}

fn reload(state: &mut DaemonState, flags: &Flags) {
    let loaded = Config::load(flags.config.as_deref());
    if let Ok(new) = &loaded {
        info!("reloaded the config");
        let old = &state.config;
        if (new.listen, &new.segment, &new.state_dir) != (old.listen, &old.segment, &old.state_dir)
        {
            warn!("listen, segment and state_dir change only at a restart");
        }
    }
    state.configure(loaded);
    state.publish();
}

fn for_helper(config: &Config) -> (Duration, KernelOptions) {
    (config.sampling.interval, config.kernel_options())
}

/// Notifies systemd, if it started the daemon. A lost message shows there as a timeout.
fn tell_systemd(state: NotifyState) {
    let _ = sd_notify::notify(&[state]);
}

fn heartbeat() -> Interval {
    let mut interval = tokio::time::interval(HEARTBEAT);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
