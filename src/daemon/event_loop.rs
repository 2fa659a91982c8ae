//! Start-up, and the loop that feeds the daemon's state with time, signals and readings.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use cvmtune_segment::Writer;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior};
use tracing::{info, warn};

use super::config::Config;
use super::helper::{self, Orders};
use super::places::{self, DEFAULT_ADDRESS, Flags};
use super::state::State;
use super::{store, sweeper};
use crate::publish::http;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// procfs is the dearest read at rest, and its pressure figures average ten seconds anyway.
const HEARTBEATS_PER_SYSTEM_READ: u64 = 5;

/// Runs until SIGTERM or SIGINT. The segment stays behind, for PostgreSQL to hold.
pub fn run(flags: &Flags, listen: Option<SocketAddr>) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let config = Config::load(flags.config.as_deref())?;
        let segment = flags.segment_to_write(&config)?;
        let state_dir = flags.state_dir(&config)?;
        let writer = Writer::lock(&segment)?;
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

        let state = State::new(config, &segment, writer, state_dir);
        tokio::spawn(http::serve(listener, state.snapshots()));
        let note = places::address_note(&segment);
        let outcome = serve(state, flags, &note, address).await;
        let _ = std::fs::remove_file(note);
        outcome
    })
}

async fn serve(mut state: State, flags: &Flags, note: &Path, address: SocketAddr) -> Result<()> {
    let mut hangup = signal(SignalKind::hangup())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let (sender, mut readings) = mpsc::channel(4);
    let mut helper = tokio::spawn(helper::supervise(orders(&state.config), sender.clone()));
    let mut sweeps = JoinSet::new();
    let mut heartbeat = heartbeat();
    let mut heartbeats = 0u64;
    loop {
        tokio::select! {
            _ = heartbeat.tick() => {
                state.publish();
                if heartbeats.is_multiple_of(HEARTBEATS_PER_SYSTEM_READ) {
                    state.read_system();
                    if heartbeats == 0 || !note.exists() {
                        // Only `doctor` misses it, and says so.
                        let _ = store::replace(note, format!("{address}\n").as_bytes());
                    }
                }
                heartbeats += 1;
                if sweeps.is_empty() && state.is_sweep_due() {
                    sweeps.spawn(sweeper::sweep(state.config.probes.max_memory_bytes));
                }
            }
            Some(readings) = readings.recv() => state.take_readings(readings).await,
            Some(sweep) = sweeps.join_next() => {
                state.take_sweep(sweep.unwrap_or_else(|error| Err(error.into()))).await;
                state.publish();
            }
            _ = hangup.recv() => {
                let before = orders(&state.config);
                reload(&mut state, flags);
                if orders(&state.config) != before {
                    helper.abort();
                    helper = tokio::spawn(helper::supervise(orders(&state.config), sender.clone()));
                }
            }
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
        }
    }
    info!("stopping; PostgreSQL holds the last parameters");
    Ok(())
}

fn reload(state: &mut State, flags: &Flags) {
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

fn orders(config: &Config) -> Orders {
    Orders {
        interval: config.sampling.interval,
        options: config.kernel_options(),
    }
}

fn heartbeat() -> Interval {
    let mut interval = tokio::time::interval(HEARTBEAT);
    interval.set_missed_tick_behavior(MissedTickBehavior::Delay);
    interval
}
