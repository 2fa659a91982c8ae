//! Holds the bytes that were bounced in each second. All plots share the same scales.

const MOST_PLOTS: usize = 50;
pub(crate) const LEGEND: &str =
    "Bytes that the whole machine mapped through bounce buffers in each second of the middle run";

pub struct Timeline {
    pub label: &'static str,
    pub colour: usize,
    pub bytes_each_second: Vec<u64>,
}

pub struct Timelines {
    pub(crate) plots: Vec<(String, Vec<Timeline>)>,
    pub(crate) seconds: usize,
    pub(crate) peak_bytes: u64,
}

impl Timelines {
    /// Takes titled plots, unless nothing bounced in any of them.
    pub fn of(plots: impl Iterator<Item = (String, Vec<Timeline>)>) -> Option<Self> {
        let mut plots: Vec<_> = plots.collect();
        let all = || plots.iter().flat_map(|plot| &plot.1);
        all()
            .flat_map(|line| &line.bytes_each_second)
            .find(|&&bytes| bytes > 0)?;
        plots.truncate(MOST_PLOTS);
        let shown = || {
            plots
                .iter()
                .flat_map(|plot| &plot.1)
                .map(|line| &line.bytes_each_second)
        };
        let (seconds, peak_bytes) = (shown().map(Vec::len).max()?, *shown().flatten().max()?);
        Some(Self {
            plots,
            seconds,
            peak_bytes,
        })
    }
}
