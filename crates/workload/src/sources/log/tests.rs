//! All log lines here are synthetic. `tests/workload/logs.rs` reads a real server's.

use std::io::{Cursor, Write};

use proptest::prelude::*;
use serde_json::json;

use super::prefix::Prefix;
use super::*;
use crate::sources::Workload;

pub const DEBIAN: &str = "%m [%p] %q%u@%d ";
pub const TIME: &str = "2026-01-01 00:00:00.000 UTC";

fn try_read(bytes: impl Into<Vec<u8>>) -> Result<Workload> {
    try_read_with(DEBIAN, bytes)
}

pub fn try_read_with(setting: &str, bytes: impl Into<Vec<u8>>) -> Result<Workload> {
    let filter = LogFilter {
        database: "app".into(),
        constants_per_statement: 3,
        servers_line_prefix: setting.into(),
        line_prefix: None,
    };
    let (input, mut collector) = (
        Input::of(Box::new(Cursor::new(bytes.into())), true)?,
        Collector::default(),
    );
    let format = input
        .format()
        .ok_or(anyhow::anyhow!(input.why_it_is_no_log()))?;
    read(input, format, "log", &filter, &mut collector)?;
    Ok(collector.finish())
}

/// Each line is a process id, and what follows the prefix.
fn stderr(lines: &[(u32, &str)]) -> String {
    let line = |(pid, text): &(u32, &str)| {
        format!("{TIME} [{pid}] u@app {}\n", text.replace('\n', "\n\t"))
    };
    lines.iter().map(line).collect()
}

/// Each query's text, values and settings, with its statement's calls and time.
fn found(bytes: impl Into<Vec<u8>>) -> Vec<String> {
    let describe = |query: &crate::sources::Query| {
        let (values, calls) = (
            Vec::from_iter(query.values.iter().flatten()),
            query.statement.as_ref().unwrap(),
        );
        format!(
            "{} {values:?} [{}] {} {:?}",
            query.sql,
            query.settings.join("; "),
            calls.calls,
            calls.total_ms
        )
    };
    try_read(bytes)
        .unwrap()
        .queries
        .iter()
        .map(describe)
        .collect()
}

#[test]
fn a_prefix_gives_its_fields() {
    for (setting, text, expected) in [
        (DEBIAN, format!("{TIME} [7] a@b@app "), "app 7"),
        (DEBIAN, format!("{TIME} [7] "), " 7"),
        (
            "%t:%r:%u@%d:[%p]:",
            "2026-01-01 00:00:00 +03:10.0.0.1(5):u@app:[7]:".into(),
            "app 7",
        ),
        (
            "%n %-8d|%6p %c %P %x%% %z",
            "1767225600.000 app     |     7 6a.7  0% ".into(),
            "app 6a.7",
        ),
        ("%a %m %d", format!("my own app {TIME} app"), "app "),
        ("", String::new(), " "),
    ] {
        let fields = Prefix::parse(setting)
            .fields(text.as_bytes())
            .expect(setting);
        let field =
            |bytes: Option<&[u8]>| String::from_utf8(bytes.unwrap_or_default().into()).unwrap();
        assert_eq!(
            format!("{} {}", field(fields.database), field(fields.session)),
            expected
        );
    }
    assert_eq!(
        Prefix::parse("%m [%p] ").fields(format!("{TIME} [7] u@app ").as_bytes()),
        None
    );
}

#[test]
fn a_log_as_people_keep_it_gives_the_same_queries() {
    let clean = stderr(&[
        (
            1,
            "LOG:  duration: 2.5 ms  execute S_1: SELECT 'LOG:  x',\n\t$1",
        ),
        (1, "DETAIL:  parameters: $1 = 'a\nb'"),
        (2, "ERROR:  oops"),
        (2, "STATEMENT:  SELECT 9"),
        (2, "LOG:  00000: duration: 1.0 ms  statement: SELECT a;"),
        (2, "LOCATION:  exec_simple_query, postgres.c:1"),
    ]);
    let expected = [
        "SELECT 'LOG:  x',\n\t$1 [\"a\\nb\"] [] 1 Some(2.5)",
        "SELECT a [] [] 1 Some(1.0)",
    ];
    let mut gzipped = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzipped.write_all(clean.as_bytes()).unwrap();
    let saved = [
        clean.clone(),
        format!("\u{feff}{}", clean.replace('\n', "\r\n")),
        format!("\tend of an entry\n\n{clean}"),
        format!("\t{{\"a\":1}}\n{clean}"),
    ];
    for bytes in saved
        .map(Vec::from)
        .into_iter()
        .chain([gzipped.finish().unwrap()])
    {
        assert_eq!(found(bytes), expected);
    }
}

