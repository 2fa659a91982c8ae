//! A worker's part of a proof of the server's costs: one login's statements, as the model's proof sees them.

use std::collections::HashMap;

use cvmtune_model::proof::{Case, Finding, Harm, Kept, Losers, Proof, Refusal, Workload};
use cvmtune_model::search::{Planned, Ran, Replayer, Search};
use cvmtune_model::statement::{Candidate, Checked, Move, Origin, ProofJob, Reason, StatementId};
use cvmtune_model::{PlanConfig, Units};

use super::planning::Ready;
use super::replayer::Samples;
use super::restrictions;
use super::transaction::{self, Stop};
use crate::{server, settings, store};

/// A kept plan is made twice and timed, which may add this share to its statement's time.
const MOST_ADDED_SHARE: f64 = 0.1;
const TIMING_MS: f64 = 0.01;
/// A proof has much to lose by starting again, so it waits out this many times more than a search.
const PATIENCE: usize = 10;

/// The cases, each of which is one sample of one statement.
struct Cases {
    statements: Vec<Samples>,
    all: Vec<Sampled>,
    earlier: Units,
    /// Each case's stock plan under each set of new costs so far.
    plans: Vec<Vec<(Units, Option<Seen>)>>,
}

#[derive(Clone, Copy)]
struct Sampled {
    statement: usize,
    sample: usize,
    /// The stock plan under the present costs. With custom plans in force, it is the custom one.
    stock: Seen,
    /// The band whose winner clients get, and that winner's plan.
    winner: Option<(Seen, Candidate, Planned)>,
}

#[derive(Clone, Copy)]
struct Seen {
    planned: Planned,
    jit_flags: i32,
    is_approximate: bool,
}

impl Seen {
    fn of(ready: &Ready) -> Self {
        Self {
            planned: ready.planned,
            jit_flags: ready.as_plan().jit_flags(),
            is_approximate: ready.as_plan().has_an_approximate_scan(),
        }
    }

    fn compiles_more_than(&self, other: &Self) -> bool {
        self.jit_flags & !other.jit_flags != 0
    }
}

pub(super) fn check(dbid: u32, user: u32) -> Option<()> {
    let job = store::read(|table| table.proof_job(dbid, user))??;
    let proof = job.progress.requested_at_us;
    transaction::serve_proof(proof, job.progress.request.is_awaited);
    // After a stop, the launcher starts it again.
    let found = judge(&job, user).ok()?;
    store::write(|table| match found {
        _ if !table.is_proving(proof) => {}
        Some(checked) => table.finish_proof_job(dbid, user, checked),
        None => table.refuse_proof(Refusal::LosesAWinner),
    })
}

/// Returns `None` if a winner would be lost.
fn judge(job: &ProofJob, user: u32) -> Result<Option<Checked>, Stop> {
    let (mut workload, cases) = Cases::prepare(job, user)?;
    let ids = Vec::from_iter(workload.statements.iter().map(|it| it.statement));
    let shown = |id| {
        store::read(|table| Some(table.summary(id)?.queryid()))
            .flatten()
            .unwrap_or(id.queryid)
    };
    let named = |losers: Vec<(usize, Harm)>| {
        Losers::from_iter(
            losers
                .into_iter()
                .map(|(case, harm)| (shown(ids[cases[case].statement as usize]), harm)),
        )
    };
    let candidates = Vec::from_iter(
        job.progress
            .request
            .candidates
            .iter()
            .map_while(|it| Some(it.as_ref()?.units)),
    );
    let mut chosen = job
        .progress
        .chosen()
        .map(|(at, costs, _)| (at, costs.units));
    let likely = chosen.map_or(candidates.clone(), |(_, units)| vec![units]);
    let (mut proof, mut checked) = (
        Proof::new(&mut workload, &cases, &likely)?,
        Checked::default(),
    );
    if let Some((at, units)) = chosen {
        let losers = proof.losers(&units)?;
        if !losers.is_empty() {
            (checked.findings[at], chosen) = (Some(Finding::Harms(named(losers))), None);
        }
    } else if !proof.confirming.is_empty() {
        for (at, finding) in proof.judge(&candidates)?.into_iter().enumerate() {
            chosen = chosen.or(matches!(finding, Finding::Proved(_)).then(|| (at, candidates[at])));
            checked.findings[at] = Some(finding.map(named));
        }
    }
    let kept = std::mem::take(&mut proof.kept);
    checked.planned =
        HashMap::from_iter(cases.iter().map(|it| (ids[it.statement as usize], false)));
    let Some((_, units)) = chosen else {
        return Ok(Some(checked));
    };
    for (case, about) in cases.iter().enumerate() {
        let has_moved = workload.plan(case, Some(&units))? != workload.plan(case, None)?;
        *checked
            .planned
            .entry(ids[about.statement as usize])
            .or_default() |= has_moved;
        let own = kept.iter().find(|it| it.case == case);
        if own.is_some() || workload.all[case].winner.is_some() {
            let Some(next) = workload.keep(case, own, units)? else {
                return Ok(None);
            };
            if !checked.moves.iter().any(|it| is_in_the_band_of(it, &next)) {
                checked.moves.push(next);
            }
        }
    }
    Ok(Some(checked))
}

