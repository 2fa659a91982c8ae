//! A cgroup of the benchmark's own, since PostgreSQL is counted only in one that is its alone.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

/// It is removed when dropped, which works only once its processes have ended.
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn create() -> Result<Self> {
        let hierarchy = ["perf_event", "unified", ""]
            .map(|name| Path::new("/sys/fs/cgroup").join(name))
            .into_iter()
            .find(|path| path.join("cgroup.procs").exists())
            .context("no cgroup hierarchy is mounted")?;
        let path = hierarchy.join(format!("cvmtune-bench-{}", std::process::id()));
        fs::create_dir(&path).context("cannot make a cgroup for PostgreSQL, which takes root")?;
        Ok(Self(path))
    }

    /// Moves a process in. The children that it starts from now on are in the cgroup too.
    pub fn adopt(&self, pid: u32) -> Result<()> {
        Ok(fs::write(self.0.join("cgroup.procs"), pid.to_string())?)
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}
