//! PostgreSQL's errors, carried through Rust untouched.
//!
//! pgrx turns an error into a panic and raises a copy that has lost its context, its fields and any
//! user-defined SQLSTATE. A hook that every statement passes must not change errors.

#![allow(unsafe_code)]

use std::ffi::CStr;

use pgrx::pg_sys::{self, panic::pgrx_extern_c_guard};

// These are declared here because pgrx's declarations would catch their errors.
unsafe extern "C-unwind" {
    fn pg_re_throw() -> !;
    fn ReThrowError(error: *mut pg_sys::ErrorData) -> !;
}

/// An error that is still in flight, as in a `PG_CATCH` block. Only clean up, and pass it on.
#[must_use]
pub struct Raised(());

#[derive(PartialEq)]
pub enum Cause {
    /// The statement was cancelled or timed out.
    Cancel,
    /// The statement conflicted with another transaction, or with recovery.
    Conflict,
    /// A constraint, a trigger or a function has refused a row.
    Refusal,
    Other,
}

impl Raised {
    /// Passes it on in a SQL function of ours, as a panic that unwinds the frames between.
    pub fn throw(self) -> ! {
        // SAFETY: an error is in flight, and the boundary catches it.
        unsafe { pg_sys::ffi::pg_guard_ffi_boundary(|| pg_re_throw()) }
    }

    pub fn cause(&self) -> Cause {
        // SAFETY: an error is in flight.
        Cause::of(unsafe { pg_sys::geterrcode() })
    }
}

impl Cause {
    fn of(code: i32) -> Self {
        match sqlstate(code).as_bytes() {
            [b'5', b'7', ..] => Self::Cancel,
            [b'4', b'0', ..] | b"55P03" => Self::Conflict,
            [b'2', b'3', ..] | [b'P', b'0', ..] | b"44000" => Self::Refusal,
            _ => Self::Other,
        }
    }
}

/// Runs a call into C, and stops an error from jumping over the caller's frames.
///
/// # Safety
/// `call` must not panic, nor hold anything with a destructor, as an error jumps out of it.
pub unsafe fn catching<T: Copy>(call: impl FnOnce() -> T + Copy) -> Result<T, Raised> {
    let mut returned = None;
    // SAFETY: the steps of PG_TRY, on the server's one thread. The jump buffer is taken off the
    // stack of handlers before it dies.
    unsafe {
        let handlers = pg_sys::PG_exception_stack;
        let contexts = pg_sys::error_context_stack;
        let memory = pg_sys::CurrentMemoryContext;
        let jumped = cee_scape::call_with_sigsetjmp(false, |buffer| {
            pg_sys::PG_exception_stack = std::ptr::from_ref(buffer).cast_mut().cast();
            returned = Some(call());
            0
        });
        pg_sys::PG_exception_stack = handlers;
        if jumped != 0 {
            pg_sys::error_context_stack = contexts;
            pg_sys::CurrentMemoryContext = memory;
        }
    }
    returned.ok_or(Raised(()))
}

/// Runs the body of a hook. A panic becomes an error, and an error in flight is thrown again.
///
/// # Safety
/// C must be the caller's caller, and the caller must hold nothing with a destructor.
pub unsafe fn hook<T: Copy>(body: impl FnOnce() -> Result<T, Raised>) -> T {
    // SAFETY: both jump only over frames without destructors, and `Raised` proves an error in flight.
    unsafe { pgrx_extern_c_guard(body).unwrap_or_else(|_| pg_re_throw()) }
}

pub enum Attempt<T> {
    Done(T),
    /// The work was rolled back, after an error with this SQLSTATE and message.
    Failed(String),
}

/// Runs `work` in a subtransaction, and recovers from an error unless it is a cancel or a conflict.
/// Parallel mode allows no subtransaction, so there every error is passed on.
pub fn attempt<T>(work: impl FnOnce() -> Result<T, Raised>) -> Result<Attempt<T>, Raised> {
    // SAFETY: the steps of a PL/pgSQL block with an EXCEPTION clause, which may run wherever
    // planning does. Each exit ends the subtransaction and puts both globals back.
    unsafe {
        if pg_sys::IsInParallelMode() {
            return work().map(Attempt::Done);
        }
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        let resume =
            || (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        pg_sys::BeginInternalSubTransaction(std::ptr::null());
        pg_sys::CurrentMemoryContext = memory;

        // A panic is raised as an error inside, so that both take one path.
        let (mut work, mut outcome) = (Some(work), None);
        let slots = (&raw mut work, &raw mut outcome);
        let returned = catching(move || {
            pgrx_extern_c_guard(|| *slots.1 = (*slots.0).take().map(|work| work()))
        });
        if let (Ok(()), Some(Ok(value))) = (returned, outcome) {
            pg_sys::ReleaseCurrentSubTransaction();
            resume();
            return Ok(Attempt::Done(value));
        }

        pg_sys::CurrentMemoryContext = memory;
        let error = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        pg_sys::RollbackAndReleaseCurrentSubTransaction();
        resume();
        let code = sqlstate((*error).sqlerrcode);
        if matches!(
            Cause::of((*error).sqlerrcode),
            Cause::Cancel | Cause::Conflict
        ) {
            return catching(|| ReThrowError(error)).map(|()| Attempt::Failed(code));
        }
        let message = (*error)
            .message
            .as_ref()
            .map(|text| CStr::from_ptr(text).to_string_lossy());
        Ok(Attempt::Failed(format!(
            "{code}: {}",
            message.unwrap_or_default()
        )))
    }
}

/// Runs `work` in a background worker, and returns the SQLSTATE of an error that ends it. The error
/// is not logged, and the caller must abort the transaction.
pub fn surviving<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    let (mut work, mut outcome) = (Some(work), None);
    let slots = (&raw mut work, &raw mut outcome);
    // SAFETY: the steps of a backend's outermost handler. A panic is raised as an error inside.
    unsafe {
        let returned = catching(move || {
            pgrx_extern_c_guard(|| *slots.1 = (*slots.0).take().map(|work| work()))
        });
        outcome.filter(|_| returned.is_ok()).ok_or_else(|| {
            let code = sqlstate(pg_sys::geterrcode());
            pg_sys::FlushErrorState();
            code
        })
    }
}

/// Unpacks a SQLSTATE, which has five characters of six bits each.
fn sqlstate(packed: i32) -> String {
    (0..5)
        .map(|at| char::from(b'0' + (packed >> (6 * at) & 0x3F) as u8))
        .collect()
}
