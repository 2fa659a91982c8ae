//! The guard against a simulated server, with seeded noise.

#[cfg(feature = "serde")]
mod archive;
mod server;

use self::server::{DAY_US, FIRST, SECOND, Server, statement};
use super::*;

type Change<T> = fn(&mut T);

const SIMULATIONS: u64 = 2000;

/// The share of simulations in which `holds` is true. `ratios` are candidates' times over stock's.
fn share(ratios: &[f64], holds: impl Fn(&mut Server) -> bool) -> f64 {
    let holding = (0..SIMULATIONS).filter(|&seed| holds(&mut Server::new(seed, ratios)));
    holding.count() as f64 / SIMULATIONS as f64
}

fn adopted() -> Server {
    let mut server = Server::new(1, &[0.5]);
    assert_eq!(server.run_times(20), Verdict::Adopted);
    server
}

/// Returns a server whose next run is a trial.
fn about_to_try() -> Server {
    let mut server = Server::new(1, &[0.5]);
    server.run_times(3);
    server
}

#[test]
fn an_equal_plan_is_seldom_adopted() {
    for ratios in [&[1.0][..], &[1.0, 1.0]] {
        let adopted = share(ratios, |server| {
            server.run_until_settled() == Verdict::Adopted
        });
        println!("{} equal candidates: adopted {adopted}", ratios.len());
        assert!(adopted <= 0.05);
    }
}

#[test]
fn a_plan_30_percent_faster_is_adopted_within_20_executions() {
    for ratio in [0.7, 1.0 / 1.3] {
        let adopted = share(&[ratio], |server| server.run_times(20) == Verdict::Adopted);
        println!("at {ratio} of stock's time: adopted {adopted}");
        assert!(adopted >= 0.9);
    }
}

#[test]
fn a_slower_plan_is_dropped_within_two_runs_and_a_far_slower_one_after_one() {
    for (ratio, runs) in [(2.0, 2), (20.0, 1)] {
        let dropped = share(&[ratio], |server| {
            server.run_times(30) == Verdict::Stock && server.band().trials <= runs
        });
        println!("{ratio} times slower: dropped within {runs} runs {dropped}");
        assert!(dropped >= 0.995);
    }
}

#[test]
fn the_faster_of_two_winners_is_kept() {
    for (ratios, shape) in [
        ([0.7, 0.4], SECOND),
        ([0.4, 0.7], FIRST),
        ([3.0, 0.6], SECOND),
    ] {
        let kept = share(&ratios, |server| {
            server.run_until_settled();
            server
                .band()
                .winner()
                .is_some_and(|winner| winner.plan.shape == shape)
        });
        assert!(kept >= 0.97, "{ratios:?}: {kept}");
    }
}

#[test]
fn caches_that_warm_up_favour_neither_plan() {
    let adopted = share(&[1.0], |server| {
        for cold in [8.0, 2.0, 1.5, 1.2, 1.1, 1.05] {
            server.load = cold;
            server.run();
        }
        server.load = 1.0;
        server.run_until_settled() == Verdict::Adopted
    });
    assert!(adopted <= 0.05, "{adopted}");

    let mut server = about_to_try();
    server.load = 4.0;
    assert_eq!(server.run(), Some(FIRST));
    server.load = 1.0;
    assert_eq!(server.run_until_settled(), Verdict::Adopted);
}

#[test]
fn constants_that_change_the_time_a_hundredfold_are_judged_apart() {
    let mut server = Server::new(3, &[]);
    for _ in 0..40 {
        for (cost, ratio) in [(1e4, 2.0), (1e6, 0.5)] {
            (server.stock.cost, server.ratios) =
                (cost * (1.0 + server.dice.f64() / 4.0), vec![ratio]);
            server.run();
        }
    }
    let verdicts: Vec<_> = server.bands().iter().map(Band::verdict).collect();
    assert_eq!(verdicts, [Verdict::Stock, Verdict::Adopted]);
}

#[test]
fn constants_that_the_cost_does_not_show_mislead_no_more_than_noise() {
    let adopted = share(&[1.0], |server| {
        (0..40).any(|_| {
            server.load = if server.dice.bool() { 1.0 } else { 100.0 };
            server.run_times(1) == Verdict::Adopted
        })
    });
    assert!(adopted <= 0.05, "{adopted}");
}

#[test]
fn no_trial_comes_before_three_finished_stock_runs() {
    let mut server = Server::new(1, &[0.5]);
    for end in [End::HalfRead, End::Cancelled, End::Failed, End::Disturbed] {
        assert_eq!(server.run_ending(end), None);
    }
    assert_eq!(
        [(); 4].map(|()| server.run()),
        [None, None, None, Some(FIRST)]
    );
}

#[test]
fn a_trial_that_ends_badly_counts_against_the_candidate() {
    for (end, reason) in [
        (End::Cancelled, Reason::Cancelled),
        (End::Failed, Reason::Failed),
        (End::Wrote, Reason::Writes),
    ] {
        let mut server = about_to_try();
        server.run_ending(end);
        assert_eq!(
            (server.band().verdict(), server.band().reason),
            (Verdict::Stock, reason)
        );
    }
}

#[test]
fn a_lock_wait_or_a_half_read_result_counts_for_nothing() {
    for (end, load) in [
        (End::Disturbed, 100.0),
        (End::HalfRead, 0.01),
        (End::Finished(Reading::FirstRow), 0.01),
    ] {
        let mut server = about_to_try();
        server.load = load;
        server.run_ending(end);
        assert_eq!(server.band().candidate(), Some((Kind::Units, None)));
        (0..9).for_each(|_| _ = server.run_ending(end));
        assert_eq!(
            (
                server.band().reason,
                server.band().trials,
                server.band().lost_ms
            ),
            (Reason::Incomparable, 4, 0.0)
        );
    }
}

