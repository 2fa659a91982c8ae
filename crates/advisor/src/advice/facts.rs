//! All that the rules know. Whatever could not be found out is absent.

use std::collections::BTreeMap;

use cvmtune_calibrate::Profile;
use cvmtune_client::facts::ServerFacts;
use cvmtune_client::units::Measurement;
use cvmtune_probe::{Interval, Overheads};
use cvmtune_telemetry::platform::KernelSettings;
use cvmtune_telemetry::sample::{Pool, ServerProcess};

use super::{Item, RecentPast, Verified, patroni};
use crate::overhead::Breakdown;

#[derive(Debug, Clone, Default)]
pub struct Facts {
    pub kernel: KernelSettings,
    /// Whether all DMA goes through bounce buffers, as in a confidential VM.
    pub is_bouncing: bool,
    pub is_tdx: bool,
    pub pool: Option<Pool>,
    pub overheads: Overheads,
    pub huge_page_saving_ns: Option<Interval>,
    pub copy_bytes_per_second: Option<f64>,
    pub may_have_small_host_pages: bool,
    /// The postmaster of the server that is connected to, or else the only one that can be seen.
    pub process: Option<ServerProcess>,
    /// The least hugetlb limit of any PostgreSQL on this machine, as any of them may take the pool.
    pub least_hugetlb_limit_bytes: Option<u64>,
    pub servers_on_small_pages: usize,
    pub server: Option<ServerFacts>,
    /// Whether the stored cost units are complete, if any are stored.
    pub are_units_whole: Option<bool>,
    /// The share of the reads past `shared_buffers` that the kernel's cache misses too.
    pub storage_share: Option<f64>,
    /// The item and the text of each drop-in file that cvmtune has written, by its path.
    pub drop_ins: BTreeMap<String, (Item, String)>,
    pub verified: Vec<Verified>,
    /// The items are ranked by this, however short a time it covers.
    pub overhead: Option<Breakdown>,
    pub recent: RecentPast,
}

impl Facts {
    pub fn take_profile(&mut self, profile: &Profile) {
        self.overheads = Overheads {
            // The median would go on showing a clock source that has since been replaced.
            clock_read_ns: profile.sweep.overheads.clock_read_ns,
            ..profile.level.overheads
        };
        self.huge_page_saving_ns = profile.huge_page_saving_ns();
        self.copy_bytes_per_second = Some(profile.level.copy_bytes_per_second);
        self.may_have_small_host_pages = profile.may_have_small_host_pages();
    }

    pub fn take_units(&mut self, units: &Measurement) {
        self.are_units_whole = Some(units.is_whole());
        let reads = units.reads.filter(|reads| reads.past_buffers > 0.0);
        self.storage_share = reads.map(|reads| reads.from_storage / reads.past_buffers);
    }

    /// The server's statistics must be in already, as this takes the older part off them.
    pub fn take_recent_past(&mut self, recent: RecentPast) {
        if let Some((server, earlier)) = self.server.as_mut().zip(recent.statistics) {
            server.statistics = server
                .statistics
                .since(earlier)
                .unwrap_or(server.statistics);
        }
        self.overhead.clone_from(&recent.overhead);
        self.recent = recent;
    }

    pub(super) fn is_under_patroni(&self) -> bool {
        let unit = self.process.as_ref().and_then(|it| it.unit.as_deref());
        unit.is_some_and(patroni::is_its_unit)
            || self.server.as_ref().is_some_and(|it| it.is_under_patroni)
    }

    pub(super) fn has_drop_in(&self, item: Item) -> bool {
        self.drop_ins.values().any(|(owner, _)| *owner == item)
    }

    /// The memory that PostgreSQL may use: the machine's, or its cgroup's if that is less.
    pub(super) fn memory_bytes(&self) -> u64 {
        let limit = self.process.as_ref().and_then(|it| it.limits.memory_bytes);
        self.kernel.memory_bytes.min(limit.unwrap_or(u64::MAX))
    }
}
