//! The one table that each benchmark prints.

use cvmtune_report::text::{self, number};

#[derive(Clone, Copy)]
pub enum Target {
    /// Ours, in the figure's unit.
    AtMost(f64),
    /// Ours over the peer's.
    RatioAtMost(f64),
    RatioAtLeast(f64),
    /// How far that ratio may be from 1.
    Within(f64),
    /// By what factor it may be off, either way.
    Factor(f64),
}

pub struct Figure {
    pub name: String,
    pub unit: &'static str,
    pub ours: f64,
    /// The peer's name and its value, from the same run.
    pub peer: Option<(&'static str, f64)>,
    pub target: Target,
}

impl Figure {
    fn cells(&self) -> [String; 6] {
        let amount = |value| format!("{} {}", number(value), self.unit);
        let ratio = (self.peer.map(|(_, peer)| self.ours / peer)).filter(|ratio| ratio.is_finite());
        let (target, is_met) = match self.target {
            Target::AtMost(limit) => (format!("≤ {limit} {}", self.unit), self.ours <= limit),
            Target::RatioAtMost(limit) => (
                format!("ratio ≤ {limit}"),
                ratio.is_some_and(|ratio| ratio <= limit),
            ),
            Target::RatioAtLeast(limit) => (
                format!("ratio ≥ {limit}"),
                ratio.is_some_and(|ratio| ratio >= limit),
            ),
            Target::Within(share) => (
                format!("ratio 1 ± {share}"),
                ratio.is_some_and(|ratio| (ratio - 1.0).abs() <= share),
            ),
            Target::Factor(factor) => (
                format!("within {factor}×"),
                ratio.is_some_and(|ratio| (1.0 / factor..=factor).contains(&ratio)),
            ),
        };
        [
            self.name.clone(),
            amount(self.ours),
            (self.peer).map_or("-".into(), |(name, peer)| {
                format!("{} ({name})", amount(peer))
            }),
            ratio.map_or("-".into(), number),
            target,
            if is_met { "met" } else { "MISSED" }.into(),
        ]
    }
}

pub fn print(figures: &[Figure]) {
    let header = ["figure", "ours", "peer", "ratio", "target", "result"];
    println!("\n{}", cvmtune_telemetry::platform::Hardware::here());
    if cfg!(debug_assertions) {
        println!("A debug build: these figures do not count.");
    }
    println!(
        "\n{}",
        text::table(&header, figures.iter().map(Figure::cells))
    );
}

/// A time over stock's, or `=` where the two share their runs.
pub fn ratio(seconds: f64, stock_seconds: f64) -> String {
    if seconds == stock_seconds {
        "=".into()
    } else {
        format!("{:.2}", seconds / stock_seconds)
    }
}
