//! One call of the planner.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::mem::ManuallyDrop;

use cvmtune_model::statement::StatementId;
use pgrx::pg_sys::{self, ParamListInfo, Query};

use super::identity;
use super::plan::{MemoryContext, Plan};
use crate::server;
use crate::server::errors::{self, Raised};

pub type Planner = unsafe extern "C-unwind" fn(
    *mut Query,
    *const c_char,
    c_int,
    ParamListInfo,
) -> *mut pg_sys::PlannedStmt;

#[derive(Clone, Copy)]
pub struct Request {
    planner: Planner,
    query: *mut Query,
    text: *const c_char,
    options: c_int,
    values: ParamListInfo,
    statement: Option<StatementId>,
    /// Whether the query is that of a command such as `CREATE TABLE AS`, and has an id of ours.
    is_in_a_command: bool,
}

impl Request {
    /// # Safety
    /// These must be the arguments of a hook call that outlives the result. An error jumps out.
    pub unsafe fn new(
        planner: Planner,
        query: *mut Query,
        text: *const c_char,
        options: c_int,
        values: ParamListInfo,
    ) -> Self {
        Self {
            planner,
            query,
            text,
            options,
            values,
            // SAFETY: the caller's promise.
            statement: unsafe { identity::of_query(query) },
            is_in_a_command: false,
        }
    }

    pub fn in_a_command(self, statement: StatementId) -> Self {
        Self {
            statement: Some(statement),
            is_in_a_command: true,
            ..self
        }
    }

    pub fn is_in_a_command(&self) -> bool {
        self.is_in_a_command
    }

    /// Plans the query itself. The planner modifies it, so no other planning may follow.
    pub fn plan_in_place(&self) -> Result<Plan, Raised> {
        // SAFETY: what the planner returned.
        Ok(unsafe { Plan::new(self.plan(self.query)?) })
    }

    /// Plans a copy of the query, in a memory context of its own.
    pub fn plan_a_copy(&self) -> Result<Plan, Raised> {
        // After an error, open resources may point into the context, so its parent frees it.
        let context = ManuallyDrop::new(MemoryContext::new());
        Ok(self
            .plan_a_copy_in(&context)?
            .owning(ManuallyDrop::into_inner(context)))
    }

    /// Plans a copy of the query in `context`. The caller must make the plan own that context.
    pub(super) fn plan_a_copy_in(&self, context: &MemoryContext) -> Result<Plan, Raised> {
        let _inside = context.enter();
        // SAFETY: a query is a node, and the planner returns a plan.
        unsafe {
            Ok(Plan::new(
                self.plan(pg_sys::copyObjectImpl(self.query.cast()).cast())?,
            ))
        }
    }

    pub fn has_values(&self) -> bool {
        !self.values.is_null()
    }

    /// Whether this is a generic plan, which is made without the parameters' values and cached.
    pub fn is_generic(&self) -> bool {
        !self.has_values() && self.has_parameters()
    }

    /// Returns `None` if query ids are off.
    pub fn statement_id(&self) -> Option<StatementId> {
        self.statement
    }

    /// PostgreSQL's own query id, which differs with the length of an `IN` list.
    pub fn queryid(&self) -> i64 {
        let own = self.statement.filter(|_| self.is_in_a_command);
        // SAFETY: the hook's argument.
        own.map_or(unsafe { server::signed((*self.query).queryId) }, |it| {
            it.queryid
        })
    }

    fn plan(&self, query: *mut Query) -> Result<*mut pg_sys::PlannedStmt, Raised> {
        let Self {
            planner,
            text,
            options,
            values,
            ..
        } = *self;
        // SAFETY: the call that the server would have made.
        unsafe { errors::catching(|| planner(query, text, options, values)) }
    }

    pub fn is_cursor(&self) -> bool {
        self.options as u32 & (pg_sys::CURSOR_OPT_FAST_PLAN | pg_sys::CURSOR_OPT_SCROLL) != 0
    }

    /// They are 0 for any other statement.
    pub fn cursor_options(&self) -> u32 {
        self.options as u32 * u32::from(self.is_cursor())
    }

    pub(super) fn is_mutable(&self) -> bool {
        // SAFETY: a query that has not been planned in place.
        unsafe { pg_sys::contain_mutable_functions(self.query.cast()) }
    }

    pub(super) fn is_volatile(&self) -> bool {
        // SAFETY: a query that has not been planned in place.
        unsafe { pg_sys::contain_volatile_functions(self.query.cast()) }
    }

    /// The source text, which may hold other statements besides this one.
    pub fn source(&self) -> Option<&CStr> {
        // SAFETY: null, or a string that outlives the call.
        (!self.text.is_null()).then(|| unsafe { CStr::from_ptr(self.text) })
    }

    /// This statement's part of the source text, or all of it if the server gives no location.
    pub fn statement_text(&self) -> Option<&[u8]> {
        // SAFETY: the hook's argument.
        let (start, length) = unsafe { ((*self.query).stmt_location, (*self.query).stmt_len) };
        Some(server::part_of(self.source()?, start, length))
    }

    /// Whether the query has a parameter such as `$1`, and so may get a generic or a custom plan.
    pub fn has_parameters(&self) -> bool {
        // SAFETY: a query that has not been planned in place.
        !unsafe { identity::parameters(self.query) }.is_empty()
    }
}
