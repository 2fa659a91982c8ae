//! Defines the result of a comparison, and its JSON. A ratio is the second file over the first.
//!
//! The JSON calls the two files plain and confidential, whatever they are.

use serde::Serialize;

use super::answer::Answer;
use super::row::Row;
use cvmtune_model::statistics::median;
use cvmtune_telemetry::platform::{Hardware, Technology};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Comparison {
    pub kind: &'static str,
    pub version: u64,
    pub plain: String,
    pub confidential: String,
    /// What the two are called in text: plain and confidential only if they are known to be.
    pub sides: [&'static str; 2],
    pub answer: Answer,
    /// How many of the sections, from the first, a terminal shows unless asked for all.
    #[serde(skip)]
    pub main_sections: usize,
    pub sections: Vec<Section>,
    /// How the ratio of times varies over the phases or queries.
    pub time_ratios: Option<TimeRatios>,
    pub notes: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TimeRatios {
    pub median: f64,
    pub worst: f64,
    pub worst_in: String,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Section {
    pub name: String,
    pub rows: Vec<Row>,
    /// The plain VM's timeline comes first, and the confidential VM's second.
    #[serde(skip)]
    pub bounced_bytes_each_second: [Option<Vec<u64>>; 2],
}

impl Section {
    pub(super) fn new(name: &str, rows: impl IntoIterator<Item = Option<Row>>) -> Self {
        Self {
            name: name.into(),
            rows: rows.into_iter().flatten().collect(),
            ..Self::default()
        }
    }
}

impl TimeRatios {
    /// Summarises the row `measure` of each of `parts`, if there are several parts.
    pub(super) fn of(parts: &[Section], measure: &str) -> Option<Self> {
        let ratio = |part: &Section| {
            Some((
                part.name.clone(),
                part.rows.iter().find(|row| row.measure == measure)?.ratio?,
            ))
        };
        let ratios: Vec<_> = parts.iter().filter_map(ratio).collect();
        let median = median(ratios.iter().map(|(_, ratio)| *ratio)).filter(|_| ratios.len() > 1)?;
        let (worst_in, worst) = ratios.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
        Some(Self {
            median,
            worst,
            worst_in,
        })
    }
}

impl Comparison {
    pub(super) fn new([plain, confidential]: [String; 2], mut sections: Vec<Section>) -> Self {
        sections.retain(|section| !section.rows.is_empty());
        Self {
            kind: "comparison",
            version: 1,
            plain,
            confidential,
            sides: ["first", "second"],
            answer: Answer::default(),
            main_sections: 1,
            sections,
            time_ratios: None,
            notes: Vec::new(),
        }
    }

    pub(super) fn row(&self, section: &str, measure: &str) -> Option<Row> {
        let section = self.sections.iter().find(|it| it.name == section)?;
        section
            .rows
            .iter()
            .find(|row| row.measure == measure)
            .cloned()
    }

    /// Names the sides, and adds a note when the ratios measure something other than confidentiality.
    pub(super) fn note_machines(
        &mut self,
        technologies: [Option<Technology>; 2],
        hardware: [Option<&Hardware>; 2],
    ) {
        let note = match technologies.map(|technology| technology.map(Technology::is_confidential))
        {
            [Some(true), Some(false)] => {
                Some("The first file is the confidential one: are they swapped?")
            }
            [Some(false), Some(false)] => Some("Neither file is from a confidential VM."),
            [Some(true), Some(true)] => Some("Both files are from confidential VMs."),
            [Some(false), Some(true)] => {
                self.sides = ["plain", "confidential"];
                None
            }
            _ => None,
        };
        self.notes.extend(note.map(Into::into));
        if let [Some(a), Some(b)] = hardware
            && (&a.cpu_model, a.cpu_count) != (&b.cpu_model, b.cpu_count)
        {
            self.notes.push(
                "The machines differ in their CPU or its count, and the ratios include that."
                    .into(),
            );
        }
    }
}
