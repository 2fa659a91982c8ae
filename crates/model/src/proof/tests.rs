//! All times here are synthetic.

use super::*;
use crate::{Setting, Units};

const LIMIT_MS: f64 = 60_000.0;

/// Each case has its present time, and then its time under each candidate. Equal times are one plan.
struct Synthetic {
    ms: Vec<Vec<f64>>,
    noise: f64,
    harmed: Option<(usize, Harm)>,
    can_keep: bool,
    runs: Vec<usize>,
    random: fastrand::Rng,
}

impl Synthetic {
    fn new(ms: &[&[f64]]) -> Self {
        Self {
            ms: ms.iter().map(|times| times.to_vec()).collect(),
            noise: 0.02,
            harmed: None,
            can_keep: false,
            runs: vec![0; ms.len()],
            random: fastrand::Rng::with_seed(1),
        }
    }

    fn true_ms(&self, case: usize, settings: Option<&usize>) -> f64 {
        self.ms[case][settings.map_or(0, |at| at + 1)]
    }

    fn judge_with(&mut self, calls: &[f64]) -> Vec<Finding> {
        let case = |at: usize| Case {
            statement: at as u64,
            calls: calls.get(at).copied().unwrap_or(1.0),
            clients_ms: Some(self.ms[at][0]),
        };
        let cases = Vec::from_iter((0..self.ms.len()).map(case));
        let candidates = Vec::from_iter(0..self.ms[0].len() - 1);
        let Ok(mut proof) = Proof::new(self, &cases, &candidates);
        let Ok(findings) = proof.judge(&candidates);
        findings
    }

    fn judge(&mut self) -> Vec<Finding> {
        self.judge_with(&[])
    }
}

impl Workload for Synthetic {
    type Settings = usize;
    type Stop = std::convert::Infallible;

    fn plan(&mut self, case: usize, settings: Option<&usize>) -> Result<Option<u64>, Self::Stop> {
        Ok(Some(self.true_ms(case, settings).to_bits()))
    }

    fn run(
        &mut self,
        case: usize,
        settings: Option<&usize>,
        limit_ms: f64,
    ) -> Result<Ran, Self::Stop> {
        self.runs[case] += 1;
        let ms =
            self.true_ms(case, settings) * (self.noise * (2.0 * self.random.f64() - 1.0)).exp();
        Ok(match ms {
            _ if ms.is_nan() => Ran::Failed,
            _ if ms > limit_ms => Ran::CutOff,
            _ => Ran::Took(ms),
        })
    }

    fn harm(&mut self, case: usize, _: &usize) -> Result<Option<Harm>, Self::Stop> {
        Ok((self.harmed.filter(|it| it.0 == case)).map(|it| it.1))
    }

    fn can_keep(&self) -> bool {
        self.can_keep
    }

    fn limit_ms(&self, _: usize) -> f64 {
        LIMIT_MS
    }

    fn dice(&mut self) -> u32 {
        self.random.u32(..)
    }
}

fn is_proved(finding: &Finding) -> bool {
    matches!(finding, Finding::Proved(_))
}

#[test]
fn the_gain_is_that_of_the_half_that_did_not_choose_and_no_unchanged_plan_runs() {
    let mut workload = Synthetic::new(&[&[100.0, 10.0], &[100.0, 50.0], &[7.0; 2], &[100.0; 2]]);
    let [Finding::Proved(gain)] = workload.judge()[..] else {
        panic!()
    };
    let [low, high] = gain.interval.unwrap();
    assert!(
        low < 0.25 && 0.25 < high && (gain.saving - 0.25).abs() < 0.02,
        "{gain:?}"
    );
    assert_eq!(workload.runs[2..], [0, 0]);
}

#[test]
fn a_loser_in_either_half_sinks_the_fastest_settings_and_milder_ones_are_proved() {
    for place in [2, 3] {
        let mut ms: Vec<&[f64]> = vec![&[100.0, 60.0, 10.0]; 3];
        ms.insert(place, &[1.0, 0.9, 1.3]);
        let findings = Synthetic::new(&ms).judge();
        assert!(is_proved(&findings[0]), "{findings:?}");
        let Finding::Harms(losers) = &findings[1] else {
            panic!("{findings:?}")
        };
        assert!(
            matches!(losers[..], [(case, Harm::Slower { ms, .. })] if case == place && ms > Some(1.2))
        );
    }
}

