//! Each slow statement is told what would help it. All data is synthetic.

use cvmtune_testkit::skip_even_in_ci;

use super::stage::{Stage, pairs};
use crate::planner::session::Session;

const NOTES: &str = r#"
    CREATE TABLE note AS SELECT g AS id, g % 2000 AS "By Whom", (g % 3000)::varchar AS code, date '2020-01-01' + g / 50 AS day,
        md5(g::text) AS body FROM generate_series(1, 60000) g;
    CREATE INDEX note_id ON note (id);
    CREATE TABLE reader AS SELECT g * 2 AS note, g % 500 AS who FROM generate_series(1, 30000) g;
    ANALYZE note, reader"#;

fn start() -> Option<(Stage, Session)> {
    let stage = Stage::start()?;
    stage.cluster.psql(NOTES);
    let client = stage.session();
    Some((stage, client))
}

#[track_caller]
fn assert_findings(stage: &Stage, client: &mut Session, cases: &[(&str, &str)]) {
    let mut wrong = Vec::new();
    for (sql, words) in cases {
        let (verdict, finding) = (stage.judge(client, sql), stage.read("finding", ""));
        let is_right = finding.contains(words) && !finding.contains("secret");
        wrong.extend((!is_right).then(|| format!("{sql}: {verdict}: {finding}")));
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn a_missing_index_is_named_and_one_that_exists_is_not() {
    let Some((stage, mut client)) = start() else {
        return;
    };
    let by_code = "SELECT * FROM note WHERE code = 'secret'";
    assert_findings(
        &stage,
        &mut client,
        &[
            (
                by_code,
                "Of the Seq Scan on note it uses 0 of 60000 rows. An index may help: CREATE INDEX CONCURRENTLY ON public.note (code);",
            ),
            (
                "SELECT * FROM note WHERE body ILIKE '%secret%' AND day > '2023-04-01'",
                "ON public.note (day);",
            ),
            (
                r#"SELECT * FROM note WHERE "By Whom" = 7 ORDER BY day DESC LIMIT 5"#,
                r#"ON public.note ("By Whom", day);"#,
            ),
            (
                "SELECT * FROM note WHERE lower(code) = 'secret'",
                "ON public.note (lower(code));",
            ),
            (
                "SELECT who FROM note JOIN reader ON reader.note = id WHERE id < 9",
                "ON public.reader (note);",
            ),
            (
                "SELECT who FROM note LEFT JOIN reader ON reader.note = id ORDER BY day DESC LIMIT 5",
                "ON public.note (day);",
            ),
            (
                "SELECT id FROM note WHERE upper(body) LIKE '%secret%' OR code LIKE '%secret%'",
                "gin_trgm_ops",
            ),
            (
                "SELECT * FROM note WHERE id = 7.0",
                "The index public.note_id cannot be used, as the statement casts id to numeric",
            ),
            (
                "SELECT * FROM note WHERE code = 'secret' AND random() < 2",
                "ON public.note (code);",
            ),
            (
                "DELETE FROM note WHERE code = 'secret'",
                "ON public.note (code);",
            ),
            (
                "SELECT max(body) FROM note",
                "The Seq Scan on note handles the most rows, 60000.",
            ),
        ],
    );
    client.run("ALTER TABLE reader ADD extra json DEFAULT '{\"a\": 1}'; ANALYZE reader");
    assert_findings(
        &stage,
        &mut client,
        &[
            (
                "SELECT * FROM reader WHERE extra IS NULL",
                "An index on extra may help",
            ),
            (
                "SELECT who FROM reader WHERE extra ->> 'a' = '1' AND who >= 0",
                "on the expression that it computes from extra",
            ),
        ],
    );
    client.error("CREATE UNIQUE INDEX CONCURRENTLY ON note (code)");
    assert_findings(
        &stage,
        &mut client,
        &[(
            by_code,
            "is invalid: REINDEX INDEX CONCURRENTLY public.note_code_idx;",
        )],
    );
}

#[test]
fn hypopg_checks_an_index_and_none_is_made() {
    let Some((stage, mut client)) = start() else {
        return;
    };
    if client.text("SELECT count(*) FROM pg_available_extensions WHERE name = 'hypopg'") == "0" {
        return skip_even_in_ci("the check of an index", "this PostgreSQL lacks HypoPG");
    }
    client.run(
        "CREATE SCHEMA \"Tools\"; CREATE EXTENSION hypopg SCHEMA \"Tools\"; CREATE ROLE app;
                GRANT ALL ON note TO app; GRANT USAGE ON SCHEMA \"Tools\" TO app; SET ROLE app",
    );
    let checked = "(code); HypoPG finds that the planner would use it. As an estimate from the costs, that saves 9";
    assert_findings(
        &stage,
        &mut client,
        &[
            ("SELECT * FROM note WHERE code = 'secret'", checked),
            (
                "UPDATE note SET body = random() WHERE code = 'secret'",
                checked,
            ),
            (
                "SELECT * FROM note WHERE day > '2000-01-01' AND body ~ 'secret'",
                "would not use an index on (day).",
            ),
        ],
    );
    assert_eq!(
        client.text("SELECT count(*) FROM pg_indexes WHERE tablename = 'note'"),
        "1"
    );
}

#[test]
fn statistics_and_rewrites_are_named() {
    let Some((stage, mut client)) = start() else {
        return;
    };
    client.run("SET work_mem = '64kB'");
    assert_findings(
        &stage,
        &mut client,
        &[
            (
                &pairs("visit", "7"),
                "CREATE STATISTICS stat_visit_a_b_c ON a, b, c FROM public.visit; ANALYZE public.visit;",
            ),
            (
                "SELECT id FROM note WHERE id < 9 AND id NOT IN (SELECT note FROM reader)",
                "Write it as NOT EXISTS",
            ),
            (
                "SELECT n.id FROM note n LEFT JOIN reader r ON r.note = n.id WHERE r.who = 7 OR n.code = 'secret'",
                "An OR over n and r can use no index",
            ),
        ],
    );
    client.run("INSERT INTO visit SELECT -g, 77, 77, 77 FROM generate_series(1, 1500) g; SELECT pg_stat_force_next_flush()");
    client.run("RESET work_mem");
    assert_findings(
        &stage,
        &mut client,
        &[(
            "DELETE FROM visit v WHERE a = 77 AND NOT EXISTS (SELECT FROM visit w WHERE w.a = v.a AND w.id = v.id)",
            "The statistics look stale or missing: ANALYZE public.visit;",
        )],
    );
}

/// Tenants that share the role would see each other's counts.
#[test]
fn under_row_security_a_policy_s_function_is_named_and_no_count_is() {
    let Some((stage, mut client)) = start() else {
        return;
    };
    client.run(
        "CREATE FUNCTION me() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 7; END';
         CREATE ROLE tenant; GRANT SELECT ON reader TO tenant;
         ALTER TABLE reader ENABLE ROW LEVEL SECURITY; CREATE POLICY mine ON reader USING (who = me());
         SET ROLE tenant",
    );
    assert_findings(
        &stage,
        &mut client,
        &[(
            "TABLE reader",
            "The policy mine on reader calls me() for each row.",
        )],
    );
    let finding = stage.read("finding", "");
    assert!(
        finding.contains("ON public.reader (who)") && !finding.contains(char::is_numeric),
        "{finding}"
    );
}

#[test]
fn a_statement_that_is_slow_only_to_plan_is_listed() {
    let Some((stage, mut client)) = start() else {
        return;
    };
    client.run(
        "SET max_parallel_workers_per_gather = 0;
         CREATE TABLE gauge (day date, level int) PARTITION BY RANGE (day); CREATE INDEX ON gauge (level);
         DO $$ BEGIN FOR n IN 0..400 LOOP
             EXECUTE format('CREATE TABLE gauge_%s PARTITION OF gauge FOR VALUES FROM (%L) TO (%L)', n, current_date - n, current_date - n + 1);
         END LOOP; END $$",
    );
    let sql = "SELECT count(*) FROM gauge WHERE day > current_date - 2";
    assert_findings(
        &stage,
        &mut client,
        &[(sql, "Send the bound as a constant or a parameter.")],
    );
    assert!(
        stage
            .expect("gauge", "stock")
            .contains("most of its time is planning")
    );
}
