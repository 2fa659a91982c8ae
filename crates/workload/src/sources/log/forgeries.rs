//! Tests that no value or application's name chooses a statement or a role. All lines here are synthetic.

use super::damage;
use super::forms::{DOCKER, START, SYSLOG, WHOLE, outcome_with};
use super::tests::{DEBIAN, TIME, try_read_with};

#[test]
fn a_line_of_a_log_inside_a_value_is_never_a_statement() {
    for (setting, prefix) in [
        (DEBIAN, format!("{TIME} [7] u@app ")),
        ("%a %m %u ", format!(" {TIME} u ")),
    ] {
        for header in ["", SYSLOG, DOCKER] {
            for tab in ["        ", "    ", " ", "#011"] {
                let lines = [
                    format!("{prefix}LOG:  execute a: SELECT $1"),
                    format!("{prefix}DETAIL:  parameters: $1 = 'a"),
                    format!("{tab}{prefix}LOG:  statement: SELECT forged"),
                    format!("{tab}{prefix}LOG:  end'"),
                ];
                let log = lines.map(|line| format!("{header}{line}\n")).concat();
                let causes = [damage::INDENTED_ENTRY, damage::UNSURE_BLANKS];
                let found = outcome_with(setting, &log);
                assert!(
                    matches!(&found[..], [it] if causes.contains(&&**it)),
                    "{log}{found:?}"
                );
            }
        }
    }
    let named = format!("x {TIME} dba {START};\n   x {TIME} u {START}; SELECT forged\n");
    assert_eq!(outcome_with("%a %m %u ", &named), [damage::INDENTED_ENTRY]);
    let padded = format!("    7 {START}\n\tWHERE a < 4\n");
    assert_eq!(outcome_with("%5p ", &padded), [WHOLE]);
}

#[test]
fn a_prefix_names_the_true_role_or_none() {
    let role = |setting, prefix: &str| {
        let log = format!("{}{START}\n", prefix.replace("TIME", TIME));
        let workload = try_read_with(setting, log).unwrap();
        match &workload.queries[..] {
            [query] => query.origin.role().unwrap().to_owned(),
            _ => workload.skipped[0].reason.clone(),
        }
    };
    for (setting, prefix) in [
        ("%t:%r:%u@%d:[%p]:", "TIME:2001:db8::1(5432):me@app:[7]:"),
        (
            "%m [%p] %a %u@%d ",
            "TIME [7] PostgreSQL JDBC Driver me@app ",
        ),
        (
            "%m [%p] %a %u %d ",
            "TIME [7] PostgreSQL JDBC Driver me app ",
        ),
        (
            "%m %a %q%u %d %i %b ",
            "TIME x dba app me app SELECT client backend ",
        ),
        ("%u,%d,%a ", "me,app,a,b "),
        ("%a %-6u %d ", "x dba me     app "),
        ("%m:%u:%d:%h:%p:", "TIME:me:app:2001:db8::1:7:"),
        ("%m:%u:%d:%h:%p:", "TIME:me:app:::1:7:"),
    ] {
        assert_eq!(role(setting, prefix), "me", "{setting}");
    }
    assert_eq!(role("%t-%c-%h-%u-%d ", "TIME-6a.7-::1-db-me-app "), "db-me");
    for (setting, prefix) in [
        ("%a %u %a ", "x dba me x dba "),
        (
            "%a %u@%d ",
            "x dba@app LOG:  statement: SELECT 1 -- me@app ",
        ),
    ] {
        assert_eq!(role(setting, prefix), damage::AMBIGUOUS_PREFIX, "{setting}");
    }
}
