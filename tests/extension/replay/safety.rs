//! A replay has the sampled backend's rights and no others, and acts on nothing.

use super::stage::{SLOW, Stage, pairs};

#[test]
fn a_function_s_statement_is_replayed_with_its_values_role_and_tenant() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(&format!(
        "CREATE ROLE app; CREATE ROLE gateway LOGIN NOINHERIT IN ROLE app;
         CREATE SCHEMA shop; GRANT USAGE ON SCHEMA shop TO app;
         ALTER TABLE visit SET SCHEMA shop; GRANT SELECT ON shop.visit TO app;
         ALTER TABLE shop.visit ENABLE ROW LEVEL SECURITY;
         CREATE POLICY tenant ON shop.visit TO app USING (current_setting('app.tenant') = 'acme');
         CREATE FUNCTION shop.report(wanted int) RETURNS int8 LANGUAGE plpgsql AS $$
         DECLARE unused text; filter record; found_pairs int8;
         BEGIN
             SELECT wanted AS kind INTO filter;
             {} INTO found_pairs;
             RETURN found_pairs;
         END $$",
        pairs("visit", "filter.kind")
    ));
    let mut client = stage.log_in("gateway");
    let mut report = || {
        client.run(
            "BEGIN; SET LOCAL ROLE app; SET LOCAL search_path = shop; SET LOCAL app.tenant = acme",
        );
        assert_eq!(client.text("SELECT report(7)"), "999");
        client.run("COMMIT");
    };
    stage.sample("visit", &mut report);
    stage.expect("visit", "recommended");
    assert_eq!(
        stage.read(
            "userid::regrole, stock_plan ~ 'current_setting', cvmtune.accept(queryid)",
            "visit"
        ),
        "app|t|1"
    );
    report();
    stage.expect("visit", "adopted");
    assert_eq!(
        stage
            .cluster
            .psql("SELECT saved_ms <> 0 FROM cvmtune.bands WHERE verdict = 'adopted'"),
        "t"
    );

    let visible = "SELECT count(*) FROM cvmtune.statements";
    assert_eq!(client.text(visible), "0");
    assert_eq!(client.run("SET ROLE app").text(visible), "1");
    assert_eq!(
        client.error("SELECT cvmtune.accept(1)").code().code(),
        "42501"
    );
}

#[test]
fn a_caller_s_later_function_does_not_run_with_a_definer_s_rights() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(&format!(
        "CREATE ROLE caller LOGIN; CREATE SCHEMA mine AUTHORIZATION caller;
         CREATE FUNCTION is_due(int) RETURNS bool STABLE RETURN $1 > 0;
         CREATE FUNCTION report() RETURNS void SECURITY DEFINER LANGUAGE plpgsql
             AS $$ BEGIN PERFORM FROM public.visit WHERE {SLOW} AND public.is_due(id); END $$"
    ));
    stage.set("cvmtune.max_trials", "0");
    let mut client = stage.log_in("caller");
    client.run("SET search_path = mine, public");
    stage.sample("is_due", || _ = client.run("SELECT report()"));
    client.run("CREATE FUNCTION mine.is_due(int) RETURNS bool STABLE RETURN $1 / 0 > 0");
    stage.set("cvmtune.max_trials", "1");
    stage.expect("is_due", "stock");
    assert_eq!(client.text("SHOW search_path"), "mine, public");
}

