//! `cvmtune calibrate`, on the real machine. Bounds are physical, so that load cannot break them.
#![cfg(test)]

use std::io::Read;
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use serde_json::{Value, json};
use tempfile::NamedTempFile;

const MIB: f64 = (1 << 20) as f64;

/// One sweep, shared by the tests that only need a profile.
static PROFILE: LazyLock<Value> = LazyLock::new(|| json_of(&["--json"]));

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cvmtune"));
    command.arg("calibrate").args(args);
    command
}

fn printed(mut command: Command) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    assert_eq!(
        String::from_utf8_lossy(&stderr),
        "",
        "a pipe gets no progress bar"
    );
    assert!(status.success());
    String::from_utf8(stdout).unwrap()
}

fn json_of(args: &[&str]) -> Value {
    serde_json::from_str(&printed(command(args))).unwrap()
}

fn refusal(args: &[&str]) -> String {
    let output = command(args).output().unwrap();
    assert!(matches!(output.status.code(), Some(1 | 2)), "{output:?}");
    assert!(output.stdout.is_empty());
    String::from_utf8(output.stderr).unwrap()
}

fn file(contents: &str) -> NamedTempFile {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    file
}

fn path(file: &NamedTempFile) -> &str {
    file.path().to_str().unwrap()
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

#[test]
fn the_profile_is_physical_and_says_where_each_value_came_from() {
    let profile = &*PROFILE;
    assert_eq!(profile["version"], 1);
    assert!(profile.get("excess").is_none());
    for (name, range) in [
        ("cache_budget_bytes", 0.25 * MIB..=256.0 * MIB),
        ("dram_latency_ns", 40.0..=5000.0),
        ("translation_ns", 0.0..=5000.0),
        ("bandwidth_bytes_per_second", 1e8..=5e11),
        ("copy_bytes_per_second", 1e8..=5e11),
        ("eta_dm", 1e-7..=1e-3),
        ("eta_rmp", 1e-4..=1.0),
        ("alpha_rmp", 0.01..=100.0),
    ] {
        assert!(
            range.contains(&number(&profile[name])),
            "{name}: {profile:#}"
        );
        let source = profile["sources"][name].as_str().unwrap();
        assert!(
            ["measured", "adjusted"].contains(&source),
            "{name}: {source}"
        );
    }
    for (name, range) in [
        ("host_trap", 100.0..=1e7),
        ("wakeup", 500.0..=1e8),
        ("awake_wakeup", 100.0..=1e8),
        ("first_touch", 50.0..=1e7),
        ("clock_read", 3.0..=1e6),
    ] {
        let (key, why_not) = (format!("{name}_ns"), &profile["sweep"]["unmeasured"][name]);
        let ns = profile[&key].as_f64();
        assert!(
            ns.map_or(why_not.is_string(), |ns| range.contains(&ns)),
            "{name}: {profile:#}"
        );
        assert_eq!(ns.is_some(), profile["sources"][&key] == "measured");
    }
    assert!(profile["clock_read_ns"].is_number() && profile["first_touch_ns"].is_number());
    if let Some(l3_bytes) = profile["l3_reported_bytes"].as_f64() {
        assert!(number(&profile["cache_budget_bytes"]) <= l3_bytes);
    }
    let sweep = &profile["sweep"];
    let l1_ns = number(&sweep["latency_curve"][0]["latency_ns"]);
    assert!(l1_ns > 0.3, "the chase was optimised away");
    assert!(
        number(&profile["dram_latency_ns"]) > 5.0 * l1_ns,
        "{profile:#}"
    );
    assert_eq!(
        sweep["huge_pages"],
        sweep["translation"]["small_against_huge_ns"].is_number()
    );
}

#[test]
fn each_value_lies_in_its_interval() {
    let profile = &*PROFILE;
    for (group, count) in [("intervals", 7), ("parameter_intervals", 4)] {
        let all = profile[group].as_object().unwrap().iter();
        let measured = Vec::from_iter(all.filter(|(name, _)| *name != "cost_unit_ns"));
        assert_eq!(measured.len(), count);
        for (name, interval) in measured {
            let ends = number(&interval["low"])..=number(&interval["high"]);
            let value = profile[name].as_f64().unwrap_or(0.0);
            assert!(ends.contains(&value), "{name}: {profile:#}");
        }
    }
    let unit = &profile["parameter_intervals"]["cost_unit_ns"];
    assert_eq!(*unit, json!({"absent": "it is assumed"}));
}

#[test]
fn the_excess_is_this_machine_less_the_baseline() {
    // As an editor on Windows would save it.
    let baseline = file(&format!("\u{FEFF}{:#}\n", *PROFILE).replace('\n', "\r\n"));
    let here = json_of(&["--json", "--baseline", path(&baseline)]);
    for name in [
        "dram_latency_ns",
        "translation_ns",
        "bandwidth_bytes_per_second",
        "eta_rmp",
    ] {
        let expected = number(&here[name]) - number(&PROFILE[name]);
        assert_eq!(number(&here["excess"][name]), expected, "{name}");
    }
}

#[test]
fn a_person_gets_the_curve_the_parameters_and_the_excess() {
    let mut baseline = PROFILE.clone();
    baseline["hardware"]["cpu_signature"] = json!(1);
    baseline["excess"] = json!({ "dram_latency_ns": 1.0 });
    baseline["intervals"]["dram_latency_ns"] = json!({"low": 1.0, "high": 1e6});
    let text = printed(command(&["--baseline", path(&file(&baseline.to_string()))]));
    for part in [
        "0 ns ┤",
        "64 MiB",
        "cache budget, ",
        "eta_dm",
        "excess",
        "another processor",
        "value (interval)",
        "within the intervals",
    ] {
        assert!(text.contains(part), "no {part:?} in\n{text}");
    }
    assert!(!text.contains("RMP"), "the excess is not RMP cost");
    assert!(
        text.lines().all(|line| line.chars().count() <= 80),
        "{text}"
    );
}

#[test]
fn a_bad_baseline_is_refused_before_the_probes_run() {
    // The probes would refuse this limit with another message.
    let refusal = |path: &str| refusal(&["--max-memory", "1MiB", "--baseline", path]);
    let changed = |name: &str, value| {
        let mut profile = PROFILE.clone();
        profile[name] = value;
        profile.to_string()
    };
    for (contents, cause) in [
        (String::new(), "not a profile"),
        ("[1, 2]".into(), "no version"),
        (r#"{"version": 1}"#.into(), "incomplete"),
        (changed("version", json!(99)), "version 99"),
        (changed("dram_latency_ns", json!(-1.0)), "negative"),
        (
            changed("intervals", json!({"translation_ns": 1})),
            "incomplete",
        ),
        (" ".repeat(2 << 20), "larger than the limit"),
    ] {
        let baseline = file(&contents);
        let message = refusal(path(&baseline));
        assert!(
            message.contains(cause) && message.contains(path(&baseline)),
            "{message}"
        );
    }
    assert!(refusal("/no/such/profile").contains("No such file"));
    assert!(refusal("/").contains("not a regular file"));
}

#[test]
fn too_little_memory_is_refused_with_the_least_that_works() {
    let message = refusal(&["--max-memory", "32MiB"]);
    assert!(message.contains("--max-memory 32.0 MiB"), "{message}");
    assert!(message.contains("at least 96.0 MiB"), "{message}");
    assert!(refusal(&["--max-memory", "plenty"]).contains("--max-memory"));
}

#[test]
#[allow(
    unsafe_code,
    clippy::zombie_processes,
    reason = "only wait4 gives one child's peak"
)]
fn a_small_memory_limit_is_respected() {
    let mut command = command(&["--json", "--max-memory", "166MiB"]);
    let child = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let pid = child.id() as libc::pid_t;
    let mut printed = String::new();
    let mut pipes = child.stdout.unwrap().chain(child.stderr.unwrap());
    pipes.read_to_string(&mut printed).unwrap();
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers outlive the call.
    let usage = unsafe {
        let mut usage = std::mem::zeroed();
        assert_eq!(libc::wait4(pid, &mut status, 0, &mut usage), pid);
        usage
    };
    let peak_mib = usage.ru_maxrss / 1024;
    assert!((128..166).contains(&peak_mib), "{peak_mib} MiB: {printed}");

    if status == 0 {
        let profile: Value = serde_json::from_str(&printed).unwrap();
        assert_eq!(profile["sweep"]["translation"]["pages"], 8192);
    } else {
        // Right only where the L3 is over a quarter of the 134 MiB that were chased.
        assert!(
            number(&PROFILE["l3_reported_bytes"]) > 32.0 * MIB,
            "{printed}"
        );
        assert!(printed.contains("DRAM was not measured"), "{printed}");
    }
}

#[test]
#[allow(unsafe_code, reason = "the setting is the child's alone")]
fn without_huge_pages_one_translation_method_is_absent() {
    use std::os::unix::process::CommandExt;

    let mut command = command(&["--json"]);
    let no_huge_pages = || Ok(rustix::thread::disable_transparent_huge_pages(true)?);
    // SAFETY: the closure makes one system call, and neither allocates nor locks.
    unsafe { command.pre_exec(no_huge_pages) };
    let profile: Value = serde_json::from_str(&printed(command)).unwrap();
    let sweep = &profile["sweep"];
    assert_eq!(sweep["huge_pages"], false);
    assert!(sweep["translation"]["small_against_huge_ns"].is_null());
    assert!(sweep["translation"]["equal_footprint_ns"].is_number());
}
