//! Verdicts, on synthetic runs and searches.

#[cfg(feature = "serde")]
mod archive;
mod following;

use std::sync::atomic::AtomicU32;

use super::*;
use crate::cost::{Formula, Prices};
use crate::search::Outcome;
use crate::{PlanConfig, Setting};

const DAY_US: i64 = 86_400_000_000;
const WINNER: Option<u32> = Some(1);

/// It drives the table as the extension does. Stock takes 100 ms, and the winner took 10.
struct Server {
    statement: StatementId,
    stock: PlanFingerprint,
    now_us: i64,
    marks: Vec<AtomicU32>,
    slots: Vec<Option<Band>>,
    common: Common,
}

impl Server {
    fn new() -> Self {
        Self {
            statement: StatementId {
                dbid: 5,
                userid: 10,
                queryid: 1,
                relations: 0,
            },
            stock: PlanFingerprint {
                shape: 0,
                cost: 1e5,
            },
            now_us: DAY_US,
            marks: (0..2 * WAYS).map(|_| AtomicU32::new(0)).collect(),
            slots: vec![None; 2 * WAYS],
            common: Common::default(),
        }
    }

    fn searched(consent: Consent) -> Self {
        let mut server = Self::new();
        server.search(consent);
        server
    }

    fn table(&mut self) -> Table<'_> {
        Table {
            marks: &self.marks,
            slots: &mut self.slots,
            common: &mut self.common,
            changes: Vec::new(),
        }
    }

    fn band(&mut self) -> Band {
        let (statement, stock) = (self.statement, self.stock);
        *self.table().band(statement, &stock).unwrap()
    }

    fn change(&mut self, change: impl FnOnce(&mut Band)) -> Vec<Change> {
        let (statement, stock, now_us) = (self.statement, self.stock, self.now_us);
        let mut table = self.table();
        table.update_or_add(statement, stock, now_us, change);
        table.changes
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
            plan: PlanFingerprint {
                shape: 1,
                cost: 1e6,
            },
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
        self.change(|band| band.note_search(&outcome, consent, DAY_US))
    }

    /// Returns the shape that ran, unless it was stock's. A winner takes `winner_ms`.
    fn run_ending(&mut self, consent: Consent, winner_ms: f64, end: End) -> Option<u32> {
        self.now_us += 100_000;
        let (statement, stock, now_us) = (self.statement, self.stock, self.now_us);
        let mut table = self.table();
        let band = table.band(statement, &stock);
        let shape = band.and_then(|band| Some(band.winner(consent)?.plan.shape));
        let run = Run {
            stock,
            shape,
            ms: shape.map_or(100.0, |_| winner_ms),
            end,
        };
        table.note_run(statement, &run, consent, now_us);
        shape
    }

    fn run(&mut self, consent: Consent) -> Option<u32> {
        self.run_ending(consent, 10.0, End::Finished)
    }

    fn restart(&mut self) {
        let band = self.band().record().unwrap().to_band().unwrap();
        *self = Self::new();
        assert!(self.table().insert(band, DAY_US));
    }
}

#[test]
fn the_guard_accepts_only_for_its_own_sessions() {
    let mut server = Server::new();
    assert!(server.search(Consent::Guard)[0].adds_a_plan);
    assert_eq!(server.run(Consent::Guard), WINNER);
    assert_eq!(server.run(Consent::Dba), None);
    assert_eq!(server.common.saved_ms, 90.0);
    assert!(server.change(Band::accept)[0].adds_a_plan);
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
    assert!(server.change(Band::undo)[0].drops_a_plan);
    server.restart();
    server.change(|band| band.note_check(Some(Reason::PlansChanged), 0.0, DAY_US));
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
    server.change(|band| band.note_check(None, 150.0, DAY_US));
    assert_eq!(
        [290.0, 310.0, 10.0].map(|ms| run(&mut server, ms)),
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
    assert!(server.change(|band| band.pin(true, DAY_US))[0].drops_a_plan);
    for cost in [1e5, 1e7] {
        server.stock.cost = cost;
        server.search(Consent::Guard);
        assert_eq!(server.run(Consent::Guard), None);
    }
    assert_eq!(server.table().unpin_all(|_| true), 1);
    assert!(server.slots.iter().all(Option::is_none));
}

#[test]
fn a_flood_of_observations_leaves_the_verdicts() {
    let mut server = Server::searched(Consent::Guard);
    for queryid in 2..5000 {
        server.statement.queryid = queryid;
        server.change(|_| ());
    }
    assert_eq!(server.slots.iter().flatten().count(), 2 * WAYS);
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
    let mut kept = Vec::from_iter(server.slots.iter().flatten().map(|band| band.stock.shape));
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
        |winner, _| winner.candidate.config.penalties.as_mut().unwrap().eta_dm = -1.0,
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
        server.change(|band| band.note_check(Some(objection), 0.0, DAY_US));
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
        (server.statement.queryid, server.now_us) = (queryid, server.now_us + 1);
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
            let (tenant, mut table) = (
                StatementId {
                    relations,
                    ..stored
                },
                server.table(),
            );
            table.inherit(tenant, &stock, DAY_US);
            table.band(tenant, &stock).map(Band::verdict)
        });
        assert_eq!(tenants, expected);
    }
}

#[test]
fn a_tuned_plan_that_proves_not_safe_needs_accepting() {
    let mut server = Server::searched(Consent::Dba);
    server.change(|band| {
        band.accept();
        band.reason = Reason::Tuned;
        band.note_check(Some(Reason::MayFail), 0.0, DAY_US);
    });
    assert_eq!([(); 2].map(|()| server.run(Consent::Guard)), [None; 2]);
    assert!(server.band().awaits_acceptance());
}
