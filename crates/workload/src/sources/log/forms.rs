//! Tests the forms in which collectors and providers hand a log over. All lines here are synthetic.

use proptest::prelude::*;
use serde_json::json;

use super::tests::{DEBIAN, TIME, try_read_with};
use super::{damage, translated};

pub const START: &str = "LOG:  duration: 2.000 ms  statement: SELECT a FROM t";
pub const WHOLE: &str = "SELECT a FROM t\nWHERE a < 4";
pub const SYSLOG: &str = "Jan  5 10:00:00 db1 postgres[7]: ";
pub const DOCKER: &str = "2026-01-05T10:00:00.000000000Z ";

fn first_line() -> String {
    format!("{TIME} [7] u@app {START}")
}

/// The queries with their values, and then the reasons for what is skipped or refused.
pub fn outcome_with(setting: &str, log: &str) -> Vec<String> {
    let workload = match try_read_with(setting, log) {
        Ok(workload) => workload,
        Err(error) => return vec![error.to_string()],
    };
    let queries = workload.queries.into_iter().map(|query| {
        let values = query.values.into_iter().flatten();
        values.fold(query.sql, |text, value| format!("{text} <{value}>"))
    });
    queries
        .chain(workload.skipped.into_iter().map(|it| it.reason))
        .collect()
}

fn outcome(log: &str) -> Vec<String> {
    outcome_with(DEBIAN, log)
}

fn docker_json(stream: &str, text: &str) -> String {
    format!("{}\n", json!({"log": text, "stream": stream}))
}

/// Cuts a message into chunks as a server does for syslog, which writes its tabs as `#011`.
fn syslog(pid: u32, sequence: u32, parts: &[&str]) -> Vec<String> {
    let mut chunks = Vec::new();
    for part in parts {
        let text = format!("{TIME} [{pid}] u@app {}", part.replace('\n', "\n\t"));
        for mut line in text.lines() {
            while line.len() > 900 {
                let blank = line[..=900].rfind([' ', '\t']).filter(|&at| at > 0);
                let (chunk, rest) = line.split_at(blank.unwrap_or(900));
                chunks.push(chunk.replace('\t', "#011"));
                line = rest;
            }
            chunks.push(line.replace('\t', "#011"));
        }
    }
    let line =
        |(at, chunk)| format!("Jan  5 10:00:00 db1 postgres[{pid}]: [{sequence}-{at}] {chunk}\n");
    (1..).zip(chunks).map(line).collect()
}

#[test]
fn a_further_line_is_read_whatever_became_of_its_tab() {
    let first = first_line();
    for tab in ["\t", "        ", "#011", ""] {
        assert_eq!(
            outcome(&format!("{first}\n{tab}WHERE a < 4\n")),
            [WHOLE],
            "{tab}"
        );
    }
    for rest in ["  WHERE b = 'ERROR:  x'", "WHERE\na = 1\n\nORDER BY a"] {
        assert_eq!(
            outcome(&format!("{first}\n{rest}\n")),
            [format!("SELECT a FROM t\n{rest}")]
        );
    }
}

#[test]
fn another_programs_line_after_an_entry_is_no_part_of_it() {
    for line in [
        "cp: cannot stat 'x'",
        "2026-01-01 00:00:00,000 INFO: no action",
        "",
    ] {
        assert_eq!(
            outcome(&format!("{}\n\tWHERE a < 4\n{line}\n", first_line())),
            [WHOLE]
        );
    }
}

