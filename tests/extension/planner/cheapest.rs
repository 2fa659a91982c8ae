//! The plan that is chosen must be the cheapest: forbidding a method may not find a cheaper one.

use serde_json::Value;

use super::random;
use super::session::{self, Session};

fn cost(plan: &Value) -> f64 {
    plan["Total Cost"].as_f64().unwrap()
}

/// The planner prunes a merge join's inputs by their whole cost, though the join may read only
/// their start. Stock misses such plans too.
fn stops_early(plan: &Value) -> bool {
    let inputs = || plan["Plans"].as_array().into_iter().flatten();
    plan["Node Type"] == "Merge Join" && cost(plan) < inputs().map(cost).sum()
        || inputs().any(stops_early)
}

/// Each method whose ban gives a plan over 2% cheaper, with that plan.
fn cheaper_without(session: &mut Session, query: &str) -> Vec<(&'static str, Value)> {
    let chosen = cost(&session.plan(query));
    let without = |method| {
        let plan = session
            .run(&format!("SET enable_{method} = off"))
            .plan(query);
        session.run(&format!("RESET enable_{method}"));
        (cost(&plan) < chosen * 0.98).then_some((method, plan))
    };
    random::METHODS.into_iter().filter_map(without).collect()
}

#[test]
fn forbidding_a_method_finds_no_cheaper_plan() {
    let Some((_cluster, mut session)) = session::start() else {
        return;
    };
    session.run(&random::tables()).run("VACUUM");
    let (mut cases, mut stocks_misses, mut our_misses, mut faults) = (0, 0, 0, Vec::new());
    for seed in random::seeds(250) {
        let (case, penalties) = (random::case(seed), random::penalties(seed));
        // A plan that holds a disabled node is not chosen by its cost.
        if case.settings.contains("= off") {
            continue;
        }
        let ours = cheaper_without(session.run(&case.settings).run(&penalties), &case.query);
        let stocks = session.stock(|session| cheaper_without(session, &case.query));
        session.run("ROLLBACK");
        cases += 1;
        stocks_misses += u32::from(!stocks.is_empty());
        our_misses += u32::from(!ours.is_empty());
        for (method, plan) in ours {
            if !stocks.iter().any(|(same, _)| *same == method) && !stops_early(&plan) {
                faults.push(format!(
                    "seed {seed}, {method}: {}: {} {penalties}; {}",
                    cost(&plan),
                    case.settings,
                    case.query
                ));
            }
        }
    }
    println!(
        "Of {cases}, a ban finds a cheaper plan for {stocks_misses} under stock and {our_misses} under penalties"
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
