//! A real server's own logs, in each format that it writes.

use std::fs::File;
use std::process::Command;

use cvmtune_testkit::{Cluster, PATIENCE, skip_even_in_ci, wait_for};
use cvmtune_workload::evaluate::Evaluation;
use cvmtune_workload::sources::{self, LogFilter, Query, Workload};
use postgres::types::Type;

use crate::support::Place;

const PREFIX: &str = "%m [%p] %q%u@%d %a %Q ";
const LOGS: [&str; 3] = ["log", "log.csv", "log.json"];

/// It logs nothing until a session asks for that.
pub fn logging_server() -> Place {
    let settings = [
        ("logging_collector", "on"),
        ("log_destination", "stderr, csvlog, jsonlog"),
        ("log_filename", "log"),
        ("log_line_prefix", PREFIX),
        ("compute_query_id", "on"),
    ];
    Place::start(
        settings
            .iter()
            .fold(Cluster::builder(), |builder, (name, value)| {
                builder.setting(name, value)
            }),
    )
}

pub fn logged_session(place: &Place) -> postgres::Client {
    let dsn = format!(
        "{} application_name='my app' options='-c log_min_duration_statement=0'",
        place.cluster.dsn()
    );
    postgres::Client::connect(&dsn, postgres::NoTls).unwrap()
}

/// Waits until the collector has written all that came before, in every format.
pub fn flush_logs(place: &Place) {
    place.cluster.psql("DO 'BEGIN RAISE LOG ''the end''; END'");
    let is_written = |name: &&str| place.read(&format!("data/log/{name}")).contains("the end");
    wait_for("the logs", PATIENCE, || {
        LOGS.iter().all(is_written).then_some(())
    });
}

/// Only the names, which hold the file and the line, may differ between formats.
fn read(place: &Place, name: &str) -> Workload {
    let filter = LogFilter {
        database: "postgres".into(),
        constants_per_statement: 5,
        servers_line_prefix: PREFIX.into(),
        line_prefix: None,
    };
    let mut workload = sources::read(&[place.path(&format!("data/log/{name}"))], &filter).unwrap();
    workload
        .queries
        .iter_mut()
        .for_each(|query| query.name.clear());
    workload
        .skipped
        .iter_mut()
        .for_each(|skipped| skipped.name.clear());
    workload
}

fn rows(evaluation: &Evaluation) -> Vec<u64> {
    assert_eq!(evaluation.failed, []);
    evaluation
        .queries
        .iter()
        .flat_map(|query| query.row_count)
        .collect()
}

#[test]
fn the_same_traffic_gives_the_same_queries_in_each_format() {
    let place = logging_server();
    let mut application = logged_session(&place);
    application
        .batch_execute(
            "CREATE SCHEMA app; CREATE VIEW app.seen AS TABLE few; SET search_path = app",
        )
        .unwrap();
    let sql = "SELECT id FROM seen\n\tWHERE id < $1 -- \"LOG:  é\"\r\n AND $2 <> '' AND $3 IS NULL";
    let statement = application
        .prepare_typed(sql, &[Type::INT4, Type::TEXT, Type::TEXT])
        .unwrap();
    for below in [4, 4, 8] {
        application
            .query(&statement, &[&below, &"it's,\n$3 = \\", &None::<&str>])
            .unwrap();
    }
    application.batch_execute("SELECT 1 / 0").unwrap_err();
    application
        .query("SELECT id FROM seen WHERE id < $1", &[&3])
        .unwrap();
    flush_logs(&place);

    let [stderr, csvlog, jsonlog] = LOGS.map(|name| read(&place, name));
    assert_eq!(stderr, jsonlog);
    assert_eq!(csvlog, jsonlog);
    let Query {
        sql: found,
        values,
        statement,
        logged_query_id,
        ..
    } = &jsonlog.queries[0];
    assert_eq!(
        (found.as_str(), values[1].as_deref()),
        (sql, Some("it's,\n$3 = \\"))
    );
    assert!(logged_query_id.is_some() && statement.as_ref().is_some_and(|it| it.calls == 3));

    let gzipped = File::create(place.path("log.gz")).unwrap();
    assert!(
        Command::new("gzip")
            .arg("--stdout")
            .arg(place.path("data/log/log"))
            .stdout(gzipped)
            .status()
            .unwrap()
            .success()
    );
    let mut command = place.command("replayer", "evaluate - --runs 1 --arms pgtune --json");
    let output = command
        .stdin(File::open(place.path("log.gz")).unwrap())
        .output()
        .unwrap();
    let evaluation: Evaluation = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(rows(&evaluation), [3, 7, 2]);
    assert_eq!(evaluation.queries[2].query.values, [Some("3".into())]);

    let complaint = place
        .run("evaluate log.gz --log-line-prefix [%p]")
        .unwrap_err();
    assert!(
        complaint.contains("log_line_prefix = '[%p]'"),
        "{complaint}"
    );
    place.write("access.log", "10.0.0.1 - - GET /\n");
    assert!(
        place
            .run("evaluate access.log")
            .unwrap_err()
            .contains("its format is unknown")
    );
}

