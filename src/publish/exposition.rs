//! Builds a scrape from plain values. A value that is absent or not finite has no series.

use prometheus::TextEncoder;
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

#[derive(Default)]
pub struct Exposition {
    families: Vec<MetricFamily>,
}

pub struct Family<'a>(&'a mut MetricFamily);

impl Exposition {
    /// A name that ends in `_total` is a counter, and any other a gauge.
    pub fn family(&mut self, name: &str, help: &str) -> Family<'_> {
        let mut family = MetricFamily::default();
        family.set_name(format!("cvmtune_{name}"));
        family.set_help(help.to_owned());
        family.set_field_type(if name.ends_with("_total") {
            MetricType::COUNTER
        } else {
            MetricType::GAUGE
        });
        Family(self.families.push_mut(family))
    }

    pub fn single(&mut self, name: &str, help: &str, value: impl Into<Option<f64>>) {
        self.family(name, help).series(&[], value);
    }

    pub fn encode(mut self) -> prometheus::Result<String> {
        self.families
            .retain(|family| !family.get_metric().is_empty());
        TextEncoder::new().encode_to_string(&self.families)
    }
}

impl Family<'_> {
    pub fn series(&mut self, labels: &[(&str, &str)], value: impl Into<Option<f64>>) -> &mut Self {
        let Some(value) = value.into().filter(|value| value.is_finite()) else {
            return self;
        };
        let pair = |&(name, value): &(&str, &str)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.to_owned());
            pair.set_value(value.to_owned());
            pair
        };
        let mut metric = Metric::default();
        metric.set_label(labels.iter().map(pair).collect());
        if self.0.get_field_type() == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.0.mut_metric().push(metric);
        self
    }
}
