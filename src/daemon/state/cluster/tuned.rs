//! The daemon follows the tuned parameters in its state directory.

use super::Cluster;
use crate::daemon::store;
use cvmtune_advisor::health::{Health, Link};

impl Cluster {
    /// A file that cannot be used stays where it is, and the measured parameters apply.
    pub(super) fn follow_stored_tuning(&mut self) {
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
        self.policy.tuned = self.tuned;
    }
}
