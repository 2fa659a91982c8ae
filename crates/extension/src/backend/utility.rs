//! Identifies the query inside `DECLARE`, `CREATE TABLE AS` and `REFRESH MATERIALIZED VIEW`.
//!
//! PostgreSQL mostly gives it no id, and giving it one would add entries to `pg_stat_statements`. So
//! the command is noted while it runs, and its first planning gets an id that only the guard sees.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::ffi::c_char;
use std::ptr::null_mut;
use std::rc::Rc;
use std::sync::OnceLock;

use pgrx::pg_sys::{
    self, CmdType, DestReceiver, Node, NodeTag, Oid, ParamListInfo, PlannedStmt,
    ProcessUtilityContext, Query, QueryCompletion, QueryEnvironment,
};

use super::texts::{self, Key};
use crate::planner::{Request, identity, lists};
use crate::scoped::{Scoped, Slot};
use crate::server::errors::{self, Raised};
use crate::server::{self, list, stack};
use crate::{settings, store};

type Hook = unsafe extern "C-unwind" fn(
    *mut PlannedStmt,
    *const c_char,
    bool,
    ProcessUtilityContext::Type,
    ParamListInfo,
    *mut QueryEnvironment,
    *mut DestReceiver,
    *mut QueryCompletion,
);

// This is declared here because pgrx's declaration would catch its errors.
unsafe extern "C-unwind" {
    fn standard_ProcessUtility(
        plan: *mut PlannedStmt,
        source: *const c_char,
        is_read_only: bool,
        context: ProcessUtilityContext::Type,
        values: ParamListInfo,
        environment: *mut QueryEnvironment,
        receiver: *mut DestReceiver,
        completion: *mut QueryCompletion,
    );
}

static PREVIOUS: OnceLock<Hook> = OnceLock::new();

thread_local! {
    static SLOT: Slot<Command> = const { Slot::new(None) };
}
static UNDER_WAY: Scoped<Command> = Scoped::new(&SLOT);

struct Command {
    /// It stands before the query in the views. Verdicts store ids that are made from it.
    label: &'static str,
    source: *const c_char,
    /// It is taken by the first planning.
    query: Cell<Option<Inner>>,
}

#[derive(Clone, Copy)]
enum Inner {
    Analyzed(*mut Query),
    OfAView(Oid),
}

pub fn install() {
    // SAFETY: a plain global, and a server process has one thread.
    unsafe {
        PREVIOUS.get_or_init(|| pg_sys::ProcessUtility_hook.unwrap_or(standard_ProcessUtility));
        pg_sys::ProcessUtility_hook = Some(process::<false>);
    }
}

/// Any other command keeps no frame of ours, as a procedure can recurse.
#[allow(clippy::too_many_arguments)]
#[inline(never)]
unsafe extern "C-unwind" fn process<const IS_NOTED: bool>(
    plan: *mut PlannedStmt,
    source: *const c_char,
    is_read_only: bool,
    context: ProcessUtilityContext::Type,
    values: ParamListInfo,
    environment: *mut QueryEnvironment,
    receiver: *mut DestReceiver,
    completion: *mut QueryCompletion,
) {
    let previous = PREVIOUS.get().copied().unwrap_or(standard_ProcessUtility);
    // SAFETY: these are the server's arguments, and this frame has no destructor to jump over.
    unsafe {
        let call = move |next: Hook| {
            next(
                plan,
                source,
                is_read_only,
                context,
                values,
                environment,
                receiver,
                completion,
            )
        };
        if IS_NOTED {
            return errors::hook(|| {
                let _under_way =
                    UNDER_WAY.set(Command::of((*plan).utilityStmt, source).map(Rc::new));
                errors::catching(move || call(previous))
            });
        }
        let is_noted = settings::consent().is_some()
            && with_a_query((*plan).utilityStmt).is_some()
            && server::makes_query_ids()
            && !stack::is_deep();
        call(if is_noted { process::<true> } else { previous })
    }
}

