//! Starts a worker for the statement that is due, unless something holds the replays back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cvmtune_model::guard::{Basis, StatementId};
use pgrx::bgworkers::{
    BackgroundWorkerBuilder, BackgroundWorkerStatus, BgWorkerStartTime, DynamicBackgroundWorker,
};

use crate::planner::MemoryContext;
use crate::sampler::store;
use crate::{feed, guard, settings, shared};

const AGING_INTERVAL: Duration = Duration::from_secs(60);
/// At this rate a statement's weight halves in about an hour.
const AGING_FACTOR: f64 = 0.9885;

#[derive(Default)]
pub struct Launcher {
    /// The worker, and the memory that holds its handle.
    worker: Option<(DynamicBackgroundWorker, MemoryContext)>,
    /// The parameters that the samples were last judged under.
    basis: Option<Basis>,
    aged_at: Option<Instant>,
}

/// The statement that a worker is started for, and the user that it connects as.
pub(super) struct Order(pub StatementId, pub u32);

/// Whether the DBA has switched the replays off.
pub(super) fn is_stopped() -> bool {
    !settings::is_enabled() || settings::trial_limits().is_stopped
}

/// Returns why no replay may run now, if there is a reason.
pub fn hold() -> Option<String> {
    let is_just_started = shared::get()?.epoch.age() < settings::trial_limits().delay;
    match feed::pressure() {
        _ if !settings::is_enabled() => Some("cvmtune.enabled is off".into()),
        _ if is_stopped() => Some("cvmtune.max_trials is 0".into()),
        _ if is_just_started => {
            Some("no trials within cvmtune.trial_delay of a start or promotion".into())
        }
        pressure => pressure.map(|it| format!("the daemon reports pressure on {}", it.as_str())),
    }
}

impl Launcher {
    pub fn start_if_due(&mut self) -> Option<()> {
        let pace = &shared::get()?.pace;
        self.age();
        let is_running = |(worker, _): &(DynamicBackgroundWorker, _)| {
            matches!(
                worker.pid(),
                Ok(_) | Err(BackgroundWorkerStatus::NotYetStarted)
            )
        };
        if self.worker.as_ref().is_some_and(is_running) {
            return None;
        }
        self.worker = None;
        pace.worker_pid.store(0, Relaxed);
        pace.has_met_volatile.store(false, Relaxed);
        pace.has_met_redefinition.store(false, Relaxed);
        self.follow_the_parameters();
        if hold().is_some() || !pace.rest_left().is_zero() {
            return None;
        }
        let (statement, user) = store::with(|table| table.start_replay(guard::now_us()))??;
        // If max_worker_processes leaves no slot, the statement is tried again later.
        let memory = MemoryContext::new();
        let inside = memory.enter();
        let worker = BackgroundWorkerBuilder::new("cvmtune replay")
            .set_library("cvmtune")
            .set_function("cvmtune_replay_main")
            .enable_spi_access()
            .set_start_time(BgWorkerStartTime::ConsistentState)
            .set_extra(&Order(statement, user).to_text())
            .load_dynamic();
        drop(inside);
        match worker {
            Ok(worker) => self.worker = Some((worker, memory)),
            Err(_) => store::with(|table| table.put_off_replay(statement))?,
        }
        Some(())
    }

    fn age(&mut self) {
        if self
            .aged_at
            .is_none_or(|last| last.elapsed() >= AGING_INTERVAL)
        {
            self.aged_at = Some(Instant::now());
            let rest_us = settings::trial_limits().reopen_after.as_micros() as i64;
            store::with(|table| table.age(AGING_FACTOR, guard::now_us() - rest_us));
        }
    }

    fn follow_the_parameters(&mut self) {
        if let Some(now) = feed::basis()
            && self
                .basis
                .is_none_or(|earlier| now.has_moved_from(&earlier))
        {
            self.basis = Some(now);
            store::with(|table| table.reopen_all());
        }
    }
}

impl Order {
    fn to_text(&self) -> String {
        let Self(statement, user) = self;
        format!(
            "{} {} {user} {} {}",
            statement.dbid, statement.userid, statement.queryid, statement.relations
        )
    }

    pub fn from_text(text: &str) -> Option<Self> {
        let mut words = text.split(' ');
        let mut oid = || words.next()?.parse().ok();
        let (dbid, userid, user) = (oid()?, oid()?, oid()?);
        let queryid = words.next()?.parse().ok()?;
        let relations = words.next()?.parse().ok()?;
        Some(Self(
            StatementId {
                dbid,
                userid,
                queryid,
                relations,
            },
            user,
        ))
    }
}