#[test]
fn a_plan_that_fails_or_gives_other_rows_is_a_loser() {
    let gains: &[f64] = &[100.0, 10.0];
    let mut workload = Synthetic::new(&[gains, gains, gains, &[1.0, f64::NAN]]);
    workload.harmed = Some((0, Harm::OtherRows));
    let losers = vec![(0, Harm::OtherRows), (3, Harm::Fails)];
    assert_eq!(workload.judge(), [Finding::Harms(losers)]);
}

#[test]
fn a_case_that_fails_anyway_counts_for_nothing() {
    let gains: &[f64] = &[100.0, 10.0];
    let mut workload = Synthetic::new(&[gains, gains, &[f64::NAN, 1.0], &[f64::NAN, 1.0]]);
    assert!(is_proved(&workload.judge()[0]));
}

#[test]
fn settings_that_help_only_the_half_that_chose_them_are_not_proved() {
    let lone = Synthetic::new(&[&[100.0, 10.0], &[100.0; 2]]).judge();
    assert_eq!(lone, [Finding::Unconfirmed]);
    let even = Synthetic::new(&[&[100.0, 10.0], &[100.0, 100.1]]).judge();
    assert!(
        matches!(
            even[..],
            [Finding::NoClearGain(_) | Finding::SlowerUnseen(_)]
        ),
        "{even:?}"
    );
    let idle = Synthetic::new(&[&[100.0, 100.0, 200.0], &[100.0; 3]]).judge();
    assert!(
        matches!(idle[..], [Finding::ChangesNoPlan, Finding::Harms(_)]),
        "{idle:?}"
    );
}

#[test]
fn a_statement_counts_by_its_calls() {
    let ms: [&[f64]; 4] = [&[10.0, 1.0], &[10.0, 1.0], &[1.0; 2], &[1.0; 2]];
    assert!(is_proved(&Synthetic::new(&ms).judge()[0]));
    let rare = Synthetic::new(&ms).judge_with(&[1.0, 1.0, 1000.0, 1000.0]);
    assert!(matches!(rare[..], [Finding::NoClearGain(gain)] if gain.saving < 0.01));
}

#[test]
fn under_noise_equal_settings_are_seldom_proved_and_a_loser_is_seldom_missed() {
    let share_proved = |ms: &[&[f64]]| {
        let is_proved_with = |&seed: &u64| {
            let mut workload = Synthetic::new(ms);
            (workload.noise, workload.random) = (0.2, fastrand::Rng::with_seed(seed));
            workload.judge().iter().any(is_proved)
        };
        (0..1000).filter(is_proved_with).count() as f64 / 1000.0
    };
    let equal: &[f64] = &[100.0, 100.1, 100.2, 100.3, 100.4, 100.5];
    assert!(share_proved(&[equal; 8]) <= 0.05);
    let gains: &[f64] = &[100.0, 70.0];
    assert!(share_proved(&[gains; 8]) >= 0.95);
    assert!(share_proved(&[gains, gains, gains, &[1.0, 1.25]]) <= 0.05);
}

#[test]
fn the_steps_are_ratios_and_leave_out_what_is_not_measured() {
    let present = Units::from_iter([
        (Setting::RandomPageCost, 400.0),
        (Setting::CpuOperatorCost, 0.25),
    ]);
    let measured = Units::from_iter([(Setting::RandomPageCost, 25.0)]);
    let all = candidates(present, measured, Some(4 << 30));
    let random = Vec::from_iter(
        all.iter()
            .map(|it| it.units[Setting::RandomPageCost].unwrap().round()),
    );
    assert_eq!(random, [200.0, 100.0, 50.0, 25.0, 110.0]);
    assert_eq!(all[0].units[Setting::CpuOperatorCost], None);
    assert_eq!(
        all[4].units[Setting::EffectiveCacheSize],
        Some((3_u64 << 30) as f64)
    );
    assert_eq!(candidates(present, Units::default(), None).len(), 1);
}

#[test]
fn a_loser_that_keeps_its_plan_stops_nothing_but_stands_for_those_that_are_unseen() {
    let gains: &[f64] = &[100.0, 50.0];
    let judged = |loser: &[f64]| {
        let mut workload = Synthetic::new(&[gains, gains, gains, loser]);
        workload.can_keep = true;
        workload.judge().remove(0)
    };
    assert!(
        matches!(judged(&[100.0, 120.0]), Finding::Proved(gain) if (gain.saving - 0.25).abs() < 0.03)
    );
    assert!(matches!(judged(&[100.0, 200.0]), Finding::SlowerUnseen(_)));
}