#[test]
fn what_cannot_be_replayed_safely_is_listed_with_its_reason() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(&format!(
        "CREATE FUNCTION act() RETURNS void LANGUAGE plpgsql AS $$ BEGIN RAISE EXCEPTION 'acted'; END $$;
         CREATE FUNCTION sly() RETURNS bool STABLE LANGUAGE plpgsql AS $$
             BEGIN IF is_replay() THEN PERFORM act(); END IF; RETURN true; END $$;
         CREATE FUNCTION picky(text) RETURNS bool STABLE LANGUAGE plpgsql AS $$
             BEGIN IF is_replay() THEN RETURN $1::int > 0; END IF; RETURN true; END $$;
         CREATE EXTENSION postgres_fdw;
         CREATE SERVER itself FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '{}', dbname 'postgres');
         CREATE USER MAPPING FOR postgres SERVER itself;
         CREATE FOREIGN TABLE abroad (id int) SERVER itself OPTIONS (table_name 'visit')",
        stage.cluster.data_dir().display()
    ));
    let mut client = stage.session();
    client.run("CREATE TEMP TABLE passing AS TABLE visit");
    let select = |rest: &str| format!("SELECT id FROM visit WHERE {SLOW} {rest}");
    let cases = [
        (
            "UPDATE visit",
            format!("WITH w AS (UPDATE visit SET a = a WHERE {SLOW} RETURNING id) TABLE w"),
            "writes in a WITH clause",
        ),
        ("random", select("AND random() < 2"), "volatile"),
        ("sly", select("AND sly()"), "volatile"),
        (
            "passing",
            format!("SELECT id FROM passing WHERE {SLOW}"),
            "temporary",
        ),
        (
            "abroad",
            select("AND id IN (SELECT id FROM abroad WHERE id < 5)"),
            "foreign",
        ),
        (
            "lengthy",
            select(&format!(
                "AND EXISTS (SELECT true AS lengthy) AND id::text <> '{}'",
                "x".repeat(20_000)
            )),
            "16 kB",
        ),
        ("picky", select("AND picky('hunter2')"), "SQLSTATE 22P02"),
    ];
    for (word, sql, _) in &cases {
        stage.sample(word, || _ = client.run(sql));
    }
    for (word, _, reason) in cases {
        let found = stage.expect(word, "skipped");
        assert!(found.contains(reason), "{word}: {found}");
        assert!(!stage.read("finding", word).is_empty(), "{word}");
    }
    assert!(!stage.cluster.log().contains("hunter2"));
}

#[test]
fn a_replay_gains_no_other_role_s_rights_and_keeps_none_that_were_revoked() {
    let Some(stage) = Stage::start() else {
        return;
    };
    stage.cluster.psql(
        "CREATE ROLE app; CREATE ROLE reader; CREATE ROLE gone; CREATE ROLE gateway LOGIN IN ROLE app;
         GRANT SELECT ON visit TO app, reader, gone;
         CREATE FUNCTION as_the_user() RETURNS bool STABLE LANGUAGE plpgsql SET role = postgres
             AS 'BEGIN RETURN true; END';
         CREATE FUNCTION climb() RETURNS bool STABLE LANGUAGE plpgsql
             AS 'BEGIN IF is_replay() THEN RETURN as_the_user(); END IF; RETURN true; END';
         CREATE FUNCTION peek() RETURNS bool STABLE LANGUAGE plpgsql
             AS 'BEGIN IF is_replay() THEN PERFORM FROM pg_authid; END IF; RETURN true; END'",
    );
    stage.set("cvmtune.max_trials", "0");
    let cases = [
        ("postgres", "app", "climb()", "42501"),
        ("postgres", "app", "peek()", "42501"),
        ("postgres", "reader", "abs(id) > 0", "42501"),
        ("postgres", "gone", "sign(id) > 0", "42501"),
        ("gateway", "app", "ceil(id) > 0", "may no longer"),
    ];
    let word = |condition: &'static str| condition.split('(').next().unwrap();
    for (user, role, condition, _) in cases {
        let mut client = stage.log_in(user);
        client.run(&format!("SET ROLE {role}"));
        stage.sample(word(condition), || {
            client.run(&format!(
                "SELECT id FROM visit WHERE {SLOW} AND {condition}"
            ));
        });
    }
    stage
        .cluster
        .psql("REVOKE ALL ON visit FROM reader, gone; DROP ROLE gone; REVOKE app FROM gateway");
    stage.set("cvmtune.max_trials", "1");
    for (_, _, condition, reason) in cases {
        let found = stage.expect(word(condition), "skipped");
        assert!(found.contains(reason), "{condition}: {found}");
    }
}