#[test]
fn a_cut_entry_another_sessions_values_and_cvmtunes_own_runs_are_left_out() {
    let log = stderr(&[
        (1, "LOG:  statement: SELECT 1"),
        (1, "LOG:  execute <unnamed>: SELECT $1"),
        (2, "DETAIL:  parameters: $1 = '2'"),
        (
            3,
            "LOG:  duration: 9 ms  execute <unnamed>: SELECT 1\n/* replayed by cvmtune */",
        ),
        (1, "LOG:  statement: SELECT a FROM t"),
    ]);
    assert_eq!(found(log.trim_end()), ["SELECT 1 [] [] 1 None"]);
}

#[test]
fn a_set_of_constants_is_sampled_and_weighted_by_its_calls() {
    let tenant = |call| if call % 2 == 0 { 0 } else { call };
    let lines = (0..20_000)
        .map(|call| stderr(&[(1, &format!("LOG:  statement: SELECT {}", tenant(call)))]));
    let queries = try_read(String::from_iter(lines)).unwrap().queries;
    let common = queries
        .iter()
        .find(|query| query.sql == "SELECT 0")
        .unwrap();
    let share = common.weight.unwrap() / queries.iter().flat_map(|it| it.weight).sum::<f64>();
    assert!((0.3..0.8).contains(&share), "{queries:?}");
}

#[test]
fn cloudnativepg_and_cloud_sql_are_unwrapped() {
    let (message, detail) = (
        "duration: 2 ms  execute <unnamed>: SELECT\n$1",
        "parameters: $1 = '5'",
    );
    let expected = ["SELECT\n$1 [\"5\"] [] 1 Some(2.0)"];
    let record = json!({"database_name": "app", "error_severity": "LOG", "query_id": "-7", "message": message, "detail": detail});
    let operator = format!(
        "{}\n{}",
        json!({"level": "info", "msg": "Starting"}),
        json!({"msg": "record", "record": record})
    );
    assert_eq!(found(&*operator), expected);
    let workload = try_read(operator).unwrap();
    assert_eq!(
        (workload.queries[0].logged_query_id, workload.skipped),
        (Some(-7), vec![])
    );

    let entry = |second, text: String| json!({"timestamp": format!("2026-01-01T00:00:0{second}Z"), "textPayload": format!("{TIME} [7]: [3-1] db=app,user=u {text}")});
    let [first, second] = [
        entry(1, format!("LOG:  {message}")),
        entry(3, format!("DETAIL:  {detail}")),
    ];
    assert_eq!(found(format!("{first}\n{second}\n")), expected);
    assert_eq!(found(format!("{:#}", json!([first, second]))), expected);
    assert!(
        try_read(json!([second, first]).to_string())
            .unwrap_err()
            .to_string()
            .contains("--order=asc")
    );
}

