//! Follows the stored cost units, and starts the settings jobs.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use jiff::{Timestamp, ZonedDateTime};
use tracing::info;

use super::Cluster;
use crate::daemon::schedule::{Decision, Schedule};
use crate::daemon::settings_job::{Done, SettingsJob};
use cvmtune_advisor::health::{Health, Link};
use cvmtune_client::settings::proved::Proved;
use cvmtune_client::units::Measurement;
use cvmtune_files::stored::Watch;
use cvmtune_model::Setting;
use cvmtune_telemetry::sample::Pressure;

const SETTINGS_JOB_PERIOD: Duration = Duration::from_secs(300);
const RETRY_AFTER: Duration = Duration::from_secs(15);
/// A failed or noisy measurement is followed by this pause, doubled each time, to spare the server.
const MEASURING_PAUSE: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct UnitsState {
    pub measurement: Option<Measurement>,
    pub setting_changes: BTreeMap<Setting, u64>,
    pub left_alone: BTreeSet<Setting>,
    pub proved: Proved,
    file: Watch,
    proved_file: Watch,
    next_settings_job: Option<Instant>,
    last_measuring: Option<Instant>,
    failed_measurings: u32,
    /// When the settings job under way began, if it measures.
    measuring_since: Option<Instant>,
}

impl UnitsState {
    /// A new config may be the fix for the last failure.
    pub fn retry_now(&mut self) {
        (self.next_settings_job, self.last_measuring) = (None, None);
    }
}

impl Cluster {
    /// A file that cannot be read leaves the last units in force, and a deleted one none.
    pub(super) fn follow_stored_units(&mut self) {
        if self
            .units
            .file
            .has_changed(&Measurement::path(&self.state_dir))
        {
            let loaded = Measurement::load(&self.state_dir);
            self.note_task(
                Link::UNITS,
                Health::of_outcome(
                    &loaded,
                    "move the file away, and run `cvmtune settings measure`",
                ),
            );
            if let Ok(measurement) = loaded {
                info!(
                    cluster = self.name.named(),
                    "the stored cost units have changed"
                );
                self.units.measurement = measurement;
            }
        }
        if self
            .units
            .proved_file
            .has_changed(&Proved::path(&self.state_dir))
        {
            // The feed and `settings show` report a fault in it.
            self.units.proved = Proved::load(&self.state_dir).unwrap_or_default();
        }
        let units = self.units.measurement.as_ref();
        self.policy.measured_cost_unit_ns = units.and_then(Measurement::trusted_cost_unit_ns);
        self.policy.pages_include_storage = units.is_some_and(Measurement::includes_storage);
        self.policy.read_times = units.and_then(Measurement::read_times);
        self.policy.fit = units.and_then(Measurement::fit).cloned();
    }

    pub fn due_settings_job(&mut self, stalls: Option<&Pressure>) -> Option<SettingsJob> {
        let dsn = self.config.chosen().dsn.clone()?;
        let now = Instant::now();
        if self.units.next_settings_job.is_some_and(|next| now < next) {
            return None;
        }
        self.units.next_settings_job = Some(now + SETTINGS_JOB_PERIOD);
        let measures = self.is_measuring_due(now, stalls);
        self.units.measuring_since = measures.then_some(now);
        (measures || self.config.is_feeding()).then(|| SettingsJob {
            dsn,
            primary_dsn: self.config.chosen().primary_dsn.clone(),
            scratch_dir: self.config.chosen().scratch_dir.clone(),
            state_dir: self.state_dir.clone(),
            measures,
            fits_prices: self.config.settings.fit_prices,
            feeds: self.config.is_feeding(),
            patroni: self.config.chosen().patroni.clone(),
        })
    }

    fn is_measuring_due(&self, now: Instant, stalls: Option<&Pressure>) -> bool {
        let units = self.units.measurement.as_ref();
        let wants_a_fit =
            |units: &Measurement| self.config.settings.fit_prices && units.is_outdated();
        let whole = units.filter(|units| units.is_whole() && !wants_a_fit(units));
        let age = whole.map(|units| {
            Timestamp::now()
                .duration_since(units.measured_at)
                .unsigned_abs()
        });
        // The probes' window and pressure limits also apply to measuring cost units.
        let moment = Schedule::new(now, None).decide(
            &self.config.probes,
            now,
            || ZonedDateTime::now().time(),
            stalls,
            true,
        );
        age.is_none_or(|age| age >= self.config.settings.measure_interval)
            && self.units.last_measuring.is_none_or(|last| {
                now - last
                    >= MEASURING_PAUSE
                        * (1 << self.units.failed_measurings.saturating_sub(1).min(7))
            })
            && moment == Decision::Sweep
    }

    /// With the server away, the last units stay in force.
    pub fn take_settings_job(&mut self, done: Result<Done>) {
        let measured = done.as_ref().ok().and_then(|done| done.measured.as_ref());
        // A measurement that failed late has loaded the server too.
        if (self.units.measuring_since)
            .is_some_and(|since| measured.is_some() || since.elapsed() > RETRY_AFTER)
        {
            self.units.last_measuring = Some(Instant::now());
            self.units.failed_measurings = if measured.is_some_and(Result::is_ok) {
                0
            } else {
                self.units.failed_measurings.saturating_add(1)
            };
        }
        // A reload has taken the connection away meanwhile.
        if self.config.chosen().dsn.is_none() {
            return;
        }
        let Ok(Done { measured, fed }) = done else {
            self.units.next_settings_job = Some(Instant::now() + RETRY_AFTER);
            let fix = &format!(
                "check PostgreSQL and {}.dsn; the daemon tries again by itself",
                self.name.section()
            );
            let measures = self.units.measuring_since.is_some();
            for (task, was_due) in [
                (Link::MEASURE, measures),
                (Link::FEED, self.config.is_feeding()),
            ] {
                if was_due {
                    self.note_task(task, Health::of_outcome(&done, fix));
                }
            }
            return;
        };
        if let Some(measured) = measured {
            let fix = "the daemon tries again in an hour or more, and at once on a reload";
            self.note_task(
                Link::MEASURE,
                Health::of_outcome(&measured.map_err(|cause| anyhow!(cause)), fix),
            );
        }
        let Some(fed) = fed.map(|fed| fed.map_err(|cause| anyhow!(cause))) else {
            return;
        };
        if self.config.is_feeding() {
            let fix = "fix that, or switch the feed off in the config";
            let health = match fed.as_ref().ok().and_then(|fed| fed.refusal.clone()) {
                Some(refusal) => Health::of_outcome::<()>(&Err(anyhow!(refusal)), fix),
                None => Health::of_outcome(&fed, fix),
            };
            self.note_task(Link::FEED, health);
        }
        let Ok(fed) = fed else { return };
        if fed.is_waiting {
            self.units.next_settings_job = Some(Instant::now() + RETRY_AFTER);
        }
        let news = fed.news.unwrap_or_default();
        if fed.changes.is_empty() && !news.is_empty() {
            info!(cluster = self.name.named(), "{news}");
        }
        for change in &fed.changes {
            info!(
                cluster = self.name.named(),
                "{}, from {}, as {news}",
                change.statement(),
                change.from.as_deref().unwrap_or_default()
            );
            *self
                .units
                .setting_changes
                .entry(change.setting)
                .or_default() += 1;
        }
        for setting in fed.left_alone.difference(&self.units.left_alone) {
            info!(
                cluster = self.name.named(),
                "someone else has set {}, so the feed leaves it alone",
                setting.as_str()
            );
        }
        self.units.left_alone = fed.left_alone;
    }
}
