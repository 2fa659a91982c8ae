//! Parses and plans a sample, through every hook that a client's statement passes.

#![allow(unsafe_code)]

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::ptr::null_mut;
use std::rc::Rc;

use cvmtune_model::search::Planned;
use cvmtune_model::statement::{LiveCosts, Obstacle, Replayable, StatementId};
use cvmtune_model::{Feature, PlanConfig, Units};
use pgrx::pg_sys::{self, CmdType, NodeTag, Oid, ParamListInfo, PlannedStmt, Query, RawStmt};

use super::{reading, restrictions};
use crate::planner::{self, Plan, Request, identity};
use crate::scoped::{Scoped, Slot};
use crate::server::errors::{self, Attempt, Raised};
use crate::server::stopwatch::Stopwatch;
use crate::server::{Costs, list, nodes, session};
use crate::{feed, hazards};

thread_local! {
    /// Each replayed statement's stand-in text. Plans point to it, so it is never freed.
    static SOURCES: RefCell<HashMap<i64, &'static CStr>> = RefCell::default();
    static SOURCE: Cell<&'static CStr> = const { Cell::new(c"") };
    static SLOT: Slot<Planning> = const { Slot::new(None) };
}
static UNDER_WAY: Scoped<Planning> = Scoped::new(&SLOT);

#[derive(Default)]
struct Planning {
    config: Option<PlanConfig>,
    /// Its plan may have an index that does not exist, so only the cost is looked at.
    is_hypothetical: bool,
    cost: Cell<Option<f64>>,
    /// What our own hook made, before any later one has edited it.
    made: Cell<Option<Planned>>,
    is_parallel: Cell<bool>,
    live_costs: Cell<Option<LiveCosts>>,
    /// The planner finds more of it where it inlines a function.
    has_row_security: Cell<bool>,
}

/// How the client's plan was made, which its sample does not say.
#[derive(Clone, Copy)]
pub struct PlanningOptions {
    pub is_generic: bool,
    pub allows_workers: bool,
    /// Whether the plan cache could make custom plans in place of a generic one.
    pub has_a_choice: bool,
    pub cursor_options: u32,
    /// Whether the plan will never run, so that the statement may be volatile.
    pub is_only_explained: bool,
}

/// A statement that is ready to run, until the transaction ends.
pub struct Ready {
    pub(super) plan: *mut PlannedStmt,
    pub(super) values: ParamListInfo,
    pub(super) work_mem_kib: Option<u32>,
    pub planned: Planned,
    pub is_parallel: bool,
    pub has_row_security: bool,
    /// Whether the statement gives its rows an order.
    pub is_ordered: bool,
    /// The planning that a client would do for each run.
    pub planning_ms: f64,
    /// The parameters that this session may plan with.
    pub live_costs: Option<LiveCosts>,
}

impl Ready {
    pub fn as_plan(&self) -> Plan {
        // SAFETY: what the planner returned.
        unsafe { Plan::new(self.plan) }
    }
}

pub fn name_the_source(statement: StatementId) {
    let text = || CString::new(format!("<cvmtune replay of query {}>", statement.queryid));
    let leaked = || &*Box::leak(text().unwrap_or_default().into_boxed_c_str());
    SOURCE.set(SOURCES.with_borrow_mut(|all| *all.entry(statement.queryid).or_insert_with(leaked)));
}

/// This stands in for the statement's text wherever the server or an extension might record that.
pub fn source() -> &'static CStr {
    SOURCE.get()
}

pub fn is_planning() -> bool {
    UNDER_WAY.is_set()
}

/// Plans the sample as a client's backend would, and no other statement that runs meanwhile.
pub fn intercept(request: &Request) -> Option<Result<Plan, Raised>> {
    let planning = UNDER_WAY
        .get()
        .filter(|_| request.source() == Some(source()))?;
    Some(planning.plan(request))
}

impl Planning {
    fn plan(&self, request: &Request) -> Result<Plan, Raised> {
        let stock = request.plan_a_copy()?;
        if self.is_hypothetical {
            self.cost.set(Some(stock.cost()));
            // SAFETY: a new plan, which only EXPLAIN gets.
            unsafe {
                reading::keep_only_the_reading(stock.as_raw().cast_mut());
                reading::blank_volatile(stock.as_raw().cast_mut());
            }
            return Ok(stock);
        }
        let stock_expressions = Some(stock.hash_of_expressions());
        let note = |plan: &Plan, extra_ms: f64| {
            self.is_parallel.set(plan.workers() > 0);
            self.made.set(Some(Planned {
                plan: plan.fingerprint(),
                has_jit: plan.has_jit(),
                stock_expressions,
                extra_planning_ms: if request.has_values() || !request.has_parameters() {
                    extra_ms
                } else {
                    0.0
                },
            }));
        };
        self.has_row_security
            .update(|known| known || stock.depends_on_role());
        let Some(config) = &self.config else {
            note(&stock, 0.0);
            let usable = |mut live_costs: LiveCosts| {
                if Costs::measured(live_costs.units, stock.tables()).is_err() {
                    live_costs.units = Units::default();
                }
                live_costs
            };
            self.live_costs.set(feed::live_costs().map(usable));
            return Ok(stock);
        };
        let (started, stock) = (Stopwatch::exact(), stock.compact());
        let plan = planner::plan_with(request, config, &stock)?;
        Ok(plan
            .inspect(|plan| note(plan, started.cpu_ms()))
            .unwrap_or(stock))
    }
}

