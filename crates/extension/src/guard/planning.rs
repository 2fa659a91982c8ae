//! The planner's side of the guard.

use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use cvmtune_model::PlanConfig;
use cvmtune_model::Units;
use cvmtune_model::guard::{
    Approach, Band, Candidate, Conditions, Kind, PlanFingerprint, StatementId, Want,
};
use pgrx::warning;

use super::conditions::{self, ms};
use super::label::Label;
use super::{spares, store};
use crate::paths::{self, Pricing};
use crate::planner::{self, Calibrated, Plan, Request};
use crate::server::errors::Raised;
use crate::server::{self, Costs, MutedNotices};
use crate::settings::{self, Scope};
use crate::shared::tally::{self, Counter};

struct Planning<'a> {
    request: &'a Request,
    statement: StatementId,
    scope: Scope,
    conditions: Conditions,
    has_planned: Cell<bool>,
}

pub fn plan(request: &Request, statement: StatementId) -> Result<Plan, Raised> {
    let scope = settings::scope();
    let conditions = conditions::now(scope).filter(|_| !server::is_in_parallel_mode());
    let approach =
        conditions.and_then(|now| store::with(scope, |table| table.approach(statement, &now)));
    let (Some(conditions), Some(approach @ (Approach::StockFirst | Approach::Winner(_)))) =
        (conditions, approach)
    else {
        return Ok(label_if_costly(request.plan_in_place()?, statement));
    };
    let planning = Planning {
        request,
        statement,
        scope,
        conditions,
        has_planned: Cell::new(false),
    };
    if let Approach::Winner(config) = approach
        && let Some(plan) = planning.winner_alone(&config)?
    {
        return Ok(plan);
    }
    // The winner's planning has sent the client its notices, though its plan is not used.
    let _muted = planning.has_planned.get().then(MutedNotices::new);
    planning.stock_first()
}

pub fn label_if_costly(stock: Plan, statement: StatementId) -> Plan {
    thread_local!(static IS_WARNED: Cell<bool> = const { Cell::new(false) });
    if stock.cost() < settings::above_cost() {
        return stock;
    }
    if !store::is_available(settings::scope()) {
        if !IS_WARNED.replace(true) {
            warning!(
                "cvmtune.mode = guarded keeps the stock plans, as cvmtune is not in shared_preload_libraries; to try it in this session, SET cvmtune.verdicts = session"
            );
        }
        return stock;
    }
    Label::plain(stock.fingerprint()).put_on(stock, statement)
}

/// For `observe`.
pub fn note_would_change(statement: StatementId, stock: PlanFingerprint) {
    let now_us = conditions::now_us();
    store::with(settings::scope(), |table| {
        table.observe(statement, stock, now_us)
    });
}

