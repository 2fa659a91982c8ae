//! The things that a plan can be made without.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
pub enum Feature {
    Nestloop,
    Hashjoin,
    Mergejoin,
    Seqscan,
    Indexscan,
    Bitmapscan,
    Sort,
    Hashagg,
    Material,
    Memoize,
    Workers,
    Jit,
    GenericPlan,
    /// Running a correlated subquery again for values that it has had.
    SubplanReruns,
    CollapseLimits,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Serialize, serde::Deserialize),
    serde(from = "Vec<Feature>", into = "Vec<Feature>")
)]
pub struct Disabled(u16);

impl Feature {
    /// What the collapse limits are raised to.
    pub const RAISED_COLLAPSE_LIMIT: i32 = 16;

    pub const ALL: [Self; 15] = [
        Self::Nestloop,
        Self::Hashjoin,
        Self::Mergejoin,
        Self::Seqscan,
        Self::Indexscan,
        Self::Bitmapscan,
        Self::Sort,
        Self::Hashagg,
        Self::Material,
        Self::Memoize,
        Self::Workers,
        Self::Jit,
        Self::GenericPlan,
        Self::SubplanReruns,
        Self::CollapseLimits,
    ];

    /// Its word in `cvmtune.disable`, which is the one after `enable_` where PostgreSQL has that.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Nestloop => "nestloop",
            Self::Hashjoin => "hashjoin",
            Self::Mergejoin => "mergejoin",
            Self::Seqscan => "seqscan",
            Self::Indexscan => "indexscan",
            Self::Bitmapscan => "bitmapscan",
            Self::Sort => "sort",
            Self::Hashagg => "hashagg",
            Self::Material => "material",
            Self::Memoize => "memoize",
            Self::Workers => "workers",
            Self::Jit => "jit",
            Self::GenericPlan => "generic_plan",
            Self::SubplanReruns => "subplan_reruns",
            Self::CollapseLimits => "collapse_limits",
        }
    }

    /// The settings with which a session would do without it, with commas between them. PostgreSQL
    /// has none that caches a subquery.
    pub const fn setting(self) -> &'static str {
        match self {
            Self::Nestloop => "enable_nestloop = off",
            Self::Hashjoin => "enable_hashjoin = off",
            Self::Mergejoin => "enable_mergejoin = off",
            Self::Seqscan => "enable_seqscan = off",
            Self::Indexscan => "enable_indexscan = off",
            Self::Bitmapscan => "enable_bitmapscan = off",
            Self::Sort => "enable_sort = off",
            Self::Hashagg => "enable_hashagg = off",
            Self::Material => "enable_material = off",
            Self::Memoize => "enable_memoize = off",
            Self::Workers => "max_parallel_workers_per_gather = 0",
            Self::Jit => "jit = off",
            Self::GenericPlan => "plan_cache_mode = force_custom_plan",
            Self::SubplanReruns => "cached subqueries",
            Self::CollapseLimits => "join_collapse_limit = 16, from_collapse_limit = 16",
        }
    }
}

impl Disabled {
    /// Reads `cvmtune.disable`. The plan cache chooses a generic plan, so that is not one of its words.
    pub fn parse(list: &str) -> Option<Self> {
        let words = list.split(',').map(str::trim).filter(|it| !it.is_empty());
        let feature = |word: &str| {
            let mut known = (Feature::ALL.into_iter()).filter(|&it| it != Feature::GenericPlan);
            known.find(|it| it.as_str().eq_ignore_ascii_case(word))
        };
        words
            .filter(|it| !it.eq_ignore_ascii_case("none"))
            .map(feature)
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, feature: Feature) -> bool {
        self.0 >> feature as u16 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Feature> {
        (Feature::ALL.into_iter()).filter(move |&feature| self.contains(feature))
    }
}

impl FromIterator<Feature> for Disabled {
    fn from_iter<T: IntoIterator<Item = Feature>>(features: T) -> Self {
        Self((features.into_iter()).fold(0, |bits, feature| bits | 1 << feature as u16))
    }
}

impl From<Vec<Feature>> for Disabled {
    fn from(features: Vec<Feature>) -> Self {
        features.into_iter().collect()
    }
}

impl From<Disabled> for Vec<Feature> {
    fn from(disabled: Disabled) -> Self {
        disabled.iter().collect()
    }
}
