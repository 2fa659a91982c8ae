//! The daemon follows the tuned parameters in its state directory.

use tracing::warn;

use super::Cluster;
use crate::daemon::store;
use cvmtune_advisor::health::{Health, Link};
use cvmtune_calibrate::Profile;

impl Cluster {
    /// A file that cannot be used stays where it is, and the measured parameters apply.
    pub(super) fn follow_stored_tuning(&mut self, profile: Option<&Profile>) {
        let path = store::tuned_path(&self.state_dir);
        if self.tuned_file.has_changed(&path) {
            let loaded = store::load_tuned(&self.state_dir);
            if matches!(loaded, Ok(None)) {
                self.forget_task(Link::TUNED);
            } else {
                let fix = format!(
                    "run `cvmtune tune` again, or delete {}; the measured parameters are in force",
                    path.display()
                );
                self.note_task(Link::TUNED, Health::of_outcome(&loaded, &fix));
            }
            self.tuned = loaded.ok().flatten();
        }
        let unscaled = self.tuned.filter(|tuned| tuned.scales.is_none());
        if let Some((tuned, profile)) = unscaled.zip(profile.filter(|it| !it.provisional)) {
            let tuned = self.live.with_scales(tuned, profile, &self.policy);
            if let Err(error) = store::save_tuned(&self.state_dir, &tuned) {
                warn!("the tuned parameters' scales hold only until a restart: {error:#}");
            }
            self.tuned = Some(tuned);
        }
        self.policy.tuned = self.tuned;
    }
}
