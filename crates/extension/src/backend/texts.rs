//! Turns the sampled statements back into SQL as this backend parses them, and remembers that.
//!
//! The client's own text would not do: a function's variables mean nothing outside it. And the
//! planner hook is too late, as by then views are expanded, which loses their owners' rights.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::ffi::{CStr, CString};
use std::hash::Hasher;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cvmtune_model::statement::StatementId;
use cvmtune_model::statement::{Obstacle, SAMPLE_BYTES};
use pgrx::pg_sys::{self, Oid, Query};

use crate::planner::{MemoryContext, identity};
use crate::server::errors::{self, Attempt, Raised};
use crate::server::{self, list, session};
use crate::{settings, store};

const MOST_TEXTS: usize = 64;
/// One statement with ever new constants must not push the others out.
const MOST_OF_A_STATEMENT: usize = 4;
/// The pause between two resets of the plan cache doubles up to this, as some texts never come.
const LONGEST_PAUSE: Duration = Duration::from_secs(600);
/// A text is printed again after this time, in case something has been renamed.
const TEXT_LIFE: Duration = Duration::from_secs(60);

pub struct Text {
    pub sql: CString,
    /// The command that the query is part of.
    pub command: Option<&'static str>,
    /// The hash of what its names stood for.
    pub objects: u64,
    pub parameters: BTreeMap<i32, Oid>,
}

/// A statement and a hash of the source text, which differs with the constants.
#[derive(Clone, Copy, PartialEq)]
pub struct Key(StatementId, u64);

pub type Printed = Result<Rc<Text>, Obstacle>;

thread_local! {
    /// The newest comes first.
    static TEXTS: RefCell<VecDeque<(Key, Instant, Printed)>> = RefCell::default();
    /// The last reset of the plan cache, and the pause that must follow it.
    static LAST_RESET: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) };
}

impl Key {
    pub fn new(statement: StatementId, source: &CStr, location: i32) -> Self {
        let mut hasher = rustc_hash::FxHasher::with_seed(location as usize);
        hasher.write(source.to_bytes());
        Self(statement, hasher.finish())
    }
}

/// # Safety
/// `query` has been analyzed, and not rewritten.
pub unsafe fn note_text(
    key: Key,
    query: *mut Query,
    command: Option<&'static str>,
) -> Result<(), Raised> {
    let least_ms = settings::replay::sample_min_ms();
    let is_sampled = store::read(|table| table.is_sampled(key.0, least_ms));
    if is_sampled != Some(true) || server::is_in_parallel_mode() {
        return Ok(());
    }
    // A driver may send one text with other types each time.
    let has_its_types = |text: &Text| {
        // SAFETY: the caller's promise.
        text.parameters.is_empty() || text.parameters == unsafe { identity::parameters(query) }
    };
    let is_fresh = |(held, at, printed): &(Key, Instant, Printed)| {
        *held == key && at.elapsed() < TEXT_LIFE && printed.as_deref().map_or(true, has_its_types)
    };
    if TEXTS.with_borrow(|texts| texts.iter().any(is_fresh)) {
        return Ok(());
    }
    let memory = MemoryContext::new();
    let printed = errors::attempt(|| {
        let _inside = memory.enter();
        // SAFETY: as above.
        Ok(unsafe { print(query, command) })
    });
    let printed = match printed {
        Ok(Attempt::Done(printed)) => printed,
        Ok(Attempt::Failed(_)) => Err(Obstacle::Unprintable),
        Err(raised) => {
            // The context must not be freed while an error is in flight.
            memory.into_raw();
            return Err(raised);
        }
    };
    TEXTS.with_borrow_mut(|texts| {
        let mut own = 0;
        texts.retain(|(held, ..)| {
            own += usize::from(held.0 == key.0);
            *held != key && (held.0 != key.0 || own < MOST_OF_A_STATEMENT)
        });
        texts.push_front((key, Instant::now(), printed));
        texts.truncate(MOST_TEXTS);
    });
    Ok(())
}

/// Returns the text, if this backend has parsed the statement since it became slow. If not, it
/// has its cached statements parsed again.
pub fn find(key: Key) -> Option<Printed> {
    let found = TEXTS.with_borrow(|texts| {
        let (.., printed) = texts.iter().find(|(held, ..)| *held == key)?;
        Some(printed.clone())
    });
    let last = LAST_RESET.get();
    if found.is_none() && last.is_none_or(|(at, pause)| at.elapsed() >= pause) {
        let pause = last.map_or(Duration::from_secs(1), |(_, pause)| {
            LONGEST_PAUSE.min(2 * pause)
        });
        LAST_RESET.set(Some((Instant::now(), pause)));
        // SAFETY: it only marks plans, and raises no error.
        unsafe { pg_sys::ResetPlanCache() }
    }
    found
}

/// # Safety
/// `query` is a live query that has not been rewritten.
unsafe fn print(query: *mut Query, command: Option<&'static str>) -> Printed {
    // SAFETY: the caller's promise. Printing changes the tree, so it gets a copy.
    unsafe {
        if pg_sys::isQueryUsingTempRelation(query) {
            return Err(Obstacle::TemporaryTable);
        }
        let copy = pg_sys::copyObjectImpl(query.cast()).cast();
        // A bare name could later mean a caller's object, which would run with a definer's rights.
        let sql =
            session::with_qualified_names(|| CStr::from_ptr(pg_sys::pg_get_querydef(copy, false)));
        if sql.count_bytes() >= SAMPLE_BYTES {
            return Err(Obstacle::TooLarge);
        }
        let mut objects = identity::objects(query);
        // Before 16, a materialized view's query has an entry for the view itself, which no text gives.
        let first = list::items::<pg_sys::RangeTblEntry>((*query).rtable).next();
        if let Some(view) = first.filter(|&it| command.is_some() && !(*it).inFromCl) {
            objects.remove(&(pg_sys::RelationRelationId.into(), (*view).relid.into()));
        }
        Ok(Rc::new(Text {
            sql: sql.into(),
            command,
            objects: identity::hash_of(objects),
            parameters: identity::parameters(query),
        }))
    }
}
