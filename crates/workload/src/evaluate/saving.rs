//! Works out how much would be saved on the workload, with each statement weighted by its calls.
//!
//! A log's statements count by their logged calls, and their share is of all logged time, with the
//! writes. Samples and SQL files count by `pg_stat_statements` where that knows them, and their
//! share is of the database's time there. Otherwise the share is unknown. A query whose logged time
//! is far over its replayed time is left out of both the saving and the share.

use std::collections::BTreeMap;

use super::answer::{Answer, StatementSaving, WholeServer};
use super::{Arm, Evaluation, Measured, Times};
use crate::sources::{Calls, Weights};
use cvmtune_model::experiment::Rounds;
use cvmtune_model::proof::LEAST_COVERAGE;
use cvmtune_report::text::{count, percent};

/// The answer is for the first of these that ran. None is picked for its times, which would favour luck.
const ARMS: [Arm; 7] = [
    Arm::Guarded,
    Arm::Settings,
    Arm::Both,
    Arm::Units,
    Arm::Penalties,
    Arm::Pgtune,
    Arm::WorkMem,
];
const FOR_THE_WHOLE_SERVER: [Arm; 3] = [Arm::Pgtune, Arm::WorkMem, Arm::Units];
const SHOWN_STATEMENTS: usize = 5;

/// A statement's replayed sets of constants.
struct Group<'a> {
    calls: u64,
    total_ms: Option<f64>,
    sets: Vec<&'a Measured>,
}

impl Group<'_> {
    /// The mean over the sets, each weighted by the calls that it stands for.
    fn mean(&self, of: impl Fn(&Measured) -> f64) -> f64 {
        let weight = |set: &Measured| set.query.weight_in_its_statement();
        self.sets
            .iter()
            .map(|set| weight(set) * of(set))
            .sum::<f64>()
            / self.sets.iter().map(|set| weight(set)).sum::<f64>()
    }

    /// The same, in which a set that the replay does not reproduce counts as nothing.
    fn reproduced_mean(&self, of: impl Fn(&Measured) -> f64) -> f64 {
        self.mean(|set| {
            if set.was_slower_in_the_log() {
                0.0
            } else {
                of(set)
            }
        })
    }

    fn covered_ms(&self) -> Option<f64> {
        let logged_ms = |set: &Measured| {
            set.query
                .logged
                .map_or(0.0, |it| it.mean_ms)
                .max(f64::MIN_POSITIVE)
        };
        Some(self.total_ms? * (self.reproduced_mean(logged_ms) / self.mean(logged_ms)))
    }
}

fn groups(queries: &[Measured]) -> Vec<Group<'_>> {
    let mut groups = BTreeMap::new();
    for set in queries {
        let (id, calls, total_ms) = match &set.query.statement {
            Some(Calls {
                id,
                calls,
                total_ms,
            }) => (id, *calls, *total_ms),
            None => (&set.query.name, set.query.occurrences, None),
        };
        groups
            .entry(id)
            .or_insert(Group {
                calls,
                total_ms,
                sets: Vec::new(),
            })
            .sets
            .push(set);
    }
    groups.into_values().collect()
}

/// An arm's time in one round, or its median. A plan that gives other rows saves nothing.
fn ms(set: &Measured, arm: Arm, round: Option<usize>) -> f64 {
    let time = |times: &Times| {
        round
            .and_then(|round| times.runs_ms.get(round).copied())
            .filter(|_| !times.timed_out)
            .unwrap_or(times.ms)
    };
    let stock_ms = set.arms.get(&Arm::Stock).map_or(0.0, time);
    set.arms.get(&arm).map_or(stock_ms, |times| {
        if times.rows_differ {
            time(times).max(stock_ms)
        } else {
            time(times)
        }
    })
}

