//! Reads the counters at given moments, and records the difference between two readings.

use std::time::Instant;

use anyhow::Result;

use super::measure::{self, Measure, Measures};
use super::waits::Waits;
use super::{Run, Span, WorkloadProfile};
use cvmtune_advisor::overhead::{Activity, Costs};
use cvmtune_probe::Overheads;
use cvmtune_telemetry::platform::{self, Hardware};
use cvmtune_telemetry::sample::{
    BounceLog, Family, ProcessCounters, Reading, Tallies, Unavailable, Usage,
};

const MOST_NOTES: usize = 20;

pub struct Recorder {
    pub profile: WorkloadProfile,
    /// The log of bounces, or why there is none, as when the work is on another machine.
    bounces: Reading<BounceLog>,
    is_bouncing: bool,
    costs: Costs,
    waits: Option<Waits>,
    followed: Option<u32>,
}

pub struct Moment {
    at: Instant,
    tallies: Option<Tallies>,
    bounces_at: Instant,
    copied_bytes: Reading<f64>,
    usage: Option<Reading<Usage>>,
}

impl Moment {
    /// For work that has not begun, whose time must not include the reading of this moment.
    pub(super) fn moved_to_now(self, usage: Reading<Usage>) -> Self {
        Self {
            at: Instant::now(),
            usage: Some(usage),
            ..self
        }
    }
}

impl Recorder {
    pub fn start(subject: String, stored: &Overheads) -> Result<Self> {
        let technology = platform::detect_here().technology;
        let is_bouncing = platform::is_bouncing(technology);
        let costs = Costs {
            bounced_byte_ns: match is_bouncing {
                true => cvmtune_probe::run_copying().ok().map(|rate| 1e9 / rate),
                false => Some(0.0),
            },
            ..Costs::of_overheads(&cvmtune_probe::run_overheads_or(stored))
        };
        Ok(Self {
            is_bouncing,
            costs,
            waits: None,
            followed: None,
            profile: WorkloadProfile {
                kind: WorkloadProfile::KIND.into(),
                version: WorkloadProfile::VERSION,
                started_at: Some(jiff::Timestamp::now()),
                subject,
                technology: Some(technology),
                hardware: Some(Hardware::here()),
                ..WorkloadProfile::default()
            },
            bounces: Ok(BounceLog::start()?),
        })
    }

    /// Reads the waits of this process and its descendants from now on.
    pub(super) fn follow(&mut self, pid: u32) {
        if self.followed.replace(pid) != Some(pid) {
            self.waits = Waits::of(pid).ok();
        }
    }

    /// Does the same for a family that has just begun.
    pub(super) fn follow_new(&mut self, family: Family, first: Reading<Usage>) {
        self.waits = Waits::after(family, first).ok();
    }

    /// Marks every measure but time as unavailable.
    pub(super) fn work_is_elsewhere(&mut self, why: Unavailable) {
        (self.profile.technology, self.profile.hardware) = (None, None);
        for (measure, ..) in Measure::SHOWN.into_iter().skip(1) {
            self.profile.unavailable.insert(measure, why.clone());
        }
        (self.bounces, self.waits) = (Err(why), None);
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
            copied_bytes: match &self.bounces {
                _ if !self.is_bouncing => Ok(0.0),
                Ok(log) => log.copied_bytes(),
                Err(why) => Err(why.clone()),
            },
            usage: self.waits.as_ref().map(Waits::read),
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
        let counts = Vec::from_iter(counts);
        let faults = counts.iter().find(|it| it.0 == Measure::MinorFaults);
        let causes = self.causes(start, end, faults.and_then(|it| it.1.clone().ok()));
        for (measure, reading) in counts
            .into_iter()
            .chain([(Measure::BouncedBytes, bounced)])
            .chain(causes)
        {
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

    fn causes(
        &self,
        start: &Moment,
        end: &Moment,
        faults: Option<f64>,
    ) -> Vec<(Measure, Reading<f64>)> {
        let (Some(before), Some(after)) = (start.usage.clone(), end.usage.clone()) else {
            return Vec::new();
        };
        let activity = before.and_then(|before| {
            let mut usage = after?.since(before);
            // The counters follow parallel workers too, which are not the backend's children.
            usage.minor_faults = usage.minor_faults.max(faults.unwrap_or_default());
            Ok(Activity {
                usage,
                copied_bytes: (start.copied_bytes.clone())
                    .and_then(|before| Ok(end.copied_bytes.clone()? - before)),
                dtlb_misses: Err(Unavailable::without_fix("only a sweep times a TLB miss")),
            })
        });
        let seconds = |cause| {
            let activity = activity.as_ref().map_err(Clone::clone)?;
            activity
                .seconds_of(cause, &self.costs)
                .map_err(Unavailable::without_fix)
        };
        Measure::CAUSES
            .map(|(measure, cause)| (measure, seconds(cause)))
            .into()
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
