//! All scripts and log lines here are synthetic.

use proptest::prelude::*;
use serde_json::json;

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

proptest! {
    #[test]
    fn no_script_panics(script in r#"(SET |copy from stdin|create |[;'"$\\\n.(/*eé1-]|\u{feff}){0,30}"#) {
        for (line, piece) in split::split(&script) {
            prop_assert!(line <= script.lines().count());
            if let Piece::Statement(sql) = piece {
                let _ = Settings::default().take(&sql, &[]);
                prop_assert_eq!(tokens::replace_parameters(&sql, |_| None), sql);
            }
        }
    }
}