#[test]
fn auto_explains_entries_serve_alone_and_are_not_counted_twice() {
    let place = logging_server();
    let mut application = place.cluster.connect();
    if let Err(error) =
        application.batch_execute("LOAD 'auto_explain'; SET auto_explain.log_min_duration = 0")
    {
        return skip_even_in_ci("auto_explains_entries", &format!("{error:?}"));
    }
    for format in ["text", "json"] {
        application
            .batch_execute(&format!("SET auto_explain.log_format = {format}"))
            .unwrap();
        application
            .batch_execute("SELECT id\nFROM few WHERE id < 3;")
            .unwrap();
    }
    application
        .batch_execute("SET log_min_duration_statement = 0")
        .unwrap();
    application.batch_execute("SELECT kind FROM few").unwrap();
    flush_logs(&place);
    for name in LOGS {
        let queries = read(&place, name).queries;
        let found = Vec::from_iter(queries.iter().map(|it| (it.sql.as_str(), it.occurrences)));
        assert_eq!(
            found,
            [
                ("SELECT id\nFROM few WHERE id < 3", 2),
                ("SELECT kind FROM few", 1)
            ],
            "{name}"
        );
    }
}

#[test]
fn a_request_as_postgrest_sends_it_sees_its_own_rows() {
    let place = logging_server();
    place.cluster.psql(
        "CREATE ROLE web ROLE replayer; CREATE SCHEMA v1; CREATE TABLE v1.memo AS SELECT g AS id, g % 10 AS org FROM generate_series(1, 100) g;
         GRANT USAGE ON SCHEMA v1 TO web; GRANT SELECT ON v1.memo TO web; ALTER TABLE v1.memo ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON v1.memo USING (org <= current_setting('request.org')::int)",
    );
    let mut application = logged_session(&place);
    for org in ["0", "2"] {
        let mut request = application.transaction().unwrap();
        let sql = "select set_config('search_path', $1, true), set_config('role', $2, true), set_config('request.org', $3, true)";
        request
            .query(sql, &[&"\"v1\", \"public\"", &"web", &org])
            .unwrap();
        request.query("SELECT id FROM memo", &[]).unwrap();
        request.commit().unwrap();
    }
    application.query("SELECT id FROM v1.memo", &[]).unwrap();
    flush_logs(&place);
    assert_eq!(
        rows(&place.replay_json("evaluate data/log/log --runs 1 --arms pgtune")),
        [10, 30, 100]
    );

    // The connected role meets no policy, but the logged role does.
    place.cluster.psql("CREATE FUNCTION act() RETURNS bool LANGUAGE sql AS 'SELECT true'; ALTER POLICY own ON v1.memo USING (act())");
    let evaluation: Evaluation = place.replay_json("evaluate data/log/log --runs 1 --arms pgtune");
    assert_eq!(rows(&evaluation), [100]);
    assert!(
        evaluation
            .skipped
            .iter()
            .any(|it| it.reason.contains("public.act()"))
    );
}

#[test]
fn a_parameter_keeps_the_meaning_that_its_own_type_gave_it() {
    let place = logging_server();
    let cases = [
        ("g < $1", "2.5::numeric"),
        ("g = $1", "5000000000::int8"),
        ("g <= $1 + $2", "2::int4;3::int4"),
        ("g <= $1 + $2 AND g::text <> $3", "2::int4;3::int4;4::text"),
        ("g IN (SELECT unnest($1))", "{1,2,3}::int4[]"),
        ("g = ANY ($1)", "{1,2.5}::numeric[]"),
        (
            "date '2000-01-01' + g < $1",
            "2000-01-03 12:00:00::timestamp",
        ),
        (
            "timestamp '2000-01-01' + g * interval '1 h' < $1 AND $2 IS NOT NULL",
            "2000-01-01 05:30:00+02::timestamptz;x::text",
        ),
        ("g::text < $1", "10::text"),
    ];
    let (mut log, mut expected) = (String::new(), Vec::new());
    for (condition, parameters) in cases {
        let sql = format!("SELECT g FROM generate_series(0, 9) g WHERE {condition}");
        let (values, types): (Vec<_>, Vec<_>) = parameters
            .split(';')
            .filter_map(|it| it.split_once("::"))
            .unzip();
        let values = Vec::from_iter(values.iter().map(|value| format!("'{value}'")));
        let run = format!(
            "PREPARE p ({}) AS {sql}; EXECUTE p ({})",
            types.join(", "),
            values.join(", ")
        );
        expected.push(place.cluster.psql(&run).lines().count() as u64);
        let list = Vec::from_iter(
            (1..)
                .zip(values)
                .map(|(number, value)| format!("${number} = {value}")),
        );
        let detail = format!("parameters: {}", list.join(", "));
        log += &format!(
            "{}\n",
            serde_json::json!({"message": format!("execute <unnamed>: {sql}"), "detail": detail})
        );
    }
    place.write("synthetic.json", &log);
    assert_eq!(
        rows(&place.replay_json("evaluate synthetic.json --runs 1 --arms pgtune")),
        expected
    );
}

#[test]
fn a_huge_synthetic_input_is_refused_within_ten_times_its_size() {
    const BYTES: usize = 14_000_000;
    let place = Place::without_extension();
    let list = format!("SELECT 1 WHERE 1 IN ({}1);\n", "1,".repeat(BYTES / 2));
    place.write("list.sql", &list);
    place.write("list.log", &format!("[7]LOG:  statement: {list}"));
    for name in ["list.sql", "list.log"] {
        let cvmtune = place.command(
            "postgres",
            &format!("evaluate {name} --log-line-prefix [%p]"),
        );
        let mut capped = Command::new("prlimit");
        capped
            .arg(format!("--data={}", 10 * BYTES))
            .arg(cvmtune.get_program());
        let output = capped
            .args(cvmtune.get_args())
            .current_dir(place.path(""))
            .output()
            .unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(complaint.contains("limit of 1 MiB"), "{output:?}");
    }
}
