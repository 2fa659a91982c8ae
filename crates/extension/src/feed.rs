//! The daemon's parameters, as this process sees them.
//!
//! With preloading, a background worker mirrors the segment into shared memory and backends read
//! that. Without, each backend mirrors it for itself when it is asked.

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use cvmtune_model::cost::Prices;
use cvmtune_model::statement::LiveCosts;
use cvmtune_model::{Parameters, Units};
use cvmtune_segment::{Heartbeat, Held, Mirror, Resource, SegmentState};

use crate::{settings, shared};

pub const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// A backend reads the segment itself if the worker is this late, or never started.
const STAND_IN_AFTER: Duration = Duration::from_millis(1500);

static PRIVATE_MIRROR: Mirror = Mirror::new();

thread_local! {
    /// The path that `PRIVATE_MIRROR` last read.
    static PRIVATE_PATH: RefCell<PathBuf> = RefCell::default();
    /// The mirror's contents at some generation, so that most calls decode nothing.
    static DECODED: RefCell<(u64, Held)> = RefCell::default();
}

pub struct Status {
    pub state: SegmentState,
    pub reason: Option<String>,
    pub age: Option<Duration>,
}

pub fn parameters() -> Option<(Parameters, Units)> {
    settings::with_overrides(with_held(published))
}

/// Returns the prices to plan with. It takes no lock and raises no error. Call it once a plan.
pub fn live_costs() -> Option<LiveCosts> {
    let (published, table) = with_held(|held| (published(held), held.table()));
    settings::with_overrides(published).map(|(parameters, units)| LiveCosts {
        prices: Prices::new(&parameters, published.and(table)),
        units,
    })
}

fn published(held: &Held) -> Option<(Parameters, Units)> {
    let state = held.state(&Heartbeat::now(), settings::max_age());
    Some((state.parameters()?, held.units()))
}

/// What the machine is short of, if a running daemon says so.
pub fn pressure() -> Option<Resource> {
    with_held(
        |held| match held.state(&Heartbeat::now(), settings::max_age()) {
            SegmentState::Live(_) => held.pressure(),
            _ => None,
        },
    )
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
        // While a read is unfinished, start no other: a hung file system would trap every backend.
        if mirror.due_in(STAND_IN_AFTER).is_zero() && !mirror.is_reading() {
            mirror.refresh(&settings::segment(), STAND_IN_AFTER);
        }
        return mirror;
    }
    PRIVATE_PATH.with_borrow_mut(|path| {
        let earlier = std::mem::replace(path, settings::segment());
        // A new path is read at once, so that a SET applies to the next statement.
        let interval = if earlier == *path {
            POLL_INTERVAL
        } else {
            Duration::ZERO
        };
        PRIVATE_MIRROR.refresh(path, interval);
    });
    &PRIVATE_MIRROR
}
