//! The search, on synthetic statements.

use std::convert::Infallible;

use super::*;
use crate::cost::{Formula, Prices};
use crate::digest::Agreement;
use crate::statement::{LiveCosts, PlanFingerprint, Reason};
use crate::{Feature, PlanConfig};

#[derive(Clone, Copy, PartialEq)]
enum Priced {
    SamePlan,
    Unusable,
    /// Where a feature has changed the plan, they change it again, and its time by this factor.
    Times(f64),
    /// The same, but only for the first sample.
    TimesAtFirst(f64),
}

/// Each feature in `plans` changes the plan, and multiplies each sample's time by its factor.
struct Synthetic {
    stock_ms: Vec<f64>,
    plans: Vec<(Feature, Vec<f64>)>,
    /// Half of the runs, at random, take this many times as long.
    noise: f64,
    gives_other_rows: Option<Feature>,
    /// What a comparison gives on the last sample, and what the rule says there.
    at_last: (Agreement, Option<Reason>),
    /// A grant of memory multiplies each time by this.
    with_memory: Option<f64>,
    priced: Priced,
    spent_ms: f64,
    plannings: usize,
    /// Whether clients have timed the stock plan.
    has_clients: bool,
    won_here: Option<Feature>,
    /// The next run of a candidate waits this long for a core.
    stall_ms: f64,
    random: fastrand::Rng,
}

impl Synthetic {
    fn new(stock_ms: &[f64], plans: &[(Feature, &[f64])]) -> Self {
        Self {
            stock_ms: stock_ms.into(),
            plans: plans
                .iter()
                .map(|&(feature, it)| (feature, it.into()))
                .collect(),
            noise: 1.0,
            gives_other_rows: None,
            at_last: (Agreement::Agree, None),
            with_memory: None,
            priced: Priced::SamePlan,
            spent_ms: 0.0,
            plannings: 0,
            has_clients: false,
            won_here: None,
            stall_ms: 0.0,
            random: fastrand::Rng::with_seed(7),
        }
    }

    fn in_effect(&self, config: Option<&PlanConfig>) -> impl Iterator<Item = &(Feature, Vec<f64>)> {
        let disabled = config.map(|config| config.disabled).unwrap_or_default();
        self.plans
            .iter()
            .filter(move |(feature, _)| disabled.contains(*feature))
    }

    fn factor_of_prices(&self, sample: usize, config: Option<&PlanConfig>) -> Option<f64> {
        config?.prices?;
        self.in_effect(config).next()?;
        match self.priced {
            Priced::Times(factor) => Some(factor),
            Priced::TimesAtFirst(factor) if sample == 0 => Some(factor),
            _ => None,
        }
    }

    fn search<T>(&mut self, work: impl FnOnce(&mut Search<Self>) -> Result<T, Infallible>) -> T {
        let samples = Vec::from_iter(0..self.stock_ms.len());
        let Ok(found) = work(&mut Search {
            replayer: self,
            samples: &samples,
        });
        found
    }

    fn find(&mut self) -> Outcome {
        self.search(|search| search.find_on_all(None))
    }
}

impl Replayer for Synthetic {
    type Stop = Infallible;

    fn plan(
        &mut self,
        sample: usize,
        config: Option<&PlanConfig>,
    ) -> Result<Option<Planned>, Infallible> {
        self.plannings += 1;
        let is_custom = config.is_some_and(|it| it.disabled.contains(Feature::GenericPlan));
        let is_unusable =
            self.priced == Priced::Unusable && config.is_some_and(|it| it.prices.is_some());
        let shape = self
            .in_effect(config)
            .map(|(feature, _)| 2 << *feature as u32)
            .chain(self.factor_of_prices(sample, config).map(|_| 1))
            .sum();
        Ok((!is_custom && !is_unusable).then_some(Planned {
            plan: PlanFingerprint::new(shape, 1.0),
            has_jit: false,
            extra_planning_ms: 0.0,
            stock_expressions: None,
        }))
    }

    fn run(
        &mut self,
        sample: usize,
        config: Option<&PlanConfig>,
        limit_ms: f64,
    ) -> Result<Ran, Infallible> {
        let factor: f64 = self.in_effect(config).map(|(_, it)| it[sample]).product();
        let has_memory = config.is_some_and(|it| it.work_mem_kib.is_some());
        let factor = factor * self.with_memory.filter(|_| has_memory).unwrap_or(1.0);
        let factor = factor * self.factor_of_prices(sample, config).unwrap_or(1.0);
        let noise = if self.random.bool() { self.noise } else { 1.0 };
        let ms = self.stock_ms[sample] * factor * noise * (1.0 + 0.05 * self.random.f64());
        let ms = ms + config.map_or(0.0, |_| std::mem::take(&mut self.stall_ms));
        self.spent_ms += ms.min(limit_ms);
        Ok(if ms > limit_ms {
            Ran::CutOff
        } else {
            Ran::Took(ms)
        })
    }

