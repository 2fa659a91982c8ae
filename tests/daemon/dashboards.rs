//! The dashboards and the alert rules, against a real Prometheus.

use std::fs;
use std::net::{SocketAddr, TcpListener};
use std::process::{Command, Stdio};

use cvmtune_testkit::{ChildGuard, PATIENCE, is_installed, wait_for};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::harness::{Daemon, get};
use crate::synthetic::{exported_names, full_snapshot, readings, serve, with_a_second_cluster};

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/dashboards");

fn dashboards() -> [Value; 2] {
    ["vm", "fleet"]
        .map(|name| serde_json::from_str(&read(&format!("grafana/{name}.json"))).unwrap())
}

fn read(name: &str) -> String {
    fs::read_to_string(format!("{FOLDER}/{name}")).unwrap()
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The rows and the panels in their order, with those inside a collapsed row.
fn panels(dashboard: &Value) -> impl Iterator<Item = &Value> {
    (items(&dashboard["panels"]).iter())
        .flat_map(|panel| [panel].into_iter().chain(items(&panel["panels"])))
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn unknown_metrics(text: &str) -> Vec<&str> {
    let exported = exported_names();
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words
        .filter(|word| word.starts_with("cvmtune_") && !exported.contains(*word))
        .collect()
}

#[test]
fn only_metrics_that_are_exported_are_named() {
    assert_eq!(
        unknown_metrics("cvmtune_eta_dm or rate(cvmtune_eta{}[1m])"),
        ["cvmtune_eta"]
    );
    for file in [
        "grafana/vm.json",
        "grafana/fleet.json",
        "prometheus/alerts.yml",
        "prometheus/alerts.test.yml",
    ] {
        assert_eq!(unknown_metrics(&read(file)), [""; 0], "{file}");
    }
}

#[test]
fn each_panel_explains_itself_follows_the_variables_and_fits_the_grid() {
    for dashboard in dashboards() {
        let variables: Vec<_> = items(&dashboard["templating"]["list"])
            .iter()
            .map(|variable| text(&variable["name"]))
            .collect();
        assert_eq!(variables, ["datasource", "job", "instance"]);
        let panels: Vec<_> = panels(&dashboard)
            .filter(|panel| panel["type"] != "row")
            .collect();
        assert!(panels.len() > 10);
        for (panel, start) in
            panels
                .iter()
                .zip(["Is it working", "Where does the overhead", "What ha"])
        {
            assert!(text(&panel["title"]).starts_with(start), "{panel}");
        }
        for panel in panels {
            let (defaults, place) = (&panel["fieldConfig"]["defaults"], &panel["gridPos"]);
            for said in [
                &panel["description"],
                &defaults["unit"],
                &defaults["noValue"],
            ] {
                assert_ne!(text(said), "", "{panel}");
            }
            assert!(place["x"].as_u64().unwrap() + place["w"].as_u64().unwrap() <= 24);
            assert_eq!(panel["datasource"]["uid"], "${datasource}");
            assert!(!items(&panel["targets"]).is_empty());
            for query in items(&panel["targets"])
                .iter()
                .map(|target| text(&target["expr"]))
            {
                for variable in ["$job", "$instance"] {
                    assert_eq!(
                        query.matches(variable).count(),
                        query.matches('{').count(),
                        "{query}"
                    );
                }
            }
        }
    }
}

#[test]
fn each_alert_has_a_runbook_and_passes_its_cases() {
    let (rules, cases) = (
        read("prometheus/alerts.yml"),
        read("prometheus/alerts.test.yml"),
    );
    for rule in rules.split("- alert: ").skip(1) {
        let name = rule.lines().next().unwrap();
        assert!(
            rule.contains("severity: ") && rule.contains("runbook: "),
            "{name}"
        );
        assert!(
            cases.contains(name) && include_str!("../../docs/monitoring.md").contains(name),
            "{name}"
        );
    }
    if !is_installed("promtool") {
        return;
    }
    for arguments in [
        ["test", "rules", "alerts.test.yml"],
        ["check", "config", "prometheus.yml"],
    ] {
        let output = Command::new("promtool")
            .args(arguments)
            .current_dir(format!("{FOLDER}/prometheus"))
            .output()
            .unwrap();
        assert!(output.status.success(), "{output:?}");
    }
}

struct Prometheus {
    address: SocketAddr,
    _process: ChildGuard,
}

impl Prometheus {
    fn scraping(daemon: &Daemon, targets: [SocketAddr; 2]) -> Self {
        let [first, second] = targets;
        let config = format!(
            "rule_files: ['{FOLDER}/prometheus/alerts.yml']
scrape_configs: [{{job_name: cvmtune, scrape_interval: 1s, static_configs: [{{targets: ['{first}', '{second}']}}]}}]"
        );
        fs::write(daemon.path("prometheus.yml"), config).unwrap();
        let address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let mut command = Command::new("prometheus");
        command.current_dir(daemon.path("")).stderr(Stdio::null());
        command.args([
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=tsdb",
            &format!("--web.listen-address={address}"),
        ]);
        Self {
            address,
            _process: ChildGuard::spawn(&mut command),
        }
    }

    /// The values, with the variables filled in as Grafana would. None if it refuses the query.
    fn ask(&self, query: &str, instance: &str) -> Option<Vec<f64>> {
        let variables = [
            ("$job", "cvmtune"),
            ("$instance", instance),
            ("$__rate_interval", "1m"),
            ("$__range", "1h"),
        ];
        let query = variables
            .iter()
            .fold(query.to_owned(), |query, (name, value)| {
                query.replace(name, value)
            });
        let query = utf8_percent_encode(&query, NON_ALPHANUMERIC);
        let (_, answer) = get(&format!(
            "http://{}/api/v1/query?query={query}",
            self.address
        ))
        .ok()?;
        let answer: Value = serde_json::from_str(&answer).ok()?;
        let value = |series: &Value| text(&series["value"][1]).parse().ok();
        answer["data"]["result"]
            .as_array()?
            .iter()
            .map(value)
            .collect()
    }
}

#[test]
fn every_query_runs_on_the_real_daemon_and_has_data_where_every_source_works() {
    if !is_installed("prometheus") {
        return;
    }
    let daemon = Daemon::running(
        "[sampling]\ncounters = false\n[parameters]\ncache_budget_bytes = \"3 MiB\"\n",
    );
    let (synthetic, snapshots) = serve(with_a_second_cluster(full_snapshot()));
    let prometheus = Prometheus::scraping(&daemon, [daemon.address(), synthetic]);
    wait_for("a few scrapes of both", PATIENCE, || {
        snapshots.send_modify(|snapshot| {
            snapshot.totals.add(readings());
            snapshot
                .clusters
                .values_mut()
                .flat_map(|cluster| cluster.server_settings.values_mut())
                .for_each(|value| *value += 1.0);
        });
        (prometheus.ask("count(count_over_time(cvmtune_eta_dm[1h]) > 2)", "")? == [3.0])
            .then_some(())
    });
    let (real, synthetic) = (daemon.address().to_string(), synthetic.to_string());
    assert_eq!(
        prometheus
            .ask("cvmtune_cache_budget_bytes{instance='$instance'}", &real)
            .unwrap(),
        [3_145_728.0]
    );

    let has_data = |query: &str, instance| {
        let values = prometheus
            .ask(query, instance)
            .unwrap_or_else(|| panic!("refused: {query}"));
        !values.is_empty() && values.iter().all(|value| value.is_finite())
    };
    for dashboard in dashboards() {
        let mut row = 0;
        for panel in panels(&dashboard) {
            row += usize::from(panel["type"] == "row");
            for target in items(&panel["targets"]) {
                let (query, legend) = (text(&target["expr"]), text(&target["legendFormat"]));
                assert!(has_data(query, &synthetic), "no data: {query}");
                let clusters =
                    prometheus.ask(&format!("count by (pg_cluster) ({query})"), &synthetic);
                let names_the_cluster = legend.contains("{{pg_cluster}}");
                assert_eq!(clusters.unwrap().len() == 2, names_the_cluster, "{query}");
                let is_reported = !query.contains("l3_reported")
                    || daemon.metric("cvmtune_l3_reported_bytes").is_some();
                let needs_only_the_daemon = row == 2 || panel["title"] == "Is it working?";
                assert!(
                    has_data(query, &real) || !needs_only_the_daemon || !is_reported,
                    "the real daemon lacks {query}"
                );
                if dashboard["uid"] == "cvmtune-fleet" {
                    assert!(has_data(query, ".*"), "no data for both: {query}");
                }
            }
        }
        for mark in items(&dashboard["annotations"]["list"]) {
            assert!(has_data(text(&mark["expr"]), &synthetic), "{mark}");
        }
        for variable in &items(&dashboard["templating"]["list"])[1..] {
            let series = text(&variable["query"])
                .strip_prefix("label_values(")
                .unwrap();
            assert!(
                has_data(series.rsplit_once(',').unwrap().0, ""),
                "{variable}"
            );
        }
    }
}