#[test]
fn each_collectors_header_is_taken_off() {
    let first = first_line();
    let rfc_5424 = "<134>1 2026-01-05T10:00:00Z db1 postgres 7 - - ";
    for (header, one, two) in [
        (SYSLOG, "[4-1] ", "[4-2] #011"),
        (SYSLOG, "[1] ", "[2] #011"),
        (SYSLOG, "[4-1] ", "[4-2]         "),
        (SYSLOG, "", "        "),
        (rfc_5424, " [4-1] ", " [4-2] #011"),
        (
            "2026-01-05T10:00:00.1+01:00 db1 postgres[7]: ",
            "[4-1] ",
            "[4-2] #011",
        ),
        ("Mon 2026-01-05 10:00:00 UTC db1 postgres[7]: ", "", "\t"),
        (
            "2026-01-05T10:00:00+00:00 app[postgres.7]: [TEAL] ",
            "[4-1] ",
            "[4-2] \t",
        ),
        (DOCKER, "", "\t"),
        ("db-1  | ", "", "\t"),
        (&format!("db_1 | {DOCKER}"), "", "\t"),
    ] {
        let log = format!("{header}{one}{first}\n{header}{two}WHERE a < 4\n");
        assert_eq!(outcome(&log), [WHOLE], "{log}");
        assert_eq!(
            outcome(&format!("\u{feff}{}", log.replace('\n', "\r\n"))),
            [WHOLE]
        );
    }
    let indent = " ".repeat(SYSLOG.len() + 8);
    for log in [
        format!("{SYSLOG}[4] {first}#012#011WHERE a < 4\n"),
        format!("{SYSLOG}[4] {first}\n{indent}WHERE a < 4\n"),
    ] {
        assert_eq!(outcome(&log), [WHOLE], "{log}");
    }
    let composed = format!("db-1  | {first}\nweb-1 | GET /\ndb-1  | \tWHERE a < 4\n");
    assert_eq!(outcome(&composed), [WHOLE]);
    assert_eq!(
        outcome_with(&format!("db-1  | {DEBIAN}"), &composed),
        [WHOLE]
    );
}

#[test]
fn a_prefix_may_have_dashes_or_look_like_a_header() {
    let time = "2026-01-05 10:00:00";
    for (setting, prefix) in [
        ("%t-%c-", format!("{time} UTC-695b8c00.7-")),
        ("%t-%c-", format!("{time} -03-695b8c00.7-")),
        (
            "%p-%s-%c-%u-%d-%m ",
            format!("7-{time} UTC-695b8c00.7-my-role-app-{TIME} "),
        ),
        (
            "%t postgres[%p]: [%l-1] ",
            format!("{time} UTC postgres[7]: [3-1] "),
        ),
        ("%u | %d ", "u | app ".into()),
        ("[%p] ", format!("{SYSLOG}[7] ")),
    ] {
        assert_eq!(
            outcome_with(setting, &format!("{prefix}{START}\n\tWHERE a < 4\n")),
            [WHOLE],
            "{setting}"
        );
    }
}

#[test]
fn json_around_a_log_is_unwrapped() {
    let first = first_line();
    let journal = |pid: &str, message| format!("{}\n", json!({"_PID": pid, "MESSAGE": message}));
    let azure = |properties| {
        format!(
            "{}\n",
            json!({"category": "PostgreSQLLogs", "properties": properties})
        )
    };
    let message = "duration: 2.000 ms  statement: SELECT a FROM t\nWHERE a < 4";
    let flexible = format!("2026-01-05 10:00:00 UTC-695b8c00.7-LOG:  {message}");
    for log in [
        [
            docker_json("stderr", &format!("{first}\n")),
            docker_json("stderr", "\tWHERE a"),
            docker_json("stdout", "done\n"),
            docker_json("stderr", " < 4\n"),
        ]
        .concat(),
        [
            journal("7", json!(format!("[4-1] {first}"))),
            journal("1", json!("Started.")),
            journal("7", json!(b"[4-2] \tWHERE a < 4")),
        ]
        .concat(),
        azure(json!({"errorLevel": "LOG", "message": flexible})),
        azure(
            json!({"errorLevel": "LOG", "prefix": format!("{TIME} [7] u@app "), "message": message}),
        ),
        json!({"textPayload": format!("[7]: [1-1] db=app,user=u LOG:  {message}")}).to_string(),
    ] {
        assert_eq!(outcome(&log), [WHOLE], "{log}");
    }
    let bound = flexible
        .replace("statement", "execute <unnamed>")
        .replace("< 4", "< $1");
    assert_eq!(
        outcome(&azure(
            json!({"errorLevel": "LOG", "message": bound, "detail": "parameters: $1 = 'a\n\tb'"})
        )),
        ["SELECT a FROM t\nWHERE a < $1 <a\n\tb>"]
    );
}

#[test]
fn a_long_line_is_joined_as_it_was() {
    let sql = format!(
        "SELECT '{}', '{}'",
        "ERROR:  a b".repeat(3000),
        "x".repeat(3000)
    );
    let message = format!("LOG:  statement: {sql}");
    assert_eq!(outcome(&syslog(7, 1, &[&message]).concat()), [&*sql]);
    let line = format!("{TIME} [7] u@app {message}\n");
    let parts = line.as_bytes().chunks(16 << 10);
    let timed = parts.map(|part| format!("{DOCKER}{}", String::from_utf8_lossy(part)));
    assert_eq!(outcome(&String::from_iter(timed)), [sql]);
}