    fn compare_rows(
        &mut self,
        sample: usize,
        config: &PlanConfig,
    ) -> Result<Agreement, Infallible> {
        let ran = [None, Some(config)].map(|config| self.run(sample, config, 30_000.0));
        Ok(match self.gives_other_rows {
            _ if ran.contains(&Ok(Ran::CutOff)) => Agreement::Unchecked,
            Some(feature) if config.disabled.contains(feature) => Agreement::Differ,
            _ if sample + 1 == self.stock_ms.len() => self.at_last.0,
            _ => Agreement::Agree,
        })
    }

    fn hazard(&mut self, sample: usize, _: &PlanConfig) -> Result<Option<Reason>, Infallible> {
        Ok((self.at_last.1).filter(|_| sample + 1 == self.stock_ms.len()))
    }

    fn limit_ms(&self, _: usize) -> f64 {
        30_000.0
    }

    fn known_stock(&self, sample: usize) -> Option<StockTime> {
        self.has_clients.then(|| StockTime {
            ms: self.stock_ms[sample].min(30_000.0),
            has_finished: self.stock_ms[sample] < 30_000.0,
        })
    }

    fn wins_of(&self, config: &PlanConfig) -> usize {
        self.won_here
            .is_some_and(|it| config.disabled.contains(it))
            .into()
    }

    fn granted_work_mem_kib(&self) -> Option<u32> {
        self.with_memory.map(|_| 65_536)
    }

    fn dice(&mut self) -> u32 {
        self.random.u32(..)
    }
}

fn settings(outcome: &Outcome) -> Option<String> {
    outcome
        .winner
        .map(|winner| winner.candidate.config.describe())
}

fn live_costs() -> LiveCosts {
    LiveCosts {
        prices: Prices {
            cache_budget_bytes: 3e6,
            eta_dm: 2e-5,
            eta_rmp: 0.008,
            alpha_rmp: 2.0,
            formula: Formula::Knee,
        },
        units: Default::default(),
    }
}

#[test]
fn a_far_faster_plan_is_found_for_a_few_runs_of_stock_whatever_comes_before_it() {
    let mut statement = Synthetic::new(
        &[5000.0],
        &[
            (Feature::Nestloop, &[90.0]),
            (Feature::Seqscan, &[40.0]),
            (Feature::Hashjoin, &[0.01]),
        ],
    );
    let outcome = statement.find();
    assert_eq!(
        settings(&outcome).unwrap(),
        "enable_hashjoin = off, jit = off"
    );
    assert!((5000.0..5300.0).contains(&outcome.stock_ms.unwrap()));
    assert!(statement.spent_ms < 3.0 * 5000.0, "{}", statement.spent_ms);
}

#[test]
fn a_far_faster_plan_wins_on_a_server_whose_runs_often_stall() {
    let mut statement = Synthetic::new(&[2000.0], &[(Feature::Nestloop, &[0.01])]);
    statement.noise = 5.0;
    let lost = (0..200)
        .filter(|_| statement.find().winner.is_none())
        .count();
    assert_eq!(lost, 0);
}

#[test]
fn one_stall_does_not_cost_a_statement_its_far_faster_plan() {
    for stock_ms in [5.0, 25.0, 200.0] {
        let mut statement = Synthetic::new(&[stock_ms], &[(Feature::Nestloop, &[0.02])]);
        statement.stall_ms = 30.0;
        assert!(statement.find().winner.is_some(), "{stock_ms} ms");
    }
}

#[test]
fn what_helps_is_combined() {
    let mut statement = Synthetic::new(
        &[100.0],
        &[(Feature::Nestloop, &[0.7]), (Feature::Sort, &[0.5])],
    );
    assert_eq!(
        settings(&statement.find()).unwrap(),
        "enable_nestloop = off, enable_sort = off, jit = off"
    );
}

#[test]
fn a_bold_winner_has_the_prices_only_where_they_help() {
    for (loops_factor, priced, prefix) in [
        // Neither the prices nor the switch would help alone.
        (1.2, Priced::Times(0.4), "measured prices, "),
        (0.5, Priced::Times(1.5), ""),
        // With the prices it is slower than stock.
        (0.4, Priced::Times(3.0), ""),
        (0.5, Priced::SamePlan, ""),
        (0.5, Priced::Unusable, ""),
    ] {
        let mut statement = Synthetic::new(&[100.0], &[(Feature::Nestloop, &[loops_factor])]);
        statement.priced = priced;
        let outcome = statement.search(|search| search.find_on_all(Some(&live_costs())));
        assert_eq!(
            settings(&outcome).unwrap(),
            format!("{prefix}enable_nestloop = off, jit = off")
        );
    }
}

