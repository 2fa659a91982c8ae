//! For tests: a shell that spins in a cgroup of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};

pub struct Spinner {
    child: Child,
    pub cgroup: PathBuf,
}

impl Spinner {
    /// Starts the shell, or returns `None` if no cgroup can be made, as without root.
    pub fn start(name: &str) -> Option<Self> {
        let hierarchy = ["perf_event", "unified", ""]
            .map(|name| Path::new("/sys/fs/cgroup").join(name))
            .into_iter()
            .find(|path| path.join("cgroup.procs").exists())?;
        let cgroup = hierarchy.join(format!("cvmtune-{name}-{}", std::process::id()));
        fs::create_dir(&cgroup).ok()?;
        let child = Command::new("sh")
            .args(["-c", "while :; do :; done"])
            .spawn()
            .unwrap();
        let spinner = Self { child, cgroup };
        fs::write(
            spinner.cgroup.join("cgroup.procs"),
            spinner.child.id().to_string(),
        )
        .unwrap();
        Some(spinner)
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        let _ = fs::remove_dir(&self.cgroup);
    }
}
