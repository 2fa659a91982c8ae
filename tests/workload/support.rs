//! The command beside a cluster of its own, and synthetic data whose best plan is known.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;

use cvmtune_model::{Parameter, Parameters, Setting, Source};
use cvmtune_segment::{Contents, Writer};
use cvmtune_testkit::{
    ChildGuard, Cluster, ClusterBuilder, PATIENCE, Signal, extension_is_built, skip, wait_for,
};
use serde::de::DeserializeOwned;

/// `nap` sleeps, and claims to cost nothing. A plan that calls it for each of a table's 100 rows
/// loses to one that calls it for a few, however busy the machine is. `replayer` runs the
/// superuser's logged statements.
const DATA: &str = "
    CREATE FUNCTION doze(float8) RETURNS void STABLE LANGUAGE internal AS 'pg_sleep';
    CREATE FUNCTION nap(int) RETURNS bool STABLE COST 0.001 LANGUAGE plpgsql
        AS 'BEGIN PERFORM public.doze(0.001); RETURN true; END';
    CREATE TABLE few (id int, kind int, pad text);
    INSERT INTO few SELECT id, id % 2, repeat('x', 1500) FROM generate_series(1, 100) AS id;
    CREATE INDEX ON few (id);
    ANALYZE few;
    CREATE ROLE replayer LOGIN BYPASSRLS IN ROLE pg_read_all_data";

/// Stock scans the table, and naps on every row. With cheap random pages, or a penalty on the scan,
/// the index is used. The column keeps statements apart.
pub fn slow_under_stock(column: &str, below: u32) -> String {
    format!(
        "SELECT {column} FROM few WHERE nap(id) AND id > (SELECT 0) AND id < (SELECT {below});\n"
    )
}

/// As [`slow_under_stock`], but a `LIMIT` picks from rows that tie.
pub fn ties_under_a_limit() -> String {
    slow_under_stock("id", 9).replace(';', " ORDER BY kind LIMIT 2;")
}

pub struct Place {
    pub cluster: Cluster,
}

impl Place {
    pub fn without_extension() -> Self {
        Self::start(Cluster::builder())
    }

    pub fn start(builder: ClusterBuilder) -> Self {
        let builder = builder
            .setting("jit", "off")
            .setting("random_page_cost", "20")
            .setting("enable_bitmapscan", "off")
            .setting("autovacuum", "off");
        let place = Self {
            cluster: builder.start(),
        };
        place.cluster.psql(DATA);
        place.write("config.toml", "");
        place
    }

    /// `None` once the calling test is named as skipped.
    pub fn with_extension(is_preloaded: bool) -> Option<Self> {
        if !extension_is_built() {
            let reason = "the extension is not built; run scripts/build-extension";
            skip(
                std::thread::current().name().unwrap_or("a workload test"),
                reason,
            );
            return None;
        }
        let builder = Cluster::builder()
            .with_extension()
            .setting("cvmtune.above_cost", "0");
        let place = Self::start(builder.setting(
            "shared_preload_libraries",
            if is_preloaded { "cvmtune" } else { "" },
        ));
        place.cluster.psql("CREATE EXTENSION cvmtune");
        Some(place)
    }

    /// Synthetic parameters, as a daemon leaves them.
    pub fn publish(&self, eta_dm: f64, has_units: bool) {
        let measured = |value| Parameter::new(value, Source::Measured);
        let units = [
            (Setting::SeqPageCost, 100.0),
            (Setting::RandomPageCost, 100.0),
        ];
        let contents = Contents {
            parameters: Parameters {
                cache_budget_bytes: measured(65_536.0),
                eta_dm: measured(eta_dm),
                eta_rmp: measured(1e-6),
                alpha_rmp: measured(1.0),
                cost_unit_ns: measured(5000.0),
            },
            units: units.into_iter().filter(|_| has_units).collect(),
            table: None,
            pressure: None,
            measured_at_unix_seconds: None,
        };
        Writer::lock(&self.cluster.segment())
            .unwrap()
            .publish(&contents)
            .unwrap();
        self.wait_until("SELECT count(*) > 0 FROM cvmtune.parameters");
    }

    #[track_caller]
    pub fn wait_until(&self, condition: &str) {
        wait_for(condition, PATIENCE, || {
            (self.cluster.psql(condition) == "t").then_some(())
        });
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.cluster.directory().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// `arguments` begins with the subcommand, and is split at spaces.
    pub fn command(&self, user: &str, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command
            .env_clear()
            .env("HOME", self.cluster.directory())
            .current_dir(self.cluster.directory());
        command
            .args(arguments.split(' '))
            .args(["--config", "config.toml", "--dsn"]);
        command.arg(
            self.cluster
                .dsn()
                .replace("user=postgres", &format!("user={user}")),
        );
        if arguments.starts_with("tune") || arguments.starts_with("settings") {
            command.args(["--state-dir", "state"]);
        }
        command
    }

    /// What it printed, or its complaint.
    pub fn run_as(&self, user: &str, arguments: &str) -> Result<String, String> {
        let output = self.command(user, arguments).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() {
            Ok(text(output.stdout))
        } else {
            Err(text(output.stderr))
        }
    }

    pub fn run(&self, arguments: &str) -> Result<String, String> {
        self.run_as("postgres", arguments)
    }

    #[track_caller]
    pub fn json<T: DeserializeOwned>(&self, arguments: &str) -> T {
        self.json_as("postgres", arguments)
    }

    #[track_caller]
    pub fn json_as<T: DeserializeOwned>(&self, user: &str, arguments: &str) -> T {
        serde_json::from_str(&self.run_as(user, &format!("{arguments} --json")).unwrap()).unwrap()
    }

    /// For a log of the superuser's, or one that names no role.
    pub fn replay(&self, arguments: &str) -> Result<String, String> {
        self.run_as("replayer", &format!("{arguments} --role postgres"))
    }

    #[track_caller]
    pub fn replay_json<T: DeserializeOwned>(&self, arguments: &str) -> T {
        serde_json::from_str(&self.replay(&format!("{arguments} --json")).unwrap()).unwrap()
    }

    /// The option for a second connection, as one word.
    pub fn admin(&self, user: &str) -> String {
        let address = "SELECT format('host=%s&port=%s', current_setting('unix_socket_directories'), current_setting('port'))";
        format!(
            "--admin-dsn=postgresql://{user}@/postgres?{}",
            self.cluster.psql(address)
        )
    }

    /// Starts the command, and returns once the server runs a query that calls `pg_sleep(600)`.
    pub fn start_until_asleep(&self, arguments: &str) -> ChildGuard {
        let mut command = self.command("postgres", &format!("{arguments} --json --timeout 1h"));
        let child =
            ChildGuard::spawn(command.stdout(File::create(self.path("printed.json")).unwrap()));
        self.wait_until(&format!("SELECT count(*) = 1 {ASLEEP}"));
        child
    }

    pub fn interrupt<T: DeserializeOwned>(&self, arguments: &str) -> T {
        let mut child = self.start_until_asleep(arguments);
        child.signal(Signal::INT);
        assert_eq!(child.wait_for_exit().code(), Some(130));
        assert!(
            self.cluster
                .log()
                .contains("canceling statement due to user request")
        );
        assert_eq!(self.cluster.psql(&format!("SELECT count(*) {ASLEEP}")), "0");
        serde_json::from_str(&self.read("printed.json")).unwrap()
    }
}

pub const ASLEEP: &str =
    "FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND query LIKE '%pg_sleep(600)%'";
