//! One CPU's ring of samples, grouped with the counters that tell what it lost.

use std::collections::BTreeMap;
use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use perf_event::{Builder, Counter, ReadFormat, SampleFlag, Sampler};

use super::bounce_totals::{BounceTotals, COUNTED_BITS, Totals};
use super::devices::{Names, Traffic};
use super::format::Format;
use super::sys;
use crate::sample::refusal::{Circumstances, ring_refused};
use crate::sample::{DeviceBounces, Reading};

const PERF_RECORD_SAMPLE: u32 = 9;
const HEADER_BYTES: usize = 8;
/// With less room than this, a sample and the notice of an earlier loss may not have fitted.
const FULL_MARGIN_BYTES: usize = 512;

pub struct Ring {
    sampler: Sampler,
    /// One counter for each of `COUNTED_BITS`.
    bit_counters: Vec<Counter>,
    capacity_bytes: usize,
    bounce_totals: BounceTotals,
    traffic: Traffic,
    had_records: bool,
    was_full: bool,
    enabled_at_last_check: Option<Duration>,
}

impl Ring {
    /// `builder` names the tracepoint and the CPU.
    pub fn open(
        builder: &Builder,
        format: &Format,
        capacity_bytes: usize,
        circumstances: Circumstances,
    ) -> Reading<Self> {
        let refused = |error| circumstances.explain(&error, false);
        let mut leader = builder
            .clone()
            .sample(SampleFlag::RAW)
            .sample_period(1)
            .wakeup_watermark(capacity_bytes / 4)
            .read_format(ReadFormat::GROUP | ReadFormat::TOTAL_TIME_ENABLED)
            .build()
            .map_err(refused)?;
        // In one group the counters start at the same instant, and one call reads them all.
        let bit_counters = COUNTED_BITS
            .map(|bit| {
                let counter = builder
                    .clone()
                    .enabled(true)
                    .build_with_group(&mut leader)?;
                sys::set_filter(
                    &counter,
                    &format!("{} & {}", format.size_field, 1u64 << bit),
                )?;
                Ok(counter)
            })
            .collect::<io::Result<_>>()
            .map_err(refused)?;
        let mut sampler = leader
            .sampled(capacity_bytes)
            .map_err(|error| ring_refused(&error, capacity_bytes))?;
        sampler.enable().map_err(refused)?;
        Ok(Self {
            sampler,
            bit_counters,
            capacity_bytes,
            bounce_totals: BounceTotals::default(),
            traffic: Traffic::default(),
            had_records: false,
            was_full: false,
            enabled_at_last_check: None,
        })
    }

    pub fn descriptor(&self) -> BorrowedFd<'_> {
        sys::descriptor(&self.sampler)
    }

    pub fn sampled_bytes(&self) -> u64 {
        self.traffic.sampled_bytes()
    }

    /// Reads one ringful at most, so that a flood cannot hold the caller.
    pub fn drain(&mut self, format: &Format, names: &mut Names) {
        let mut read_bytes = 0;
        while read_bytes < self.capacity_bytes
            && let Some(record) = self.sampler.next_record()
        {
            read_bytes += HEADER_BYTES + record.len();
            // A sample that does not decode stays unaccounted for, and so counts as lost.
            if record.ty() == PERF_RECORD_SAMPLE
                && let Some(mapping) = format.decode(&record.to_contiguous())
            {
                self.bounce_totals.record(mapping.bytes);
                self.traffic
                    .record(names.slot(mapping.device), mapping.bytes);
            }
        }
        self.had_records |= read_bytes > 0;
        self.was_full |= read_bytes + FULL_MARGIN_BYTES > self.capacity_bytes;
    }

    /// Ends an interval: adds its traffic to `devices`, and returns the number of events lost.
    pub fn report(
        &mut self,
        format: &Format,
        names: &mut Names,
        devices: &mut BTreeMap<String, DeviceBounces>,
    ) -> io::Result<u64> {
        self.drain(format, names);
        // Reading the counts interrupts their CPU, and a ring that stayed empty has lost nothing.
        let totals = if self.had_records {
            self.kernel_totals()?
        } else {
            None
        };
        self.had_records = false;
        if totals.is_some() {
            self.drain(format, names);
        }
        let loss = self
            .bounce_totals
            .settle(totals, std::mem::take(&mut self.was_full));
        self.traffic.report(loss, names, devices);
        Ok(loss.events)
    }

    /// Whether the ring's clock has stopped since the previous call, as its CPU going offline does.
    pub fn stood_still(&mut self) -> bool {
        let enabled = self
            .sampler
            .read_group()
            .ok()
            .and_then(|group| group.time_enabled());
        std::mem::replace(&mut self.enabled_at_last_check, enabled) == enabled
    }

    /// Reads the kernel's counts. Returns `None` once a CPU going offline has broken up the group.
    fn kernel_totals(&mut self) -> io::Result<Option<Totals>> {
        let group = self.sampler.read_group()?;
        let count = |counter| group.get(counter).map(|entry| entry.value());
        let counted_bytes = COUNTED_BITS
            .zip(&self.bit_counters)
            .try_fold(0u64, |sum, (bit, counter)| {
                sum.checked_add(count(counter)? << bit)
            });
        let totals = count(&self.sampler).zip(counted_bytes);
        Ok(totals.map(|(events, counted_bytes)| Totals {
            events,
            counted_bytes,
        }))
    }
}
