//! Charging a base relation's paths.

use super::Pricing;
use super::cost_trace::Uncharged;
use super::nodes::{Lists, Operator, Path, Scan, Source};

pub fn price(pricing: &Pricing, scan: &mut Scan) {
    match scan.source() {
        Source::Table => price_table(pricing, scan),
        Source::Children => price_appends(pricing, scan),
        Source::Other => {}
    }
}

fn price_table(pricing: &Pricing, scan: &mut Scan) {
    let (table, level) = (Some(scan.table()), scan.level());
    if let Some(why) = scan.rel.paths().find_map(exemption) {
        return scan
            .rel
            .paths()
            .for_each(|path| pricing.leave(path, table, why));
    }
    // A penalty only raises a cost, so a path that lost to an uncharged one still loses.
    if pricing.is_dry_run || scan.rel.paths().all(|path| pricing.is_free(level, path)) {
        for path in scan.rel.paths() {
            pricing.charge(level, path);
        }
        return;
    }
    scan.rel.replace_lists(Lists::EMPTY);
    for pass in scan.passes() {
        for candidate in pricing.pass(|users| users, || scan.make_paths(pass)) {
            pricing.charge(level, candidate.path());
            scan.rel.add(candidate);
        }
    }
}

fn exemption(path: Path) -> Option<Uncharged> {
    match path.operator() {
        Operator::SeqScan | Operator::BitmapScan | Operator::IndexScan { .. } => None,
        Operator::TidScan => Some(Uncharged::TidScan),
        _ => Some(Uncharged::CustomPath),
    }
}

/// Charges the scans that the planner reparameterized for an Append. It costed them anew, and so
/// without their penalty.
fn price_appends(pricing: &Pricing, scan: &mut Scan) {
    let mut is_changed = false;
    for append in scan.rel.paths().filter(|path| path.is_parameterized()) {
        for child in append.subpaths() {
            if !child.is_listed()
                && child.inputs().is_none()
                && pricing.reparameterized.borrow_mut().insert(child.address())
            {
                let penalty = pricing.charge(scan.level(), child);
                if penalty > 0.0 && !pricing.is_dry_run {
                    append.add_cost(0.0, penalty);
                    is_changed = true;
                }
            }
        }
    }
    // Add the paths again, as the planner keeps the list in order of cost.
    if is_changed {
        for candidate in scan.rel.replace_lists(Lists::EMPTY).into_vec() {
            scan.rel.add(candidate);
        }
    }
}
