//! Charging a base relation's paths.

use super::Pricing;
use super::ledger::Uncharged;
use super::nodes::{Lists, Operator, Path, Scan, Source};

pub fn price(pricing: &Pricing, scan: &Scan) {
    match scan.source() {
        Source::Table => price_table(pricing, scan),
        Source::Children => price_appends(pricing, scan),
        Source::Other => {}
    }
}

fn price_table(pricing: &Pricing, scan: &Scan) {
    let (rel, found) = (scan.rel, scan.rel.lists());
    let table = scan.table_of(rel);
    if let Some(why) = found.paths().find_map(exemption) {
        return found
            .paths()
            .for_each(|path| pricing.leave(path, table, why));
    }
    // A penalty only raises a cost, so what lost to a free path stays beaten.
    if pricing.is_survey || found.paths().all(|path| pricing.is_free(path)) {
        for path in found.paths() {
            pricing.charge(path, table);
        }
        return;
    }
    rel.replace_lists(Lists::EMPTY);
    for pass in scan.passes() {
        let make = || pricing.pass(|users| users, || scan.make_paths(pass));
        for candidate in rel.collect(Lists::EMPTY, make) {
            pricing.charge(candidate.path, table);
            rel.add(candidate);
        }
    }
}

fn exemption(path: Path) -> Option<Uncharged> {
    match path.operator() {
        Operator::SeqScan(_) | Operator::BitmapScan(..) | Operator::IndexScan { .. } => None,
        Operator::TidScan => Some(Uncharged::TidScan),
        _ => Some(Uncharged::CustomPath),
    }
}

/// For a child that lacks the parameters of its siblings, the planner has costed a scan anew,
/// and so without its penalty.
fn price_appends(pricing: &Pricing, scan: &Scan) {
    let mut is_changed = false;
    for append in scan
        .rel
        .lists()
        .paths()
        .filter(|path| path.is_parameterized())
    {
        for child in append.subpaths() {
            let is_childs_own = child.rel().lists().paths().any(|own| own == child);
            if !is_childs_own
                && child.inputs().is_none()
                && pricing.reparameterized.borrow_mut().insert(child)
            {
                let penalty = pricing.charge(child, scan.table_of(child.rel()));
                if penalty > 0.0 && !pricing.is_survey {
                    append.add_cost(0.0, penalty);
                    is_changed = true;
                }
            }
        }
    }
    // The list must be in order of cost.
    if is_changed {
        for candidate in scan.rel.replace_lists(Lists::EMPTY).into_vec() {
            scan.rel.add(candidate);
        }
    }
}
