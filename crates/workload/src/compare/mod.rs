//! Compares two results of one kind, from a plain VM and from a confidential one.

mod answer;
mod calibrations;
mod evaluations;
mod profiles;
pub mod report;
mod result;
mod row;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

pub use self::result::{Comparison, Section};
pub use self::row::{Row, Side};
use super::evaluate::Evaluation;
use super::profile::WorkloadProfile;
use cvmtune_calibrate::Profile;
use cvmtune_files::input;

const LIMIT_BYTES: u64 = 256 << 20;
const WRITERS: &str =
    "`cvmtune profile -o`, `cvmtune calibrate --json` or `cvmtune evaluate --json`";

enum Document {
    Profile(Box<WorkloadProfile>),
    Calibration(Box<Profile>),
    Evaluation(Box<Evaluation>),
}

impl Document {
    fn read(path: &Path) -> Result<Self> {
        let json = input::read_text(path, LIMIT_BYTES)?;
        Self::parse(&json).with_context(|| format!("cannot use {}", path.display()))
    }

    fn parse(json: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            kind: Option<String>,
            version: Option<u64>,
            dram_latency_ns: Option<serde::de::IgnoredAny>,
        }
        let head: Head = serde_json::from_str(json)
            .with_context(|| format!("it is not the JSON of {WRITERS}"))?;
        let check_version = |known| match head.version {
            Some(found) if found == known => Ok(()),
            Some(found) => bail!(
                "it has version {found} and this cvmtune reads version {known}; upgrade cvmtune"
            ),
            None => bail!("it has no version; add \"version\": {known}"),
        };
        Ok(match head.kind.as_deref() {
            Some(WorkloadProfile::KIND) => {
                check_version(WorkloadProfile::VERSION)?;
                let profile = serde_json::from_str(json).context("the profile is damaged")?;
                profiles::check(&profile)?;
                Self::Profile(Box::new(profile))
            }
            Some(Evaluation::KIND) => {
                check_version(Evaluation::VERSION)?;
                Self::Evaluation(serde_json::from_str(json).context("the evaluation is damaged")?)
            }
            None if head.dram_latency_ns.is_some() => {
                Self::Calibration(Box::new(Profile::parse(json)?))
            }
            _ => bail!("it is not from {WRITERS}"),
        })
    }

    fn writer(&self) -> &'static str {
        match self {
            Self::Profile(_) => "profile",
            Self::Calibration(_) => "calibrate",
            Self::Evaluation(_) => "evaluate",
        }
    }
}

pub fn compare(plain_path: &Path, confidential_path: &Path) -> Result<Comparison> {
    let (plain, confidential) = (
        Document::read(plain_path)?,
        Document::read(confidential_path)?,
    );
    let mut comparison = match (&plain, &confidential) {
        (Document::Profile(a), Document::Profile(b)) => profiles::compare([a, b]),
        (Document::Calibration(a), Document::Calibration(b)) => calibrations::compare([a, b]),
        (Document::Evaluation(a), Document::Evaluation(b)) => evaluations::compare([a, b]),
        (a, b) => bail!(
            "{} is from `cvmtune {}` and {} from `cvmtune {}`; give two of one kind",
            plain_path.display(),
            a.writer(),
            confidential_path.display(),
            b.writer()
        ),
    };
    ensure!(
        !comparison.sections.is_empty(),
        "the two files have no figure to compare; were they made from the same queries?"
    );
    for (described, path) in [
        (&mut comparison.plain, plain_path),
        (&mut comparison.confidential, confidential_path),
    ] {
        *described = format!("{}: {described}", path.display());
    }
    Ok(comparison)
}
