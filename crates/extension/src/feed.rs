//! The daemon's parameters, as this process sees them.
//!
//! With preloading, a background worker mirrors the segment into shared memory and backends read
//! that. Without, each backend mirrors it for itself when it is asked.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use cvmtune_model::cost::Prices;
use cvmtune_model::guard::Basis;
use cvmtune_model::{Parameters, Units};
use cvmtune_segment::{Heartbeat, Held, Mirror, State};

use crate::{settings, shared};

pub const LOOK_INTERVAL: Duration = Duration::from_secs(1);
/// A backend stands in for a worker that is this late, or that never got a process slot.
const STAND_IN_AFTER: Duration = Duration::from_millis(1500);

static PRIVATE_MIRROR: Mirror = Mirror::new();

thread_local! {
    /// The path that `PRIVATE_MIRROR` last looked at.
    static PRIVATE_PATH: RefCell<PathBuf> = RefCell::default();
    /// The mirror's contents at some generation, so that most calls decode nothing.
    static DECODED: RefCell<(u64, Held)> = RefCell::default();
}

pub struct Status {
    pub state: State,
    pub reason: Option<String>,
    pub age: Option<Duration>,
}

/// The set to plan with. It takes no lock and raises no error. Call it once for a plan.
pub fn parameters() -> Option<(Parameters, Units)> {
    settings::with_overrides(published())
}

pub fn basis() -> Option<Basis> {
    parameters().map(|(parameters, units)| Basis {
        prices: Prices::from(&parameters),
        units,
    })
}

fn published() -> Option<(Parameters, Units)> {
    with_held(|held| {
        Some((
            held.state(&Heartbeat::now(), settings::max_age())
                .parameters()?,
            held.units(),
        ))
    })
}

pub fn is_holding() -> bool {
    with_held(|held| {
        matches!(
            held.state(&Heartbeat::now(), settings::max_age()),
            State::Holding(_)
        )
    })
}

pub fn status() -> Status {
    with_held(|held| {
        let now = Heartbeat::now();
        let state = held.state(&now, settings::max_age());
        Status {
            reason: held.reason(&state),
            age: held.age(&now),
            state,
        }
    })
}

fn with_held<T>(use_it: impl FnOnce(&Held) -> T) -> T {
    let mirror = fresh_mirror();
    let generation = mirror.generation();
    DECODED.with_borrow_mut(|decoded| {
        if decoded.0 != generation {
            *decoded = (generation, mirror.load());
        }
        use_it(&decoded.1)
    })
}

fn fresh_mirror() -> &'static Mirror {
    if let Some(shared::Shared { mirror, .. }) = shared::get() {
        // Never after an unfinished look: a hung file system would catch one backend after another.
        if mirror.due_in(STAND_IN_AFTER).is_zero() && !mirror.is_looking() {
            mirror.refresh(&settings::segment(), STAND_IN_AFTER);
        }
        return mirror;
    }
    PRIVATE_PATH.with_borrow_mut(|path| {
        let earlier = std::mem::replace(path, settings::segment());
        // A SET shows in the very next statement.
        let interval = if earlier == *path {
            LOOK_INTERVAL
        } else {
            Duration::ZERO
        };
        PRIVATE_MIRROR.refresh(path, interval);
    });
    &PRIVATE_MIRROR
}
