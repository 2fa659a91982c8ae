//! Implements `cvmtune queries`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use cvmtune_client::connection::{self, Dsn};
use cvmtune_client::statements::{self, Answer, Coverage, Event, Statement};
use cvmtune_report::{Block, text};
use cvmtune_workload::sources::abridge;
use serde::Serialize;

use super::cluster::Choice;
use super::output::Output;

const SHOWN_FINDINGS: usize = 10;

/// List the slow statements and the plans that proved faster, and accept or undo one
///
/// Shows what cvmtune.mode = recommend or guarded has found in the connected database.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cvmtune queries --dsn 'dbname=app'
  cvmtune queries --dsn 'dbname=app' -3141592653589793238
  cvmtune queries --dsn 'dbname=app' -3141592653589793238 --accept")]
pub struct Args {
    /// Show this statement in full, with its history
    #[arg(allow_negative_numbers = true)]
    queryid: Option<i64>,
    /// Let this statement use its recommended plans
    #[arg(long, requires = "queryid")]
    accept: bool,
    /// Return this statement to PostgreSQL's own plans
    #[arg(long, requires = "queryid", conflicts_with = "accept")]
    undo: bool,
    /// Show only the statements that run as this role
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    role: Option<String>,
    /// The connection string, as psql takes it [default: postgres.dsn in the config, then the PG* variables]
    #[arg(long)]
    dsn: Option<Dsn>,
    /// The config file [default: /etc/cvmtune/cvmtune.toml, if it exists]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    #[command(flatten)]
    choice: Choice,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Report {
    /// The bands that `--accept` or `--undo` changed.
    changed_bands: Option<i64>,
    coverage: Coverage,
    statements: Vec<Statement>,
    /// It is empty unless a query id is given.
    history: Vec<Event>,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let config = args.choice.config(args.config.as_deref())?;
    let mut server = connection::connect(&config.dsn_unless_given(args.dsn.as_ref()))?;
    let answer = (args.accept.then_some((Answer::Accept, "a recommended")))
        .or(args.undo.then_some((Answer::Undo, "an accepted")));
    let mut changed_bands = None;
    if let (Some((answer, wanted)), Some(queryid)) = (answer, args.queryid) {
        let changed =
            statements::answer(&mut server.client, answer, queryid, args.role.as_deref())?;
        ensure!(
            changed > 0,
            "no statement {queryid} has {wanted} plan in this database; `cvmtune queries` lists them"
        );
        changed_bands = Some(changed);
    }
    let client = &mut server.client;
    let mut statements = match args.queryid {
        Some(queryid) => statements::named(client, queryid)?,
        None => statements::read(client)?,
    };
    let is_shown = |role: &String| args.role.as_ref().is_none_or(|wanted| wanted == role);
    statements.retain(|it| is_shown(&it.role));
    let mut history = Vec::new();
    if let Some(queryid) = args.queryid {
        let queryids = statements.iter().map(|it| it.queryid).chain([queryid]);
        history = statements::history(client, &Vec::from_iter(queryids))?;
        history.retain(|it| is_shown(&it.role));
    }
    if let (Some(queryid), None) = (args.queryid, changed_bands) {
        ensure!(
            !statements.is_empty() || !history.is_empty(),
            "this role sees no statement {queryid} in this database; `cvmtune queries` lists them"
        );
    }
    let report = Report {
        changed_bands,
        coverage: statements::coverage(client)?,
        statements,
        history,
    };
    args.output
        .show(&report, |report| match (answer, args.queryid) {
            (Some((Answer::Accept, _)), _) => vec![Block::Paragraph(
                "Accepted. Sessions under cvmtune.mode = recommend or guarded now run the winning plan."
                    .into(),
            )],
            (Some((Answer::Undo, _)), _) => vec![Block::Paragraph(
                "Undone. The stock plan runs, and the winner stays a recommendation.".into(),
            )],
            (None, Some(_)) => (report.statements.iter().flat_map(in_full)).chain(events(&report.history)).collect(),
            (None, None) => covered(&report.coverage).into_iter().chain(list(&report.statements)).collect(),
        })?;
    Ok(ExitCode::SUCCESS)
}

fn time(ms: Option<f64>) -> String {
    ms.map_or("-".into(), text::milliseconds)
}

fn covered(coverage: &Coverage) -> Option<Block> {
    let share = (coverage.listed_cpu_us as f64 / coverage.session_cpu_us as f64).min(1.0);
    (coverage.session_cpu_us > 0).then(|| {
        Block::Paragraph(format!(
            "Since the server started, slow statements have taken {} of the CPU time of its sessions under the guard, in all databases. \
             The rest is {} under cvmtune.sample_min_time, and connecting, parsing, commits and commands other than queries.",
            text::percent(share),
            text::count(coverage.quick_runs as usize, "run", "runs"),
        ))
    })
}

fn wait(ms: f64) -> String {
    text::age(Duration::try_from_secs_f64((ms / 1e3).max(1.0)).unwrap_or_default())
}

fn turn(statement: &Statement) -> Option<String> {
    Some(format!(
        "number {} in the queue, settled in about {}",
        statement.queue_place?,
        wait(statement.queue_ms?)
    ))
}

fn list(statements: &[Statement]) -> Vec<Block> {
    if statements.is_empty() {
        return vec![Block::Paragraph(
            "No statement has been slow under cvmtune.mode = recommend or guarded in this database, or \
             compute_query_id is off. \
             To see other roles' statements, a role needs pg_read_all_stats."
                .into(),
        )];
    }
    let texts = Vec::from_iter(
        statements
            .iter()
            .map(|it| it.query.as_deref().unwrap_or("-")),
    );
    let row = |(it, text): (&Statement, String)| {
        [
            it.queryid.to_string(),
            it.role.clone(),
            it.calls.to_string(),
            time(it.before_ms),
            time(it.after_ms),
            time(it.saved_ms),
            turn(it).map_or(it.verdict.clone(), |turn| format!("{}, {turn}", it.verdict)),
            text,
        ]
    };
    let header = [
        "queryid", "role", "calls", "before", "after", "saved", "verdict", "query",
    ];
    let mut blocks = vec![Block::table(
        &header,
        statements.iter().zip(abridge(&texts)).map(row),
    )];
    let queued = Vec::from_iter(statements.iter().filter_map(|it| it.queue_ms));
    blocks.extend(queued.iter().copied().reduce(f64::max).map(|ms| {
        Block::Paragraph(format!(
            "The search of {} should take about {} more, at cvmtune.replay_cpu_share and while nothing holds it back.",
            text::count(queued.len(), "statement", "statements"),
            wait(ms)
        ))
    }));
    // What an adopted plan has mended matters less than what is still slow.
    let mut found = Vec::from_iter(statements.iter().filter(|it| it.finding.is_some()));
    found.sort_by_key(|it| {
        std::cmp::Reverse(
            (it.after_ms.or(it.before_ms).unwrap_or_default() * it.calls as f64) as u64,
        )
    });
    let lines = found
        .iter()
        .take(SHOWN_FINDINGS)
        .filter_map(|it| Some(format!("{}: {}", it.queryid, it.finding.as_ref()?)));
    if !found.is_empty() {
        blocks.push(Block::Paragraph(
            "What to do about those that still take the most time:".into(),
        ));
        blocks.push(Block::List(lines.collect()));
    }
    blocks.push(Block::Paragraph(
        "`cvmtune queries QUERYID` shows one in full.".into(),
    ));
    blocks
}

fn events(history: &[Event]) -> Option<Block> {
    let has_several_roles = history.iter().any(|it| it.role != history[0].role);
    let line = |it: &Event| {
        let took = |plan, ms: Option<f64>| {
            Some(format!(
                " The {plan} plan took {}.",
                text::milliseconds(ms?)
            ))
        };
        let whose = if has_several_roles {
            format!(" for {}", it.role)
        } else {
            String::new()
        };
        let parts = [
            Some(format!(
                "{:.0} {}{whose}, as {}.",
                it.happened_at, it.event, it.cause
            )),
            took("new", it.winner_ms),
            took("stock", it.stock_ms),
            (it.settings.as_ref()).map(|settings| format!(" The new plan has {settings}.")),
        ];
        parts.into_iter().flatten().collect()
    };
    (!history.is_empty()).then(|| Block::List(history.iter().map(line).collect()))
}

fn in_full(statement: &Statement) -> Vec<Block> {
    let Statement {
        queryid,
        role,
        verdict,
        reason,
        calls,
        ..
    } = statement;
    let pinned = if statement.pinned { " and pinned" } else { "" };
    let mut facts = vec![
        ["role", role].map(String::from),
        ["verdict".into(), format!("{verdict}{pinned}, as {reason}")],
        ["calls".into(), calls.to_string()],
    ];
    let times = [
        ("mean before", statement.before_ms),
        ("mean after", statement.after_ms),
        ("saved", statement.saved_ms),
        ("stock, replayed", statement.stock_ms),
        ("winner, replayed", statement.winner_ms),
        ("all replays", Some(statement.replay_ms)),
    ];
    facts.extend(
        times
            .into_iter()
            .filter(|(_, ms)| ms.is_some())
            .map(|(name, ms)| [name.into(), time(ms)]),
    );
    facts.extend(turn(statement).map(|it| ["search".into(), it]));
    facts.extend(statement.settings.clone().map(|it| ["settings".into(), it]));
    facts.extend((statement.winners > 1).then(|| {
        let all = statement.winners;
        [
            "winners".into(),
            format!("{all}, for different values; one is shown, and --accept takes all"),
        ]
    }));

    let mut blocks = Vec::from_iter(statement.query.clone().map(Block::Preformatted));
    blocks.push(Block::table(&[], facts));
    for (title, plan) in [
        ("The stock plan:", &statement.stock_plan),
        ("The winning plan:", &statement.winning_plan),
    ] {
        blocks.extend(
            plan.iter()
                .map(|plan| Block::Preformatted(format!("{title}\n{plan}"))),
        );
    }
    blocks.extend(statement.finding.clone().map(Block::Paragraph));
    let next = match verdict.as_str() {
        "recommended" => Some(format!(
            "To run the winning plan: cvmtune queries {queryid} --accept"
        )),
        "adopted" => Some(format!(
            "To return to the stock plan: cvmtune queries {queryid} --undo"
        )),
        _ => None,
    };
    blocks.extend(next.map(Block::Paragraph));
    blocks
}
