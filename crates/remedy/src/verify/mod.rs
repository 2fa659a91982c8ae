//! Measures an advised change on scratch clusters, with and without it in turns.
//!
//! A shared host changes its speed from one second to the next, so two clusters run side by side and
//! take turns that are far shorter. Two servers also differ by a few percent for as long as they
//! live, by where their memory happens to lie. So each round starts both anew, and deals the arms
//! out to them at random.

mod installation;
mod loads;
mod reservation;
mod scratch;
mod spinners;
pub mod store;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use cvmtune_advisor::advice::{ALLOCATOR_VARIABLES, Load, Outcome, Trial, Verdict, Verified};
use cvmtune_model::experiment::Rounds;
use cvmtune_probe::pin;
use jiff::Timestamp;

pub use installation::find_bindir;
pub use reservation::Reservation;
pub use scratch::Scratch;
pub use spinners::while_awake;

const LOADS: [Load; 2] = [Load::Transactional, Load::Analytical];
/// A figure from fewer rounds would be too rough, even where its sign is sure.
const FEWEST_ROUNDS: u32 = 8;
const MOST_ROUNDS: u32 = 20;
/// A gain is measured further while the ends of its interval differ by more than this ratio.
const WIDEST_INTERVAL: f64 = 1.15;
/// This is PostgreSQL's default, for the trials in which the size does not matter.
const DEFAULT_BUFFERS_BYTES: u64 = 128 << 20;

/// Where trials run, and how they keep in touch with the command.
pub struct Lab<'a> {
    /// The folder of `initdb`, `pg_ctl` and `postgres`.
    pub bindir: PathBuf,
    pub scratch_dir: PathBuf,
    /// How many trials share the error budget of the comparison rule.
    pub trials: usize,
    /// This is called before each round with its number, and returns whether to go on.
    pub before_round: &'a dyn Fn(u32) -> bool,
}