/// Returns the command, or the one that it explains, if that is one of the three.
unsafe fn with_a_query(command: *mut Node) -> Option<*mut Node> {
    // SAFETY: null or an analyzed command, whose tag names its struct.
    unsafe {
        let command = match command.as_ref()?.type_ {
            NodeTag::T_ExplainStmt => {
                as_a_query((*command.cast::<pg_sys::ExplainStmt>()).query)?.utilityStmt
            }
            _ => command,
        };
        let kinds = [
            NodeTag::T_CreateTableAsStmt,
            NodeTag::T_DeclareCursorStmt,
            NodeTag::T_RefreshMatViewStmt,
        ];
        kinds.contains(&command.as_ref()?.type_).then_some(command)
    }
}

unsafe fn as_a_query<'a>(node: *mut Node) -> Option<&'a Query> {
    // SAFETY: null or a live node, whose tag names its struct.
    unsafe { (node.as_ref()?.type_ == NodeTag::T_Query).then(|| &*node.cast()) }
}

impl Command {
    unsafe fn of(command: *mut Node, source: *const c_char) -> Option<Self> {
        // SAFETY: as for `with_a_query`. The command rewrites its query in place, so this takes a copy.
        unsafe {
            let command = with_a_query(command).filter(|_| !source.is_null())?;
            let copy = |query| {
                as_a_query(query).filter(|it| it.commandType == CmdType::CMD_SELECT)?;
                Some(Inner::Analyzed(pg_sys::copyObjectImpl(query.cast()).cast()))
            };
            let (label, query) = match (*command).type_ {
                NodeTag::T_CreateTableAsStmt => (
                    "CREATE TABLE AS",
                    copy((*command.cast::<pg_sys::CreateTableAsStmt>()).query)?,
                ),
                NodeTag::T_DeclareCursorStmt => (
                    "DECLARE CURSOR FOR",
                    copy((*command.cast::<pg_sys::DeclareCursorStmt>()).query)?,
                ),
                _ => {
                    // The name is looked up now, as the command changes the role and the search path.
                    let name = (*command.cast::<pg_sys::RefreshMatViewStmt>()).relation;
                    let view = pg_sys::RangeVarGetRelidExtended(
                        name,
                        0,
                        pg_sys::RVROption::RVR_MISSING_OK,
                        None,
                        null_mut(),
                    );
                    ("REFRESH MATERIALIZED VIEW AS", Inner::OfAView(view))
                }
            };
            Some(Self {
                label,
                source,
                query: Cell::new(Some(query)),
            })
        }
    }
}

pub fn is_under_way() -> bool {
    UNDER_WAY.is_set()
}

/// Gives the request the id of the command's query, if that is what it plans.
///
/// # Safety
/// `source` and `location` are the request's.
#[cold]
pub unsafe fn identify(
    request: Request,
    source: *const c_char,
    location: i32,
) -> Result<Request, Raised> {
    let Some(command) = UNDER_WAY.get().filter(|it| it.source == source) else {
        return Ok(request);
    };
    // SAFETY: the query is a copy of our own, and the command has locked what it names.
    unsafe {
        let query = match command.query.take() {
            Some(Inner::Analyzed(query)) => Some(query),
            Some(Inner::OfAView(view)) => definition(view),
            None => None,
        };
        let Some(query) = query else {
            return Ok(request);
        };
        lists::give_an_id(query);
        if lists::is_new(&*query) {
            lists::note(query);
        }
        let Some(mut statement) = identity::of_query(query) else {
            return Ok(request);
        };
        // Its runs differ from those of the query alone, so it is a statement of its own.
        statement.queryid ^= i64::from(crc32fast::hash(command.label.as_bytes()));
        if store::is_timed(statement) {
            let key = Key::new(statement, std::ffi::CStr::from_ptr(source), location);
            texts::note_text(key, query, Some(command.label))?;
        }
        Ok(request.in_a_command(statement))
    }
}

unsafe fn definition(view: Oid) -> Option<*mut Query> {
    // SAFETY: the rule is copied while the view is open. The command has a stronger lock on it already.
    unsafe {
        let lock = pg_sys::AccessShareLock as pg_sys::LOCKMODE;
        let relation = pg_sys::try_relation_open(view, lock).as_mut()?;
        let rules = relation.rd_rules.as_ref().filter(|it| it.numLocks == 1);
        let action = rules.and_then(|it| list::items::<Query>((**it.rules).actions).next());
        let copy = action.map(|it| pg_sys::copyObjectImpl(it.cast()).cast());
        pg_sys::relation_close(relation, lock);
        copy
    }
}
