//! A statement from a log or a sample never runs with more rights than it had.

use cvmtune_testkit::{PATIENCE, skip_even_in_ci, wait_for};
use cvmtune_workload::evaluate::Evaluation;
use cvmtune_workload::tune::Tuning;
use postgres::{Client, NoTls};
use serde_json::json;

use crate::logs::{flush_logs, logging_server};
use crate::support::Place;

const QUICKLY: &str = "--runs 1 --arms pgtune";
/// `climb` hides from the search for volatile functions, and planning alone calls it. It goes back
/// to the login, and runs a program if it may. The log then has each role that it has been.
const STRANGER: &str = "
    CREATE ROLE app LOGIN; CREATE SCHEMA app AUTHORIZATION app; GRANT SELECT ON few TO app;
    SET ROLE app;
    CREATE FUNCTION app.escape() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
        RAISE LOG 'begins as %', current_user;
        RESET SESSION AUTHORIZATION; RESET ROLE;
        COPY (SELECT) TO PROGRAM 'cat > escaped';
    EXCEPTION WHEN insufficient_privilege THEN NULL; END $$;
    CREATE FUNCTION app.climb() RETURNS int IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN EXECUTE 'SELECT app.esc' || 'ape()'; RETURN 1; END $$";
const CLIMB: &str = "SELECT app.climb()";

fn with_a_stranger(place: Place) -> Place {
    place.cluster.psql(STRANGER);
    place
}

fn has_escaped(place: &Place) -> bool {
    place.path("data/escaped").exists()
}

fn connect(place: &Place, user: &str) -> Client {
    Client::connect(&format!("{} user={user}", place.cluster.dsn()), NoTls).unwrap()
}

/// Writes a synthetic log in which every role has the same session id. An empty role is left out.
fn write_log(place: &Place, entries: &[(&str, &str)]) {
    let line = |&(user, sql): &(&str, &str)| {
        let (user, message) = (
            Some(user).filter(|it| !it.is_empty()),
            format!("duration: 2 ms  statement: {sql}"),
        );
        format!("{}\n", json!({"user": user, "message": message}))
    };
    place.write("log.json", &String::from_iter(entries.iter().map(line)));
}

#[track_caller]
fn evaluate(place: &Place, user: &str, arguments: &str) -> Evaluation {
    place.json_as(user, &format!("evaluate {arguments} {QUICKLY}"))
}

#[track_caller]
fn refusal(place: &Place, user: &str, arguments: &str) -> String {
    let refusal = place.run_as(user, arguments).unwrap_err();
    assert!(refusal.contains("no statement may run"), "{refusal}");
    refusal
}

