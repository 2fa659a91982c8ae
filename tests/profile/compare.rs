//! Comparisons of each kind of result.

use cvmtune_testkit::Cluster;
use serde_json::{Value, json};

use crate::support::{Place, ROOT};

fn compare(plain: &Value, confidential: &Value) -> Value {
    let place = Place::new();
    place.write("a.json", &plain.to_string());
    place.write("b.json", &confidential.to_string());
    serde_json::from_str(
        &place
            .run("compare a.json b.json --json --html c.html", &[])
            .unwrap(),
    )
    .unwrap()
}

#[track_caller]
fn row<'a>(comparison: &'a Value, section: &str, measure: &str) -> &'a Value {
    let find = |list: &'a Value, key: &str, name: &str| {
        list.as_array()
            .unwrap()
            .iter()
            .find(|item| item[key] == name)
    };
    find(
        &find(&comparison["sections"], "name", section).unwrap()["rows"],
        "measure",
        measure,
    )
    .unwrap()
}

/// Synthetic: each run has the seconds of loading and of querying.
fn phased(runs: &[(f64, f64)]) -> Value {
    let run = |&(load, query): &(f64, f64)| {
        json!({
            "total": {"seconds": load + query, "bounced_bytes": 0},
            "phases": [{"name": "load", "seconds": load}, {"name": "query", "seconds": query}],
            "values": {"rows_per_second": 600.0 / query},
        })
    };
    json!({"kind": "workload_profile", "version": 1, "runs": runs.iter().map(run).collect::<Vec<_>>()})
}

#[test]
fn the_papers_raw_figures_give_its_ratios() {
    let files =
        ["plain", "confidential"].map(|name| format!("{ROOT}/tests/fixtures/paper/{name}.json"));
    let printed = Place::new()
        .run("compare", &[&files[0], &files[1]])
        .unwrap();
    let ratio = |measure: &str| {
        printed
            .lines()
            .rfind(|line| line.trim().starts_with(measure))
            .unwrap()
            .split(' ')
            .next_back()
            .unwrap()
    };
    assert_eq!(
        ["time", "cycles", "instructions", "CPI"].map(ratio),
        ["1.23", "2.25", "1.23", "1.83"],
        "{printed}"
    );
}

#[test]
fn a_phase_that_the_total_hides_and_a_spike_are_named() {
    let found = compare(
        &phased(&[(1.0, 5.0); 3]),
        &phased(&[(4.0, 5.0), (4.0, 10.0), (4.0, 5.0)]),
    );
    assert_eq!(row(&found, "total", "time")["ratio"], 1.5);
    assert_eq!(
        found["time_ratios"],
        json!({"median": 2.5, "worst": 4.0, "worst_in": "load"})
    );
    let query = row(&found, "query", "time");
    assert_eq!(
        (&query["ratio"], &query["worst_ratio"]),
        (&json!(1.0), &json!(2.0))
    );
    assert_eq!(
        query["confidential"]["spikes"],
        json!([{"run": 2, "ratio": 2.0}])
    );
    assert_eq!(query["plain"]["spikes"], json!([]));
    assert_eq!(
        row(&found, "reported by the command", "rows_per_second")["worst_ratio"],
        0.5
    );
    assert_eq!(row(&found, "total", "bounced")["ratio"], Value::Null);
}

#[test]
fn it_answers_first_and_keeps_the_rest_behind_a_flag() {
    let (mut plain, mut slower) = (
        phased(&[(1.0, 5.0); 3]),
        phased(&[(4.0, 5.0), (4.0, 10.0), (4.0, 5.0)]),
    );
    for (profile, faults, cpu_seconds) in [(&mut plain, 20e3, 5.0), (&mut slower, 80e3, 6.0)] {
        for run in profile["runs"].as_array_mut().unwrap() {
            run["total"]["minor_faults"] = json!(faults);
            run["total"]["cpu_seconds"] = json!(cpu_seconds);
            run["total"]["major_faults"] = json!(faults / 20e3);
        }
    }
    let grown = &compare(&plain, &slower)["answer"]["grown"];
    let cost = |at: usize| {
        (
            grown[at]["measure"].as_str(),
            grown[at]["growth"].as_f64(),
            grown[at]["advice"][0].as_str(),
        )
    };
    assert_eq!(
        [0, 1, 2].map(cost),
        [
            (Some("minor faults"), Some(4.0), Some("allocator")),
            (Some("time off the CPU"), Some(3.0), None),
            (None, None, None)
        ]
    );

    let (mut with_kernel, mut without) = (plain.clone(), slower.clone());
    (with_kernel["includes_kernel"], without["includes_kernel"]) = (json!(true), json!(false));
    assert_eq!(
        compare(&with_kernel, &without)["answer"]["grown"][0]["measure"],
        "time off the CPU"
    );

    let place = Place::new();
    let print = |plain: &Value, slower: &Value, more: &[&str]| {
        place.write("a.json", &plain.to_string());
        place.write("b.json", &slower.to_string());
        place.run("compare a.json b.json", more).unwrap()
    };
    let printed = print(&plain, &slower, &[]);
    assert!(
        printed.starts_with("The second run took 50% longer than the first one.\n"),
        "{printed}"
    );
    assert!(
        !printed.contains("confidential") && !printed.contains("Spike:"),
        "{printed}"
    );
    assert!(
        printed.ends_with("--details shows 2 more parts and 3 spikes.\n"),
        "{printed}"
    );
    assert!(print(&plain, &slower, &["--details"]).contains("Spike: run 2 of the second side"));
    assert!(print(&slower, &plain, &[]).starts_with("The second run took 33% less time"));
    (plain["technology"], slower["technology"]) = (json!("none"), json!("sev-snp"));
    assert!(
        print(&plain, &slower, &[])
            .starts_with("The confidential run took 50% longer than the plain one.")
    );
}

