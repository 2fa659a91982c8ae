//! One statement's samples, as the model's search sees them.

use std::cell::Cell;
use std::time::Duration;

use cvmtune_model::digest::Agreement;
use cvmtune_model::search::{Counted, Planned, Ran, Replayer, StockTime, counts};
use cvmtune_model::statement::{
    Consent, LiveCosts, Note, Obstacle, PlanFingerprint, Reason, Replayable, Sample, Slowest,
    StatementId,
};
use cvmtune_model::{Disabled, Feature, PlanConfig, Units};

use super::coldness::Charges;
use super::planning::{self, PlanningOptions};
use super::transaction::{self, Identity, Stepped, Stop, duration};
use super::{priority, watchdog};
use crate::server::Costs;
use crate::server::executor::{ALL_IN_BATCHES, MOST_FIRST_ROWS};
use crate::{hazards, server, settings, store};

/// The limit of a sample that no client has run.
const ALL_ROWS: u64 = ALL_IN_BATCHES + 1;
/// Raised collapse limits are not used where planning a sample twice would then take longer.
const MOST_COLLAPSED_PLANNING_MS: f64 = 500.0;

pub struct Samples {
    pub statement: StatementId,
    /// The slowest comes first.
    pub(super) all: Vec<Prepared>,
    /// What each of the server's winners does without.
    winning_features: Vec<Disabled>,
    spent_ms: f64,
    trials: u64,
    /// The grant can differ between sessions, and this is the largest among the samples.
    granted_work_mem_kib: Option<u32>,
}

pub(super) struct Prepared {
    pub sample: Sample,
    pub replayable: Replayable,
    pub planned_as: PlanningOptions,
    /// The costs that the server is to have for every plan but the stock one.
    new_costs: Option<Units>,
    /// The stock plan as it is now.
    stock: PlanFingerprint,
    /// Whether that is the plan that the client had.
    has_the_client_s_plan: bool,
    charges: Charges,
    /// The time of the latest candidate that has run on it.
    replayed_ms: Cell<Option<f64>>,
    /// The time of the stock plan's latest whole run, and of its fastest planning.
    stock_ms: Cell<Option<f64>>,
    pub planning_ms: Cell<f64>,
    stock_expressions: Option<u32>,
    pub live_costs: Option<LiveCosts>,
    /// The top node of the first plan whose rows the search has counted, and whether that was stock's.
    pub analyzed: Option<(serde_json::Value, bool)>,
}

/// The time in which a sample must be planned, and the longest that it may run.
pub(super) fn most_time() -> Duration {
    settings::trial_limits().max_time
}

impl Samples {
    /// Plans each sample.
    pub fn prepare(statement: StatementId, taken: &[(Sample, Vec<u8>)]) -> Result<Self, Stop> {
        Self::prepare_for(statement, taken, false)
    }

    pub(super) fn prepare_for(
        statement: StatementId,
        taken: &[(Sample, Vec<u8>)],
        is_only_explained: bool,
    ) -> Result<Self, Stop> {
        let mut samples = Self {
            statement,
            all: Vec::new(),
            winning_features: Vec::new(),
            spent_ms: 0.0,
            trials: 0,
            granted_work_mem_kib: None,
        };
        for (sample, bytes) in taken {
            let replayable =
                Replayable::decode(bytes).ok_or(Stop::Obstacle(Obstacle::Unprintable))?;
            // A client that has asked for the first row may go on to ask for all the others.
            let mut whole = *sample;
            whole.call.row_limit = ALL_ROWS;
            samples.add(*sample, replayable.clone(), is_only_explained)?;
            if (1..=MOST_FIRST_ROWS).contains(&sample.call.row_limit) {
                samples.add(whole, replayable, is_only_explained)?;
            }
        }
        (samples.all).sort_by(|one, other| other.sample.ms.total_cmp(&one.sample.ms));
        Ok(samples)
    }

