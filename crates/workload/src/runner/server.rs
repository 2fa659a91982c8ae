//! Asks which parameters and cost units the server can plan with.

use std::collections::BTreeMap;

use anyhow::Result;
use cvmtune_client::connection::Client;
use cvmtune_model::cost::{Formula, Prices};
use cvmtune_model::{Name, Parameter, Setting, Units};
use serde::{Deserialize, Serialize};

use super::Plan;

const OLDER_EXTENSION: &str =
    "the server runs an older extension; install this release's, and restart it";

/// Without the extension, a search takes the statements that its default would.
const DEFAULT_SAMPLE_MIN_MS: f64 = 5.0;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Server {
    pub version: String,
    pub database: String,
    #[serde(skip)]
    pub log_line_prefix: String,
    /// The threshold is absent without the extension.
    pub above_cost: Option<f64>,
    /// Whether anyone has set the threshold. If not, the guard chooses statements by time alone.
    #[serde(skip)]
    pub is_above_cost_set: bool,
    /// The guard leaves a faster statement alone.
    #[serde(skip)]
    pub sample_min_ms: f64,
    /// The `work_mem` that the guard may give a winner, if that is more than the session has.
    #[serde(skip)]
    pub granted_work_mem_kib: Option<u32>,
    /// It is absent if the session has a `work_mem` of its own, which the server's would not change.
    #[serde(skip)]
    pub work_mem_bytes: Option<f64>,
    #[serde(skip)]
    pub shared_buffers_bytes: f64,
    #[serde(skip)]
    pub max_connections: f64,
    pub parameters: BTreeMap<String, Parameter>,
    pub cost_units: BTreeMap<String, f64>,
    /// The cost units as they were measured, in tuples' time.
    #[serde(skip)]
    pub units: Units,
    /// The reason that no calibrated plan can be made, with its fix.
    pub no_calibration: Option<String>,
    /// The reason that no plan can use measured units.
    pub no_units: Option<String>,
    /// The reason that the guard's candidates cannot be planned.
    #[serde(skip)]
    pub no_search: Option<String>,
}

impl Server {
    /// Reading the views also loads the library where it is not preloaded.
    pub fn ask(client: &mut Client, above_cost: Option<f64>) -> Result<Self> {
        let row = client.query_one(
            "SELECT current_setting('server_version'), current_database()::text,
                    EXISTS (SELECT FROM pg_extension WHERE extname = 'cvmtune'), current_setting('log_line_prefix'),
                    (SELECT setting::float8 * 1024 FROM pg_settings WHERE name = 'work_mem' AND source IN ('default', 'configuration file')),
                    pg_size_bytes(current_setting('shared_buffers'))::float8, current_setting('max_connections')::float8",
            &[],
        )?;
        let mut server = Self {
            version: row.try_get(0)?,
            database: row.try_get(1)?,
            work_mem_bytes: row.try_get(4)?,
            shared_buffers_bytes: row.try_get(5)?,
            max_connections: row.try_get(6)?,
            log_line_prefix: row.try_get(3)?,
            sample_min_ms: DEFAULT_SAMPLE_MIN_MS,
            ..Self::default()
        };
        server.no_calibration = if row.try_get(2)? {
            (server.read_extension(client, above_cost)).unwrap_or_else(|error| {
                Some(format!(
                    "the extension does not answer ({error:#}); run cvmtune doctor"
                ))
            })
        } else {
            Some(
                "this database lacks the extension; install it, and run CREATE EXTENSION cvmtune"
                    .into(),
            )
        };
        server.no_units = server.no_calibration.clone().or(server.no_units);
        server.no_search = server.no_calibration.clone().or(server.no_search);
        Ok(server)
    }

