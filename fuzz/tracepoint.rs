//! A tracepoint's format and, after a NUL, one of its records.
#![no_main]
#![allow(dead_code)]

#[path = "../crates/telemetry/src/sample/swiotlb/format.rs"]
mod format;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut parts = bytes.splitn(2, |&byte| byte == 0);
    let text = String::from_utf8_lossy(parts.next().unwrap_or_default());
    let record = parts.next().unwrap_or_default();
    if let Ok(format) = format::Format::parse(&text, "dev_name", "size")
        && let Some(mapping) = format.decode(record)
    {
        assert!(mapping.device.len() < record.len());
    }
});
