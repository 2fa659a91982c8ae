//! Restricts the planner to one join method at a time.

use cvmtune_model::{JoinMethod, PlanConfig, PlannerSettings};

use crate::runner::Planner;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Join {
    Hash,
    Nestloop,
    Merge,
}

impl Join {
    const ALL: [Self; 3] = [Self::Hash, Self::Nestloop, Self::Merge];

    pub fn label(self) -> &'static str {
        match self {
            Self::Hash => "hash",
            Self::Nestloop => "nestloop",
            Self::Merge => "merge",
        }
    }

    pub(super) fn alone(self) -> Planner {
        Planner::Fixed(PlanConfig::with_settings(PlannerSettings {
            only_join: Some(match self {
                Self::Hash => JoinMethod::Hashjoin,
                Self::Nestloop => JoinMethod::Nestloop,
                Self::Merge => JoinMethod::Mergejoin,
            }),
            // A method that is off and still used costs so much that JIT would start, and be timed.
            jit: Some(false),
            ..PlannerSettings::default()
        }))
    }

    /// Lists the join methods in the text of a plan.
    pub(super) fn in_plan(plan: &str) -> Vec<Self> {
        let method = |line: &str| {
            let node = line
                .trim_start_matches([' ', '-', '>'])
                .trim_start_matches("Parallel ");
            match node.split_once(' ')? {
                ("Hash", rest) if rest.ends_with("Join") => Some(Self::Hash),
                ("Merge", rest) if rest.ends_with("Join") => Some(Self::Merge),
                ("Nested", rest) if rest.starts_with("Loop") => Some(Self::Nestloop),
                _ => None,
            }
        };
        let used: Vec<_> = plan.lines().filter_map(method).collect();
        Self::ALL
            .into_iter()
            .filter(|join| used.contains(join))
            .collect()
    }
}