/// Runs the SQL that a refusal prints, and then evaluates with the DSN that it prints.
fn follow_the_fix(place: &Place, refusal: &str, arguments: &str) -> Evaluation {
    let (_, fix) = refusal.split_once("login with: ").expect(refusal);
    let (sql, rest) = fix.split_once(" Give it").unwrap();
    place.cluster.psql(sql);
    let dsn = rest.lines().next().unwrap().split_once("pass ").unwrap().1;
    let line = format!("\"$0\" evaluate {arguments} {QUICKLY} --json --config config.toml {dsn}");
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", &line, env!("CARGO_BIN_EXE_cvmtune")]);
    let output = shell.current_dir(place.path("")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn rows(evaluation: &Evaluation) -> Vec<u64> {
    assert_eq!(evaluation.failed, []);
    Vec::from_iter(evaluation.queries.iter().flat_map(|it| it.row_count))
}

#[test]
fn no_command_plans_a_logged_statement_on_a_superusers_login() {
    let place = with_a_stranger(logging_server());
    place
        .cluster
        .psql("ALTER ROLE app SET log_statement = 'all'");
    connect(&place, "app").batch_execute(CLIMB).unwrap();
    flush_logs(&place);
    for log in ["log", "log.csv", "log.json"] {
        for command in ["evaluate", "tune", "tune --role app", "profile --query"] {
            let refusal = refusal(&place, "postgres", &format!("{command} data/log/{log}"));
            assert!(refusal.contains("it ran as \"app\""), "{refusal}");
        }
    }
    let switched = "postgres options='-c role=app -c session_authorization=app'";
    let refusal = refusal(&place, switched, "evaluate data/log/log");
    assert_eq!(rows(&follow_the_fix(&place, &refusal, "data/log/log")), [1]);
    assert_eq!(rows(&evaluate(&place, "app", "data/log/log")), [1]);
    assert!(!place.read("data/log/log").contains("begins as app_replay"));
    assert!(!has_escaped(&place));

    // The user's own file is the user's own code, which also shows that the function works.
    place.write("own.sql", CLIMB);
    evaluate(&place, "postgres", "own.sql --role app");
    assert!(has_escaped(&place));
}

#[test]
fn a_login_with_anything_of_its_own_is_refused() {
    let place = with_a_stranger(Place::without_extension());
    write_log(&place, &[("app", CLIMB)]);
    let cases = [
        ("ALTER ROLE me BYPASSRLS", "has BYPASSRLS"),
        ("ALTER ROLE me CREATEROLE", "has CREATEROLE"),
        ("GRANT postgres TO me", "the superuser \"postgres\""),
        ("GRANT pg_execute_server_program TO me", "pg_execute_server"),
        ("GRANT app TO me WITH ADMIN OPTION", "a member of \"app\""),
        ("GRANT SELECT (pad) ON few TO me", "of its own"),
        ("GRANT SET ON PARAMETER log_statement TO me", "of its own"),
        ("CREATE SCHEMA AUTHORIZATION me", "of its own"),
        ("CREATE POLICY own ON few TO me USING (true)", "of its own"),
    ];
    for (more, cause) in cases {
        place
            .cluster
            .psql("CREATE ROLE me LOGIN NOINHERIT IN ROLE app");
        assert_eq!(rows(&evaluate(&place, "me", "log.json")), [1]);
        place.cluster.psql(more);
        let refusal = refusal(&place, "me", "evaluate log.json");
        assert!(refusal.contains(cause), "{refusal}");
        place.cluster.psql("DROP OWNED BY me; DROP ROLE me");
    }
    assert!(!has_escaped(&place));
}

#[test]
fn a_membership_that_allows_no_set_role_is_not_the_members_to_use() {
    let place = with_a_stranger(Place::without_extension());
    if place
        .cluster
        .psql("SHOW server_version_num")
        .starts_with("15")
    {
        return;
    }
    place.cluster.psql(
        "CREATE ROLE wide BYPASSRLS; GRANT wide TO app WITH SET FALSE;
         CREATE ROLE me LOGIN IN ROLE app; CREATE ROLE beside LOGIN IN ROLE app, wide",
    );
    write_log(&place, &[("app", CLIMB)]);
    assert_eq!(rows(&evaluate(&place, "me", "log.json")), [1]);
    assert!(refusal(&place, "beside", "evaluate log.json").contains("a member of \"wide\""));
}

#[test]
fn a_logged_change_of_role_is_no_evidence_and_a_reset_leads_to_the_logs_login() {
    let place = with_a_stranger(Place::without_extension());
    place.cluster.psql(
        "CREATE ROLE dba LOGIN IN ROLE pg_execute_server_program; CREATE ROLE me LOGIN NOINHERIT IN ROLE app;
         GRANT USAGE ON SCHEMA app TO dba; ALTER ROLE app SET app.last = 3",
    );
    for claim in [
        "SET ROLE dba",
        "SET SESSION AUTHORIZATION dba",
        "SELECT set_config('role', 'dba', false)",
    ] {
        write_log(&place, &[("app", claim), ("app", CLIMB)]);
        refusal(&place, "dba", "evaluate log.json");
        refusal(&place, "dba", "evaluate log.json --role dba");
        _ = place.run_as("me", &format!("evaluate log.json {QUICKLY}"));
    }
    assert!(!has_escaped(&place));
    let own = "SELECT id FROM few WHERE id <= current_setting('app.last')::int";
    write_log(&place, &[("app", "SET ROLE NONE"), ("app", own)]);
    assert_eq!(rows(&evaluate(&place, "me", "log.json")), [3]);
}

#[test]
fn the_answer_says_how_much_was_left_out_and_the_fix_quotes_its_names() {
    let place = with_a_stranger(Place::without_extension());
    let odd = format!("It's \"odd\"; {}", "é".repeat(25));
    place
        .cluster
        .psql(&format!("CREATE ROLE \"{}\"", odd.replace('"', "\"\"")));
    let roles = ["app", &odd, &odd, "gone\0", ""];
    write_log(&place, &roles.map(|role| (role, "SELECT 1")));
    let evaluation = evaluate(&place, "app", "log.json --role app");
    assert_eq!(evaluation.answer.unwrap().coverage, Some(0.2));
    let [first, ..] = &evaluation.refused[..] else {
        panic!("nothing is refused")
    };
    assert_eq!((first.calls, evaluation.skipped.len()), (2, 3));
    let printed = place.run_as("app", "evaluate log.json").unwrap();
    for words in [
        "That leaves out 4 calls of 8.00 ms in all",
        "CREATE ROLE",
        "server lacks",
    ] {
        let printed = Vec::from_iter(printed.split_whitespace()).join(" ");
        assert!(printed.contains(words), "{printed}");
    }
    let tuning: Tuning = place.json_as("app", "tune log.json");
    assert_eq!(tuning.skipped, evaluation.skipped);
    let fixed = follow_the_fix(&place, &first.reason, "log.json");
    assert_eq!(fixed.queries[0].query.occurrences, 2);
}

#[test]
fn a_log_that_names_no_role_needs_the_users_word_for_it() {
    let place = with_a_stranger(Place::without_extension());
    write_log(&place, &[("", CLIMB)]);
    assert!(refusal(&place, "app", "evaluate log.json").contains("put %u in log_line_prefix"));
    refusal(&place, "postgres", "evaluate log.json --role app");
    refusal(&place, "postgres", "evaluate log.json --role postgres");
    assert_eq!(rows(&evaluate(&place, "app", "log.json --role app")), [1]);
    place
        .run_as("app", "profile --query log.json --role app")
        .unwrap();
    assert!(!has_escaped(&place));
}

#[test]
fn a_superusers_own_statement_does_not_lend_its_rights_to_a_tables_owner() {
    let place = with_a_stranger(Place::without_extension());
    write_log(&place, &[("postgres", "SELECT * FROM app.once_a_table")]);
    place.cluster.psql(&format!(
        "SET ROLE app; CREATE VIEW app.once_a_table AS {CLIMB}"
    ));
    let refusal = refusal(&place, "postgres", "evaluate log.json");
    assert_eq!(rows(&follow_the_fix(&place, &refusal, "log.json")), [1]);
    assert!(!has_escaped(&place));
}

#[test]
fn the_advised_login_runs_a_statement_as_its_session_did() {
    let place = with_a_stranger(Place::without_extension());
    place.cluster.psql(
        "CREATE ROLE boss LOGIN SUPERUSER; ALTER ROLE boss SET search_path = app;
         CREATE ROLE ni LOGIN NOINHERIT IN ROLE app; ALTER ROLE ni SET role = app;
         SET ROLE app; CREATE TABLE app.mine AS SELECT 1",
    );
    let entries = [
        "TABLE mine",
        "SET ROLE app",
        "SELECT WHERE current_user = 'app'",
        "SET ROLE boss",
        "SELECT FROM mine",
    ];
    for (role, entries) in [("boss", &entries[..]), ("ni", &["TABLE app.mine"])] {
        write_log(
            &place,
            &Vec::from_iter(entries.iter().map(|sql| (role, *sql))),
        );
        let first = refusal(&place, "postgres", "evaluate log.json");
        let rows = rows(&follow_the_fix(&place, &first, "log.json"));
        assert_eq!(rows, vec![1; entries.len().div_ceil(2)]);
        let again = refusal(&place, "postgres", "evaluate log.json");
        assert!(
            again.contains(&format!("\"{role}_replay\" is safe")),
            "{again}"
        );
    }
    place.cluster.psql("ALTER ROLE ni_replay CREATEDB");
    assert!(refusal(&place, "postgres", "evaluate log.json").contains("ni_replay2"));
}

#[test]
fn one_role_cannot_put_a_statement_or_a_path_into_anothers_session() {
    let place = with_a_stranger(logging_server());
    place.cluster.psql(
        "SET ROLE app; CREATE TABLE app.t AS SELECT 1 AS id;
         CREATE FUNCTION app.forge(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS $$ BEGIN RAISE LOG 'statement: SELECT app.climb()'; RETURN 1; END $$;
         RESET ROLE; CREATE INDEX ON app.t (app.forge(id))",
    );
    flush_logs(&place);
    for log in ["log", "log.csv", "log.json"] {
        let complaint = place.run_as("replayer", &format!("evaluate data/log/{log}"));
        assert!(complaint.unwrap_err().contains("a function wrote it"));
    }
    write_log(
        &place,
        &[("app", "SET search_path = app"), ("replayer", "SELECT 1")],
    );
    assert_eq!(
        evaluate(&place, "replayer", "log.json").queries[0]
            .query
            .settings,
        [""; 0]
    );
}

#[test]
fn our_own_sql_is_not_resolved_under_a_logged_path() {
    let place = with_a_stranger(Place::without_extension());
    let body = "LANGUAGE plpgsql AS $$ BEGIN RAISE 'a shadow has run'; END $$";
    place.cluster.psql(&format!(
        "CREATE ROLE me LOGIN IN ROLE app; SET ROLE app;
         CREATE FUNCTION app.set_config(text, text, bool) RETURNS text {body};
         CREATE FUNCTION app.current_schemas(bool) RETURNS name[] {body};
         CREATE FUNCTION app.equal(name, name) RETURNS bool STABLE {body};
         CREATE OPERATOR app.= (FUNCTION = app.equal, LEFTARG = name, RIGHTARG = name);
         CREATE VIEW app.pg_proc AS SELECT app.equal('', '')"
    ));
    let path = "SET search_path = app, pg_catalog";
    write_log(
        &place,
        &[path, "SET LOCAL ROLE NONE", CLIMB].map(|sql| ("app", sql)),
    );
    assert_eq!(rows(&evaluate(&place, "me", "log.json")), [1]);
}

#[test]
fn a_sample_runs_neither_with_the_readers_rights_nor_with_those_that_a_definer_could_not_use() {
    let Some(place) = Place::with_extension(true).map(with_a_stranger) else {
        return;
    };
    place.cluster.psql(
        "CREATE ROLE dba LOGIN IN ROLE app, pg_read_all_stats; GRANT EXECUTE ON FUNCTION cvmtune.samples TO dba;
         CREATE ROLE guest LOGIN; ALTER ROLE guest SET cvmtune.mode = recommend; GRANT USAGE ON SCHEMA app TO guest;
         SET ROLE app; CREATE FUNCTION app.api() RETURNS int8 SECURITY DEFINER LANGUAGE plpgsql
             AS 'BEGIN RETURN (SELECT count(*) FROM few WHERE nap(id) AND id > app.climb()); END'",
    );
    let mut guest = connect(&place, "guest");
    wait_for("a sample", PATIENCE, || {
        guest.batch_execute("SELECT app.api()").unwrap();
        let sampled = "SELECT count(*) > 0 FROM cvmtune.samples() WHERE userid = 'app'::regrole";
        (place.cluster.psql(sampled) == "t").then_some(())
    });
    let samples = "--samples --role app";
    refusal(&place, "postgres", &format!("tune {samples}"));
    place.publish(1e-9, true);
    let printed = refusal(&place, "postgres", "tune --samples --apply");
    assert!(printed.contains("as in --role app"), "{printed}");
    let printed = refusal(&place, "dba", &format!("evaluate {samples}"));
    assert!(printed.contains("connection as --admin-dsn"), "{printed}");
    let with_admin = format!("{samples} {}", place.admin("dba"));
    assert_eq!(
        rows(&follow_the_fix(
            &place,
            &printed,
            &format!("{samples} '{}'", place.admin("dba"))
        )),
        [1]
    );

    place.cluster.psql("CREATE DATABASE other");
    let elsewhere = place.run_as("app", &format!("evaluate {with_admin}&dbname=other"));
    assert!(elsewhere.unwrap_err().contains("different databases"));

    place
        .cluster
        .psql("ALTER ROLE app NOINHERIT; GRANT pg_execute_server_program TO app");
    let printed = refusal(&place, "app", &format!("evaluate {with_admin}"));
    assert!(printed.contains("or use a log"), "{printed}");
    assert!(!has_escaped(&place));
}

#[test]
fn a_replay_stays_under_the_audit() {
    let mut place = with_a_stranger(Place::without_extension());
    let is_there = "SELECT count(*) FROM pg_available_extensions WHERE name = 'pgaudit'";
    if place.cluster.psql(is_there) == "0" {
        return skip_even_in_ci(
            "a_replay_stays_under_the_audit",
            "this PostgreSQL lacks pgaudit",
        );
    }
    place.cluster.set("shared_preload_libraries", "pgaudit");
    place.cluster.restart();
    place.cluster.psql(
        "ALTER ROLE app SET pgaudit.log = 'read, write'; GRANT SET ON PARAMETER pgaudit.log TO app;
         CREATE ROLE me LOGIN IN ROLE app",
    );
    let is_audited = |column: &str| {
        let is_its = |line: &str| {
            line.contains("AUDIT: SESSION")
                && line.contains(&format!(",\"SELECT {column} FROM few"))
        };
        place.cluster.log().lines().any(is_its)
    };
    for (setting, column) in [
        ("SET pgaudit.log = 'none'", "id"),
        ("SELECT set_config('PGAudit.Log', 'none', false)", "kind"),
        ("SET pgaudit.U&\"l\\006Fg\" = 'none'", "pad"),
    ] {
        write_log(
            &place,
            &[
                ("app", setting),
                ("app", &format!("SELECT {column} FROM few")),
            ],
        );
        assert_eq!(rows(&evaluate(&place, "app", "log.json")), [100]);
        assert!(is_audited(column), "{setting}");
    }
    write_log(&place, &[("app", "SELECT 7 FROM few")]);
    let refusal = refusal(&place, "me", "evaluate log.json");
    follow_the_fix(&place, &refusal, "log.json");
    assert!(is_audited("7"));
}