/// Returns `None` if the config cannot be used. Call it only in a step.
pub fn plan(
    sample: &Replayable,
    planned_as: PlanningOptions,
    config: Option<&PlanConfig>,
) -> Option<Ready> {
    let is_custom = config.is_some_and(|it| it.disabled.contains(Feature::GenericPlan));
    // SAFETY: a plain global.
    let is_forced = unsafe { pg_sys::plan_cache_mode }
        == pg_sys::PlanCacheMode::PLAN_CACHE_MODE_FORCE_GENERIC_PLAN as i32;
    if is_custom && (!planned_as.is_generic || !planned_as.has_a_choice || is_forced) {
        return None;
    }
    let planning = Rc::new(Planning {
        config: config.copied().filter(|_| !is_custom),
        ..Planning::default()
    });
    let is_generic = planned_as.is_generic && !is_custom;
    let options = match (planned_as.cursor_options, planned_as.allows_workers) {
        (0, true) => pg_sys::CURSOR_OPT_PARALLEL_OK,
        (options, _) => options,
    };
    let (query, values) = (
        session::with_qualified_names(|| rewritten(sample, planned_as)),
        values(sample),
    );
    // SAFETY: a rewritten query.
    planning
        .has_row_security
        .set(unsafe { (*query).hasRowSecurity });
    // SAFETY: as above.
    let is_ordered = unsafe { hazards::is_ordered(query) };
    let _under_way = UNDER_WAY.set(Some(planning.clone()));
    let started = Stopwatch::exact();
    let known = if is_generic { null_mut() } else { values };
    // SAFETY: a rewritten query and its values, under a snapshot.
    let plan = unsafe { pg_sys::pg_plan_query(query, source().as_ptr(), options as i32, known) };
    Some(Ready {
        plan,
        values,
        work_mem_kib: config.and_then(|config| config.work_mem_kib),
        planned: planning.made.get()?,
        is_parallel: planning.is_parallel.get(),
        has_row_security: planning.has_row_security.get(),
        is_ordered,
        planning_ms: if is_generic { 0.0 } else { started.cpu_ms() },
        live_costs: planning.live_costs.get(),
    })
}

/// The stock plan's cost inside an `EXPLAIN` command, as HypoPG acts only there. Call it only in a step.
pub fn cost_when_explained(sample: &Replayable, planned_as: PlanningOptions) -> Option<f64> {
    let query = session::with_qualified_names(|| {
        // This stops at a statement that has been redefined.
        rewritten(sample, planned_as);
        analyzed(sample)
    })?;
    let planning = Rc::new(Planning {
        is_hypothetical: true,
        ..Planning::default()
    });
    let _under_way = UNDER_WAY.set(Some(planning.clone()));
    let explain = nodes::allocated(pg_sys::ExplainStmt {
        type_: NodeTag::T_ExplainStmt,
        query: query.cast(),
        options: null_mut(),
    });
    let command = nodes::allocated(PlannedStmt {
        type_: NodeTag::T_PlannedStmt,
        commandType: CmdType::CMD_UTILITY,
        utilityStmt: explain.cast(),
        stmt_location: -1,
        ..PlannedStmt::default()
    });
    let context = pg_sys::ProcessUtilityContext::PROCESS_UTILITY_QUERY;
    // SAFETY: an analyzed command with its values, under a snapshot. Without options it runs nothing.
    unsafe {
        let nobody = pg_sys::None_Receiver;
        pg_sys::ProcessUtility(
            command,
            source().as_ptr(),
            false,
            context,
            values(sample),
            null_mut(),
            nobody,
            null_mut(),
        );
    }
    planning.cost.get()
}

fn parameter_count(sample: &Replayable) -> usize {
    sample
        .values
        .iter()
        .map(|value| value.number as usize)
        .max()
        .unwrap_or(0)
}

