//! Decides whether a statement is planned a second time, and which plan it then runs.

use std::rc::Rc;
use std::time::{Duration, Instant};

use cvmtune_model::statement::{Archive, Candidate, Kind, PlanFingerprint, Record, StatementId};
use cvmtune_model::{PlanConfig, Units};

use super::cheap::Key;
use crate::paths::Pricing;
use crate::planner::{Calibrated, Plan, Request, calibrate};
use crate::server::errors::Raised;
use crate::server::{self, Costs};
use crate::settings::{self, Mode};
use crate::shared::tally::{self, Counter};
use crate::{feed, guard, store};

/// A statement is not observed if its stock planning took longer than this, or than its timeout
/// divided by `TIMEOUT_SHARES`.
const SLOWEST_OBSERVED: Duration = Duration::from_millis(250);
const TIMEOUT_SHARES: u32 = 100;

/// What is known of a statement before it is planned.
#[derive(Clone, Copy)]
pub struct Triage {
    key: Option<Key>,
    guarded: Option<StatementId>,
    pub is_surely_stock: bool,
}

impl Triage {
    /// Every statement calls this unguarded, so it must neither panic nor raise an error.
    pub fn of(request: &Request) -> Self {
        let mode = settings::mode();
        if mode == Mode::Off
            // Only the guard knows which plans `WHERE CURRENT OF` can work with.
            || request.is_cursor() && settings::consent().is_none()
            || mode == Mode::Always && server::is_serializable()
        {
            return Self {
                key: None,
                guarded: None,
                is_surely_stock: true,
            };
        }
        if settings::consent().is_some() {
            let guarded =
                (request.statement_id()).filter(|&it| guard::planning::is_needed(request, it));
            return Self {
                key: None,
                guarded,
                is_surely_stock: guarded.is_none(),
            };
        }
        let key = request
            .statement_text()
            .map(|text| Key::of(text, request.has_values()));
        let is_cheap = key.is_some_and(|key| key.has_always_cost_under(settings::above_cost()));
        Self {
            key,
            guarded: None,
            is_surely_stock: is_cheap
                || mode == Mode::Observe
                    && !settings::observes_all()
                    && !tally::is_observation_due(),
        }
    }

    pub fn note(self, stock: &Plan) {
        if let Some(key) = self.key {
            key.note(stock.cost());
        }
    }
}

pub fn choose(request: &Request, triage: Triage) -> Result<Plan, Raised> {
    if let Some(statement) = triage.guarded {
        return guard::planning::plan(request, statement);
    }
    let (mode, above_cost) = (settings::mode(), settings::above_cost());
    let note = |stock: &Plan| triage.note(stock);
    let Some(live_costs) = (!triage.is_surely_stock).then(feed::live_costs).flatten() else {
        return request.plan_in_place().inspect(note);
    };

    tally::add(Counter::Copied, 1);
    let started = Instant::now();
    let stock = request.plan_a_copy().inspect(note)?;
    if stock.cost() < above_cost || mode == Mode::Observe && !may_observe(started.elapsed()) {
        return Ok(stock);
    }
    let stock = stock.compact();
    let mut config = settings::config(&live_costs);
    let costs = Costs::measured(config.units, stock.tables());
    config.units = costs.map_or(Units::default(), |_| config.units);
    let pricing = Rc::new(Pricing::of(&config, costs.unwrap_or_default()));
    let outcome = calibrate(request, &stock, &pricing);
    if mode == Mode::Observe {
        tally::put_off_observing(started.elapsed());
    }
    tally::add(Counter::Passes, pricing.passes());
    let Calibrated::Plan(calibrated) = outcome? else {
        tally::add(Counter::Fallbacks, 1);
        return Ok(stock);
    };

    let (statement, stocks, own) = (
        request.statement_id(),
        stock.fingerprint(),
        calibrated.fingerprint(),
    );
    let is_different = own.shape != stocks.shape;
    if let Some(statement) = statement {
        if mode == Mode::Observe && is_different {
            store::write(|table| table.observe(statement, request.queryid(), stocks));
        } else if is_different && server::is_debugging() {
            report_as_a_verdict(statement, [stocks, own], config);
        }
    }
    let (mut plan, plannings, differences) = match mode {
        Mode::Always => (
            guard::isolation::keep_out(calibrated.comparable_with(&stock, request)),
            Counter::Calibrated,
            Counter::Changed,
        ),
        _ => (stock, Counter::Observed, Counter::WouldChange),
    };
    if mode == Mode::Always && is_different {
        super::notice::mark_as_calibrated(&mut plan);
    }
    tally::add(plannings, 1);
    tally::add(differences, is_different.into());
    Ok(plan)
}

/// With `cvmtune.import_verdicts`, a test can then adopt a plan that no search would.
fn report_as_a_verdict(
    statement: StatementId,
    [stock, plan]: [PlanFingerprint; 2],
    config: PlanConfig,
) {
    let candidate = Candidate {
        kind: Kind::Tuned,
        config,
        plan,
        extra_planning_ms: 0.0,
        stock_expressions: None,
    };
    let record = Record::untimed(statement, stock, candidate, store::now_us());
    let archive = Archive::new(
        server::MAJOR,
        server::system_identifier(),
        Vec::from_iter(record),
    );
    pgrx::debug1!("cvmtune: as a verdict: {}", serde_json::json!(archive));
}

/// Whether to observe the statement. It gains nothing from that, so it must not lose much.
fn may_observe(stock_took: Duration) -> bool {
    let limit = server::statement_timeout().map_or(SLOWEST_OBSERVED, |timeout| {
        SLOWEST_OBSERVED.min(timeout / TIMEOUT_SHARES)
    });
    stock_took <= limit
        && !server::is_in_parallel_mode()
        && (settings::observes_all() || tally::claim_observation(stock_took))
}
