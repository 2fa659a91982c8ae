//! Numbers the columns and expressions of a `SELECT`, and finds which of them fix which others:
//! through a key, the statistics, an equality or a grouping.

#![allow(unsafe_code)]

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;

use cvmtune_model::search::hazard::{self, Term};
use pgrx::pg_sys::{
    self, JoinType, List, Node, NodeTag, PlannerInfo, RTEKind, RangeTblEntry, SortGroupClause,
    TargetEntry, Var, WindowClause,
};

use crate::server::{LockedRelation, catalog, list, nodes};

/// CTEs that read each other can multiply. Past this, a subquery fixes nothing.
const MOST_TERMS: usize = 20_000;
/// The column that stands for a whole row.
const ROW: i16 = 0;

#[derive(Default)]
pub struct Facts {
    pub dependencies: Vec<(Vec<Term>, Term)>,
    terms: usize,
}

pub struct Select<'a> {
    pub root: *mut PlannerInfo,
    pub facts: &'a mut Facts,
    /// What must be equal besides, for a dependency that is found now to hold.
    given: Vec<Term>,
    columns: HashMap<(i32, i16), Term>,
    expressions: Vec<(*mut Node, Term)>,
    not_null: HashSet<Term>,
    /// The order of each table or subquery in the `FROM`.
    source_orders: Vec<Vec<Term>>,
}

/// Returns a `bigint` constant's value, which may be null, or `None` for any other node.
///
/// # Safety
/// `node` is null or live.
pub unsafe fn constant(node: *mut Node) -> Option<Option<i64>> {
    // SAFETY: the caller's promise, and the tag names the struct.
    let constant = unsafe {
        (node.as_ref()?.type_ == NodeTag::T_Const).then(|| &*node.cast::<pg_sys::Const>())
    }?;
    Some((!constant.constisnull).then(|| constant.constvalue.value() as i64))
}

/// # Safety
/// `root` is being planned.
pub unsafe fn subplan_root(root: *mut PlannerInfo, plan_id: i32) -> Option<*mut PlannerInfo> {
    // SAFETY: the caller's promise, and the list holds those or nulls.
    let mut roots = unsafe { list::items::<PlannerInfo>((*(*root).glob).subroots) };
    roots
        .nth(usize::try_from(plan_id - 1).ok()?)
        .filter(|root| !root.is_null())
}

/// Whether the query's rows come in the order in which it reads them.
pub fn keeps_the_order(query: &pg_sys::Query) -> bool {
    !query.hasAggs
        && !query.hasWindowFuncs
        && query.groupClause.is_null()
        && query.distinctClause.is_null()
        && query.setOperations.is_null()
}

impl Facts {
    fn new_term(&mut self) -> Term {
        self.terms += 1;
        self.terms
    }

    fn equate(&mut self, one: Term, other: Term) {
        self.dependencies
            .extend([(vec![one], other), (vec![other], one)]);
    }
}

impl<'a> Select<'a> {
    /// # Safety
    /// `root` has been planned up to its final relation, and outlives the result. Each node that a
    /// method is given must be one of its own.
    pub unsafe fn new(root: *mut PlannerInfo, facts: &'a mut Facts, given: Vec<Term>) -> Self {
        let mut select = Self {
            root,
            facts,
            given,
            columns: HashMap::new(),
            expressions: Vec::new(),
            not_null: HashSet::new(),
            source_orders: Vec::new(),
        };
        // Grouping sets put nulls in place of some columns, and so break every dependency.
        if select.query().setOperations.is_null() && select.groups().is_some() {
            for table in select.read_join(select.query().jointree.cast()) {
                select.read_keys(table);
            }
        }
        select
    }

    pub fn outputs(&mut self) -> Vec<Term> {
        // SAFETY: the promise made to `new`.
        unsafe {
            let shown =
                list::items::<TargetEntry>(self.query().targetList).filter(|&it| !(*it).resjunk);
            shown.map(|entry| self.term((*entry).expr.cast())).collect()
        }
    }

    /// A term for a whole row of this table, or without one, a term that nothing fixes.
    pub fn row_of(&mut self, table: Option<u32>) -> Term {
        match table {
            Some(table) => self.column(table as i32, ROW),
            None => self.facts.new_term(),
        }
    }

