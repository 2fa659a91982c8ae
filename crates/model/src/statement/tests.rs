//! Verdicts, on synthetic runs and searches.

#[cfg(feature = "serde")]
mod archive;
mod following;
mod histories;
mod history;
mod samples;

use super::*;
use crate::cost::{Formula, Prices};
use crate::{PlanConfig, Setting};

const SIZES: Sizes = Sizes {
    statements: 32,
    verdicts: 64,
};
const DAY_US: i64 = 86_400_000_000;
const WINNER: Option<u32> = Some(1);

/// It drives the table as the extension does. Stock takes 100 ms, and the winner took 10.
struct Server {
    statement: StatementId,
    stock: PlanFingerprint,
    table: Table,
}

impl Server {
    fn new() -> Self {
        let mut table = Table::new(&mut Heap, SIZES);
        table.now_us = DAY_US;
        Self {
            statement: StatementId {
                dbid: 5,
                userid: 10,
                queryid: 1,
                relations: 0,
            },
            stock: PlanFingerprint::new(0, 1e5),
            table,
        }
    }

    fn searched(consent: Consent) -> Self {
        let mut server = Self::new();
        server.search(consent);
        server
    }

    fn band(&self) -> Band {
        self.table.band(self.statement, &self.stock).unwrap()
    }

    fn summary(&self) -> Summary {
        self.table.summary(self.statement).unwrap()
    }

    fn ids(&self) -> impl Iterator<Item = StatementId> {
        (self.table.marks().buckets()).flat_map(|slots| self.table.ids_in(slots))
    }

    fn bands(&self) -> Vec<Band> {
        self.ids()
            .flat_map(|id| self.table.summary(id).unwrap().bands)
            .collect()
    }

    fn change(&mut self, change: impl FnOnce(&mut Band)) -> Vec<Change> {
        self.table.changes.clear();
        self.table.update_or_add(self.statement, self.stock, change);
        self.table.changes.clone()
    }

    fn check(&mut self, objection: Option<Reason>, slowest_ms: f64) {
        let times = RunTimes {
            stock_ms: Some(70.0),
            winner_ms: Some(80.0),
        };
        let slowest = Slowest {
            clients_ms: slowest_ms,
            replayed_ms: Some(slowest_ms),
        };
        self.change(|band| band.note_check(Check { objection, times }, slowest, DAY_US));
    }

    fn stock_run(&self, ms: f64) -> Run {
        Run {
            ms,
            cpu_ms: ms,
            ..Run::new(self.statement.queryid, self.stock, Consent::Guard, 5.0)
        }
    }

    fn count(&mut self, run: Run) -> Option<CountedRun> {
        (self.table.count_run(self.statement, &run))
            .or_else(|| self.table.note_run(self.statement, &run))
    }

    fn search(&mut self, consent: Consent) -> Vec<Change> {
        let prices = Prices {
            formula: Formula::Knee,
            cache_budget_bytes: 3e6,
            eta_dm: 2e-5,
            eta_rmp: 0.008,
            alpha_rmp: 2.0,
        };
        let units = [(Setting::SeqPageCost, 14.0)].into_iter().collect();
        let candidate = Candidate {
            kind: Kind::Searched,
            config: PlanConfig::calibrated(Some(prices), units),
            plan: PlanFingerprint::new(1, 1e6),
            extra_planning_ms: 0.0,
            stock_expressions: None,
        };
        let outcome = Outcome {
            winner: Some(Winner {
                candidate,
                ms: 10.0,
            }),
            sample: 0,
            stock_ms: Some(100.0),
            reason: Reason::Faster,
        };
        self.change(|band| {
            if band.before.calls == 0 {
                band.before = Totals {
                    calls: 1,
                    ms: 100.0,
                };
            }
            band.note_search(&outcome, consent, DAY_US);
        })
    }

