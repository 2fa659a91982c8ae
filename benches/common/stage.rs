//! A loaded server that follows the real daemon, and that `cvmtune settings measure` calibrates.

use std::fs;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cvmtune_client::connection::connect;
use cvmtune_client::units::Measurement;
use cvmtune_report::text;
use cvmtune_testkit::Cluster;
use postgres::Client;

use super::analytics;
use super::eviction::{self, Eviction};
use super::process::Process;
use super::workload::{Statement, Workload};

const SCARCE_BUFFERS_MIB: f64 = 16.0;
const DEFAULT_ABOVE_COST: f64 = 1000.0;
/// The one sweep counts although loading has just ended, so that no second one falls among the runs.
const CONFIG: &str = "[probes]\nmax_cpu_pressure = 1\nmax_memory_pressure = 1\n";
/// From a file in the state directory, through the daemon, to a backend.
const PUBLISHING_TIME: Duration = Duration::from_secs(4);

pub struct Stage {
    pub statements: Vec<Statement>,
    schema: &'static str,
    daemon: Option<Process>,
    _eviction: Option<Eviction>,
    pub cluster: Cluster,
}

impl Stage {
    pub fn set(workload: &Workload, scale_factor: f64) -> Result<Self> {
        let (scale, schema) = (workload.scale * scale_factor, workload.data.schema());
        // It shrinks with the data, so that `always` calibrates about the same statements.
        let above_cost = std::env::var("BENCH_ABOVE_COST")
            .unwrap_or((DEFAULT_ABOVE_COST * scale.min(1.0)).to_string());
        let server = match workload.has_default_settings {
            true => analytics::default_server(analytics::AMPLE_BUFFERS),
            false => analytics::server(analytics::AMPLE_BUFFERS),
        };
        let mut cluster = server
            .with_extension()
            .setting("shared_preload_libraries", "cvmtune")
            .setting("cvmtune.mode", "off")
            .setting("cvmtune.trial_delay", "0")
            .setting("cvmtune.above_cost", &above_cost)
            .setting("search_path", schema)
            .start();
        cluster.psql("CREATE EXTENSION cvmtune");
        eprintln!("Loading");
        workload
            .data
            .load(&mut connect(&cluster.dsn().into())?.client, scale)?;
        if workload.is_cached {
            analytics::warm(&cluster, schema)?;
        } else {
            let buffers_mib = (SCARCE_BUFFERS_MIB * scale_factor).ceil();
            cluster.set("shared_buffers", &format!("{buffers_mib}MB"));
            cluster.restart();
            cluster.psql("SELECT pg_stat_reset()");
        }
        cluster.psql("CHECKPOINT");
        rustix::fs::sync();
        println!("{}", cluster.psql(
            "SELECT format('PostgreSQL %s, %s of data, shared_buffers = %s, cvmtune.above_cost = %s', current_setting('server_version'),
                           pg_size_pretty(pg_database_size(current_database())), current_setting('shared_buffers'),
                           current_setting('cvmtune.above_cost'))"
        ));
        let eviction = (!workload.is_cached).then(|| Eviction::start(&cluster, schema));
        let mut stage = Self {
            statements: workload.data.statements(scale),
            schema,
            daemon: None,
            _eviction: eviction.transpose()?,
            cluster,
        };
        if !workload.is_cached {
            println!(
                "No memory cgroup: fadvise drops the data from the kernel's cache every {:?}.",
                eviction::PERIOD
            );
            stage.make_history_of_reads()?;
        }
        stage.start_a_fresh_daemon()?;
        Ok(stage)
    }

    pub fn session(&self, settings: &str) -> Result<Client> {
        // A plan can be slower without bound, and this benchmark must end.
        let settings = format!("SET statement_timeout = '60s'; {settings}");
        analytics::session(&self.cluster, self.schema, &settings)
    }

    pub fn tune(&self, options: &[&str]) -> Result<()> {
        eprintln!("Tuning");
        let folder = self.cluster.directory().join("queries");
        fs::create_dir(&folder)?;
        for statement in &self.statements {
            fs::write(
                folder.join(format!("{}.sql", statement.name)),
                &statement.sql,
            )?;
        }
        let mut command = self.cvmtune(&["tune", "--dsn", &self.cluster.dsn()]);
        command.args(options);
        println!("\n{}", output_of(command.arg(folder))?);
        std::thread::sleep(PUBLISHING_TIME);
        self.print_parameters()?;
        Ok(())
    }

    /// Page costs are weighted by where this database's reads have come from.
    fn make_history_of_reads(&self) -> Result<()> {
        let mut session = self.session("")?;
        for statement in &self.statements {
            let start = Instant::now();
            session.batch_execute(&statement.sql)?;
            eprintln!("Read by {} in {:.2?}", statement.name, start.elapsed());
        }
        Ok(session.batch_execute("SELECT pg_stat_force_next_flush()")?)
    }

    /// The daemon starts with nothing stored, so it has only the probes' prices.
    pub fn start_a_fresh_daemon(&mut self) -> Result<()> {
        if self.daemon.take().is_some() {
            fs::remove_dir_all(self.cluster.directory().join("state"))?;
            fs::remove_file(self.cluster.segment())?;
        }
        fs::write(self.cluster.directory().join("config.toml"), CONFIG)?;
        let segment = self.cluster.segment();
        let mut command = self.cvmtune(&["run", "--listen", "127.0.0.1:0"]);
        command.arg("--segment").arg(&segment);
        let mut daemon =
            Process::start(&mut command, &self.cluster.directory().join("daemon.log"))?;
        daemon.wait_for("segment", || segment.exists().then_some(()))?;
        self.daemon = Some(daemon);
        std::thread::sleep(PUBLISHING_TIME);
        Ok(())
    }

    /// Measures the cost units alone, up to three times until they are whole.
    pub fn measure_units(&self) -> Result<Measurement> {
        let mut tries = 0;
        loop {
            let mut command = self.cvmtune(&[
                "settings",
                "measure",
                "--no-fit",
                "--dsn",
                &self.cluster.dsn(),
            ]);
            eprintln!(
                "{}",
                output_of(command.arg("--scratch-dir").arg(self.cluster.directory()))?
            );
            let stored =
                Measurement::read(&Measurement::path(&self.cluster.directory().join("state")))?;
            tries += 1;
            if stored.is_whole() || tries == 3 {
                return Ok(stored);
            }
        }
    }

    /// Runs `cvmtune settings measure`, and returns what is stored then.
    pub fn measure_once(&self) -> Result<Measurement> {
        eprintln!("Measuring the cost units and fitting the prices");
        let mut command = self.cvmtune(&["settings", "measure", "--dsn", &self.cluster.dsn()]);
        let start = Instant::now();
        let printed = output_of(command.arg("--scratch-dir").arg(self.cluster.directory()))?;
        eprintln!("{printed}");
        println!("The measurement took {:.0?}.", start.elapsed());
        Measurement::load(&self.cluster.directory().join("state"))?.context("no units were stored")
    }

    pub fn measure(&self) -> Result<()> {
        let began = jiff::Timestamp::now();
        let mut units = self.measure_once()?;
        if units.fit().is_none_or(|fit| fit.fitted_at < began) {
            units = self.measure_once()?;
        }
        if !units.is_whole() {
            println!("Some units were too noisy to use: this machine is not quiet.");
        }
        match (units.fit(), &units.failed_fit) {
            (Some(fit), _) => println!("Of the fitted prices, {}.", fit.score()),
            (_, Some(failed)) => println!("No prices were fitted, as {}.", failed.cause),
            _ => {}
        }
        if let Some(reads) = units.reads {
            let [past_buffers, from_storage] =
                [reads.past_buffers, reads.from_storage].map(|share| text::number(share * 100.0));
            println!(
                "Of page accesses, {past_buffers}% missed the buffers and {from_storage}% reached storage."
            );
        }
        std::thread::sleep(PUBLISHING_TIME);
        let state = self.cluster.psql("SELECT state FROM cvmtune.status");
        ensure!(state == "live", "the extension's state is {state}");
        self.print_parameters()?;
        Ok(())
    }

    fn print_parameters(&self) -> Result<()> {
        for sql in [
            "SELECT name, value, ' (' || source || ')' FROM cvmtune.parameters",
            "SELECT name, value, '' FROM cvmtune.cost_units",
        ] {
            let rows = self.cluster.connect().query(sql, &[])?;
            let each = rows.iter().map(|row| {
                let (name, note): (&str, &str) = (row.get(0), row.get(2));
                format!("{name} {}{note}", text::number(row.get(1)))
            });
            println!("{}", each.collect::<Vec<_>>().join(", "));
        }
        Ok(())
    }

    /// With a config and a state of its own, so that this machine's do not count.
    fn cvmtune(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
        command.args(arguments);
        command
            .arg("--config")
            .arg(self.cluster.directory().join("config.toml"));
        command
            .arg("--state-dir")
            .arg(self.cluster.directory().join("state"));
        command
    }
}

fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    let [printed, complaint] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{printed}{complaint}"
    );
    Ok(printed.into_owned())
}
