//! Turns timings into recommendations, without any I/O.

use std::collections::BTreeMap;

use cvmtune_model::{Setting, Units};
use jiff::Timestamp;

use super::queries::Round;
use super::reads::{Shares, Totals};
use super::record::{Estimate, Measurement, VERSION};
use super::storage::Storage;
use crate::Interval;
use cvmtune_report::text::{bytes, number};

#[derive(Clone)]
pub struct Facts {
    pub server_version: String,
    pub cpu_tuple_cost: f64,
    pub shared_buffers_bytes: f64,
    /// The memory that the kernel can cache for PostgreSQL, if the server is on this machine.
    pub cache_bytes: Option<u64>,
    pub reads: Result<Shares, &'static str>,
    pub storage: Option<Storage>,
}

impl Facts {
    /// Returns the storage's times and shares, or the reason that page costs are cached-only.
    fn beyond_buffers(&self) -> Result<(Storage, Shares), &'static str> {
        Ok((
            self.storage
                .ok_or("storage was not probed; give a scratch directory")?,
            self.reads?,
        ))
    }
}

pub fn measurement(
    rounds: &[Round],
    facts: Facts,
    totals: Totals,
    now: Timestamp,
) -> Option<Measurement> {
    let tuple_ns = Interval::of(rounds.iter().map(|round| round.tuple_ns))?;
    Some(Measurement {
        version: VERSION,
        measured_at: now,
        cpu_tuple_cost: facts.cpu_tuple_cost,
        tuple_ns,
        cost_unit_ns: tuple_ns.median / facts.cpu_tuple_cost,
        rounds: rounds.len(),
        estimates: estimates(rounds, &facts)?,
        cached_only: facts.beyond_buffers().err().map(Into::into),
        reads: facts.reads.ok(),
        pages_in_buffers: cached_units(rounds, &facts).and_then(|units| {
            Some([
                units[Setting::SeqPageCost]?,
                units[Setting::RandomPageCost]?,
            ])
        }),
        storage: facts.storage,
        server_version: facts.server_version,
        imported: false,
        cluster: None,
        totals,
        prices: None,
        failed_fit: None,
    })
}

/// Whether more rounds are needless. Storage narrows the page costs' intervals, but a fit needs
/// the costs without it.
pub fn is_settled(rounds: &[Round], facts: &Facts, fits_prices: bool) -> bool {
    let are_all_recommended =
        estimates(rounds, facts).is_some_and(|found| found.values().all(|one| one.is_recommended));
    are_all_recommended && (!fits_prices || cached_units(rounds, facts).is_some())
}

/// The units as they are for data in the buffers, if all four costs can be trusted.
pub fn cached_units(rounds: &[Round], facts: &Facts) -> Option<Units> {
    let cached = Facts {
        storage: None,
        cache_bytes: None,
        ..facts.clone()
    };
    let trusted = |(setting, found): (_, Estimate)| {
        found
            .is_recommended
            .then_some((setting, found.measured.median))
    };
    estimates(rounds, &cached)?
        .into_iter()
        .map(trusted)
        .collect()
}