    pub fn order(&mut self) -> Vec<Term> {
        match self.query().sortClause.is_null() && keeps_the_order(self.query()) {
            true => self.input_order(),
            false => self.terms_of(self.query().sortClause),
        }
    }

    pub fn input_order(&self) -> Vec<Term> {
        match &self.source_orders[..] {
            [only] => only.clone(),
            _ => Vec::new(),
        }
    }

    /// Returns `None` where there are grouping sets.
    pub fn groups(&mut self) -> Option<Vec<Term>> {
        (self.query().groupingSets.is_null()).then(|| self.terms_of(self.query().groupClause))
    }

    /// The window, and what it partitions and sorts by.
    pub fn window(&mut self, number: u32) -> Option<(*mut WindowClause, Vec<Term>)> {
        // SAFETY: the promise made to `new`.
        unsafe {
            let window = list::items::<WindowClause>(self.query().windowClause)
                .find(|&it| (*it).winref == number)?;
            let order =
                [(*window).partitionClause, (*window).orderClause].map(|it| self.terms_of(it));
            Some((window, order.concat()))
        }
    }

    /// The terms of an `ORDER BY`, a `GROUP BY` or their like.
    pub fn terms_of(&mut self, clauses: *mut List) -> Vec<Term> {
        self.terms_in(clauses, self.query().targetList)
    }

    pub fn terms_in(&mut self, clauses: *mut List, targets: *mut List) -> Vec<Term> {
        // SAFETY: the promise made to `new`.
        unsafe {
            let clauses = list::items::<SortGroupClause>(clauses);
            clauses
                .map(|it| self.term(pg_sys::get_sortgroupclause_expr(it, targets)))
                .collect()
        }
    }

    pub fn term(&mut self, node: *mut Node) -> Term {
        // SAFETY: the promise made to `new`, and the tag names the node's struct.
        unsafe {
            let tag = (*node).type_;
            match tag {
                NodeTag::T_RelabelType => {
                    return self.term((*node.cast::<pg_sys::RelabelType>()).arg.cast());
                }
                NodeTag::T_Var => {
                    return self
                        .column((*node.cast::<Var>()).varno, (*node.cast::<Var>()).varattno);
                }
                _ => {}
            }
            if let Some(&(_, term)) = (self.expressions.iter())
                .find(|(known, _)| pg_sys::equal(known.cast(), node.cast()))
            {
                return term;
            }
            let term = self.facts.new_term();
            self.expressions.push((node, term));
            let fixing = match tag {
                NodeTag::T_Aggref | NodeTag::T_GroupingFunc => self.groups(),
                // Ties in a window are a choice of their own.
                NodeTag::T_WindowFunc => self
                    .window((*node.cast::<pg_sys::WindowFunc>()).winref)
                    .map(|it| it.1),
                _ => Some(
                    leaves(node)
                        .into_iter()
                        .map(|leaf| self.term(leaf))
                        .collect(),
                ),
            };
            if let Some(fixing) = fixing {
                self.depend(fixing, term);
            }
            term
        }
    }

