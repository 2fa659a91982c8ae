//! Defines the workload profile, and its JSON.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::measure::{self, Measure, Measures};
use cvmtune_telemetry::platform::{Hardware, Technology};
use cvmtune_telemetry::sample::Unavailable;

/// All but `kind`, `version` and `runs` may be left out, so that published figures can be typed in.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkloadProfile {
    pub kind: String,
    pub version: u64,
    pub started_at: Option<jiff::Timestamp>,
    /// A program's name or a file's, never its arguments or text, which may hold secrets.
    pub subject: String,
    pub technology: Option<Technology>,
    pub hardware: Option<Hardware>,
    /// Whether the counts include the kernel. Linux may allow only user code to be counted.
    pub includes_kernel: Option<bool>,
    pub unavailable: BTreeMap<Measure, Unavailable>,
    pub notes: BTreeSet<String>,
    /// Why profiling ended before the last run.
    pub stopped: Option<String>,
    pub runs: Vec<Run>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Run {
    pub total: Span,
    /// The phases are in order, and a name may repeat.
    pub phases: Vec<Phase>,
    /// What the command itself reported.
    pub values: BTreeMap<String, f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Phase {
    pub name: String,
    #[serde(flatten)]
    pub span: Span,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Span {
    /// The bytes bounced in each second from the span's start. The last second is partial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bounced_bytes_each_second: Option<Vec<u64>>,
    /// Whether a query reached the timeout, so that the figures cover only part of it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timed_out: bool,
    #[serde(flatten)]
    pub measures: Measures,
}

impl Span {
    pub fn sum(parts: &[&Self]) -> Self {
        Self {
            measures: measure::sum(&parts.iter().map(|part| &part.measures).collect::<Vec<_>>()),
            timed_out: parts.iter().any(|part| part.timed_out),
            // Several parts do not share their seconds.
            bounced_bytes_each_second: match parts {
                [only] => only.bounced_bytes_each_second.clone(),
                _ => None,
            },
        }
    }
}

/// A stretch is one phase, or the whole workload, in each run that has it.
pub struct Stretch {
    /// The phase's name, or `None` for the whole workload.
    pub phase: Option<String>,
    /// Each span comes with its run's number, counted from 1.
    pub runs: Vec<(usize, Span)>,
}

impl Stretch {
    pub const LEAST_SPIKE_SECONDS: f64 = 0.01;

    pub fn name(&self) -> &str {
        self.phase.as_deref().unwrap_or("total")
    }

    pub fn timed_out(&self) -> bool {
        self.runs.iter().any(|(_, span)| span.timed_out)
    }

    pub fn values(&self, measure: Measure) -> Vec<(usize, f64)> {
        let value = |(run, span): &(usize, Span)| Some((*run, *span.measures.get(&measure)?));
        self.runs.iter().filter_map(value).collect()
    }

    /// Whether the run is long enough to be a spike. Under 10 ms, the scheduler causes outliers.
    pub fn may_spike(&self, run: usize) -> bool {
        let is_long =
            |span: &Span| span.measures.get(&Measure::Seconds) >= Some(&Self::LEAST_SPIKE_SECONDS);
        self.runs
            .iter()
            .any(|(number, span)| *number == run && is_long(span))
    }

    /// Returns the timeline of the run with the median time.
    pub fn typical_timeline(&self) -> Option<&[u64]> {
        let seconds = |span: &Span| {
            span.measures
                .get(&Measure::Seconds)
                .copied()
                .unwrap_or_default()
        };
        let mut spans: Vec<_> = self.runs.iter().map(|(_, span)| span).collect();
        spans.sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        spans
            .get(spans.len() / 2)?
            .bounced_bytes_each_second
            .as_deref()
    }
}

impl WorkloadProfile {
    pub const KIND: &str = "workload_profile";
    pub const VERSION: u64 = 1;

    /// Returns the whole workload, and then each phase in order of first appearance.
    pub fn stretches(&self) -> Vec<Stretch> {
        let mut stretches = vec![Stretch {
            phase: None,
            runs: Vec::new(),
        }];
        let mut places = BTreeMap::new();
        for (number, run) in (1..).zip(&self.runs) {
            let mut parts = BTreeMap::from([(0, vec![&run.total])]);
            for Phase { name, span } in &run.phases {
                let place = places.entry(name).or_insert_with(|| {
                    stretches.push(Stretch {
                        phase: Some(name.clone()),
                        runs: Vec::new(),
                    });
                    stretches.len() - 1
                });
                parts.entry(*place).or_default().push(span);
            }
            for (place, parts) in parts {
                stretches[place].runs.push((number, Span::sum(&parts)));
            }
        }
        stretches
    }

    /// Returns what the command reported under each name, with the runs' numbers.
    pub fn values(&self) -> BTreeMap<&str, Vec<(usize, f64)>> {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for (number, run) in (1..).zip(&self.runs) {
            for (name, &value) in &run.values {
                values
                    .entry(name.as_str())
                    .or_default()
                    .push((number, value));
            }
        }
        values
    }

    pub fn why_not(&self, measure: Measure) -> Option<&Unavailable> {
        let quotient = Measure::QUOTIENTS
            .into_iter()
            .find(|quotient| quotient.0 == measure);
        let (_, dividend, divisor) = quotient.unwrap_or((measure, measure, measure));
        self.unavailable
            .get(&dividend)
            .or(self.unavailable.get(&divisor))
    }
}
