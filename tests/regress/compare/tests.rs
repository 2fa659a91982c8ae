//! The comparer, on transcripts made for the purpose.

use super::{Comparison, compare};
use crate::exceptions::{Exception, Freedom};

const UNORDERED: &str = "SELECT n FROM t;";
const EXPLAIN: &str = "EXPLAIN (COSTS OFF)\nSELECT n FROM t ORDER BY n;";
const ERROR: &str = "ERROR:  division by zero\n";

fn table(header: &str, lines: &[&str]) -> String {
    let body: String = lines.iter().map(|line| format!(" {line}\n")).collect();
    let count = lines.iter().filter(|line| !line.ends_with('+')).count();
    format!(" {header} \n-----\n{body}({count} rows)\n\n")
}

fn rows(lines: &[&str]) -> String {
    table("n", lines)
}

/// Compares two outputs of `sql`, in a script that has other statements around it.
fn outcome(sql: &str, expected: &str, actual: &str, freedom: Option<Freedom>) -> Comparison {
    let (before, after) = (
        "-- It's a comment; ORDER BY\nSELECT 'one;';",
        "DROP TABLE t;",
    );
    let script = format!("{before}\n\n{sql}\n\n{after}\n");
    let transcript = |output| format!("{before}\nERROR:  an odd ' mark\n{sql}\n{output}{after}\n");
    let exception = freedom.map(|freedom| Exception {
        test: "",
        statement: "select n from t",
        freedom,
    });
    let exceptions = Vec::from_iter(&exception);
    compare(
        &script,
        &transcript(expected),
        &transcript(actual),
        &exceptions,
    )
}

fn passes(sql: &str, expected: &str, actual: &str, freedom: Option<Freedom>) -> bool {
    outcome(sql, expected, actual, freedom).faults.is_empty()
}

#[test]
fn rows_may_change_places_only_without_an_outer_order_by() {
    let (expected, actual) = (rows(&["1", "2"]), rows(&["2", "1"]));
    assert_eq!(
        outcome(UNORDERED, &expected, &expected, None),
        Comparison::default()
    );
    for sql in [
        UNORDERED,
        "select rank() over (order by n) n\nfrom t; -- order by n",
        "WITH w AS (SELECT n FROM t ORDER BY n) SELECT n FROM w WHERE s <> ') order by';",
        "SELECT 1 ORDER BY 1 \\gset\nDELETE FROM t RETURNING n;",
    ] {
        let one_order = Comparison {
            orders: 1,
            ..Comparison::default()
        };
        assert_eq!(outcome(sql, &expected, &actual, None), one_order, "{sql}");
    }
    for sql in [
        "SELECT n FROM t ORDER BY n;",
        "select n from t where s in ('(', ';', $$;$$)\n  Order /* ; */\n  by n;",
        "(SELECT n FROM t ORDER BY n);",
        "VALUES (1), (2);",
        "EXECUTE p;",
        "FETCH ALL FROM c;",
        "SELECT n INTO u FROM t;\n\\dt",
    ] {
        assert!(!passes(sql, &expected, &actual, None), "{sql}");
    }
}

#[test]
fn any_other_change_to_unordered_rows_fails() {
    let expected = rows(&["1", "1", "2"]);
    for actual in [
        rows(&["1", "1", "3"]),
        rows(&["1", "2", "2"]),
        rows(&["1", "2"]),
        rows(&["1", "1", "2", "2"]),
        rows(&[]),
        table("m", &["1", "1", "2"]),
        format!("NOTICE:  new\n{expected}"),
        format!("{expected}{ERROR}"),
        ERROR.into(),
        String::new(),
    ] {
        assert!(!passes(UNORDERED, &expected, &actual, None), "{actual}");
        assert!(!passes(UNORDERED, &actual, &expected, None), "{actual}");
    }
}

#[test]
fn a_row_of_several_lines_moves_only_as_a_whole() {
    let expected = rows(&["a+", "b", "c+", "d"]);
    assert!(passes(
        UNORDERED,
        &expected,
        &rows(&["c+", "d", "a+", "b"]),
        None
    ));
    assert!(!passes(
        UNORDERED,
        &expected,
        &rows(&["a+", "d", "c+", "b"]),
        None
    ));
}

#[test]
fn only_explain_may_print_another_plan() {
    let expected = table("QUERY PLAN", &["Sort", "  ->  Seq Scan on t"]);
    let actual = table("  QUERY PLAN  ", &["Index Only Scan using t_n on t"]);
    let one_plan = Comparison {
        plans: 1,
        ..Comparison::default()
    };
    assert_eq!(outcome(EXPLAIN, &expected, &actual, None), one_plan);
    assert!(!passes(UNORDERED, &expected, &actual, None));
    for actual in [ERROR.into(), table("QUERY PLAN", &[]), rows(&["1"])] {
        assert!(!passes(EXPLAIN, &expected, &actual, None), "{actual}");
    }
    assert!(!passes(EXPLAIN, "INFO:  one\n", "INFO:  another\n", None));
}

#[test]
fn a_transcript_that_ends_early_fails() {
    let script = "SELECT 1;\nSELECT 2;";
    for (expected, actual) in [(script, "SELECT 1;"), ("SELECT 1;", script), (script, "")] {
        assert_ne!(compare(script, expected, actual, &[]).faults, [""; 0]);
    }
}

#[test]
fn an_exception_allows_its_own_freedom_in_its_own_statement() {
    let sql = "SELECT  n\nFROM t ORDER BY g;";
    let (two, worker) = (
        rows(&["1", "2"]),
        format!("{ERROR}CONTEXT:  parallel worker\n"),
    );
    let (notices, info) = ("NOTICE:  1\nNOTICE:  2\n", "INFO:  Sort\n  ->  Result\n");
    for (freedom, expected, allowed, forbidden) in [
        (
            Freedom::Order,
            &*two,
            &*rows(&["2", "1"]),
            &*rows(&["1", "3"]),
        ),
        (
            Freedom::Order,
            notices,
            "NOTICE:  2\nNOTICE:  1\n",
            "NOTICE:  2\n",
        ),
        (Freedom::Values, &two, &rows(&["3", "4"]), &rows(&["1"])),
        (Freedom::Plan, &two, &rows(&["3"]), &rows(&[])),
        (
            Freedom::Plan,
            info,
            "INFO:  Result\n",
            &format!("{info}{ERROR}"),
        ),
        (Freedom::Worker, &worker, ERROR, "ERROR:  another\n"),
    ] {
        let freedom = Some(freedom);
        let one_exception = Comparison {
            excepted: 1,
            ..Comparison::default()
        };
        assert_eq!(outcome(sql, expected, allowed, freedom), one_exception);
        assert!(!passes(sql, expected, allowed, None), "{allowed}");
        assert!(
            !passes("SELECT n FROM u ORDER BY g;", expected, allowed, freedom),
            "{allowed}"
        );
        assert!(!passes(sql, expected, forbidden, freedom), "{forbidden}");
        assert!(
            !passes(sql, expected, "ERROR:  new\n", freedom),
            "{expected}"
        );
    }
}
