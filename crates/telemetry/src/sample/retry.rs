//! A source that is open, or is waiting for its next try.

use std::time::{Duration, Instant};

use super::{Reading, Unavailable};

const WAIT_FOR_A_FIX: Duration = Duration::from_secs(30);
/// A fault with no fix in the guest is retried seldom, as only a change of host can clear it.
const WAIT_WITHOUT_A_FIX: Duration = Duration::from_secs(3600);

pub struct Retried<T> {
    state: Reading<T>,
    next_try: Instant,
}

impl<T> Retried<T> {
    pub fn new(state: Reading<T>, now: Instant) -> Self {
        let wait = match &state {
            Err(Unavailable { fix: None, .. }) => WAIT_WITHOUT_A_FIX,
            _ => WAIT_FOR_A_FIX,
        };
        Self {
            state,
            next_try: now + wait,
        }
    }

    /// Opens the source again if it has failed and its wait is over.
    pub fn retry(&mut self, now: Instant, open: impl FnOnce() -> Reading<T>) {
        if self.state.is_err() && now >= self.next_try {
            *self = Self::new(open(), now);
        }
    }

    pub fn get(&self) -> Result<&T, &Unavailable> {
        self.state.as_ref()
    }

    pub fn get_mut(&mut self) -> Result<&mut T, &Unavailable> {
        self.state.as_mut().map_err(|reason| &*reason)
    }

    /// Reads an open source. A failed read closes it, to be opened again after a short wait.
    pub fn read<R>(&mut self, read: impl FnOnce(&mut T) -> Reading<R>) -> Reading<R> {
        let source = self.get_mut().map_err(Clone::clone)?;
        read(source).inspect_err(|reason| {
            self.state = Err(reason.clone());
            self.next_try = Instant::now() + WAIT_FOR_A_FIX;
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reopened_after(reason: Unavailable, seconds: u64) -> bool {
        let start = Instant::now();
        let mut source = Retried::new(Err(reason), start);
        source.retry(start + Duration::from_secs(seconds), || Ok(()));
        source.get().is_ok()
    }

    #[test]
    fn what_can_be_fixed_is_tried_sooner() {
        assert!(!reopened_after(Unavailable::new("denied", "allow it"), 29));
        assert!(reopened_after(Unavailable::new("denied", "allow it"), 30));
        assert!(!reopened_after(Unavailable::without_fix("no PMU"), 3599));
        assert!(reopened_after(Unavailable::without_fix("no PMU"), 3600));
    }

    #[test]
    fn a_source_is_reopened_only_after_a_failed_read() {
        let later = Instant::now() + WAIT_WITHOUT_A_FIX;
        let mut source = Retried::new(Ok(1), Instant::now());
        source.retry(later, || Ok(2));
        assert_eq!(source.get(), Ok(&1));
        let gone = Unavailable::without_fix("gone");
        assert_eq!(source.read(|_| Err::<(), _>(gone.clone())), Err(gone));
        source.retry(later, || Ok(2));
        assert_eq!(source.get(), Ok(&2));
    }
}
