//! The slow plans that people most often report, beside what mends each by hand.

use std::time::{Duration, Instant};

use anyhow::Result;
use cvmtune_report::text::number;
use cvmtune_testkit::Cluster;
use postgres::Client;

use crate::common::table::{Figure, Target};
use crate::common::{analytics, backend, in_turns};
use crate::one_core::on_one_core;

const MOST_WAIT: Duration = Duration::from_secs(300);
const THINKING_TIME: Duration = Duration::from_secs(1);
const ROUNDS: usize = 41;

pub const NESTED_LOOP: &str = "SELECT count(*) FROM link l JOIN note n USING (id) WHERE (l.a, l.b, l.c, n.a, n.b, n.c) = (7, 7, 7, 7, 7, 7)";
/// Each has a name, a statement and the best setting by hand.
const CASES: [(&str, &str, &str); 6] = [
    ("A loop from an underestimate", NESTED_LOOP, "enable_nestloop = off"),
    (
        "ORDER BY with LIMIT on the wrong index",
        "SELECT id FROM entry WHERE batch >= 9900 ORDER BY id LIMIT 1",
        "enable_indexscan = off",
    ),
    ("A generic plan", "EXECUTE jobs('queued')", "plan_cache_mode = force_custom_plan"),
    (
        "JIT for a short query",
        "SELECT owner, count(DISTINCT id), sum(CASE WHEN shared THEN 1 ELSE (SELECT count(*) FROM acl WHERE acl.doc = doc.id) END)
         FROM doc GROUP BY owner ORDER BY owner",
        "jit = off",
    ),
    (
        "A join over the collapse limit",
        "SELECT e8.id FROM doc e0 JOIN entry e1 ON e1.id = e0.id + 1 JOIN entry e2 ON e2.id = e1.id + 1 JOIN entry e3 ON e3.id = e2.id + 1
         JOIN entry e4 ON e4.id = e3.id + 1 JOIN entry e5 ON e5.id = e4.id + 1 JOIN entry e6 ON e6.id = e5.id + 1
         JOIN entry e7 ON e7.id = e6.id + 1 JOIN entry e8 ON e8.id = e7.id + 1 JOIN entry ON entry.batch = e0.id WHERE entry.id = 7777",
        "join_collapse_limit = 16",
    ),
    (CORRELATED.0, CORRELATED.1, "jit = off"),
];
/// No setting mends this one, so its peer is the statement rewritten as a join.
const CORRELATED: (&str, &str, &str) = (
    "A correlated aggregate",
    "SELECT count(*) FROM doc d WHERE id > (SELECT avg(id) FROM doc e WHERE e.owner = d.owner)",
    "SELECT count(*) FROM doc JOIN (SELECT owner, avg(id) FROM doc GROUP BY 1) mean USING (owner) WHERE id > avg",
);

/// The session has seen only the common state so far, and so has settled on a generic plan.
fn session(server: &Cluster, setting: &str) -> Result<Client> {
    let mut session = server.connect();
    session.batch_execute(&format!(
        "SET {setting}; PREPARE jobs(text) AS SELECT count(*) FROM job WHERE state = $1"
    ))?;
    session.batch_execute(&"EXECUTE jobs('done');".repeat(6))?;
    Ok(session)
}

pub fn figures(server: &Cluster) -> Result<Vec<Figure>> {
    let mut client = session(server, "cvmtune.mode = guarded")?;
    let started = Instant::now();
    let adopted = "SELECT count(*) FROM cvmtune.statements WHERE verdict = 'adopted'";
    while started.elapsed() < MOST_WAIT && server.psql(adopted) != CASES.len().to_string() {
        for (_, sql, _) in CASES {
            client.batch_execute(sql)?;
        }
        std::thread::sleep(THINKING_TIME);
    }
    println!(
        "After {:.0?}:\n{}",
        started.elapsed(),
        server.psql("SELECT verdict, settings FROM cvmtune.statements")
    );
    let mut stock = session(server, "cvmtune.mode = off")?;
    let figure = |(name, sql, setting): (&str, &str, &str)| {
        let stock_ms = analytics::seconds(&mut stock, sql)? * 1e3;
        let mut by_hand = session(server, &format!("cvmtune.mode = off; SET {setting}"))?;
        let backends = [backend::pid(&mut client)?, backend::pid(&mut by_hand)?];
        let [[ours, peer]] = on_one_core(&backends, || {
            in_turns(ROUNDS, |side| {
                let (session, sql) = match side {
                    0 => (&mut client, sql),
                    _ => (
                        &mut by_hand,
                        if sql == CORRELATED.1 {
                            CORRELATED.2
                        } else {
                            sql
                        },
                    ),
                };
                Ok([analytics::seconds(session, sql)? * 1e3])
            })
        })?;
        Ok(Figure {
            name: format!("{name}, {} ms under stock", number(stock_ms)),
            unit: "ms",
            ours,
            peer: Some(("by hand", peer)),
            target: Target::RatioAtMost(1.5),
        })
    };
    CASES.into_iter().map(figure).collect()
}
