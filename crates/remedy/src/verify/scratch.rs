//! A cluster in a temporary folder, on a unix socket there. It outlives this process by a moment at most.

use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use cvmtune_client::connection::{self, Client, Server};
use cvmtune_report::text::bytes;
use cvmtune_telemetry::platform;
use rustix::process::geteuid;
use tempfile::TempDir;

use super::{Arm, Lab};

/// A row of `accounts` takes this much, with its index entry.
const ACCOUNT_BYTES: u64 = 157;
/// PostgreSQL refuses to run as root. Its own user could reach the real cluster's files.
const NOBODY: u32 = 65_534;
const PATH: &str = "/usr/bin:/bin";
const LOG: &str = "server.log";
const ROLE: &str = "cvmtune_scratch";
/// The backends and an empty cluster take about this much, of memory and of disk alike.
const OVERHEAD_BYTES: u64 = 192 << 20;
const SETTINGS: [(&str, &str); 15] = [
    ("listen_addresses", ""),
    ("unix_socket_directories", "."),
    ("port", "5432"),
    ("max_connections", "20"),
    ("huge_pages", "off"),
    ("fsync", "off"),
    ("wal_level", "minimal"),
    ("max_wal_senders", "0"),
    ("autovacuum", "off"),
    // These give both arms one plan for each statement.
    ("jit", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("enable_bitmapscan", "off"),
    ("enable_mergejoin", "off"),
    ("random_page_cost", "1"),
    ("work_mem", "64MB"),
];
/// This waits for a line, or for its input to close, as it does however this process ends. After a
/// kill it first lets a pg_ctl finish that is under way.
const JANITOR: &str =
    r#"read -r _ || sleep 2; "$1" stop --pgdata "$2/data" --mode immediate; rm -rf -- "$2""#;
/// The user `nobody` can empty the folder, but may have no right to remove it from its parent.
const LAST_JANITOR: &str = r#"cat >/dev/null; rmdir -- "$1""#;

pub struct Scratch {
    bindir: PathBuf,
    buffers_bytes: u64,
    pub(super) accounts: u64,
    /// The huge pages that its shared memory would take.
    pub(super) huge_pages: Option<u64>,
    janitors: [Child; 2],
    folder: TempDir,
}

/// The scratch cluster while it runs.
pub(super) struct Running<'a>(pub &'a Scratch);

impl Scratch {
    /// Makes a cluster whose data fills 60% of these buffers, and leaves it stopped.
    pub fn create(lab: &Lab, buffers_bytes: u64) -> Result<Self> {
        let parent = &lab.scratch_dir;
        let make_folder = || {
            check_room(parent, buffers_bytes)?;
            let mut builder = tempfile::Builder::new();
            let builder = builder
                .prefix("cvmtune-verify-")
                .permissions(PermissionsExt::from_mode(0o700));
            let folder = builder.tempdir_in(parent.canonicalize()?)?;
            if geteuid().is_root() {
                chown(&folder, Some(NOBODY), Some(NOBODY))?;
            }
            anyhow::Ok(folder)
        };
        let folder = make_folder()
            .with_context(|| format!("cannot make a scratch cluster in {}", parent.display()))?;
        // If memory runs out, the kernel must end these processes and not the real server's.
        let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
        let mut scratch = Self {
            bindir: lab.bindir.clone(),
            buffers_bytes,
            accounts: buffers_bytes / 5 * 3 / ACCOUNT_BYTES,
            huge_pages: None,
            janitors: start_janitors(&lab.bindir, folder.path()).context("cannot run /bin/sh")?,
            folder,
        };
        let mut initdb = scratch.program("initdb");
        initdb.args([
            "--no-sync",
            "--no-locale",
            "--encoding=UTF8",
            "--auth=trust",
            "--username",
            ROLE,
        ]);
        scratch.run(&mut initdb)?;

        let running = scratch.start(&Arm::default())?;
        let mut server = running.connect()?;
        fill(&mut server.client, scratch.accounts)?;
        let sql = "SELECT current_setting('shared_memory_size_in_huge_pages')::int8";
        let huge_pages: i64 = server.client.query_one(sql, &[])?.try_get(0)?;
        drop(server);
        running.stop()?;
        scratch.huge_pages = huge_pages.try_into().ok();
        Ok(scratch)
    }

