//! Commands and running processes.

use std::process::{Command, Stdio};

use cvmtune_testkit::{ChildGuard, PATIENCE, Signal, browse, wait_for};
use cvmtune_workload::profile::Measure;

use crate::support::{Place, ROOT, counted, phase_names};

/// A grandchild that touches 64 MiB, and so faults at least once for each huge page.
const TOUCH: &str = "(dd if=/dev/zero of=/dev/null bs=64M count=1 status=none; true)";

#[test]
fn each_phase_gets_what_its_descendants_did_and_the_phases_add_up() {
    // A mark is read a moment after it is written, so each is followed by a pause.
    let script = format!(
        "echo phase work >&3; sleep 1; {TOUCH}; {TOUCH}; echo phase rest >&3; echo noise; sleep 1; printf 'value rows 7' >&3"
    );
    let profile = Place::new().profile("--runs 2 -- sh -c", &[&script]);
    assert_eq!((profile.subject.as_str(), profile.runs.len()), ("sh", 2));
    assert_eq!(phase_names(&profile), ["(start)", "work", "rest"]);
    for run in &profile.runs {
        assert_eq!(run.values["rows"], 7.0);
        let Some(cpu_seconds) = counted(&profile, &run.total, Measure::CpuSeconds) else {
            return;
        };
        assert!(cpu_seconds > 0.0 && cpu_seconds < run.total.measures[&Measure::Seconds] - 1.5);
        let each = |measure| {
            run.phases
                .iter()
                .map(|phase| phase.span.measures[&measure])
                .collect::<Vec<_>>()
        };
        for measure in [Measure::Seconds, Measure::CpuSeconds, Measure::MinorFaults] {
            assert!(
                (each(measure).iter().sum::<f64>() - run.total.measures[&measure]).abs() < 1e-6
            );
        }
        assert!(
            each(Measure::MinorFaults)[1] > each(Measure::MinorFaults)[2] + 64.0,
            "{run:?}"
        );
    }
}

#[test]
fn each_measure_has_a_value_or_a_reason_and_the_arguments_are_not_kept() {
    let place = Place::new();
    let printed = place
        .run("profile -o p.json -- true password=hunter2", &[])
        .unwrap();
    let profile = place.saved("p.json");
    for (measure, label, _) in Measure::SHOWN {
        let has_a_row =
            (printed.lines()).any(|line| line.trim().starts_with(&format!("{label}  ")));
        let is_absent = !profile.runs[0].total.measures.contains_key(&measure);
        assert_eq!(has_a_row, !is_absent, "{label} in {printed}");
        assert!(!is_absent || printed.contains(&profile.why_not(measure).unwrap().cause));
    }
    assert!(!place.read("p.json").contains("hunter2"));
}

#[test]
fn a_failure_keeps_the_finished_runs_or_else_the_old_file() {
    let place = Place::new();
    let complaint = place
        .run("profile --runs 3 -o p.json -- mkdir once", &[])
        .unwrap_err();
    assert!(
        complaint.contains("mkdir failed (exit status: 1)"),
        "{complaint}"
    );
    let before = place.saved("p.json");
    assert!(before.runs.len() == 1 && before.stopped.is_some());
    for (words, cause) in [
        ("-o p.json -- ./absent", "cannot run ./absent"),
        ("-o p.json --prepare false -- true", "--prepare failed"),
        ("-o p.json --pid 2147483647", "there is no process"),
        ("-o no/p.json -- mkdir ran", "cannot write no/p.json"),
        ("-o p.json --html p.json -- mkdir ran", "would overwrite"),
        ("-o p.json -- ./p.json", "would overwrite"),
        ("--joins hash -- true", "cannot be used with"),
    ] {
        let complaint = place.run(&format!("profile {words}"), &[]).unwrap_err();
        assert!(complaint.contains(cause), "{complaint}");
    }
    assert!(place.saved("p.json") == before && !place.path("ran").exists());
}

#[test]
fn a_signal_ends_the_command_and_keeps_the_finished_runs() {
    for signal in [Signal::TERM, Signal::HUP] {
        let place = Place::new();
        let script = "mkdir once || { sleep 600 & echo $! >pid; touch asleep; wait; }";
        // The tests themselves may run under nohup.
        let mut command = Command::new("env");
        command
            .current_dir(place.path(""))
            .args(["--default-signal", env!("CARGO_BIN_EXE_cvmtune")]);
        command
            .args("profile --runs 3 -o p.json -- sh -c".split(' '))
            .arg(script);
        let mut child = ChildGuard::spawn(command.stdout(Stdio::null()).stderr(Stdio::null()));
        wait_for("the second run", PATIENCE, || {
            place.path("asleep").exists().then_some(())
        });
        let sleeper =
            procfs::process::Process::new(place.read("pid").trim().parse().unwrap()).unwrap();
        child.signal(signal);
        assert_eq!(child.wait_for_exit().code(), Some(130));
        assert_eq!(place.saved("p.json").runs.len(), 1);
        wait_for("the grandchild to end", PATIENCE, || {
            (!sleeper.is_alive()).then_some(())
        });
    }
}

