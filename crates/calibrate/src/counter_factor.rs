//! Computes the factor by which PostgreSQL's hardware counters scale `eta_rmp`.
//!
//! The counters also reflect the plans that `eta_rmp` chose, so this is a feedback loop, and a
//! plan that flips at some threshold would make a plain controller swing for ever. So each
//! reversal halves the step, until there is none. A full step comes back only when the counters
//! move while the factor stands still, which the loop itself cannot cause.
//!
//! PostgreSQL's counts are summed over windows of ten minutes, and the first window is the
//! baseline. CPI and TLB misses per instruction are each divided by their baseline, and the target
//! is the geometric mean of the two ratios, from 0.8 to 1.5. When it is more than 16% away, the
//! factor moves towards it, by at most 23% a window.

use serde::{Deserialize, Serialize};

use cvmtune_telemetry::sample::{Counts, Event};

const FACTOR: (f64, f64) = (0.8, 1.5);
const WINDOW_SECONDS: f64 = 600.0;
/// A window with fewer instructions is ignored, as an idle database says nothing of its queries.
const WINDOW_INSTRUCTIONS: f64 = 1e10;
/// The factor returns to 1 once the counters have been unavailable for this long.
const FORGET_AFTER_SECONDS: f64 = 6.0 * 3600.0;

// These four distances are natural logarithms of ratios.
const DEAD_BAND: f64 = 0.15;
const FULL_STEP: f64 = 0.21;
const LEAST_STEP: f64 = 0.05;
const OUTSIDE_CHANGE: f64 = 0.25;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Rates {
    pub cycles_per_instruction: f64,
    pub dtlb_misses_per_instruction: f64,
    /// The rate of iTLB misses, which not every processor counts.
    pub itlb_misses_per_instruction: Option<f64>,
}

/// The state that survives a restart. It is stored with the machine profile.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CounterState {
    pub baseline: Rates,
    pub factor: f64,
}

impl CounterState {
    pub(super) fn is_physical(&self) -> bool {
        self.baseline.is_physical() && (FACTOR.0..=FACTOR.1).contains(&self.factor)
    }
}

impl Rates {
    fn is_physical(&self) -> bool {
        let positive = |rate: f64| rate.is_finite() && rate > 0.0;
        positive(self.cycles_per_instruction)
            && positive(self.dtlb_misses_per_instruction)
            && self
                .itlb_misses_per_instruction
                .is_none_or(|rate| (0.0..f64::INFINITY).contains(&rate))
    }

    /// The logarithm of the geometric mean of the rises in CPI and in TLB misses.
    fn rise_over(&self, baseline: &Self) -> f64 {
        let (itlb, baseline_itlb) = self
            .itlb_misses_per_instruction
            .zip(baseline.itlb_misses_per_instruction)
            .unwrap_or_default();
        let misses = (self.dtlb_misses_per_instruction + itlb)
            / (baseline.dtlb_misses_per_instruction + baseline_itlb);
        (self.cycles_per_instruction / baseline.cycles_per_instruction * misses).ln() / 2.0
    }
}

#[derive(Debug, Default)]
struct Window {
    seconds: f64,
    cycles: f64,
    instructions: f64,
    dtlb_misses: f64,
    itlb_misses: f64,
    lacks_itlb: bool,
}

#[derive(Debug)]
pub(super) struct CounterFactor {
    state: Option<CounterState>,
    window: Window,
    silent_seconds: f64,
    step: f64,
    last_move: f64,
    /// The rise first seen since the factor last moved.
    rise_at_rest: Option<f64>,
}

impl CounterFactor {
    pub fn new(state: Option<CounterState>) -> Self {
        Self {
            state,
            window: Window::default(),
            silent_seconds: 0.0,
            step: FULL_STEP,
            last_move: 0.0,
            rise_at_rest: None,
        }
    }

    pub fn state(&self) -> Option<CounterState> {
        self.state
    }

    pub fn observe(&mut self, counts: &Counts, interval_seconds: f64) {
        let count = |event| {
            counts
                .get(&event)
                .and_then(|count| count.as_ref().ok())
                .copied()
        };
        let needed = [Event::Cycles, Event::Instructions, Event::DtlbMisses].map(count);
        let [Some(cycles), Some(instructions), Some(dtlb_misses)] = needed else {
            self.silent_seconds += interval_seconds;
            if self.silent_seconds >= FORGET_AFTER_SECONDS {
                *self = Self::new(self.state.map(|state| CounterState {
                    factor: 1.0,
                    ..state
                }));
            }
            return;
        };
        self.silent_seconds = 0.0;

        let window = &mut self.window;
        window.seconds += interval_seconds;
        window.cycles += cycles;
        window.instructions += instructions;
        window.dtlb_misses += dtlb_misses;
        match count(Event::ItlbMisses) {
            Some(misses) => window.itlb_misses += misses,
            None => window.lacks_itlb = true,
        }
        if window.seconds < WINDOW_SECONDS {
            return;
        }
        // A quiet window is dropped, or hours of background work would pass for the workload.
        let window = std::mem::take(window);
        let rates = Rates {
            cycles_per_instruction: window.cycles / window.instructions,
            dtlb_misses_per_instruction: window.dtlb_misses / window.instructions,
            itlb_misses_per_instruction: (!window.lacks_itlb)
                .then_some(window.itlb_misses / window.instructions),
        };
        if window.instructions >= WINDOW_INSTRUCTIONS && rates.is_physical() {
            self.follow(rates);
        }
    }

    fn follow(&mut self, rates: Rates) {
        let state = self.state.get_or_insert(CounterState {
            baseline: rates,
            factor: 1.0,
        });
        let rise = rates.rise_over(&state.baseline);
        if self
            .rise_at_rest
            .is_some_and(|at_rest| (rise - at_rest).abs() > OUTSIDE_CHANGE)
        {
            (self.step, self.last_move, self.rise_at_rest) = (FULL_STEP, 0.0, None);
        }

        let gap = rise.clamp(FACTOR.0.ln(), FACTOR.1.ln()) - state.factor.ln();
        if gap.abs() > DEAD_BAND && gap * self.last_move < 0.0 {
            self.step /= 2.0;
        }
        if gap.abs() <= DEAD_BAND || self.step < LEAST_STEP {
            self.rise_at_rest.get_or_insert(rise);
            return;
        }
        self.last_move = gap.clamp(-self.step, self.step);
        self.rise_at_rest = None;
        let factor = (state.factor * self.last_move.exp()).clamp(FACTOR.0, FACTOR.1);
        state.factor = if factor.ln().abs() < LEAST_STEP {
            1.0
        } else {
            factor
        };
    }
}
