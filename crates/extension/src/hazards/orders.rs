//! Describes, for the rule on ties, where a statement's result depends on the order of its rows.
//!
//! It reads each `SELECT` as the planner finishes it. By then views and functions are inlined,
//! subqueries are pulled up, and columns that nobody reads are gone.

#![allow(unsafe_code)]

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::OnceLock;

use cvmtune_model::search::hazard::{Choice, Construct, Level, Term};
use pgrx::pg_guard;
use pgrx::pg_sys::ffi::pg_guard_ffi_boundary;
use pgrx::pg_sys::{
    self, Aggref, Node, NodeTag, PlannerGlobal, PlannerInfo, Query, RangeTblEntry, RelOptInfo,
    SubLinkType, SubPlan, TargetEntry, UpperRelationKind, WindowFunc,
};

use super::terms::{Select, constant, keeps_the_order, subplan_root};
use crate::server::{catalog, list, nodes};

static PREVIOUS: OnceLock<pg_sys::create_upper_paths_hook_type> = OnceLock::new();

struct Watch {
    takes_the_first: bool,
    /// Each with its planning, as a function that the planner folds has plannings of its own.
    levels: Vec<(*mut PlannerGlobal, Level)>,
}

thread_local!(static WATCH: RefCell<Option<Watch>> = const { RefCell::new(None) });

/// Returns the levels of the statement that `plan` plans.
pub fn while_planning<T>(takes_the_first: bool, plan: impl FnOnce() -> T) -> (T, Vec<Level>) {
    struct Ends;
    impl Drop for Ends {
        fn drop(&mut self) {
            WATCH.take();
        }
    }
    // SAFETY: a plain global, and a server process has one thread.
    PREVIOUS.get_or_init(|| unsafe {
        (&raw mut pg_sys::create_upper_paths_hook).replace(Some(planned))
    });
    let (levels, _ends) = (Vec::new(), Ends);
    WATCH.set(Some(Watch {
        takes_the_first,
        levels,
    }));
    let planned = plan();
    let levels = WATCH.take().map(|it| it.levels).unwrap_or_default();
    // The statement's own top level is the last to be finished.
    let own = levels.last().map(|&(planning, _)| planning);
    let levels = levels
        .into_iter()
        .filter(|&(planning, _)| Some(planning) == own);
    (planned, levels.map(|(_, level)| level).collect())
}

/// Whether the query sorts its rows, or only passes on those of a subquery that does.
///
/// # Safety
/// `query` is a live query that has been rewritten and not planned.
pub unsafe fn is_ordered(query: *mut Query) -> bool {
    // SAFETY: the caller's promise. Only a subquery's entry has a query.
    unsafe {
        let sources = list::items::<RangeTblEntry>((*query).rtable).filter(|&it| (*it).inFromCl);
        let passes_on =
            |only: *mut Query| !only.is_null() && keeps_the_order(&*query) && is_ordered(only);
        !(*query).sortClause.is_null()
            || matches!(Vec::from_iter(sources)[..], [only] if passes_on((*only).subquery))
    }
}

#[pg_guard]
unsafe extern "C-unwind" fn planned(
    root: *mut PlannerInfo,
    stage: UpperRelationKind::Type,
    input: *mut RelOptInfo,
    output: *mut RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner's arguments. The boundary keeps errors from jumping over Rust frames.
    unsafe {
        if stage == UpperRelationKind::UPPERREL_FINAL
            && let Some(takes_the_first) =
                WATCH.with_borrow(|it| Some(it.as_ref()?.takes_the_first))
        {
            let level = describe(root, takes_the_first && (*root).parent_root.is_null());
            WATCH.with_borrow_mut(|it| it.as_mut().map(|it| it.levels.push(((*root).glob, level))));
        }
        if let Some(&Some(previous)) = PREVIOUS.get() {
            pg_guard_ffi_boundary(|| previous(root, stage, input, output, extra));
        }
    }
}