fn is_in_the_band_of(one: &Move, other: &Move) -> bool {
    one.statement == other.statement && one.stock.is_like(&other.stock)
}

/// An obstacle ends only its own statement's part, and gives `None`.
fn patiently<T>(mut work: impl FnMut() -> Result<T, Stop>) -> Result<Option<T>, Stop> {
    for _ in 0..PATIENCE {
        restrictions::forget_obstacle();
        match work() {
            Ok(done) => return Ok(Some(done)),
            Err(Stop::Obstacle(_)) => return Ok(None),
            Err(Stop::Disturbed) => {}
            Err(Stop::Later) => break,
        }
    }
    Err(Stop::Later)
}

impl Cases {
    fn prepare(job: &ProofJob, user: u32) -> Result<(Self, Vec<Case>), Stop> {
        let (mut statements, mut all, mut cases) = (Vec::new(), Vec::new(), Vec::new());
        for &(id, share, mean_ms) in &job.statements {
            let Some((samples, own)) = patiently(|| Self::sampled(id, user, statements.len()))?
            else {
                continue;
            };
            // A statement's samples share its calls equally, as nothing says which are the usual ones.
            let real = Vec::from_iter(own.iter().map(|it| samples.is_a_client_s(it.sample)));
            let clients_ms =
                |it: &Sampled| samples.all().nth(it.sample).map_or(mean_ms, |it| it.ms);
            let total_ms: f64 = (own.iter().zip(&real))
                .filter(|it| *it.1)
                .map(|it| clients_ms(it.0))
                .sum();
            cases.extend(own.iter().zip(real).map(|(it, is_real)| Case {
                statement: it.statement as u64,
                calls: if is_real && total_ms > 0.0 {
                    share / total_ms
                } else {
                    0.0
                },
                clients_ms: Some(clients_ms(it)),
            }));
            all.extend(own);
            statements.push(samples);
        }
        let (plans, earlier) = (vec![Vec::new(); all.len()], job.progress.earlier);
        Ok((
            Self {
                statements,
                all,
                earlier,
                plans,
            },
            cases,
        ))
    }