    fn read_extension(
        &mut self,
        client: &mut Client,
        above_cost: Option<f64>,
    ) -> Result<Option<String>> {
        for row in client.query("SELECT name, value, source FROM cvmtune.parameters", &[])? {
            let source = serde_json::from_value(row.try_get::<&str>(2)?.into())?;
            self.parameters
                .insert(row.try_get(0)?, Parameter::new(row.try_get(1)?, source));
        }
        for row in client.query("SELECT name, value FROM cvmtune.cost_units", &[])? {
            self.cost_units.insert(row.try_get(0)?, row.try_get(1)?);
        }
        let tuple_cost: f64 = (client
            .query_one("SELECT current_setting('cpu_tuple_cost')::float8", &[])?)
        .try_get(0)?;
        for setting in Setting::ALL {
            let value = self.cost_units.get(setting.as_str());
            self.units[setting] = value.map(|value| value / setting.anchored(1.0, tuple_cost));
        }
        let costs: Vec<_> = Setting::ALL
            .map(Setting::as_str)
            .into_iter()
            .chain(["cpu_tuple_cost"])
            .collect();
        let row = client.query_one(
            "SELECT current_setting('cvmtune.enabled')::bool, current_setting('cvmtune.above_cost')::float8,
                    (SELECT setting::int FROM pg_settings WHERE name = 'cvmtune.max_work_mem'
                     AND pg_size_bytes(current_setting('cvmtune.max_work_mem', true)) > pg_size_bytes(current_setting('work_mem'))),
                    (SELECT min(name) FROM pg_settings WHERE name = ANY ($1)
                     AND source IN ('global', 'database', 'user', 'database user', 'client')),
                    (SELECT source <> 'default' FROM pg_settings WHERE name = 'cvmtune.above_cost'),
                    (SELECT setting::float8 FROM pg_settings WHERE name = 'cvmtune.sample_min_time')",
            &[&costs],
        )?;
        self.is_above_cost_set = above_cost.is_some() || row.try_get(4)?;
        self.granted_work_mem_kib = row.try_get::<Option<i32>>(2)?.map(i32::unsigned_abs);
        // This setting came in the same release as `cvmtune.disable`, which the search needs.
        match row.try_get(5)? {
            Some(ms) => self.sample_min_ms = ms,
            None => self.no_search = Some(OLDER_EXTENSION.into()),
        }
        let above_cost = above_cost.unwrap_or(row.try_get(1)?);
        self.above_cost = Some(above_cost);
        self.no_units = if self.cost_units.is_empty() {
            Some("no cost units are published; run cvmtune settings measure, with the daemon running".into())
        } else {
            (row.try_get::<Option<&str>>(3)?).map(|name| format!("{name} is set for this role, database or connection, which keeps the measured units out; reset it"))
        };
        let obstacles = [
            (
                !row.try_get::<bool>(0)?,
                "cvmtune.enabled is off; switch it on, and reload",
            ),
            (
                above_cost < 0.0,
                "cvmtune.above_cost is -1; pass --above-cost",
            ),
            (
                self.prices().is_none(),
                "the extension has no parameters; start the daemon, or run cvmtune doctor",
            ),
        ];
        Ok(obstacles
            .into_iter()
            .find_map(|(applies, obstacle)| applies.then(|| obstacle.into())))
    }

    /// Whether measuring cost units is all that it would take to plan with them.
    pub fn lacks_only_units(&self) -> bool {
        self.no_calibration.is_none() && self.cost_units.is_empty()
    }

    /// Whether the guard would look at a statement with this stock plan.
    pub fn is_guarded(&self, stock: &Plan) -> bool {
        stock.reads_a_table() && !(self.is_above_cost_set && stock.cost < self.above_cost)
    }

    /// The measured units, or none where something keeps them out of a plan.
    pub fn usable_units(&self) -> Units {
        match self.no_units {
            None => self.units,
            Some(_) => Units::default(),
        }
    }

    pub fn prices(&self) -> Option<Prices> {
        let value = |name: Name| Some(self.parameters.get(name.as_str())?.value);
        Some(Prices {
            cache_budget_bytes: value(Name::CacheBudgetBytes)?,
            eta_dm: value(Name::EtaDm)?,
            eta_rmp: value(Name::EtaRmp)?,
            alpha_rmp: value(Name::AlphaRmp)?,
            // The extension puts the daemon's table beside whatever four values it is given.
            formula: Formula::Knee,
        })
    }
}
