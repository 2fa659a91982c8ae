//! A replay calls no volatile function, by whatever way a statement reaches it.

use cvmtune_workload::evaluate::Evaluation;

use crate::support::Place;

/// A log line is the one effect that neither a read-only transaction nor a rollback stops.
const ACT: &str = "
    CREATE FUNCTION act(int) RETURNS int LANGUAGE plpgsql AS $$ BEGIN RAISE LOG 'has %',
        'acted'; RETURN $1; END $$;
    CREATE ROLE app LOGIN";

/// What to create, and a query that reaches `act` through it.
const WAYS: [(&str, &str); 27] = [
    ("", "SELECT act(1)"),
    ("", "SELECT * FROM Public . \"act\" /* ( */ (1)"),
    ("", "VALUES (1), (ACT(2))"),
    ("", "SELECT id FROM few LIMIT act(1)"),
    ("", "SELECT (1).act"),
    ("CREATE VIEW direct AS SELECT act(1)", "TABLE direct"),
    (
        "CREATE VIEW nested AS SELECT 1 WHERE EXISTS (TABLE direct)",
        "TABLE nested",
    ),
    (
        "CREATE SCHEMA hidden; GRANT USAGE ON SCHEMA hidden TO app; CREATE VIEW hidden.few AS TABLE direct",
        "SET search_path = hidden; TABLE few",
    ),
    (
        "CREATE FUNCTION in_sql() RETURNS int STABLE LANGUAGE sql AS 'SELECT act(1)'",
        "SELECT in_sql()",
    ),
    (
        "CREATE FUNCTION in_tree() RETURNS int IMMUTABLE RETURN act(1)",
        "SELECT in_tree()",
    ),
    (
        "CREATE FUNCTION in_plpgsql() RETURNS int STABLE LANGUAGE plpgsql SET search_path = hidden
             AS 'BEGIN PERFORM FROM few; RETURN 1; END'",
        "SELECT in_plpgsql()",
    ),
    (
        "CREATE FUNCTION by_default(int = act(1)) RETURNS int STABLE RETURN $1",
        "SELECT by_default()",
    ),
    (
        "CREATE FUNCTION of_row(few) RETURNS int STABLE RETURN act(1)",
        "SELECT f.of_row FROM few f",
    ),
    (
        "CREATE OPERATOR ### (FUNCTION = act, RIGHTARG = int)",
        "SELECT ### 1",
    ),
    (
        "CREATE AGGREGATE acting(int) (SFUNC = int4pl, STYPE = int, FINALFUNC = act)",
        "SELECT acting(id) FROM few",
    ),
    (
        "CREATE DOMAIN checked AS int CHECK (act(VALUE) > 0)",
        "SELECT CAST(1 AS checked)",
    ),
    ("", "SELECT checked '1'"),
    ("CREATE TABLE holds AS SELECT 1::checked x", "SELECT row(1)::holds"),
    ("", "SELECT jsonb_populate_record(h, '{\"x\": 2}') FROM holds h"),
    ("", "SELECT * FROM jsonb_to_record('{\"x\": 1}') AS q (x checked)"),
    (
        "CREATE FUNCTION declares() RETURNS int STABLE LANGUAGE plpgsql AS 'DECLARE x checked := 1; BEGIN RETURN x; END'",
        "SELECT declares()",
    ),
    ("", "SELECT n.act FROM unnest(ARRAY[1]) AS n"),
    ("", "SELECT unnest.act FROM unnest(ARRAY[1])"),
    (
        "CREATE FUNCTION size(text) RETURNS int STABLE RETURN act(1); CREATE CAST (text AS int) WITH FUNCTION size(text)",
        "SELECT current_database()::text::int",
    ),
    (
        "CREATE TYPE mood AS ENUM ('calm'); CREATE FUNCTION rank(mood) RETURNS int STABLE RETURN act(1);
         CREATE CAST (mood AS int) WITH FUNCTION rank(mood) AS IMPLICIT; CREATE TABLE moods AS SELECT 'calm'::mood m",
        "SELECT m + 1 FROM moods",
    ),
    (
        "CREATE TABLE guarded AS SELECT 1 n; ALTER TABLE guarded ENABLE ROW LEVEL SECURITY;
         CREATE POLICY acts ON guarded USING (act(n) > 0)",
        "TABLE guarded",
    ),
    (
        "CREATE VIEW invoker WITH (security_invoker) AS TABLE guarded",
        "TABLE invoker",
    ),
];

fn with_every_way(place: Place) -> Place {
    place.cluster.psql(ACT);
    for (at, (definition, query)) in WAYS.into_iter().enumerate() {
        place.cluster.psql(definition);
        place.write(&format!("ways/{at}.sql"), query);
    }
    place
        .cluster
        .psql("GRANT SELECT ON ALL TABLES IN SCHEMA public, hidden TO app");
    place.write("ways/plain.sql", "SELECT count(*) FROM few");
    place
}