    /// Finds the way of planning that comes nearest to the plan that the client had.
    fn add(
        &mut self,
        sample: Sample,
        replayable: Replayable,
        is_only_explained: bool,
    ) -> Result<(), Stop> {
        let identity = Identity {
            statement: self.statement,
            sample: &sample,
            replayable: &replayable,
        };
        let ways = [(false, true), (true, true), (false, false), (true, false)].map(
            |(is_generic, allows_workers)| PlanningOptions {
                is_generic,
                allows_workers,
                // Nothing could tell whether each custom plan of a cursor keeps what its client needs.
                has_a_choice: !sample.call.is_uncached && sample.call.cursor_options == 0,
                cursor_options: sample.call.cursor_options,
                is_only_explained,
            },
        );
        let distance = |it: &Prepared| {
            let has_another_shape = !it.stock.is_the_plan_of(&sample.stock);
            (has_another_shape, it.stock.cost_factor(&sample.stock))
        };
        let reads = store::read(|table| table.stock_runs(self.statement, &sample.stock).1);
        let mut nearest: Option<(Prepared, bool)> = None;
        for planned_as in ways {
            let is_exact = nearest
                .as_ref()
                .is_some_and(|(it, _)| it.stock == sample.stock);
            if is_exact || planned_as.is_generic && replayable.values.is_empty() {
                continue;
            }
            let plan = || {
                let ready = planning::plan(&replayable, planned_as, None)?;
                // A later hook may edit the plan that ours has made, and a client runs that one.
                let plans = [ready.planned.plan, ready.as_plan().fingerprint()];
                let prepared = Prepared {
                    sample,
                    replayable: replayable.clone(),
                    planned_as,
                    new_costs: None,
                    stock: ready.planned.plan,
                    has_the_client_s_plan: plans.iter().any(|it| it.is_like(&sample.stock)),
                    charges: Charges::new(reads.unwrap_or_default(), &ready.as_plan()),
                    replayed_ms: Cell::new(None),
                    stock_expressions: ready.planned.stock_expressions,
                    live_costs: ready.live_costs,
                    stock_ms: Cell::new(None),
                    planning_ms: Cell::new(ready.planning_ms),
                    analyzed: None,
                };
                Some((
                    prepared,
                    ready.is_parallel,
                    settings::replay::max_work_mem_kib(),
                ))
            };
            let (stepped, spent_ms) = transaction::step(identity, most_time(), plan)?;
            self.spent_ms += spent_ms;
            let Some(Some((prepared, is_parallel, granted_kib))) = of_stock(stepped)? else {
                continue;
            };
            self.granted_work_mem_kib = self.granted_work_mem_kib.max(granted_kib);
            if nearest
                .as_ref()
                .is_none_or(|(best, _)| distance(&prepared) < distance(best))
            {
                nearest = Some((prepared, is_parallel));
            }
        }
        if let Some((prepared, is_parallel)) = nearest {
            if is_parallel {
                priority::note_parallel_plan();
            }
            self.all.push(prepared);
        }
        Ok(())
    }

    /// Whether clients have had this stock plan, and none of their samples gets it any more.
    pub fn have_left(&self, stock: &PlanFingerprint) -> bool {
        self.all.iter().any(|it| it.sample.stock.is_like(stock))
            && !self.all.iter().any(|it| it.stock.is_like(stock))
    }

    pub fn lack_the_clients_plans(&self) -> bool {
        !self.all.is_empty() && !self.all.iter().any(|it| it.has_the_client_s_plan)
    }

    /// Each band's stock plan and samples.
    pub fn bands(&self) -> Vec<(PlanFingerprint, Vec<usize>)> {
        let mut bands: Vec<(PlanFingerprint, Vec<usize>)> = Vec::new();
        for (at, Prepared { stock, .. }) in self.all.iter().enumerate() {
            match bands.iter_mut().find(|(first, _)| first.is_like(stock)) {
                Some((_, members)) => members.push(at),
                None => bands.push((*stock, vec![at])),
            }
        }
        bands
    }

    pub fn all(&self) -> impl Iterator<Item = &Sample> {
        self.all.iter().map(|it| &it.sample)
    }

    pub fn set_new_costs(&mut self, at: usize, units: Units) {
        self.all[at].new_costs = Some(units);
    }

