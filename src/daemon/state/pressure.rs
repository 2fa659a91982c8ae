//! Decides whether the machine is short of something, so that the extension's replays must wait.

use cvmtune_segment::Resource;
use cvmtune_telemetry::sample::{Pool, Pressure};

use crate::daemon::config::Probes;

/// A database that is larger than memory always waits for some I/O, so this limit is high.
const MAX_IO_PRESSURE: f64 = 0.5;
const MAX_POOL_FILL: f64 = 0.8;

/// The limits for CPU and memory are the ones that put a sweep off.
pub fn scarce_resource(
    stalls: Option<&Pressure>,
    pool: Option<Pool>,
    config: &Probes,
) -> Option<Resource> {
    let is_filling =
        |pool: Pool| pool.peak_used_bytes as f64 > MAX_POOL_FILL * pool.size_bytes as f64;
    match stalls {
        _ if pool.is_some_and(is_filling) => Some(Resource::BouncePool),
        Some(it) if it.memory.recent_ratio > config.max_memory_pressure => Some(Resource::Memory),
        Some(it) if it.cpu.recent_ratio > config.max_cpu_pressure => Some(Resource::Cpu),
        Some(it) if it.io.recent_ratio > MAX_IO_PRESSURE => Some(Resource::Io),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use cvmtune_telemetry::sample::Stall;

    use super::*;

    #[test]
    fn each_resource_is_named_past_its_limit_and_none_that_is_unknown() {
        let scarce = |ratios: [f64; 3], peak_used_bytes| {
            let [cpu, memory, io] = ratios.map(|recent_ratio| Stall {
                recent_ratio,
                total_seconds: 0.0,
            });
            let pool = Pool {
                size_bytes: 100,
                used_bytes: 0,
                peak_used_bytes,
                can_grow: None,
                machine_memory_bytes: None,
            };
            scarce_resource(
                Some(&Pressure { cpu, memory, io }),
                Some(pool),
                &Probes::default(),
            )
        };
        assert_eq!(scarce([0.25, 0.05, 0.5], 80), None);
        assert_eq!(scarce([0.26, 0.0, 0.0], 0), Some(Resource::Cpu));
        assert_eq!(scarce([0.0, 0.06, 0.0], 0), Some(Resource::Memory));
        assert_eq!(scarce([0.0, 0.0, 0.51], 0), Some(Resource::Io));
        assert_eq!(scarce([0.0; 3], 81), Some(Resource::BouncePool));
        assert_eq!(scarce_resource(None, None, &Probes::default()), None);
    }
}
