//! Which runs are sampled, and when they are replayed.

use super::*;

const SECOND_US: i64 = 1_000_000;

#[test]
fn a_sample_comes_back_whole_or_is_refused() {
    let value = |number, text: Option<&std::ffi::CStr>| Value {
        number,
        type_oid: 25,
        text: text.map(Into::into),
    };
    let mut sample = Replayable {
        text: c"SELECT $1, $4, $5".into(),
        objects: 1 << 40 | 7,
        values: vec![value(1, Some(c"")), value(4, None), value(5, Some(c"\xe9"))],
        settings: vec![SessionSetting {
            name: c"app.tenant".into(),
            value: c"7".into(),
            context: 6,
        }],
    };
    let bytes = sample.encode().unwrap();
    assert_eq!(Replayable::decode(&bytes).as_ref(), Some(&sample));
    assert_eq!(Replayable::decode(&bytes[..bytes.len() - 1]), None);
    sample.text = std::ffi::CString::new(vec![b' '; SAMPLE_BYTES]).unwrap();
    assert_eq!(sample.encode(), None);
}

impl Server {
    /// Runs the statement at that second, and samples it if the table asks.
    fn sample(&mut self, queryid: i64, ms: f64, second: i64) {
        (self.statement.queryid, self.table.now_us) = (queryid, second * SECOND_US);
        if let Some(counted) = self
            .count(self.stock_run(ms))
            .filter(|it| it.wants_a_sample)
        {
            self.table.keep(
                self.statement,
                &counted,
                Default::default(),
                format!("{ms}\0").as_bytes(),
            );
        }
    }

    fn starts_a_replay(&mut self, second: i64) -> bool {
        self.table.now_us = second * SECOND_US;
        self.table
            .due()
            .and_then(|id| self.table.start_replay(id))
            .is_some()
    }

    fn finish_a_replay(&mut self, check_ms: f64) {
        let taken = self.table.take_for_replay(self.statement);
        self.table.finish_replay(self.statement, &taken, check_ms);
    }

    fn kept_ms(&self) -> Vec<f64> {
        let mut kept = Vec::from_iter(
            self.table
                .samples(self.statement)
                .iter()
                .map(|(it, _)| it.ms),
        );
        kept.sort_by(f64::total_cmp);
        kept
    }
}

#[test]
fn the_fastest_the_slowest_and_the_latest_runs_are_kept() {
    let mut server = Server::new();
    for (second, ms) in (0..)
        .step_by(11)
        .zip([50.0, 50.0, 60.0, 2.0, 55.0, 900.0, 51.0, 52.0])
    {
        server.sample(1, ms, second);
    }
    assert_eq!(server.kept_ms(), [2.0, 52.0, 900.0]);
}

#[test]
fn one_hiccup_of_a_fast_statement_is_not_sampled_and_is_soon_forgotten() {
    let mut server = Server::new();
    server.sample(1, 30.0, 0);
    let runs = (1..100).position(|second| {
        assert!(server.kept_ms().is_empty());
        server.sample(1, 0.05, second);
        server.table.summary(server.statement).is_none()
    });
    assert_eq!(runs, Some(23));
}

#[test]
fn a_frequent_statement_keeps_its_slot_among_many_that_run_once() {
    let mut server = Server::new();
    for other in 100..=2000 {
        server.sample(other, 50.0, other);
        if other % 4 == 0 {
            server.sample(1, 20.0, other);
        }
    }
    assert!(server.summary().before.calls > 400 && server.table.common.evictions > 1000);
}

#[test]
fn the_default_table_holds_five_thousand_statements_with_their_samples_in_24_mb() {
    let sizes = Sizes {
        statements: 5000,
        verdicts: 6144,
    };
    assert!(sizes.bytes() < 23_900_000, "{}", sizes.bytes());
    let mut server = Server {
        table: Table::new(&mut Heap, sizes),
        ..Server::new()
    };
    for queryid in 0..5000 {
        server.sample(queryid, 100.0, 1);
        server
            .table
            .set_note(server.statement, Note::Query, &[b'x'; 600]);
        server.search(Consent::Guard);
    }
    assert_eq!(
        (server.bands().len(), server.table.common.evictions),
        (5000, 0)
    );
}

#[test]
fn samples_that_have_been_replayed_make_room_and_are_no_loss() {
    let mut server = Server::new();
    for queryid in 0..40 {
        server.statement.queryid = queryid;
        for cost in [1e2, 1e3, 1e4, 1e5, 1e6, 1e7] {
            server.stock.cost = cost;
            let counted = server.count(server.stock_run(100.0)).unwrap();
            server
                .table
                .keep(
                    server.statement,
                    &counted,
                    Default::default(),
                    &[0; SAMPLE_BYTES],
                )
                .unwrap();
        }
        server.finish_a_replay(0.0);
    }
    assert_eq!(server.table.common.evictions, 0);
}

#[test]
fn a_settled_statement_is_checked_for_a_fiftieth_of_its_time() {
    let mut server = Server::new();
    server.sample(1, 100.0, 1);
    assert!(server.starts_a_replay(1));
    server.finish_a_replay(400.0);
    let runs = (2..1000).position(|second| {
        server.sample(1, 100.0 + second as f64 / 1e6, second);
        server.starts_a_replay(second)
    });
    assert_eq!(runs, Some(199));
}

