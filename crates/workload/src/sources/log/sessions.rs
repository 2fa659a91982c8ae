//! Remembers each logged session's settings, and forgets those that have been silent for longest.
//!
//! By default PostgreSQL does not log the end of a session, so a log can have millions that never end.

use std::collections::HashMap;
use std::rc::Rc;

use crate::sources::sampler::Key;
use crate::sources::settings::Settings;
use crate::sources::tokens::hash_of;

/// Each of the two generations ends at either of these limits.
const GENERATION_SESSIONS: usize = 14_000;
const GENERATION_BYTES: usize = 24 << 20;

pub struct Session {
    /// The hash of the role that it logged in as.
    login: u64,
    pub settings: Rc<Settings>,
    /// What a line with only a duration is about. The key is absent for a statement that is not run.
    pub untimed: Option<Option<Key>>,
}

#[derive(Default)]
struct Generation {
    /// Sessions are known by the hash of their id, and kept with the size of the settings that they do not share.
    sessions: HashMap<u64, (Session, usize)>,
    /// An application's sessions mostly have the same settings between transactions, and share one copy.
    shared: HashMap<u64, Rc<Settings>>,
    bytes: usize,
}

pub struct Sessions {
    recent: Generation,
    older: Generation,
    no_settings: Rc<Settings>,
}

impl Default for Sessions {
    fn default() -> Self {
        Self {
            recent: Generation::default(),
            older: Generation::default(),
            no_settings: Rc::new(Settings::of_a_log()),
        }
    }
}

impl Sessions {
    /// A process id is used again, and one role's `search_path` must not pick another's functions.
    pub fn take(&mut self, id: Option<u64>, login: Option<&str>) -> Session {
        let login = hash_of(login);
        let recent = id.and_then(|id| self.recent.sessions.remove(&id));
        self.recent.bytes -= recent.as_ref().map_or(0, |(_, bytes)| *bytes);
        match recent.or_else(|| self.older.sessions.remove(&id?)) {
            Some((session, _)) if session.login == login => session,
            _ => Session {
                login,
                settings: self.no_settings.clone(),
                untimed: None,
            },
        }
    }

    /// Returns how many sessions with settings it forgot to make room.
    pub fn put(&mut self, id: u64, mut session: Session) -> usize {
        if session.settings.is_empty() && session.untimed.is_none() {
            return 0;
        }
        let recent = &mut self.recent;
        let mut own_bytes = 0;
        if session.settings.is_in_a_transaction() {
            own_bytes = session.settings.size_bytes();
        } else {
            let shared = recent
                .shared
                .entry(hash_of(&session.settings))
                .or_insert_with(|| {
                    recent.bytes += session.settings.size_bytes();
                    session.settings.clone()
                });
            session.settings = shared.clone();
        }
        recent.sessions.insert(id, (session, own_bytes));
        recent.bytes += own_bytes;
        if recent.bytes < GENERATION_BYTES
            && recent.sessions.len().max(recent.shared.len()) < GENERATION_SESSIONS
        {
            return 0;
        }
        // The older generation's tables are used again, so that the memory stays level.
        std::mem::swap(recent, &mut self.older);
        recent.shared.clear();
        recent.bytes = 0;
        recent
            .sessions
            .drain()
            .filter(|(_, (session, _))| !session.settings.is_empty())
            .count()
    }
}
