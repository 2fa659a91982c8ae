//! Words an evaluation's answer: one line, and below it the few statements that matter.

use super::answer::{Answer, StatementSaving};
use super::{Arm, Evaluation, Measured};
use crate::sources::{Refused, Weights};
use cvmtune_report::text::{count, milliseconds, percent, printable};
use cvmtune_report::{Block, Field};

const SHOWN_CHARACTERS: usize = 300;
const SHOWN_SURPRISES: usize = 3;
const SHOWN_FINDINGS: usize = 5;
const SHOWN_REFUSALS: usize = 3;

pub fn opening(evaluation: &Evaluation) -> Vec<Block> {
    let Some(answer) = &evaluation.answer else {
        return Vec::new();
    };
    let mut surprises = Vec::from_iter(
        evaluation
            .queries
            .iter()
            .filter(|set| set.was_slower_in_the_log()),
    );
    let logged_ms = |set: &Measured| {
        set.query
            .statement
            .as_ref()
            .and_then(|it| it.total_ms)
            .unwrap_or(0.0)
    };
    surprises.sort_by(|a, b| logged_ms(b).total_cmp(&logged_ms(a)));
    surprises.dedup_by_key(|set| set.query.statement.as_ref().map(|it| it.id.clone()));
    let cards = answer.statements.iter().map(card).chain(
        surprises
            .into_iter()
            .take(SHOWN_SURPRISES)
            .filter_map(surprise),
    );
    let refused = &evaluation.refused;
    (simple_step(answer, evaluation).into_iter())
        .chain([line(answer) + &left_out(refused)])
        .map(Block::Paragraph)
        .chain(cards)
        .chain(findings(evaluation))
        .chain(refused.iter().take(SHOWN_REFUSALS).map(refusal))
        .collect()
}

/// The statements that take the most time come first, each once.
fn findings(evaluation: &Evaluation) -> Vec<Block> {
    let ms = |set: &Measured| {
        let logged_ms = set.query.statement.as_ref().and_then(|it| it.total_ms);
        logged_ms
            .or(set.arms.get(&Arm::Stock).map(|it| it.ms))
            .unwrap_or(0.0)
    };
    let mut slow = Vec::from_iter(evaluation.queries.iter().filter(|it| it.finding.is_some()));
    slow.sort_by(|one, other| ms(other).total_cmp(&ms(one)));
    slow.dedup_by_key(|set| {
        set.query
            .statement
            .as_ref()
            .map_or(set.query.name.clone(), |it| it.id.clone())
    });
    let line = |set: &Measured| {
        Some(printable(&format!(
            "{}: {}",
            set.query.name,
            set.finding.as_ref()?
        )))
    };
    let lines = Vec::from_iter(slow.into_iter().take(SHOWN_FINDINGS).filter_map(line));
    match lines.is_empty() {
        true => Vec::new(),
        false => vec![
            Block::Paragraph("What else to do about the slowest:".into()),
            Block::List(lines),
        ],
    }
}

fn left_out(refused: &[Refused]) -> String {
    match refused {
        [] => String::new(),
        _ => format!(
            " That leaves out {}, as no statement may get more rights than it had.",
            extent(refused)
        ),
    }
}

fn extent(refused: &[Refused]) -> String {
    let calls = refused.iter().map(|it| it.calls).sum::<u64>();
    let calls = count(calls as usize, "call", "calls");
    let times = refused.iter().filter_map(|it| it.total_ms);
    match times.reduce(|sum, ms| sum + ms) {
        Some(ms) => format!("{calls} of {} in all", milliseconds(ms)),
        None => calls,
    }
}

fn refusal(refused: &Refused) -> Block {
    let role = refused.role.as_deref().unwrap_or("an unknown role");
    let extent = extent(std::slice::from_ref(refused));
    Block::Card(
        format!("Left out for {}: {extent}", printable(role)),
        vec![field("Cause", printable(&refused.reason))],
    )
}

