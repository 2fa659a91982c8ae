//! Describes, for the rule on errors, where a plan evaluates expressions that can fail.

#![allow(unsafe_code)]

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

use cvmtune_model::search::hazard::{Evaluation, Operation, Reach};
use pgrx::pg_sys::{
    self, AggStrategy, CoercionForm, JoinType, Node, NodeTag, Oid, ParamKind, Plan, PlannedStmt,
    Var,
};

use crate::planner::expressions::{Parts, parts, varies};
use crate::planner::identity::hash_of as hash;
use crate::planner::{self, tree};
use crate::server::{catalog, list, nodes};

/// The object ids of the languages `internal` and `c`.
const COMPILED_LANGUAGES: [u32; 2] = [12, 13];

type Tables = BTreeSet<u64>;

struct Reader {
    statement: *const PlannedStmt,
    /// The column that each parameter of a nested loop stands for.
    loop_columns: HashMap<i32, *mut Var>,
    /// For each subplan so far, whether it has an expression that can fail.
    failing_subplans: Vec<bool>,
    found: Vec<Evaluation>,
}

pub fn of(plan: &planner::Plan, takes_the_first: bool) -> Vec<Evaluation> {
    let statement = plan.as_raw();
    let mut reader = Reader {
        statement,
        loop_columns: HashMap::new(),
        failing_subplans: Vec::new(),
        found: Vec::new(),
    };
    // SAFETY: a live plan. A subplan comes after those that it calls.
    unsafe {
        for subplan in list::items((*statement).subplans) {
            let before = reader.found.len();
            reader.read(subplan, &Tables::new(), true);
            reader.failing_subplans.push(reader.found.len() > before);
        }
        reader.read((*statement).planTree, &Tables::new(), takes_the_first);
    }
    reader.found
}

impl Reader {
    /// Returns the tables below the node. `outer` are those for whose rows it may be run anew.
    ///
    /// # Safety
    /// `plan` is null or a node of the statement, and each other method's nodes are from those.
    unsafe fn read(&mut self, plan: *mut Plan, outer: &Tables, stops_early: bool) -> Tables {
        // SAFETY: the caller's promise, and each tag names its node's struct.
        unsafe {
            let Some(node) = plan.as_ref() else {
                return Tables::new();
            };
            let outer = if node.extParam.is_null() {
                &Tables::new()
            } else {
                outer
            };
            let reach = |tables: &Tables, stops_early| Reach {
                tables: tables | outer,
                conditions: None,
                stops_early,
            };
            let (left_stops, right_stops) = children_stop_early(plan, stops_early);
            let left = self.read(node.lefttree, outer, left_stops);
            let mut right_outer = outer.clone();
            if node.type_ == NodeTag::T_NestLoop {
                for parameter in list::items::<pg_sys::NestLoopParam>(
                    (*plan.cast::<pg_sys::NestLoop>()).nestParams,
                ) {
                    self.loop_columns
                        .insert((*parameter).paramno, (*parameter).paramval);
                    right_outer.extend(&left);
                }
            }
            let right = self.read(node.righttree, &right_outer, right_stops);
            let mut tables = &left | &right;
            for member in tree::members(plan) {
                tables.extend(self.read(member, outer, left_stops));
            }

            let Parts {
                table,
                keys,
                access,
                join_filter,
            } = parts(plan);
            tables.extend(table.map(|table| self.alias(table)));
            self.note(keys.cast(), &reach(&Tables::new(), false));
            let mut passed = BTreeSet::from_iter(list::items(access).map(|it| self.hash_of(it)));
            if table.is_none() {
                for clause in list::items::<pg_sys::OpExpr>(access) {
                    let sides = [reach(&left, left_stops), reach(&right, right_stops)];
                    list::items((*clause).args)
                        .zip(&sides)
                        .for_each(|(key, side)| self.note(key, side));
                }
            }
            // A partial index is a condition, and any index decides which rows come first.
            passed.extend(
                indexes(plan)
                    .into_iter()
                    .filter(|&it| stops_early || catalog::is_partial(it))
                    .map(hash),
            );
            for condition in list::items(join_filter).chain(list::items(node.qual)) {
                let conditions = Some(passed.clone());
                self.note(
                    condition,
                    &Reach {
                        conditions,
                        ..reach(&tables, stops_early)
                    },
                );
                passed.insert(self.hash_of(condition));
            }
            self.note(node.targetlist.cast(), &reach(&tables, stops_early));
            tables
        }
    }

