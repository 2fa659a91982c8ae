//! Measures PostgreSQL's cost units, and fits the operators' prices on top of them.
//! `docs/settings.md` gives the method for the units, and the module `operators` that for the fit.

mod derive;
mod identity;
mod operators;
mod queries;
mod reads;
mod record;
mod storage;

use std::ops::RangeInclusive;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;

pub use identity::Identity;
pub use operators::{Buffers, fit_prices};
pub use record::{Estimate, FailedFit, FittedPrices, Measurement};

use self::operators::Room;
use self::queries::Round;
use super::connection::{self, Dsn, Server};
use crate::timing::BackendClock;
use cvmtune_telemetry::platform;

/// Rounds end after this time if the fastest runs agree, and otherwise at `TIME_LIMIT`.
const USUAL_TIME: Duration = Duration::from_secs(8);
const TIME_LIMIT: Duration = Duration::from_secs(22);
/// A fit needs every unit, so the rounds before one may go on until this time.
const TIME_LIMIT_BEFORE_A_FIT: Duration = Duration::from_secs(38);
/// A statement that is still running this long after the time limit is cancelled.
const GRACE: Duration = Duration::from_secs(6);
/// The fit ends by this time from the start of the whole measurement.
const FIT_DEADLINE: Duration = Duration::from_secs(85);
const FIT_ROUNDS: RangeInclusive<usize> = 3..=11;

/// What a measurement takes in besides the cached units.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// A folder for the storage probe.
    pub scratch_dir: Option<&'a Path>,
    pub fits_prices: bool,
    /// Whether the daemon measures by itself, and not at someone's command.
    pub is_unattended: bool,
}

/// A standby cannot make scratch data, so it takes its primary's units.
pub fn measure_or_import(
    server: &mut Server,
    primary: Option<&Dsn>,
    scope: Extras,
    previous: Option<&Measurement>,
) -> Result<Measurement> {
    let is_standby: bool = server
        .client
        .begin_read()?
        .query_one("SELECT pg_is_in_recovery()", &[])?
        .try_get(0)?;
    let cluster = Identity::of(server);
    let previous = previous.filter(|previous| previous.other_cluster(cluster.as_ref()).is_none());
    let measured = match primary {
        Some(primary) if is_standby => {
            let measured = connection::connect(primary).and_then(|mut primary| {
                measure(
                    &mut primary,
                    Extras {
                        scratch_dir: None,
                        ..scope
                    },
                    previous,
                )
            });
            measured.context("on the primary")?.into_imported()
        }
        _ => measure(server, scope, previous)?,
    };
    Ok(Measurement {
        cluster,
        ..measured
    })
}

/// `previous` lets the share of reads that reach storage be taken over the time since.
fn measure(
    server: &mut Server,
    scope: Extras,
    previous: Option<&Measurement>,
) -> Result<Measurement> {
    let scratch_dir = scope.scratch_dir;
    server.claim_backend()?;
    let started = Instant::now();
    let facts = server.client.query_one(
        "SELECT pg_is_in_recovery(), has_database_privilege(current_database(), 'TEMP'),
                format('GRANT TEMPORARY ON DATABASE %I TO %I', current_database(), current_user),
                current_setting('server_version'), current_setting('cpu_tuple_cost')::float8,
                pg_size_bytes(current_setting('shared_buffers'))::float8",
        &[],
    )?;
    ensure!(
        !facts.try_get::<bool>(0)?,
        "this is a standby, which cannot make scratch data; import the primary's units with --primary-dsn, or with --import and its units.json"
    );
    ensure!(
        facts.try_get::<bool>(1)?,
        "a grant is missing: {};",
        facts.try_get::<&str>(2)?
    );
    let cpu_tuple_cost: f64 = facts.try_get(4)?;
    ensure!(
        cpu_tuple_cost > 0.0,
        "cpu_tuple_cost is 0, and every other cost is anchored on it; reset it"
    );
    let backend_pid = server.local_backend_pid()?;

    let read_share = |server: &mut Server| reads::Totals::read(server, scratch_dir);
    let totals = read_share(server)?;
    let reads = reads::shares(
        &totals,
        previous.map(|previous| &previous.totals),
        backend_pid,
    );
    let storage = scratch_dir
        .map(|dir| storage::probe(server, dir))
        .transpose()?;
    let cache_bytes = backend_pid.and_then(|pid| platform::memory_headroom_of_bytes(pid).ok());
    let facts = derive::Facts {
        cpu_tuple_cost,
        server_version: facts.try_get(3)?,
        shared_buffers_bytes: facts.try_get(5)?,
        cache_bytes,
        reads,
        storage,
    };

    let clock = BackendClock::of(backend_pid);
    let began_rounds = Instant::now();
    let time_limit = match scope.fits_prices {
        true => TIME_LIMIT_BEFORE_A_FIT,
        false => TIME_LIMIT,
    };
    let deadline = started + time_limit + GRACE;
    let is_settled = |rounds: &[Round]| derive::is_settled(rounds, &facts, scope.fits_prices);
    let timings = queries::run(&mut server.client, clock, deadline, |timings| {
        began_rounds.elapsed() > USUAL_TIME && is_settled(&timings.fastest_of_groups())
            || started.elapsed() > TIME_LIMIT && is_settled(&timings.each_round())
            || started.elapsed() > time_limit
    })?;
    let rounds = [timings.fastest_of_groups(), timings.each_round()]
        .into_iter()
        .find(|rounds| is_settled(rounds))
        .unwrap_or_else(|| timings.fastest_of_groups());
    // The totals are read after the probe, to keep its reads out of the next measurement's share.
    let totals = read_share(server)?;
    let lack_of_room =
        Room::read(backend_pid, scratch_dir, facts.shared_buffers_bytes).lack(scope.is_unattended);
    let cached_units = derive::cached_units(&rounds, &facts);
    let mut found = derive::measurement(&rounds, facts, totals, Timestamp::now()).context(
        "the server was too busy to finish a measurement in time; try again when it is quieter",
    )?;
    // Another major version has another executor.
    let previous = previous.filter(|previous| previous.major() == found.major());
    found.prices = previous.and_then(|previous| previous.prices.clone());
    match lack_of_room {
        _ if !scope.fits_prices => {}
        // The earlier prices are no worse for it, and an earlier failure is not fixed.
        Some(_) if found.prices.is_some() => {
            found.failed_fit = previous.and_then(|previous| previous.failed_fit.clone());
        }
        Some(lack) => found.take_fit(Err(anyhow!(lack))),
        None => {
            let units = cached_units.context("the cost units are too noisy to fit prices to");
            let deadline = started + FIT_DEADLINE;
            found.take_fit(units.and_then(|units| fit_prices(server, units, FIT_ROUNDS, deadline)));
        }
    }
    Ok(found)
}
