//! All scripts and log lines here are synthetic.

use std::io::Read;

use proptest::prelude::*;
use serde_json::json;

use super::settings::Settings;
use super::split::Piece;
use super::*;

fn read_files(files: &[(&str, &[u8])]) -> Result<Workload> {
    let folder = tempfile::tempdir().unwrap();
    for (name, bytes) in files {
        std::fs::write(folder.path().join(name), bytes).unwrap();
    }
    let filter = LogFilter {
        database: "app".into(),
        constants_per_statement: 3,
        servers_line_prefix: String::new(),
        line_prefix: None,
    };
    read(&[folder.path().into()], &filter)
}

fn script(sql: &str) -> Workload {
    read_files(&[("a.sql", sql.as_bytes())]).unwrap()
}

fn log(entries: impl IntoIterator<Item = serde_json::Value>) -> Workload {
    let lines: String = entries
        .into_iter()
        .map(|entry| format!("{entry}\n"))
        .collect();
    read_files(&[("log.json", lines.as_bytes())]).unwrap()
}

fn texts(workload: &Workload) -> Vec<&str> {
    workload.queries.iter().map(|query| &*query.sql).collect()
}

fn settings(workload: &Workload) -> Vec<String> {
    workload
        .queries
        .iter()
        .map(|query| query.settings.join("; "))
        .collect()
}

fn skipped_names(workload: &Workload) -> Vec<&str> {
    workload
        .skipped
        .iter()
        .map(|skipped| &*skipped.name)
        .collect()
}

#[test]
fn only_a_bare_semicolon_ends_a_statement() {
    let statements = [
        "SELECT ';', 'it''s;', 'a\\'",
        "select E'\\';', \"a;\"\"b\"",
        "SELECT $$;$$, $x$ $$; $x$, a$b$c",
        "SELECT /* a; /* nested; */ still; */ 1 -- no;\n + 2",
        "(SELECT a @@@ b FROM SYNTAX OF NEXT YEAR)",
    ];
    let clean = format!("-- it's first\n{} -- last", statements.join(";\n\n;"));
    let workload = script(&clean);
    assert_eq!(texts(&workload), statements);
    assert_eq!(workload.queries[1].name, "a.sql:4");
    assert_eq!(
        script(&format!("\u{feff}{}", clean.replace('\n', "\r\n"))),
        workload
    );
}

#[test]
fn what_is_not_a_query_is_left_out_by_name() {
    let workload = script(
        "\\connect 'password=secret\nCOMMIT;\nSET TRANSACTION READ WRITE;\nDELETE FROM t;
         COPY t FROM stdin;\nit's; SELECT 0;\n\\.
         CREATE FUNCTION f() RETURNS int BEGIN ATOMIC SELECT CASE WHEN true THEN 0 END; SELECT 0; END;
         SELECT \"set_config\" (a, b, c);\nSET cvmtune.mode = always;\nSELECT 1 \\gset\nSELECT 2;\n/* open; SELECT 3;",
    );
    assert_eq!(texts(&workload), ["SELECT 1", "SELECT 2"]);
    let lines = [1, 2, 3, 4, 5, 8, 9, 10, 13].map(|line| format!("a.sql:{line}"));
    assert_eq!(skipped_names(&workload), lines);
    assert!(!format!("{workload:?}").contains("secret"));
}

#[test]
fn a_setting_lasts_as_it_would_in_a_session() {
    let workload = script(
        "SET search_path = a; set SCHEMA 'b'; SET LOCAL work_mem TO '1GB'; SELECT 1; COMMIT;
         SET app.tenant = 7; SELECT 2; RESET search_path; SELECT 3; RESET ALL; SELECT 4; SELECT 4",
    );
    assert_eq!(
        settings(&workload),
        [
            "SCHEMA 'b'; work_mem TO '1GB'",
            "app.tenant = 7; SCHEMA 'b'",
            "app.tenant = 7",
            ""
        ]
    );
    assert_eq!(workload.queries[3].occurrences, 2);
    assert_eq!(workload.queries[3].name, "a.sql:2#3");
}