    unsafe fn note(&mut self, expression: *mut Node, reach: &Reach) {
        let mut failing = Vec::new();
        // SAFETY: as for `read`.
        unsafe {
            nodes::walk(expression, |node, tag| {
                // What no row goes into fails under every plan or none.
                failing
                    .extend((self.can_fail(node, tag) && varies(node)).then(|| self.hash_of(node)));
                true
            });
        }
        let reach = || reach.clone();
        self.found
            .extend(failing.into_iter().map(|expression| Evaluation {
                expression,
                reach: reach(),
            }));
    }

    unsafe fn can_fail(&self, node: *mut Node, tag: NodeTag) -> bool {
        // SAFETY: as for `read`.
        unsafe {
            if tag != NodeTag::T_SubPlan {
                return operation(node, tag).is_some_and(|it| it.can_fail());
            }
            let subplan = &*node.cast::<pg_sys::SubPlan>();
            let at = (subplan.plan_id as usize).wrapping_sub(1);
            let top = list::items::<Plan>((*self.statement).subplans)
                .nth(at)
                .filter(|it| !it.is_null());
            // A scalar subquery fails if it gives a second row.
            self.failing_subplans.get(at) != Some(&false)
                || subplan.subLinkType == pg_sys::SubLinkType::EXPR_SUBLINK
                    && !top.is_some_and(|it| gives_one_row(it))
        }
    }

    /// The hash is equal wherever a plan puts the expression, and whichever operand comes first.
    unsafe fn hash_of(&self, expression: *mut Node) -> u64 {
        let mut sum = 0_u64;
        // SAFETY: as for `read`.
        unsafe {
            let column = |var: *mut Var| match ((*var).varno, (*var).varnosyn) {
                (table @ 1.., _) => hash((self.alias(table as u32), (*var).varattno)),
                (_, 0) => 0,
                (_, table) => hash((self.alias(table), (*var).varattnosyn)),
            };
            nodes::walk(expression, |node, tag| {
                sum = sum.wrapping_add(match tag {
                    NodeTag::T_Var => column(node.cast()),
                    NodeTag::T_Param => {
                        let parameter = &*node.cast::<pg_sys::Param>();
                        let var = self.loop_columns.get(&parameter.paramid);
                        var.filter(|_| parameter.paramkind == ParamKind::PARAM_EXEC)
                            .map_or(0, |&it| column(it))
                    }
                    NodeTag::T_FuncExpr => hash((*node.cast::<pg_sys::FuncExpr>()).funcid),
                    NodeTag::T_OpExpr => hash((*node.cast::<pg_sys::OpExpr>()).opno),
                    NodeTag::T_CoerceViaIO | NodeTag::T_CoerceToDomain => {
                        hash(pg_sys::exprType(node))
                    }
                    _ => 0,
                });
                // A parallel plan computes an aggregate in two places.
                tag != NodeTag::T_Aggref
            });
        }
        sum
    }

    /// A table's number differs between plans. Its alias does not, and a partition has its parent's.
    unsafe fn alias(&self, table: u32) -> u64 {
        // SAFETY: as for `read`.
        unsafe {
            let entry = list::items::<pg_sys::RangeTblEntry>((*self.statement).rtable)
                .nth((table as usize).wrapping_sub(1));
            hash(
                entry
                    .and_then(|it| (*it).eref.as_ref())
                    .map(|it| CStr::from_ptr(it.aliasname)),
            )
        }
    }
}

/// The indexes that a scan finds its rows through.
unsafe fn indexes(plan: *mut Plan) -> Vec<Oid> {
    // SAFETY: a live node, whose tag names its struct.
    unsafe {
        match (*plan).type_ {
            NodeTag::T_BitmapHeapScan => indexes((*plan).lefttree),
            NodeTag::T_BitmapAnd | NodeTag::T_BitmapOr => {
                tree::members(plan).flat_map(|it| indexes(it)).collect()
            }
            _ => Vec::from_iter(tree::index_scan(plan).map(|it| it.index)),
        }
    }
}

