//! Implements the paper's search, which varies one parameter while the others stay fixed.

use cvmtune_model::Name;
use cvmtune_model::cost::Prices;
use cvmtune_model::proof::LEAST_SAVING;

pub const NAMES: [Name; 4] = [
    Name::EtaDm,
    Name::EtaRmp,
    Name::AlphaRmp,
    Name::CacheBudgetBytes,
];
/// The nearest factor comes first, so that it wins among values that give the same plans.
const FACTORS: [f64; 8] = [0.5, 2.0, 0.25, 4.0, 0.125, 8.0, 0.0625, 16.0];
const PASSES: usize = 2;

pub fn value_of(prices: &mut Prices, name: Name) -> &mut f64 {
    match name {
        Name::EtaDm => &mut prices.eta_dm,
        Name::EtaRmp => &mut prices.eta_rmp,
        Name::AlphaRmp => &mut prices.alpha_rmp,
        _ => &mut prices.cache_budget_bytes,
    }
}

fn scaled(mut prices: Prices, name: Name, factor: f64) -> Option<Prices> {
    let value = value_of(&mut prices, name);
    *value = name.check(*value * factor).ok()?;
    Some(prices)
}

/// The farthest values that a first pass tries, which are the likeliest to change a plan.
pub fn farthest(start: Prices, free: &[Name]) -> impl Iterator<Item = Prices> {
    let [.., least, most] = FACTORS;
    (free.iter())
        .flat_map(move |&name| [least, most].map(|factor| scaled(start, name, factor)))
        .flatten()
}

/// Leaves the best prices so far in `best`, even when `total_ms` fails.
pub fn descend<E>(
    best: &mut Prices,
    free: &[Name],
    mut total_ms: impl FnMut(Prices) -> Result<f64, E>,
) -> Result<(), E> {
    let mut best_ms = total_ms(*best)?;
    for _ in 0..PASSES {
        let before_pass = *best;
        for &name in free {
            let centre = *best;
            for factor in FACTORS {
                let Some(prices) = scaled(centre, name, factor) else {
                    continue;
                };
                let ms = total_ms(prices)?;
                if ms < best_ms * (1.0 - LEAST_SAVING) {
                    (*best, best_ms) = (prices, ms);
                }
            }
        }
        if *best == before_pass {
            break;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Prices = Prices {
        cache_budget_bytes: 4096.0,
        eta_dm: 0.25,
        eta_rmp: 1.0,
        alpha_rmp: 2.0,
        formula: cvmtune_model::cost::Formula::Knee,
    };

    #[test]
    fn it_moves_only_what_is_free_and_pays_and_stays_in_range() {
        let mut best = START;
        let total_ms = |prices: Prices| {
            Ok::<_, ()>(
                1.0 / prices.eta_dm
                    + (prices.eta_rmp * 64.0).log2().abs()
                    + prices.cache_budget_bytes.log2() / 1e3
                    + prices.alpha_rmp,
            )
        };
        descend(
            &mut best,
            &[Name::EtaDm, Name::EtaRmp, Name::CacheBudgetBytes],
            total_ms,
        )
        .unwrap();
        assert_eq!(
            best,
            Prices {
                eta_dm: 1.0,
                eta_rmp: 1.0 / 64.0,
                ..START
            }
        );
    }

    #[test]
    fn running_out_of_time_keeps_the_best_so_far() {
        let (mut best, mut answers) = (START, [9.0, 5.0].into_iter());
        assert!(descend(&mut best, &NAMES, |_| answers.next().ok_or(())).is_err());
        assert_eq!(best.eta_dm, 0.125);
    }
}