#[test]
fn a_setuid_program_is_not_counted_as_next_to_nothing() {
    if !rustix::process::geteuid().is_root() {
        return cvmtune_testkit::skip("a_setuid_program_is_not_counted", "it needs root");
    }
    let place = Place::new();
    let prepare = "install --owner 65534 --mode 4755 /usr/bin/dd dd";
    let words = "./dd if=/dev/zero of=/dev/null bs=1 count=2M status=none";
    let arguments: Vec<_> = [prepare, "--"]
        .into_iter()
        .chain(words.split(' '))
        .collect();
    let profile = place.profile("--prepare", &arguments);
    assert!(
        profile.runs[0].total.measures[&Measure::CpuSeconds] > 0.05,
        "{profile:?}"
    );
}

#[test]
fn a_flood_of_marks_from_what_outlives_the_command_holds_nothing_up() {
    let profile = Place::new().profile(
        "-- sh -c",
        &["echo oops >&3; yes phase again >&3 2>&- & sleep 0.5"],
    );
    assert_eq!(profile.runs[0].phases.len(), 1001);
    assert_eq!(profile.stretches().len(), 3);
    assert!(
        profile
            .notes
            .iter()
            .any(|note| note.contains("`oops` was ignored"))
    );
}

#[test]
fn a_process_is_watched_with_children_old_and_new_until_it_ends() {
    let place = Place::new();
    let script = "(touch ready; until [ -e go ]; do sleep 0.1; done; for i in $(seq 200); do /bin/true; done); true";
    let shell = ChildGuard::spawn(
        Command::new("sh")
            .args(["-c", script])
            .current_dir(place.path("")),
    );
    wait_for("the child", PATIENCE, || {
        place.path("ready").exists().then_some(())
    });
    let words = format!("--pid {}", shell.id());
    assert_eq!(
        place
            .profile(&format!("{words} --runs 2 --duration 50ms"), &[])
            .runs
            .len(),
        2
    );
    let profile = place.profile(&words, &["--prepare", "(sleep 2; touch go) >&- 2>&- &"]);
    if let Some(faults) = counted(&profile, &profile.runs[0].total, Measure::MinorFaults) {
        assert!(faults > 200.0 * 20.0, "{faults}");
    }
}

#[test]
fn a_commands_words_stay_text_in_the_terminal_and_in_both_pages() {
    let place = Place::new();
    let script = r"printf 'phase <img/src=x>\033[2J\nvalue <script> 1\n<u>\n' >&3";
    let printed = place
        .run(
            "profile -o p.json --html p.html --label <u>label -- sh -c",
            &[script],
        )
        .unwrap();
    let compared = place
        .run("compare p.json p.json --html c.html", &[])
        .unwrap();
    assert!(printed.contains("<img/src=x>") && !(printed + &compared).contains('\x1b'));
    for name in ["p.html", "c.html"] {
        let Some(page) = browse(&format!("file://{}", place.path(name).display())) else {
            return;
        };
        for tag in ["img", "script", "u>"] {
            assert!(
                page.contains(&format!("&lt;{}", tag.trim_end_matches('>')))
                    && !page.contains(&format!("<{tag}")),
                "{page}"
            );
        }
    }
}

#[test]
fn the_polars_example_has_its_phases() {
    let python = format!("{ROOT}/scripts/python");
    let profile = Place::new().profile(
        "--",
        &[
            &python,
            &format!("{ROOT}/examples/polars_phases.py"),
            "10000",
        ],
    );
    assert_eq!(
        phase_names(&profile),
        ["(start)", "generate", "load", "query", "exit"]
    );
}

#[test]
fn the_wait_for_a_core_of_a_commands_children_is_measured() {
    let place = Place::new();
    let _pinned = cvmtune_probe::pin::to_current_cpu();
    let script = "for each in 1 2 3; do timeout 1 sh -c 'while :; do :; done' & done; wait";
    place.run("profile -o p.json -- sh -c", &[script]).unwrap();
    let measures = &place.saved("p.json").runs[0].total.measures;
    assert!(
        measures[&Measure::CoreWaitSeconds] > measures[&Measure::CpuSeconds],
        "{measures:?}"
    );
}