#[test]
fn an_entry_in_doubt_is_skipped_with_the_cause() {
    let first = first_line();
    let three = syslog(7, 4, &[&format!("{START}\nWHERE a < 4\nAND b")]);
    let later = |sequence| syslog(7, sequence, &["LOG:  checkpoint starting"]).concat();
    let (long, quoted) = ("1".repeat(2000), format!("{first} WHERE b = 'x"));
    let payload = format!("[7]: [1-1] db=app,user=u {START}");
    for (log, cause) in [
        (format!("{first}\ndone\n"), damage::STRAY_LINE),
        (format!("{first}\nWHERE (a < 4\n"), damage::STRAY_LINE),
        (format!("{first} /* a\nnote: */\n"), damage::STRAY_LINE),
        (format!("{first} WHERE a = f(\nb: c)\n"), damage::STRAY_LINE),
        (
            format!("{first} LIMIT 4\n+1 --note: a\n"),
            damage::STRAY_LINE,
        ),
        (
            format!("{first}\n{TIME} web1: WHERE a < 4\n"),
            damage::STRAY_LINE,
        ),
        (
            format!("{first} WHERE a < {long}\nOR b\n"),
            damage::STRAY_LINE,
        ),
        (
            format!("{first}\ncp: cannot stat\n\tWHERE a < 4\n"),
            damage::INTERRUPTED,
        ),
        (
            format!("{first}\n{TIME} [8] u@app HINT:  x\n\tWHERE a < 4\n"),
            damage::INTERRUPTED,
        ),
        (
            format!("{first} -- [Your log message was truncated]\n"),
            damage::CUT_BY_PROVIDER,
        ),
        (
            format!("{first}\n [Your log message was truncated]\n"),
            damage::CUT_BY_PROVIDER,
        ),
        (
            json!({"textPayload": payload, "split": {}}).to_string(),
            damage::CUT_BY_PROVIDER,
        ),
        (format!("{quoted}\n        y'\n"), damage::UNSURE_BLANKS),
        (
            format!("{SYSLOG}[4-1] {quoted}#011223'\n"),
            damage::UNSURE_BLANKS,
        ),
        (
            format!("{SYSLOG}{quoted}        y'\n"),
            damage::UNSURE_BLANKS,
        ),
        (format!("{}{}", three[0], three[2]), damage::LOST_LINES),
        (format!("{}{}", three[1], three[0]), damage::LOST_LINES),
        (format!("{}{}", three[0], later(6)), damage::LOST_LINES),
        (
            format!("{}{}{}{}", three[0], later(5), later(6), three[1]),
            damage::LOST_LINES,
        ),
        (
            format!(
                "{}Jan  5 10:00:30 db1 systemd-journald[2]: Suppressed 9 messages from db.service\n",
                three[0]
            ),
            damage::LOST_LINES,
        ),
        (
            format!("{SYSLOG}{first}\n{SYSLOG}[12B blob data]\n"),
            damage::WITHHELD,
        ),
        (
            format!("{SYSLOG}[4] {first} WHERE a < {}\n", long.repeat(4)),
            damage::CUT_BY_SYSLOG,
        ),
        (format!("{SYSLOG}{first}"), damage::ENDS_MID_LINE),
        (docker_json("stderr", &first), damage::ENDS_MID_LINE),
    ] {
        assert_eq!(outcome(&log), [cause], "{log}");
    }
    let cut = docker_json("stderr", &format!("{first}\n")) + r#"{"log":"\tWHE"#;
    assert_eq!(outcome(&cut)[1], damage::UNREADABLE_LINE);
    for value in ["'abc...'", "'abc''"] {
        let log = format!(
            "{TIME} [7] u@app LOG:  execute a: SELECT $1\n{TIME} [7] u@app DETAIL:  parameters: $1 = {value}\n"
        );
        assert!(
            outcome(&log)[0].contains("log_parameter_max_length"),
            "{value}"
        );
    }
}

#[test]
fn a_query_that_speaks_of_a_cost_is_not_cut_where_its_plan_seems_to_begin() {
    let sql = "SELECT a FROM t\nWHERE  (cost=5)\n-- Seq Scan on t  (cost=0.00..1.00)\nAND b";
    let plan = "Limit  (cost=0.00..1.00)\n  ->  Seq Scan on t  (cost=0.00..1.00)";
    let message = format!("duration: 1 ms  plan:\nQuery Text: {sql}\n{plan}");
    assert_eq!(outcome(&json!({"message": message}).to_string()), [sql]);
}