#[test]
fn a_plan_that_had_only_half_the_time_gets_all_of_it_on_the_next_sample() {
    let mut statement = Synthetic::new(&[100.0, 100.0], &[(Feature::Nestloop, &[0.7, 0.7])]);
    statement.priced = Priced::TimesAtFirst(3.0);
    let outcome = statement.search(|search| search.find_on_all(Some(&live_costs())));
    assert_eq!(
        (outcome.sample, settings(&outcome).as_deref()),
        (1, Some("enable_nestloop = off, jit = off"))
    );
}

#[test]
fn a_winner_gets_the_granted_memory_only_where_that_helps() {
    let loops: &[(Feature, &[f64])] = &[(Feature::Nestloop, &[0.5])];
    for (plans, factor, expected) in [
        (loops, 1.0, "enable_nestloop = off, jit = off"),
        (
            loops,
            0.7,
            "work_mem = 65536kB, enable_nestloop = off, jit = off",
        ),
        (&[], 0.7, "work_mem = 65536kB, jit = off"),
    ] {
        let mut statement = Synthetic::new(&[100.0], plans);
        statement.with_memory = Some(factor);
        assert_eq!(settings(&statement.find()).unwrap(), expected);
    }
}

#[test]
fn what_won_elsewhere_wins_only_where_it_is_faster_and_gives_the_same_rows() {
    let twins = PlanConfig::default().without([Feature::Nestloop]);
    for (factor, other_rows, wins) in [
        (0.1, None, true),
        (3.0, None, false),
        (0.1, Some(Feature::Nestloop), false),
    ] {
        let mut statement = Synthetic::new(&[100.0], &[(Feature::Nestloop, &[factor])]);
        statement.gives_other_rows = other_rows;
        assert_eq!(
            statement.search(|it| it.try_first(0, twins)).is_some(),
            wins
        );
    }
}

#[test]
fn a_statement_with_one_plan_is_never_run() {
    let mut statement = Synthetic::new(&[100.0], &[]);
    assert_eq!(
        (statement.find().reason, statement.spent_ms),
        (Reason::SamePlan, 0.0)
    );
}

#[test]
fn a_candidate_whose_plan_was_tried_is_planned_once() {
    let [plain, priced] = [None, Some(live_costs())].map(|live_costs| {
        let mut statement = Synthetic::new(&[100.0], &[]);
        statement.search(|search| search.find_on_all(live_costs.as_ref()));
        statement.plannings
    });
    // The live costs add two candidates: the units, and the units with the prices.
    assert_eq!(priced, plain + 2);
}

#[test]
fn where_stock_does_not_finish_its_limit_is_the_time_to_beat() {
    let outcome = Synthetic::new(&[1e6], &[(Feature::Nestloop, &[0.002])]).find();
    assert_eq!(
        (outcome.reason, outcome.stock_ms),
        (Reason::StockTimedOut, Some(30_000.0))
    );
}

#[test]
fn a_plan_that_is_slower_on_one_sample_or_gives_other_rows_does_not_win() {
    let outcome = Synthetic::new(&[500.0, 2.0], &[(Feature::Indexscan, &[0.1, 1.5])]).find();
    assert_eq!(
        (outcome.winner, outcome.reason),
        (None, Reason::SlowerOnASample)
    );

    let mut statement = Synthetic::new(
        &[100.0],
        &[(Feature::Nestloop, &[0.6]), (Feature::Sort, &[0.3])],
    );
    statement.gives_other_rows = Some(Feature::Sort);
    assert_eq!(
        settings(&statement.find()).unwrap(),
        "enable_nestloop = off, jit = off"
    );
}

#[test]
fn the_rows_of_every_sample_count_in_a_search_and_in_a_check() {
    let mut statement = Synthetic::new(&[100.0, 90.0], &[(Feature::Nestloop, &[0.1, 0.1])]);
    let winner = statement.find().winner.unwrap().candidate;
    for (at_last, expected) in [
        ((Agreement::Differ, None), Reason::OtherRows),
        ((Agreement::Unchecked, None), Reason::RowsUncompared),
        ((Agreement::Reordered, None), Reason::OtherOrder),
        ((Agreement::Agree, Some(Reason::MayFail)), Reason::MayFail),
    ] {
        statement.at_last = at_last;
        let outcome = statement.find();
        assert_eq!(outcome.reason, expected);
        assert_eq!(outcome.winner.is_some(), expected != Reason::OtherRows);
        assert_eq!(
            statement.search(|it| it.check(&winner, &[0, 1])).objection,
            Some(expected)
        );
    }
}