pub fn estimates(rounds: &[Round], facts: &Facts) -> Option<BTreeMap<Setting, Estimate>> {
    let over_rounds = |value: &dyn Fn(&Round) -> f64| Interval::of(rounds.iter().map(value));
    let tuple_ns = over_rounds(&|round| round.tuple_ns)?.median;
    let in_tuples = |ns: fn(&Round) -> f64, what: &str| {
        let ratio = over_rounds(&|round| ns(round) / round.tuple_ns)?;
        Some((
            ratio,
            format!("{} ns {what}", number(ratio.median * tuple_ns)),
        ))
    };
    let with_storage = |(cached, evidence): (Interval, String),
                        device_ns: fn(&Storage) -> Interval| {
        let Ok((storage, shares)) = facts.beyond_buffers() else {
            return (cached, format!("{evidence}; cached-only"));
        };
        let (device, from_kernel) = (
            device_ns(&storage),
            shares.past_buffers - shares.from_storage,
        );
        let added = device.map(|ns| {
            (from_kernel * storage.kernel_cache_ns + shares.from_storage * ns) / tuple_ns
        });
        let evidence = format!(
            "{evidence}; {:.1}% of reads add {} ns in the kernel, and {:.2}% {} ns in storage",
            100.0 * from_kernel,
            number(storage.kernel_cache_ns),
            100.0 * shares.from_storage,
            number(device.median)
        );
        (
            Interval {
                low: cached.low + added.low,
                median: cached.median + added.median,
                high: cached.high + added.high,
            },
            evidence,
        )
    };
    let sequential = with_storage(
        in_tuples(|round| round.seq_page_ns, "a page in order")?,
        |storage| storage.sequential_ns,
    );
    let mut random = with_storage(
        in_tuples(|round| round.random_page_ns, "a scattered page")?,
        |storage| storage.random_ns,
    );
    // A scan touches all of a page and a fetch one tuple, but the planner assumes that a random page costs more.
    if random.0.median < sequential.0.median {
        random = (
            sequential.0,
            format!("{}; raised to seq_page_cost", random.1),
        );
    }
    let cache = facts.cache_bytes.map(|cache_bytes| {
        let evidence = format!(
            "{} of shared buffers, and {} that the kernel can cache",
            bytes(facts.shared_buffers_bytes as u64),
            bytes(cache_bytes)
        );
        (
            Interval::exactly(facts.shared_buffers_bytes + cache_bytes as f64),
            evidence,
        )
    });

    let is_sound = |setting: Setting, found: &Interval| {
        found.is_narrow() && setting.range().contains(&found.median)
    };
    // One page cost without the other would be worse than neither.
    let are_pages_sound = is_sound(Setting::SeqPageCost, &sequential.0)
        && is_sound(Setting::RandomPageCost, &random.0);
    let found = [
        Some(sequential),
        Some(random),
        in_tuples(|round| round.index_tuple_ns, "an index tuple"),
        in_tuples(|round| round.operator_ns, "an integer operator"),
        cache,
    ];
    let estimate = |(setting, found): (Setting, Option<(Interval, String)>)| {
        let (measured, evidence) = found?;
        let is_page = matches!(setting, Setting::SeqPageCost | Setting::RandomPageCost);
        Some((
            setting,
            Estimate {
                is_recommended: is_sound(setting, &measured) && (are_pages_sound || !is_page),
                measured,
                evidence,
            },
        ))
    };
    Some(
        Setting::ALL
            .into_iter()
            .zip(found)
            .filter_map(estimate)
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUIET: Round = Round {
        tuple_ns: 32.0,
        operator_ns: 8.0,
        index_tuple_ns: 32.0,
        seq_page_ns: 448.0,
        random_page_ns: 832.0,
    };

    fn facts(from_storage: Option<f64>) -> Facts {
        Facts {
            server_version: "synthetic".into(),
            cpu_tuple_cost: 0.01,
            shared_buffers_bytes: 1e9,
            cache_bytes: Some(3_000_000_000),
            reads: Ok(Shares {
                past_buffers: 0.5,
                from_storage: from_storage.unwrap_or(0.5),
            }),
            storage: from_storage.map(|_| Storage {
                kernel_cache_ns: 1280.0,
                sequential_ns: Interval::exactly(6400.0),
                random_ns: Interval::exactly(64_000.0),
            }),
        }
    }

    fn units(rounds: &[Round], from_storage: Option<f64>) -> Vec<f64> {
        let totals = super::super::reads::tests::totals(0.0, 0.0, 0.0);
        let found =
            measurement(rounds, facts(from_storage), totals, Timestamp::UNIX_EPOCH).unwrap();
        assert_eq!(found.cached_only.is_some(), from_storage.is_none());
        found.units().iter().map(|(_, value)| value).collect()
    }

    #[test]
    fn pages_cost_more_the_more_reach_storage() {
        assert_eq!(units(&[QUIET; 9], None), [14.0, 26.0, 1.0, 0.25, 4e9]);
        assert_eq!(units(&[QUIET; 9], Some(0.0))[..2], [34.0, 46.0]);
        assert_eq!(units(&[QUIET; 9], Some(0.25))[..2], [74.0, 536.0]);
    }

    #[test]
    fn cached_only_page_costs_can_give_way_to_stored_ones() {
        let found = |from_storage| {
            let totals = super::super::reads::tests::totals(0.0, 0.0, 0.0);
            measurement(
                &[QUIET; 9],
                facts(from_storage),
                totals,
                Timestamp::UNIX_EPOCH,
            )
            .unwrap()
        };
        let random = |now, earlier| {
            found(now).keeping_storage_of(Some(&found(earlier))).units()[Setting::RandomPageCost]
        };
        assert_eq!(
            (random(None, Some(0.25)), random(Some(0.0), Some(0.25))),
            (Some(536.0), Some(46.0))
        );
    }

    #[test]
    fn one_noisy_page_cost_withholds_both() {
        let rounds: Vec<_> = (1..10)
            .map(|at| Round {
                seq_page_ns: 100.0 * f64::from(at),
                ..QUIET
            })
            .collect();
        assert_eq!(units(&rounds, None), [1.0, 0.25, 4e9]);
        // Storage's time swamps that noise, but a fit cannot use it.
        let settles = |fits_prices| is_settled(&rounds, &facts(Some(0.25)), fits_prices);
        assert_eq!([false, true].map(settles), [true, false]);
    }
}
