//! A CPUID dump is refused, or prints as it reads and decodes.
#![no_main]
#![allow(dead_code)]

#[path = "../crates/telemetry/src/platform/cpu.rs"]
mod cpu;
#[path = "../crates/telemetry/src/platform/dump.rs"]
mod dump;

use dump::Dump;

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(dump) = Dump::parse(text) {
        assert_eq!(Dump::parse(&dump.to_string()).unwrap(), dump);
        cpu::Cpu::decode(|leaf, subleaf| dump.get(leaf, subleaf));
    }
});
