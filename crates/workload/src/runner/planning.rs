//! Ways to plan a query, each as the settings that last for one transaction.

use cvmtune_model::cost::Prices;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Planning(pub Vec<String>);

impl Planning {
    pub const STOCK: Self = Self(Vec::new());

    pub fn always(prices: Prices, has_units: bool, penalty_scale: f64) -> Self {
        Self::calibrated("always", prices, has_units)
            .with(format!("cvmtune.penalty_scale = {penalty_scale}"))
    }

    pub fn guarded(prices: Prices) -> Self {
        Self::calibrated("guarded", prices, true)
    }

    pub fn with(mut self, setting: String) -> Self {
        self.0.push(setting);
        self
    }

    /// The prices are spelled out, so that the daemon cannot move a plan between two runs.
    fn calibrated(mode: &str, prices: Prices, has_units: bool) -> Self {
        Self(vec![
            format!("cvmtune.mode = {mode}"),
            format!("cvmtune.units = {has_units}"),
            format!(
                "cvmtune.cache_budget = {:.0}",
                prices.cache_budget_bytes / 1024.0
            ),
            format!("cvmtune.eta_dm = {:e}", prices.eta_dm),
            format!("cvmtune.eta_rmp = {:e}", prices.eta_rmp),
            format!("cvmtune.alpha_rmp = {:e}", prices.alpha_rmp),
        ])
    }
}

/// Whatever stands before a parenthesis in a plan's text.
pub(super) fn called_names(plan: &str) -> Vec<&str> {
    let names = plan
        .split('(')
        .filter_map(|before| match before.strip_suffix('"') {
            Some(quoted) => quoted.rsplit('"').next(),
            None => before
                .rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_')
                .next(),
        });
    names.filter(|name| !name.is_empty()).collect()
}

pub struct Plan {
    /// Without estimates, so that two are equal if they do the same. It shows whether JIT is used.
    pub text: String,
    pub planning_ms: f64,
}

impl Plan {
    /// From the lines of `EXPLAIN (SUMMARY)`.
    pub(super) fn parse(lines: &[String]) -> Self {
        let mut plan = Self {
            text: String::new(),
            planning_ms: 0.0,
        };
        for line in lines {
            if let Some(time) = line.strip_prefix("Planning Time: ") {
                plan.planning_ms = time.trim_end_matches(" ms").parse().unwrap_or_default();
            } else {
                plan.text += line
                    .rsplit_once("  (cost=")
                    .map_or(line.as_str(), |(node, _)| node);
                plan.text.push('\n');
            }
        }
        plan
    }
}
