//! The planner's side of the guard.

use std::cell::Cell;
use std::time::{Duration, Instant};

use cvmtune_model::Units;
use cvmtune_model::guard::{
    Approach, Band, Candidate, Conditions, Kind, PlanFingerprint, StatementId, Want,
};
use cvmtune_model::{Feature, PlanConfig};
use pgrx::warning;

use super::conditions::{self, ms};
use super::plan_tag::PlanTag;
use super::{spares, store};
use crate::paths;
use crate::planner::{self, Plan, Request};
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
        return Ok(tag_if_expensive(request.plan_in_place()?, statement));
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

pub fn tag_if_expensive(stock: Plan, statement: StatementId) -> Plan {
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
    PlanTag::plain(stock.fingerprint()).attach_to(stock, statement)
}

/// Records that calibration would change this statement's plan, for the `observe` mode.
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
        if !config.disabled.contains(Feature::Jit) {
            plan.take_jit_at(stock.cost);
        }
        let tag = PlanTag {
            shape: fingerprint.map(|own| own.shape),
            epoch: Some(epoch),
            ..PlanTag::plain(stock)
        };
        Ok(Some(self.finish(plan, tag)))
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
            _ => Ok(self.finish(stock, PlanTag::plain(fingerprint))),
        }
    }

    fn audit(&self, stock: Plan, config: &PlanConfig) -> Result<Plan, Raised> {
        let mut tag = PlanTag::plain(stock.fingerprint());
        // Costs that this session has set must not count against the winner.
        if Costs::measured(config.units, stock.tables()).is_err() {
            tag.epoch = self.update(&tag, |_| ()).map(|((), epoch)| epoch);
            return Ok(self.finish(stock, tag));
        }
        let plan = self.plan_with(config, Some(&stock))?;
        let fingerprint = plan.as_ref().map(Plan::fingerprint);
        let audited = self.update(&tag, |band| {
            band.audit(&tag.stock, fingerprint, &self.conditions)
        });
        tag.epoch = audited.map(|(_, epoch)| epoch);
        let (Some(mut plan), Some((true, _))) = (plan, audited) else {
            return Ok(self.finish(stock, tag));
        };
        tag.shape = fingerprint.map(|own| own.shape);
        if self.request.is_generic() {
            tag.ticket = Some(spares::keep(self.owner(), &mut plan, vec![(None, stock)]));
        }
        Ok(self.finish(plan, tag))
    }

    fn offer(
        &self,
        mut stock: Plan,
        configs: Vec<(Kind, PlanConfig)>,
        stock_took: Duration,
    ) -> Result<Plan, Raised> {
        let mut tag = PlanTag::plain(stock.fingerprint());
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
        let offered = self.update(&tag, |band| band.offer(&candidates, &self.conditions));
        tag.epoch = offered.map(|(_, epoch)| epoch);
        if let Some((true, _)) = offered {
            tag.ticket = Some(spares::keep(self.owner(), &mut stock, plans));
        }
        Ok(self.finish(stock, tag))
    }

    fn plan_with(&self, config: &PlanConfig, stock: Option<&Plan>) -> Result<Option<Plan>, Raised> {
        self.has_planned
            .set(Costs::measured(config.units, []).is_ok());
        planner::plan_with(self.request, config, stock)
    }

    /// Applies `change` to the plan's band, and returns its result and the band's new epoch.
    fn update<T>(&self, tag: &PlanTag, change: impl FnOnce(&mut Band) -> T) -> Option<(T, u32)> {
        let change = |band: &mut Band| (change(band), band.epoch());
        store::with(self.scope, |table| {
            table.update(self.statement, &tag.stock, change)
        })?
    }

    fn owner(&self) -> (StatementId, bool) {
        (self.statement, self.request.has_values())
    }

    fn finish(&self, mut plan: Plan, tag: PlanTag) -> Plan {
        if tag.shape.is_some() && self.request.has_parameters() {
            plan.set_root_cost(tag.stock.cost);
        }
        tag.attach_to(plan, self.statement)
    }
}
