//! Puts a Memoize node over each correlated subquery of a finished plan, which PostgreSQL never does.
//!
//! The rows cannot change. Within one fetch, a subquery without a volatile function depends only
//! on its parameters. Those that each call sets are the cache's key, and are compared bit for bit.
//! The node empties its cache when any other changes, and serves only an entry that is complete.
//! Between two fetches a client can change what a stable function gives, so the caches are then emptied.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::ptr::null_mut;

use pgrx::pg_sys::{self, Memoize, NodeTag, Oid, Param, Plan, PlannedStmt, SubLinkType, SubPlan};

use super::expressions::{Parts, parts, passing_on};
use super::tree;
use crate::server::{errors, executor, list, nodes};

/// Marks a plan whose caches may hold what a stable function gave.
pub(super) const HAS_STABLE_FUNCTIONS: i32 = i32::from_be_bytes(*b"cvms");

/// Call it before each fetch but the first.
///
/// # Safety
/// `query` has been started, and the caller is as for [`errors::hook`].
#[cold]
#[inline(never)]
pub unsafe fn empty_stale_caches(query: *mut pg_sys::QueryDesc) {
    // SAFETY: the caller's promise. The planner never puts a Memoize at the top of a subplan, so
    // each such node is ours. It empties its cache when a parameter has changed that is no key.
    unsafe {
        if super::Plan::carried::<1>((*query).plannedstmt, HAS_STABLE_FUNCTIONS).is_none() {
            return;
        }
        errors::hook(|| {
            let (state, no_key) = (
                (*query).estate,
                list::oids((*(*query).plannedstmt).paramExecTypes).len(),
            );
            let memory = (&raw mut pg_sys::CurrentMemoryContext).replace((*state).es_query_cxt);
            for top in list::items::<pg_sys::PlanState>((*state).es_subplanstates) {
                if top
                    .as_ref()
                    .is_some_and(|it| it.type_ == NodeTag::T_MemoizeState)
                {
                    let changed = &mut (*(*top).lefttree).chgParam;
                    *changed = pg_sys::bms_add_member(*changed, no_key as i32);
                }
            }
            pg_sys::CurrentMemoryContext = memory;
            Ok(())
        })
    }
}

/// # Safety
/// `statement` is a live plan of a query without a volatile function, and the current memory is its own.
pub unsafe fn cache(statement: *mut PlannedStmt) {
    // SAFETY: the caller's promise, and each tag names its node's struct.
    unsafe {
        // A locked row is checked again by running the plan on it, and a remote table has its own snapshots.
        let is_opaque = |node: *mut Plan| {
            matches!(
                (*node).type_,
                NodeTag::T_ForeignScan | NodeTag::T_CustomScan
            )
        };
        if executor::writes(&*statement) || tree::nodes(statement).any(is_opaque) {
            return;
        }
        let (mut calls, mut last_id) = (HashMap::new(), 0);
        for plan in tree::nodes(statement) {
            last_id = last_id.max((*plan).plan_node_id);
            let Parts {
                keys,
                access,
                join_filter,
                ..
            } = parts(plan);
            for expressions in [(*plan).targetlist, (*plan).qual, keys, access, join_filter] {
                nodes::walk(expressions, |node, tag| {
                    if tag == NodeTag::T_SubPlan {
                        let call = node.cast::<SubPlan>();
                        calls.insert((*call).plan_id as usize, call);
                    }
                    true
                });
            }
        }
        let types = list::oids((*statement).paramExecTypes);
        list::replace((*statement).subplans, |at, plan: *mut Plan| {
            let call = calls.get(&(at + 1)).filter(|_| !plan.is_null());
            let cached = call.and_then(|&call| memoize(&*call, plan, &types));
            cached.map_or(plan, |mut node| {
                last_id += 1;
                node.plan.plan_node_id = last_id;
                nodes::allocated(node).cast()
            })
        });
    }
}

/// # Safety
/// `plan` is what `call` runs, and `types` are those of the statement's parameters.
unsafe fn memoize(call: &SubPlan, plan: *mut Plan, types: &[Oid]) -> Option<Memoize> {
    // SAFETY: the caller's promise. Each array has room for one object id a key.
    unsafe {
        let keys = list::integers(call.parParam);
        if keys.is_empty() || call.useHashTable || !call.setParam.is_null() {
            return None;
        }
        let array = || pg_sys::palloc0(keys.len() * size_of::<Oid>()).cast::<Oid>();
        let mut node = Memoize {
            plan: Plan {
                type_: NodeTag::T_Memoize,
                targetlist: passing_on(plan),
                lefttree: plan,
                righttree: null_mut(),
                qual: null_mut(),
                initPlan: null_mut(),
                parallel_aware: false,
                async_capable: false,
                ..*plan
            },
            numKeys: keys.len() as i32,
            hashOperators: array(),
            collations: array(),
            // Its caller never reads past the first row, which would leave each entry incomplete.
            singlerow: call.subLinkType == SubLinkType::EXISTS_SUBLINK,
            // Otherwise 1.0 and 1.00 would share an entry.
            binary_mode: true,
            ..Memoize::default()
        };
        for (at, id) in keys.into_iter().enumerate() {
            let key_type = *types.get(id as usize)?;
            // The node looks a hash operator up, although it then compares bits.
            let operator =
                (*pg_sys::lookup_type_cache(key_type, pg_sys::TYPECACHE_EQ_OPR as i32)).eq_opr;
            if key_type == pg_sys::RECORDOID
                || operator == Oid::INVALID
                || !pg_sys::op_hashjoinable(operator, key_type)
            {
                return None;
            }
            let key = Param {
                xpr: pg_sys::Expr {
                    type_: NodeTag::T_Param,
                },
                paramkind: pg_sys::ParamKind::PARAM_EXEC,
                paramid: id,
                paramtype: key_type,
                paramtypmod: -1,
                paramcollid: pg_sys::get_typcollation(key_type),
                location: -1,
            };
            node.hashOperators.add(at).write(operator);
            node.collations.add(at).write(key.paramcollid);
            node.param_exprs = pg_sys::lappend(node.param_exprs, nodes::allocated(key).cast());
            node.keyparamids = pg_sys::bms_add_member(node.keyparamids, id);
        }
        Some(node)
    }
}