    /// Plans the sample, and returns what `look` sees in the plan.
    pub fn look_at<T>(
        &mut self,
        at: usize,
        config: Option<&PlanConfig>,
        look: impl Fn(&planning::Ready) -> T,
    ) -> Result<Option<T>, Stop> {
        let limit_ms = match config.is_some_and(|it| it.disabled.contains(Feature::CollapseLimits))
        {
            true => MOST_COLLAPSED_PLANNING_MS,
            false => store::ms(most_time()),
        };
        let planned = self.step(at, limit_ms, |it| Some(look(&it.plan(config)?)))?;
        Ok(match planned {
            Stepped::Done(planned) => planned,
            Stepped::CutOff | Stepped::OutOfMemory | Stepped::Failed(_) => None,
        })
    }

    pub fn has_the_client_s_plan(&self, at: usize) -> bool {
        self.all[at].has_the_client_s_plan
    }

    pub fn learn_what_has_won(&mut self) {
        self.winning_features = store::read(|table| table.winning_features()).unwrap_or_default();
    }

    /// A session's first planning is slow too, so a warm one must bear the clients out.
    pub fn is_mostly_planning(&mut self, at: usize) -> Result<bool, Stop> {
        let Sample { ms, measured, .. } = self.all[at].sample;
        // A wait for a core can hide one planning's time, but not that in the clients' mean.
        let clients_ms =
            store::read(|table| table.summary(self.statement)?.before.mean_ms()).flatten();
        let seems_so = measured.planning_ms > ms || clients_ms > Some(2.0 * ms);
        Ok(seems_so && self.look_at(at, None, |it| it.planning_ms)? > Some(ms))
    }

    pub fn is_fetched_in_batches(&self, at: usize) -> bool {
        let call = self.all[at].sample.call;
        call.row_limit == ALL_IN_BATCHES || call.cursor_options != 0
    }

    pub fn is_new(&self, at: usize) -> bool {
        !self.all[at].sample.is_judged
    }

    /// Whether a client made this very run, with this very plan. No other may make a winner, though it can veto one.
    pub fn is_a_client_s(&self, at: usize) -> bool {
        self.all[at].sample.call.row_limit != ALL_ROWS && self.all[at].has_the_client_s_plan
    }

    /// Call it after a check of these samples. If the run that took `alarm_ms` is among them, only
    /// that one counts, as other values' replays explain nothing about it.
    pub fn slowest(&self, checked: &[usize], alarm_ms: Option<f64>) -> Slowest {
        let is_the_alarm =
            |it: &&Prepared| alarm_ms.is_some_and(|ms| (it.sample.ms / ms - 1.0).abs() < 0.05);
        let checked = || checked.iter().map(|&at| &self.all[at]);
        let has_the_alarm = checked().any(|it| is_the_alarm(&it) && it.replayed_ms.get().is_some());
        let all = || checked().filter(|it| !has_the_alarm || is_the_alarm(it));
        Slowest {
            clients_ms: all().map(|it| it.sample.ms).fold(0.0, f64::max),
            replayed_ms: all().filter_map(|it| it.replayed_ms.get()).reduce(f64::max),
        }
    }

    pub fn stock_expressions(&self, at: usize) -> Option<u32> {
        self.all[at].stock_expressions
    }

    pub fn live_costs(&self, at: usize) -> Option<LiveCosts> {
        self.all[at].live_costs
    }

    pub fn consent(&self, at: usize) -> Consent {
        self.all[at].sample.call.consent
    }

    /// The runs of candidates since the last call, and the time that all steps have taken.
    pub fn take_cost(&mut self) -> (u64, f64) {
        (
            std::mem::take(&mut self.trials),
            std::mem::take(&mut self.spent_ms),
        )
    }

    pub fn note_plans(&mut self, at: usize, winner: &PlanConfig) -> Result<(), Stop> {
        self.note_plan(at, Note::StockPlan, None)?;
        self.note_plan(at, Note::WinningPlan, Some(winner))?;
        let stock = self.all[at].stock;
        store::write(|table| table.set_noted_band(self.statement, stock));
        Ok(())
    }

    pub fn note_plan(
        &mut self,
        at: usize,
        note: Note,
        config: Option<&PlanConfig>,
    ) -> Result<(), Stop> {
        let explained = self.step(at, store::ms(most_time()), |it| {
            Some(it.plan(config)?.explain())
        })?;
        if let Stepped::Done(Some(text)) = explained {
            self.note(note, &text);
        }
        Ok(())
    }