    fn query(&self) -> &'a pg_sys::Query {
        // SAFETY: the promise made to `new`.
        unsafe { &*(*self.root).parse }
    }

    fn entry(&self, table: i32) -> Option<&'a RangeTblEntry> {
        // SAFETY: as above.
        unsafe {
            list::items::<RangeTblEntry>(self.query().rtable)
                .nth(usize::try_from(table - 1).ok()?)?
                .as_ref()
        }
    }

    fn depend(&mut self, mut fixing: Vec<Term>, term: Term) {
        fixing.extend(&self.given);
        self.facts.dependencies.push((fixing, term));
    }

    fn column(&mut self, table: i32, column: i16) -> Term {
        if let Some(&term) = self.columns.get(&(table, column)) {
            return term;
        }
        let term = self.facts.new_term();
        self.columns.insert((table, column), term);
        if column != ROW && self.query().groupingSets.is_null() {
            let row = self.column(table, ROW);
            self.facts.dependencies.push((vec![row], term));
            let entry = self
                .entry(table)
                .filter(|it| it.rtekind == RTEKind::RTE_RELATION);
            let statistics = entry.and_then(|it| catalog::distinctness(it.relid, column, it.inh));
            if statistics
                .is_some_and(|(n_distinct, null_frac)| hazard::is_unique(n_distinct, null_frac))
            {
                self.facts.dependencies.push((vec![term], row));
            }
        }
        term
    }

    fn read_keys(&mut self, table: i32) {
        // A plain parent's key says nothing of its children's rows.
        let has_keys = |it: &&RangeTblEntry| {
            it.rtekind == RTEKind::RTE_RELATION
                && (!it.inh || it.relkind as u8 == pg_sys::RELKIND_PARTITIONED_TABLE)
        };
        let Some(relation) = self.entry(table).filter(has_keys).map(|it| it.relid) else {
            return;
        };
        // SAFETY: it is in the query's range table.
        let indexes = unsafe { LockedRelation::new(relation) }.indexes();
        for key in indexes.into_iter().filter_map(catalog::unique_columns) {
            let terms = Vec::from_iter(key.iter().map(|&column| self.column(table, column)));
            let is_never_null = |(&column, term)| {
                self.not_null.contains(term) || catalog::is_not_null(relation, column)
            };
            if key.iter().zip(&terms).all(is_never_null) {
                let row = self.column(table, ROW);
                self.facts.dependencies.push((terms, row));
            }
        }
    }

    /// Reads a node of the join tree, and returns the tables whose columns it gives.
    fn read_join(&mut self, node: *mut Node) -> Vec<i32> {
        // SAFETY: the promise made to `new`, and the tag names the node's struct.
        unsafe {
            let (tables, conditions) = match node.as_ref().map(|node| node.type_) {
                Some(NodeTag::T_RangeTblRef) => {
                    let table = (*node.cast::<pg_sys::RangeTblRef>()).rtindex;
                    let order = self.read_subquery(table).unwrap_or_default();
                    self.source_orders.push(order);
                    return vec![table];
                }
                Some(NodeTag::T_FromExpr) => {
                    let from = &*node.cast::<pg_sys::FromExpr>();
                    (
                        list::items(from.fromlist)
                            .flat_map(|it| self.read_join(it))
                            .collect(),
                        from.quals,
                    )
                }
                Some(NodeTag::T_JoinExpr) => {
                    let join = &*node.cast::<pg_sys::JoinExpr>();
                    match join.jointype {
                        JoinType::JOIN_INNER => (
                            [self.read_join(join.larg), self.read_join(join.rarg)].concat(),
                            join.quals,
                        ),
                        JoinType::JOIN_LEFT => return self.read_left_join(join),
                        // Its rows come in any order, and those of a full join fix nothing.
                        kind => {
                            self.source_orders.push(Vec::new());
                            return match kind {
                                JoinType::JOIN_SEMI | JoinType::JOIN_ANTI => {
                                    self.read_join(join.larg)
                                }
                                _ => Vec::new(),
                            };
                        }
                    }
                }
                _ => return Vec::new(),
            };
            self.read_conditions(conditions, &tables);
            tables
        }
    }

    /// What holds on the right side holds only between two rows that both have a match, or both none.
    fn read_left_join(&mut self, join: &pg_sys::JoinExpr) -> Vec<i32> {
        let (left, has_a_match) = (self.read_join(join.larg), self.facts.new_term());
        self.given.push(has_a_match);
        let right = self.read_join(join.rarg);
        self.read_conditions(join.quals, &right);
        self.given.pop();
        // SAFETY: the promise made to `new`, and a join's conditions have only columns for leaves.
        let deciding = unsafe {
            leaves(join.quals)
                .into_iter()
                .filter(|&it| !right.contains(&(*it.cast::<Var>()).varno))
        };
        let deciding = deciding.map(|it| self.term(it)).collect();
        self.depend(deciding, has_a_match);
        [left, right].concat()
    }

    /// Only the columns of `tables` are constrained by these conditions.
    fn read_conditions(&mut self, conditions: *mut Node, tables: &[i32]) {
        // SAFETY: the promise made to `new`. The planner has made a list of the conditions.
        unsafe {
            let is_constrained = |node| {
                let leaves = leaves(node);
                !leaves.is_empty()
                    && leaves
                        .iter()
                        .all(|&it| tables.contains(&(*it.cast::<Var>()).varno))
            };
            for condition in list::items::<Node>(conditions.cast()) {
                match (*condition).type_ {
                    NodeTag::T_OpExpr => {
                        let operator = &*condition.cast::<pg_sys::OpExpr>();
                        let [one, other] = Vec::from_iter(list::items::<Node>(operator.args))[..]
                        else {
                            continue;
                        };
                        let is_equality =
                            pg_sys::op_mergejoinable(operator.opno, pg_sys::exprType(one));
                        for (side, opposite) in [(one, other), (other, one)] {
                            if is_constrained(side) && pg_sys::op_strict(operator.opno) {
                                let [term, opposite] = [side, opposite].map(|it| self.term(it));
                                self.not_null.insert(term);
                                if is_equality {
                                    self.depend(vec![opposite], term);
                                }
                            }
                        }
                    }
                    NodeTag::T_NullTest => {
                        let test = &*condition.cast::<pg_sys::NullTest>();
                        if is_constrained(test.arg.cast()) {
                            let term = self.term(test.arg.cast());
                            match test.nulltesttype {
                                pg_sys::NullTestType::IS_NULL => self.depend(Vec::new(), term),
                                _ => _ = self.not_null.insert(term),
                            }
                        }
                    }
                    _ => {}
                }
            }
        }
    }

    /// Ties the columns of a subquery or a CTE to its own terms, and returns its order.
    fn read_subquery(&mut self, table: i32) -> Option<Vec<Term>> {
        // SAFETY: the promise made to `new`. A subquery has been planned before its parent.
        unsafe {
            let entry = self
                .entry(table)
                .filter(|_| self.facts.terms < MOST_TERMS)?;
            let is_planned = table < (*self.root).simple_rel_array_size;
            let relation = is_planned
                .then(|| (*(*self.root).simple_rel_array.add(table as usize)).as_ref())??;
            let root = match entry.rtekind {
                RTEKind::RTE_CTE if !entry.self_reference => self.cte_root(entry)?,
                RTEKind::RTE_SUBQUERY if !entry.inh && !relation.subroot.is_null() => {
                    relation.subroot
                }
                _ => return None,
            };
            let mut given = self.given.clone();
            given.extend(list::items(relation.lateral_vars).map(|it| self.term(it)));
            let mut inner = Select::new(root, self.facts, given);
            let (query, order, outputs) = (inner.query(), inner.order(), inner.outputs());
            let one_row_for_each = match constant(query.limitCount) {
                Some(Some(1))
                    if query.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES =>
                {
                    Some(Vec::new())
                }
                _ => query
                    .hasDistinctOn
                    .then(|| inner.terms_of(query.distinctClause)),
            };
            let given = inner.given;
            let columns =
                Vec::from_iter((1..=outputs.len()).map(|at| self.column(table, at as i16)));
            columns
                .iter()
                .zip(outputs)
                .for_each(|(&column, output)| self.facts.equate(column, output));
            let row = self.column(table, ROW);
            self.facts.dependencies.push((columns, row));
            self.facts
                .dependencies
                .extend(one_row_for_each.map(|terms| ([terms, given].concat(), row)));
            Some(order)
        }
    }

    fn cte_root(&self, entry: &RangeTblEntry) -> Option<*mut PlannerInfo> {
        // SAFETY: the steps by which the planner finds a CTE's plan.
        unsafe {
            let mut owner = self.root;
            for _ in 0..entry.ctelevelsup {
                owner = owner.as_ref()?.parent_root;
            }
            let ctes = list::items::<pg_sys::CommonTableExpr>((*owner.as_ref()?.parse).cteList);
            let mut planned = ctes.zip(list::integers((*owner).cte_plan_ids));
            let (_, plan_id) = planned.find(|&(cte, _)| {
                CStr::from_ptr((*cte).ctename) == CStr::from_ptr(entry.ctename)
            })?;
            subplan_root(self.root, plan_id)
        }
    }
}

/// The columns, aggregates and window functions that an expression is computed from.
unsafe fn leaves(expression: *mut Node) -> Vec<*mut Node> {
    let mut found = Vec::new();
    // SAFETY: the caller passes null or an expression.
    unsafe {
        nodes::walk(expression, |node, tag| {
            let is_a_leaf = matches!(
                tag,
                NodeTag::T_Var
                    | NodeTag::T_Aggref
                    | NodeTag::T_GroupingFunc
                    | NodeTag::T_WindowFunc
            );
            found.extend(is_a_leaf.then_some(node));
            !is_a_leaf
        });
    }
    found
}
