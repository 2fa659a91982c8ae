//! Measures what a call of a user's function costs, in the operators that `COST` counts.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Serialize;

use super::Interval;
use super::connection::Client;
use super::timing::{FILTER, MORE_OPERATORS, PLAIN_EXECUTION, longer_filter, time};

const MAX_SAMPLES: u64 = 1000;
const OPERATOR_ROWS: u32 = 50_000;
/// The samples are repeated until their calls take this long, or there are this many.
const ENOUGH_NS: f64 = 20e6;
const MAX_CALLS: u64 = 100_000;
const ROUNDS: usize = 31;
const TIME_LIMIT: Duration = Duration::from_secs(20);

#[derive(Serialize)]
pub struct FunctionCost {
    pub function: String,
    pub current_cost: f32,
    pub samples: u64,
    pub call_ns: f64,
    pub cost: Interval,
    /// The statement is absent if the interval is too wide to trust.
    pub statement: Option<String>,
}

/// `samples` is the user's own query, with a column for each argument. The function runs in a
/// read-only transaction, which is rolled back.
pub fn measure(client: &mut Client, function: &str, samples: &str) -> Result<FunctionCost> {
    let started = Instant::now();
    let mut run = client.begin("")?;
    run.batch_execute(&format!(
        "{PLAIN_EXECUTION}; SET LOCAL search_path TO DEFAULT"
    ))?;
    let kind = if function.contains('(') {
        "regprocedure"
    } else {
        "regproc"
    };
    let found = run.query_one(
        &format!("SELECT pg_catalog.format('%s.%I', pronamespace::regnamespace, proname), procost, prokind = 'f' AND NOT proretset,
                    ARRAY(SELECT pg_catalog.format_type(t, -1) FROM pg_catalog.unnest(proargtypes) t), provariadic <> 0
                  FROM pg_catalog.pg_proc WHERE oid = $1::text::{kind}"),
        &[&function],
    ).context("cannot find the function; name it with its argument types, such as 'digest(text, text)'")?;
    let (name, types): (String, Vec<String>) = (found.try_get(0)?, found.try_get(3)?);
    ensure!(
        found.try_get::<bool>(2)?,
        "{name} is not a plain function that returns one value"
    );
    let signature = format!("{name}({})", types.join(", "));

    let samples = samples.trim().trim_end_matches(';');
    let columns = run
        .prepare(samples)
        .context("the query of samples fails")?
        .columns;
    ensure!(
        columns == types.len(),
        "the query of samples has {columns} columns, and {signature} takes {}",
        types.len()
    );
    let names: Vec<_> = (0..columns).map(|at| format!("c{at}")).collect();
    let arguments: Vec<_> = names
        .iter()
        .zip(&types)
        .map(|(name, kind)| format!("{name}::{kind}"))
        .collect();
    let aliases = if names.is_empty() {
        String::new()
    } else {
        format!("({})", names.join(", "))
    };
    let source = format!(
        "SELECT {} FROM ({samples}\n) s{aliases} LIMIT {MAX_SAMPLES}",
        arguments.join(", ")
    );
    run.execute(&format!(
        "CREATE TEMP TABLE cvmtune_calls AS {source} WITH NO DATA"
    ))?;
    run.batch_execute(&format!("CREATE TEMP TABLE cvmtune_ints AS SELECT pg_catalog.generate_series(1, {OPERATOR_ROWS}) a; SET TRANSACTION READ ONLY"))?;
    let sample_count = run.execute(&format!("INSERT INTO pg_temp.cvmtune_calls {source}"))?;
    ensure!(sample_count > 0, "the query of samples gives no rows");

    let variadic = if found.try_get(4)? { "VARIADIC " } else { "" };
    let call = match names.split_last() {
        Some((last, others)) => format!(
            "{name}({}{variadic}{last})",
            others
                .iter()
                .map(|name| format!("{name}, "))
                .collect::<String>()
        ),
        None => format!("{name}()"),
    };
    // In the target list nothing can reorder the call or leave it out.
    let with_call = format!("SELECT {call} FROM pg_temp.cvmtune_calls");
    let without_call = format!(
        "SELECT {} IS NULL FROM pg_temp.cvmtune_calls",
        names.last().map_or("1", String::as_str)
    );
    let mut calls = sample_count;
    while time(&mut run, &with_call)
        .context("calling the function fails")?
        .ns
        < ENOUGH_NS
        && calls < MAX_CALLS
    {
        calls += run.execute("INSERT INTO pg_temp.cvmtune_calls TABLE pg_temp.cvmtune_calls")?;
    }

    let ints = |filter: &str| format!("SELECT FROM pg_temp.cvmtune_ints WHERE {filter}");
    let mut rounds = Vec::new();
    while rounds.len() < ROUNDS && started.elapsed() < TIME_LIMIT {
        let mut excess_ns = |more: &str, less: &str| {
            anyhow::Ok(time(&mut run, more)?.ns - time(&mut run, less)?.ns)
        };
        let call_ns = excess_ns(&with_call, &without_call)? / calls as f64;
        let operator_ns = excess_ns(&ints(&longer_filter()), &ints(FILTER))?
            / MORE_OPERATORS
            / f64::from(OPERATOR_ROWS);
        rounds.push((call_ns, (call_ns / operator_ns).max(1.0)));
    }
    let (call_ns, costs): (Vec<_>, Vec<_>) = rounds.into_iter().unzip();
    let (call_ns, cost) = Interval::of(call_ns)
        .zip(Interval::of(costs))
        .context("the calls are too slow to repeat; give fewer samples")?;
    Ok(FunctionCost {
        statement: cost
            .is_narrow()
            .then(|| format!("ALTER FUNCTION {signature} COST {:.0};", cost.median)),
        function: signature,
        current_cost: found.try_get(1)?,
        samples: sample_count,
        call_ns: call_ns.median,
        cost,
    })
}
