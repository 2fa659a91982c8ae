//! `cvmtune.explain`: the server's own EXPLAIN, run once for each plan, so that it is the server
//! that checks privileges and executes nothing.

mod nodes;
mod statement;

use std::cell::RefCell;
use std::ffi::CString;
use std::rc::Rc;

use cvmtune_model::PlanConfig;

pub use nodes::Node;

use crate::guard::{self, PlanTag};
use crate::paths::Pricing;
use crate::paths::cost_trace::Entry;
use crate::planner::{self, Calibrated, Plan, Request};
use crate::scoped::{Scoped, Slot};
use crate::server::errors::Raised;
use crate::server::{self, Costs};
use crate::settings::{self, Mode};
use crate::{feed, hazards};

thread_local! {
    static SLOT: Slot<Explanation> = const { Slot::new(None) };
}
static UNDER_WAY: Scoped<Explanation> = Scoped::new(&SLOT);

struct Explanation {
    command: CString,
    is_calibrated: bool,
    config: Result<PlanConfig, &'static str>,
    /// One entry for each plan, as a rewrite rule can turn one statement into several.
    plannings: RefCell<Vec<Planning>>,
}

struct Planning {
    /// The cost trace, or `None` if no path was priced.
    cost_trace: Option<Vec<Entry>>,
    note: Option<String>,
}

/// The nodes of the stock plan and of the calibrated one.
pub fn explain(query: &[u8]) -> Result<[Vec<Node>; 2], String> {
    let command = statement::explain_command(query)?;
    let config = match feed::live_costs() {
        _ if !settings::is_enabled() => Err("cvmtune.enabled is off"),
        Some(live_costs) => Ok(settings::config(&live_costs)),
        None => Err("there are no parameters; see cvmtune.status"),
    };
    let nodes_of = |is_calibrated| {
        let explanation = Rc::new(Explanation {
            command: command.clone(),
            is_calibrated,
            config,
            plannings: RefCell::default(),
        });
        let _under_way = UNDER_WAY.set(Some(explanation.clone()));
        let json = server::spi::text(&command, None).ok_or("EXPLAIN gave no plan")?;
        nodes::read(&json, &explanation.plannings.borrow())
    };
    Ok([nodes_of(false)?, nodes_of(true)?])
}

pub fn is_under_way() -> bool {
    UNDER_WAY.is_set()
}

/// Plans the statement that is being explained, and no other that runs meanwhile.
pub fn intercept(request: &Request) -> Option<Result<Plan, Raised>> {
    let explanation = UNDER_WAY.get()?;
    (request.source() == Some(&explanation.command)).then(|| {
        let (plan, planning) = explanation.plan(request)?;
        explanation.plannings.borrow_mut().push(planning);
        Ok(plan)
    })
}

fn adopted(request: &Request) -> Result<Option<Plan>, Raised> {
    let statement = (request.statement_id()).filter(|_| !server::is_serializable());
    let Some(statement) = statement.filter(|&it| guard::planning::has_a_winner(it)) else {
        return Ok(None);
    };
    let _costs = guard::planning::keep_costs(statement);
    let plan = guard::planning::choose(request, statement, request.plan_a_copy()?, 0.0)?;
    Ok(Some(plan).filter(PlanTag::is_on))
}

impl Explanation {
    fn plan(&self, request: &Request) -> Result<(Plan, Planning), Raised> {
        if self.is_calibrated
            && let Some(plan) = adopted(request)?
        {
            let note = Some("the adopted plan, which is in use".into());
            let cost_trace = None;
            return Ok((plan, Planning { cost_trace, note }));
        }
        let unpriced = |plan, why: &str| {
            let note = self
                .is_calibrated
                .then(|| format!("the stock plan, as {why}"));
            Ok((
                plan,
                Planning {
                    cost_trace: None,
                    note,
                },
            ))
        };
        let config = match self.config {
            _ if request.is_cursor() => {
                return unpriced(request.plan_in_place()?, "a cursor is not charged");
            }
            Err(why) => return unpriced(request.plan_in_place()?, why),
            Ok(config) => config,
        };
        let priced = |plan, pricing: &Pricing, note: Option<&str>| {
            Ok((
                plan,
                Planning {
                    cost_trace: pricing.take_cost_trace(),
                    note: note.map(Into::into),
                },
            ))
        };
        if !self.is_calibrated {
            let dry_run = Rc::new(Pricing::dry_run(&config));
            return priced(dry_run.during(|| request.plan_in_place())?, &dry_run, None);
        }
        let (stock, levels) = hazards::while_planning(false, || request.plan_a_copy());
        let stock = stock?.compact();
        let note = if stock.cost() < settings::above_cost() {
            Some("not in use: the stock cost is below cvmtune.above_cost")
        } else {
            match settings::mode() {
                _ if server::is_serializable() => {
                    Some("not in use: the transaction is serializable")
                }
                Mode::Always => None,
                Mode::Guarded | Mode::Recommend => {
                    Some("not in use: only an adopted plan runs; see cvmtune.statements")
                }
                _ => Some("not in use: cvmtune.mode is not always"),
            }
        };
        let costs = Costs::measured(config.units, stock.tables());
        let mut notes = Vec::from_iter(note.into_iter().chain(costs.err()).map(String::from));
        let pricing = Rc::new(Pricing::of(&config, costs.unwrap_or_default()).with_cost_trace());
        match planner::calibrate(request, &stock, &pricing)? {
            Calibrated::Plan(plan) => {
                // `cvmtune evaluate` learns from this which winners the guard would only recommend.
                if note.is_none() && plan.fingerprint().shape != stock.fingerprint().shape {
                    let hazard = hazards::of(&levels, [&stock, &plan], false);
                    notes.extend(
                        hazard.map(|it| {
                            format!("as a winner it would need accepting: {}", it.as_str())
                        }),
                    );
                }
                let note = (!notes.is_empty()).then(|| notes.join("; "));
                priced(
                    plan.comparable_with(&stock, request),
                    &pricing,
                    note.as_deref(),
                )
            }
            Calibrated::Refused(why) => unpriced(stock, &why),
        }
    }
}
