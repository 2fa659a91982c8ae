//! A synthetic workload for a server whose `random_page_cost` is far too high for its cached data.

use postgres::Client;

/// The server needs [`SETTINGS`]. The keys are in no order, and all are different.
pub const DATA: &str = "
    CREATE TABLE item AS SELECT g AS id, (g::int8 * 7919 % 200000)::int AS key, g % 2 AS kind, repeat('x', 80) AS pad FROM generate_series(1, 200000) g;
    CREATE UNIQUE INDEX ON item (key); ALTER TABLE item ALTER key SET NOT NULL; ANALYZE item";

pub const SETTINGS: [(&str, &str); 5] = [
    ("random_page_cost", "40"),
    ("enable_bitmapscan", "off"),
    ("max_parallel_workers_per_gather", "0"),
    ("cvmtune.mode", "recommend"),
    ("cvmtune.trial_delay", "0"),
];

/// Each scans the table, and would read 300 rows through the index if pages were cheaper.
pub const GAINERS: [&str; 4] = [
    "SELECT max(pad) FROM item WHERE key < 300",
    "SELECT min(pad) FROM item WHERE key < 300",
    "SELECT max(id) FROM item WHERE key < 300",
    "SELECT min(id) FROM item WHERE key < 300",
];

/// It would walk all of the index, for rows that the planner expects at every step.
pub const LOSER: &str = "SELECT pad FROM item WHERE id + 0 = 7 ORDER BY key LIMIT 100";

pub fn run_gainers(client: &mut Client) {
    for sql in GAINERS {
        client
            .batch_execute(sql)
            .expect("a query of the synthetic workload");
    }
}
