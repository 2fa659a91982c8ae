//! Makes one statement of those that differ only in the lengths of their `IN` lists.
//!
//! PostgreSQL gives each length a query id of its own, and from 18 on still sets a single value
//! apart. The guard knows them all by the id that the statement has with one value in each list.
//! That id must come from the query before it is rewritten, so each backend notes it as it parses.
//! Verdicts store it, so it must not change between releases.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use pgrx::pg_sys::{
    self, CmdType, CoercionForm, Node, NodeTag, Oid, OpExpr, Param, ParamKind, Query,
    ScalarArrayOpExpr,
};
use rustc_hash::FxHashMap;

use super::MemoryContext;
use crate::server::{self, catalog, list, nodes, stack};

const MOST_MERGED: usize = 1 << 16;
const _: () = assert!(size_of::<OpExpr>() <= size_of::<ScalarArrayOpExpr>());

/// The query ids that were looked at last. Forgetting one only costs another look.
static SEEN: [AtomicI64; 1024] = [const { AtomicI64::new(0) }; 1024];
/// A static is cheaper to reach than a thread-local.
static HAS_MERGED: AtomicBool = AtomicBool::new(false);
thread_local!(static MERGED: RefCell<FxHashMap<i64, i64>> = RefCell::default());

/// Every statement calls this unguarded, so it must neither panic nor raise an error.
#[inline]
pub fn merged_id(queryid: i64) -> i64 {
    let find = || MERGED.with(|ids| ids.try_borrow().ok()?.get(&queryid).copied());
    HAS_MERGED
        .load(Relaxed)
        .then(find)
        .flatten()
        .unwrap_or(queryid)
}

/// Whether [`note`] has anything to do. As for [`merged_id`].
#[inline]
pub fn is_new(query: &Query) -> bool {
    let queryid = server::signed(query.queryId);
    queryid != 0
        && query.commandType != CmdType::CMD_UTILITY
        && SEEN[queryid as usize % SEEN.len()].swap(queryid, Relaxed) != queryid
        && merged_id(queryid) == queryid
}

/// # Safety
/// `query` has just been analyzed.
pub unsafe fn note(query: *mut Query) {
    // SAFETY: the caller's promise. The copy is changed, and then freed with its context.
    unsafe {
        if !server::makes_query_ids() || lists(query).is_empty() {
            return;
        }
        let memory = MemoryContext::new();
        let inside = memory.enter();
        let copy = pg_sys::copyObjectImpl(query.cast()).cast::<Query>();
        lists(copy)
            .into_iter()
            .for_each(|(list, first)| shorten(list, first));
        renumber_parameters(copy);
        give_an_id(copy);
        let [own, merged] = [query, copy].map(|it| server::signed((*it).queryId));
        drop(inside);
        if MERGED.with_borrow(|ids| ids.len() >= MOST_MERGED) {
            MERGED.take();
            SEEN.iter().for_each(|it| it.store(0, Relaxed));
            // The prepared statements are then parsed, and so noted, again.
            pg_sys::ResetPlanCache();
        }
        MERGED.with_borrow_mut(|ids| ids.insert(own, merged));
        HAS_MERGED.store(true, Relaxed);
    }
}

/// # Safety
/// `query` has been analyzed and is no utility command, and the server [makes ids](server::makes_query_ids).
pub unsafe fn give_an_id(query: *mut Query) {
    // SAFETY: the caller's promise. Only a utility command's id is made from its text.
    unsafe {
        pg_sys::JumbleQuery(
            query,
            #[cfg(feature = "pg15")]
            std::ptr::null(),
        );
    }
}

/// The query's lists of constants and parameters, each with its first value. Those deep in the
/// stack are left, as the walk must not fail where PostgreSQL's own does not.
unsafe fn lists(query: *mut Query) -> Vec<(*mut ScalarArrayOpExpr, *mut Node)> {
    let mut found = Vec::new();
    // SAFETY: a live query, and each tag names its node's struct.
    unsafe {
        let first_value = |it: &ScalarArrayOpExpr| {
            let array = pg_sys::strip_implicit_coercions(list::items(it.args).nth(1)?);
            let array = array
                .cast::<pg_sys::ArrayExpr>()
                .as_ref()
                .filter(|_| (*array).type_ == NodeTag::T_ArrayExpr)?;
            let mut values = list::items::<Node>(array.elements);
            let is_in = catalog::operator_name(it.opno) == if it.useOr { "=" } else { "<>" };
            (is_in && !array.multidims && values.clone().all(|it| is_a_value(it)))
                .then(|| values.next())?
        };
        nodes::walk(query, |node, tag| {
            if tag == NodeTag::T_ScalarArrayOpExpr {
                found.extend(first_value(&*node.cast()).map(|first| (node.cast(), first)));
            }
            !stack::is_deep()
        });
    }
    found
}

