//! Runs a planned sample, for its time, its rows or its plan's text.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::convert::Infallible;
use std::ffi::{CStr, c_int};
use std::ptr::null_mut;

use cvmtune_model::digest::Digest;
use cvmtune_model::search::constants::{self, widen};
use cvmtune_model::search::counts::{IS_PARTITION, OWN_ALIAS};
use pgrx::pg_guard;
use pgrx::pg_sys::{
    self, DestReceiver, ExplainFormat, Oid, QueryDesc, ScanDirection, TupleDesc, TupleTableSlot,
};
use serde_json::Value;

use super::planning::{Ready, source};
use super::{reading, watchdog};
use crate::planner::{MemoryContext, Plan, tree};
use crate::server::{list, session};

/// A receiver that digests the rows. The server sees only its first field.
#[repr(C)]
struct Digesting {
    receiver: DestReceiver,
    digest: Digest,
    /// Each column's type and output function.
    columns: Vec<(Oid, Oid)>,
}

impl Ready {
    /// `row_limit` is 0 for all rows.
    pub fn run(&self, row_limit: u64) {
        // SAFETY: the server's own receiver.
        unsafe { self.execute(pg_sys::None_Receiver, 0, Some(row_limit), |_| ()) };
    }

    pub fn digest(&self, row_limit: u64) -> Digest {
        let mut digesting = Digesting {
            receiver: DestReceiver {
                receiveSlot: Some(receive),
                rStartup: Some(start),
                // SAFETY: the server's own receiver, whose other functions do nothing.
                ..unsafe { *pg_sys::None_Receiver }
            },
            digest: Digest::new(self.is_ordered),
            columns: Vec::new(),
        };
        // SAFETY: the receiver outlives the run.
        unsafe { self.execute((&raw mut digesting).cast(), 0, Some(row_limit), |_| ()) };
        digesting.digest
    }

    /// The plan as `EXPLAIN (COSTS OFF)` prints it, without its constants. Nothing is run.
    pub fn explain(&self) -> Vec<u8> {
        // EXPLAIN does not quote a CTE's name, and a quote in it would turn what follows inside out.
        // SAFETY: a live plan, whose initial plans each have a name.
        unsafe {
            for subplan in tree::nodes(self.plan)
                .flat_map(|node| list::items::<pg_sys::SubPlan>((*node).initPlan))
            {
                let label = (*subplan).plan_name;
                if CStr::from_ptr(label).to_bytes().starts_with(b"CTE ") {
                    let name = CStr::from_ptr(pg_sys::quote_identifier(label.add(4)));
                    (*subplan).plan_name = pg_sys::pstrdup(
                        [b"CTE ", name.to_bytes_with_nul()].concat().as_ptr().cast(),
                    );
                }
            }
        }
        // SAFETY: as in `run`.
        let text = unsafe {
            self.execute(pg_sys::None_Receiver, 0, None, |query| {
                text_of(print(query, false))
            })
        };
        constants::hide_in_plan(&text)
    }

    /// Returns the top node of `EXPLAIN (VERBOSE, FORMAT JSON)`, with a `char` for each byte. With a
    /// `row_limit` the plan is run, and each node has the rows that it gave.
    pub fn describe(&self, row_limit: Option<u64>) -> Value {
        let counting = row_limit.map_or(0, |_| pg_sys::InstrumentOption::INSTRUMENT_ROWS as c_int);
        // SAFETY: as in `run`, and the plan is this one's alone.
        unsafe {
            if row_limit.is_none() {
                reading::blank_volatile(self.plan);
            }
            self.execute(pg_sys::None_Receiver, counting, row_limit, |query| {
                let state = print(query, true);
                let plans: Value =
                    serde_json::from_str(&widen(&text_of(state))).unwrap_or_default();
                let mut top = plans[0]["Plan"].clone();
                add_own_aliases(&mut top, &own_aliases(self.plan, state));
                top
            })
        }
    }

    /// Without a `row_limit` the executor is only started.
    ///
    /// # Safety
    /// `receiver` is live.
    unsafe fn execute<T>(
        &self,
        receiver: *mut DestReceiver,
        instruments: c_int,
        row_limit: Option<u64>,
        before_the_end: impl FnOnce(*mut QueryDesc) -> T,
    ) -> T {
        // SAFETY: the steps by which a portal runs a plan, in the transaction that made the plan.
        let run = || unsafe {
            reading::keep_only_the_reading(self.plan);
            let snapshot = pg_sys::GetActiveSnapshot();
            let (plan, source) = (self.plan, source().as_ptr());
            let query = pg_sys::CreateQueryDesc(
                plan,
                source,
                snapshot,
                null_mut(),
                receiver,
                self.values,
                null_mut(),
                instruments,
            );
            pg_sys::ExecutorStart(
                query,
                row_limit.map_or(pg_sys::EXEC_FLAG_EXPLAIN_ONLY as c_int, |_| 0),
            );
            if let Some(row_limit) = row_limit {
                watchdog::note_workers(Plan::new(plan).workers());
                pg_sys::ExecutorRun(
                    query,
                    ScanDirection::ForwardScanDirection,
                    row_limit,
                    #[cfg(not(feature = "pg18"))]
                    true,
                );
                pg_sys::ExecutorFinish(query);
            }
            let seen = before_the_end(query);
            pg_sys::ExecutorEnd(query);
            pg_sys::FreeQueryDesc(query);
            Ok::<_, Infallible>(seen)
        };
        let Ok(seen) = session::with_work_mem(self.work_mem_kib, run);
        seen
    }
}

