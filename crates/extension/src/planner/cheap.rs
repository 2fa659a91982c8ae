//! This backend's memory of cheap statements, so that a repeat is not copied.

use std::cell::RefCell;
use std::hash::Hasher;

const SLOTS: usize = 2048;
/// Past the five custom plans after which a prepared statement gets its generic one.
const TRUSTED_AFTER: u32 = 8;

#[derive(Clone, Copy, Default)]
struct Slot {
    key: u64,
    plannings: u32,
    highest_cost: f32,
}

thread_local! {
    static SEEN: RefCell<Vec<Slot>> = RefCell::new(vec![Slot::default(); SLOTS]);
}

/// A statement, whatever its constants. Two that share a key cost at most one stock plan.
#[derive(Clone, Copy)]
pub struct Key(u64);

impl Key {
    pub fn of(text: &[u8]) -> Self {
        let mut hasher = rustc_hash::FxHasher::default();
        let (mut is_in_quotes, mut is_in_name) = (false, false);
        for &byte in text {
            is_in_quotes ^= byte == b'\'';
            is_in_name =
                byte.is_ascii_alphabetic() || byte == b'_' || is_in_name && byte.is_ascii_digit();
            if !is_in_quotes && (is_in_name || !byte.is_ascii_digit()) {
                hasher.write_u8(byte);
            }
        }
        Self(hasher.finish())
    }

    pub fn has_always_cost_under(self, cost: f64) -> bool {
        self.with_slot(|slot| {
            slot.plannings >= TRUSTED_AFTER && f64::from(slot.highest_cost) < cost
        })
    }

    pub fn note(self, cost: f64) {
        self.with_slot(|slot| {
            slot.plannings = slot.plannings.saturating_add(1);
            slot.highest_cost = slot.highest_cost.max(cost as f32);
        });
    }

    fn with_slot<T>(self, use_it: impl FnOnce(&mut Slot) -> T) -> T {
        SEEN.with_borrow_mut(|slots| {
            let slot = &mut slots[self.0 as usize % SLOTS];
            if slot.key != self.0 {
                *slot = Slot {
                    key: self.0,
                    ..Slot::default()
                };
            }
            use_it(slot)
        })
    }
}
