//! Seeded random histories of load, data shifts, restarts and commands, and what must hold in each.

use super::*;
use crate::work::Spent;

const STOCK_MS: f64 = 100.0;
const WINNER_MS: f64 = 10.0;
/// A winner that has turned slow takes 100 times as long as it did.
const SLOW_MS: f64 = 1000.0;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Data {
    Usual,
    /// The winner is slow on it, and a replay sees that.
    Shifted,
    /// The winner is slow on rows that only the clients' own transactions see.
    Hidden,
}

struct History {
    server: Server,
    random: fastrand::Rng,
    data: Data,
    /// So many processes want each core.
    load: f64,
    /// The slowest run of the winner since the last check.
    slowest_ms: f64,
    /// The runs of a winner that has turned slow, since a DBA or a search last let it run.
    slow_runs: u32,
    is_undone: bool,
    /// The work that the clients' runs were spared.
    saved_ms: f64,
}

impl History {
    fn runs_the_winner(&self) -> bool {
        let Server {
            table,
            statement,
            stock,
        } = &self.server;
        table.winner(*statement, stock, Consent::Guard).is_some()
    }

    /// Up to eight clients arrive one after the other, each while all before it still run.
    fn clients(&mut self) {
        let id = self.server.statement;
        let mut running = Vec::new();
        for _ in 0..self.random.u32(1..=8) {
            let shape = WINNER.filter(|_| self.runs_the_winner());
            let cpu_ms = match (shape, self.data) {
                (None, _) => STOCK_MS,
                (_, Data::Usual) => WINNER_MS,
                _ => SLOW_MS,
            };
            let spent = Spent {
                wall_ms: cpu_ms * self.load,
                cpu_ms,
                queued_ms: cpu_ms * (self.load - 1.0),
            };
            let run = Run {
                shape,
                ..self.server.stock_run(spent.work_ms(0.0))
            };
            let begun = Run { ms: 0.0, ..run };
            let limit_ms = self.server.table.limit_ms(id, &begun);
            if let Some(limit_ms) = limit_ms.filter(|&ms| run.ms > ms) {
                let (ms, cpu_ms) = (limit_ms + 1.0, limit_ms);
                self.server.table.stop_for(id, &Run { ms, cpu_ms, ..run });
            }
            self.slow_runs += u32::from(cpu_ms == SLOW_MS && !self.server.band().is_pinned);
            assert!(!(self.is_undone && shape.is_some()));
            running.push(run);
        }
        for run in running {
            self.server.table.now_us += 100_000;
            self.server.count(run);
            if run.shape.is_some() {
                self.saved_ms += STOCK_MS - run.ms;
                self.slowest_ms = self.slowest_ms.max(run.ms);
            }
        }
    }

    /// What the worker does: it checks a winner, and searches again where there is none.
    fn replay(&mut self) {
        if self.server.band().proved().is_none() {
            if self.data != Data::Shifted {
                let was_refuted = self.server.band().reason == Reason::SlowerForClients;
                self.server.search(Consent::Guard);
                assert!(!(was_refuted && self.runs_the_winner()));
                self.slow_runs = 0;
            }
            return;
        }
        let is_shifted = self.data == Data::Shifted;
        let check = Check {
            objection: is_shifted.then_some(Reason::SlowerOnASample),
            times: RunTimes::default(),
        };
        let slowest = Slowest {
            clients_ms: std::mem::take(&mut self.slowest_ms),
            replayed_ms: Some(if is_shifted { SLOW_MS } else { WINNER_MS }),
        };
        (self.server).change(|band| band.note_check(check, slowest, DAY_US));
        // Nobody knows since when stock has been the faster, so the saving may only fall.
        if is_shifted {
            self.saved_ms = self.saved_ms.min(self.server.band().saved_ms);
        }
    }

    fn command(&mut self) {
        match self.random.u32(0..3) {
            0 if self.server.band().can_be_undone() => {
                self.server.change(Band::undo);
                self.is_undone = true;
            }
            1 => {
                self.server.change(Band::accept);
                (self.is_undone, self.slow_runs) = (false, 0);
            }
            2 if self.runs_the_winner() => {
                self.server.change(|band| band.pin(false, DAY_US));
                self.clients();
                assert!(self.runs_the_winner());
                self.server.table.unpin_all(|_| true);
                self.slow_runs = 0;
            }
            _ => {}
        }
    }
}