#[test]
fn each_limit_holds_trials_back_and_says_so() {
    let limits: [(Change<Conditions>, Hold); 4] = [
        (|conditions| conditions.max_trials = 0, Hold::NoTrials),
        (
            |conditions| conditions.hold = Some(Hold::Holding),
            Hold::Holding,
        ),
        (|conditions| conditions.trial_max_ms = 50.0, Hold::TooLong),
        (
            |conditions| conditions.timeout_ms = Some(200.0),
            Hold::NearTimeout,
        ),
    ];
    for (limit, hold) in limits {
        let mut server = Server::new(1, &[0.5]);
        limit(&mut server.conditions);
        assert_eq!(server.run_times(30), Verdict::Waiting);
        assert_eq!(
            (server.band().trials, server.band().reason()),
            (0, hold.as_str())
        );
    }
}

#[test]
fn a_statement_has_one_turn_at_a_time_and_the_server_two() {
    let mut server = Server::new(1, &[0.5]);
    for queryid in 1..=3 {
        server.statement = statement(queryid);
        server.run_times(3);
    }
    let turns = [1, 1, 2, 3].map(|queryid| {
        server.statement = statement(queryid);
        server.begin().turn.is_some()
    });
    assert_eq!(turns, [true, false, true, false]);
}

#[test]
fn a_verdict_stays_put_under_noise_and_is_planned_once() {
    let mut server = adopted();
    let (epoch, plannings) = (server.band().epoch, server.plannings);
    server.conditions.basis.prices.eta_dm *= 1.9;
    assert!((0..1000).all(|_| server.run() == Some(FIRST)));
    assert_eq!(server.band().epoch, epoch);
    assert_eq!(server.plannings - plannings, 1007, "one audit in 128");
    assert!((server.band().saved_ms / 50_000.0 - 1.0).abs() < 0.3);
}

#[test]
fn a_winner_that_slows_stops_at_once_but_reopens_at_most_daily() {
    let mut server = adopted();
    server.ratios = vec![1.5];
    server.run_times(5);
    assert_eq!(
        (server.band().verdict(), server.band().reason),
        (Verdict::Learning, Reason::Slowed)
    );
    server.ratios = vec![0.5];
    assert_eq!(server.run_until_settled(), Verdict::Adopted);

    server.ratios = vec![20.0];
    assert_eq!(server.run_times(2), Verdict::Stock);
    assert!((0..100).all(|_| server.run().is_none()));
    server.conditions.now_us += DAY_US;
    assert_eq!(server.run_times(1), Verdict::Learning);
}

#[test]
fn a_stock_verdict_reopens_for_a_real_change_after_a_day() {
    let changes: [(Change<Server>, Verdict); 3] = [
        (|_| {}, Verdict::Stock),
        (|server| server.load = 3.0, Verdict::Learning),
        (
            |server| server.conditions.basis.prices.eta_rmp *= 2.0,
            Verdict::Learning,
        ),
    ];
    for (change, after_a_day) in changes {
        let mut server = Server::new(1, &[2.0]);
        server.run_until_settled();
        change(&mut server);
        assert!((0..50).all(|_| server.run_times(1) == Verdict::Stock));
        server.conditions.now_us += DAY_US;
        assert_eq!(server.run_times(1), after_a_day);
    }
}

#[test]
fn a_plan_that_never_won_is_never_run_on_a_winners_record() {
    let mut server = adopted();
    server.first_shape = 99;
    assert!((0..5).all(|_| server.run().is_none()));
    assert_eq!(server.band().reason, Reason::PlansChanged);
}

#[test]
fn a_pin_freezes_a_statement_until_it_is_lifted() {
    let mut server = adopted();
    server
        .table()
        .update_all(|_| true, |band| band.pin(false, 0));
    server.ratios = vec![20.0];
    assert!((0..20).all(|_| server.run() == Some(FIRST)));

    let mut table = server.table();
    table.update_all(|_| true, |band| band.pin(true, 0));
    assert!(table.changes[0].drops_a_plan);
    server.stock.cost *= 10.0;
    assert!((0..20).all(|_| server.run().is_none()));
    server.table().update_all(|_| true, Band::unpin);
    assert_eq!(
        server.bands().iter().map(Band::verdict).collect::<Vec<_>>(),
        [Verdict::Learning]
    );
}

#[test]
fn a_flood_of_statements_leaves_the_verdicts() {
    let mut server = adopted();
    for queryid in 2..50_000 {
        server.statement = statement(queryid);
        server.run();
    }
    assert_eq!(server.bands().len(), 2 * WAYS);
    server.statement = statement(1);
    assert_eq!(server.run(), Some(FIRST));
}

#[test]
fn a_record_gives_back_the_verdict_and_a_bad_one_is_refused() {
    let record = adopted().band().record().unwrap();
    assert_eq!(record.to_band().unwrap().record(), Some(record));
    let damages: [Change<Record>; 4] = [
        |record| record.stock_ms = None,
        |record| record.stock.cost = f64::NAN,
        |record| record.last_used_us = i64::MAX,
        |record| record.basis.as_mut().unwrap().prices.cache_budget_bytes = 0.0,
    ];
    for damage in damages {
        let mut damaged = record;
        damage(&mut damaged);
        assert!(damaged.to_band().is_err());
    }
}

#[test]
fn a_statement_with_too_many_bands_learns_its_first_ones() {
    let mut server = Server::new(1, &[0.5]);
    for round in 0..24 * 30 {
        server.stock.shape = 100 + round % 24;
        server.run();
    }
    let verdicts: Vec<_> = server.bands().iter().map(Band::verdict).collect();
    assert_eq!(verdicts, [Verdict::Adopted; 16]);
}
