//! The rule's error rates, on synthetic noise and on timings that were recorded from real queries.

use fastrand::Rng;

use super::*;

const CANDIDATES: usize = 12;
const STATEMENTS: u64 = 2000;
const RECORDED: &str = include_str!("../../samples/busy-neighbour.txt");

/// Gives the time that stock would take, for one run after another.
type Machine = Box<dyn FnMut() -> f64>;

/// Makes a machine from a seed.
type Machines = Box<dyn Fn(u64) -> Machine>;

fn normal(dice: &mut Rng) -> f64 {
    (0..12).map(|_| dice.f64()).sum::<f64>() - 6.0
}

/// Each kind of noise, with its name.
fn noises() -> Vec<(String, Machines)> {
    type Noise = fn(&mut Rng, f64) -> f64;
    let synthetic: [(&str, Noise); 5] = [
        ("10% noise", |dice, _| 1.0 + 0.1 * normal(dice)),
        ("25% noise", |dice, _| (0.25 * normal(dice)).exp()),
        ("every other run 1.5 times as long", |dice, _| {
            if dice.bool() { 1.5 } else { 1.0 }
        }),
        ("one run in 20 twice as long", |dice, _| {
            (1.0 + 0.05 * normal(dice)) * if dice.f64() < 0.05 { 2.0 } else { 1.0 }
        }),
        ("a load that halves", |dice, run| {
            (1.0 + (-run / 50.0).exp()) * (1.0 + 0.05 * normal(dice))
        }),
    ];
    let mut noises: Vec<(_, Machines)> = Vec::new();
    for (name, noise) in synthetic {
        let machine = move |seed: u64| -> Machine {
            let (mut dice, mut runs) = (Rng::with_seed(!seed), 0..);
            Box::new(move || 100.0 * noise(&mut dice, runs.next().unwrap().into()))
        };
        noises.push((format!("synthetic, {name}"), Box::new(machine)));
    }
    for line in RECORDED.lines().filter(|line| !line.starts_with('#')) {
        let (name, times) = line.split_once(' ').unwrap();
        let times_ms: Vec<_> = (times.split(' '))
            .map(|ms| ms.parse::<f64>().unwrap())
            .collect();
        // Runs are replayed in their order, so the neighbour's bursts keep their length.
        let machine = move |seed: u64| -> Machine {
            let start = Rng::with_seed(!seed).usize(..times_ms.len());
            let mut times_ms = times_ms.clone().into_iter().cycle().skip(start);
            Box::new(move || times_ms.next().unwrap())
        };
        noises.push((format!("recorded, {name}"), Box::new(machine)));
    }
    assert_eq!(noises.len(), 9);
    noises
}

/// Runs an experiment for each candidate, and returns the fastest winner and the number of runs.
/// `ratios` are the candidates' true times over stock's.
fn run(ratios: &[f64], mut machine: Machine, seed: u64) -> (Option<usize>, usize) {
    let (mut dice, mut runs, mut winners) = (Rng::with_seed(seed), 0, Vec::new());
    for (at, ratio) in ratios.iter().enumerate() {
        let mut recent_stock = Times::default();
        recent_stock.push(machine().min(machine()));
        let mut experiment = Experiment::new(ratios.len(), recent_stock);
        while let Some(arm) = experiment.next(dice.u32(..)) {
            match arm {
                Arm::Stock => experiment.note(arm, machine()),
                Arm::Candidate => match (ratio * machine(), experiment.cut_off_ms()) {
                    (ms, Some(limit_ms)) if ms > limit_ms => experiment.note_cut_off(limit_ms),
                    (ms, _) => experiment.note(arm, ms),
                },
            }
            runs += 1;
        }
        if let Judgement::Faster(ratio) = experiment.judgement {
            winners.push((ratio, at));
        }
    }
    let fastest = (winners.into_iter()).min_by(|one, other| one.0.total_cmp(&other.0));
    (fastest.map(|it| it.1), runs)
}

/// For each noise, the share of statements whose winner is one that `counts`.
fn shares(ratios: &[f64], counts: fn(usize) -> bool) -> Vec<f64> {
    let share = |(name, machine): (String, Machines)| {
        let (mut counted, mut all_runs) = (0, 0);
        for seed in 0..STATEMENTS {
            let (winner, runs) = run(ratios, machine(seed), seed);
            counted += usize::from(winner.is_some_and(counts));
            all_runs += runs;
        }
        let [share, runs] = [counted, all_runs].map(|sum| sum as f64 / STATEMENTS as f64);
        let (count, first) = (ratios.len(), ratios[0]);
        println!("{count} candidates, the first at {first}; {name}: {share:.4} in {runs:.0} runs");
        share
    };
    noises().into_iter().map(share).collect()
}

