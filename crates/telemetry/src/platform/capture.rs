//! A machine saved in a folder. `docs/detection.md` gives the form.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use raw_cpuid::CpuIdResult;

use super::cpu::{self, Cpu};
use super::detection::Detection;
use super::dump::{self, Dump};
use super::kernel::{self, CPUINFO, FILE_LIMIT_BYTES, Kernel, MARKERS, SEV_STATUS_MSR};
use super::verdict;
use cvmtune_files::input;

const CPUID_FILE: &str = "cpuid.txt";
const MSR_FILE: &str = "msr.txt";
const VERSION_FILE: &str = "capture-version.txt";
const VERSION: &str = "1";

/// Detects the technology of the machine that is saved in `dir`.
pub fn detect_capture(dir: &Path) -> Result<Detection> {
    let (dump, kernel) = read(dir)?;
    let cpu = Cpu::decode(|leaf, subleaf| dump.get(leaf, subleaf));
    Ok(verdict::decide(&cpu, &kernel))
}

/// Saves this machine in `dir`, which must be new or empty.
pub fn save_capture(dir: &Path) -> Result<()> {
    let save = || {
        let (instruction, cpu) =
            (cpu::INSTRUCTION.zip(Cpu::here())).context("only an x86-64 machine has CPUID")?;
        write(dir, &record(instruction), &Kernel::here(cpu))
    };
    save().with_context(|| format!("cannot save a capture in {}", dir.display()))
}

fn read(dir: &Path) -> Result<(Dump, Kernel)> {
    let shown = dir.display();
    let folder = fs::metadata(dir).with_context(|| format!("cannot read the capture {shown}"))?;
    ensure!(
        folder.is_dir(),
        "{shown} is not a folder; name the folder that holds {CPUID_FILE}"
    );
    parse_file(&dir.join(VERSION_FILE), check_version)?;
    let dump = parse_file(&dir.join(CPUID_FILE), Dump::parse)?.with_context(|| {
        format!("{shown} has no {CPUID_FILE}; make a capture with `cvmtune doctor --save DIR`")
    })?;
    let mut kernel = Kernel {
        cpu_flags: parse_file(&dir.join(CPUINFO), |text| Ok(kernel::cpu_flags(text)))?
            .unwrap_or_default(),
        markers: Vec::new(),
        sev_status: parse_file(&dir.join(MSR_FILE), parse_sev_status)?.flatten(),
    };
    for marker in MARKERS {
        let path = dir.join(marker.0);
        if fs::exists(&path).with_context(|| format!("cannot look for {}", path.display()))? {
            kernel.markers.push(marker);
        }
    }
    Ok((dump, kernel))
}

/// Parses a file, or returns `None` if it does not exist.
fn parse_file<T>(path: &Path, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    match input::read_text(path, FILE_LIMIT_BYTES) {
        Err(error) if input::is_missing(&error) => Ok(None),
        text => (parse(&text?).map(Some)).with_context(|| path.display().to_string()),
    }
}

fn check_version(text: &str) -> Result<()> {
    ensure!(
        text.trim() == VERSION,
        "the capture has version {}, and this cvmtune reads version {VERSION}; upgrade cvmtune",
        dump::quote(text.trim())
    );
    Ok(())
}

fn parse_sev_status(text: &str) -> Result<Option<u64>> {
    let mut status = None;
    for (number, line) in dump::lines(text) {
        let (register, value) = (line.split_once(':'))
            .and_then(|(register, value)| dump::hex(register.trim()).zip(dump::hex(value.trim())))
            .with_context(|| {
                let found = dump::quote(&line);
                format!("line {number}: expected the form `0xc0010131: 0x7`, found {found}")
            })?;
        if register == SEV_STATUS_MSR {
            status = Some(value);
        }
    }
    Ok(status)
}

/// Records the leaves that detection reads, and subleaf 0 of the others for later releases.
fn record(read: impl Fn(u32, u32) -> CpuIdResult) -> Dump {
    const SERIAL_NUMBER_LEAF: u32 = 3;
    let dump = RefCell::new(Dump::default());
    let recording = |leaf, subleaf| {
        let registers = read(leaf, subleaf);
        dump.borrow_mut().insert(leaf, subleaf, registers);
        registers
    };
    let is_guest = Cpu::decode(recording).hypervisor.is_some();
    let ranges = [cpu::BASIC_RANGE, cpu::EXTENDED_RANGE].into_iter();
    for first in ranges.chain(is_guest.then_some(cpu::HYPERVISOR_RANGE)) {
        let last = recording(first, 0).eax.min(first + 0xFF);
        for leaf in (first + 1..=last).filter(|&leaf| leaf != SERIAL_NUMBER_LEAF) {
            recording(leaf, 0);
        }
    }
    dump.into_inner()
}

fn write(dir: &Path, dump: &Dump, kernel: &Kernel) -> Result<()> {
    fs::create_dir_all(dir)?;
    ensure!(
        fs::read_dir(dir)?.next().is_none(),
        "the folder is not empty; name a new one"
    );
    let create = |name: &str, text: &str| {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        File::create_new(path)?.write_all(text.as_bytes())
    };
    create(VERSION_FILE, &format!("{VERSION}\n"))?;
    let flags = kernel.cpu_flags.join(" ");
    create(CPUINFO, &format!("processor\t: 0\nflags\t\t: {flags}\n"))?;
    for (path, _) in &kernel.markers {
        create(path, "")?;
    }
    if let Some(status) = kernel.sev_status {
        create(MSR_FILE, &format!("{SEV_STATUS_MSR:#x}: {status:#018x}\n"))?;
    }
    // This file comes last, so that an unfinished capture is refused and not misread.
    Ok(create(CPUID_FILE, &dump.to_string())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_machine_is_saved_to_the_same_detection() {
        let machines = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/fixtures/machines");
        let folders = fs::read_dir(machines).unwrap().map(|e| e.unwrap().path());
        let folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
        assert!(folders.len() > 20);
        for machine in folders {
            let (dump, kernel) = read(&machine).unwrap();
            let saved = tempfile::tempdir().unwrap();
            let recorded = record(|leaf, subleaf| dump.get(leaf, subleaf));
            write(saved.path(), &recorded, &kernel).unwrap();
            assert_eq!(
                detect_capture(saved.path()).unwrap(),
                detect_capture(&machine).unwrap(),
                "{machine:?}"
            );
        }
    }
}