fn line(answer: &Answer) -> String {
    let Some(saving) = answer.saving else {
        return format!(
            "There is no figure for the saving, as {}.",
            answer.withheld.as_deref().unwrap_or_default()
        );
    };
    let subject = match answer.arm {
        Some(Arm::Guarded) => "cvmtune.mode = guarded".into(),
        Some(Arm::Settings) => "Planner settings for single statements".into(),
        arm => format!("The arm {}", arm.unwrap_or(Arm::Stock).label()),
    };
    let interval = interval(answer.interval);
    let scope = match (answer.coverage, answer.weights) {
        (Some(share), weights) => format!("weighted by calls; they account for {} of {}", percent(share), weights.time()),
        (None, Weights::Log) => "weighted by calls; the log has no durations, so their share of the server's time is unknown".into(),
        (None, Weights::Extension) => "weighted by calls; their share of the server's time is unknown, as pg_stat_statements does not show them all".into(),
        (None, _) => "each counted as often as it is given; their share of the server's time is unknown".into(),
    };
    let added = (answer.whole_server.as_ref())
        .filter(|it| it.saving > 0.0 && saving > it.saving)
        .map(|it| {
            format!(
                " That is {:.1} points more than those settings.",
                100.0 * (saving - it.saving)
            )
        });
    format!(
        "{subject} would save {} ({interval}) of these statements' time, {scope}.{}",
        percent(saving),
        added.unwrap_or_default()
    )
}

fn interval(interval: Option<[f64; 2]>) -> String {
    match interval {
        Some([low, high]) if low <= 0.0 && high >= 0.0 => {
            format!("{} to {}, so within the noise", percent(low), percent(high))
        }
        Some([low, high]) => format!("{} to {}", percent(low), percent(high)),
        None => "too few runs for an interval".into(),
    }
}

fn simple_step(answer: &Answer, evaluation: &Evaluation) -> Option<String> {
    let simple = answer.whole_server.as_ref()?;
    let settings = match simple.arm {
        Arm::Units => "the measured cost units".into(),
        arm => evaluation.settings.get(&arm)?.join(", "),
    };
    if simple.saving <= 0.0 {
        return Some(format!(
            "Settings for the whole server would save nothing. The best that was tried is {settings}."
        ));
    }
    let slower = (simple.slower > 0).then(|| {
        format!(
            " They make {} over 10% slower.",
            count(simple.slower, "statement", "statements")
        )
    });
    Some(format!(
        "Settings for the whole server would save {} ({}), with {settings}.{} `cvmtune settings apply` proves costs before it sets them.",
        percent(simple.saving),
        interval(simple.interval),
        slower.unwrap_or_default()
    ))
}

fn field(label: &'static str, text: String) -> Field {
    Field {
        label,
        text,
        is_verbatim: false,
    }
}

fn query_field(sql: &str) -> Field {
    let text = Vec::from_iter(sql.split_whitespace()).join(" ");
    let cut = text
        .char_indices()
        .nth(SHOWN_CHARACTERS)
        .map(|(at, _)| format!("{} …", &text[..at]));
    field("Query", cut.unwrap_or(text))
}

/// The statements that give a plan without the extension, on one line.
pub(crate) fn set_field(settings: &[String]) -> Option<Field> {
    let sets = Vec::from_iter(
        settings
            .iter()
            .map(|setting| format!("SET LOCAL {setting};")),
    );
    (!sets.is_empty()).then(|| Field {
        is_verbatim: true,
        ..field("Before it", sets.join(" "))
    })
}

fn card(statement: &StatementSaving) -> Block {
    let (name, stock) = (&statement.name, milliseconds(statement.stock_ms));
    let calls = count(statement.calls as usize, "call", "calls");
    let title = match &statement.candidate {
        Some(candidate) => format!(
            "{name}: {calls} of {stock}, or {} with {candidate}",
            milliseconds(statement.ms)
        ),
        None => format!("{name}: {calls} of {stock}, and the stock plan stays"),
    };
    Block::Card(
        title,
        [query_field(&statement.sql)]
            .into_iter()
            .chain(set_field(&statement.settings))
            .collect(),
    )
}

fn surprise(set: &Measured) -> Option<Block> {
    let (logged, stock_ms) = (set.query.logged?, set.arms.get(&Arm::Stock)?.ms);
    let title = format!(
        "{}: {} for the application, but {} in replay",
        set.query.name,
        milliseconds(logged.mean_ms),
        milliseconds(stock_ms)
    );
    let cause = match set.generic_plan_ms.filter(|&ms| Measured::is_far_slower(ms, stock_ms)) {
        Some(ms) => format!(
            "Likely its generic plan, which takes {} here. plan_cache_mode = force_custom_plan avoids it, and so does the guard.",
            milliseconds(ms)
        ),
        None => "Likely a wait for a lock, for storage or for the client; or else other data, or a role or a setting that the log does not show.".into(),
    };
    Some(Block::Card(
        title,
        vec![query_field(&set.query.sql), field("Cause", cause)],
    ))
}