    fn sampled(
        id: StatementId,
        user: u32,
        statement: usize,
    ) -> Result<(Samples, Vec<Sampled>), Stop> {
        let mut taken = store::read(|table| table.samples(id)).unwrap_or_default();
        // Another user's sample must not run on this connection.
        taken.retain(|(sample, _)| sample.call.session_user == user);
        let (mut samples, mut all) = (Samples::prepare(id, &taken)?, Vec::new());
        for sample in 0..samples.all().count() {
            let stock = samples.look_at(sample, None, Seen::of)?;
            let Some(mut stock) = stock.filter(|_| samples.has_the_client_s_plan(sample)) else {
                continue;
            };
            let band = store::read(|table| table.band(id, &stock.planned.plan)).flatten();
            let mut winner = None;
            if let Some(held) = band
                .filter(|it| it.can_be_undone())
                .and_then(|it| Some(it.proved()?.candidate))
                && let Some(own) = samples.look_at(sample, Some(&held.config), Seen::of)?
                && (held.is_custom() || own.planned.plan.is_the_plan_of(&held.plan))
            {
                winner = Some((stock, held, own.planned));
                if held.is_custom() {
                    samples.set_generic(sample, false);
                    stock = own;
                }
            }
            all.push(Sampled {
                statement,
                sample,
                stock,
                winner,
            });
        }
        Ok((samples, all))
    }

    /// Lends the case's statement and sample to `work`. Any config is planned under `costs`.
    fn with<T>(
        &mut self,
        case: usize,
        costs: Option<&Units>,
        mut work: impl FnMut(&mut Samples, usize) -> Result<T, Stop>,
    ) -> Result<Option<T>, Stop> {
        let Sampled {
            statement, sample, ..
        } = self.all[case];
        let samples = &mut self.statements[statement];
        costs.inspect(|&&units| samples.set_new_costs(sample, units));
        patiently(|| work(samples, sample))
    }

    fn look_at(
        &mut self,
        case: usize,
        costs: &Units,
        config: PlanConfig,
    ) -> Result<Option<Seen>, Stop> {
        let seen = self.with(case, Some(costs), |samples, at| {
            samples.look_at(at, Some(&config), Seen::of)
        })?;
        Ok(seen.flatten())
    }

    fn new_stock(&mut self, case: usize, costs: &Units) -> Result<Option<Seen>, Stop> {
        if let Some(&(_, known)) = self.plans[case].iter().find(|it| it.0 == *costs) {
            return Ok(known);
        }
        let seen = self.look_at(case, costs, PlanConfig::default())?;
        self.plans[case].push((*costs, seen));
        Ok(seen)
    }