impl Answer {
    /// `total_ms` is the server's time that the statements' own totals are a part of.
    pub fn of(evaluation: &Evaluation, weights: Weights, total_ms: Option<f64>) -> Self {
        let groups = groups(&evaluation.queries);
        let arm = ARMS
            .into_iter()
            .find(|arm| evaluation.settings.contains_key(arm));
        let coverage = (total_ms.filter(|&ms| ms > 0.0)).map(|total_ms| {
            (groups
                .iter()
                .filter_map(Group::covered_ms)
                .fold(0.0, |sum, ms| sum + ms)
                / total_ms)
                .min(1.0)
        });
        let (failed, replayed) = (evaluation.failed.len(), evaluation.queries.len());
        let withheld = match (arm, coverage) {
            _ if failed > replayed => Some(format!(
                "{failed} of the {} failed",
                count(failed + replayed, "query", "queries")
            )),
            _ if replayed == 0 => Some("no query was replayed".into()),
            (None, _) => Some("only stock could run".into()),
            (_, Some(share)) if share < LEAST_COVERAGE => Some(format!(
                "the replayed statements account for only {} of {}",
                percent(share),
                weights.time()
            )),
            _ => None,
        };

        let chosen = arm.unwrap_or(Arm::Stock);
        let weighted_ms = |arm, round| {
            groups
                .iter()
                .map(|it| it.calls as f64 * it.reproduced_mean(|set| ms(set, arm, round)))
                .sum::<f64>()
        };
        let rounds_of = |arm, from| {
            let in_round = |round| {
                (
                    weighted_ms(Arm::Stock, Some(round)),
                    weighted_ms(arm, Some(round)),
                )
            };
            (from..evaluation.runs).map(in_round).collect::<Rounds>()
        };
        let interval =
            |rounds: Rounds| (rounds.interval(1)).map(|[low, high]| [1.0 - high, 1.0 - low]);
        let rounds = withheld.is_none().then(|| rounds_of(chosen, 0));
        // The first round chooses among these, and only the others score the choice.
        let simple = (FOR_THE_WHOLE_SERVER.into_iter())
            .filter(|arm| evaluation.settings.contains_key(arm))
            .min_by_key(|&arm| weighted_ms(arm, Some(0)).to_bits())
            .filter(|_| withheld.is_none() && chosen.searches() && evaluation.runs > 1);
        let whole_server = simple.map(|arm| {
            let is_slower = |group: &&Group| {
                let in_round = |round| {
                    [Arm::Stock, arm]
                        .map(|arm| group.mean(|set| ms(set, arm, Some(round))))
                        .into()
                };
                (0..evaluation.runs)
                    .map(in_round)
                    .collect::<Rounds>()
                    .is_slower(1)
            };
            WholeServer {
                arm,
                saving: 1.0 - rounds_of(arm, 1).ratio(),
                interval: interval(rounds_of(arm, 1)),
                slower: groups.iter().filter(is_slower).count(),
            }
        });
        let mut statements =
            Vec::from_iter(groups.iter().filter_map(|group| statement(group, chosen)));
        let rank = |it: &StatementSaving| {
            let change_ms = if it.candidate.is_some() {
                (it.stock_ms - it.ms).abs()
            } else {
                0.0
            };
            [change_ms, it.stock_ms].map(|ms| (it.calls as f64 * ms).to_bits())
        };
        statements.sort_by_key(|statement| std::cmp::Reverse(rank(statement)));
        statements.truncate(SHOWN_STATEMENTS);
        Self {
            arm,
            saving: rounds.map(|rounds| 1.0 - rounds.ratio()),
            interval: rounds.and_then(interval),
            whole_server,
            withheld,
            weights,
            coverage,
            statements,
        }
    }
}

