//! The last valid copy of a segment, in memory that many processes share without a lock.
//!
//! Each read of the file takes a ticket and is stored, with a checksum, in the next of a few slots.
//! A reader takes the newest slot whose checksum holds. So a process that is stopped or killed in
//! mid-update spoils one slot, and no one ever waits for it.

use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use crate::heartbeat::boot_ns;
use crate::layout::{CRC, LENGTH};
use crate::{Held, Snapshot};

const SLOTS: usize = 4;
/// A fault's text gets at least 248 bytes, and fills the slot's last word.
const FAULT_BYTES: usize = (LENGTH + 248).next_multiple_of(8) - LENGTH;
/// A slot's first word is the checksum of the others: the ticket, the snapshot and the fault.
const WORDS: usize = 1 + (8 + LENGTH + FAULT_BYTES) / 8;

/// The mirror holds only atomics and no pointer, so it can be placed in shared memory.
#[derive(Debug)]
pub struct Mirror {
    read_begun_ns: AtomicU64,
    tickets_taken: AtomicU64,
    newest_stored: AtomicU64,
    slots: [[AtomicU64; WORDS]; SLOTS],
}

impl Default for Mirror {
    fn default() -> Self {
        Self::new()
    }
}

impl Mirror {
    pub const fn new() -> Self {
        Self {
            read_begun_ns: AtomicU64::new(0),
            tickets_taken: AtomicU64::new(0),
            newest_stored: AtomicU64::new(0),
            slots: [const { [const { AtomicU64::new(0) }; WORDS] }; SLOTS],
        }
    }

    /// A number that changes whenever [`Self::load`] has something new. It costs one load.
    pub fn generation(&self) -> u64 {
        self.newest_stored.load(SeqCst)
    }

    /// Whether the latest read is unfinished. Its process may be stuck in the file system.
    pub fn is_reading(&self) -> bool {
        self.tickets_taken.load(SeqCst) != self.generation()
    }

    /// How long until the latest read is `interval` old.
    pub fn due_in(&self, interval: Duration) -> Duration {
        due_in(self.read_begun_ns.load(SeqCst), boot_ns(), interval)
    }

    /// Reads the segment if the latest read is `interval` old. Of many callers, only one does.
    pub fn refresh(&self, path: &Path, interval: Duration) {
        let (begun_ns, now_ns) = (self.read_begun_ns.load(SeqCst), boot_ns());
        if !due_in(begun_ns, now_ns, interval).is_zero()
            || (self.read_begun_ns)
                .compare_exchange(begun_ns, now_ns, SeqCst, SeqCst)
                .is_err()
        {
            return;
        }
        let ticket = self.tickets_taken.fetch_add(1, SeqCst) + 1;
        let held = match crate::read(path) {
            Ok(snapshot) => Held {
                snapshot: Some(snapshot),
                fault: None,
            },
            Err(fault) => Held {
                snapshot: self.load().snapshot,
                fault: Some(fault.to_string()),
            },
        };
        self.store(ticket, &held);
    }

    pub fn load(&self) -> Held {
        let whole = self.slots.iter().filter_map(load_slot);
        let newest = whole.max_by_key(|(ticket, _)| *ticket);
        newest.map(|(_, held)| held).unwrap_or_default()
    }

    fn store(&self, ticket: u64, held: &Held) {
        if ticket < self.generation() {
            return;
        }
        let mut body = ticket.to_le_bytes().to_vec();
        body.extend(held.snapshot.iter().flat_map(Snapshot::encode));
        body.resize(8 + LENGTH, 0);
        // ASCII can be cut anywhere, and is valid in every encoding that a database can have.
        let fault = held.fault.iter().flat_map(|fault| fault.chars());
        body.extend(fault.map(|c| if c.is_ascii() { c as u8 } else { b'?' }));
        body.resize((WORDS - 1) * 8, 0);

        let [checksum, words @ ..] = &self.slots[ticket as usize % SLOTS];
        for (word, bytes) in words.iter().zip(body.as_chunks().0) {
            word.store(u64::from_le_bytes(*bytes), SeqCst);
        }
        checksum.store(CRC.checksum(&body), SeqCst);
        self.newest_stored.fetch_max(ticket, SeqCst);
    }
}

