//! Totals by device, with a bound on how many names there can be.

use std::collections::BTreeMap;

use super::bounce_totals::Loss;
use crate::sample::DeviceBounces;
use crate::sample::device_name::{MAX_NAME_BYTES, safe_name};

const MAX_DEVICES: usize = 64;
/// The name for devices past the limit, and for losses before any sample was read.
const OTHER: &str = "other";

/// The names seen so far. A device's slot is its place here; slot `MAX_DEVICES` is `OTHER`.
#[derive(Default)]
pub struct Names(Vec<Vec<u8>>);

impl Names {
    pub fn slot(&mut self, name: &[u8]) -> usize {
        let name = name.get(..MAX_NAME_BYTES).unwrap_or(name);
        if let Some(slot) = self.0.iter().position(|known| known == name) {
            return slot;
        }
        let slot = self.0.len();
        if slot < MAX_DEVICES {
            self.0.push(name.to_vec());
        }
        slot
    }

    fn label(&self, slot: usize) -> String {
        self.0
            .get(slot)
            .map_or_else(|| OTHER.into(), |name| safe_name(name))
    }
}

/// One ring's samples, by slot.
#[derive(Default)]
pub struct Traffic {
    current: Vec<Sampled>,
    /// The samples of the last interval that had any, as a loss can show in one that has none.
    latest: Vec<Sampled>,
}

#[derive(Clone, Copy, Default)]
struct Sampled {
    mappings: u64,
    bytes: u64,
}

impl Traffic {
    pub fn record(&mut self, slot: usize, bytes: u64) {
        if self.current.len() <= slot {
            self.current.resize(slot + 1, Sampled::default());
        }
        let device = &mut self.current[slot];
        device.mappings += 1;
        device.bytes = device.bytes.saturating_add(bytes);
    }

    pub fn sampled_bytes(&self) -> u64 {
        self.current
            .iter()
            .map(|device| device.bytes)
            .fold(0, u64::saturating_add)
    }

    /// Ends an interval: adds its samples to `devices`, and shares `loss` out in their proportions.
    pub fn report(
        &mut self,
        loss: Loss,
        names: &Names,
        devices: &mut BTreeMap<String, DeviceBounces>,
    ) {
        let mut add = |slot, mappings: u64, bytes: u64, estimated_bytes: u64| {
            if mappings > 0 || bytes > 0 {
                let sum = devices.entry(names.label(slot)).or_default();
                sum.mappings = sum.mappings.saturating_add(mappings);
                sum.bytes = sum.bytes.saturating_add(bytes);
                sum.estimated_bytes = sum.estimated_bytes.saturating_add(estimated_bytes);
            }
        };
        for (slot, device) in self.current.iter().enumerate() {
            add(slot, device.mappings, device.bytes, 0);
        }
        if !self.current.is_empty() {
            self.latest = std::mem::take(&mut self.current);
        }
        if loss == Loss::default() {
            return;
        }
        for (slot, mappings) in shares(
            loss.events,
            self.latest.iter().map(|device| device.mappings),
        ) {
            add(slot, mappings, 0, 0);
        }
        for (slot, bytes) in shares(loss.bytes, self.latest.iter().map(|device| device.bytes)) {
            add(slot, 0, bytes, bytes);
        }
    }
}

/// Splits `amount` between slots by weight, to the last unit.
fn shares(mut amount: u64, weights: impl Iterator<Item = u64> + Clone) -> Vec<(usize, u64)> {
    let mut remaining: u128 = weights.clone().map(u128::from).sum();
    if remaining == 0 {
        return vec![(MAX_DEVICES, amount)];
    }
    let weights = weights
        .map(u128::from)
        .enumerate()
        .filter(|&(_, weight)| weight > 0);
    weights
        .map(|(slot, weight)| {
            let share = (u128::from(amount) * weight / remaining) as u64;
            amount -= share;
            remaining -= weight;
            (slot, share)
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loss_is_shared_out_whole_and_marked() {
        let (mut names, mut traffic, mut devices) =
            (Names::default(), Traffic::default(), BTreeMap::new());
        traffic.record(names.slot(b"disk"), 900);
        traffic.record(names.slot(b"net"), 100);
        traffic.report(
            Loss {
                events: 5,
                bytes: 10_001,
            },
            &names,
            &mut devices,
        );
        assert_eq!(
            devices["disk"],
            DeviceBounces {
                bytes: 9_900,
                mappings: 3,
                estimated_bytes: 9_000
            }
        );
        assert_eq!(
            devices["net"],
            DeviceBounces {
                bytes: 1_101,
                mappings: 4,
                estimated_bytes: 1_001
            }
        );

        devices.clear();
        traffic.report(Loss::default(), &names, &mut devices);
        assert!(devices.is_empty());
        traffic.report(
            Loss {
                events: 2,
                bytes: 10,
            },
            &names,
            &mut devices,
        );
        assert_eq!(
            devices["disk"],
            DeviceBounces {
                bytes: 9,
                mappings: 1,
                estimated_bytes: 9
            }
        );
    }

    #[test]
    fn names_are_bounded_and_no_byte_is_dropped() {
        let (mut names, mut traffic, mut devices) =
            (Names::default(), Traffic::default(), BTreeMap::new());
        for number in 0..1000 {
            traffic.record(names.slot(format!("\"{number}").as_bytes()), 1);
        }
        traffic.report(Loss::default(), &names, &mut devices);
        assert_eq!(devices.len(), MAX_DEVICES + 1);
        assert_eq!(devices["_0"].bytes, 1);
        assert_eq!(devices[OTHER].bytes, 1000 - MAX_DEVICES as u64);
    }
}