#[test]
fn the_cause_that_added_most_time_is_first_and_one_within_the_runs_is_none() {
    let with = |causes: [[f64; 3]; 3]| {
        let mut profile = phased(&[(1.0, 5.0); 3]);
        for (run, [core, faults, storage]) in profile["runs"]
            .as_array_mut()
            .unwrap()
            .iter_mut()
            .zip(causes)
        {
            run["total"] = json!({"seconds": 5.0 + core + storage, "cpu_seconds": 5.0, "minor_faults": faults * 1e6,
                "core_wait_seconds": core, "page_fault_seconds": faults, "storage_wait_seconds": storage});
        }
        profile
    };
    let quiet = with([[1.0, 0.01, 0.0], [1.0, 0.01, 2.0], [1.0, 0.01, 0.0]]);
    let answer = compare(&quiet, &with([[4.0, 0.51, 1.0]; 3]))["answer"].take();
    let named = |it: &Value| {
        (
            it["cause"].clone(),
            it["added_share"].clone(),
            it["advice"][0].clone(),
        )
    };
    assert_eq!(
        Vec::from_iter(answer["grown"].as_array().unwrap().iter().map(named)),
        [
            (json!("core_wait"), json!(0.3), Value::Null),
            (json!("page_faults"), json!(0.05), json!("allocator"))
        ]
    );
    assert_eq!(answer["uncertain"], json!(["waiting for storage"]));

    let [idle, barely_waiting] = [0.0, 9e-5].map(|core| {
        let mut profile = quiet.clone();
        for run in profile["runs"].as_array_mut().unwrap() {
            run["total"] = json!({"seconds": 0.5, "cpu_seconds": 5e-5, "core_wait_seconds": core});
        }
        profile
    });
    assert_eq!(
        compare(&idle, &barely_waiting)["answer"]["grown"],
        json!([])
    );
}

#[test]
fn a_slower_wake_up_leads_to_halt_polling_and_an_older_profile_has_none() {
    let plain: Value = serde_json::from_str(include_str!(
        "../fixtures/formats/profile-v1-overheads.json"
    ))
    .unwrap();
    let mut slower = plain.clone();
    slower["wakeup_ns"] = json!(plain["wakeup_ns"].as_f64().unwrap() * 2.0);
    let grown = &compare(&plain, &slower)["answer"]["grown"];
    assert_eq!(grown.as_array().unwrap().len(), 1);
    assert_eq!(
        (&grown[0]["growth"], &grown[0]["advice"][0]),
        (&json!(2.0), &json!("halt_polling"))
    );

    let mut again = plain.clone();
    again["wakeup_ns"] = json!(plain["wakeup_ns"].as_f64().unwrap() * 1.4);
    assert_eq!(compare(&plain, &again)["answer"]["grown"], json!([]));

    let older = serde_json::from_str(include_str!("../fixtures/formats/profile-v1.json")).unwrap();
    assert_eq!(
        row(
            &compare(&older, &slower),
            "probes",
            "wake-up on another vCPU"
        )["ratio"],
        Value::Null
    );
}

#[test]
fn what_one_side_lacks_or_cut_off_has_no_ratio() {
    let (mut plain, mut confidential) = (phased(&[(1.0, 5.0)]), phased(&[(2.0, 5.0)]));
    plain["runs"][0]["total"]["cycles"] = json!(9);
    plain["technology"] = json!("tdx");
    confidential["technology"] = json!("none");
    confidential["runs"][0]["phases"][0]["timed_out"] = json!(true);
    confidential["runs"][0]["phases"][1]["name"] = json!("other");
    let found = compare(&plain, &confidential);
    for (section, measure) in [
        ("total", "cycles"),
        ("load", "time"),
        ("query", "time"),
        ("other", "time"),
    ] {
        assert_eq!(row(&found, section, measure)["ratio"], Value::Null);
    }
    let notes = found["notes"].to_string();
    assert!(
        notes.contains("swapped") && notes.contains("The phases differ"),
        "{notes}"
    );
}

#[test]
fn two_calibrations_are_compared() {
    let plain: Value =
        serde_json::from_str(include_str!("../fixtures/formats/profile-v1.json")).unwrap();
    let mut slower = plain.clone();
    slower["dram_latency_ns"] = json!(plain["dram_latency_ns"].as_f64().unwrap() * 2.0);
    let found = compare(&plain, &slower);
    assert_eq!(row(&found, "probes", "DRAM latency")["ratio"], 2.0);
    assert_eq!(
        row(&found, "latency by working set", "1.0 MiB")["ratio"],
        1.0
    );
}

