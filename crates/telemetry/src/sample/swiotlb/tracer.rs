//! A tracepoint's rings on all CPUs.

use std::path::Path;
use std::time::Duration;

use perf_event::events::Tracepoint;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::devices::Names;
use super::format::Format;
use super::ring::Ring;
use crate::sample::perf::{PerfTarget, online_cpus};
use crate::sample::refusal::Circumstances;
use crate::sample::{Bounces, Reading, Unavailable};

const MAX_RING_BYTES: u64 = 64 << 20;
/// How long to sleep where poll(2) would return at once, again and again.
const FAILED_POLL_PAUSE: Duration = Duration::from_millis(20);

pub struct Tracer {
    format: Format,
    rings: Vec<Ring>,
    names: Names,
}

impl Tracer {
    pub fn on_every_cpu(format: Format, ring_bytes: u64) -> Reading<Self> {
        let root = Path::new("/");
        Self::open(
            root,
            format,
            PerfTarget::Machine(&online_cpus(root)?),
            ring_bytes,
        )
    }

    pub(super) fn open(
        root: &Path,
        format: Format,
        scope: PerfTarget,
        ring_bytes: u64,
    ) -> Reading<Self> {
        let circumstances = Circumstances::read(root);
        let rings = scope
            .builders(Tracepoint::with_id(format.id))
            .iter()
            .map(|builder| Ring::open(builder, &format, capacity_bytes(ring_bytes), circumstances))
            .collect::<Reading<_>>()?;
        Ok(Self {
            format,
            rings,
            names: Names::default(),
        })
    }

    /// Sleeps until a ring passes its watermark or `timeout` is over, then empties them all.
    pub fn wait_and_drain(&mut self, timeout: Duration) {
        let mut waits: Vec<_> = (self.rings.iter())
            .map(|ring| PollFd::from_borrowed_fd(ring.descriptor(), PollFlags::IN))
            .collect();
        let polled = poll(&mut waits, Timespec::try_from(timeout).ok().as_ref());
        if polled.is_err()
            || waits
                .iter()
                .any(|wait| !PollFlags::IN.contains(wait.revents()))
        {
            std::thread::sleep(timeout.min(FAILED_POLL_PAUSE));
        }
        for ring in &mut self.rings {
            ring.drain(&self.format, &mut self.names);
        }
    }

    /// The bytes sampled so far in this interval.
    pub fn sampled_bytes(&self) -> u64 {
        self.rings
            .iter()
            .map(Ring::sampled_bytes)
            .fold(0, u64::saturating_add)
    }

    /// The traffic since the previous call.
    pub fn read(&mut self) -> Reading<Bounces> {
        let mut bounces = Bounces::default();
        for ring in &mut self.rings {
            let lost = ring.report(&self.format, &mut self.names, &mut bounces.devices);
            bounces.lost_events += lost.map_err(|error| {
                Unavailable::without_fix(format!("cannot read the tracepoint's counts: {error}"))
            })?;
        }
        Ok(bounces)
    }

    pub fn lost_a_cpu(&mut self) -> bool {
        self.rings.iter_mut().any(Ring::stood_still)
    }
}

fn capacity_bytes(wanted_bytes: u64) -> usize {
    (wanted_bytes.min(MAX_RING_BYTES) as usize)
        .max(rustix::param::page_size())
        .next_power_of_two()
}

#[cfg(test)]
mod tests;