/// # Safety
/// `query` has been started, and also run if it has instruments.
unsafe fn print(query: *mut QueryDesc, is_json: bool) -> *mut pg_sys::ExplainState {
    // SAFETY: the steps by which auto_explain prints a plan.
    unsafe {
        let state = pg_sys::NewExplainState();
        ((*state).verbose, (*state).costs) = (is_json, is_json);
        (*state).analyze = (*query).instrument_options != 0 && is_json;
        if is_json {
            (*state).format = ExplainFormat::EXPLAIN_FORMAT_JSON;
        }
        pg_sys::ExplainBeginOutput(state);
        pg_sys::ExplainOpenGroup(c"Query".as_ptr(), std::ptr::null(), true, state);
        pg_sys::ExplainPrintPlan(state, query);
        pg_sys::ExplainCloseGroup(c"Query".as_ptr(), std::ptr::null(), true, state);
        pg_sys::ExplainEndOutput(state);
        state
    }
}

unsafe fn text_of(state: *mut pg_sys::ExplainState) -> Vec<u8> {
    // SAFETY: a state that has printed a plan.
    let text = unsafe { CStr::from_ptr((*(*state).str_).data) };
    text.to_bytes().trim_ascii_end().into()
}

/// For each of EXPLAIN's aliases, the statement's own, and whether it is a partition's.
unsafe fn own_aliases(
    plan: *mut pg_sys::PlannedStmt,
    state: *mut pg_sys::ExplainState,
) -> HashMap<String, (String, bool)> {
    // SAFETY: the state has printed this plan, and has a name or null for each entry of its range table.
    unsafe {
        let children = list::items::<pg_sys::AppendRelInfo>((*plan).appendRelations);
        let children = children.filter(|&it| (*it).parent_reloid != Oid::INVALID);
        let partitions =
            std::collections::HashSet::<u32>::from_iter(children.map(|it| (*it).child_relid));
        let text =
            |name: *mut std::ffi::c_char| Some(widen(CStr::from_ptr(name.as_ref()?).to_bytes()));
        let entries = list::items::<pg_sys::RangeTblEntry>((*plan).rtable)
            .zip(list::items((*state).rtable_names));
        let named = (1..).zip(entries).filter_map(|(number, (entry, shown))| {
            Some((
                text(shown)?,
                (
                    text((*entry).eref.as_ref()?.aliasname)?,
                    partitions.contains(&number),
                ),
            ))
        });
        named.collect()
    }
}

fn add_own_aliases(node: &mut Value, aliases: &HashMap<String, (String, bool)>) {
    if let Some((alias, is_partition)) = node["Alias"].as_str().and_then(|it| aliases.get(it)) {
        (node[OWN_ALIAS], node[IS_PARTITION]) = (alias.as_str().into(), (*is_partition).into());
    }
    let children = node.get_mut("Plans").and_then(Value::as_array_mut);
    children
        .into_iter()
        .flatten()
        .for_each(|it| add_own_aliases(it, aliases));
}

#[pg_guard]
unsafe extern "C-unwind" fn start(receiver: *mut DestReceiver, _operation: c_int, row: TupleDesc) {
    // SAFETY: the receiver is a `Digesting`, and the columns are numbered from 1.
    unsafe {
        let column = |number| {
            let (type_oid, mut output) = (pg_sys::SPI_gettypeid(row, number), Oid::INVALID);
            pg_sys::getTypeOutputInfo(type_oid, &mut output, &mut false);
            (pg_sys::getBaseType(type_oid), output)
        };
        (*receiver.cast::<Digesting>()).columns = (1..=(*row).natts).map(column).collect();
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn receive(row: *mut TupleTableSlot, receiver: *mut DestReceiver) -> bool {
    let memory = MemoryContext::new();
    let _inside = memory.enter();
    // SAFETY: the receiver is a `Digesting`, and the row has its columns. Their texts are read
    // before their memory is freed.
    unsafe {
        let Digesting {
            digest, columns, ..
        } = &mut *receiver.cast::<Digesting>();
        if ((*row).tts_nvalid as usize) < columns.len() {
            pg_sys::slot_getsomeattrs_int(row, columns.len() as c_int);
        }
        digest.add(columns.iter().enumerate().map(|(at, &(type_oid, output))| {
            let print = || pg_sys::OidOutputFunctionCall(output, *(*row).tts_values.add(at));
            let text = (!*(*row).tts_isnull.add(at)).then(|| CStr::from_ptr(print()).to_bytes());
            (type_oid.into(), text)
        }));
    }
    true
}