/// Synthetic: the recorded profile with intervals of `±width`, and other values in two of them.
fn with_intervals(dram_ns: f64, translation_ns: f64, on_huge_ns: f64, width: f64) -> Value {
    let mut profile: Value =
        serde_json::from_str(include_str!("../fixtures/formats/profile-v1.json")).unwrap();
    profile["dram_latency_ns"] = json!(dram_ns);
    profile["translation_ns"] = json!(translation_ns);
    profile["translation_in_curve_ns"] = json!(on_huge_ns);
    for name in [
        "cache_budget_bytes",
        "cache_latency_ns",
        "dram_latency_ns",
        "translation_ns",
        "translation_in_curve_ns",
        "bandwidth_bytes_per_second",
        "copy_bytes_per_second",
    ] {
        let value = profile[name].as_f64().unwrap();
        profile["intervals"][name] =
            json!({"low": value * (1.0 - width), "high": value * (1.0 + width)});
    }
    profile
}

#[test]
fn a_difference_within_the_intervals_is_no_cause() {
    let answer = |width, on_huge_ns| {
        let plain = with_intervals(100.0, 30.0, 10.0, width);
        compare(&plain, &with_intervals(120.0, 40.0, on_huge_ns, width))["answer"].take()
    };
    let noisy = answer(0.2, 10.0);
    assert_eq!(noisy["grown"], json!([]));
    assert_eq!(noisy["uncertain"], json!(["DRAM latency", "translation"]));

    // DRAM's intervals do not overlap here, but less than the least growth lies between them.
    assert_eq!(answer(0.06, 10.0)["uncertain"], json!(["DRAM latency"]));

    let steady = answer(0.02, 10.0);
    assert_eq!(steady["uncertain"], json!([]));
    assert_eq!(steady["grown"][0]["advice"], json!(["huge_pages"]));
    assert_eq!(steady["grown"][1]["measure"], "DRAM latency");
    // Huge pages that save nothing beyond the interval are no remedy.
    assert_eq!(answer(0.02, 39.0)["grown"][0]["advice"], json!([]));
}

#[test]
fn translation_without_an_interval_is_no_cause() {
    let mut old = with_intervals(100.0, 123.0, 10.0, 0.0);
    old["intervals"].take();
    let found = compare(&with_intervals(100.0, 40.0, 10.0, 0.02), &old);
    assert_eq!(found["answer"]["uncertain"], json!(["translation"]));
    assert!(found["notes"].to_string().contains("has no intervals"));
}

#[test]
fn two_evaluations_are_totalled_over_the_queries_that_both_have() {
    let (cluster, place) = (Cluster::builder().start(), Place::new());
    place.write("q.sql", "SELECT 1;\nSELECT 2;\nSELECT 3;\n");
    place.write("config.toml", "");
    let printed = place
        .run(
            "evaluate q.sql --json --config config.toml --dsn",
            &[&cluster.dsn()],
        )
        .unwrap();
    let plain: Value = serde_json::from_str(&printed).unwrap();
    let mut slower = plain.clone();
    let queries = slower["queries"].as_array_mut().unwrap();
    queries.pop();
    for query in queries {
        for ms in query["arms"]["stock"]["runs_ms"].as_array_mut().unwrap() {
            *ms = json!(ms.as_f64().unwrap() * 2.0);
        }
    }
    let found = compare(&plain, &slower);
    assert_eq!(row(&found, "total", "stock")["ratio"], 2.0);
    assert_eq!(row(&found, "q.sql:2", "stock again")["ratio"], 1.0);
    assert!(
        found["notes"]
            .to_string()
            .contains("only one file has them: q.sql:3.")
    );
}

#[test]
fn a_file_that_cannot_be_used_is_refused_with_the_cause() {
    let place = Place::new();
    let good = phased(&[(1.0, 1.0)]).to_string();
    place.write("good.json", &format!("\u{feff}{good}\r\n"));
    for (text, cause) in [
        ("time 1.0", "it is not the JSON of"),
        ("{}", "it is not from `cvmtune profile -o`"),
        (
            &good.replace("\"version\":1", "\"version\":2"),
            "upgrade cvmtune",
        ),
        (&good.replace("seconds", "secs"), "unknown variant `secs`"),
        (&good.replace("2.0", "-2.0"), "negative"),
        (&phased(&[]).to_string(), "no finished run"),
        (
            include_str!("../fixtures/formats/profile-v1.json"),
            "give two of one kind",
        ),
    ] {
        place.write("bad.json", text);
        let complaint = place.run("compare good.json bad.json", &[]).unwrap_err();
        assert!(
            complaint.contains(cause) && complaint.contains("bad.json"),
            "{complaint}"
        );
    }
    assert!(
        place
            .run("compare good.json good.json --html ./good.json", &[])
            .unwrap_err()
            .contains("overwrite")
    );
}
