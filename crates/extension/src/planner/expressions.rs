//! The expressions of a finished plan.

#![allow(unsafe_code)]

use std::ptr::null_mut;

use pgrx::pg_sys::{self, List, Node, NodeTag, ParamKind, Plan, PlannedStmt, TargetEntry, Var};

use super::tree;
use crate::server::{catalog, list, nodes};

/// The expressions that a node has besides its target list and its filter.
pub struct Parts {
    /// The table that the node scans.
    pub table: Option<u32>,
    /// What a scan computes once, before its first row.
    pub keys: *mut List,
    /// The conditions that an index or the join's method applies.
    pub access: *mut List,
    pub join_filter: *mut List,
}

/// # Safety
/// `plan` is a live node.
pub unsafe fn parts(plan: *mut Plan) -> Parts {
    let none = null_mut();
    // SAFETY: a live node, whose tag names its struct.
    unsafe {
        let scan = |keys, access| Parts {
            table: Some((*plan.cast::<pg_sys::Scan>()).scanrelid),
            keys,
            access,
            join_filter: none,
        };
        let join = |access| Parts {
            table: None,
            keys: none,
            access,
            join_filter: (*plan.cast::<pg_sys::Join>()).joinqual,
        };
        let other = |keys| Parts {
            table: None,
            keys,
            access: none,
            join_filter: none,
        };
        match (*plan).type_ {
            NodeTag::T_IndexScan => {
                let it = &*plan.cast::<pg_sys::IndexScan>();
                scan(it.indexqual, it.indexqualorig)
            }
            NodeTag::T_IndexOnlyScan => {
                let it = &*plan.cast::<pg_sys::IndexOnlyScan>();
                scan(it.indexqual, it.recheckqual)
            }
            NodeTag::T_BitmapIndexScan => {
                other((*plan.cast::<pg_sys::BitmapIndexScan>()).indexqual)
            }
            NodeTag::T_BitmapHeapScan => scan(
                none,
                (*plan.cast::<pg_sys::BitmapHeapScan>()).bitmapqualorig,
            ),
            NodeTag::T_FunctionScan => scan((*plan.cast::<pg_sys::FunctionScan>()).functions, none),
            NodeTag::T_ValuesScan => scan((*plan.cast::<pg_sys::ValuesScan>()).values_lists, none),
            NodeTag::T_TableFuncScan => scan(
                (*plan.cast::<pg_sys::TableFuncScan>()).tablefunc.cast(),
                none,
            ),
            NodeTag::T_SeqScan
            | NodeTag::T_SampleScan
            | NodeTag::T_TidScan
            | NodeTag::T_TidRangeScan
            | NodeTag::T_CteScan
            | NodeTag::T_WorkTableScan
            | NodeTag::T_CustomScan => scan(none, none),
            NodeTag::T_NestLoop => join(none),
            NodeTag::T_HashJoin => join((*plan.cast::<pg_sys::HashJoin>()).hashclauses),
            NodeTag::T_MergeJoin => join((*plan.cast::<pg_sys::MergeJoin>()).mergeclauses),
            _ => other(none),
        }
    }
}

/// Whether the expression's value can differ from row to row.
///
/// # Safety
/// `expression` is live.
pub unsafe fn varies(expression: *mut Node) -> bool {
    let mut varies = false;
    // SAFETY: the caller passes an expression, and the tag names the node's struct.
    unsafe {
        nodes::walk(expression, |node, tag| {
            varies |= matches!(
                tag,
                NodeTag::T_Var
                    | NodeTag::T_Aggref
                    | NodeTag::T_WindowFunc
                    | NodeTag::T_CaseTestExpr
            ) || tag == NodeTag::T_Param
                && (*node.cast::<pg_sys::Param>()).paramkind != ParamKind::PARAM_EXTERN;
            !varies
        });
    }
    varies
}

/// Hashes what the plan computes from its rows. One plan shape can compute different things: a view
/// is replaced, or a constant folds a branch away. Verdicts store the hash.
///
/// # Safety
/// `statement` is a live plan.
pub unsafe fn hash(statement: *const PlannedStmt) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    // SAFETY: the caller's promise, and each tag names its node's struct.
    unsafe {
        let hash_of = |expression: *mut Node| {
            let mut hasher = crc32fast::Hasher::new();
            nodes::walk(expression, |node, mut tag| {
                let detail: u32 = match tag {
                    NodeTag::T_List | NodeTag::T_TargetEntry => return true,
                    _ if !varies(node) => return false,
                    NodeTag::T_Var => (*node.cast::<Var>()).varattnosyn as u32,
                    NodeTag::T_FuncExpr => (*node.cast::<pg_sys::FuncExpr>()).funcid.into(),
                    NodeTag::T_OpExpr => operator((*node.cast::<pg_sys::OpExpr>()).opno),
                    // A list of one value is parsed as a plain comparison.
                    NodeTag::T_ScalarArrayOpExpr => {
                        tag = NodeTag::T_OpExpr;
                        operator((*node.cast::<pg_sys::ScalarArrayOpExpr>()).opno)
                    }
                    NodeTag::T_Aggref => (*node.cast::<pg_sys::Aggref>()).aggfnoid.into(),
                    _ => 0,
                };
                hasher.update([tag as u32, detail].map(u32::to_le_bytes).as_flattened());
                true
            });
            hasher.finalize()
        };
        for plan in tree::nodes(statement) {
            let Parts {
                table,
                access,
                join_filter,
                ..
            } = parts(plan);
            // A scan may pass on every column of its table, and a new column changes nothing.
            let has_any_columns = table.is_some() && plan != (*statement).planTree;
            let targets =
                list::items::<TargetEntry>((*plan).targetlist).map(|it| (*it).expr.cast::<Node>());
            (targets.filter(|&it| !has_any_columns || (*it).type_ != NodeTag::T_Var))
                .for_each(|it| hasher.update(&hash_of(it).to_le_bytes()));
            // The planner orders conditions by their cost, which grows with a list's length.
            let conditions = [access, join_filter, (*plan).qual]
                .into_iter()
                .flat_map(|it| list::items(it));
            hasher.update(
                &conditions
                    .map(hash_of)
                    .fold(0, u32::wrapping_add)
                    .to_le_bytes(),
            );
        }
    }
    hasher.finalize()
}

/// The built-in `=` and `<>` count as one each, as a list's values take another type than a single one.
fn operator(operator: pg_sys::Oid) -> u32 {
    // SAFETY: a lookup in the catalog's cache.
    let estimator = || u32::from(unsafe { pg_sys::get_oprrest(operator) });
    (catalog::is_built_in(operator).then(estimator))
        .filter(|it| [pg_sys::F_EQSEL, pg_sys::F_NEQSEL].contains(it))
        .unwrap_or(operator.into())
}

/// A target list that passes on each of the child's columns.
///
/// # Safety
/// `child` is a live node.
pub unsafe fn passing_on(child: *mut Plan) -> *mut List {
    // SAFETY: the caller's promise, and a target list holds entries.
    unsafe {
        list::items::<TargetEntry>((*child).targetlist).fold(null_mut(), |all, entry| {
            let column = pg_sys::makeVarFromTargetEntry(pg_sys::OUTER_VAR, entry);
            let own = nodes::allocated(TargetEntry {
                expr: column.cast(),
                ..*entry
            });
            pg_sys::lappend(all, own.cast())
        })
    }
}
