//! The confirmation, in which the screening's leaders must beat stock in fresh rounds.
//!
//! A leader's time includes its second planning. It must also give stock's rows on every sample,
//! and be no more than 10% slower on any other sample of its band from the same login. If the
//! client asked only for the first row, that must also hold when all rows are fetched.

use super::screening::{Leader, Screening};
use super::{
    CLEARLY_AHEAD_RATIO, LEAST_LIMIT_MS, Ran, Replayer, Search, StockTime, WORTHWHILE_RATIO,
    weightiest,
};
use crate::experiment::{Arm, Experiment, FAR_SLOWER_RATIO, Judgement, Times};
use crate::statement::{Candidate, Kind, Outcome, Reason, RunTimes, Winner};

/// So many leaders share a search's error budget.
const MOST_CONFIRMED: usize = 3;
/// Stock is cut off at this multiple of a leader's time.
const STOCK_LIMIT_RATIO: f64 = 2.5;
/// However noisy its runs are, a leader is kept in while it may still be this fast.
const HOPED_RATIO: f64 = 0.8;
/// A leader that was clearly ahead has won once, in so many rounds, each of stock's runs has taken
/// so many times as long as its own slowest.
const SHORT_PROOF: (u32, f64) = (2, 2.0);

impl<R: Replayer> Search<'_, R> {
    pub(super) fn confirm(
        &mut self,
        screening: &Screening,
        stock: StockTime,
    ) -> Result<Outcome, R::Stop> {
        let fastest = screening.leaders.iter().rev().take(MOST_CONFIRMED);
        let outcome = self.first_to_win(screening.sample, fastest, stock)?;
        // A large gain that can be adopted is worth more than a larger one that must wait.
        let is_safe = |it: &&Leader| it.config.only_caches() && is_clearly_ahead(it, stock);
        let safe = screening.leaders.iter().find(is_safe);
        if outcome.reason.needs_acceptance() && safe.is_some() {
            let other = self.first_to_win(screening.sample, safe.into_iter(), stock)?;
            if other.reason == Reason::Faster {
                return Ok(other);
            }
        }
        Ok(outcome)
    }

    fn first_to_win<'l>(
        &mut self,
        sample: usize,
        leaders: impl Iterator<Item = &'l Leader>,
        stock: StockTime,
    ) -> Result<Outcome, R::Stop> {
        let mut outcome = Outcome {
            stock_ms: Some(stock.ms),
            ..Outcome::without_a_winner(sample, Reason::NoFaster)
        };
        for leader in leaders {
            let Some((ms, whole_stock_ms)) = self.beats_stock(sample, leader, stock)? else {
                // The others were slower still.
                break;
            };
            let candidate = Candidate {
                kind: Kind::Searched,
                config: leader.config,
                plan: leader.planned.plan,
                extra_planning_ms: leader.planned.extra_planning_ms,
                stock_expressions: leader.planned.stock_expressions,
            };
            let has_finished = stock.has_finished || whole_stock_ms.is_some();
            let objection = self.objection(sample, has_finished, &candidate)?;
            if let Some(fault) = objection.filter(|it| !it.needs_acceptance()) {
                outcome.reason = fault;
                continue;
            }
            // Comparing the rows has run stock to its end.
            let compared_ms = self.replayer.known_stock(sample).map(|it| it.ms);
            return Ok(Outcome {
                winner: Some(Winner { candidate, ms }),
                stock_ms: whole_stock_ms.or(compared_ms).or(outcome.stock_ms),
                reason: match objection {
                    Some(Reason::RowsUncompared) if !has_finished => Reason::StockTimedOut,
                    caution => caution.unwrap_or(Reason::Faster),
                },
                ..outcome
            });
        }
        Ok(outcome)
    }

    /// Returns the leader's time if it is faster, with stock's if its runs were not cut off.
    ///
    /// Stock too is cut off once it is well behind. Such a run counts for the time until then,
    /// which can only understate the gain.
    fn beats_stock(
        &mut self,
        sample: usize,
        leader: &Leader,
        stock: StockTime,
    ) -> Result<Option<(f64, Option<f64>)>, R::Stop> {
        let (most_ms, is_far_ahead) = (
            self.replayer.limit_ms(sample),
            is_clearly_ahead(leader, stock),
        );
        let within_limits = |ms: f64| ms.max(LEAST_LIMIT_MS).min(most_ms);
        let behind = |ms| within_limits(STOCK_LIMIT_RATIO * ms);
        let mut stock_limit_ms = behind(leader.ms);
        let mut recent_stock = Times::default();
        recent_stock.push(stock.ms.min(within_limits(FAR_SLOWER_RATIO * leader.ms)));
        let mut experiment = Experiment::new(MOST_CONFIRMED, recent_stock);
        // The run that made it a leader serves as its warm-up, which is in no round.
        experiment.note(Arm::Candidate, leader.ms);
        let (mut is_stock_whole, mut slowest_ms, mut fastest_stock_ms) = (true, 0_f64, f64::MAX);
        let has_won = loop {
            let rounds = experiment.rounds();
            match experiment.judgement {
                Judgement::Faster(ratio) => break ratio <= WORTHWHILE_RATIO,
                _ if is_far_ahead
                    && rounds.count() >= SHORT_PROOF.0
                    && fastest_stock_ms >= SHORT_PROOF.1 * slowest_ms =>
                {
                    break true;
                }
                _ if !is_far_ahead
                    && rounds.ratio() > WORTHWHILE_RATIO
                    && rounds.is_likely_above(HOPED_RATIO) =>
                {
                    break false;
                }
                _ => {}
            }
            let Some(arm) = experiment.next(self.replayer.dice()) else {
                break false;
            };
            let (config, limit_ms) = match arm {
                Arm::Stock => (None, stock_limit_ms),
                Arm::Candidate => (
                    Some(&leader.config),
                    within_limits(FAR_SLOWER_RATIO * stock.ms),
                ),
            };
            match (arm, self.replayer.run(sample, config, limit_ms)?) {
                (Arm::Stock, ran) => {
                    let ms = match ran {
                        Ran::Took(ms) => ms,
                        Ran::CutOff | Ran::Failed => limit_ms,
                    };
                    is_stock_whole &= matches!(ran, Ran::Took(_));
                    fastest_stock_ms = fastest_stock_ms.min(ms);
                    experiment.note(arm, ms);
                }
                (Arm::Candidate, Ran::Took(ms)) => {
                    // Its first run may have been lucky, or the server may have become busier.
                    (stock_limit_ms, slowest_ms) =
                        (stock_limit_ms.max(behind(ms)), slowest_ms.max(ms));
                    experiment.note(arm, ms);
                }
                (Arm::Candidate, Ran::CutOff) => {
                    slowest_ms = f64::MAX;
                    experiment.note_cut_off(limit_ms);
                }
                (Arm::Candidate, Ran::Failed) => break false,
            }
        };
        let stock_ms = experiment.stock_median_ms().filter(|_| is_stock_whole);
        Ok((experiment.median_ms().filter(|_| has_won)).map(|ms| (ms, stock_ms)))
    }

    /// Returns what keeps a plan that is faster on `lead` from winning the band, or from running
    /// before it is accepted.
    fn objection(
        &mut self,
        lead: usize,
        has_finished: bool,
        candidate: &Candidate,
    ) -> Result<Option<Reason>, R::Stop> {
        let mut cautions = Vec::new();
        for &sample in self.samples {
            if sample != lead {
                if self.gives_the_plan(sample, candidate)? != Some(true) {
                    continue;
                }
                match self.rounds_on(sample, &candidate.config, &mut RunTimes::default())? {
                    None => return Ok(Some(Reason::Failed)),
                    Some(rounds) if rounds.looks_slower() => {
                        return Ok(Some(Reason::SlowerOnASample));
                    }
                    Some(_) => {}
                }
            }
            let may_finish = has_finished || sample != lead;
            match self.objection_to_rows(sample, &candidate.config, may_finish)? {
                Some(Reason::OtherRows) => return Ok(Some(Reason::OtherRows)),
                caution => cautions.extend(caution),
            }
        }
        Ok(weightiest(cautions))
    }
}

fn is_clearly_ahead(leader: &Leader, stock: StockTime) -> bool {
    leader.ms < CLEARLY_AHEAD_RATIO * stock.ms
}
