//! `cvmtune detect`, on saved machines and on this one.
#![cfg(test)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use cvmtune_telemetry::platform;
use serde_json::Value;
use tempfile::TempDir;

fn machine(name: &str) -> PathBuf {
    (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/machines")).join(name)
}

fn cpuid_of(name: &str) -> String {
    fs::read_to_string(machine(name).join("cpuid.txt")).unwrap()
}

fn capture(cpuid: impl AsRef<[u8]>) -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("cpuid.txt"), cpuid).unwrap();
    dir
}

fn run(args: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
    command.arg("detect").args(args).output().unwrap()
}

fn printed(args: &[&str]) -> String {
    let output = run(args);
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn detect(dir: impl AsRef<Path>) -> Value {
    let dir = dir.as_ref().to_str().unwrap();
    serde_json::from_str(&printed(&["--json", "--capture", dir])).unwrap()
}

#[track_caller]
fn assert_refused(dir: impl AsRef<Path>, cause: &str) {
    let output = run(&["--json", "--capture", dir.as_ref().to_str().unwrap()]);
    let message = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert!(message.contains(cause), "{message}");
    assert!(output.stdout.is_empty() && message.len() < 500);
}

#[test]
fn every_machine_gives_its_expected_fields() {
    let folders = fs::read_dir(machine(""))
        .unwrap()
        .map(|e| e.unwrap().path());
    let folders: Vec<_> = folders.filter(|path| path.is_dir()).collect();
    assert!(folders.len() > 20);
    for folder in folders {
        let expected = fs::read(folder.join("expected.json")).unwrap();
        let expected: Value = serde_json::from_slice(&expected).unwrap();
        let found = detect(&folder);
        for (field, value) in expected.as_object().unwrap() {
            assert_eq!(found.get(field), Some(value), "{field} of {folder:?}");
        }
        assert!(!found["evidence"].as_array().unwrap().is_empty());
    }
}

#[test]
fn a_file_as_people_save_it_gives_the_same_result() {
    let clean = cpuid_of("azure-snp");
    let block = |cpu| clean.replace("CPU:", &format!("CPU {cpu}:"));
    let utf16 = format!("\u{FEFF}{clean}");
    let variants: [Vec<u8>; 8] = [
        clean.replace('\n', "\r\n").into(),
        clean.to_uppercase().into(),
        format!("\n{}", clean.replace('\n', " \n\n\t")).into(),
        format!("\u{FEFF}{clean}").into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        clean.replace("CPU:\n", "").trim().into(),
        (0..256).map(block).collect::<String>().into(),
        (block(0) + &cpuid_of("kvm-tdx").replace("CPU:", "CPU 1:")).into(),
    ];
    let expected = detect(machine("azure-snp"));
    for (index, variant) in variants.into_iter().enumerate() {
        assert_eq!(detect(capture(variant)), expected, "variant {index}");
    }
}

#[test]
fn so_do_the_other_files_of_a_capture() {
    for (name, file) in [("tdx-flag-only", "proc/cpuinfo"), ("msr-sev", "msr.txt")] {
        let dir = capture(cpuid_of(name));
        let text = fs::read_to_string(machine(name).join(file)).unwrap();
        let text = format!("\u{FEFF}\n{text}").replace('\n', "\r\n");
        fs::create_dir(dir.path().join("proc")).unwrap();
        fs::write(dir.path().join(file), text.to_uppercase()).unwrap();
        assert_eq!(detect(dir), detect(machine(name)));
    }
}

#[test]
fn a_garbled_line_is_named() {
    let clean = cpuid_of("azure-snp");
    for (text, cause) in [
        (clean.replace("0xfeda320b", "0xfeda32zz"), "line 3:"),
        (clean.replace(" ebx=0x007b8030", ""), "line 5:"),
        (clean[..clean.len() - 3].into(), "line 14:"),
        (format!("{clean}CPU 1:\n\noops\n"), "line 17:"),
        (clean.replace("0x40000003", "0x40000000"), "line 5: leaf"),
        ("CPU 0:\n vendor_id = \"x\"".into(), "`cpuid -r -1"),
        ("x".repeat(1 << 20), "line 1:"),
        (String::new(), "leaf 0 is missing"),
    ] {
        assert_refused(capture(text), cause);
    }
}

#[test]
fn what_is_no_capture_is_refused_with_the_cause() {
    assert_refused(machine("absent"), "No such file");
    assert_refused(machine("qemu-snp/cpuid.txt"), "is not a folder");
    assert_refused(machine(""), "has no cpuid.txt");
    assert_refused(capture(vec![b'\n'; (16 << 20) + 1]), "limit of 16.0 MiB");
    for (file, text, cause) in [
        ("msr.txt", "\n7", "msr.txt: line 2:"),
        ("capture-version.txt", "2", "upgrade cvmtune"),
    ] {
        let dir = capture(cpuid_of("qemu-sev"));
        fs::write(dir.path().join(file), text).unwrap();
        assert_refused(dir, cause);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs CPUID")]
fn the_cpuid_tool_agrees_on_this_machine() {
    let here: Value = serde_json::from_str(&printed(&["--json"])).unwrap();
    for args in [&["-r"][..], &["-r", "-1"]] {
        let dump = Command::new("cpuid").args(args).output();
        let dump = dump.expect("this test needs the package cpuid; `make test` installs it");
        // The kernel's evidence comes from a saved capture, and the leaves from the tool.
        let dir = tempfile::tempdir().unwrap();
        platform::save_capture(dir.path()).unwrap();
        fs::write(dir.path().join("cpuid.txt"), dump.stdout).unwrap();
        assert_eq!(detect(dir), here);
    }
}

#[test]
#[cfg_attr(not(target_arch = "x86_64"), ignore = "needs CPUID")]
fn a_saved_capture_reads_back_and_overwrites_nothing() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("new/folder");
    platform::save_capture(&dir).unwrap();
    let read_back = platform::detect_capture(&dir).unwrap();
    assert_eq!(read_back, platform::detect_here());

    let taken = capture("mine");
    let error = platform::save_capture(taken.path()).unwrap_err();
    assert!(format!("{error:#}").contains("not empty"));
    assert_eq!(fs::read(taken.path().join("cpuid.txt")).unwrap(), b"mine");
    assert_eq!(fs::read_dir(&taken).unwrap().count(), 1);
}

#[test]
fn the_text_gives_the_verdict_and_its_limits() {
    let text = |name| printed(&["--capture", machine(name).to_str().unwrap()]);
    let probable = text("qemu-snp-without-sysfs");
    for part in ["sev-snp", "probable", "8.0 MiB", "modprobe msr"] {
        assert!(probable.contains(part), "{probable}");
    }
    let confirmed = text("qemu-snp");
    assert!(confirmed.contains("/sys/devices/platform/sev-guest"));
    assert!(confirmed.contains("not attestation") && !confirmed.contains("modprobe"));
    assert!(printed(&["--help"]).contains("Examples:"));
}

#[test]
fn a_capture_of_256_cpus_gives_what_its_first_does() {
    let one = cpuid_of("qemu-snp");
    let all: String = (0..256)
        .map(|cpu| one.replace("CPU:", &format!("CPU {cpu}:")))
        .collect();
    assert!(all.contains("CPU 255:"));
    let (large, small) = (capture(all), capture(one));
    for (dir, count) in [(&large, 256), (&small, 1)] {
        let flags = "fpu ".repeat(400);
        let cpuinfo: String = (0..count)
            .map(|cpu| format!("processor\t: {cpu}\nflags\t\t: {flags}\n\n"))
            .collect();
        fs::create_dir(dir.path().join("proc")).unwrap();
        fs::write(dir.path().join("proc/cpuinfo"), cpuinfo).unwrap();
    }
    assert_eq!(detect(&large), detect(&small));
}
