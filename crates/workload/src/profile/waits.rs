//! Reads the waits of the profiled processes while they run, as those of one that has ended are gone.

use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use cvmtune_telemetry::sample::{Family, Reading, Usage};

const LEAST_PAUSE: Duration = Duration::from_millis(20);
/// Reading may take one part in this many of a core.
const CORE_PARTS: u32 = 50;

/// Its thread ends when it is dropped.
pub struct Waits(Arc<Mutex<(Family, Reading<Usage>)>>);

impl Waits {
    pub fn of(pid: u32) -> std::io::Result<Self> {
        let mut family = Family::of(Path::new("/"), pid);
        let first = family.read(Instant::now());
        Self::after(family, first)
    }

    /// Goes on from the totals `first`.
    pub fn after(family: Family, first: Reading<Usage>) -> std::io::Result<Self> {
        let waits = Self(Arc::new(Mutex::new((family, first))));
        let shared = Arc::downgrade(&waits.0);
        std::thread::Builder::new().spawn(move || {
            let mut pause = LEAST_PAUSE;
            loop {
                std::thread::sleep(pause);
                let started = Instant::now();
                let Some(_) = shared.upgrade().map(|it| Self(it).read()) else {
                    return;
                };
                pause = (started.elapsed() * CORE_PARTS).clamp(LEAST_PAUSE, Duration::from_secs(1));
            }
        })?;
        Ok(waits)
    }

    /// Returns the totals, which stay as they were last seen once the first process has gone.
    pub fn read(&self) -> Reading<Usage> {
        let (family, latest) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(usage) = family.read(Instant::now()) {
            *latest = Ok(usage);
        }
        latest.clone()
    }
}