#[test]
fn under_one_statement_in_twenty_adopts_one_of_many_equal_plans() {
    let plans = Vec::from_iter(
        Feature::ALL[..10]
            .iter()
            .map(|&feature| (feature, &[1.0][..])),
    );
    let mut statement = Synthetic::new(&[100.0], &plans);
    statement.noise = 1.8;
    let adopted = (0..1000)
        .filter(|_| statement.find().winner.is_some())
        .count();
    assert!(adopted < 50, "{adopted}");
}

#[test]
fn a_busier_server_withdraws_nothing_and_shifted_values_do() {
    let mut statement = Synthetic::new(&[100.0], &[(Feature::Indexscan, &[0.8])]);
    let winner = statement.find().winner.unwrap().candidate;
    (statement.stock_ms, statement.noise) = (vec![900.0], 1.8);
    let check = |statement: &mut Synthetic| {
        statement
            .search(|search| search.check(&winner, &[0]))
            .objection
    };
    let withdrawn = (0..200).filter(|_| check(&mut statement).is_some()).count();
    assert!(withdrawn <= 2, "{withdrawn}");

    (statement.plans[0].1, statement.noise) = (vec![20.0], 1.0);
    assert_eq!(check(&mut statement), Some(Reason::SlowerOnASample));
    statement.plans.clear();
    assert_eq!(check(&mut statement), Some(Reason::PlansChanged));

    // No session here can use this config, which says nothing about the sessions that can.
    let mut unusable = winner;
    unusable.config = unusable.config.without([Feature::GenericPlan]);
    assert_eq!(
        statement.search(|it| it.check(&unusable, &[0])).objection,
        None
    );
}

#[test]
fn a_first_look_is_cheap_and_settles_only_on_a_far_faster_plan_that_is_likely() {
    for (factor, won_here, settles) in [
        (0.01, None, true),
        (0.3, None, false),
        (0.3, Some(Feature::Hashjoin), true),
        (0.7, Some(Feature::Hashjoin), false),
    ] {
        let slow: &[f64] = &[3.0];
        let mut statement = Synthetic::new(
            &[1000.0],
            &[
                (Feature::Nestloop, slow),
                (Feature::Seqscan, slow),
                (Feature::Hashjoin, &[factor]),
            ],
        );
        (statement.has_clients, statement.won_here) = (true, won_here);
        let find = |it: &mut Synthetic, depth| it.search(|it| it.find([&[0], &[]], None, depth));
        let found = find(&mut statement, Depth::FirstLook);
        assert_eq!(found.is_some(), settles, "{factor}");
        assert!(
            settles || statement.spent_ms < 1000.0,
            "{}",
            statement.spent_ms
        );
        let found = found.or_else(|| find(&mut statement, Depth::AfterALook));
        assert_eq!(
            settings(&found.unwrap()).unwrap(),
            "enable_hashjoin = off, jit = off"
        );
    }
}

#[test]
fn a_cache_is_adopted_without_waiting_for_a_stock_plan_that_does_not_finish() {
    let plans: [(_, &[f64]); 2] = [
        (Feature::Nestloop, &[0.5]),
        (Feature::SubplanReruns, &[0.0002]),
    ];
    let mut statement = Synthetic::new(&[1e6], &plans);
    statement.has_clients = true;
    let outcome = statement.find();
    assert_eq!(
        (settings(&outcome).as_deref(), outcome.reason),
        (Some("jit = off, cached subqueries"), Reason::Faster)
    );
    assert!(statement.spent_ms < 4000.0, "{}", statement.spent_ms);

    // Where the rows can be compared, the other candidates are tried on top of it.
    statement.stock_ms = vec![20_000.0];
    assert_eq!(
        settings(&statement.find()).unwrap(),
        "enable_nestloop = off, jit = off, cached subqueries"
    );
}

#[test]
fn a_gain_under_a_tenth_is_not_pursued() {
    for (factor, wins, most_runs) in [(0.94, false, 3.0), (0.8, true, 15.0)] {
        let mut statement = Synthetic::new(&[1000.0], &[(Feature::Nestloop, &[factor])]);
        statement.has_clients = true;
        assert_eq!(statement.find().winner.is_some(), wins);
        assert!(
            statement.spent_ms < most_runs * 1000.0,
            "{}",
            statement.spent_ms
        );
    }
}
