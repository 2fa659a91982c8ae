//! Gets the model what it needs for a statement's finding: a plan, facts from the catalog, and HypoPG's word.

use std::ffi::CString;

use cvmtune_model::finding::{self, Catalog, FACTS_SQL, HYPOPG_SCHEMA_SQL, Hypothesis, Seen};
use cvmtune_model::search::Replayer;
use cvmtune_model::search::constants::narrow;
use cvmtune_model::statement::{Note, Obstacle, Sample, StatementId};

use super::replayer::{Prepared, Samples, most_time, of_stock};
use super::transaction::Stop;
use super::{planning, restrictions};
use crate::server::{Costs, session, spi};
use crate::store;

/// What may be done to find out where the time goes.
#[derive(Clone, Copy, PartialEq)]
pub enum Means {
    Estimates,
    /// The stock plan runs once more, unless the search has counted some plan's rows.
    Run,
}

/// One sample, with its role and its settings.
struct Lookups<'a>(&'a mut Samples, usize);

pub fn note(samples: &mut Samples, at: usize, means: Means) -> Result<(), Stop> {
    // The first row of a loop is a run of its own, and says little of the whole.
    let is_whole = |&at: &usize| samples.is_fetched_in_batches(at);
    let at = [at]
        .into_iter()
        .chain(0..samples.all.len())
        .find(is_whole)
        .unwrap_or(at);
    let is_mostly_planning = samples.is_mostly_planning(at)?;
    let may_run = means == Means::Run && samples.known_stock(at).is_none_or(|it| it.has_finished);
    let (limit_ms, mut lookups) = (samples.limit_ms(at), Lookups(samples, at));
    // The search counts no rows under row security.
    let mut described =
        (lookups.0.all[at].analyzed.take()).map(|(plan, is_stock)| (plan, is_stock, false));
    let describe = |it: &Prepared, row_limit| {
        let ready = it.plan(None)?;
        Some((ready.describe(row_limit), true, ready.has_row_security))
    };
    if described.is_none() && may_run {
        described = lookups.step(limit_ms, |it| describe(it, Some(it.sample.call.row_limit)))?;
    }
    let described = described.or_else(|| lookups.look_up(|it| describe(it, None)));
    if let Some((plan, is_stock, has_row_security)) = described {
        let prepared = &lookups.0.all[at];
        let seen = Seen {
            plan: &plan,
            is_stock,
            has_row_security,
            planning_ms: if is_mostly_planning {
                prepared.planning_ms.get()
            } else {
                0.0
            },
            run_ms: prepared.sample.ms,
        };
        let found = finding::of(&seen, &mut lookups);
        samples.note(Note::Finding, &narrow(&found));
    }
    Ok(())
}

/// A statement that cannot be run can often still be planned.
pub fn note_of_unreplayable(
    statement: StatementId,
    taken: &[(Sample, Vec<u8>)],
    obstacle: Obstacle,
) -> Option<()> {
    matches!(
        obstacle,
        Obstacle::Volatile | Obstacle::Writes | Obstacle::OutOfMemory | Obstacle::Failed(_)
    )
    .then_some(())?;
    restrictions::forget_obstacle();
    let mut samples = Samples::prepare_for(statement, taken.get(..1)?, true).ok()?;
    samples.all.first()?;
    note(&mut samples, 0, Means::Estimates).ok()
}

impl Lookups<'_> {
    fn step<T>(
        &mut self,
        limit_ms: f64,
        work: impl Fn(&Prepared) -> Option<T>,
    ) -> Result<Option<T>, Stop> {
        Ok(of_stock(self.0.step(self.1, limit_ms, work)?)?.flatten())
    }

    /// An error here is not the statement's, and only makes the finding say less.
    fn look_up<T>(&mut self, work: impl Fn(&Prepared) -> Option<T>) -> Option<T> {
        let found = self.step(store::ms(most_time()), work);
        restrictions::forget_obstacle();
        found.ok()?
    }
}

fn ask(sql: &str, value: Option<&str>) -> Option<String> {
    let sql = CString::new(narrow(sql)).ok()?;
    restrictions::lifted(|| session::with_qualified_names(|| spi::text(&sql, value)))
}

impl Catalog for Lookups<'_> {
    fn facts(&mut self, tables: &str) -> Option<String> {
        self.look_up(|_| ask(FACTS_SQL, Some(tables)))
    }

    fn suppose(&mut self, index: &str) -> Option<Hypothesis> {
        let schema = self.look_up(|_| ask(HYPOPG_SCHEMA_SQL, None))?;
        let costs = self.look_up(|it| {
            let _measured = it
                .live_costs
                .map(|it| Costs::for_the_server(it.units).apply());
            let without = planning::cost_when_explained(&it.replayable, it.planned_as)?;
            ask(&finding::supposing_sql(&schema), Some(index))?;
            Some([
                without,
                planning::cost_when_explained(&it.replayable, it.planned_as)?,
            ])
        });
        self.look_up(|_| ask(&format!("SELECT {schema}.hypopg_reset()"), None));
        costs.map(Hypothesis::of)
    }
}
