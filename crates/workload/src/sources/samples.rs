//! Makes a workload from the executions that the extension has sampled, where there is no log.

use anyhow::{Result, ensure};
use cvmtune_client::connection::Client;
use cvmtune_client::samples::{self, Sample};
use cvmtune_client::statements::{self, Statement};

use super::settings::Settings;
use super::{Calls, Logged, Origin, Query, Skipped, Workload, tokens};

/// With a `role`, only its statements are taken.
pub fn read(client: &mut Client, role: Option<&str>) -> Result<Workload> {
    let mut statements = statements::read(client)?;
    statements.retain(|statement| role.is_none_or(|role| role == statement.role));
    let workload = workload(&statements, &samples::read(client)?);
    let whose = role.map_or(String::new(), |role| {
        format!(" of the role {role}, which --role chooses,")
    });
    ensure!(
        !workload.queries.is_empty(),
        workload.why_nothing_runs(&format!(
            "found no sample{whose} in this database; set cvmtune.mode = recommend for the application's role, and let it work for a while. \
             To see other roles' samples, the role of --admin-dsn needs pg_read_all_stats"
        ))
    );
    Ok(workload)
}

fn workload(statements: &[Statement], samples: &[Sample]) -> Workload {
    let mut workload = Workload {
        is_sampled: true,
        ..Workload::default()
    };
    // From PostgreSQL 18 on, statements that read different tables can have one id.
    let mut merged = Vec::<Statement>::new();
    for statement in statements {
        match (merged.iter_mut())
            .find(|it| (it.queryid, &it.role) == (statement.queryid, &statement.role))
        {
            Some(twin) => {
                (twin.calls, twin.total_ms) = (
                    twin.calls + statement.calls,
                    twin.total_ms + statement.total_ms,
                )
            }
            None => merged.push(statement.clone()),
        }
    }
    for statement in &merged {
        let name = format!("query {} of {}", statement.queryid, statement.role);
        let is_own =
            |sample: &&Sample| sample.queryid == statement.queryid && sample.role == statement.role;
        let own = Vec::from_iter(samples.iter().filter(is_own));
        let skip = |reason| Skipped {
            name: name.clone(),
            reason,
            occurrences: statement.calls,
        };
        if own.is_empty() {
            workload.skipped.push(skip(statement.reason.clone()));
        }
        // Each role's calls count apart, as they do in a log, because only some may be replayed.
        let calls = Calls {
            id: format!("{} of {}", statement.queryid, statement.role),
            calls: statement.calls,
            total_ms: Some(statement.total_ms),
        };
        for sample in &own {
            match query(sample) {
                Ok(query) => workload.queries.push(Query {
                    name: format!("{name}, sample {}", sample.number),
                    weight: Some(statement.calls.max(1) as f64 / own.len() as f64),
                    statement: Some(calls.clone()),
                    ..query
                }),
                Err(reason) => {
                    workload.skipped.push(skip(reason));
                    break;
                }
            }
        }
    }
    workload
}

/// Returns the reason if the sample may not run.
fn query(sample: &Sample) -> Result<Query, String> {
    if sample.is_altered {
        return Err("its text, values or settings have a byte that is not UTF-8, which a SQL_ASCII database allows; \
                    only UTF-8 is replayed"
            .into());
    }
    let mut settings = Settings::default();
    let mut set = |name: &str, value: &String| {
        settings.take(
            "SELECT set_config($1, $2, false)",
            &[Some(name.into()), Some(value.clone())],
        )
    };
    let (custom, built_in): (Vec<_>, Vec<_>) = sample
        .settings
        .clone()
        .into_iter()
        .partition(|(name, _)| name.contains('.'));
    for (name, value) in &built_in {
        // Most of a session's settings have no bearing on its plans, and those are refused.
        _ = set(name, value);
    }
    // The server refuses a parameter that the statement does not use, so they are numbered anew.
    let typed = |at: usize| {
        let (place, (_, parameter)) = (1..)
            .zip(&sample.parameters)
            .find(|(_, (number, _))| **number == at + 1)?;
        Some(format!("${place}::{}", parameter.type_name))
    };
    let sql = tokens::replace_parameters(sample.query.trim(), typed);
    if let Some(reason) = super::classify::refusal(&sql) {
        return Err(reason);
    }
    Ok(Query {
        values: sample
            .parameters
            .values()
            .map(|it| it.value.clone())
            .collect(),
        private_settings: custom,
        origin: Origin::Sampled(sample.role.clone()),
        logged_query_id: Some(sample.queryid),
        logged: Some(Logged {
            mean_ms: sample.ms,
            is_prepared: !sample.parameters.is_empty(),
        }),
        ..settings.query(&sql)
    })
}
