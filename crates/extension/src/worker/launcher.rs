//! Starts a worker for the statement that is due, unless something holds the replays back.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use cvmtune_model::proof::{Refusal, Stage};
use cvmtune_model::statement::{FADING_SECONDS, LiveCosts, StatementId};
use pgrx::bgworkers::{
    BackgroundWorkerBuilder, BackgroundWorkerStatus, BgWorkerStartTime, DynamicBackgroundWorker,
};

use super::restrictions;
use crate::planner::MemoryContext;
use crate::server::Costs;
use crate::{feed, settings, shared, store};

const AGING_INTERVAL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Launcher {
    /// The worker, and the memory that holds its handle.
    worker: Option<(DynamicBackgroundWorker, MemoryContext)>,
    /// The parameters that the samples were last judged under.
    live_costs: Option<LiveCosts>,
    aged_at: Option<Instant>,
}

/// The statement that a worker is started for, and the user that it connects as.
pub(super) struct Order(pub StatementId, pub u32);

/// Whether the DBA has switched the replays off.
pub(super) fn is_stopped() -> bool {
    !settings::is_enabled() || settings::trial_limits().is_stopped
}

/// Returns why no replay may run now, if there is a reason. One that the DBA has requested does
/// not wait for the caches to warm.
pub fn hold(is_requested: bool) -> Option<String> {
    let is_just_started = shared::get()?.epoch.age() < settings::trial_limits().delay;
    match feed::pressure() {
        _ if !settings::is_enabled() => Some("cvmtune.enabled is off".into()),
        _ if is_stopped() => Some("cvmtune.max_trials is 0".into()),
        _ if is_just_started && !is_requested => {
            Some("no trials within cvmtune.trial_delay of a start or promotion".into())
        }
        pressure => pressure.map(|it| format!("the daemon reports pressure on {}", it.as_str())),
    }
}

pub(super) fn is_requested(statement: StatementId) -> bool {
    store::read(|table| table.is_requested(statement)) == Some(true)
}

/// This process has no role or database, so its settings are the server's.
fn advance_the_proof() -> Option<()> {
    let costs = Costs::now().units();
    let (is_due, is_under_way) =
        store::read(|table| (table.is_proof_due(costs), table.proof().is_under_way()))?;
    match (settings::consent(), is_stopped()) {
        (_, true) if is_under_way => store::write(|table| table.refuse_proof(Refusal::Stopped)),
        (None, _) if is_under_way => store::write(|table| table.refuse_proof(Refusal::Mode)),
        _ => is_due.then(|| store::write(|table| table.advance_proof(costs)))?,
    }
}

impl Launcher {
    /// Whether a worker has been started, and has not been seen to end.
    pub fn is_busy(&self) -> bool {
        self.worker.is_some()
    }

    pub fn is_running(&self) -> bool {
        (self.worker.as_ref()).is_some_and(|(worker, ..)| {
            matches!(
                worker.pid(),
                Ok(_) | Err(BackgroundWorkerStatus::NotYetStarted)
            )
        })
    }

    pub fn start_if_due(&mut self) -> Option<()> {
        let pace = &shared::get()?.pace;
        self.age();
        advance_the_proof();
        // An earlier launcher may have left a worker behind.
        if self.is_running() || pace.worker_pid.load(Relaxed) != 0 {
            return None;
        }
        self.worker = None;
        pace.has_a_request.store(false, Relaxed);
        restrictions::forget_obstacle();
        self.follow_the_parameters();
        let (due, proof) = store::read(|table| (table.due(), *table.proof()))?;
        // New costs would outdate any verdict, so only the DBA's own search goes before a proof.
        let proves = proof.stage == Stage::Proving && !due.is_some_and(is_requested);
        let is_requested = if proves {
            proof.request.is_awaited
        } else {
            is_requested(due?)
        };
        if hold(is_requested).is_some() || !is_requested && !pace.rest_left().is_zero() {
            return None;
        }
        let (statement, user) = store::write(|table| match proves {
            true => table.start_proof_job(),
            false => due.zip(table.start_replay(due?)),
        })??;
        if is_requested {
            pace.rest_for(Duration::ZERO);
        }
        // If max_worker_processes leaves no slot, the statement is tried again later.
        let memory = MemoryContext::new();
        let inside = memory.enter();
        let worker = BackgroundWorkerBuilder::new("cvmtune replay")
            .set_library("cvmtune")
            .set_function(if proves {
                "cvmtune_proof_main"
            } else {
                "cvmtune_replay_main"
            })
            .enable_spi_access()
            .set_start_time(BgWorkerStartTime::ConsistentState)
            .set_extra(&Order(statement, user).to_text())
            .load_dynamic();
        drop(inside);
        match worker {
            Ok(worker) => self.worker = Some((worker, memory)),
            Err(_) if proves => {}
            Err(_) => store::write(|table| table.put_off_replay(statement))??,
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
            store::write(|table| {
                table.age(
                    (-AGING_INTERVAL.as_secs_f64() / FADING_SECONDS).exp(),
                    table.now_us - rest_us,
                )
            });
        }
    }

    fn follow_the_parameters(&mut self) {
        if let Some(now) = feed::live_costs()
            && self
                .live_costs
                .is_none_or(|earlier| now.has_moved_from(&earlier))
        {
            self.live_costs = Some(now);
            store::write(|table| table.reopen_all());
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
