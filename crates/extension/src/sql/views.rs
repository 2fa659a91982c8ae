//! The views of the parameters, the status, the counters and the cost units.

use pgrx::prelude::*;

use crate::feed;
use crate::shared::tally;

#[pg_extern]
fn cvmtune_parameters() -> TableIterator<
    'static,
    (
        name!(name, &'static str),
        name!(value, f64),
        name!(unit, &'static str),
        name!(source, &'static str),
    ),
> {
    let set = feed::parameters()
        .into_iter()
        .flat_map(|(set, _)| set.iter());
    TableIterator::new(set.map(|(name, parameter)| {
        let source = parameter.source.as_str();
        (name.as_str(), parameter.value, name.unit(), source)
    }))
}

#[pg_extern]
fn cvmtune_status() -> TableIterator<
    'static,
    (
        name!(state, &'static str),
        name!(reason, Option<String>),
        name!(age, Option<Interval>),
    ),
> {
    let status = feed::status();
    let age = status.age.and_then(|age| {
        let microseconds = i64::try_from(age.as_micros()).ok()?;
        Interval::new(0, 0, microseconds).ok()
    });
    TableIterator::once((status.state.as_str(), status.reason, age))
}

#[pg_extern]
fn cvmtune_counters() -> TableIterator<
    'static,
    (
        name!(name, &'static str),
        name!(session, i64),
        name!(server, Option<i64>),
    ),
> {
    TableIterator::new(
        tally::counts().map(|(name, session, server)| {
            (name, session as i64, server.map(|count| count as i64))
        }),
    )
}

#[pg_extern]
fn cvmtune_units() -> TableIterator<'static, (name!(name, &'static str), name!(measured, f64))> {
    let units = feed::parameters()
        .into_iter()
        .flat_map(|(_, units)| units.iter());
    TableIterator::new(units.map(|(setting, measured)| (setting.as_str(), measured)))
}
