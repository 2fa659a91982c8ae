use std::time::{Duration, Instant};

/// A timeout for what should take a moment, with room for an overloaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Polls until `poll` gives a value. Panics, naming `what`, if a poll begun after `timeout` fails.
#[track_caller]
pub fn wait_for<T>(what: &str, timeout: Duration, mut poll: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        let is_last = start.elapsed() > timeout;
        if let Some(value) = poll() {
            return value;
        }
        assert!(!is_last, "waited {timeout:?} in vain for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