impl Planning<'_> {
    fn winner_alone(&self, config: &PlanConfig) -> Result<Option<Plan>, Raised> {
        // A generic plan is made once, and needs the stock plan to fall back on.
        if self.request.is_generic() || paths::is_any_method_disabled() {
            return Ok(None);
        }
        let plan = self
            .plan_with(config, None)?
            .filter(|plan| Costs::measured(config.units, plan.tables()).is_ok());
        let fingerprint = plan.as_ref().map(Plan::fingerprint);
        let known = store::with(self.scope, |table| {
            table.recognise(self.statement, config, fingerprint, &self.conditions)
        });
        let (Some(mut plan), Some(Some((stock, epoch)))) = (plan, known) else {
            return Ok(None);
        };
        if stock.cost < settings::above_cost() {
            return Ok(None);
        }
        plan.take_jit_at(stock.cost);
        let label = Label {
            shape: fingerprint.map(|own| own.shape),
            epoch: Some(epoch),
            ..Label::plain(stock)
        };
        Ok(Some(self.finish(plan, label)))
    }

    fn stock_first(&self) -> Result<Plan, Raised> {
        tally::add(Counter::Copied, 1);
        let started = Instant::now();
        let stock = self.request.plan_a_copy()?;
        let took = started.elapsed();
        if stock.cost() < settings::above_cost() {
            return Ok(stock);
        }
        let fingerprint = stock.fingerprint();
        match store::with(self.scope, |table| {
            table.want(self.statement, &fingerprint, &self.conditions)
        }) {
            Some(Want::Winner(winner)) => self.audit(stock.compact(), &winner.config),
            Some(Want::Candidates(configs)) => self.offer(stock.compact(), configs, took),
            _ => Ok(self.finish(stock, Label::plain(fingerprint))),
        }
    }

    fn audit(&self, stock: Plan, config: &PlanConfig) -> Result<Plan, Raised> {
        let mut label = Label::plain(stock.fingerprint());
        // This session's own costs are nothing against the verdict.
        if Costs::measured(config.units, stock.tables()).is_err() {
            label.epoch = self.update(&label, |_| ()).map(|((), epoch)| epoch);
            return Ok(self.finish(stock, label));
        }
        let plan = self.plan_with(config, Some(&stock))?;
        let fingerprint = plan.as_ref().map(Plan::fingerprint);
        let audited = self.update(&label, |band| {
            band.audit(&label.stock, fingerprint, &self.conditions)
        });
        label.epoch = audited.map(|(_, epoch)| epoch);
        let (Some(mut plan), Some((true, _))) = (plan, audited) else {
            return Ok(self.finish(stock, label));
        };
        label.shape = fingerprint.map(|own| own.shape);
        if self.request.is_generic() {
            label.ticket = Some(spares::keep(self.owner(), &mut plan, vec![(None, stock)]));
        }
        Ok(self.finish(plan, label))
    }

    fn offer(
        &self,
        mut stock: Plan,
        configs: Vec<(Kind, PlanConfig)>,
        stock_took: Duration,
    ) -> Result<Plan, Raised> {
        let mut label = Label::plain(stock.fingerprint());
        let (mut candidates, mut plans) = (Vec::new(), Vec::new());
        for (kind, config) in configs {
            let (kind, config) = match kind {
                _ if Costs::measured(config.units, stock.tables()).is_ok() => (kind, config),
                Kind::UnitsAndPenalties => (
                    Kind::Penalties,
                    PlanConfig {
                        units: Units::default(),
                        ..config
                    },
                ),
                _ => continue,
            };
            let started = Instant::now();
            let Some(plan) = self.plan_with(&config, Some(&stock))? else {
                continue;
            };
            let extra_planning_ms = ms(started.elapsed().saturating_sub(stock_took));
            let fingerprint = plan.fingerprint();
            candidates.push(Candidate {
                kind,
                config,
                plan: fingerprint,
                extra_planning_ms,
            });
            plans.push((Some(fingerprint.shape), plan.compact()));
        }
        let offered = self.update(&label, |band| band.offer(&candidates, &self.conditions));
        label.epoch = offered.map(|(_, epoch)| epoch);
        if let Some((true, _)) = offered {
            label.ticket = Some(spares::keep(self.owner(), &mut stock, plans));
        }
        Ok(self.finish(stock, label))
    }

    fn plan_with(&self, config: &PlanConfig, stock: Option<&Plan>) -> Result<Option<Plan>, Raised> {
        let Ok(costs) = Costs::measured(config.units, stock.into_iter().flat_map(Plan::tables))
        else {
            return Ok(None);
        };
        let pricing = Rc::new(Pricing::of(config, costs));
        let outcome = planner::calibrate(self.request, stock, &pricing);
        self.has_planned.set(true);
        tally::add(Counter::Passes, pricing.passes());
        let Calibrated::Plan(plan) = outcome? else {
            tally::add(Counter::Fallbacks, 1);
            return Ok(None);
        };
        tally::add(Counter::Calibrated, 1);
        Ok(Some(plan).filter(|plan| stock.is_none_or(|stock| stock.has_the_relations_of(plan))))
    }

    /// Also gives the band's epoch afterwards.
    fn update<T>(&self, label: &Label, change: impl FnOnce(&mut Band) -> T) -> Option<(T, u32)> {
        let change = |band: &mut Band| (change(band), band.epoch());
        store::with(self.scope, |table| {
            table.update(self.statement, &label.stock, change)
        })?
    }

    fn owner(&self) -> (StatementId, bool) {
        (self.statement, self.request.has_values())
    }

    fn finish(&self, mut plan: Plan, label: Label) -> Plan {
        if label.shape.is_some() && self.request.has_parameters() {
            plan.set_root_cost(label.stock.cost);
        }
        label.put_on(plan, self.statement)
    }
}