    /// Returns the shape that ran, unless it was stock's. A winner takes `winner_ms`.
    fn run_ending(&mut self, consent: Consent, winner_ms: f64, end: End) -> Option<u32> {
        self.table.now_us += 100_000;
        let winner = self.table.winner(self.statement, &self.stock, consent);
        let shape = winner.map(|it| it.plan.shape);
        let ms = shape.map_or(100.0, |_| winner_ms);
        self.count(Run {
            shape,
            end,
            consent,
            ..self.stock_run(ms)
        });
        shape
    }

    fn run(&mut self, consent: Consent) -> Option<u32> {
        self.run_ending(consent, 10.0, End::Finished)
    }

    fn restart(&mut self) {
        let bands = self
            .bands()
            .into_iter()
            .filter_map(|it| it.record()?.to_band().ok());
        let notes = self.ids().filter_map(|id| self.table.stored_notes(id));
        let mut table = Self::new().table;
        assert!(table.restore(bands.collect(), notes.collect()) > 0);
        self.table = table;
    }
}

#[test]
fn the_guard_accepts_only_for_its_own_sessions() {
    let mut server = Server::new();
    assert!(server.search(Consent::Guard)[0].changes_a_plan);
    assert_eq!(server.run(Consent::Guard), WINNER);
    assert_eq!(server.run(Consent::Dba), None);
    assert_eq!(server.table.common.saved_ms(), 90.0);
    assert!(server.change(Band::accept)[0].changes_a_plan);
    server.restart();
    assert_eq!(server.run(Consent::Dba), WINNER);
}

#[test]
fn a_recommendation_is_adopted_once_the_mode_is_guarded() {
    let mut server = Server::searched(Consent::Dba);
    assert_eq!([(); 2].map(|()| server.run(Consent::Dba)), [None; 2]);
    assert_eq!([(); 2].map(|()| server.run(Consent::Guard)), [None, WINNER]);
}

#[test]
fn the_guard_does_not_overrule_an_undo_even_with_a_new_winner() {
    let mut server = Server::searched(Consent::Guard);
    assert!(server.change(Band::undo)[0].changes_a_plan);
    server.restart();
    server.check(Some(Reason::PlansChanged), 0.0);
    server.search(Consent::Guard);
    assert_eq!([(); 2].map(|()| server.run(Consent::Guard)), [None; 2]);
    assert_eq!(server.band().verdict(), Verdict::Recommended);
}

#[test]
fn a_new_winner_needs_accepting_again() {
    let mut server = Server::searched(Consent::Dba);
    server.change(Band::accept);
    server.run_ending(Consent::Dba, 10.0, End::Failed);
    assert_eq!(server.band().reason, Reason::Failed);
    server.search(Consent::Guard);
    assert_eq!(server.run(Consent::Dba), None);
}

#[test]
fn one_gross_run_stops_a_winner_until_a_replay_clears_it() {
    let mut server = Server::searched(Consent::Guard);
    let run = |server: &mut Server, ms| server.run_ending(Consent::Guard, ms, End::Finished);
    assert_eq!(
        [99.0, 150.0, 10.0].map(|ms| run(&mut server, ms)),
        [WINNER, WINNER, None]
    );
    server.restart();
    assert_eq!([10.0; 2].map(|ms| run(&mut server, ms)), [None; 2]);
    server.check(None, 150.0);
    assert_eq!(
        [290.0, 320.0, 10.0].map(|ms| run(&mut server, ms)),
        [WINNER, WINNER, None]
    );
}

#[test]
fn constants_that_change_the_cost_have_a_verdict_of_their_own() {
    let mut server = Server::searched(Consent::Guard);
    let shapes = [1.3e5, 1.5e5, 1e3].map(|cost| {
        server.stock.cost = cost;
        server.run(Consent::Guard)
    });
    assert_eq!(shapes, [WINNER, None, None]);
}

