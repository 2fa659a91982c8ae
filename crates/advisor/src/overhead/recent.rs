//! Keeps the last hour's activity, and sums its newest part.

use std::collections::VecDeque;

use cvmtune_telemetry::sample::{Reading, Usage};

use super::Activity;

const STEP_SECONDS: f64 = 10.0;
const MOST_STEPS: usize = 360;

#[derive(Debug, Clone, Copy, Default)]
struct Step {
    usage: Usage,
    copied_bytes: f64,
    dtlb_misses: f64,
}

#[derive(Debug, Default)]
pub struct Recent {
    /// The newest comes first.
    steps: VecDeque<Step>,
    /// It says which sources work now.
    latest: Option<Activity>,
}

impl Step {
    fn add(&mut self, other: &Self) {
        self.usage = self.usage + other.usage;
        self.copied_bytes += other.copied_bytes;
        self.dtlb_misses += other.dtlb_misses;
    }
}

impl Recent {
    pub fn add(&mut self, activity: Activity) {
        let or_none = |count: &Reading<f64>| count.as_ref().copied().unwrap_or_default();
        let added = Step {
            usage: activity.usage,
            copied_bytes: or_none(&activity.copied_bytes),
            dtlb_misses: or_none(&activity.dtlb_misses),
        };
        match self.steps.front_mut() {
            Some(open) if open.usage.seconds < STEP_SECONDS => open.add(&added),
            _ => self.steps.push_front(added),
        }
        self.steps.truncate(MOST_STEPS);
        self.latest = Some(activity);
    }

    /// Sums the last `seconds`, and goes further back until that holds `busy_seconds` of work, as a
    /// few samples of a quiet server would be noise.
    pub fn last(&self, seconds: f64, busy_seconds: f64) -> Option<Activity> {
        let (latest, mut sum) = (self.latest.as_ref()?, Step::default());
        for step in &self.steps {
            sum.add(step);
            let usage = sum.usage;
            let busy = usage.cpu_seconds + usage.core_wait_seconds + usage.storage_wait_seconds;
            if usage.seconds >= seconds && busy >= busy_seconds {
                break;
            }
        }
        Some(Activity {
            usage: sum.usage,
            copied_bytes: latest.copied_bytes.clone().map(|_| sum.copied_bytes),
            dtlb_misses: latest.dtlb_misses.clone().map(|_| sum.dtlb_misses),
        })
    }
}
