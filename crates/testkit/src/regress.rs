//! PostgreSQL's regression suite, which only a server from `scripts/assert-postgres` comes with.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::geteuid;

use crate::cluster::NOBODY;
use crate::process::output_of;
use crate::{Cluster, installation};

/// One finished run of the suite.
#[derive(Debug)]
pub struct Regression {
    /// A copy of the suite that also holds `results`. It is removed with the cluster.
    pub directory: PathBuf,
    /// Whether `pg_regress` found every result as expected.
    pub has_passed: bool,
}

impl Regression {
    pub fn run_on(cluster: &Cluster) -> Self {
        let bin = output_of(Command::new(installation::pg_config()).arg("--bindir"));
        let suite = Path::new(&bin).with_file_name("regress");
        assert!(
            suite.exists(),
            "PG_CONFIG must come from scripts/assert-postgres"
        );
        // The server reads the suite's data and writes beside it, so its user must own the copy.
        let directory = cluster.directory().join("regress");
        output_of(Command::new("cp").arg("-R").args([&suite, &directory]));
        let mut pg_regress = cluster.program(directory.join("pg_regress").to_str().unwrap());
        if geteuid().is_root() {
            let owner = format!("{NOBODY}:{NOBODY}");
            output_of(Command::new("chown").args(["-R", &owner]).arg(&directory));
            pg_regress.uid(NOBODY).gid(NOBODY);
        }
        let output = pg_regress
            .current_dir(&directory)
            .args(["--dlpath=.", "--schedule=parallel_schedule", "--bindir"])
            .arg(&cluster.bin)
            .output()
            .unwrap();
        // Status 1 means that results differ, and any other that the suite did not run.
        assert!(
            matches!(output.status.code(), Some(0 | 1)),
            "pg_regress failed:\n{}{}",
            String::from_utf8_lossy(&output.stdout),
            String::from_utf8_lossy(&output.stderr)
        );
        Self {
            directory,
            has_passed: output.status.success(),
        }
    }
}