#[test]
fn the_promises_hold_in_random_histories() {
    let mut seen = [0; 3];
    for seed in 0..300 {
        let mut it = History {
            server: Server::searched(Consent::Guard),
            random: fastrand::Rng::with_seed(seed),
            data: Data::Usual,
            load: 1.0,
            slowest_ms: 0.0,
            slow_runs: 0,
            is_undone: false,
            saved_ms: 0.0,
        };
        for _ in 0..200 {
            let (had_it, data) = (it.runs_the_winner(), it.data);
            match it.random.u32(0..20) {
                0 => {
                    let all = [Data::Usual, Data::Usual, Data::Shifted, Data::Hidden];
                    it.data = all[it.random.usize(..4)];
                }
                1 | 2 => it.load = [1.0, 2.0, 100.0][it.random.usize(..3)],
                3 => {
                    it.server.restart();
                    assert_eq!(it.runs_the_winner(), had_it, "seed {seed}");
                    // The samples are gone, so one more slow run is needed for a check to see it.
                    (it.slowest_ms, it.slow_runs) = (0.0, 0);
                }
                4 => it.command(),
                5..8 => it.replay(),
                _ => {
                    it.clients();
                    let keeps_it = had_it && data == Data::Usual;
                    assert!(it.runs_the_winner() || !keeps_it, "seed {seed}");
                    seen[0] += u32::from(keeps_it && it.load == 100.0);
                }
            }
            assert!(it.slow_runs <= 1, "seed {seed}: {:?}", it.data);
            let reported_ms = it.server.summary().saved_ms().unwrap_or_default();
            assert!((reported_ms - it.saved_ms).abs() < 1e-6, "seed {seed}");
            seen[1] += u32::from(it.server.band().reason == Reason::SlowerForClients);
            seen[2] += u32::from(it.server.band().reason == Reason::SlowerOnASample);
        }
    }
    assert!(seen.iter().all(|&count| count > 100), "{seen:?}");
}

#[test]
fn a_cold_run_is_excused_only_while_the_winner_pays_for_it() {
    for (fast_runs, expected) in [(20, Verdict::Adopted), (2, Verdict::Stock)] {
        let mut server = Server::searched(Consent::Guard);
        for _ in 0..2 {
            (0..fast_runs).for_each(|_| _ = server.run(Consent::Guard));
            server.count(Run {
                shape: WINNER,
                cpu_ms: WINNER_MS,
                ..server.stock_run(SLOW_MS)
            });
            let slowest = Slowest {
                clients_ms: SLOW_MS,
                replayed_ms: Some(WINNER_MS),
            };
            server.change(|band| band.note_check(Check::default(), slowest, DAY_US));
        }
        assert_eq!(server.band().verdict(), expected);
    }
}

#[test]
fn runs_that_are_each_a_little_too_slow_add_up() {
    let mut server = Server::searched(Consent::Guard);
    let shapes = [104.0, 10.0, 104.0, 104.0, 104.0, 10.0]
        .map(|ms| server.run_ending(Consent::Guard, ms, End::Finished));
    assert_eq!(shapes.iter().position(Option::is_none), Some(5));
}

#[test]
fn a_suspended_winner_that_no_sample_can_be_given_is_not_restored() {
    let mut server = Server::searched(Consent::Guard);
    server.run_ending(Consent::Guard, SLOW_MS, End::Finished);
    server.change(|band| band.note_check(Check::default(), Slowest::default(), DAY_US));
    assert_eq!(server.band().reason, Reason::PlansChanged);
}

#[test]
fn a_pinned_winner_that_is_lost_says_so_and_comes_back() {
    let mut server = Server::searched(Consent::Guard);
    server.change(|band| band.pin(false, DAY_US));
    server.change(|band| band.note_planning(false));
    server.restart();
    assert_eq!(server.band().verdict(), Verdict::Stock);
    assert!(server.summary().misses_a_winner(i64::MAX));
    server.run(Consent::Guard);
    let history = server.table.history(server.statement);
    assert_eq!(
        Vec::from_iter(history.iter().map(|it| it.kind.as_str())),
        ["adopted", "pinned", "lost", "regained"]
    );
}
