//! Adds up the samplers' intervals since the daemon started.

use std::collections::{BTreeMap, VecDeque};

use cvmtune_files::config::ClusterName;
use cvmtune_telemetry::sample::{Counts, DeviceBounces, Event, KernelReadings, Pool};

/// A peak is kept for longer than the gap between two scrapes, so that none is missed.
const PEAK_SECONDS: f64 = 60.0;
const MOST_DEVICES: usize = 256;

#[derive(Debug, Clone, Default)]
pub struct Totals {
    machine: BTreeMap<Event, f64>,
    clusters: BTreeMap<ClusterName, BTreeMap<Event, f64>>,
    devices: BTreeMap<String, DeviceBounces>,
    lost_events: u64,
    /// The length of each recent interval in seconds, and its peak.
    pool_peaks: VecDeque<(f64, u64)>,
    latest: Option<KernelReadings>,
}

/// The counters of the machine or of PostgreSQL.
pub(super) struct CounterTotals<'a> {
    pub name: &'static str,
    totals: &'a BTreeMap<Event, f64>,
    latest: &'a Counts,
}

impl CounterTotals<'_> {
    fn latest(&self, event: Event) -> Option<f64> {
        self.latest.get(&event)?.as_ref().ok().copied()
    }

    /// A total is absent while its event is not counted, as a flat one would read as a rate of zero.
    pub fn total(&self, event: Event) -> Option<f64> {
        self.latest(event).and(self.totals.get(&event).copied())
    }

    pub fn cycles_per_instruction(&self) -> Option<f64> {
        Some(self.latest(Event::Cycles)? / self.latest(Event::Instructions)?)
    }
}

impl Totals {
    pub fn add(&mut self, readings: KernelReadings) {
        let add = |totals: &mut BTreeMap<Event, f64>, counts: &Counts| {
            for (event, count) in counts {
                if let Ok(count) = count {
                    *totals.entry(*event).or_default() += count;
                }
            }
        };
        add(&mut self.machine, &readings.machine);
        for name in readings
            .clusters
            .keys()
            .cloned()
            .chain([ClusterName::DEFAULT])
        {
            let counts = readings.of_cluster(&name);
            add(self.clusters.entry(name).or_default(), counts);
        }
        if let Ok(bounces) = &readings.bounces {
            self.lost_events = self.lost_events.saturating_add(bounces.lost_events);
            for (device, added) in &bounces.devices {
                let has_room =
                    self.devices.len() < MOST_DEVICES || self.devices.contains_key(device);
                let total = self
                    .devices
                    .entry(if has_room { device } else { "other" }.to_owned())
                    .or_default();
                total.bytes = total.bytes.saturating_add(added.bytes);
                total.mappings = total.mappings.saturating_add(added.mappings);
                total.estimated_bytes = total.estimated_bytes.saturating_add(added.estimated_bytes);
            }
        }
        let peak_bytes = readings
            .pool
            .as_ref()
            .map_or(0, |pool| pool.peak_used_bytes);
        self.pool_peaks
            .push_front((readings.interval_seconds, peak_bytes));
        let mut age_seconds = 0.0;
        self.pool_peaks.retain(|(seconds, _)| {
            let is_recent = age_seconds < PEAK_SECONDS;
            age_seconds += seconds;
            is_recent
        });
        self.latest = Some(readings);
    }

    pub fn pool(&self) -> Option<Pool> {
        let pool = self.latest.as_ref()?.pool.as_ref().ok()?;
        let peak_used_bytes = self.pool_peaks.iter().map(|&(_, bytes)| bytes).max()?;
        Some(Pool {
            peak_used_bytes,
            ..*pool
        })
    }

    pub(super) fn of_machine(&self) -> Option<CounterTotals<'_>> {
        Some(CounterTotals {
            name: "machine",
            totals: &self.machine,
            latest: &self.latest.as_ref()?.machine,
        })
    }

    pub(super) fn of_cluster(&self, name: &ClusterName) -> Option<CounterTotals<'_>> {
        Some(CounterTotals {
            name: "postgres",
            totals: self.clusters.get(name)?,
            latest: self.latest.as_ref()?.of_cluster(name),
        })
    }

    /// Returns each device's totals and the lost events, while the tracepoint is read.
    pub(super) fn bounces(&self) -> Option<(&BTreeMap<String, DeviceBounces>, u64)> {
        self.latest.as_ref()?.bounces.as_ref().ok()?;
        Some((&self.devices, self.lost_events))
    }
}
