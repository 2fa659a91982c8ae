//! A worker's part of a proof of the server's costs: one login's statements, as the model's proof sees them.

use cvmtune_model::proof::{Case, Finding, Harm, Proof, Workload};
use cvmtune_model::search::{Ran, Replayer, Search};
use cvmtune_model::statement::{Checked, ProofJob, StatementId};
use cvmtune_model::{PlanConfig, Units};

use super::planning::Ready;
use super::replayer::Samples;
use super::restrictions;
use super::transaction::{self, Stop};
use crate::{server, store};

/// A proof has much to lose by starting again, so it waits out this many times more than a search.
const PATIENCE: usize = 10;

/// The cases, each of which is one sample of one statement.
#[derive(Default)]
struct Cases {
    /// Each comes with whether it keeps its plans under any costs.
    statements: Vec<(Samples, bool)>,
    all: Vec<Sampled>,
}

struct Sampled {
    statement: usize,
    sample: usize,
    stock: Seen,
    /// Its stock plan under each set of new costs so far.
    plans: Vec<(Units, Option<Seen>)>,
}

#[derive(Clone, Copy)]
struct Seen {
    shape: u32,
    jit_flags: i32,
    is_approximate: bool,
}

impl Seen {
    fn of(ready: &Ready) -> Self {
        Self {
            shape: ready.planned.plan.shape,
            jit_flags: ready.as_plan().jit_flags(),
            is_approximate: ready.as_plan().has_an_approximate_scan(),
        }
    }
}

pub(super) fn check(dbid: u32, user: u32) -> Option<()> {
    let job = store::read(|table| table.proof_job(dbid, user))??;
    let proof = job.progress.requested_at_us;
    transaction::serve_proof(proof, job.progress.request.is_awaited);
    // After a stop, the launcher starts it again.
    let checked = judge(&job, user).ok()?;
    store::write(|table| {
        (table.is_proving(proof)).then(|| table.finish_proof_job(dbid, user, checked))
    })?
}

fn judge(job: &ProofJob, user: u32) -> Result<Checked, Stop> {
    let (mut workload, cases) = Cases::prepare(job, user)?;
    let candidates = Vec::from_iter(
        (job.progress.request.candidates.iter()).map_while(|it| Some(it.as_ref()?.units)),
    );
    let mut chosen = job.progress.chosen().map(|(_, costs, _)| costs.units);
    let likely = chosen.map_or(candidates.clone(), |units| vec![units]);
    let (mut proof, mut checked) = (
        Proof::new(&mut workload, &cases, &likely)?,
        Checked::default(),
    );
    if let Some(units) = chosen {
        proof.losers(&units)?;
    } else if !proof.confirming.is_empty() {
        for (at, finding) in proof.judge(&candidates)?.into_iter().enumerate() {
            chosen = chosen.or(matches!(finding, Finding::Proved(_)).then(|| candidates[at]));
            checked.findings[at] = Some(finding.map(drop));
        }
    }
    let kept = proof.kept;
    for (case, about) in cases.iter().enumerate() {
        let has_moved = workload.plan(case, chosen.as_ref())? != workload.plan(case, None)?;
        let (samples, is_held) = &workload.statements[about.statement as usize];
        let is_free = !is_held && !kept.contains(&about.statement);
        let found = checked.planned.entry(samples.statement).or_default();
        *found = is_free.then_some(has_moved || *found == Some(true));
    }
    Ok(checked)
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
        let (mut workload, mut cases) = (Self::default(), Vec::new());
        for &(id, share) in &job.statements {
            let statement = workload.statements.len();
            let Some(Some((samples, own))) = patiently(|| Self::sampled(id, user, statement))?
            else {
                continue;
            };
            // A statement's samples share its calls equally, as nothing says which are the usual ones.
            let times = samples
                .all()
                .enumerate()
                .map(|(at, it)| (samples.is_a_client_s(at), it.ms));
            let times = Vec::from_iter(times);
            let total_ms: f64 = times.iter().filter(|it| it.0).map(|it| it.1).sum();
            cases.extend(times.into_iter().map(|(is_real, ms)| Case {
                statement: statement as u64,
                calls: if is_real && total_ms > 0.0 {
                    share / total_ms
                } else {
                    0.0
                },
                clients_ms: Some(ms),
            }));
            workload.all.extend(own);
            let is_held = store::read(|table| table.keeps_its_plans(id)) != Some(false);
            workload.statements.push((samples, is_held));
        }
        Ok((workload, cases))
    }

    /// Returns `None` unless every sample gets the plan that its client had.
    fn sampled(
        id: StatementId,
        user: u32,
        statement: usize,
    ) -> Result<Option<(Samples, Vec<Sampled>)>, Stop> {
        let mut taken = store::read(|table| table.samples(id)).unwrap_or_default();
        // Another user's sample must not run on this connection.
        taken.retain(|(sample, _)| sample.call.session_user == user);
        // New costs could change the order of a write's locks, or what a cursor can do, for any values.
        if (taken.iter()).any(|(sample, _)| sample.call.writes || sample.call.cursor_options != 0) {
            return Ok(None);
        }
        let (mut samples, mut all) = (Samples::prepare(id, &taken)?, Vec::new());
        for sample in 0..samples.all().count() {
            let stock = samples.look_at(sample, None, Seen::of)?;
            let Some(stock) = stock.filter(|_| samples.has_the_client_s_plan(sample)) else {
                return Ok(None);
            };
            all.push(Sampled {
                statement,
                sample,
                stock,
                plans: Vec::new(),
            });
        }
        Ok(Some((samples, all)))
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
        let (samples, _) = &mut self.statements[statement];
        costs.inspect(|&&units| samples.set_new_costs(sample, units));
        patiently(|| work(samples, sample))
    }

    fn new_stock(&mut self, case: usize, costs: &Units) -> Result<Option<Seen>, Stop> {
        if let Some(&(_, known)) = self.all[case].plans.iter().find(|it| it.0 == *costs) {
            return Ok(known);
        }
        let look =
            |samples: &mut Samples, at| samples.look_at(at, Some(&PlanConfig::default()), Seen::of);
        let seen = self.with(case, Some(costs), look)?.flatten();
        self.all[case].plans.push((*costs, seen));
        Ok(seen)
    }
}

impl Workload for Cases {
    type Settings = Units;
    type Stop = Stop;

    fn plan(&mut self, case: usize, costs: Option<&Units>) -> Result<Option<u64>, Stop> {
        let Sampled {
            statement, stock, ..
        } = self.all[case];
        let seen = match costs.filter(|_| !self.statements[statement].1) {
            Some(costs) => self.new_stock(case, costs)?,
            None => Some(stock),
        };
        Ok(seen.map(|it| u64::from(it.shape) << 32 | u64::from(it.jit_flags.unsigned_abs())))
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
        } else if new.jit_flags & !stock.jit_flags != 0 {
            return Ok(Some(Harm::NotSafe));
        } else if new.shape == stock.shape {
            return Ok(None);
        }
        let objection = self.with(case, Some(costs), |replayer, at| {
            Search {
                replayer,
                samples: &[at],
            }
            .objection_to_rows(at, &PlanConfig::default(), true)
        })?;
        Ok((objection != Some(None)).then_some(Harm::NotSafe))
    }

    fn can_keep(&self) -> bool {
        true
    }

    fn limit_ms(&self, case: usize) -> f64 {
        (self.statements[self.all[case].statement].0).limit_ms(self.all[case].sample)
    }

    fn dice(&mut self) -> u32 {
        server::random()
    }
}