fn statement(group: &Group, arm: Arm) -> Option<StatementSaving> {
    let is_changed = |set: &Measured| set.arms.get(&arm).is_some_and(|times| times.plan != 0);
    let rank = |set: &Measured| {
        (
            is_changed(set),
            (ms(set, Arm::Stock, None) - ms(set, arm, None))
                .abs()
                .to_bits(),
        )
    };
    let lead = group.sets.iter().max_by_key(|set| rank(set))?;
    let learning = lead.learning.as_ref().filter(|_| arm.searches());
    Some(StatementSaving {
        name: lead.query.name.clone(),
        sql: lead.query.sql.clone(),
        calls: group.calls,
        stock_ms: group.mean(|set| ms(set, Arm::Stock, None)),
        ms: group.mean(|set| ms(set, arm, None)),
        candidate: match learning {
            Some(learning) => learning.candidate.clone(),
            None => is_changed(lead).then(|| arm.label().into()),
        },
        settings: learning.map(|it| it.settings.clone()).unwrap_or_default(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::runner::Failed;
    use crate::sources::Logged;

    /// A synthetic evaluation. Each set of constants has its statement's calls, and its times under stock and the guard.
    fn evaluation(sets: &[(&str, u64, f64, f64)]) -> Evaluation {
        let sample = include_str!("../../../../tests/fixtures/formats/evaluation-v1.json");
        let mut evaluation: Evaluation = serde_json::from_str(sample).unwrap();
        let recorded = evaluation.queries.remove(0);
        evaluation.runs = 5;
        for &(id, calls, stock_ms, guarded_ms) in sets {
            let mut set = recorded.clone();
            (set.query.name, set.query.occurrences) = (id.into(), 1);
            set.query.statement = Some(Calls {
                id: id.into(),
                calls,
                total_ms: Some(calls as f64 * 10.0),
            });
            for (arm, ms) in [(Arm::Stock, stock_ms), (Arm::Guarded, guarded_ms)] {
                let times = set.arms.get_mut(&arm).unwrap();
                (times.ms, times.runs_ms) = (ms, vec![ms; 5]);
            }
            evaluation.queries.push(set);
        }
        evaluation
    }

    #[test]
    fn a_statement_counts_by_its_calls_however_many_sets_it_has() {
        let sets = [
            ("rare", 1, 1000.0, 10.0),
            ("often", 900, 5.0, 5.0),
            ("often", 900, 15.0, 15.0),
        ];
        let answer = Answer::of(&evaluation(&sets), Weights::Log, Some(18_020.0));
        assert!((answer.saving.unwrap() - 0.099).abs() < 1e-9, "{answer:?}");
        assert!(
            answer
                .interval
                .is_some_and(|[low, high]| low < 0.099 && 0.099 < high)
        );
        assert_eq!(answer.coverage, Some(0.5));
        assert_eq!(
            Vec::from_iter(answer.statements.iter().map(|it| (it.calls, it.stock_ms))),
            [(1, 1000.0), (900, 10.0)]
        );
    }

    #[test]
    fn the_round_that_chooses_the_whole_server_s_settings_does_not_score_them() {
        let mut evaluation = evaluation(&[("a", 1, 100.0, 10.0), ("b", 1, 10.0, 10.0)]);
        evaluation
            .settings
            .retain(|arm, _| [Arm::Stock, Arm::Guarded, Arm::Pgtune].contains(arm));
        for (set, runs_ms) in
            (evaluation.queries.iter_mut()).zip([[1.0, 35.0, 35.0, 35.0, 35.0], [20.0; 5]])
        {
            set.arms.get_mut(&Arm::Pgtune).unwrap().runs_ms = runs_ms.into();
        }
        let simple = Answer::of(&evaluation, Weights::Log, None)
            .whole_server
            .unwrap();
        assert!(
            (simple.saving - 0.5).abs() < 1e-9 && simple.slower == 1,
            "{simple:?}"
        );
    }

    #[test]
    fn no_saving_is_given_for_little_of_the_time_or_when_most_queries_fail() {
        let withheld = |evaluation: &Evaluation, total_ms| {
            let answer = Answer::of(evaluation, Weights::Log, Some(total_ms));
            assert_eq!(answer.saving.is_none(), answer.withheld.is_some());
            answer.withheld.unwrap_or_default()
        };
        let mut one = evaluation(&[("a", 1, 10.0, 1.0)]);
        assert_eq!(withheld(&one, 10.0), "");
        assert!(withheld(&one, 100.0).contains("only 10.0% of the logged time"));
        one.queries[0].query.logged = Some(Logged {
            mean_ms: 900.0,
            is_prepared: false,
        });
        assert!(withheld(&one, 10.0).contains("only 0.0%"));
        one.failed = vec![
            Failed {
                name: "b".into(),
                error: "synthetic".into()
            };
            2
        ];
        assert_eq!(withheld(&one, 10.0), "2 of the 3 queries failed");
    }
}
