//! The suite's statements whose result rightly depends on the plan.

use Freedom::{Order, Plan, Values, Worker};

/// What may differ in a statement's output. Its columns and its errors never may.
#[derive(Clone, Copy)]
pub enum Freedom {
    /// The order of the rows, or of the notices.
    Order,
    /// The values, but not the number of rows.
    Values,
    /// The lines of a plan, in a table of one column or in one INFO message.
    Plan,
    /// Whether an error says that a parallel worker raised it.
    Worker,
}

pub struct Exception {
    /// The name of the suite's script.
    pub test: &'static str,
    /// Part of the statement, in lower case and with single spaces. A command of psql has no text,
    /// and goes by the name of one of its columns.
    pub statement: &'static str,
    pub freedom: Freedom,
}

const fn except(test: &'static str, statement: &'static str, freedom: Freedom) -> Exception {
    Exception {
        test,
        statement,
        freedom,
    }
}

pub const EXCEPTIONS: &[Exception] = &[
    // These functions return the lines of EXPLAIN.
    except("memoize", "select explain_memoize(", Plan),
    except("merge", "select explain_merge(", Plan),
    except("partition_prune", "select explain_parallel_append(", Plan),
    // Its trigger raises the lines of EXPLAIN as a message.
    except(
        "plpgsql",
        "update transition_table_base set val = '*'",
        Plan,
    ),
    // This function reports on the plan's hash join, and gives nulls if there is none.
    except("join_hash", "from hash_join_batches(", Values),
    // The leader takes part in a parallel scan, so it may meet the bad row before a worker does.
    except(
        "select_parallel",
        "::int2 from tenk1 where unique1 = 1",
        Worker,
    ),
    // psql lists a table's policies in the order of the scan.
    except("rowsecurity", "Policies", Values),
    // A function raises a notice for each row, in the order of the scan.
    except("updatable_views", "delete from v1 where snoop(a)", Order),
];
