//! Keeps two cvmtune processes from using the PMU at once, as their events would not fit together.
//!
//! The kernel gives the daemon's events on a CPU precedence over a profile's on a process, so the
//! daemon must stand aside. The two agree through advisory locks on two directories of sysfs, which
//! every user can open. Nothing is written, and a lock ends with its process.
//!
//! A container with its own network namespace has its own sysfs, and so does not see these locks.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use crate::sample::{Reading, Unavailable};

/// A sampler locks this exclusively while its events are open. Profiles take a shared lock.
const IN_USE: &str = "sys/bus/event_source";
/// A profile holds a shared lock on this from the moment that it asks for the PMU.
const WANTED: &str = "sys/bus/event_source/devices";
const POLL_PERIOD: Duration = Duration::from_millis(10);

/// The right to enable hardware events, until it is dropped.
pub struct Claim {
    _locks: Vec<Lock>,
}

impl Claim {
    pub fn for_sampler(root: &Path) -> Reading<Self> {
        check_not_wanted(root)?;
        let lock = Lock::take(&root.join(IN_USE), File::try_lock).ok_or_else(in_use)?;
        Ok(Self { _locks: vec![lock] })
    }

    /// Asks a sampler to stand aside, which it does at the end of its interval.
    pub fn for_profile(root: &Path, patience: Duration) -> Reading<Self> {
        let start = Instant::now();
        let wait_for = |path| loop {
            match Lock::take(&root.join(path), File::try_lock_shared) {
                Some(lock) => return Ok(lock),
                None if start.elapsed() >= patience => return Err(in_use()),
                None => std::thread::sleep(POLL_PERIOD),
            }
        };
        Ok(Self {
            _locks: vec![wait_for(WANTED)?, wait_for(IN_USE)?],
        })
    }
}

/// Fails while a profile has the PMU or waits for it.
pub fn check_not_wanted(root: &Path) -> Reading<()> {
    match Lock::take(&root.join(WANTED), File::try_lock) {
        Some(_) => Ok(()),
        None => Err(Unavailable::new(
            "`cvmtune profile` is using the hardware counters",
            "wait: counting resumes within 30 s of its end",
        )),
    }
}

pub fn in_use() -> Unavailable {
    Unavailable::new(
        "another cvmtune process is using the hardware counters",
        "stop the other process",
    )
}

/// An advisory lock. Where locking is impossible, as without sysfs, it is empty and always granted.
struct Lock(Option<File>);

impl Lock {
    /// Takes the lock, or returns `None` if another holder blocks it.
    fn take(path: &Path, lock: fn(&File) -> Result<(), TryLockError>) -> Option<Self> {
        let file = File::open(path).ok();
        match file.as_ref().map(lock) {
            Some(Err(TryLockError::WouldBlock)) => None,
            _ => Some(Self(file)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child that was just forked has a copy of the descriptor.
        let _ = self.0.as_ref().map(File::unlock);
    }
}

#[cfg(test)]
mod tests {
    use cvmtune_testkit::{PATIENCE, wait_for};

    use super::*;
    use cvmtune_testkit::fake_root;

    #[test]
    fn a_sampler_excludes_another_sampler_and_a_profile() {
        let root = fake_root(&[("sys/bus/event_source/devices/", "")]);
        let first = Claim::for_sampler(root.path()).unwrap();
        assert_eq!(Claim::for_sampler(root.path()).err(), Some(in_use()));
        let impatient = Claim::for_profile(root.path(), Duration::ZERO);
        assert_eq!(impatient.err(), Some(in_use()));
        drop(first);
        assert!(Claim::for_sampler(root.path()).is_ok());
    }

    #[test]
    fn a_sampler_hears_a_waiting_profile_and_stays_out_until_it_ends() {
        let folder = fake_root(&[("sys/bus/event_source/devices/", "")]);
        let root = folder.path();
        let sampler = Claim::for_sampler(root).unwrap();
        assert_eq!(check_not_wanted(root), Ok(()));
        let profile = std::thread::scope(|threads| {
            let waiting = threads.spawn(|| Claim::for_profile(root, PATIENCE));
            wait_for("the request", PATIENCE, || check_not_wanted(root).err());
            drop(sampler);
            waiting.join().unwrap().unwrap()
        });
        assert!(
            Claim::for_sampler(root)
                .err()
                .unwrap()
                .cause
                .contains("profile")
        );
        assert!(Claim::for_profile(root, Duration::ZERO).is_ok());
        drop(profile);
        assert!(Claim::for_sampler(root).is_ok());
    }

    #[test]
    fn without_sysfs_nobody_is_kept_out() {
        let root = fake_root(&[]);
        let _first = Claim::for_sampler(root.path()).unwrap();
        assert!(Claim::for_profile(root.path(), Duration::ZERO).is_ok());
    }
}