#[test]
fn a_translated_log_a_reversed_one_and_a_batch_are_refused_with_the_cause() {
    for log in [
        format!("{TIME} [7] u@app LOG:  Dauer: 2.000 ms  Anweisung: SELECT 1\n"),
        format!("{TIME} [7] u@app LOG:  instruction : SELECT 1\n"),
        format!("{TIME} [7] u@app СООБЩЕНИЕ:  оператор: SELECT 1\n"),
        format!("{TIME},u,app,7,,6a.7,1,,,,0,日志,00000,语句: SELECT 1,,,,,,,,,psql\n"),
        json!({"message": "文: SELECT 1"}).to_string(),
    ] {
        assert_eq!(outcome(&log), [translated::REASON], "{log}");
    }
    let line = |second| format!("Jan 05 10:00:0{second} db1 postgres[7]: {}\n", first_line());
    assert!(outcome(&[3, 2, 1].map(line).concat())[0].contains("--reverse"));
    assert!(outcome(r#"{"records": []}"#)[0].contains("jq -c"));
    assert!(outcome(&format!("web1 {}\n", first_line()))[0].contains("but with 'web1 2026"));
}

#[test]
fn the_queue_keeps_a_long_logs_order_and_drops_a_message_that_never_ends() {
    let lines = (1..10_000).flat_map(|pid| syslog(pid, 1, &[&format!("{START}\nWHERE a < 4")]));
    let workload = try_read_with(DEBIAN, String::from_iter(lines)).unwrap();
    assert_eq!(
        (&*workload.queries[0].sql, workload.queries[0].occurrences),
        (WHOLE, 9999)
    );
    assert_eq!(workload.skipped, []);

    let further = format!("{DOCKER}\tOR b = '{}'\n", "x".repeat(1 << 20));
    let log = format!("{DOCKER}{}\n{}", first_line(), further.repeat(17));
    assert_eq!(outcome(&log), ["the entry is over 16.0 MiB"]);
}

#[test]
fn a_header_that_is_not_read_is_named() {
    for (header, cause) in [
        ("\x1b[36mdb-1  | \x1b[0m", "--no-color"),
        ("[pod/db-0/postgres] ", "without --prefix"),
        (&format!("{DOCKER}stderr F "), "CRI"),
    ] {
        let found = outcome(&format!("{header}{}\n", first_line()));
        assert!(found[0].contains(cause), "{found:?}");
    }
}

#[test]
fn a_record_with_too_many_columns_costs_only_itself() {
    let start = format!("{TIME},u,app,7,,6a.7,1,,,,0,LOG,00000,statement: SELECT 1");
    let log = format!("{start}{}\n{start},,,,,,,,,psql\n", ",".repeat(100_000));
    assert_eq!(
        outcome(&log),
        ["SELECT 1", "it is not a whole record of csvlog"]
    );
}

proptest! {
    #[test]
    fn interleaved_chunks_give_each_process_its_own_statement(
        lists in prop::array::uniform2("(( |\n| {2})?,(1|a|'b c'|'x{950}')){0,40}"),
        turns in prop::collection::vec(0..2usize, 0..200),
    ) {
        let sql = |at: usize| format!("SELECT c{at}{}, $1", lists[at]);
        let mut messages = [0, 1].map(|at| {
            let (log, detail) = (format!("LOG:  execute a: {}", sql(at)), format!("DETAIL:  parameters: $1 = '{at}'"));
            syslog(7 + at as u32, 4, &[&log, &detail]).into_iter()
        });
        let mut log = String::from_iter(turns.into_iter().filter_map(|at| messages[at].next()));
        log.extend(messages.into_iter().flatten());
        let mut found = outcome(&log);
        found.sort();
        prop_assert_eq!(found, [0, 1].map(|at| format!("{} <{at}>", sql(at))));
    }

    #[test]
    fn no_header_panics(
        log in r#"(Jan  5 10:00:00 |2026-01-05T10:00:00Z |<1>1 |db \| |p\[[78]\]: |\[[0-3]-?[0-3]?\] |LOG:  |DETAIL:  |statement: |#01[12]|Suppressed |[\n\t 'é-]){0,40}"#,
    ) {
        outcome_with("", &format!("{SYSLOG}LOG:  x\n{log}"));
        outcome_with("", &log);
    }
}