#[test]
fn at_most_one_statement_in_20_adopts_one_of_its_equal_candidates() {
    for candidates in [1, 2, CANDIDATES] {
        let adopted = shares(&vec![1.0; candidates], |_| true);
        assert!(adopted.iter().all(|&share| share <= 0.05), "{adopted:?}");
    }
}

#[test]
fn among_twelve_the_one_at_seven_tenths_is_adopted_19_times_in_20() {
    let mut ratios = [1.0; CANDIDATES];
    ratios[0] = 0.7;
    let adopted = shares(&ratios, |winner| winner == 0);
    assert!(adopted.iter().all(|&share| share >= 0.95), "{adopted:?}");
}

#[test]
fn without_noise_each_judgement_comes_as_early_as_it_can() {
    for (ratio, judgement, rounds) in [
        (20.0, Judgement::Slower, 1),
        (1.15, Judgement::Slower, 3),
        (1.0, Judgement::NoFaster, 3),
        (0.97, Judgement::NoFaster, 5),
        (0.5, Judgement::Faster(0.5), 3),
    ] {
        let mut recent_stock = Times::default();
        recent_stock.push(100.0);
        let mut experiment = Experiment::new(1, recent_stock);
        while let Some(arm) = experiment.next(0) {
            experiment.note(arm, 100.0 * if arm == Arm::Stock { 1.0 } else { ratio });
        }
        assert_eq!(
            (experiment.judgement, experiment.turns - 1),
            (judgement, rounds)
        );
    }
}

#[test]
fn a_plan_that_is_now_and_then_slow_enough_to_save_nothing_is_not_adopted() {
    let mut experiment = Experiment::new(1, Times::default());
    let mut own_ms = [70.0, 70.0, 70.0, 290.0].into_iter().cycle();
    while let Some(arm) = experiment.next(0) {
        let ms = match arm {
            Arm::Stock => 100.0,
            Arm::Candidate => own_ms.next().unwrap(),
        };
        experiment.note(arm, ms);
    }
    let judgement = experiment.judgement;
    assert!(!matches!(judgement, Judgement::Faster(_)), "{judgement:?}");
}

#[test]
fn a_candidate_that_is_cut_off_twice_is_rejected() {
    let (winner, runs) = run(&[50.0], Box::new(|| 100.0), 1);
    assert!(winner.is_none() && runs <= 3, "{winner:?} in {runs}");
}

#[test]
fn slower_needs_the_same_proof_as_faster() {
    let against_stock = |own_ms: &[f64]| own_ms.iter().map(|&ms| (100.0, ms)).collect::<Rounds>();
    assert!(against_stock(&[130.0, 135.0, 128.0, 140.0, 131.0]).is_slower(1));
    assert!(!against_stock(&[130.0, 135.0, 80.0, 140.0, 131.0]).is_slower(1));
    assert!(!against_stock(&[105.0; 20]).is_slower(1));
    assert!(!against_stock(&[900.0; 2]).is_slower(1));
    assert!(!against_stock(&[]).is_slower(1));
}

#[test]
fn each_round_has_every_arm_once_and_every_order_is_as_likely() {
    let mut dice = Rng::with_seed(1);
    let turns: Vec<_> = schedule(3, 6000, || dice.u32(..)).collect();
    let mut counts = std::collections::BTreeMap::new();
    for round in turns.chunks(3) {
        assert!((0..3).all(|arm| round.contains(&arm)), "{round:?}");
        *counts.entry(round).or_insert(0) += 1;
    }
    assert_eq!((turns.len(), counts.len()), (18_000, 6));
    assert!(counts.values().all(|count| (900..1100).contains(count)));
    assert_eq!(schedule(0, 5, || 0).count(), 0);
}

#[test]
fn the_interval_holds_the_true_ratio_in_every_round_19_times_in_20() {
    let mut dice = Rng::with_seed(1);
    let is_always_inside = |_: &u32| {
        let mut rounds = Rounds::default();
        (0..20).all(|_| {
            rounds.push(1.0, 0.8 * (0.1 * normal(&mut dice)).exp());
            // Its upper end is under 1 exactly when the test finds a gain beyond noise.
            let interval = rounds.interval(2);
            assert_eq!(
                rounds.is_faster(2),
                rounds.looks_faster() && interval.is_some_and(|it| it[1] <= 1.0)
            );
            interval.is_none_or(|[low, high]| (low..high).contains(&0.8))
        })
    };
    assert!((0..2000).filter(is_always_inside).count() >= 1900);
}
