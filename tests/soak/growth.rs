//! The private memory and the descriptors of every lasting process of the server and the daemon.

use std::collections::BTreeMap;
use std::time::Duration;

use procfs::process::all_processes;

use crate::trouble::Stage;

const SLACK_KIB: u64 = 2 << 10;
/// malloc keeps a varying part of what a TPC-H query freed.
const ANALYSTS_SLACK_KIB: u64 = 12 << 10;
const SLACK_DESCRIPTORS: usize = 32;
/// These live for one job, so they may still be filling their caches at the first look.
const ONE_JOB: [&str; 3] = ["cvmtune replay", "parallel worker", "autovacuum worker"];

struct Size {
    name: String,
    slack_kib: u64,
    kib: u64,
    descriptors: usize,
}

/// By pid.
pub struct Sizes(BTreeMap<i32, Size>);

impl Sizes {
    /// The least over some seconds, as a running query holds more.
    pub fn of(stage: &Stage) -> Self {
        let roots = [stage.daemon.pid(), stage.cluster.postmaster_pid() as i32];
        let analysts = stage
            .cluster
            .psql("SELECT pid FROM pg_stat_activity WHERE application_name = 'analyst'");
        let mut sizes = BTreeMap::<_, Size>::new();
        for _ in 0..20 {
            for process in all_processes().unwrap().flatten() {
                let Ok(status) = process.status() else {
                    continue;
                };
                if let (true, Some(kib), Ok(descriptors), Ok(words)) = (
                    roots.contains(&status.pid) || roots.contains(&status.ppid),
                    status.rssanon,
                    process.fd_count(),
                    process.cmdline(),
                ) {
                    let name: String = words.join(" ").chars().take(60).collect();
                    if status.name == "cvmtune-sweep" || ONE_JOB.iter().any(|it| name.contains(it))
                    {
                        continue;
                    }
                    let is_analyst = analysts.lines().any(|pid| pid.parse() == Ok(status.pid));
                    let size = sizes.entry(status.pid).or_insert(Size {
                        name,
                        slack_kib: if is_analyst {
                            ANALYSTS_SLACK_KIB
                        } else {
                            SLACK_KIB
                        },
                        kib,
                        descriptors,
                    });
                    (size.kib, size.descriptors) =
                        (size.kib.min(kib), size.descriptors.min(descriptors));
                }
            }
            std::thread::sleep(Duration::from_millis(150));
        }
        Self(sizes)
    }

    pub fn assert_no_growth_since(&self, earlier: &Self) {
        let pairs: Vec<_> = (self.0.iter())
            .filter_map(|(pid, size)| Some((earlier.0.get(pid)?, size)))
            .collect();
        assert!(pairs.len() > 32 + 2, "{} processes lived on", pairs.len());
        for (before, after) in &pairs {
            println!(
                "{:>6} to {:>6} KiB, {:>3} to {:>3} descriptors: {}",
                before.kib, after.kib, before.descriptors, after.descriptors, after.name
            );
        }
        for (before, after) in pairs {
            assert!(
                after.kib <= before.kib + before.slack_kib
                    && after.descriptors <= before.descriptors + SLACK_DESCRIPTORS,
                "{} has grown",
                after.name
            );
        }
    }
}
