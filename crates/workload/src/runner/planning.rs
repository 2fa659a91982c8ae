//! Has the server plan a query in a given way, and reads the plan that it made.

use cvmtune_client::connection::{Client, Error};
use cvmtune_client::settings::spelled;
use cvmtune_model::statement::LiveCosts;
use cvmtune_model::{Disabled, Feature, JoinMethod, PlanConfig, Setting, Units};

/// A planner chooses a run's plan.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Planner {
    /// The plan is always made with this config.
    Fixed(PlanConfig),
    /// The same for one of the guard's candidates, which heeds `cvmtune.above_cost` only if that is set.
    Candidate(PlanConfig),
    /// A candidate on a server without the extension, where each part of it is one of PostgreSQL's settings.
    Settings(Disabled),
    /// Cost settings, as they would be if ALTER SYSTEM had set them.
    Costs { units: Units, cpu_tuple_cost: f64 },
    /// The server's guard times and samples the run.
    Sampled,
}

impl Planner {
    pub fn stock() -> Self {
        Self::Fixed(PlanConfig::default())
    }

    /// How to plan one of the search's candidates. A search has live costs only where the extension works.
    pub fn of_candidate(config: PlanConfig, live_costs: Option<&LiveCosts>) -> Self {
        live_costs.map_or(Self::Settings(config.disabled), |_| Self::Candidate(config))
    }

    /// The plan may then look like stock's, and still be another.
    pub fn raises_work_mem(&self) -> bool {
        matches!(self, Self::Candidate(config) if config.work_mem_kib.is_some())
    }

    /// The settings that a user can give to have this plan, where it takes no extension.
    pub fn settings_by_hand(&self) -> Vec<String> {
        if matches!(self, Self::Settings(_)) {
            self.settings()
        } else {
            Vec::new()
        }
    }

    /// Returns what to `SET LOCAL`. The four parameters are spelled out, so that their drift cannot
    /// move a plan between two runs. The extension has no setting for the units' values or the
    /// price table, so it takes the published ones, which change only after a measurement or a sweep.
    pub fn settings(&self) -> Vec<String> {
        let config = match self {
            Self::Fixed(config) | Self::Candidate(config) => config,
            Self::Costs { .. } => return Vec::new(),
            Self::Sampled => return vec!["cvmtune.mode = recommend".into()],
            Self::Settings(disabled) => {
                let each = disabled.iter().flat_map(|it| it.setting().split(", "));
                return each.map(String::from).collect();
            }
        };
        let mut settings = Vec::new();
        let mut set = |name: &str, value: Option<String>| {
            settings.extend(value.map(|value| format!("{name} = {value}")));
        };
        if config.needs_extension() || matches!(self, Self::Candidate(_)) {
            let has_units = config.units != Units::default();
            set("cvmtune.mode", Some("always".into()));
            set("cvmtune.units", Some(has_units.to_string()));
            if let Some(prices) = config.prices {
                let budget_kib = prices.cache_budget_bytes / 1024.0;
                set("cvmtune.cache_budget", Some(format!("{budget_kib:.0}")));
                set("cvmtune.eta_dm", Some(format!("{:e}", prices.eta_dm)));
                set("cvmtune.eta_rmp", Some(format!("{:e}", prices.eta_rmp)));
                set("cvmtune.alpha_rmp", Some(format!("{:e}", prices.alpha_rmp)));
            }
            let scale = u8::from(config.prices.is_some());
            set("cvmtune.penalty_scale", Some(scale.to_string()));
            set(
                "work_mem",
                config.work_mem_kib.map(|kib| format!("'{kib}kB'")),
            );
            let disabled = Vec::from_iter(config.disabled.iter().map(Feature::as_str));
            set(
                "cvmtune.disable",
                (!disabled.is_empty()).then(|| format!("'{}'", disabled.join(", "))),
            );
        }
        let own = config.settings;
        set(
            "random_page_cost",
            own.random_page_cost.map(|cost| cost.to_string()),
        );
        set(
            "effective_cache_size",
            own.effective_cache_mib.map(|mib| format!("'{mib}MB'")),
        );
        set("work_mem", own.work_mem_mib.map(|mib| format!("'{mib}MB'")));
        for join in JoinMethod::ALL {
            let is_on = own.only_join.map(|only| (only == join).to_string());
            set(&format!("enable_{}", join.as_str()), is_on);
        }
        set("jit", own.jit.map(|is_on| is_on.to_string()));
        settings
    }
}

/// Sets the costs of a [`Planner::Costs`]. One that the session has of its own stays, as it would
/// after ALTER SYSTEM.
pub(super) fn set_costs(transaction: &mut Client, planner: &Planner) -> Result<(), Error> {
    let &Planner::Costs {
        units,
        cpu_tuple_cost,
    } = planner
    else {
        return Ok(());
    };
    let set = |(setting, value): (Setting, f64)| {
        (
            setting.as_str(),
            spelled(setting, setting.anchored(value, cpu_tuple_cost)),
        )
    };
    let (names, values): (Vec<_>, Vec<_>) = units.iter().map(set).unzip();
    let sql = "SELECT pg_catalog.set_config(name, value, true)
               FROM unnest($1::pg_catalog.text[], $2::pg_catalog.text[]) costs (name, value)
               JOIN pg_catalog.pg_settings USING (name) WHERE source IN ('default', 'configuration file')";
    transaction.query(sql, &[&names, &values]).map(drop)
}

/// Returns every name that stands before a parenthesis in a plan's text.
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
    /// The text has no estimates, so plans that do the same are equal. It shows whether JIT is used.
    pub text: String,
    pub planning_ms: f64,
    pub cost: Option<f64>,
}

impl Plan {
    /// The guard times no other statement.
    pub fn reads_a_table(&self) -> bool {
        let scans = [
            "Seq Scan",
            "Index Scan",
            "Index Only Scan",
            "Heap Scan",
            "Tid Scan",
            "Range Scan",
            "Sample Scan",
            "Foreign Scan",
            "Custom Scan",
        ];
        scans.iter().any(|scan| self.text.contains(scan))
    }

    /// The index's name is quoted as EXPLAIN quotes it.
    pub fn scans_index(&self, name: &str) -> bool {
        self.text.contains(&format!(" using {name} on "))
    }

    /// Reads a plan from the lines of `EXPLAIN (SUMMARY)`.
    pub(super) fn parse(lines: &[String]) -> Self {
        let mut plan = Self {
            text: String::new(),
            planning_ms: 0.0,
            cost: lines.first().and_then(|line| {
                line.rsplit_once("  (cost=")?
                    .1
                    .split_once("..")?
                    .1
                    .split(' ')
                    .next()?
                    .parse()
                    .ok()
            }),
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