/// Whether it is a constant or a client's parameter, with any casts.
unsafe fn is_a_value(mut node: *mut Node) -> bool {
    // SAFETY: a live expression, whose tag names its struct. A cast has an argument.
    unsafe {
        loop {
            node = match (*node).type_ {
                NodeTag::T_Const => return true,
                NodeTag::T_Param => {
                    return (*node.cast::<Param>()).paramkind == ParamKind::PARAM_EXTERN;
                }
                NodeTag::T_RelabelType => (*node.cast::<pg_sys::RelabelType>()).arg.cast(),
                NodeTag::T_CoerceViaIO => (*node.cast::<pg_sys::CoerceViaIO>()).arg.cast(),
                NodeTag::T_CoerceToDomain => (*node.cast::<pg_sys::CoerceToDomain>()).arg.cast(),
                NodeTag::T_FuncExpr => {
                    let call = &*node.cast::<pg_sys::FuncExpr>();
                    let casts = [
                        CoercionForm::COERCE_IMPLICIT_CAST,
                        CoercionForm::COERCE_EXPLICIT_CAST,
                    ];
                    match list::items(call.args)
                        .next()
                        .filter(|_| casts.contains(&call.funcformat))
                    {
                        Some(argument) => argument,
                        None => return false,
                    }
                }
                _ => return false,
            };
        }
    }
}

/// Turns the list into the comparison that the parser makes of a single value.
unsafe fn shorten(node: *mut ScalarArrayOpExpr, first: *mut Node) {
    // SAFETY: a node of the copy, which has room for an `OpExpr`. It has two arguments.
    unsafe {
        let ScalarArrayOpExpr { opno, args, .. } = *node;
        let Some(left) = list::items::<Node>(args).next() else {
            return;
        };
        // A list's values are cast to one type, where a single value finds an operator for its own.
        let bare = [left, first].map(|it| pg_sys::strip_implicit_coercions(it));
        // Some drivers give each number the smallest type that holds it.
        let parameter = bare[1].cast::<Param>();
        if (*bare[1]).type_ == NodeTag::T_Param && (*parameter).paramtype == pg_sys::INT2OID {
            (*parameter).paramtype = pg_sys::INT4OID;
        }
        let name = pg_sys::makeString(pg_sys::get_opname(opno));
        let name = pg_sys::lappend(std::ptr::null_mut(), name.cast());
        let exact =
            pg_sys::OpernameGetOprid(name, pg_sys::exprType(bare[0]), pg_sys::exprType(bare[1]));
        let (opno, sides) = match exact {
            Oid::INVALID => (opno, [left, as_operand(opno, first)]),
            exact => (exact, bare),
        };
        let mut comparison = OpExpr {
            opno,
            ..OpExpr::default()
        };
        comparison.xpr.type_ = NodeTag::T_OpExpr;
        comparison.args = (sides.into_iter()).fold(std::ptr::null_mut(), |list, it| {
            pg_sys::lappend(list, it.cast())
        });
        node.cast::<OpExpr>().write(comparison);
    }
}

/// A single literal gets the operator's type, as `text` beside a `varchar` column.
unsafe fn as_operand(operator: Oid, value: *mut Node) -> *mut Node {
    let (mut left, mut wanted) = (Oid::INVALID, Oid::INVALID);
    // SAFETY: an expression of the copy, whose tag names its struct. The copy is never evaluated.
    unsafe {
        pg_sys::op_input_types(operator, &mut left, &mut wanted);
        if pg_sys::exprType(value) != pg_sys::VARCHAROID || wanted != pg_sys::TEXTOID {
            return value;
        }
        if (*value).type_ == NodeTag::T_Const {
            (*value.cast::<pg_sys::Const>()).consttype = wanted;
            return value;
        }
        pg_sys::makeRelabelType(
            value.cast(),
            wanted,
            -1,
            Oid::INVALID,
            CoercionForm::COERCE_IMPLICIT_CAST,
        )
        .cast()
    }
}

/// The parameters after a list have numbers that depend on its length.
unsafe fn renumber_parameters(query: *mut Query) {
    let mut found = Vec::new();
    // SAFETY: the copy, and the tag names the node's struct.
    unsafe {
        nodes::walk(query, |node, tag| {
            let parameter = node.cast::<Param>();
            if tag == NodeTag::T_Param && (*parameter).paramkind == ParamKind::PARAM_EXTERN {
                found.push(((*parameter).paramid, parameter));
            }
            !stack::is_deep()
        });
        found.sort_unstable();
        for (number, same) in (1..).zip(found.chunk_by(|one, other| one.0 == other.0)) {
            same.iter().for_each(|&(_, it)| (*it).paramid = number);
        }
    }
}