#[test]
fn a_replay_that_never_finishes_is_tried_ever_less_often_and_then_listed() {
    let mut server = Server::new();
    server.sample(1, 100.0, 1);
    let starts = Vec::from_iter((1..10_000).filter(|&second| server.starts_a_replay(second)));
    assert_eq!(starts, [1, 5, 13, 29, 61, 125, 253, 509]);
    assert_eq!(server.summary().obstacle, Some(Obstacle::NeverFinished));
}

#[test]
fn the_rare_value_on_which_a_winner_timed_out_is_sampled_when_it_comes_again() {
    let mut server = Server::searched(Consent::Guard);
    let timed_out = Run {
        shape: WINNER,
        end: End::Cancelled,
        ..server.stock_run(5000.0)
    };
    let counted = server.count(timed_out).unwrap();
    (3..5000).for_each(|second| server.sample(1, 100.0, second));
    let is_early = |it: &Server| it.table.is_sampled_before_the_run(it.statement, 5.0);
    assert!(is_early(&server));
    server
        .table
        .keep(server.statement, &counted, Default::default(), b"rare\0");
    assert!(!is_early(&server));
}

#[test]
fn a_winner_s_error_has_the_search_repeated_after_a_rest() {
    let mut server = Server::searched(Consent::Guard);
    server.sample(1, 100.0, 1);
    server.finish_a_replay(0.0);
    server.table.now_us = 50 * SECOND_US;
    server.run_ending(Consent::Guard, 10.0, End::Failed);
    let is_due_after = [40, 60].map(|second| {
        server.table.age(1.0, second * SECOND_US);
        server.starts_a_replay(100)
    });
    assert_eq!(is_due_after, [false, true]);
}

fn sample_of(ms: f64) -> Sample {
    let mut server = Server::new();
    server.sample(1, ms, 1);
    server.table.samples(server.statement)[0].0
}

#[test]
fn a_replay_runs_no_longer_than_a_cancelled_client_did_and_outlasts_one_that_finished() {
    for (ms, was_cancelled, timeout_ms, expected) in [
        (150.0, true, None, 150.0),
        (150.0, true, Some(60_000.0), 150.0),
        (1990.0, true, Some(2000.0), 2000.0),
        (500.0, false, Some(1000.0), 2500.0),
        (500.0, false, None, 30_000.0),
        (90_000.0, true, None, 30_000.0),
    ] {
        let mut sample = sample_of(ms);
        (sample.was_cancelled, sample.call.timeout_ms) = (was_cancelled, timeout_ms);
        assert_eq!(sample.limit_ms(30_000.0), expected);
    }
}

#[test]
fn switching_jit_off_wins_only_where_compiling_takes_more_than_it_can_save() {
    let estimates = [0.0, 100.0, 900.0].map(|jit_ms| {
        let mut sample = sample_of(5000.0);
        sample.measured.jit_ms = jit_ms;
        sample.with_jit_ms(1000.0)
    });
    assert_eq!(estimates, [1000.0, 900.0, 1700.0]);
}

#[test]
fn a_redefinition_drops_the_samples_and_the_next_one_is_replayed() {
    let mut server = Server::new();
    server.sample(1, 100.0, 1);
    server.starts_a_replay(1);
    server.table.obstruct(server.statement, Obstacle::Redefined);
    assert!(server.kept_ms().is_empty());
    assert!((2..2000).all(|second| !server.starts_a_replay(second)));
    server.sample(1, 100.0, 2000);
    assert!(server.starts_a_replay(2000));
}

#[test]
fn a_list_that_is_too_long_costs_the_other_lengths_nothing() {
    let mut server = Server::new();
    server.count(Run {
        queryid: 7,
        ..server.stock_run(100.0)
    });
    server.table.obstruct(server.statement, Obstacle::TooLarge);
    server.table.age(1.0, 0);
    server.sample(1, 100.0, 1);
    server.table.obstruct(server.statement, Obstacle::TooLarge);
    assert_eq!(
        (server.kept_ms(), server.summary().obstacle),
        (vec![100.0], None)
    );
}

#[test]
fn a_requested_statement_is_sampled_at_once_and_replayed_first() {
    let mut server = Server::new();
    server.sample(2, 9000.0, 1);
    server.sample(1, 6.0, 1);
    server.table.request_search(server.statement).unwrap();
    server.sample(1, 6.1, 1);
    assert_eq!(server.table.due(), Some(server.statement));
    server.finish_a_replay(0.0);
    assert!(!server.summary().is_requested);
}

#[test]
fn one_open_transaction_does_not_hide_those_that_ended_after_it_began() {
    let few = Unseen::new(20, vec![10, u32::MAX - 5]);
    let seen = [u32::MAX - 6, u32::MAX - 5, 10, 15, 20, 29, 30].map(|xid| !few.includes(xid, 30));
    assert_eq!(seen, [true, false, false, true, false, false, true]);
    let many = Unseen::new(200, Vec::from_iter((100..120).rev()));
    assert!((100..120).all(|xid| many.includes(xid, 200)) && !many.includes(99, 200));
}
