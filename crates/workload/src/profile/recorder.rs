//! Reads the counters at given moments, and records the difference between two readings.

use std::time::Instant;

use anyhow::Result;

use super::measure::{self, Measure, Measures};
use super::{Run, Span, WorkloadProfile};
use cvmtune_telemetry::platform::{self, Hardware};
use cvmtune_telemetry::sample::{BounceLog, ProcessCounters, Reading, Tallies, Unavailable};

const MOST_NOTES: usize = 20;

pub struct Recorder {
    pub profile: WorkloadProfile,
    /// The log of bounces, or why there is none, as when the work is on another machine.
    bounces: Reading<BounceLog>,
}

pub struct Moment {
    at: Instant,
    tallies: Option<Tallies>,
    bounces_at: Instant,
}

impl Recorder {
    pub fn start(subject: String) -> Result<Self> {
        Ok(Self {
            profile: WorkloadProfile {
                kind: WorkloadProfile::KIND.into(),
                version: WorkloadProfile::VERSION,
                started_at: Some(jiff::Timestamp::now()),
                subject,
                technology: Some(platform::detect_here().technology),
                hardware: Some(Hardware::here()),
                ..WorkloadProfile::default()
            },
            bounces: Ok(BounceLog::start()?),
        })
    }

    /// Marks every measure but time as unavailable.
    pub(super) fn work_is_elsewhere(&mut self, why: Unavailable) {
        (self.profile.technology, self.profile.hardware) = (None, None);
        for (measure, ..) in Measure::SHOWN.into_iter().skip(1) {
            self.profile.unavailable.insert(measure, why.clone());
        }
        self.bounces = Err(why);
    }

    pub(super) fn discard_counts(&mut self, run: &mut Run, why: Unavailable) {
        let is_kept =
            |measure: &Measure| matches!(measure, Measure::Seconds | Measure::BouncedBytes);
        for &measure in run
            .total
            .measures
            .keys()
            .filter(|measure| !is_kept(measure))
        {
            self.profile.unavailable.insert(measure, why.clone());
        }
        let phases = run.phases.iter_mut().map(|phase| &mut phase.span);
        for span in phases.chain([&mut run.total]) {
            span.measures.retain(|measure, _| is_kept(measure));
        }
    }

    pub(super) fn note(&mut self, note: String) {
        if self.profile.notes.len() < MOST_NOTES {
            self.profile.notes.insert(note);
        }
    }

    pub(super) fn moment(&mut self, counters: Option<&mut ProcessCounters>) -> Moment {
        let at = Instant::now();
        Moment {
            at,
            tallies: counters.map(|counters| {
                self.profile.includes_kernel = Some(counters.includes_kernel);
                counters.read()
            }),
            bounces_at: self.bounces.as_ref().map_or(at, BounceLog::now),
        }
    }

    pub(super) fn span(&mut self, start: &Moment, end: &Moment) -> Span {
        let log = self.bounces.as_ref().map_err(Clone::clone);
        let timeline = log.and_then(|log| log.each_second(start.bounces_at, end.bounces_at));
        let bounced = timeline
            .clone()
            .map(|seconds| seconds.into_iter().map(|bytes| bytes as f64).sum());
        let counts = end.tallies.as_ref().zip(start.tallies.as_ref());
        let counts = counts
            .into_iter()
            .flat_map(|(end, start)| end.since(start))
            .map(|(counted, count)| {
                let (measure, convert) = Measure::of_count(counted);
                (measure, count.map(convert))
            });
        let mut measures = Measures::from([(Measure::Seconds, (end.at - start.at).as_secs_f64())]);
        for (measure, reading) in counts.chain([(Measure::BouncedBytes, bounced)]) {
            match reading {
                Ok(value) => drop(measures.insert(measure, value)),
                Err(mut why) => {
                    // A profile's JSON holds only the text of a fix.
                    why.fix = why.fix.as_deref().map(Into::into);
                    self.profile.unavailable.insert(measure, why);
                }
            }
        }
        Span {
            measures: measure::with_quotients(measures),
            bounced_bytes_each_second: timeline.ok(),
            timed_out: false,
        }
    }

    pub(super) fn finish(mut self) -> WorkloadProfile {
        if let Ok(lost @ 1..) = self.bounces.as_ref().map(BounceLog::lost_events) {
            self.note(format!(
                "The size of {lost} bounces is estimated: they came too fast to read."
            ));
        }
        self.profile
    }
}