/// Whether the node may leave rows of its outer and of its inner child unread.
unsafe fn children_stop_early(plan: *mut Plan, stops_early: bool) -> (bool, bool) {
    // SAFETY: a live node, whose tag names its struct.
    unsafe {
        match (*plan).type_ {
            NodeTag::T_Limit | NodeTag::T_MergeJoin => (true, true),
            NodeTag::T_Sort | NodeTag::T_Hash => (false, false),
            NodeTag::T_Agg
                if (*plan.cast::<pg_sys::Agg>()).aggstrategy != AggStrategy::AGG_SORTED =>
            {
                (false, false)
            }
            NodeTag::T_NestLoop => {
                let join = &*plan.cast::<pg_sys::Join>();
                let needs_one_match = join.inner_unique
                    || [JoinType::JOIN_SEMI, JoinType::JOIN_ANTI].contains(&join.jointype);
                (stops_early, stops_early || needs_one_match)
            }
            _ => (stops_early, stops_early),
        }
    }
}

unsafe fn gives_one_row(plan: *mut Plan) -> bool {
    // SAFETY: a live node, whose tag names its struct.
    unsafe {
        match (*plan).type_ {
            NodeTag::T_Limit => true,
            NodeTag::T_Result => (*plan).lefttree.is_null() || gives_one_row((*plan).lefttree),
            NodeTag::T_Agg => (*plan.cast::<pg_sys::Agg>()).aggstrategy == AggStrategy::AGG_PLAIN,
            // A lookup by a whole key.
            NodeTag::T_IndexScan | NodeTag::T_IndexOnlyScan => {
                let key = tree::index_scan(plan).and_then(|it| catalog::unique_columns(it.index));
                let is_equality = |&it: &*mut pg_sys::OpExpr| {
                    (*it).xpr.type_ == NodeTag::T_OpExpr
                        && catalog::operator_name((*it).opno) == "="
                };
                key.is_some_and(|key| {
                    key.len() == list::items(parts(plan).keys).filter(is_equality).count()
                })
            }
            _ => false,
        }
    }
}

/// Returns `None` for a node that only compares, selects or passes on, or whose function is leakproof.
unsafe fn operation(node: *mut Node, tag: NodeTag) -> Option<Operation> {
    // SAFETY: a live node, whose tag names its struct.
    unsafe {
        let cast = |from: *mut Node, widens| {
            let [from, to] =
                [from, node].map(|it| pg_sys::TypeCategory(pg_sys::exprType(it)) as u8);
            Operation::Cast { from, to, widens }
        };
        let (function, operator, arguments) = match tag {
            NodeTag::T_CoerceViaIO => {
                return Some(cast(
                    (*node.cast::<pg_sys::CoerceViaIO>()).arg.cast(),
                    false,
                ));
            }
            NodeTag::T_CoerceToDomain | NodeTag::T_XmlExpr | NodeTag::T_TableFunc => {
                return Some(Operation::Check);
            }
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            NodeTag::T_JsonExpr => return Some(Operation::Check),
            NodeTag::T_FuncExpr => {
                let call = &*node.cast::<pg_sys::FuncExpr>();
                (call.funcid, None, call.args)
            }
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                let it = &*node.cast::<pg_sys::OpExpr>();
                (pg_sys::get_opcode(it.opno), Some(it.opno), it.args)
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let it = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                (pg_sys::get_opcode(it.opno), Some(it.opno), it.args)
            }
            _ => return None,
        };
        let (is_leakproof, language) =
            catalog::procedure(function, |it| (it.proleakproof, u32::from(it.prolang)))?;
        let is_compiled = catalog::is_built_in(function) || COMPILED_LANGUAGES.contains(&language);
        let arguments = Vec::from_iter(list::items::<Node>(arguments));
        let format =
            (tag == NodeTag::T_FuncExpr).then(|| (*node.cast::<pg_sys::FuncExpr>()).funcformat);
        Some(match (operator, format, &arguments[..]) {
            _ if is_leakproof => return None,
            (Some(operator), _, &[.., right]) if is_compiled => Operation::Operator {
                name: catalog::operator_name(operator),
                left: pg_sys::TypeCategory(pg_sys::exprType(arguments[0])) as u8,
                has_a_constant_right: !varies(right),
            },
            (
                _,
                Some(CoercionForm::COERCE_EXPLICIT_CAST | CoercionForm::COERCE_IMPLICIT_CAST),
                &[from, ..],
            ) if is_compiled => {
                let wide = [pg_sys::NUMERICOID, pg_sys::FLOAT8OID];
                // A second argument is a precision.
                cast(
                    from,
                    arguments.len() == 1 && wide.contains(&pg_sys::exprType(node)),
                )
            }
            _ => Operation::Call {
                function: catalog::function(function),
                varying: arguments.iter().map(|&it| varies(it)).collect(),
            },
        })
    }
}
