//! The worker proves cost settings for the whole server, and watches them. The units are synthetic.

use std::process::Command;

use cvmtune_client::connection::connect;
use cvmtune_client::settings::feed::{Fed, Feed};
use cvmtune_client::settings::proved::Proved;
use cvmtune_model::{Setting, Units};
use cvmtune_testkit::costly_pages::{DATA, GAINERS, LOSER, SETTINGS, run_gainers};
use cvmtune_testkit::{PATIENCE, wait_for};

use super::stage::{Stage, eager, loops, pairs};
use crate::planner::session::Session;
use crate::support::preloaded;

/// It would be faster through the index, and could then pick other rows among those that tie.
const UNSAFE: &str = "SELECT id FROM item WHERE key < 300 ORDER BY kind LIMIT 5";
const UNSEEN: &str = "SELECT count(pad) FROM item WHERE key < 300";

struct Fixture {
    stage: Stage,
    client: Session,
    measured: Units,
    count_seconds: u16,
}

impl Fixture {
    fn start() -> Option<Self> {
        let builder = (SETTINGS.into_iter()).fold(eager(preloaded()), |it, (name, value)| {
            it.setting(name, value)
        });
        let stage = Stage::start_with(builder.setting("shared_buffers", "64MB"))?;
        stage.cluster.psql(DATA);
        let measured = [
            (Setting::SeqPageCost, 14.0),
            (Setting::RandomPageCost, 26.0),
        ];
        Some(Self {
            client: stage.session(),
            stage,
            measured: measured.into_iter().collect(),
            count_seconds: 2,
        })
    }

    fn step(&self) -> Fed {
        let feed = Feed {
            measured: self.measured,
            state_dir: &self.stage.cluster.directory().join("state"),
            patroni: None,
            memory_bytes: None,
            count_seconds: self.count_seconds,
        };
        feed.step(&mut connect(&self.stage.cluster.dsn().into()).unwrap())
            .unwrap()
    }

    fn proved(&self) -> Proved {
        Proved::load(&self.stage.cluster.directory().join("state")).unwrap()
    }

    fn work(&mut self, others: &[&str]) {
        (0..3).for_each(|_| run_gainers(&mut self.client.0));
        others.iter().for_each(|sql| _ = self.client.run(sql));
    }

    /// Has the clients work and the feed step until it has news.
    #[track_caller]
    fn until_news(&mut self, others: &[&str]) -> Fed {
        (0..4).for_each(|_| self.work(others));
        wait_for("the feed's news", 3 * PATIENCE, || {
            // The replays are left alone, so that a busy machine does not starve them.
            if self
                .stage
                .cluster
                .psql("SELECT cvmtune._proof() ->> 'stage'")
                != "proving"
            {
                self.work(others);
            }
            Some(self.step()).filter(|fed| fed.news.is_some())
        })
    }

    fn scans_the_table(&self, sql: &str) -> bool {
        self.stage.session().shape(sql).contains("Seq Scan")
    }

    fn random_page_cost(&self) -> f64 {
        self.stage
            .cluster
            .psql("SHOW random_page_cost")
            .parse()
            .unwrap()
    }
}

#[test]
fn proved_costs_reach_unseen_statements_and_the_losers_and_winners_keep_their_plans() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    let joined = pairs("visit", "7");
    wait_for("a winner", PATIENCE, || {
        it.client.run(&joined);
        (it.stage
            .read("verdict, cvmtune.accept(queryid)", "visit")
            .starts_with("adopted"))
        .then_some(())
    });
    assert!(
        [UNSEEN, LOSER, UNSAFE]
            .iter()
            .all(|sql| it.scans_the_table(sql))
    );

    // The winner's statement does not run again, and so has no sample.
    it.stage.cluster.restart();
    it.client = it.stage.session();
    it.client.run("CREATE TABLE small WITH (fillfactor = 10) AS SELECT * FROM item WHERE key < 300 ORDER BY id; CREATE INDEX ON small (key); ANALYZE small");
    let locking = format!("{LOSER} FOR UPDATE");
    let kept = [
        LOSER,
        UNSAFE,
        &locking,
        "SELECT id FROM small WHERE key < 1 ORDER BY kind LIMIT 1",
    ];
    let fed = it.until_news(&[&kept[..], &[kept[3]; 5], &GAINERS, &GAINERS].concat());
    assert!(
        !fed.changes.is_empty() && it.random_page_cost() < 40.0,
        "{fed:?}"
    );
    let applied = it.proved().in_force.unwrap();
    assert!(
        applied.gain.saving > 0.1 && applied.coverage > Some(0.3) && applied.kept >= 4,
        "{applied:?}"
    );
    for _after_a_restart in 0..2 {
        assert!(!it.scans_the_table(UNSEEN) && kept.iter().all(|sql| it.scans_the_table(sql)));
        assert!(
            it.scans_the_table(&UNSAFE.replace("300", "250")),
            "a value that was never sampled"
        );
        assert!(!loops(&mut it.stage.session(), &joined));
        assert_eq!(it.stage.read("candidate", "public.small"), "kept");
        it.stage.cluster.restart();
    }
    it.step();
    assert_eq!(it.proved().in_force.unwrap().watch, None);
    it.stage.read("cvmtune.reset(queryid)", "public.small");
    assert!(!it.scans_the_table(kept[3]));
}

#[test]
fn one_of_several_values_that_are_alike_today_is_enough_to_keep_the_plan() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    let limited = [900, 910, 920, 930, 100].map(|rows| LOSER.replace("100", &rows.to_string()));
    let mut others = Vec::from_iter(limited.iter().map(String::as_str));
    others.extend([GAINERS; 3].concat());
    it.count_seconds = 15;
    assert!(!it.until_news(&others).changes.is_empty());
    assert!(it.scans_the_table(LOSER));
}

