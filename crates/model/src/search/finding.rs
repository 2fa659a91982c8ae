//! Says what a replay saw in a statement that no candidate helped.

use serde_json::Value;

/// A smaller error in an estimate, or a scan that keeps more than one row in so many, is ordinary.
const NOTABLE_RATIO: f64 = 20.0;
/// Fewer rows take no time worth reporting.
const LEAST_ROWS: f64 = 1000.0;

/// Every session of the statement's role reads the finding, so under row security it has no counts.
#[derive(Clone, Copy)]
pub enum Counts {
    Shown,
    Hidden,
}

/// `plan` is the top node of `EXPLAIN (ANALYZE, FORMAT JSON)`.
pub fn of(plan: &Value, counts: Counts) -> Option<String> {
    let (mut nodes, mut unread) = (Vec::new(), vec![plan]);
    while let Some(node) = unread.pop() {
        nodes.push(node);
        unread.extend(node["Plans"].as_array().into_iter().flatten());
    }
    let worst = |find: fn(&Value, Counts) -> Option<(f64, String)>| {
        let found = nodes.iter().filter_map(|node| find(node, counts));
        Some(found.max_by(|one, other| one.0.total_cmp(&other.0))?.1)
    };
    let found = Vec::from_iter([underestimate, spill, waste].into_iter().filter_map(worst));
    (!found.is_empty()).then(|| found.join(" "))
}

fn name(node: &Value) -> String {
    let kind = node["Node Type"].as_str().unwrap_or("node");
    (node["Relation Name"].as_str()).map_or(kind.into(), |table| format!("{kind} on {table}"))
}

/// Fewer rows than estimated prove nothing, as a LIMIT or a join may have stopped the node early.
fn underestimate(node: &Value, counts: Counts) -> Option<(f64, String)> {
    let (estimated, found) = (node["Plan Rows"].as_f64()?, node["Actual Rows"].as_f64()?);
    let ratio = found / estimated.max(1.0);
    (ratio >= NOTABLE_RATIO && found * node["Actual Loops"].as_f64()? >= LEAST_ROWS).then(|| {
        let rows = match counts {
            Counts::Shown => format!("{found:.0} rows where the planner expected {estimated:.0}"),
            Counts::Hidden => "far more rows than the planner expected".into(),
        };
        let text = format!(
            "The {} gave {rows}; ANALYZE or CREATE STATISTICS may help.",
            name(node)
        );
        (ratio, text)
    })
}

fn spill(node: &Value, _: Counts) -> Option<(f64, String)> {
    let batches = (node["Hash Batches"].as_f64()).or(node["HashAgg Batches"].as_f64());
    (node["Sort Space Type"] == "Disk" || batches > Some(1.0)).then(|| {
        let text = format!(
            "The {} spilled to disk; more work_mem may help.",
            name(node)
        );
        (node["Actual Rows"].as_f64().unwrap_or_default(), text)
    })
}

fn waste(node: &Value, counts: Counts) -> Option<(f64, String)> {
    node["Relation Name"].as_str()?;
    let loops = node["Actual Loops"].as_f64()?;
    let kept = node["Actual Rows"].as_f64()? * loops;
    let read = node["Rows Removed by Filter"].as_f64()? * loops + kept;
    (read >= LEAST_ROWS && read >= NOTABLE_RATIO * kept).then(|| {
        let rows = match counts {
            Counts::Shown => format!("{kept:.0} of {read:.0} rows"),
            Counts::Hidden => "few of the rows that it read".into(),
        };
        let text = format!("The {} kept {rows}; an index may help.", name(node));
        (read, text)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Counts;

    #[test]
    fn the_worst_of_each_kind_is_named_and_an_ordinary_plan_has_none() {
        let scan = |table, estimated, rows, removed| {
            json!({"Node Type": "Seq Scan", "Relation Name": table, "Plan Rows": estimated,
                   "Actual Rows": rows, "Actual Loops": 2, "Rows Removed by Filter": removed})
        };
        assert_eq!(
            super::of(&scan("fine", 900, 1000, 5000), Counts::Shown),
            None
        );
        let synthetic = json!({"Node Type": "Sort", "Sort Space Type": "Disk", "Plans": [
            scan("near", 20, 600, 0), scan("far", 1, 600, 0), scan("wide", 5, 5, 49_995)]});
        assert_eq!(
            super::of(&synthetic, Counts::Shown).unwrap(),
            "The Seq Scan on far gave 600 rows where the planner expected 1; ANALYZE or CREATE STATISTICS may help. \
             The Sort spilled to disk; more work_mem may help. \
             The Seq Scan on wide kept 10 of 100000 rows; an index may help."
        );
        assert_eq!(
            super::of(&synthetic, Counts::Hidden).unwrap(),
            "The Seq Scan on far gave far more rows than the planner expected; ANALYZE or CREATE STATISTICS may help. \
             The Sort spilled to disk; more work_mem may help. \
             The Seq Scan on wide kept few of the rows that it read; an index may help."
        );
    }
}