    /// Finds a way to give the case its winner under the new costs, or else its present stock plan.
    fn keep(
        &mut self,
        case: usize,
        kept: Option<&Kept>,
        costs: Units,
    ) -> Result<Option<Move>, Stop> {
        let Sampled {
            statement,
            sample,
            stock,
            winner,
        } = self.all[case];
        let (old_stock, config, plan, origin) = match (winner, kept) {
            (Some((stock, held, own)), _) => (
                stock,
                held.config,
                own.plan,
                Origin::Winner(stock.planned.plan),
            ),
            (None, Some(&Kept { present_ms, ms, .. })) => {
                let origin = Origin::Stock {
                    ms: present_ms as f32,
                    stock_ms: ms as f32,
                };
                (stock, PlanConfig::default(), stock.planned.plan, origin)
            }
            (None, None) => return Ok(None),
        };
        let custom = winner.map(|it| it.1).filter(Candidate::is_custom);
        custom.inspect(|_| self.statements[statement].set_generic(sample, true));
        let new_stock = self.look_at(case, &costs, PlanConfig::default())?;
        custom.inspect(|_| self.statements[statement].set_generic(sample, false));
        let Some(new_stock) = new_stock.filter(|it| settings::is_guarded_at(it.planned.plan.cost))
        else {
            return Ok(None);
        };
        let mut found = Move {
            statement: self.statements[statement].statement,
            stock: new_stock.planned.plan,
            stock_expressions: new_stock.planned.stock_expressions,
            plan: custom.map_or(plan, |it| it.plan),
            extra_planning_ms: 0.0,
            origin,
            has_earlier_costs: false,
            drops_jit: custom.is_none() && new_stock.compiles_more_than(&old_stock),
        };
        if custom.is_some() {
            return Ok(Some(found));
        }
        // A session with costs of its own gets no other units, but may get the plan without them.
        for has_earlier_costs in [true, false] {
            found.has_earlier_costs = has_earlier_costs;
            let seen = self.look_at(case, &costs, found.config(config, self.earlier))?;
            if let Some(seen) = seen.filter(|it| it.planned.plan.is_the_plan_of(&plan)) {
                (found.plan, found.extra_planning_ms) =
                    (seen.planned.plan, seen.planned.extra_planning_ms as f32);
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

impl Workload for Cases {
    type Settings = Units;
    type Stop = Stop;

    /// A winner keeps its plan under any costs. Custom plans do not.
    fn plan(&mut self, case: usize, costs: Option<&Units>) -> Result<Option<u64>, Stop> {
        let Sampled { stock, winner, .. } = self.all[case];
        let seen = match costs.filter(|_| winner.is_none_or(|it| it.1.is_custom())) {
            Some(costs) => self.new_stock(case, costs)?,
            None => Some(stock),
        };
        Ok(seen.map(|it| {
            u64::from(it.planned.plan.shape) << 32 | u64::from(it.jit_flags.unsigned_abs())
        }))
    }

    fn run(&mut self, case: usize, costs: Option<&Units>, limit_ms: f64) -> Result<Ran, Stop> {
        let config = costs.map(|_| PlanConfig::default());
        let ran = self.with(case, costs, |samples, at| {
            samples.run(at, config.as_ref(), limit_ms)
        })?;
        Ok(ran.unwrap_or(Ran::Failed))
    }

    fn harm(&mut self, case: usize, costs: &Units) -> Result<Option<Harm>, Stop> {
        let (stock, Some(new)) = (self.all[case].stock, self.new_stock(case, costs)?) else {
            return Ok(Some(Harm::Fails));
        };
        if stock.is_approximate || new.is_approximate {
            return Ok(Some(Harm::ApproximateIndex));
        } else if new.compiles_more_than(&stock) {
            return Ok(Some(Harm::Compiled));
        } else if new.planned.plan.shape == stock.planned.plan.shape {
            return Ok(None);
        }
        let objection = self.with(case, Some(costs), |replayer, at| {
            Search {
                replayer,
                samples: &[at],
            }
            .objection_to_rows(at, &PlanConfig::default(), true)
        })?;
        Ok(objection
            .unwrap_or(Some(Reason::RowsUncompared))
            .map(|reason| match reason {
                Reason::OtherRows => Harm::OtherRows,
                Reason::OtherOrder => Harm::OtherOrder,
                Reason::RowsUncompared => Harm::RowsUncompared,
                reason => Harm::NotSafe { reason },
            }))
    }

    fn can_keep(&mut self, cases: &[Kept], costs: &Units) -> Result<bool, Stop> {
        let mut moves = Vec::<Move>::new();
        for kept in cases {
            let Sampled {
                statement,
                sample,
                winner,
                ..
            } = self.all[kept.case];
            let id = self.statements[statement].statement;
            let clients_ms = self.statements[statement]
                .all()
                .nth(sample)
                .map_or(0.0, |it| it.ms);
            let is_the_dba_s =
                store::read(|table| table.has(id, |band| band.is_pinned || band.is_undone()));
            if winner.is_some() || is_the_dba_s != Some(false) {
                return Ok(false);
            }
            let Some(next) = self.keep(kept.case, Some(kept), *costs)? else {
                return Ok(false);
            };
            let added_ms = f64::from(next.extra_planning_ms) + TIMING_MS;
            // A band has one winner.
            let has_a_rival = moves
                .iter()
                .any(|it| is_in_the_band_of(it, &next) && !it.plan.is_the_plan_of(&next.plan));
            if has_a_rival || added_ms > MOST_ADDED_SHARE * kept.present_ms.max(clients_ms) {
                return Ok(false);
            }
            moves.push(next);
        }
        Ok(true)
    }

    fn limit_ms(&self, case: usize) -> f64 {
        self.statements[self.all[case].statement].limit_ms(self.all[case].sample)
    }

    fn dice(&mut self) -> u32 {
        server::random()
    }
}