    fn note_trial(&mut self, config: Option<&PlanConfig>) {
        if config.is_some() && self.all.iter().all(|it| it.new_costs.is_none()) {
            self.trials += 1;
            store::write(|table| table.charge(self.statement, 1, 0.0));
        }
    }

    pub(super) fn note(&self, note: Note, text: &[u8]) {
        store::write(|table| table.set_note(self.statement, note, text));
    }

    pub(super) fn step<T>(
        &mut self,
        at: usize,
        limit_ms: f64,
        work: impl Fn(&Prepared) -> T,
    ) -> Result<Stepped<T>, Stop> {
        let prepared = &self.all[at];
        let identity = Identity {
            statement: self.statement,
            sample: &prepared.sample,
            replayable: &prepared.replayable,
        };
        let (stepped, spent_ms) =
            transaction::step(identity, duration(limit_ms), || work(prepared))?;
        self.spent_ms += spent_ms;
        Ok(stepped)
    }
}

impl Prepared {
    pub fn plan(&self, config: Option<&PlanConfig>) -> Option<planning::Ready> {
        let costs = config
            .and(self.new_costs)
            .map(|units| Costs::for_the_server(units).apply());
        // Under new costs, the config that changes nothing gives their stock plan.
        let config = config.filter(|&&it| costs.is_none() || it != PlanConfig::default());
        let ready = planning::plan(&self.replayable, self.planned_as, config)?;
        if config.is_none() {
            self.planning_ms.update(|ms| ms.min(ready.planning_ms));
        }
        drop(costs);
        if ready.is_parallel {
            priority::note_parallel_plan();
        }
        self.charges.prepare_for(&ready.as_plan());
        Some(ready)
    }

    fn time<T>(
        &self,
        ready: &planning::Ready,
        config: Option<&PlanConfig>,
        limit_ms: f64,
        run: impl FnOnce(u64) -> T,
    ) -> (f64, T) {
        watchdog::set_limit(duration(limit_ms - ready.planning_ms));
        // A run that is cut off has taken at least this long.
        let note = |ms| config.inspect(|_| self.replayed_ms.set(Some(ms)));
        note(self.replayed_ms.get().unwrap_or(limit_ms));
        let timed =
            (self.charges).time(ready, config.is_none(), || run(self.sample.call.row_limit));
        note(timed.0);
        let ms = match ready.planned.has_jit {
            true => self.sample.with_jit_ms(timed.0),
            false => timed.0,
        };
        if config.is_none() {
            self.stock_ms.set(Some(ms));
        }
        (ms, timed.1)
    }
}

/// Returns `None` for a step of the stock plan that was cut off. One that failed ends the job.
pub(super) fn of_stock<T>(stepped: Stepped<T>) -> Result<Option<T>, Stop> {
    match stepped {
        Stepped::Done(done) => Ok(Some(done)),
        Stepped::CutOff => Ok(None),
        Stepped::OutOfMemory => Err(Stop::Obstacle(Obstacle::OutOfMemory)),
        Stepped::Failed(code) => Err(Stop::Obstacle(Obstacle::Failed(code))),
    }
}

impl Replayer for Samples {
    type Stop = Stop;

    fn plan(&mut self, at: usize, config: Option<&PlanConfig>) -> Result<Option<Planned>, Stop> {
        self.look_at(at, config, |ready| ready.planned)
    }

    fn run(&mut self, at: usize, config: Option<&PlanConfig>, limit_ms: f64) -> Result<Ran, Stop> {
        let timed = self.step(at, store::ms(most_time()), |it| {
            let ready = it.plan(config)?;
            Some(it.time(&ready, config, limit_ms, |rows| ready.run(rows)).0)
        })?;
        self.note_trial(config);
        Ok(match timed {
            Stepped::Done(Some(ms)) => Ran::Took(ms),
            Stepped::CutOff => Ran::CutOff,
            failed if config.is_none() => of_stock(failed).map(|_| Ran::Failed)?,
            _ => Ran::Failed,
        })
    }

