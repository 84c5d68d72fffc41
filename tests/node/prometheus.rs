//! The alert rules and the dashboard, on a real node's metrics.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::deploy::read;
use crate::log::Log;
use crate::site::Site;
use crate::support::witness::Log as ForkingLog;
use crate::support::{Process, free_address, get, post, repository, run};

/// The metrics of a node whose every part has had something to count.
fn live_metrics() -> String {
    let site = Site::new();
    let witness = free_address();
    fs::write(site.path("list"), "logs/v0\n").unwrap();
    let table = format!("[witness]\nname = 'example.com/w'\nlisten = '{witness}'\nlogs = 'list'\n");
    site.configure(&(table + &site.add_log("a")));
    let _node = site.start();
    post(witness, "/add-checkpoint", Log::new("a", 3).submission(0));
    site.metrics()
}

#[test]
fn every_metric_exists() {
    let metrics = live_metrics();
    let mut exposed = BTreeSet::new();
    for (name, kind) in metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '))
    {
        let suffix = [("counter", "_total"), ("histogram", "_bucket")]
            .into_iter()
            .find(|(known, _)| *known == kind);
        exposed.insert(format!("{name}{}", suffix.unwrap_or_default().1));
    }
    for path in [
        "prometheus/alerts.yml",
        "prometheus/alerts.test.yml",
        "grafana/onlooker.json",
    ] {
        let text = read(path);
        let words = text.split(|character: char| !character.is_alphanumeric() && character != '_');
        let named: Vec<_> = words.filter(|word| word.starts_with("onlooker_")).collect();
        assert!(!named.is_empty(), "{path}");
        named
            .into_iter()
            .for_each(|name| assert!(exposed.contains(name), "{path}: {name}"));
    }
}

#[test]
#[ignore = "needs promtool"]
fn each_rule_has_a_test_and_passes_it() {
    let tests = read("prometheus/alerts.test.yml");
    for rule in read("prometheus/alerts.yml")
        .lines()
        .filter_map(|line| line.split_once("- alert: "))
    {
        assert!(
            tests.contains(&format!("alertname: {}\n", rule.1)),
            "{rule:?}"
        );
    }
    let mut promtool = Command::new("promtool");
    run(promtool
        .args(["test", "rules", "alerts.test.yml"])
        .current_dir(repository("deploy/prometheus")))
    .expect_code(0);
}

/// Each series of an instant query, as its labels and its value.
fn query(prometheus: SocketAddr, expression: &str) -> Vec<(Value, f64)> {
    let encoded: String = url::form_urlencoded::byte_serialize(expression.as_bytes()).collect();
    let reply = get(prometheus, &format!("/api/v1/query?query={encoded}"));
    assert_eq!(reply.status, 200, "{expression}: {}", reply.text());
    let sample = |series: &Value| {
        (
            series["metric"].clone(),
            series["value"][1].as_str().unwrap().parse().unwrap(),
        )
    };
    reply.json()["data"]["result"]
        .as_array()
        .unwrap()
        .iter()
        .map(sample)
        .collect()
}

/// The alerts that fire or are about to, each with its log.
fn alerts(prometheus: SocketAddr) -> BTreeSet<String> {
    let name = |labels: &Value| {
        ["alertname", "log"]
            .map(|label| labels[label].as_str().unwrap_or("-"))
            .join(" ")
    };
    query(prometheus, "ALERTS")
        .iter()
        .map(|(labels, _)| name(labels))
        .collect()
}

