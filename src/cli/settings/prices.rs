//! Describes the fitted prices, and how well they predict.

use cvmtune_calibrate::Fit;
use cvmtune_client::units::{Buffers, Measurement};
use cvmtune_model::cost::KNOT_BYTES;
use cvmtune_report::{Block, text};

use cvmtune_advisor::findings::prices::checks_table;

/// A measurement that is not stored says nothing about the prices in force.
pub fn describe(found: &Measurement, is_stored: bool) -> String {
    let mut blocks = Vec::new();
    if let Some(failed) = &found.failed_fit {
        let stay = match found.fit() {
            _ if !is_stored => "The prices in force stay",
            Some(_) => "The earlier prices stay",
            None => "The probes' prices stay",
        };
        let cause = &failed.cause;
        blocks.push(Block::Paragraph(format!(
            "No prices were fitted this time, as {cause}. {stay}."
        )));
        blocks.extend((!failed.checks.is_empty()).then(|| checks_table(&failed.checks)));
    }
    match found.prices.as_ref().filter(|_| found.fit().is_some()) {
        Some(prices) => {
            let fit = &prices.fit;
            blocks.extend([
                Block::Paragraph(format!(
                    "Prices, fitted at {:.0}: the ns that a step takes beyond its cost, by working set.",
                    fit.fitted_at
                )),
                prices_table(fit),
                Block::Paragraph(format!("On queries that the fit did not use, {}.", fit.score())),
                checks_table(&fit.checks),
            ]);
            blocks.extend((prices.buffers == Buffers::Temporary).then(|| {
                Block::Paragraph("Index lookups were timed in temp_buffers. To time them in shared_buffers, that must be at least 1GB, and the role needs CREATE on the database.".into())
            }));
        }
        None if blocks.is_empty() && is_stored => blocks.push(Block::Paragraph(
            "No fitted prices are in force, so the probes' prices are used.".into(),
        )),
        None => {}
    }
    text::render(&blocks)
}

fn prices_table(fit: &Fit) -> Block {
    let sizes = KNOT_BYTES.map(|bytes| text::bytes(bytes as u64).replace(".0 ", " "));
    let header: Vec<_> = ["step"]
        .into_iter()
        .chain(sizes.iter().map(String::as_str))
        .collect();
    let rows = fit.access_ns.iter().map(|(access, curve)| {
        let times = curve.0.map(|ns| format!("{ns:.0}"));
        [access.as_str().to_owned()].into_iter().chain(times)
    });
    Block::table(&header, rows)
}