#[test]
fn a_rollback_undoes_a_setting_and_a_plain_set_config_makes_one() {
    let workload = script(
        "SELECT pg_catalog.set_config('app.tenant', '7', FALSE); BEGIN; SET app.tenant = 8; SELECT 1; ROLLBACK;
         SELECT 2; BEGIN; SET app.tenant = 9; SELECT set_config('jit', 'off', true); COMMIT; SELECT 3",
    );
    assert_eq!(
        settings(&workload),
        ["app.tenant = 8", r#""app.tenant" = '7'"#, "app.tenant = 9"]
    );
}

#[test]
fn savepoints_chains_and_long_names_work_as_in_a_session() {
    let workload = script(
        "BEGIN; SET a.b.c = 1; SAVEPOINT s; SET a.b.c = 2; SET LOCAL jit = on; SAVEPOINT t; ROLLBACK TO s; SELECT 1;
         SET a.b.d = 3; RELEASE s; COMMIT AND CHAIN; SET a.b.c = 4; ROLLBACK; SELECT 2",
    );
    assert_eq!(settings(&workload), ["a.b.c = 1", "a.b.c = 1; a.b.d = 3"]);
}

#[test]
fn what_changes_the_queries_after_it_says_so() {
    for (sql, words) in [
        ("SET ROLE app", "connect as that role"),
        ("SET SESSION AUTHORIZATION app", "connect as that role"),
        (
            "SELECT set_config('role', 'app', true)",
            "connect as that role",
        ),
        (
            "SELECT set_config('search_path', lower('A'), false)",
            "write it as SET",
        ),
        ("CREATE TABLE t (a int; SELECT 2", "the rest of the file"),
        ("SELECT\u{a0}2", "no-break"),
    ] {
        let workload = script(&format!("SELECT 1; {sql}"));
        assert_eq!(texts(&workload), ["SELECT 1"]);
        assert!(workload.skipped[0].reason.contains(words), "{workload:?}");
    }
}

#[test]
fn a_log_gives_statements_with_their_parameters() {
    let sql = "SELECT $1, $2";
    let workload = log([
        json!({"message": "statement: SET search_path = s; SELECT 1", "session_id": "one"}),
        json!({"message": "duration: 0.1 ms  statement: SELECT 2;", "dbname": "app"}),
        json!({"message": format!("duration: 0.1 ms  bind S_1: {sql}"), "detail": "parameters: $1 = 'b', $2 = 'b'"}),
        json!({"message": format!("execute <unnamed>: {sql}"), "detail": "parameters: $1 = 'it''s, $2 = \\', $2 = NULL"}),
        json!({"message": format!("duration: 2 ms  execute S_1/C_2: {sql}"), "detail": "Parameters: $1 = 'it''s, $2 = \\', $2 = NULL", "query_id": -7}),
        json!({"message": format!("execute fetch from S_1/C_2: {sql}")}),
        json!({"message": format!("execute S_1: {sql}")}),
        json!({"message": "statement: SELECT 3", "dbname": "other"}),
        json!({"message": "statement: SELECT 4", "error_severity": "WARNING"}),
        json!("damaged"),
    ]);
    assert_eq!(texts(&workload), ["SELECT 1", "SELECT 2", sql]);
    let [first, second, bound] = &workload.queries[..] else {
        unreachable!()
    };
    assert_eq!((first.settings.len(), second.settings.len()), (1, 0));
    assert_eq!(bound.values, [Some("it's, $2 = \\".into()), None]);
    assert_eq!((bound.occurrences, bound.logged_query_id), (2, Some(-7)));
    assert_eq!(
        bound.with_values_inlined().sql,
        r"SELECT (E'it''s, $2 = \\'), (NULL)"
    );
    assert_eq!(
        skipped_names(&workload),
        ["log.json:7", "log.json:8", "log.json:10"]
    );
}

#[test]
fn a_long_log_is_sampled_and_every_line_accounted_for() {
    let workload = log((0..20_000)
        .map(|at| json!({"message": format!("statement: SELECT a FROM t WHERE b = {}", at / 2)})));
    let kept: Vec<_> = workload
        .queries
        .iter()
        .map(|query| query.occurrences)
        .collect();
    assert_eq!((kept.len(), workload.skipped.len()), (3, 1));
    assert_eq!(
        workload.skipped[0].occurrences + kept.iter().sum::<u64>(),
        20_000
    );
}

#[test]
fn a_bad_file_costs_only_itself() {
    let workload = read_files(&[
        ("a.SQL", b"SELECT 1"),
        ("b.sql", b"SELECT 'caf\xE9'"),
        ("c.txt", b""),
        ("rotated.log", b""),
    ])
    .unwrap();
    assert_eq!(workload.queries[0].name, "a.SQL");
    assert_eq!(skipped_names(&workload), ["b.sql", "c.txt"]);
    assert!(workload.skipped[0].reason.contains("save it as UTF-8"));
}

#[test]
fn too_much_and_nothing_are_refused() {
    let many: String = (0..10_001).map(|at| format!("SELECT {at};")).collect();
    let refusal = |sql: &str| {
        read_files(&[("a.sql", sql.as_bytes())])
            .unwrap_err()
            .to_string()
    };
    assert!(refusal(&many).contains("limit is 10000"));
    assert!(refusal("DROP TABLE t").contains("a.sql: DROP writes"));
}

#[test]
fn a_statement_over_the_limit_costs_only_itself() {
    let long = format!("SELECT '{}'", "x".repeat(split::STATEMENT_LIMIT_BYTES));
    let entry = |sql: &str| json!({"message": format!("statement: {sql}")});
    let bound = json!({"message": "execute a: SELECT $1", "detail": long.replace("SELECT", "parameters: $1 =")});
    for workload in [
        script(&format!("{long}; SELECT 1")),
        log([entry(&long), bound, entry("SELECT 1")]),
    ] {
        assert_eq!(texts(&workload), ["SELECT 1"]);
        assert_eq!(
            Vec::from_iter(workload.skipped.iter().map(|it| &*it.reason)),
            [split::TOO_LONG]
        );
    }
}

/// Reads one file that is given by its name, and gzips it if the name says so.
fn read_named(name: &str, bytes: &[u8]) -> Result<Workload> {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut packed) = (folder.path().join(name), Vec::new());
    let mut gzip = flate2::read::GzEncoder::new(bytes, Default::default());
    gzip.read_to_end(&mut packed).unwrap();
    std::fs::write(
        &path,
        if name.ends_with(".gz") {
            &packed
        } else {
            bytes
        },
    )
    .unwrap();
    let filter = LogFilter {
        database: "app".into(),
        constants_per_statement: 3,
        servers_line_prefix: "[%p] ".into(),
        line_prefix: None,
    };
    read(&[path], &filter)
}

