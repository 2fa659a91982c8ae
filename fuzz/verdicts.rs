//! A verdict file is refused, or fills a table that can be saved and read again.
#![no_main]

use std::cell::RefCell;

use cvmtune_model::statement::{Archive, Heap, NotesFile, Sizes, Table};

const SIZES: Sizes = Sizes {
    statements: 32,
    verdicts: 32,
};

// A table is never freed, so one serves all inputs.
thread_local!(static TABLE: RefCell<Table> = Table::new(&mut Heap, SIZES).into());

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    let bands = Archive::parse(json).and_then(|archive| archive.bands(15));
    let notes = NotesFile::parse(json).map(|file| file.statements);
    let records = TABLE.with_borrow_mut(|table| {
        table.remove_all(|_| true);
        table.restore(bands.unwrap_or_default(), notes.unwrap_or_default());
        let ids = table
            .marks()
            .buckets()
            .flat_map(|slots| table.ids_in(slots));
        let bands = ids.flat_map(|id| table.summary(id).unwrap().bands);
        bands.filter_map(|band| band.record()).collect()
    });
    let saved = Archive::new(15, "1".into(), records);
    let read = Archive::parse(&serde_json::to_vec(&saved).unwrap()).unwrap();
    assert_eq!(read, saved);
    read.bands(15).unwrap();
});