#[test]
fn a_pin_freezes_a_statement_until_it_is_lifted() {
    let mut server = Server::searched(Consent::Guard);
    server.change(|band| band.pin(false, DAY_US));
    assert!((0..3).all(|_| server.run_ending(Consent::Guard, 1e4, End::Failed) == WINNER));
    assert!(server.change(|band| band.pin(true, DAY_US))[0].changes_a_plan);
    for cost in [1e5, 1e7] {
        server.stock.cost = cost;
        server.search(Consent::Guard);
        assert_eq!(server.run(Consent::Guard), None);
    }
    assert_eq!(server.table.unpin_all(|_| true), 1);
    assert_eq!(server.bands(), []);
}

#[test]
fn a_flood_of_observations_leaves_the_verdicts() {
    let mut server = Server::searched(Consent::Guard);
    for queryid in 2..5000 {
        server.statement.queryid = queryid;
        server
            .table
            .observe(server.statement, queryid, server.stock);
    }
    assert_eq!(server.bands().len(), SIZES.verdicts);
    server.statement.queryid = 1;
    assert_eq!(server.run(Consent::Guard), WINNER);
}

#[test]
fn a_statement_with_too_many_bands_keeps_its_first_verdicts() {
    let mut server = Server::new();
    for shape in 200..230 {
        server.stock.shape = shape;
        server.change(|_| ());
    }
    for shape in 100..124 {
        server.stock.shape = shape;
        server.search(Consent::Guard);
    }
    let mut kept = Vec::from_iter(server.bands().iter().map(|band| band.stock.shape));
    kept.sort_unstable();
    assert_eq!(kept, Vec::from_iter(100..116));
}

#[test]
fn a_record_gives_back_the_verdict_and_a_bad_one_is_refused() {
    let record = Server::searched(Consent::Guard).band().record().unwrap();
    assert_eq!(record.to_band().unwrap().record(), Some(record));
    let damages: [fn(&mut Winner, &mut Record); 5] = [
        |_, record| record.stock_ms = None,
        |_, record| record.stock.cost = f64::NAN,
        |_, record| record.last_used_us = i64::MAX,
        |winner, _| winner.candidate.config.work_mem_kib = Some(1),
        |winner, _| winner.candidate.config.prices.as_mut().unwrap().eta_dm = -1.0,
    ];
    for damage in damages {
        let (mut winner, mut damaged) = (record.winner.unwrap(), record);
        damage(&mut winner, &mut damaged);
        damaged.winner = Some(winner);
        assert!(damaged.to_band().is_err());
    }
}

#[test]
fn a_winner_that_is_not_safe_waits_for_the_dba_also_when_a_check_finds_that_out() {
    let mut server = Server::searched(Consent::Guard);
    let check = |server: &mut Server, objection| {
        server.check(Some(objection), 0.0);
        [(); 2].map(|()| server.run(Consent::Guard))
    };
    assert_eq!(check(&mut server, Reason::RowsUncompared), [WINNER; 2]);
    assert_eq!(check(&mut server, Reason::TiesUnderLimit), [None; 2]);
    server.restart();
    assert_eq!(check(&mut server, Reason::RowsUncompared), [None; 2]);
    assert_eq!(server.band().reason, Reason::TiesUnderLimit);
    server.change(Band::accept);
    assert_eq!(check(&mut server, Reason::MayFail), [WINNER; 2]);
    assert_eq!(check(&mut server, Reason::OtherRows), [None; 2]);
}

#[test]
fn a_flood_of_verdicts_leaves_an_undo() {
    let mut server = Server::searched(Consent::Guard);
    server.change(Band::undo);
    for queryid in 2..500 {
        (server.statement.queryid, server.table.now_us) = (queryid, DAY_US + queryid);
        server.search(Consent::Guard);
    }
    server.statement.queryid = 1;
    assert!(server.band().is_undone());
}

