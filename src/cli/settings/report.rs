//! A measurement, beside the server's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;

use cvmtune_model::Setting;
use serde::Serialize;

use cvmtune_client::settings::proved::Proved;
use cvmtune_client::settings::{InForce, spelled};
use cvmtune_client::units::Measurement;
use cvmtune_report::Block;
use cvmtune_report::text::{self, number};

#[derive(Serialize)]
pub struct Report {
    settings: BTreeMap<Setting, Row>,
    #[serde(flatten)]
    measurement: Measurement,
    stored_in: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    proved: Option<Proved>,
}

/// Costs, or bytes for the cache.
#[derive(Serialize)]
struct Row {
    current: Option<f64>,
    recommended: Option<f64>,
    interval: Option<[f64; 2]>,
    evidence: String,
}

impl Report {
    pub fn new(
        measurement: Measurement,
        server: Option<&InForce>,
        stored_in: Option<PathBuf>,
    ) -> Self {
        let anchor = server.map_or(measurement.cpu_tuple_cost, |server| server.cpu_tuple_cost);
        let row = |setting: Setting| {
            let estimate = measurement.estimates.get(&setting);
            let anchored = |measured| setting.anchored(measured, anchor);
            Row {
                current: server.and_then(|server| Some(server.settings.get(&setting)?.value)),
                recommended: measurement.units()[setting].map(anchored),
                interval: estimate
                    .map(|estimate| [estimate.measured.low, estimate.measured.high].map(anchored)),
                evidence: estimate.map_or(
                    "the server's memory is not visible from here".into(),
                    |estimate| estimate.evidence.clone(),
                ),
            }
        };
        let settings = Setting::ALL.map(|setting| (setting, row(setting))).into();
        Self {
            settings,
            measurement,
            proved: None,
            stored_in: stored_in.map(|path| path.display().to_string()),
        }
    }

    pub fn with(self, proved: Proved) -> Self {
        Self {
            proved: Some(proved).filter(|it| *it != Proved::default()),
            ..self
        }
    }

    pub fn describe(&self) -> String {
        let sentences = Vec::from_iter(
            self.proved
                .iter()
                .flat_map(Proved::describe)
                .map(Block::Paragraph),
        );
        let opening = (!sentences.is_empty())
            .then(|| text::render(&sentences).trim_end().to_owned() + "\n\n");
        opening.unwrap_or_default() + &self.measured()
    }

    fn measured(&self) -> String {
        let found = &self.measurement;
        let rows = self.settings.iter().map(|(&setting, row)| {
            let show = |value| spelled(setting, value);
            [
                setting.as_str().into(),
                row.current.map_or("-".into(), show),
                row.recommended.map_or("none".into(), show),
                row.interval
                    .filter(|[low, high]| low != high)
                    .map_or("-".into(), |ends| ends.map(show).join(" to ")),
                row.evidence.clone(),
            ]
        });
        let mut lines = vec![
            text::table(
                &["setting", "current", "recommended", "interval", "evidence"],
                rows,
            ),
            format!(
                "\nA tuple takes {} ns, and cpu_tuple_cost was {}: one cost unit is {} ns.\nFrom {} rounds on PostgreSQL {}, at {:.0}.",
                number(found.tuple_ns.median),
                found.cpu_tuple_cost,
                number(found.cost_unit_ns),
                found.rounds,
                found.server_version,
                found.measured_at
            ),
        ];
        lines.extend(
            found
                .imported
                .then(|| "Imported from the primary: a standby cannot make scratch data.".into()),
        );
        lines.extend(
            found
                .cached_only
                .iter()
                .map(|why| format!("Page costs are cached-only, as {why}.")),
        );
        lines.extend((!found.is_whole()).then(|| {
            "An interval is too wide to trust; measure again when the server is quieter.".into()
        }));
        lines.extend(found.is_of_a_loaded_server().then(|| {
            "The fastest runs disagreed, as they do on a busy server, so these units come from typical runs.".into()
        }));
        let prices = super::prices::describe(found, self.stored_in.is_some());
        lines.push(format!("\n{prices}"));
        lines.extend(
            self.stored_in
                .iter()
                .map(|path| format!("Stored in {path}.")),
        );
        lines.join("\n")
    }
}
