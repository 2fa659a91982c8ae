//! A machine saved in a folder, so that it can be judged elsewhere. Only `cpuid.txt` is required.
//!
//! - `cpuid.txt` is the output of `cpuid -r` or `cpuid -r -1`. Only the first CPU is read, and an
//!   absent leaf reads as zeros.
//! - Of `proc/cpuinfo`, only the first `flags` line is read.
//! - Under `sys/` and `dev/` are the paths that mark a guest or a host. Only their existence
//!   matters.
//! - `msr.txt` has a register and its value on each line, as in `0xc0010131: 0x7`. It is absent if
//!   the MSR could not be read.
//! - `capture-version.txt` holds `1`, which is also assumed without the file.
//!
//! A file may have up to 16 MiB. CRLF, letter case, blank lines and a byte-order mark make no
//! difference. A capture holds no host name, address or serial number.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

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
    Ok(detect(&dump, &kernel))
}

/// A capture in memory: each file's text, by its path in the folder.
pub type CaptureFiles = BTreeMap<String, String>;

pub fn detect_capture_files(files: &CaptureFiles) -> Result<Detection> {
    let text = |name: &str| Ok(files.get(name).cloned());
    let (dump, kernel) = parse(Path::new(""), text, |name| Ok(files.contains_key(name)))?;
    Ok(detect(&dump, &kernel))
}

fn detect(dump: &Dump, kernel: &Kernel) -> Detection {
    verdict::decide(
        &Cpu::decode(|leaf, subleaf| dump.get(leaf, subleaf)),
        kernel,
    )
}

/// Captures this machine.
pub fn capture_files() -> Result<CaptureFiles> {
    let (instruction, cpu) =
        (cpu::INSTRUCTION.zip(Cpu::here())).context("only an x86-64 machine has CPUID")?;
    Ok(files(&record(instruction), &Kernel::here(cpu)))
}

/// Saves this machine in `dir`, which must be new or empty.
pub fn save_capture(dir: &Path) -> Result<()> {
    (capture_files().and_then(|files| write(dir, &files)))
        .with_context(|| format!("cannot save a capture in {}", dir.display()))
}

fn read(dir: &Path) -> Result<(Dump, Kernel)> {
    let shown = dir.display();
    let folder = fs::metadata(dir).with_context(|| format!("cannot read the capture {shown}"))?;
    ensure!(
        folder.is_dir(),
        "{shown} is not a folder; name the folder that holds {CPUID_FILE}"
    );
    let text = |name: &str| match input::read_text(&dir.join(name), FILE_LIMIT_BYTES) {
        Err(error) if input::is_missing(&error) => Ok(None),
        text => text.map(Some),
    };
    let exists = |name: &str| {
        let path = dir.join(name);
        fs::exists(&path).with_context(|| format!("cannot look for {}", path.display()))
    };
    parse(dir, text, exists)
}

/// `text` gives a file's text if the file exists. `dir` is only for the messages.
fn parse(
    dir: &Path,
    text: impl Fn(&str) -> Result<Option<String>>,
    exists: impl Fn(&str) -> Result<bool>,
) -> Result<(Dump, Kernel)> {
    let file = |name| anyhow::Ok((dir.join(name), text(name)?));
    parse_file(file(VERSION_FILE)?, check_version)?;
    let dump = parse_file(file(CPUID_FILE)?, Dump::parse)?.with_context(|| {
        let shown = dir.display();
        format!("{shown} has no {CPUID_FILE}; make a capture with `cvmtune doctor --save DIR`")
    })?;
    let mut kernel = Kernel {
        cpu_flags: parse_file(file(CPUINFO)?, |text| Ok(kernel::cpu_flags(text)))?
            .unwrap_or_default(),
        markers: Vec::new(),
        sev_status: parse_file(file(MSR_FILE)?, parse_sev_status)?.flatten(),
    };
    for marker in MARKERS {
        if exists(marker.0)? {
            kernel.markers.push(marker);
        }
    }
    Ok((dump, kernel))
}

/// Parses a file, or returns `None` if it does not exist.
fn parse_file<T>(
    (path, text): (PathBuf, Option<String>),
    parse: impl Fn(&str) -> Result<T>,
) -> Result<Option<T>> {
    (text.as_deref().map(parse).transpose()).with_context(|| path.display().to_string())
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

fn files(dump: &Dump, kernel: &Kernel) -> CaptureFiles {
    let flags = kernel.cpu_flags.join(" ");
    let always = [
        (VERSION_FILE, format!("{VERSION}\n")),
        (CPUINFO, format!("processor\t: 0\nflags\t\t: {flags}\n")),
        (CPUID_FILE, dump.to_string()),
    ];
    let markers = kernel
        .markers
        .iter()
        .map(|&(path, _)| (path, String::new()));
    let msr = (kernel.sev_status)
        .map(|status| (MSR_FILE, format!("{SEV_STATUS_MSR:#x}: {status:#018x}\n")));
    let all = always.into_iter().chain(markers).chain(msr);
    all.map(|(name, text)| (name.into(), text)).collect()
}

fn write(dir: &Path, files: &CaptureFiles) -> Result<()> {
    fs::create_dir_all(dir)?;
    ensure!(
        fs::read_dir(dir)?.next().is_none(),
        "the folder is not empty; name a new one"
    );
    let mut files = Vec::from_iter(files);
    // CPUID comes last, so that an unfinished capture is refused and not misread.
    files.sort_by_key(|(name, _)| *name == CPUID_FILE);
    for (name, text) in files {
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        File::create_new(path)?.write_all(text.as_bytes())?;
    }
    Ok(())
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
            let files = files(&recorded, &kernel);
            write(saved.path(), &files).unwrap();
            assert_eq!(
                detect_capture_files(&files).unwrap(),
                detect_capture(&machine).unwrap()
            );
            assert_eq!(
                detect_capture(saved.path()).unwrap(),
                detect_capture(&machine).unwrap(),
                "{machine:?}"
            );
        }
    }
}
