//! The reading of conditions. `tests/extension/replay/findings.rs` has whole findings from a real server.

use serde_json::json;

use super::condition::{Comparison, Wrapper, conjuncts};
use super::{Catalog, Hypothesis, Seen};
use crate::search::constants::hide_in_condition;

#[test]
fn a_comparison_is_read_whatever_its_names_and_values_hold() {
    let cast = |to: &str| Some(Wrapper::Cast(to.into()));
    for (text, expected) in [
        ("(t.a = 'x) AND (t.b'::text)", Some(("a", "=", None))),
        (
            "(5 < t.\"A) AND \"\"b\")",
            Some(("\"A) AND \"\"b\"", "<", None)),
        ),
        ("(t.a = ANY ('{1,2}'::integer[]))", Some(("a", "=", None))),
        ("(t.a IS NULL)", Some(("a", "=", None))),
        ("(t.a = u.a)", Some(("a", "=", None))),
        ("(t.a = 'sad'::t.mood)", Some(("a", "=", None))),
        (
            "((t.a)::double precision > (now() - $1))",
            Some(("a", ">", cast("double precision"))),
        ),
        (
            "(lower((t.a)::text) = 'x'::text)",
            Some(("a", "=", Some(Wrapper::Call("lower".into())))),
        ),
        (
            "((t.a + 1) = 2)",
            Some(("a", "=", Some(Wrapper::Expression))),
        ),
        ("(t.a = t.b)", None),
        ("((t.a = 1) OR (u.b = 2))", None),
        ("(7 = ANY (t.tags))", None),
        ("(NOT t.done)", None),
    ] {
        let hidden = [hide_in_condition(text)];
        let [conjunct] = conjuncts(&hidden)[..] else {
            panic!("{text}");
        };
        let found = Comparison::of(conjunct, "t").map(|it| (it.column, it.operator, it.wrapper));
        let expected =
            expected.map(|(column, operator, wrapper)| (column.into(), operator.into(), wrapper));
        assert!(found == expected, "{text}");
    }
}

#[test]
fn any_plan_has_a_finding_even_without_the_catalog() {
    struct Silent;
    impl Catalog for Silent {
        fn facts(&mut self, _: &str) -> Option<String> {
            None
        }
        fn suppose(&mut self, _: &str) -> Option<Hypothesis> {
            None
        }
    }
    let synthetic = json!({"Node Type": "Sort", "Sort Space Type": "Disk", "Plans": [
        {"Node Type": "Seq Scan", "Relation Name": "far", "Plan Rows": 1, "Actual Rows": 600, "Actual Loops": 2, "Filter": "((\""}]});
    let finding = |has_row_security| {
        let seen = Seen {
            plan: &synthetic,
            is_stock: true,
            has_row_security,
            planning_ms: 0.0,
            run_ms: 9.0,
        };
        super::of(&seen, &mut Silent)
    };
    assert_eq!(
        finding(false),
        "The Seq Scan on far gives 600 rows where the planner expects 1. The Sort spills to disk; more work_mem may help."
    );
    assert!(!finding(true).contains("600"));
}