#[test]
fn a_verdict_without_tables_goes_to_one_statement_unless_it_is_the_dba_s() {
    let changes: [(fn(&mut Band), _); 3] = [
        (|_| (), [Some(Verdict::Adopted), None]),
        (Band::undo, [Some(Verdict::Recommended); 2]),
        (|band| band.pin(true, DAY_US), [Some(Verdict::Stock); 2]),
    ];
    for (change, expected) in changes {
        let mut server = Server::searched(Consent::Guard);
        server.change(change);
        let (stored, stock) = (server.statement, server.stock);
        let tenants = [1, 2].map(|relations| {
            let tenant = StatementId {
                relations,
                ..stored
            };
            server.table.inherit(tenant, stored.queryid, &stock);
            server.table.band(tenant, &stock).map(|it| it.verdict())
        });
        assert_eq!(tenants, expected);
    }
}

#[test]
fn the_stored_verdicts_of_a_list_s_lengths_go_to_its_statement_and_a_stop_prevails() {
    for order in [[2, 3], [3, 2]] {
        let mut server = Server::new();
        for queryid in [2, 3] {
            server.statement.queryid = queryid;
            server.search(Consent::Guard);
        }
        server.change(Band::undo);
        server.statement.queryid = 1;
        order.into_iter().for_each(|queryid| {
            server
                .table
                .inherit(server.statement, queryid, &server.stock)
        });
        assert!(server.band().is_undone());
        assert_eq!(server.summary().queryids, order);
        assert_eq!(server.bands().len(), 1);
    }
}

#[test]
fn a_winner_s_runs_need_no_exclusive_lock() {
    let mut server = Server::searched(Consent::Guard);
    server.run(Consent::Guard);
    let run = Run {
        shape: WINNER,
        ..server.stock_run(10.0)
    };
    assert!((0..100).all(|_| server.table.count_run(server.statement, &run).is_some()));
    assert_eq!(
        (server.band().runs, server.summary().after.calls),
        (101, 101)
    );
}

#[test]
fn tune_applies_a_winner_for_as_long_as_it_is_safe() {
    let mut server = Server::searched(Consent::Dba);
    let apply = |it: &mut Server| it.table.apply(it.statement, it.statement.userid, None);
    assert_eq!((apply(&mut server), server.run(Consent::Dba)), (1, WINNER));
    server.check(Some(Reason::MayFail), 0.0);
    assert_eq!((apply(&mut server), server.run(Consent::Guard)), (0, None));
    assert!(server.band().awaits_acceptance());
}

#[test]
fn a_cleared_slow_run_excuses_only_a_few_like_it() {
    let mut server = Server::searched(Consent::Guard);
    let slow_runs = |server: &mut Server| {
        let count = (0..)
            .take_while(|_| {
                server
                    .run_ending(Consent::Guard, 400.0, End::Finished)
                    .is_some()
            })
            .count();
        server.check(None, 400.0);
        count
    };
    assert_eq!([(); 4].map(|()| slow_runs(&mut server)), [1, 4, 13, 49]);
}

#[test]
fn a_winner_that_is_slower_for_new_values_gives_back_what_it_claimed_since_its_last_check() {
    let mut server = Server::searched(Consent::Guard);
    server.run_ending(Consent::Guard, 10.0, End::Finished);
    server.check(None, 10.0);
    (0..50).for_each(|_| _ = server.run_ending(Consent::Guard, 10.0, End::Finished));
    server.check(Some(Reason::SlowerOnASample), 10.0);
    assert_eq!(
        (server.summary().saved_ms(), server.table.common.saved_ms()),
        (Some(90.0), 90.0)
    );
}

#[test]
fn a_lost_winner_is_missed_until_another_runs_in_its_place() {
    let mut server = Server::searched(Consent::Guard);
    server.check(Some(Reason::PlansChanged), 10.0);
    server.search(Consent::Dba);
    assert!(server.band().verdict() == Verdict::Recommended && server.summary().misses_a_winner(0));
    server.change(Band::accept);
    assert!(server.band().verdict() == Verdict::Adopted && !server.summary().misses_a_winner(0));
}