/// What each panel shows, with the variables filled in as Grafana does for "All".
fn panels(prometheus: SocketAddr) -> BTreeMap<String, Vec<f64>> {
    let dashboard: Value = serde_json::from_str(&read("grafana/onlooker.json")).unwrap();
    let values = |target: &Value| {
        let expression = target["expr"]
            .as_str()
            .unwrap()
            .replace("$__rate_interval", "1m")
            .replace("$instance", ".*");
        query(prometheus, &expression)
            .into_iter()
            .map(|(_, value)| value)
    };
    let shown = |panel: &Value| {
        Some((
            panel["title"].as_str()?.into(),
            panel["targets"]
                .as_array()?
                .iter()
                .flat_map(values)
                .collect(),
        ))
    };
    dashboard["panels"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(shown)
        .collect()
}

#[test]
#[ignore = "needs prometheus"]
fn a_live_prometheus_is_quiet_until_there_is_trouble_and_fills_every_panel() {
    let site = Site::new();
    let [witness, prometheus] = [(); 2].map(|()| free_address());
    let forking = ForkingLog::new("forking");
    let [fed, forked, gone] = ["fed", "forked", "gone"].map(|log| site.add_log(log));
    let init = ["witness", "init", "--name", "w", "--state", "state/witness"];
    let vkey = run(crate::support::onlooker(init).current_dir(&site.dir))
        .expect_code(0)
        .stdout
        .trim()
        .to_owned();
    fs::write(
        site.path("policy"),
        format!("witness w {vkey} http://{witness}\nquorum w\n"),
    )
    .unwrap();
    site.configure(&format!(
        "[witness]\nname = 'w'\nlisten = '{witness}'\nlog = ['{}', '{}']\n[monitor-defaults]\nevery = 0.2\n\
         {fed}policy = 'policy'\nfeed = 'w'\n{forked}{gone}",
        Log::new("fed", 0).vkey(),
        forking.vkey()
    ));
    let mut node = site.start();
    node.wait_until("reports", || {
        ["fed", "forked", "gone"]
            .iter()
            .all(|log| site.checked_size(log) == Some(3))
    });
    assert_eq!(
        post(witness, "/add-checkpoint", forking.request(0, 3)).status,
        200
    );

    let config = json!({
        "global": {"scrape_interval": "200ms", "evaluation_interval": "200ms"},
        "rule_files": [repository("deploy/prometheus/alerts.yml")],
        "scrape_configs": [{"job_name": "onlooker", "static_configs": [{"targets": [site.address]}]}],
    });
    fs::write(site.path("prometheus.yml"), config.to_string()).unwrap();
    let mut command = Command::new("prometheus");
    command.args([
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=samples",
    ]);
    let mut server = Process::listening(
        command
            .arg(format!("--web.listen-address={prometheus}"))
            .current_dir(&site.dir),
        prometheus,
    );
    server.wait_until("readiness", || get(prometheus, "/-/ready").status == 200);
    server.wait_until("scrapes", || {
        !query(prometheus, "sum_over_time(up[1m]) > 5").is_empty()
    });
    server.wait_until("quiet", || alerts(prometheus).is_empty());

    assert_eq!(
        post(witness, "/add-checkpoint", forking.fork(0, 1).request(3, 3)).status,
        422
    );
    site.logs
        .lock()
        .unwrap()
        .insert("forked".into(), Log::forked("forked", 3));
    site.logs.lock().unwrap().remove("gone");
    let expected = [
        "OnlookerConflict forked",
        "OnlookerMonitorStale gone",
        "OnlookerWitnessIncident -",
        "OnlookerWitnessFork -",
    ];
    server.wait_until("the alerts", || {
        expected
            .iter()
            .all(|&alert| alerts(prometheus).contains(alert))
    });
    assert!(
        !alerts(prometheus)
            .iter()
            .any(|alert| alert.ends_with(" fed"))
    );

    server.wait_until("every panel", || {
        panels(prometheus)
            .values()
            .all(|values| !values.is_empty() && values.iter().all(|value| value.is_finite()))
    });
    let shown = panels(prometheus);
    for (title, value) in [
        ("Logs with a conflict", 1.0),
        ("Logs watched", 3.0),
        ("Forks and origin clashes kept", 1.0),
        ("Store and key errors in the last hour", 0.0),
        ("Known logs", 2.0),
        ("Registered logs", 0.0),
    ] {
        assert_eq!(shown[title], [value], "{title}");
    }
}