fn utf_16(text: &str) -> Vec<u8> {
    let marked = format!("\u{feff}{text}");
    marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn no_log_is_taken_for_the_users_own_sql() {
    let entry = "[7] LOG:  statement: BEGIN; SELECT 1; COMMIT;\n";
    let others = "Jan 05 10:00:00 db1 systemd[1]: Started.\n".repeat(7000);
    let logs = [
        entry.into(),
        entry.replace("  ", " "),
        format!("{others}{entry}"),
        format!("{}{entry}", "\tSELECT 2;\n".repeat(30_000)),
        format!("\tSELECT 2; /*\n{entry}"),
        "SELECT 2;\n{\"message\":\"statement: \\\"; SELECT 1; --\"}\n".into(),
        "SELECT 2;\n2026-01-01 00:00:00.000 UTC,u,app,7,,6a.7,1,,,,0,LOG\n".into(),
    ];
    for log in &logs {
        for name in ["syslog", "syslog.2.gz", "a.sql", "a.sql.gz", "a.log.gz"] {
            for bytes in [log.clone().into(), utf_16(log)] {
                let queries = read_named(name, &bytes).map_or(vec![], |it| it.queries);
                assert!(
                    queries.iter().all(|it| it.origin != Origin::Own),
                    "{name} {log:.99}"
                );
            }
        }
    }
    for (name, bytes, cause) in [
        ("a.sql", entry.into(), "end its name in .log"),
        ("a", utf_16(entry), "iconv"),
        ("a", logs[1].clone().into(), "one blank"),
        ("a", logs[2].clone().into(), "first 256 KiB"),
        (
            "a",
            b"rest of it; SELECT 1;".into(),
            "does not begin as SQL",
        ),
        ("a.log.gz", b"SELECT 1".into(), "format is unknown"),
    ] {
        let error = format!("{:#}", read_named(name, &bytes).unwrap_err());
        assert!(error.contains(cause), "{error}");
    }
    let cut = read_named("a", format!("SELECT 2; SELECT '\n{entry}").as_bytes());
    assert_eq!(texts(&cut.unwrap()), ["SELECT 1"]);
}

#[test]
fn the_users_own_sql_may_quote_a_log() {
    for sql in [
        "-- gave ERROR:  division by zero\nSELECT 1;",
        "/*\n[7] LOG:  statement: SELECT 2;\n*/ SELECT 1",
        "\tSELECT a[LOG: 2], LOG::int\nWHERE b = 'ERROR:  x' OR c = '\n{\"a\": 1}'",
        "\\echo ERROR:  it's late\nSELECT 1",
    ] {
        for name in ["a", "a.gz", "a.sql", "a.sql.gz"] {
            let queries = read_named(name, sql.as_bytes()).unwrap().queries;
            assert_eq!(
                (queries.len(), &queries[0].origin),
                (1, &Origin::Own),
                "{sql}"
            );
        }
        read_named("a.txt", &utf_16(sql)).unwrap();
    }
}

#[test]
fn large_settings_are_not_copied_without_a_limit() {
    let set = format!("SET a.b = '{}';", "x".repeat(900_000));
    let queries = String::from_iter((0..30).map(|at| format!("SELECT {at};")));
    let error = read_named("a.sql", (set + &queries).as_bytes()).unwrap_err();
    assert!(error.to_string().contains("16 MiB of settings"), "{error}");
}

proptest! {
    #[test]
    fn no_script_panics(script in r#"(SET |copy from stdin|create |[;'"$\\\n.(/*eé1-]|\u{feff}){0,30}"#) {
        evidence::line_of_an_entry(&script, false);
        for (line, piece) in split::split(&script) {
            prop_assert!(line <= script.lines().count());
            if let Piece::Statement(sql) = piece {
                let _ = Settings::default().take(&sql, &[]);
                prop_assert_eq!(tokens::replace_parameters(&sql, |_| None), sql);
            }
        }
    }
}
