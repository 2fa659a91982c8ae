//! Stands in for a machine whose memory is too small for the data. Unlike a memory cgroup it needs
//! no privilege, and unlike a drop before each run it also holds for the runs that `tune` makes.

use std::fs::{self, File};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::Result;
use cvmtune_testkit::Cluster;

use super::analytics;

pub const PERIOD: Duration = Duration::from_millis(50);

/// Until it is dropped, the kernel keeps no page of the schema for longer than [`PERIOD`].
pub struct Eviction {
    _stop: Sender<()>,
}

impl Eviction {
    pub fn start(cluster: &Cluster, schema: &str) -> Result<Self> {
        let paths = cluster.psql(&format!(
            "SELECT pg_relation_filepath(oid) FROM pg_class WHERE relnamespace = '{schema}'::regnamespace AND relkind IN ('r', 'i')"
        ));
        let mut files = Vec::new();
        for path in paths.lines().map(|path| cluster.data_dir().join(path)) {
            // A relation has a file for each gigabyte.
            let further = (1..).map(|number| path.with_extension(number.to_string()));
            files.push(File::open(&path)?);
            for path in further.take_while(|path| fs::exists(path).unwrap_or(false)) {
                files.push(File::open(path)?);
            }
        }
        files.iter().try_for_each(analytics::evict)?;
        let (_stop, stopped) = mpsc::channel();
        std::thread::spawn(move || {
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                if let Err(error) = files.iter().try_for_each(analytics::evict) {
                    return println!("Eviction has stopped, so the data is cached: {error}");
                }
            }
        });
        Ok(Self { _stop })
    }
}
