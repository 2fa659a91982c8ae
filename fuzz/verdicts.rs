//! A verdict file is refused, or fills a table that can be saved and read again.
#![no_main]

use std::sync::atomic::AtomicU32;

use cvmtune_model::guard::{Archive, Band, Common, Table, WAYS};

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let Ok(bands) = Archive::parse(json).and_then(|archive| archive.bands(15)) else {
        return;
    };
    let mut table = Table {
        marks: &[const { AtomicU32::new(0) }; WAYS],
        slots: &mut [None; WAYS],
        common: &mut Common::default(),
        changes: Vec::new(),
    };
    for band in bands {
        table.insert(band, 1 << 50);
    }
    let records = table.slots.iter().flatten().filter_map(Band::record);
    let saved = Archive::new(15, "1".into(), records.collect());
    let read = Archive::parse(&serde_json::to_vec(&saved).unwrap()).unwrap();
    assert_eq!(read, saved);
    read.bands(15).unwrap();
});
