//! Keeps the facts that the daemon's advice rests on, beside those that it has anyway.

use std::path::Path;

use super::DaemonState;
use crate::publish::AdviceFacts;
use cvmtune_advisor::health::Health;
use cvmtune_remedy::{drop_ins, verify};
use cvmtune_telemetry::platform::KernelSettings;

impl DaemonState {
    pub fn read_facts_for_advice(&mut self) {
        let root = Path::new("/");
        let (kernel, verified) = (
            KernelSettings::read(root),
            verify::store::load(&self.state_dir),
        );
        match &verified {
            Ok(_) => self.forget_task("advice".into()),
            Err(_) => {
                let fix = "move the file away, and run `cvmtune advise --verify` again";
                self.note_task("advice", Health::of_outcome(&verified, fix));
            }
        }
        self.for_advice = AdviceFacts {
            kernel_settings: kernel.ok(),
            drop_ins: drop_ins::find(root),
            verified: verified.unwrap_or_default(),
        };
    }
}