#[test]
fn what_cannot_be_read_is_named() {
    for (bytes, cause) in [
        (&b"10.0.0.1 - - GET /"[..], "format is unknown"),
        (b"\x28\xB5\x2F\xFDzzzz", "zstd"),
        (
            b"Jan  1 00:00:00 db postgres[7]: [3-1] LOG:  statement: SELECT 1\n",
            "--log-line-prefix",
        ),
    ] {
        assert!(
            try_read(bytes).unwrap_err().to_string().contains(cause),
            "{cause}"
        );
    }
    assert!(
        try_read(r#"{"log": "x"}"#).unwrap().skipped[0]
            .reason
            .contains("JSON of an unknown format")
    );
}

#[test]
fn an_execution_that_is_logged_twice_counts_once_and_a_later_duration_is_its_own() {
    let log = stderr(&[
        (1, "LOG:  statement: SELECT a FROM t"),
        (2, "LOG:  statement: DELETE FROM t"),
        (
            1,
            "LOG:  duration: 3 ms  plan:\nQuery Text: SELECT a FROM t\nSeq Scan on t  (cost=0.00..1.00 rows=1 width=4)",
        ),
        (2, "LOG:  duration: 6 ms"),
        (1, "LOG:  duration: 4 ms"),
        (1, "LOG:  duration: 9 ms"),
        (
            3,
            "LOG:  duration: 1 ms  plan:\nQuery Text: SELECT b\nFROM t WHERE c = $1\nQuery Parameters: $1 = '2'\nResult  (cost=0.00..0.01)",
        ),
        (
            3,
            "LOG:  duration: 1 ms  plan:\nQuery Text: SELECT inner_one\nResult  (cost=0.00..0.01)",
        ),
        (3, "CONTEXT:  SQL function \"f\""),
    ]);
    assert_eq!(
        found(&*log),
        [
            "SELECT a FROM t [] [] 1 Some(4.0)",
            "SELECT b\nFROM t WHERE c = $1 [\"2\"] [] 1 Some(1.0)"
        ]
    );
    assert_eq!(try_read(log).unwrap().logged_ms, Some(10.0));
}

#[test]
fn bound_calls_of_set_config_are_followed_until_the_transaction_or_the_session_ends() {
    let log = stderr(&[
        (1, "LOG:  statement: BEGIN"),
        (
            1,
            "LOG:  execute 1: select set_config('search_path', $1, true), set_config($2, $3::text, true) AS x, set_config('role', $4, $5)",
        ),
        (
            1,
            r#"DETAIL:  parameters: $1 = '"$user", "a,B", V1', $2 = 'request.org', $3 = 'it''s \', $4 = 'web', $5 = 'f'"#,
        ),
        (1, "LOG:  statement: SELECT a; COMMIT; SELECT b"),
        (1, "LOG:  connection authorized: user=u"),
        (1, "LOG:  statement: SELECT c"),
    ]);
    assert_eq!(
        found(log),
        [
            r#"SELECT a [] ["role" = 'web'; "request.org" = E'it''s \\'; "search_path" = '$user', 'a,B', 'v1'] 1 None"#,
            r#"SELECT b [] ["role" = 'web'] 1 None"#,
            "SELECT c [] [] 1 None",
        ]
    );
}

#[test]
fn silent_sessions_and_cheap_statements_are_forgotten_and_the_others_stay() {
    let mut log = stderr(&[
        (1, "LOG:  statement: SET app.a = 1"),
        (2, "LOG:  duration: 900 ms  statement: SELECT slow"),
    ]);
    for pid in 10..120_000 {
        let cheap = format!("LOG:  duration: 0.1 ms  statement: SELECT c{}", pid / 4);
        log += &stderr(&[(
            pid,
            if pid % 4 == 0 {
                &cheap
            } else {
                "LOG:  statement: SET app.b = 2"
            },
        )]);
        if pid % 1000 == 0 {
            log += &stderr(&[(1, "LOG:  duration: 5 ms  statement: SELECT kept")]);
        }
    }
    let workload = try_read(log).unwrap();
    let kept = workload
        .queries
        .iter()
        .find(|query| query.sql == "SELECT kept")
        .unwrap();
    assert_eq!(
        (
            &*workload.queries[0].sql,
            kept.occurrences,
            kept.settings.len()
        ),
        ("SELECT slow", 119, 1)
    );
    assert!(workload.queries.len() <= 10_000);
    let reasons = format!("{:?}", workload.skipped);
    assert!(
        reasons.contains("long been silent") && reasons.contains("took little time"),
        "{reasons}"
    );
}

proptest! {
    #[test]
    fn no_line_and_no_prefix_panics(
        setting in "(%[-0-9]{0,2}[a-zQP%]?|[ :@é]){0,8}",
        text in r#"(2026-01-01 00:00:00.000 UTC ?| \[7\] |LOG:  |DETAIL:  |duration: 1 ms  |plan:\n\tQuery Text: |  \(cost=|execute |statement: |select set_config\(|parameters: |\$[01]|[\n\t,'" =:)é{0]){0,30}"#,
    ) {
        Prefix::parse(&setting).fields(text.as_bytes());
        let _ = try_read(format!("{TIME} [7] u@app LOG:  {text}"));
        let _ = try_read(text);
    }
}
