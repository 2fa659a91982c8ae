//! Copies what the daemon knows into the snapshot that it serves. Nothing is read back from it.

use super::DaemonState;
use crate::publish::Snapshot;
use cvmtune_calibrate::Excess;

impl DaemonState {
    pub fn snapshot(&self) -> Snapshot {
        let profiles = self.baseline.as_ref().zip(self.profile.as_ref());
        let clusters = self.clusters.iter();
        Snapshot {
            platform: self.platform.clone(),
            profile: self.profile.clone(),
            excess: profiles.map(|(base, this)| Excess::over(base, this)),
            sources: self.sources.clone(),
            tasks: self.tasks.clone(),
            sweeps: self.sweeps,
            bounced_share: self.bounced_share,
            totals: self.totals.clone(),
            sweep_period: self.config.probes.longest_period(),
            is_bouncing: self.is_bouncing,
            system: self.system.clone(),
            for_advice: self.for_advice.clone(),
            clusters: clusters
                .map(|(name, it)| (name.clone(), it.snapshot()))
                .collect(),
        }
    }
}
