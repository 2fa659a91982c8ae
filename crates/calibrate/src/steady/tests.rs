//! Synthetic sweeps, taken one after another into a profile.

use cvmtune_model::{Parameter, Source};
use cvmtune_probe::{Interval, Repeats, Sweep, Uncertainty};

use crate::{OLD_PROFILE, Profile, parameter_intervals};

fn released() -> Profile {
    Profile::parse(include_str!(
        "../../../../tests/fixtures/formats/profile-v1.json"
    ))
    .unwrap()
}

/// The recorded sweep with this translation, and with repeats `width` to each side of every figure.
fn sweep(translation_ns: f64, on_huge_ns: f64, width: f64) -> Sweep {
    let mut sweep = released().sweep;
    let about = |value: f64| vec![value * (1.0 - width), value, value * (1.0 + width)];
    sweep.translation.equal_footprint_ns = translation_ns;
    sweep.translation.small_against_huge_ns = Some(translation_ns - on_huge_ns);
    sweep.repeats = Some(Repeats {
        latency_ns: Vec::from_iter(sweep.latency_curve.iter().map(|it| about(it.latency_ns))),
        on_small_pages_ns: about(translation_ns),
        on_huge_pages_ns: about(on_huge_ns),
        stream_bytes_per_second: about(sweep.stream_bytes_per_second),
        copy_bytes_per_second: about(sweep.copy_bytes_per_second),
    });
    sweep
}

/// Each profile goes through its file, as it does at a restart.
fn after(sweep: Sweep, l3_bytes: Option<u64>, previous: Option<&Profile>) -> Profile {
    let Profile {
        hardware,
        measured_at,
        ..
    } = released();
    let profile = Profile::new(sweep, hardware, l3_bytes, measured_at, previous).unwrap();
    Profile::parse(&serde_json::to_string(&profile).unwrap()).unwrap()
}

/// Returns the translation in force after each sweep, given as a time and a width.
fn in_force(mut profile: Option<Profile>, sweeps: &[(f64, f64)]) -> Vec<f64> {
    let take = |&(ns, width): &(f64, f64)| {
        let next = after(sweep(ns, 12.0, width), None, profile.as_ref());
        let (level, eta_rmp) = (next.level, next.parameters().eta_rmp.value);
        assert!((level.intervals.unwrap().translation_ns).contains(level.translation_ns));
        assert_eq!(eta_rmp, level.translation_ns / 5000.0);
        profile = Some(next);
        level.translation_ns
    };
    sweeps.iter().map(take).collect()
}

#[test]
fn sweeps_within_the_interval_move_nothing() {
    let sweeps = [40.0, 47.0, 48.0, 49.0, 47.0, 48.0, 49.0, 47.0].map(|ns| (ns, 0.25));
    assert_eq!(in_force(None, &sweeps), [40.0; 8]);
}

#[test]
fn a_lasting_change_is_followed_within_five_sweeps() {
    let sweeps = [[(30.0, 0.05); 5], [(60.0, 0.05); 5]].concat();
    assert_eq!(in_force(None, &sweeps)[5..], [30.0, 30.0, 30.0, 30.0, 60.0]);
}

#[test]
fn a_noisy_first_sweep_does_not_stay_for_ever() {
    let sweeps = [[(60.0, 0.6)].as_slice(), &[(30.0, 0.05); 5]].concat();
    assert_eq!(in_force(None, &sweeps)[4..], [60.0, 30.0]);
}

#[test]
fn one_disturbed_sweep_does_not_widen_the_interval() {
    let profile = [40.0, 40.0, 120.0].into_iter().fold(None, |profile, ns| {
        Some(after(sweep(ns, 12.0, 0.25), None, profile.as_ref()))
    });
    let interval = profile.unwrap().level.intervals.unwrap().translation_ns;
    assert_eq!((interval.low, interval.high), (30.0, 50.0));
}

#[test]
fn a_released_profile_has_no_intervals_and_says_why_until_new_sweeps_replace_it() {
    let old = released();
    assert_eq!(
        (old.level.intervals, old.huge_page_saving_ns()),
        (None, None)
    );
    let absent = OLD_PROFILE.into();
    let intervals = parameter_intervals(Some(&old), &old.parameters());
    assert_eq!(intervals["eta_rmp"], Uncertainty::Absent { absent });
    assert_eq!(in_force(Some(old), &[(30.0, 0.05); 5])[4], 30.0);
}

#[test]
fn the_shares_stay_with_the_budget_until_no_sweep_supports_them() {
    // The budget is the reported L3 throughout, while the cache grows by steps of the curve.
    let grown = |steps: usize, previous: Option<&Profile>| {
        let mut sweep = sweep(30.0, 12.0, 0.05);
        let latencies = Vec::from_iter(sweep.latency_curve.iter().map(|it| it.latency_ns));
        for (at, point) in sweep.latency_curve.iter_mut().enumerate() {
            point.latency_ns = latencies[at.saturating_sub(steps)];
        }
        after(sweep, Some(512 << 10), previous)
    };
    let first = grown(0, None);
    let later = |count| (0..count).fold(first.clone(), |it, _| grown(3, Some(&it)));
    assert_eq!(later(4).level.miss_shares, first.level.miss_shares);
    assert_eq!(later(5).level.miss_shares, grown(3, None).level.miss_shares);
    assert_ne!(later(5).level.miss_shares, first.level.miss_shares);
}

#[test]
fn a_parameters_interval_follows_the_cost_unit_and_the_samplers() {
    let profile = after(sweep(40.0, 12.0, 0.25), None, None);
    let mut published = profile.parameters();
    published.cost_unit_ns = Parameter::new(10.0, Source::Config);
    let mut eta_rmp = |value, source| {
        published.eta_rmp = Parameter::new(value, source);
        parameter_intervals(Some(&profile), &published)["eta_rmp"].clone()
    };
    let within = |low, high| Uncertainty::Within(Interval { low, high });
    assert_eq!(eta_rmp(4.0, Source::Measured), within(3.0, 5.0));
    assert_eq!(eta_rmp(6.0, Source::Adjusted), within(4.5, 7.5));
    let absent = "it is tuned".into();
    assert_eq!(eta_rmp(6.0, Source::Tuned), Uncertainty::Absent { absent });
}

#[test]
fn small_host_pages_are_named_only_beyond_the_intervals() {
    let found = |on_huge_ns, width| {
        let profile = after(sweep(40.0, on_huge_ns, width), None, None);
        let saves = profile.huge_page_saving_ns().unwrap().low > 0.0;
        (profile.has_small_host_pages(), saves)
    };
    assert_eq!(found(24.0, 0.02), (true, true));
    assert_eq!(found(24.0, 0.3), (false, false));
    assert_eq!(found(39.0, 0.02), (true, false));
    assert_eq!(found(12.0, 0.02), (false, true));
    let may = |ns| after(sweep(40.0, ns, 0.1), None, None).may_have_small_host_pages();
    assert_eq!([12.0, 19.0].map(may), [false, true]);
}

#[test]
fn an_interval_that_is_upside_down_is_refused() {
    let mut profile = after(sweep(40.0, 12.0, 0.1), None, None);
    profile.level.intervals.as_mut().unwrap().translation_ns.low = 1e3;
    assert!(Profile::parse(&serde_json::to_string(&profile).unwrap()).is_err());
}