/// One side of a trial.
#[derive(Debug, Clone, Default)]
pub struct Arm {
    pub settings: Vec<(&'static str, String)>,
    pub environment: Vec<(&'static str, String)>,
    /// If set, one client runs on the first of these CPUs and the server on the second.
    pub cpus: Option<[usize; 2]>,
    pub keeps_awake: bool,
}

/// Whether trying this changes a setting of the kernel's, which the caller must first ask about.
pub fn reserves_huge_pages(trial: &Trial) -> bool {
    matches!(trial, Trial::HugePages { .. })
}

pub fn verify(trial: &Trial, lab: &Lab) -> Result<Verified> {
    let arms = arms(trial)?;
    let buffers_bytes = match *trial {
        Trial::HugePages {
            shared_buffers_bytes,
        } => shared_buffers_bytes,
        _ => DEFAULT_BUFFERS_BYTES,
    };
    let clusters = [
        Scratch::create(lab, buffers_bytes)?,
        Scratch::create(lab, buffers_bytes)?,
    ];
    let reserve = || {
        Reservation::new(
            clusters[0]
                .huge_pages
                .context("this kernel has no huge pages")?,
        )
    };
    let _reservation = reserves_huge_pages(trial).then(reserve).transpose()?;
    Ok(Verified {
        outcomes: compare(&clusters, &arms, lab)?,
        trial: trial.clone(),
        verified_at: Timestamp::now(),
    })
}

/// The arm without the change, and then the one with it.
fn arms(trial: &Trial) -> Result<[Arm; 2]> {
    let [mut without, mut with] = [Arm::default(), Arm::default()];
    match trial {
        // With `on` the server does not start unless it gets them, so the arm cannot be a sham.
        Trial::HugePages { .. } => with.settings.push(("huge_pages", "on".into())),
        Trial::StayingAwake => {
            without.cpus = Some(pin::two_cpus().context("this process may use only one CPU")?);
            (with.cpus, with.keeps_awake) = (without.cpus, true);
        }
        Trial::Allocator => {
            with.environment = ALLOCATOR_VARIABLES
                .map(|(name, bytes)| (name, bytes.to_string()))
                .into();
        }
        Trial::IoMethod { from, to } => {
            // With so few buffers, each scan reads from the kernel's cache.
            [without.settings, with.settings] = [from, to].map(|method| {
                vec![
                    ("shared_buffers", "8MB".into()),
                    ("io_method", method.clone()),
                ]
            });
        }
    }
    Ok([without, with])
}

/// Runs rounds until the comparison rule has judged both loads.
pub fn compare(clusters: &[Scratch; 2], arms: &[Arm; 2], lab: &Lab) -> Result<Vec<Outcome>> {
    let mut rounds = LOADS.map(|load| (load, Rounds::default()));
    let mut outcomes = Vec::new();
    for round in 1..=MOST_ROUNDS {
        ensure!((lab.before_round)(round), "it was interrupted");
        for ((_, rounds), [without_ms, with_ms]) in
            rounds.iter_mut().zip(run_round(clusters, arms)?)
        {
            rounds.push(without_ms, with_ms);
        }
        let judge =
            |(load, rounds): &(Load, Rounds)| Outcome::of(*load, rounds, lab.trials * LOADS.len());
        outcomes = rounds.iter().map(judge).collect();
        if round >= FEWEST_ROUNDS && outcomes.iter().all(is_settled) {
            break;
        }
    }
    Ok(outcomes)
}

fn is_settled(outcome: &Outcome) -> bool {
    match outcome.verdict {
        Verdict::Gain => outcome
            .interval
            .is_some_and(|[low, high]| high <= low * WIDEST_INTERVAL),
        Verdict::NoGain => true,
        Verdict::Unclear => false,
    }
}

/// Returns each arm's milliseconds for one statement, for each of [`LOADS`].
fn run_round(clusters: &[Scratch; 2], arms: &[Arm; 2]) -> Result<[[f64; 2]; LOADS.len()]> {
    let deal = fastrand::usize(..2);
    let start = |side: usize| {
        let _pinned = arms[side]
            .cpus
            .map(|[_, cpu]| pin::to_cpu(cpu))
            .transpose()?;
        anyhow::Ok((clusters[side ^ deal].start(&arms[side])?, &arms[side]))
    };
    in_random_order(|[first, second]| {
        let sides = [start(first)?, start(second)?];
        let _pinned = arms[0].cpus.map(|[cpu, _]| pin::to_cpu(cpu)).transpose()?;
        let ms = [loads::lookup_ms(&sides)?, loads::join_ms(&sides)?];
        sides
            .into_iter()
            .try_for_each(|(server, _)| server.stop())?;
        Ok(ms)
    })
}

/// The server that is started and warmed first differs by a few percent, so either arm may be it.
/// `measure` gives its times in the order that it is handed, and they come back in the arms' order.
fn in_random_order(
    measure: impl FnOnce([usize; 2]) -> Result<[[f64; 2]; LOADS.len()]>,
) -> Result<[[f64; 2]; LOADS.len()]> {
    let first = fastrand::usize(..2);
    Ok(measure([first, 1 - first])?.map(|ms| [ms[first], ms[1 - first]]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn going_first_favours_neither_arm_and_each_keeps_its_own_time() {
        fastrand::seed(1);
        let (mut by_arm, mut by_place) = (Rounds::default(), Rounds::default());
        for _ in 0..1000 {
            let synthetic = |order: [usize; 2]| Ok([order.map(|arm| [2.0, 1.0][arm]), [1.03, 1.0]]);
            let [of_arms, of_places] = in_random_order(synthetic).unwrap();
            by_arm.push(of_arms[0], of_arms[1]);
            by_place.push(of_places[0], of_places[1]);
        }
        assert!((by_arm.ratio() - 0.5).abs() < 1e-9);
        assert!((by_place.ratio() - 1.0).abs() < 0.005);
    }
}
