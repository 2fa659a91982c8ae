//! Estimates the share of the database's scanned bytes that passes through bounce buffers.
//!
//! The share is the rate of bounced disk reads, smoothed over `sampling.bounce_smoothing` and
//! divided by `sampling.reference_scan_rate`, and is at most 1. Network and write traffic is left
//! out.

use std::time::Duration;

/// A share below this counts as zero, so that `eta_dm` returns fully to its measured level.
const LEAST_SHARE: f64 = 0.01;

#[derive(Debug, Default)]
pub(super) struct BounceShare {
    smoothed_bytes_per_second: f64,
}

impl BounceShare {
    pub fn observe(&mut self, read_bytes: f64, interval_seconds: f64, smoothing: Duration) {
        let weight = 1.0 - (-interval_seconds / smoothing.as_secs_f64()).exp();
        let rate = read_bytes / interval_seconds;
        self.smoothed_bytes_per_second += weight * (rate - self.smoothed_bytes_per_second);
    }

    pub fn at(share: f64, reference_bytes_per_second: f64) -> Self {
        Self {
            smoothed_bytes_per_second: share.clamp(0.0, 1.0) * reference_bytes_per_second,
        }
    }

    pub fn share(&self, reference_bytes_per_second: f64) -> f64 {
        let share = self.smoothed_bytes_per_second / reference_bytes_per_second;
        if share >= LEAST_SHARE {
            share.min(1.0)
        } else {
            0.0
        }
    }
}