fn acts(place: &Place) -> usize {
    place.cluster.log().matches("has acted").count()
}

fn evaluate(place: &Place, user: &str, arguments: &str) -> Evaluation {
    let arguments = format!("evaluate {arguments} --runs 1 --json");
    serde_json::from_str(&place.run_as(user, &arguments).unwrap()).unwrap()
}

#[test]
fn each_way_to_a_volatile_function_is_skipped_until_it_is_allowed() {
    let place = with_every_way(Place::without_extension());
    let before = acts(&place);
    let evaluation = evaluate(&place, "app", "ways");
    let ran: Vec<_> = (evaluation.queries.iter().map(|found| &found.query.sql)).collect();
    assert_eq!(ran, ["SELECT count(*) FROM few"]);
    assert_eq!(
        (evaluation.skipped.len(), acts(&place)),
        (WAYS.len(), before)
    );
    for skipped in &evaluation.skipped {
        assert!(
            skipped.reason.ends_with("--allow-volatile public.act"),
            "{skipped:?}"
        );
    }
    let through_a_view = "public.act() through the view public.nested";
    assert!((evaluation.skipped.iter()).any(|skipped| skipped.reason.contains(through_a_view)));

    // This also shows that each of them does call the function.
    for at in 0..WAYS.len() {
        let (before, pattern) = (acts(&place), ["act", "Public.Act()", "public.*"][at % 3]);
        let arguments = format!("ways/{at}.sql --arms pgtune --allow-volatile other,{pattern}");
        assert_eq!(evaluate(&place, "app", &arguments).queries.len(), 1);
        assert!(acts(&place) > before, "{:?}", WAYS[at]);
    }
}

#[test]
fn tune_and_profile_skip_them_too() {
    let Some(place) = Place::with_extension(true).map(with_every_way) else {
        return;
    };
    place.publish(1e-3, true);
    let before = acts(&place);
    for arguments in ["tune ways --no-search", "profile --query ways"] {
        let printed = place.run_as("app", arguments).unwrap();
        assert!(printed.contains("public.act()"), "{printed}");
    }
    assert_eq!(acts(&place), before);
}

#[test]
fn a_logged_maintenance_call_changes_no_page() {
    let place = Place::without_extension();
    place.cluster.psql("CREATE EXTENSION pg_surgery");
    let line = |sql| {
        let message = format!("duration: 120.5 ms  statement: {sql}");
        serde_json::json!({"dbname": "postgres", "session_id": "1.1", "error_severity": "LOG", "message": message})
    };
    let kill = line("SELECT heap_force_kill('few'::regclass, ARRAY['(0,1)']::tid[])");
    let by_name = line("SELECT table_to_xml('killer', true, false, '')");
    place
        .cluster
        .psql("CREATE VIEW killer AS SELECT heap_force_kill('few', ARRAY['(0,2)']::tid[])::text");
    place.write(
        "log.json",
        &format!("{kill}\n{by_name}\n{}\n", line("SELECT 1")),
    );
    let evaluation = evaluate(&place, "replayer", "log.json --role postgres");
    assert!(evaluation.skipped[0].reason.contains("heap_force_kill()"));
    assert!(evaluation.skipped[1].reason.contains("table_to_xml()"));
    assert_eq!(place.cluster.psql("SELECT count(*) FROM few"), "100");
}

#[test]
fn a_name_that_calls_nothing_volatile_is_no_reason_to_skip() {
    let place = with_every_way(Place::without_extension());
    place.cluster.psql(
        "CREATE FUNCTION hidden.abs(int) RETURNS int RETURN 1;
         CREATE FUNCTION act(int, int) RETURNS int IMMUTABLE RETURN 1;
         CREATE TABLE defaults (id serial, act int DEFAULT act(1), nextval int);
         CREATE MATERIALIZED VIEW stored AS SELECT act(1)",
    );
    let before = acts(&place);
    let queries = [
        "SELECT random() < 2, clock_timestamp() IS NULL, gen_random_uuid() IS NULL",
        "SELECT abs(1), act(1, 2), 'act(1)' -- act(1)\n",
        "SELECT d.act, nextval FROM defaults d",
        "TABLE stored",
        "SELECT x, h.x + 1 FROM holds h WHERE x > 0",
        "SELECT pg_is_in_recovery() AND pg_is_wal_replay_paused() FROM pg_prepared_xacts",
        "SELECT count(*) FROM few TABLESAMPLE system (100)",
        "SELECT count(*) FROM pg_stat_activity, pg_settings, information_schema.tables",
        // Row security does not apply to a superuser.
        "TABLE guarded",
    ];
    place.write("q.sql", &queries.join(";\n"));
    let evaluation = evaluate(&place, "postgres", "q.sql");
    assert_eq!(evaluation.skipped, []);
    assert_eq!(evaluation.queries.len(), queries.len());
    assert_eq!(acts(&place), before);
}