#[test]
fn the_gain_since_is_measured_and_a_new_measurement_brings_a_new_proof() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    assert!(!it.until_news(&[]).changes.is_empty());
    let saving = wait_for("the clients' saving", PATIENCE, || {
        it.work(&[]);
        assert!(!it.step().is_waiting);
        it.proved().in_force?.saving_since
    });
    assert!(saving > 0.5, "{saving}");

    it.stage
        .cluster
        .psql("ALTER SYSTEM SET effective_cache_size = '3GB'");
    it.stage.cluster.reload();
    it.measured[Setting::RandomPageCost] = Some(50_000.0);
    let (before, fed) = (it.random_page_cost(), it.until_news(&[]));
    assert!(
        fed.news.unwrap().contains("the costs stay as they are") && it.random_page_cost() == before
    );
    assert_eq!(fed.left_alone, [Setting::EffectiveCacheSize].into());
    assert!(!it.step().is_waiting);
}

#[test]
fn the_feed_steps_back_when_the_whole_gets_slower() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    it.client.run("CREATE FUNCTION doze(float8) RETURNS void STABLE LANGUAGE internal AS 'pg_sleep'; CREATE TABLE pause AS SELECT 0::float8 AS seconds");
    let dozing = "SELECT max(kind) FROM item WHERE key < 300 AND (SELECT doze(seconds) IS NOT NULL FROM pause)";
    let others = [UNSAFE, dozing, dozing, dozing, dozing];
    assert!(!it.until_news(&others).changes.is_empty());
    it.client.run("UPDATE pause SET seconds = 0.5");

    let fed = it.until_news(&others);
    assert!(
        fed.news.unwrap().contains("had become slower")
            && fed.changes.iter().all(|it| it.to.is_none())
    );
    wait_for("the reload", PATIENCE, || {
        (it.random_page_cost() == 40.0).then_some(())
    });
    assert!(it.proved().in_force.is_none() && !it.step().is_waiting);
    wait_for("the kept costs to go", PATIENCE, || {
        let kept = "SELECT count(*) FROM cvmtune.statements WHERE candidate = 'kept'";
        (it.stage.cluster.psql(kept) == "0").then_some(())
    });
}

#[test]
fn a_statement_that_gets_slower_has_its_earlier_plan_again() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    it.client.run("CREATE TABLE wanted AS SELECT 1 AS kind");
    // The index is faster for as long as half of the rows match.
    let shifting =
        "SELECT pad FROM item WHERE kind + 0 = (SELECT kind FROM wanted) ORDER BY key LIMIT 100";
    let scans_item = |it: &Fixture| {
        it.stage
            .session()
            .shape(shifting)
            .contains("Seq Scan on item")
    };
    assert!(!it.until_news(&[shifting]).changes.is_empty() && !scans_item(&it));
    it.client.run("UPDATE wanted SET kind = 9");
    wait_for("the earlier plan", 2 * PATIENCE, || {
        it.work(&[shifting; 3]);
        scans_item(&it).then_some(())
    });
    assert!(!it.scans_the_table(UNSEEN));
}

#[test]
fn apply_waits_for_the_worker_and_names_what_it_lacks() {
    let Some(mut it) = Fixture::start() else {
        return;
    };
    let (home, dsn) = (
        it.stage.cluster.directory().to_owned(),
        it.stage.cluster.dsn(),
    );
    std::fs::write(home.join("config.toml"), "").unwrap();
    std::fs::write(
        home.join("units.json"),
        include_str!("../../fixtures/formats/units-v1.json"),
    )
    .unwrap();
    let settings = |words: &str| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command
            .env_clear()
            .current_dir(&home)
            .arg("settings")
            .args(words.split(' '));
        let place = [
            "--config",
            "config.toml",
            "--state-dir",
            ".",
            "--dsn",
            &format!("{dsn} user=tuner"),
        ];
        let output = command.args(place).output().unwrap();
        (
            output.status.success(),
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap(),
        )
    };
    it.stage.cluster.psql("CREATE ROLE tuner LOGIN");
    it.stage.set("cvmtune.mode", "observe");
    let refusal = std::iter::repeat_with(|| settings("apply").1).find(|printed| {
        printed
            .split_once("grants are missing: ")
            .map(|(_, sql)| it.stage.cluster.psql(sql))
            .is_none()
    });
    assert!(
        refusal.as_ref().unwrap().contains("set cvmtune.mode"),
        "{refusal:?}"
    );
    it.stage.set("cvmtune.mode", "recommend");
    let refusal = std::iter::repeat_with(|| settings("apply --budget 10s").1).find(|printed| {
        printed
            .split_once("grants are missing: ")
            .map(|(_, sql)| it.stage.cluster.psql(sql))
            .is_none()
    });
    assert!(
        refusal.as_ref().unwrap().contains("clients ran too few"),
        "{refusal:?}"
    );

    wait_for("samples", PATIENCE, || {
        it.work(&[]);
        let sampled = "SELECT count(DISTINCT queryid) FROM cvmtune.samples() JOIN cvmtune.statements USING (queryid) WHERE query LIKE '%item%'";
        (it.stage.cluster.psql(sampled) == GAINERS.len().to_string()).then_some(())
    });
    let (has_succeeded, printed) = settings("apply --budget 100s");
    assert!(
        has_succeeded && printed.starts_with("-- Proved: "),
        "{printed}"
    );
    let shown = settings("show").1;
    assert!(
        shown.starts_with("In force since") && shown.contains("proved gain is"),
        "{shown}"
    );
    assert!(settings("revert").0 && !settings("show").1.contains("In force"));
}