    fn count_rows(
        &mut self,
        at: usize,
        config: Option<&PlanConfig>,
        limit_ms: f64,
    ) -> Result<Option<Counted>, Stop> {
        let row_limit = self.all[at].sample.call.row_limit;
        let analyzed = self.step(at, store::ms(most_time()), |it| {
            // EXPLAIN would show one tenant's counts to the others.
            let ready = it.plan(config).filter(|ready| !ready.has_row_security)?;
            Some(it.time(&ready, config, limit_ms, |rows| ready.describe(Some(rows))))
        })?;
        if !matches!(analyzed, Stepped::Done(None)) {
            self.note_trial(config);
        }
        let Stepped::Done(Some((ms, plan))) = analyzed else {
            return Ok(None);
        };
        let counts = counts::of(&plan, row_limit == 0 || row_limit >= ALL_IN_BATCHES);
        // Real row counts would hide the wrong estimates.
        if config.is_none_or(|it| it.row_counts.is_empty()) {
            self.all[at]
                .analyzed
                .get_or_insert((plan, config.is_none()));
        }
        Ok(Some(Counted { ms, counts }))
    }

    fn compare_rows(&mut self, at: usize, config: &PlanConfig) -> Result<Agreement, Stop> {
        let limit_ms = self.limit_ms(at);
        let compared = self.step(at, limit_ms, |it| {
            // A lower value would round floats.
            server::session::impose_locally(c"extra_float_digits", c"3");
            let digest = |config| {
                let ready = it.plan(config)?;
                // A client's time includes the printing of its rows, as only this run's does.
                Some(
                    it.time(&ready, config, limit_ms, |rows| ready.digest(rows))
                        .1,
                )
            };
            Some(Agreement::of(&[digest(None)?], &[digest(Some(config))?]))
        })?;
        Ok(match compared {
            Stepped::Done(Some(agreement)) => agreement,
            Stepped::CutOff | Stepped::OutOfMemory => Agreement::Unchecked,
            Stepped::Done(None) | Stepped::Failed(_) => Agreement::Differ,
        })
    }

    fn hazard(&mut self, at: usize, config: &PlanConfig) -> Result<Option<Reason>, Stop> {
        let found = self.step(at, store::ms(most_time()), |it| {
            let takes_the_first = it.sample.call.row_limit == 1;
            let (stock, levels) = hazards::while_planning(takes_the_first, || it.plan(None));
            let (stock, winner) = (stock?, it.plan(Some(config))?);
            if stock.planned.plan.shape == winner.planned.plan.shape
                && config.work_mem_kib.is_none()
            {
                return Some(None);
            }
            Some(hazards::of(
                &levels,
                [&stock.as_plan(), &winner.as_plan()],
                takes_the_first,
            ))
        })?;
        Ok(match found {
            Stepped::Done(Some(hazard)) => hazard,
            _ => Some(Reason::RowsUncompared),
        })
    }

    fn limit_ms(&self, at: usize) -> f64 {
        self.all[at].sample.limit_ms(store::ms(most_time()))
    }

    fn known_stock(&self, at: usize) -> Option<StockTime> {
        let (it, limit_ms) = (&self.all[at], self.limit_ms(at));
        let is_known = it.sample.is_of_stock && self.is_a_client_s(at);
        let (ms, has_finished) = match it.stock_ms.get() {
            Some(ms) => (ms, true),
            None if !is_known => return None,
            None if it.sample.has_reached(limit_ms) => (limit_ms, false),
            // The client waited for a core for much of that time, which says nothing of the plan.
            None if it.sample.was_cancelled => return None,
            // What a candidate pays for reads depends on the pages that a run of stock has touched.
            None if it.charges.has_reads() => return None,
            None => (it.sample.ms + it.planning_ms.get(), true),
        };
        Some(StockTime { ms, has_finished })
    }

    fn wins_of(&self, config: &PlanConfig) -> usize {
        (self
            .winning_features
            .iter()
            .filter(|&&it| it == config.disabled))
        .count()
    }

    fn granted_work_mem_kib(&self) -> Option<u32> {
        self.granted_work_mem_kib
    }

    fn dice(&mut self) -> u32 {
        server::random()
    }
}
