//! A segment is refused, or holds values in range that survive being written again.
#![no_main]

use crc::{CRC_64_XZ, Crc};
use cvmtune_segment::Snapshot;

static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    check(bytes);
    // No mutation would pass the checksum.
    if let (Some(head), Some(body)) = (bytes.get(..16), bytes.get(24..)) {
        let sum = CRC.checksum(&[head, body].concat());
        check(&[head, &sum.to_le_bytes(), body].concat());
    }
});

fn check(bytes: &[u8]) {
    if let Ok(snapshot) = Snapshot::decode(bytes) {
        snapshot.contents.parameters.check().unwrap();
        assert_eq!(Snapshot::decode(&snapshot.encode()), Ok(snapshot));
        snapshot.heartbeat_age();
    }
}