/// # Safety
/// `root` has been planned up to its final relation.
unsafe fn describe(root: *mut PlannerInfo, takes_the_first: bool) -> Level {
    let (mut facts, mut choices) = (Default::default(), Vec::new());
    // SAFETY: the caller's promise, and each tag names its node's struct.
    unsafe {
        let (query, mut select) = (&*(*root).parse, Select::new(root, &mut facts, Vec::new()));
        let mut choose = |construct, order, shown| {
            choices.push(Choice {
                construct,
                order,
                shown,
            })
        };

        let has_limit = !query.limitCount.is_null()
            && constant(query.limitCount) != Some(None)
            && query.limitOption != pg_sys::LimitOption::LIMIT_OPTION_WITH_TIES;
        let has_offset = !query.limitOffset.is_null()
            && !matches!(constant(query.limitOffset), Some(None | Some(0)));
        if has_limit || has_offset || takes_the_first {
            choose(Construct::Limit, select.order(), select.outputs());
        }
        if query.hasDistinctOn {
            let order = [select.order(), select.terms_of(query.distinctClause)].concat();
            choose(Construct::DistinctOn, order, select.outputs());
        }

        // A write locks its rows as they come. `FOR UPDATE` does so after the sort, but a subquery may
        // be read only in part.
        let marks = list::items::<pg_sys::RowMarkClause>(query.rowMarks);
        let mut locked =
            Vec::from_iter(marks.map(|it| (*root).parent_root.is_null().then(|| (*it).rti)));
        locked.extend((query.commandType != pg_sys::CmdType::CMD_SELECT).then_some(None));
        let rows = locked.into_iter().map(|it| select.row_of(it)).collect();
        choose(Construct::Locks, select.order(), rows);

        let (mut found, init_plans) = (Vec::new(), list::items::<SubPlan>((*root).init_plans));
        for (expression, is_shown) in [(query.targetList.cast(), true), (query.havingQual, false)] {
            nodes::walk(expression, |node: *mut Node, tag| {
                found.push((node, tag, is_shown));
                true
            });
        }
        for (node, tag, is_shown) in found {
            let subplan = match tag {
                NodeTag::T_Aggref => {
                    if let Some((order, shown)) = of_aggregate(&mut select, node.cast()) {
                        choose(Construct::Aggregate, order, shown);
                    }
                    None
                }
                NodeTag::T_WindowFunc => {
                    if let Some((order, shown)) = of_window(&mut select, node.cast()) {
                        choose(Construct::Window, order, shown);
                    }
                    None
                }
                NodeTag::T_SubPlan => Some(node.cast::<SubPlan>()),
                NodeTag::T_Param => {
                    let id = (*node.cast::<pg_sys::Param>()).paramid;
                    init_plans
                        .clone()
                        .find(|&it| list::integers((*it).setParam).contains(&id))
                }
                _ => None,
            };
            if let Some(subplan) =
                subplan.filter(|&it| is_shown && (*it).subLinkType == SubLinkType::ARRAY_SUBLINK)
                && let Some(root) = subplan_root(root, (*subplan).plan_id)
            {
                let mut array = Select::new(root, select.facts, Vec::new());
                choose(Construct::Aggregate, array.order(), array.outputs());
            }
        }
    }
    Level {
        dependencies: facts.dependencies,
        choices,
    }
}

/// Returns the order of an aggregate's input and what it shows of that, if the order counts.
unsafe fn of_aggregate(
    select: &mut Select,
    aggregate: *mut Aggref,
) -> Option<(Vec<Term>, Vec<Term>)> {
    // SAFETY: a live node, whose arguments are target entries.
    unsafe {
        let aggregate = &*aggregate;
        // An ordered-set aggregate sorts its input by all that it reads.
        if aggregate.aggkind as u8 != b'n' || !catalog::function(aggregate.aggfnoid).keeps_order() {
            return None;
        }
        let mut own = select.terms_in(aggregate.aggorder, aggregate.args);
        own.extend(select.terms_in(aggregate.aggdistinct, aggregate.args));
        let groups = select.groups().unwrap_or_default();
        if own.is_empty() && (*(*select.root).parse).groupClause.is_null() {
            own = select.input_order();
        }
        let arguments = list::items::<TargetEntry>(aggregate.args).filter(|&it| !(*it).resjunk);
        Some((
            [groups, own].concat(),
            arguments.map(|it| select.term((*it).expr.cast())).collect(),
        ))
    }
}

/// As [`of_aggregate`]. Each row gets a value of its own, so every column of the row is shown with it.
unsafe fn of_window(
    select: &mut Select,
    function: *mut WindowFunc,
) -> Option<(Vec<Term>, Vec<Term>)> {
    // SAFETY: a live node of this query.
    unsafe {
        let (window, order) = select.window((*function).winref)?;
        let has = |option| (*window).frameOptions as u32 & option == option;
        let whole = pg_sys::FRAMEOPTION_START_UNBOUNDED_PRECEDING
            | pg_sys::FRAMEOPTION_END_UNBOUNDED_FOLLOWING;
        let splits_ties = has(pg_sys::FRAMEOPTION_ROWS) && !has(whole);
        let named = catalog::function((*function).winfnoid);
        let is_safe = match (*function).winagg {
            true => !named.keeps_order() && !splits_ties,
            false => named.ranks_ties_alike(),
        };
        let arguments =
            Vec::from_iter(list::items::<Node>((*function).args).map(|it| select.term(it)));
        (!is_safe).then(|| (order, [select.outputs(), arguments].concat()))
    }
}
