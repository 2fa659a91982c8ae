//! Correcting for multiplexing, one interval at a time.

/// A counter's value and its two clocks, on one CPU.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Tally {
    pub count: u64,
    /// How long the event was enabled. For a cgroup, this runs only while the cgroup does.
    pub enabled_ns: u64,
    /// How long the event had a hardware counter.
    pub running_ns: u64,
}

impl Tally {
    pub fn since(self, earlier: Self) -> Self {
        Self {
            count: self.count.saturating_sub(earlier.count),
            enabled_ns: self.enabled_ns.saturating_sub(earlier.enabled_ns),
            running_ns: self.running_ns.saturating_sub(earlier.running_ns),
        }
    }
}

/// The events of one interval over all CPUs, or nothing if too little of it was observed.
///
/// Each CPU is scaled by its own clocks. CPUs on which the event never got a counter are taken to
/// be like the others, as long as they make up less than half of the time.
pub fn scaled_total(cpus: &[Tally]) -> Option<f64> {
    let (mut total, mut observed_ns, mut missed_ns) = (0.0, 0.0, 0.0);
    for cpu in cpus {
        let enabled_ns = cpu.enabled_ns as f64;
        if cpu.running_ns == 0 {
            missed_ns += enabled_ns;
        } else {
            total += cpu.count as f64 * (enabled_ns / cpu.running_ns as f64).max(1.0);
            observed_ns += enabled_ns;
        }
    }
    if missed_ns == 0.0 {
        // This includes a cgroup that never ran, whose count is truly zero.
        return Some(total);
    }
    (missed_ns < observed_ns).then(|| total * (1.0 + missed_ns / observed_ns))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tally(count: u64, enabled_ns: u64, running_ns: u64) -> Tally {
        Tally {
            count,
            enabled_ns,
            running_ns,
        }
    }

    #[test]
    fn an_interval_is_scaled_by_its_own_clocks_not_the_lifetime_ones() {
        let interval = tally(9_100, 10_000, 9_250).since(tally(9_000, 9_000, 9_000));
        assert_eq!(scaled_total(&[interval]), Some(400.0));
    }

    #[test]
    fn each_cpu_is_scaled_on_its_own() {
        assert_eq!(
            scaled_total(&[tally(100, 10, 1), tally(7, 10, 10)]),
            Some(1007.0)
        );
    }

    #[test]
    fn never_scheduled_is_no_data_but_idle_is_zero() {
        assert_eq!(scaled_total(&[tally(0, 10, 0)]), None);
        assert_eq!(scaled_total(&[tally(0, 10, 0), tally(5, 10, 10)]), None);
        assert_eq!(scaled_total(&[tally(0, 0, 0), tally(0, 0, 0)]), Some(0.0));
    }

    #[test]
    fn a_brief_unobserved_stay_on_one_cpu_is_filled_in() {
        assert_eq!(
            scaled_total(&[tally(0, 25, 0), tally(80, 100, 100)]),
            Some(100.0)
        );
    }
}
