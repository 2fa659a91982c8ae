//! Keeps where one cluster's time has gone, now and over the stretch that the advice goes by.

use std::collections::VecDeque;

use cvmtune_advisor::advice::RecentPast;
use cvmtune_advisor::overhead::{Activity, Breakdown, Costs, Recent};
use cvmtune_client::facts::Statistics;
use cvmtune_telemetry::sample::{Event, KernelReadings, Reading, Unavailable};

use super::Cluster;

const SHOWN_SECONDS: f64 = 60.0;
const SHOWN_BUSY_SECONDS: f64 = 10.0;
/// Nothing is shown for less work than this.
const LEAST_BUSY_SECONDS: f64 = 1.0;
/// The statistics are read every ten minutes, so this many span an hour.
const KEPT_STATISTICS: usize = 7;

#[derive(Default)]
pub struct OverheadState {
    recent: Recent,
    pub shown: Option<Reading<Breakdown>>,
    pub past: RecentPast,
    /// The oldest comes first.
    statistics: VecDeque<Statistics>,
}

/// What is the same for every cluster of the machine.
pub struct MachineCosts {
    pub copied_bytes: Reading<f64>,
    pub here: Costs,
    pub baseline: Option<Costs>,
}

impl Cluster {
    pub(in crate::daemon::state) fn take_usage(
        &mut self,
        readings: &KernelReadings,
        machine: &MachineCosts,
    ) {
        let state = &mut self.overhead;
        state.past.has_ended = true;
        let usage = match readings.usage.get(&self.name) {
            Some(Ok(usage)) => *usage,
            Some(Err(why)) => {
                // What came before a gap must not pass for the last minute.
                state.recent = Recent::default();
                return state.shown = Some(Err(why.clone()));
            }
            None => return state.shown = None,
        };
        let misses = readings
            .of_cluster(&self.name)
            .get(&Event::DtlbMisses)
            .cloned();
        state.recent.add(Activity {
            usage,
            copied_bytes: machine.copied_bytes.clone(),
            dtlb_misses: misses
                .unwrap_or_else(|| Err(Unavailable::without_fix("nothing is counted yet"))),
        });
        let of_last = |seconds, busy_seconds, least_seconds| {
            let activity = state.recent.last(seconds, busy_seconds)?;
            Some(activity.break_down(&machine.here, machine.baseline.as_ref(), least_seconds))
        };
        state.shown = of_last(SHOWN_SECONDS, SHOWN_BUSY_SECONDS, LEAST_BUSY_SECONDS);
        // A quiet night leaves the advice as the day has made it.
        if let Some(Ok(lasting)) = of_last(
            RecentPast::SECONDS,
            RecentPast::BUSY_SECONDS,
            RecentPast::BUSY_SECONDS,
        ) {
            state.past.take_overhead(lasting);
        }
    }
}

impl OverheadState {
    pub(super) fn take_statistics(&mut self, now: Statistics) {
        let has_work_since = |earlier: &Statistics| {
            (now.since(*earlier)).is_some_and(|it| it.active_seconds >= RecentPast::BUSY_SECONDS)
        };
        let kept = &mut self.statistics;
        kept.retain(|earlier| now.since(*earlier).is_some());
        // A stretch without work is not kept, so that it cannot push the work out.
        if kept.back().is_none_or(has_work_since) {
            kept.push_back(now);
        }
        if kept.len() > KEPT_STATISTICS {
            kept.pop_front();
        }
        self.past.statistics = kept.front().copied().filter(has_work_since);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_statistics_cover_the_last_hour_of_work_and_start_anew_after_a_reset() {
        let mut state = OverheadState::default();
        let mut earlier_after = |active_seconds| {
            state.take_statistics(Statistics {
                active_seconds,
                ..Statistics::default()
            });
            state.past.statistics.map(|it| it.active_seconds)
        };
        assert_eq!(earlier_after(100.0), None);
        let busy = Vec::from_iter((2..=9).map(|step| earlier_after(100.0 * f64::from(step))));
        assert_eq!((busy[0], busy[7]), (Some(100.0), Some(300.0)));
        assert!((0..20).all(|_| earlier_after(901.0) == Some(300.0)));
        assert_eq!(earlier_after(5.0), None);
    }
}
