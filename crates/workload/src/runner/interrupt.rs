//! Catches Ctrl-C, and passes it on to the server.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use anyhow::Result;
use procfs::process::Process;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use cvmtune_client::connection::Canceller;

#[derive(Clone, Default)]
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub const EXIT_CODE: u8 = 130;

    /// From now on the first signal asks for a stop, and a second ends the process.
    pub fn catch_signals(&self) -> Result<()> {
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, Self::EXIT_CODE.into(), self.0.clone())?;
            flag::register(signal, self.0.clone())?;
        }
        // SIGHUP comes twice when a terminal closes, and `nohup` asks for it to be ignored.
        let status = Process::myself().and_then(|process| process.status());
        if status.is_ok_and(|status| status.sigign & (1 << (SIGHUP - 1)) == 0) {
            flag::register(SIGHUP, self.0.clone())?;
        }
        Ok(())
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Relaxed)
    }

    /// Cancels repeatedly after an interrupt, because a request that arrives just before its
    /// statement is lost.
    pub(super) fn forward_to(&self, connection: Weak<Canceller>) -> Result<()> {
        let interrupt = self.clone();
        std::thread::Builder::new().spawn(move || {
            while let Some(canceller) = connection.upgrade() {
                if interrupt.has_come() {
                    canceller.cancel();
                }
                drop(canceller);
                std::thread::sleep(Duration::from_millis(100));
            }
        })?;
        Ok(())
    }
}