fn due_in(begun_ns: u64, now_ns: u64, interval: Duration) -> Duration {
    match begun_ns {
        0 => Duration::ZERO,
        _ => interval.saturating_sub(Duration::from_nanos(now_ns.saturating_sub(begun_ns))),
    }
}

fn load_slot([checksum, words @ ..]: &[AtomicU64; WORDS]) -> Option<(u64, Held)> {
    let words = words.iter().map(|word| word.load(SeqCst));
    let body: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
    if CRC.checksum(&body) != checksum.load(SeqCst) {
        return None;
    }
    let (ticket, rest) = body.split_first_chunk()?;
    let (snapshot, fault) = rest.split_at_checked(LENGTH)?;
    let fault = str::from_utf8(fault).ok()?.trim_end_matches('\0');
    let held = Held {
        snapshot: Snapshot::decode(snapshot).ok(),
        fault: (!fault.is_empty()).then(|| fault.to_owned()),
    };
    Some((u64::from_le_bytes(*ticket), held))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Writer;
    use crate::layout::tests::sample;

    fn numbered(sequence: u64) -> Held {
        Held {
            snapshot: Some(Snapshot {
                sequence,
                ..sample()
            }),
            fault: Some(sequence.to_string()),
        }
    }

    #[test]
    fn a_read_waits_for_its_interval_and_a_failed_one_keeps_the_copy() {
        let directory = tempfile::TempDir::new().unwrap();
        let path = directory.path().join("parameters");
        let mut writer = Writer::lock(&path).unwrap();
        writer.publish(&sample().contents).unwrap();
        let mirror = Mirror::new();
        assert_eq!(mirror.load(), Held::default());

        mirror.refresh(&path, Duration::MAX);
        std::fs::remove_file(&path).unwrap();
        mirror.refresh(&path, Duration::MAX);
        assert_eq!((mirror.generation(), mirror.load().fault), (1, None));

        for _ in 0..2 * SLOTS {
            mirror.refresh(&path, Duration::ZERO);
        }
        let held = mirror.load();
        assert_eq!(held.snapshot.unwrap().contents, sample().contents);
        assert!(held.fault.unwrap().contains("does not exist"));
        assert!(!mirror.is_reading());
    }

    #[test]
    fn an_update_left_half_done_holds_up_no_one() {
        let mirror = Mirror::new();
        mirror.store(1, &numbered(1));
        mirror.slots[2][1].store(2, SeqCst);
        assert_eq!(mirror.load(), numbered(1));

        mirror.store(6, &numbered(6));
        mirror.store(2, &numbered(2));
        assert_eq!(mirror.load(), numbered(6));
    }

    #[test]
    fn a_reader_never_sees_a_mix_of_two_updates() {
        let mirror = Mirror::new();
        mirror.store(1, &numbered(1));
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| (2..20_000).for_each(|n| mirror.store(n, &numbered(n))));
            while !writer.is_finished() {
                if let held @ Held {
                    snapshot: Some(snapshot),
                    ..
                } = mirror.load()
                {
                    assert_eq!(held, numbered(snapshot.sequence));
                }
            }
        });
        assert_eq!(mirror.load(), numbered(19_999));
    }

    #[test]
    fn a_long_or_foreign_fault_is_cut_to_ascii() {
        let mirror = Mirror::new();
        let fault = Some("é".repeat(1000));
        mirror.store(
            1,
            &Held {
                fault,
                ..numbered(1)
            },
        );
        assert_eq!(mirror.load().fault, Some("?".repeat(FAULT_BYTES)));
    }
}