/// Whether each name in the sample's text stands for the object that it did for the client. A
/// text that this role cannot analyze passes, as that tells nothing.
pub fn names_the_same_objects(sample: &Replayable) -> bool {
    // SAFETY: an analyzed query.
    let hash = |query| identity::hash_of(&unsafe { identity::objects(query) });
    let objects = || Ok(session::with_qualified_names(|| analyzed(sample)).map(hash));
    match errors::attempt(objects) {
        Ok(Attempt::Done(objects)) => objects == Some(sample.objects),
        Ok(Attempt::Failed(_)) => true,
        Err(raised) => raised.throw(),
    }
}

/// The text is parsed anew each time, as a tree would be unsafe after DDL.
fn analyzed(sample: &Replayable) -> Option<*mut Query> {
    // A function's variables leave gaps in the numbers.
    let type_of = |number| {
        sample
            .values
            .iter()
            .find(|value| value.number as usize == number)
    };
    let types = (1..=parameter_count(sample))
        .map(|number| type_of(number).map_or(pg_sys::TEXTOID, |it| it.type_oid.into()));
    let (text, types) = (sample.text.as_ptr(), Vec::from_iter(types));
    // SAFETY: the steps by which a backend parses a statement. Each list holds what it is read as.
    unsafe {
        let statements = Vec::from_iter(list::items::<RawStmt>(pg_sys::pg_parse_query(text)));
        let [raw] = statements[..] else {
            return None;
        };
        let count = types.len() as i32;
        Some(pg_sys::parse_analyze_fixedparams(
            raw,
            text,
            types.as_ptr(),
            count,
            null_mut(),
        ))
    }
}

fn rewritten(sample: &Replayable, planned_as: PlanningOptions) -> *mut Query {
    let query = analyzed(sample).unwrap_or_else(|| restrictions::stop_at(Obstacle::Unprintable));
    // SAFETY: an analyzed query, which is rewritten to a list of queries.
    unsafe {
        let objects = identity::objects(query);
        if identity::hash_of(&objects) != sample.objects {
            restrictions::stop_at(Obstacle::Redefined);
        }
        // A domain's constraints run as a value is read.
        let types = sample
            .values
            .iter()
            .map(|it| (pg_sys::TypeRelationId.into(), it.type_oid));
        for (catalog, object) in objects.into_iter().chain(types) {
            restrictions::stop_if_redefined(catalog.into(), object.into());
        }
        let rewritten = pg_sys::pg_rewrite_query(query);
        let query = match Vec::from_iter(list::items::<Query>(rewritten))[..] {
            [only] if (*only).utilityStmt.is_null() && !(*only).hasModifyingCTE => only,
            _ => restrictions::stop_at(Obstacle::Writes),
        };
        // The planner would ask a foreign table's wrapper how to write it.
        let target = ((*query).resultRelation as usize).checked_sub(1);
        match target.and_then(|at| list::items::<pg_sys::RangeTblEntry>((*query).rtable).nth(at)) {
            Some(it) if (*it).relkind as u8 == pg_sys::RELKIND_FOREIGN_TABLE => {
                restrictions::stop_at(Obstacle::ForeignTable)
            }
            // What a write computes for its rows is left out of its replay.
            Some(_) => {}
            None if !planned_as.is_only_explained
                && pg_sys::contain_volatile_functions(query.cast()) =>
            {
                restrictions::stop_at(Obstacle::Volatile)
            }
            None => {}
        }
        ((*query).stmt_location, (*query).stmt_len) = (-1, 0);
        query
    }
}

fn values(sample: &Replayable) -> ParamListInfo {
    let count = parameter_count(sample);
    if count == 0 {
        return null_mut();
    }
    // SAFETY: the steps by which a backend binds values. The list has room for `count` of them, and
    // an input function may change its text, so it gets a copy.
    unsafe {
        let list = pg_sys::makeParamList(count as i32);
        for (number, slot) in (1..).zip((*list).params.as_mut_slice(count)) {
            let value = sample.values.iter().find(|value| value.number == number);
            *slot = pg_sys::ParamExternData {
                value: pg_sys::Datum::null(),
                isnull: true,
                pflags: pg_sys::PARAM_FLAG_CONST as u16,
                ptype: value.map_or(pg_sys::TEXTOID, |value| value.type_oid.into()),
            };
            if let Some(text) = value.and_then(|value| value.text.as_ref()) {
                let (mut input, mut argument) = (Oid::INVALID, Oid::INVALID);
                pg_sys::getTypeInputInfo(slot.ptype, &mut input, &mut argument);
                let text = pg_sys::pstrdup(text.as_ptr());
                (slot.value, slot.isnull) = (
                    pg_sys::OidInputFunctionCall(input, text, argument, -1),
                    false,
                );
            }
        }
        list
    }
}