    pub(super) fn start(&self, arm: &Arm) -> Result<Running<'_>> {
        let buffers = format!("{}kB", self.buffers_bytes >> 10);
        let own = arm
            .settings
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        let mut pg_ctl = self.program("pg_ctl");
        pg_ctl
            .args(["start", "--silent", "--log"])
            .arg(LOG)
            .envs(arm.environment.clone());
        for (name, value) in SETTINGS
            .into_iter()
            .chain([("shared_buffers", buffers.as_str())])
            .chain(own)
        {
            // pg_ctl hands these to a shell.
            ensure!(
                value
                    .chars()
                    .all(|it| it.is_ascii_alphanumeric() || "._".contains(it)),
                "{name} has an odd value"
            );
            pg_ctl.args(["-o", &format!("-c {name}={value}")]);
        }
        self.run(&mut pg_ctl).map(|()| Running(self))
    }

    fn data_dir(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    fn program(&self, name: &str) -> Command {
        let mut command = unprivileged(&self.bindir.join(name));
        command
            .env("PGDATA", self.data_dir())
            .current_dir(self.folder.path());
        command
    }

    fn run(&self, command: &mut Command) -> Result<()> {
        let program = Path::new(command.get_program()).display().to_string();
        let output = command.output().with_context(|| {
            format!("cannot run {program} in {} (under sudo it runs as nobody); see --bindir and --scratch-dir", self.folder.path().display())
        })?;
        if !output.status.success() {
            let log = std::fs::read_to_string(self.folder.path().join(LOG)).unwrap_or_default();
            let stderr = String::from_utf8_lossy(&output.stderr);
            let fatal = log
                .lines()
                .rev()
                .find_map(|line| Some(line.split_once("FATAL:")?.1));
            bail!("{program} failed: {}", fatal.unwrap_or(&stderr).trim());
        }
        Ok(())
    }
}

fn fill(client: &mut Client, accounts: u64) -> Result<()> {
    client.batch_execute(&format!(
        "CREATE TABLE accounts AS
             SELECT id, id % 100 AS branch, id % 1000 AS balance, ''::char(84) AS note FROM generate_series(1, {accounts}::int) id;
         ALTER TABLE accounts ADD PRIMARY KEY (id);
         CREATE TABLE events AS
             SELECT id, (id * 7919::int8 % 250000)::int + 1 AS cause, id % 50 AS kind, id % 997 AS amount FROM generate_series(1, 250000) id"
    ))?;
    Ok(client.batch_execute("VACUUM (FREEZE, ANALYZE) accounts, events")?)
}

impl Drop for Scratch {
    fn drop(&mut self) {
        if let Some(mut input) = self.janitors[0].stdin.take() {
            let _ = input.write_all(b"\n");
        }
        self.janitors
            .iter_mut()
            .for_each(|janitor| _ = janitor.wait());
    }
}

fn start_janitors(bindir: &Path, folder: &Path) -> io::Result<[Child; 2]> {
    // In a group of its own, a janitor does not get the terminal's Ctrl-C.
    let spawn = |command: &mut Command| {
        command
            .arg(folder)
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
    };
    let mut first = unprivileged(Path::new("/bin/sh"));
    first
        .args(["-c", JANITOR, "cvmtune-janitor"])
        .arg(bindir.join("pg_ctl"));
    let mut first = spawn(first.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut last = Command::new("/bin/sh");
    last.args(["-c", LAST_JANITOR, "cvmtune-janitor"])
        .env("PATH", PATH)
        .stdout(Stdio::null());
    let last = spawn(last.stdin(first.stdout.take().map_or(Stdio::null(), Stdio::from)))?;
    Ok([first, last])
}

impl Running<'_> {
    pub fn connect(&self) -> Result<Server> {
        let data_dir = self.0.data_dir().display().to_string();
        // The empty values keep the environment and the service file from leading elsewhere.
        let dsn = format!(
            "host='{}' hostaddr='' port=5432 user={ROLE} dbname=postgres options='' target_session_attrs=any",
            data_dir.replace('\\', r"\\").replace('\'', r"\'")
        );
        let mut server = connection::connect(&dsn.into())?;
        let row = server
            .client
            .query_one("SELECT current_setting('data_directory')", &[])?;
        ensure!(
            row.try_get::<&str>(0)? == data_dir,
            "the connection led to another server"
        );
        Ok(server)
    }

    pub fn stop(self) -> Result<()> {
        self.0.run(
            self.0
                .program("pg_ctl")
                .args(["stop", "--silent", "--mode", "fast"]),
        )
    }
}

fn unprivileged(program: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", PATH).env("TZ", "GMT");
    command.current_dir("/").stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// The real server may share the memory and the disk, so half of what is free is left to it.
fn check_room(folder: &Path, buffers_bytes: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(folder)?;
    for (what, needed_bytes, free_bytes, fix) in [
        // Two clusters run at once.
        (
            "memory",
            2 * buffers_bytes,
            platform::memory_headroom_bytes(Path::new("/"))?,
            "try it on a larger machine of the same kind",
        ),
        (
            "disk",
            buffers_bytes,
            disk.f_bavail.saturating_mul(disk.f_frsize),
            "pass another --scratch-dir",
        ),
    ] {
        let needed_bytes = needed_bytes + OVERHEAD_BYTES;
        ensure!(
            needed_bytes <= free_bytes / 2,
            "it needs {} of {what}, and takes at most half of the {} that is free; {fix}",
            bytes(needed_bytes),
            bytes(free_bytes)
        );
    }
    Ok(())
}
