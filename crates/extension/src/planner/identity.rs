//! What a statement really reads and calls, which neither its text nor its query id tells for sure.

#![allow(unsafe_code)]

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_void;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use cvmtune_model::statement::StatementId;
use pgrx::pg_sys::{self, Node, NodeTag, Oid, PlannedStmt, Query, RTEKind, RangeTblEntry};

use super::{Plan, Request, lists};
use crate::server::{self, catalog, errors, list, nodes};

/// From 18 on, a query id has a table's alias in place of its object id.
const LACKS_RELATIONS: bool = server::MAJOR >= 18;
const NO_CACHE: i32 = i32::from_be_bytes(*b"cvmr");
const NO_CACHE_OF_A_CALL: i32 = i32::from_be_bytes(*b"cvmc");

/// What a cursor's or a command's plan does not say of itself.
#[derive(Clone, Copy, Default)]
pub struct Carried {
    pub queryid: i64,
    pub is_in_a_command: bool,
    pub cursor_options: u32,
}

/// The objects that a query names, each with its catalog.
pub type Objects = BTreeSet<(u32, u32)>;

/// Identifies the statement, the same before and after rewriting. Returns `None` if query ids are off.
///
/// # Safety
/// `query` is a live query that has not been planned in place. An error jumps out of this call.
#[inline]
pub unsafe fn of_query(query: *mut Query) -> Option<StatementId> {
    // SAFETY: the caller's promise.
    unsafe {
        let queryid = lists::merged_id(server::signed((*query).queryId));
        let relations = || match LACKS_RELATIONS {
            true => errors::hook(|| Ok(hash_of_relations(query))),
            false => 0,
        };
        (queryid != 0).then(|| server::statement_id(queryid, relations()))
    }
}

/// Stores in a plan what [`of_plan`] needs. The plan's own range table depends on the planning.
///
/// # Safety
/// `plan` is live. An error jumps out of this call.
#[inline]
pub unsafe fn attach(request: &Request, statement: StatementId, plan: *mut PlannedStmt) {
    let says_less = request.is_in_a_command() || request.is_cursor();
    let halves = |bits: u64| [bits as u32, (bits >> 32) as u32];
    // SAFETY: the caller's promise.
    let carry = || unsafe {
        if LACKS_RELATIONS {
            Plan::new(plan).carry(NO_CACHE, halves(statement.relations));
        }
        if says_less {
            let [low, high] = halves(request.queryid() as u64);
            let words = [
                low,
                high,
                request.is_in_a_command().into(),
                request.cursor_options(),
            ];
            Plan::new(plan).carry(NO_CACHE_OF_A_CALL, words);
        }
        Ok(())
    };
    if LACKS_RELATIONS || says_less {
        // SAFETY: the caller's promise.
        unsafe { errors::hook(carry) }
    }
}

/// As for [`of_plan`].
///
/// # Safety
/// `plan` is live.
#[inline]
pub unsafe fn carried(plan: *const PlannedStmt) -> Carried {
    // SAFETY: the caller's promise.
    match unsafe { Plan::carried(plan, NO_CACHE_OF_A_CALL) } {
        Some([low, high, is_in_a_command, cursor_options]) => Carried {
            queryid: i64::from(high) << 32 | i64::from(low),
            is_in_a_command: is_in_a_command == 1,
            cursor_options,
        },
        None => Carried {
            // SAFETY: as above.
            queryid: server::signed(unsafe { (*plan).queryId }),
            ..Carried::default()
        },
    }
}

/// Every statement calls this unguarded, so it must neither panic nor raise an error.
///
/// # Safety
/// `plan` is live.
#[inline]
pub unsafe fn of_plan(plan: *const PlannedStmt) -> Option<StatementId> {
    // SAFETY: the caller's promise.
    unsafe {
        let queryid = lists::merged_id(carried(plan).queryid);
        let [low, high] = match LACKS_RELATIONS {
            true => Plan::carried(plan, NO_CACHE)?,
            false => [0; 2],
        };
        (queryid != 0)
            .then(|| server::statement_id(queryid, u64::from(high) << 32 | u64::from(low)))
    }
}

/// Verdicts store this hash, so it must not change between releases.
unsafe fn hash_of_relations(query: *mut Query) -> u64 {
    let mut hash = 0_u64;
    // A view keeps its object id when it is expanded, and what it or a policy adds is left out.
    let mut visit = |node: *mut Node, tag| {
        // SAFETY: the tag names the node's struct.
        let named = (tag == NodeTag::T_RangeTblEntry)
            .then(|| unsafe { (*node.cast::<RangeTblEntry>()).relid });
        let named = named.filter(|&relation| relation != Oid::INVALID);
        if let Some(relation) = named {
            let mixed = hash.rotate_left(29) ^ u64::from(u32::from(relation));
            hash = mixed.wrapping_mul(0x9E37_79B9_7F4A_7C15);
        }
        named.is_none()
    };
    // SAFETY: the caller's promise, and a range table holds entries.
    unsafe {
        let entries = list::items::<RangeTblEntry>((*query).rtable);
        let is_flat = !(*query).hasSubLinks
            && (*query).cteList.is_null()
            && entries
                .clone()
                .all(|it| matches!((*it).rtekind, RTEKind::RTE_RELATION | RTEKind::RTE_JOIN));
        // The cheapest statements are flat, and need no walk.
        match is_flat {
            true => entries.for_each(|entry| _ = visit(entry.cast(), NodeTag::T_RangeTblEntry)),
            false => nodes::walk(query, visit),
        }
    }
    hash
}

/// The relations, functions and domains of a query that are not built in.
///
/// # Safety
/// `query` is a live query that has not been planned in place.
pub unsafe fn objects(query: *mut Query) -> Objects {
    unsafe extern "C-unwind" fn note_function(function: Oid, found: *mut c_void) -> bool {
        // SAFETY: the context that is passed below.
        unsafe { &mut *found.cast::<Objects>() }
            .insert((pg_sys::ProcedureRelationId.into(), function.into()));
        false
    }
    let mut found = Objects::new();
    // SAFETY: the caller's promise, and each tag names its node's struct.
    unsafe {
        nodes::walk(query, |node, tag| {
            let (catalog, object) = match tag {
                NodeTag::T_RangeTblEntry => (
                    pg_sys::RelationRelationId,
                    (*node.cast::<RangeTblEntry>()).relid,
                ),
                NodeTag::T_CoerceToDomain => (pg_sys::TypeRelationId, pg_sys::exprType(node)),
                _ => {
                    return !pg_sys::check_functions_in_node(
                        node,
                        Some(note_function),
                        (&raw mut found).cast(),
                    );
                }
            };
            found.insert((catalog.into(), object.into()));
            true
        });
    }
    found.retain(|&(_, object)| !catalog::is_built_in(object.into()));
    found
}

/// The type of each `$n` that the query has, by its number.
///
/// # Safety
/// As for [`objects`].
pub unsafe fn parameters(query: *mut Query) -> BTreeMap<i32, Oid> {
    let mut found = BTreeMap::new();
    // SAFETY: the caller's promise, and the tag names the node's struct.
    unsafe {
        nodes::walk(query, |node, tag| {
            if tag == NodeTag::T_Param
                && let parameter = &*node.cast::<pg_sys::Param>()
                && parameter.paramkind == pg_sys::ParamKind::PARAM_EXTERN
            {
                found.insert(parameter.paramid, parameter.paramtype);
            }
            true
        });
    }
    found
}

/// This hash never leaves the server's memory.
pub fn hash_of(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}
