//! Builds the metrics of where PostgreSQL's time goes.

use cvmtune_advisor::overhead::Breakdown;

use super::exposition::Exposition;

pub fn render(out: &mut Exposition, breakdown: &Breakdown) {
    out.single(
        "postgres_busy_processes",
        "The mean number of PostgreSQL's processes that ran or waited to run. The overhead's shares are of their time.",
        breakdown.busy_seconds / breakdown.seconds,
    );
    for it in &breakdown.shares {
        let cause = ("cause", it.cause.as_str());
        out.family(
            "overhead_ratio",
            "The share of PostgreSQL's time that went to this cause, in the last minute or, on a quiet server, longer.",
        )
        .series(&[cause, ("basis", it.basis())], it.share);
        out.family(
            "overhead_excess_ratio",
            "The part of that share which the same work would not take at the costs of probes.baseline.",
        )
        .series(&[cause], it.over_baseline);
    }
}
