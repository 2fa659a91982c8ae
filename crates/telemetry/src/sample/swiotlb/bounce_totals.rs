//! Works out what one ring has lost, from the kernel's counts and the samples that were read.
//!
//! A full ring keeps the start of a burst, whose sizes need not be like the rest. So the kernel
//! counts for us: for each bit of the size, the events that have it set. Those counts add up to
//! the bytes, whether or not a sample was kept.
//!
//! So the number of mappings is exact, though a few may be reported in a later interval. The bytes
//! are exact for multiples of 64, such as disk blocks, and otherwise within 63 for each lost
//! mapping. The loss is split between devices in proportion to the samples kept on that CPU, which
//! can be far off when several devices bounce at once.

use std::ops::RangeInclusive;

/// No mapping exceeds 256 KiB. Each bit costs the kernel a test on every event, so the lowest,
/// worth less than 64 bytes together, are left to the samples.
pub const COUNTED_BITS: RangeInclusive<u32> = 6..=18;
const COUNTED_MASK: u64 = (2 << *COUNTED_BITS.end()) - (1 << *COUNTED_BITS.start());

/// Totals since the ring was opened.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Totals {
    pub events: u64,
    /// The part of the sizes that lies in `COUNTED_BITS`.
    pub counted_bytes: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Loss {
    pub events: u64,
    pub bytes: u64,
}

#[derive(Debug, Default)]
pub struct BounceTotals {
    /// The events that were read as samples, or were already reported as lost.
    accounted: Totals,
    /// The kernel's totals at the end of the previous interval.
    previous: Totals,
    was_full_before: bool,
    /// This interval's samples, and the part of their sizes that the kernel does not count.
    samples: u64,
    uncounted_bytes: u64,
    mean_uncounted_bytes: f64,
}

impl BounceTotals {
    pub fn record(&mut self, bytes: u64) {
        self.accounted.events += 1;
        self.accounted.counted_bytes += bytes & COUNTED_MASK;
        self.samples += 1;
        self.uncounted_bytes = self.uncounted_bytes.saturating_add(bytes & !COUNTED_MASK);
    }

    /// Ends an interval. `kernel` was read before the ring's last drain, or not at all if it was idle.
    ///
    /// The kernel counts an event just before it writes the sample. Unless the ring was full, a
    /// missing sample is therefore given until the next interval to arrive.
    pub fn settle(&mut self, kernel: Option<Totals>, was_full: bool) -> Loss {
        let latest = kernel.unwrap_or(self.previous);
        // A ring that filled just after `kernel` was read shows its loss one interval later.
        let due = if was_full || self.was_full_before {
            latest
        } else {
            self.previous
        };
        (self.previous, self.was_full_before) = (latest, was_full);
        if self.samples > 0 {
            self.mean_uncounted_bytes = self.uncounted_bytes as f64 / self.samples as f64;
            (self.samples, self.uncounted_bytes) = (0, 0);
        }
        let events = due.events.saturating_sub(self.accounted.events);
        let counted_bytes = due
            .counted_bytes
            .saturating_sub(self.accounted.counted_bytes);
        self.accounted.events += events;
        self.accounted.counted_bytes += counted_bytes;
        let uncounted_bytes = (events as f64 * self.mean_uncounted_bytes).round() as u64;
        Loss {
            events,
            bytes: counted_bytes.saturating_add(uncounted_bytes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kernel(sizes: &[u64]) -> Option<Totals> {
        let counted_bytes = sizes.iter().map(|size| size & COUNTED_MASK).sum();
        Some(Totals {
            events: sizes.len() as u64,
            counted_bytes,
        })
    }

    #[test]
    fn large_mappings_lost_behind_small_ones_are_recovered() {
        let mut bounce_totals = BounceTotals::default();
        bounce_totals.record(16);
        let loss = bounce_totals.settle(kernel(&[16, 262_144, 4096 + 16]), true);
        assert_eq!(
            loss,
            Loss {
                events: 2,
                bytes: 262_144 + 4096 + 2 * 16
            }
        );
        assert_eq!(bounce_totals.settle(None, false), Loss::default());
    }

    #[test]
    fn an_event_in_flight_is_not_lost() {
        let mut bounce_totals = BounceTotals::default();
        bounce_totals.record(4096);
        assert_eq!(
            bounce_totals.settle(kernel(&[4096, 8192]), false),
            Loss::default()
        );
        bounce_totals.record(8192);
        assert_eq!(
            bounce_totals.settle(kernel(&[4096, 8192]), false),
            Loss::default()
        );
        assert_eq!(bounce_totals.settle(None, false), Loss::default());
    }

    #[test]
    fn an_event_that_never_arrives_is_lost_once() {
        let mut bounce_totals = BounceTotals::default();
        assert_eq!(
            bounce_totals.settle(kernel(&[8192]), false),
            Loss::default()
        );
        assert_eq!(
            bounce_totals.settle(None, false),
            Loss {
                events: 1,
                bytes: 8192
            }
        );
        assert_eq!(bounce_totals.settle(None, false), Loss::default());
    }
}
