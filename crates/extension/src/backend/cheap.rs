//! Remembers this backend's cheap statements, so that planning one again needs no copy of it.

use std::hash::Hasher;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

const SLOTS: usize = 2048;
const TRUSTED_AFTER: u32 = 8;

/// One statement's history. It uses atomics as a static is cheaper to reach than a thread-local.
struct Slot {
    key: AtomicU64,
    plannings: AtomicU32,
    highest_cost: AtomicU32,
}

static SEEN: [Slot; SLOTS] = [const {
    Slot {
        key: AtomicU64::new(0),
        plannings: AtomicU32::new(0),
        highest_cost: AtomicU32::new(0),
    }
}; SLOTS];

/// A hash of a statement without its constants. A collision at worst keeps a stock plan.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    /// Custom and generic plans get different keys, as a generic plan may cost far more.
    pub fn of(text: &[u8], is_custom: bool) -> Self {
        let mut hasher = rustc_hash::FxHasher::with_seed(is_custom.into());
        let mut rest = text;
        while let Some(start) = rest
            .iter()
            .position(|&byte| byte == b'\'' || byte.is_ascii_digit())
        {
            let (before, from) = rest.split_at(start);
            let is_quote = from.starts_with(b"'");
            let is_end = |byte: &u8| {
                if is_quote {
                    *byte == b'\''
                } else {
                    !byte.is_ascii_digit()
                }
            };
            let length = from
                .iter()
                .skip(1)
                .position(is_end)
                .map_or(from.len(), |at| at + 1 + usize::from(is_quote));
            let is_in_name = !is_quote
                && before
                    .last()
                    .is_some_and(|&byte| byte.is_ascii_alphabetic() || byte == b'_');
            let (kept, _) = rest.split_at(if is_in_name { start + length } else { start });
            hasher.write(kept);
            rest = from.split_at(length).1;
        }
        hasher.write(rest);
        Self(hasher.finish())
    }

    pub fn has_always_cost_under(self, cost: f64) -> bool {
        let slot = self.slot();
        slot.key.load(Relaxed) == self.0
            && slot.plannings.load(Relaxed) >= TRUSTED_AFTER
            && f64::from(f32::from_bits(slot.highest_cost.load(Relaxed))) < cost
    }

    pub fn note(self, cost: f64) {
        let slot = self.slot();
        let (plannings, highest_cost) = if slot.key.load(Relaxed) == self.0 {
            (
                slot.plannings.load(Relaxed),
                f32::from_bits(slot.highest_cost.load(Relaxed)),
            )
        } else {
            (0, 0.0)
        };
        slot.key.store(self.0, Relaxed);
        slot.plannings.store(plannings.saturating_add(1), Relaxed);
        slot.highest_cost
            .store(highest_cost.max(cost as f32).to_bits(), Relaxed);
    }

    fn slot(self) -> &'static Slot {
        &SEEN[self.0 as usize % SLOTS]
    }
}
