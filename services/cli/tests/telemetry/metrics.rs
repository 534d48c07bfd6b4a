//! Checks the chart's dashboards and alerts against a real Prometheus.

use std::{fs, path::Path};

use selvage_testkit::Process;
use serde_json::{Value, json};

use crate::{
    address, get_json,
    jaeger::Jaeger,
    monitoring, repository,
    system::{Service, System, event, exporting},
    tool, until,
};

/// The dashboards' variables, with the values that Grafana would substitute.
const VARIABLES: [(&str, &str); 3] =
    [("$namespace", "team"), ("$resource", "logistics"), ("$__rate_interval", "5m")];

fn read(path: &Path) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn rules() -> Vec<Value> {
    items(&read(&monitoring("alerts.yaml"))["groups"])
        .flat_map(|it| items(&it["rules"]))
        .cloned()
        .collect()
}

/// Starts a Prometheus that scrapes `services` as if Kubernetes had listed their pods, with the
/// PodMonitor's relabelings.
fn prometheus(directory: &Path, listen: &str, services: &[Service]) -> Process {
    let target = |(index, service): (usize, &Service)| {
        let owner = if service.name == "ordering" { "subchain" } else { "committer" };
        let labels = json!({
            "namespace": "team",
            "pod": format!("logistics-{index}"),
            "__meta_kubernetes_pod_container_name": service.name,
            format!("__meta_kubernetes_pod_label_selvage_dev_{owner}"): "logistics",
        });
        json!({"targets": [service.monitoring], "labels": labels})
    };
    let relabelings = read(&monitoring("relabelings.yaml")).to_string().replace("Label", "_label");
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [monitoring("alerts.yaml")],
        "scrape_configs": [{
            "job_name": "pods",
            "static_configs": services.iter().enumerate().map(target).collect::<Value>(),
            "relabel_configs": serde_json::from_str::<Value>(&relabelings).unwrap(),
        }],
    });
    fs::write(directory.join("prometheus.yml"), config.to_string()).unwrap();
    let mut command = tool("prometheus");
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]);
    Process::spawn(command.args(["--web.listen-address", listen]).current_dir(directory))
}

/// Returns every dashboard query, and a query for each series that a variable or a rule selects.
fn queries() -> Vec<String> {
    let mut queries = Vec::new();
    for file in fs::read_dir(monitoring("dashboards")).unwrap() {
        let dashboard: Value =
            serde_json::from_slice(&fs::read(file.unwrap().path()).unwrap()).unwrap();
        let targets = items(&dashboard["panels"]).flat_map(|panel| items(&panel["targets"]));
        queries.extend(targets.map(|target| target["expr"].as_str().unwrap().to_owned()));
        for variable in items(&dashboard["templating"]["list"]).filter(|it| it["type"] == "query") {
            let arguments =
                variable["query"].as_str().unwrap().strip_prefix("label_values(").unwrap();
            let (series, label) = arguments.trim_end_matches(')').rsplit_once(", ").unwrap();
            queries.push(format!("{}, {label}=~\".+\"}}", series.trim_end_matches('}')));
        }
    }
    for rule in rules() {
        let expression = rule["expr"].as_str().unwrap();
        for (brace, _) in expression.match_indices('{') {
            let start = expression[..brace].rfind([' ', '(', '\n']).map_or(0, |before| before + 1);
            queries.push(expression[start..].split_inclusive('}').next().unwrap().into());
        }
        queries.extend(rule["record"].as_str().map(Into::into));
    }
    let fill =
        |query| VARIABLES.iter().fold(query, |it: String, (name, value)| it.replace(name, value));
    queries.into_iter().map(fill).collect()
}

#[tokio::test]
async fn every_query_returns_data_from_a_loaded_system_that_is_quiet() {
    let jaeger = Jaeger::start().await;
    let system = System::start(3, |_| exporting(&jaeger.otlp, 0.01)).await;
    let (directory, listen) = (tempfile::tempdir().unwrap(), address());
    let _prometheus = prometheus(directory.path(), &listen, &system.services);
    let url = format!("http://{listen}/api/v1/query");
    let values = async |query: &str| {
        let answer = get_json(&url, &[("query", query)]).await?;
        assert_ne!(answer["errorType"], "bad_data", "{query}: {answer}");
        let found = answer["data"]["result"].as_array().into_iter().flatten();
        let found =
            found.map(|series| series["value"][1].as_str().unwrap().parse::<f64>().unwrap());
        Ok::<_, String>(found.filter(|value| value.is_finite()).count())
    };

    let (mut unanswered, mut round) = (queries(), 0);
    assert!(unanswered.len() > 60, "{unanswered:?}");
    until("data", async || {
        round += 1;
        let bulk: Value = (0..50)
            .map(|at| event(&format!("{round}-{at}"), &format!("crate-{}", at % 7)))
            .collect();
        system.post(round % 3, "events/bulk", &bulk, None).await;
        while let Some(query) = unanswered.last() {
            if values(query).await? == 0 {
                return Err(format!("{query} gives none"));
            }
            unanswered.pop();
        }
        Ok(())
    })
    .await;

    // The disk of the machine that runs the test may really be filling, so that alert is ignored.
    let alerts = r#"ALERTS{alertstate="firing", alertname!="SelvageDiskFilling"}"#;
    assert_eq!(values(alerts).await, Ok(0));
    for service in &system.services {
        let log = service.process.output();
        assert!(log.lines().count() < 30 && !log.contains(r#""level":"ERROR""#), "{log}");
    }
}

#[tokio::test]
async fn every_alert_fires_and_clears_and_has_a_runbook_entry() {
    let tests = monitoring("alerts.test.yaml");
    let mut promtool = Process::spawn(tool("promtool").args(["test", "rules"]).arg(&tests));
    assert!(promtool.wait().await.success());

    let (tests, runbook) =
        (read(&tests), fs::read_to_string(repository("docs/tasks/alerts.md")).unwrap());
    for rule in rules() {
        let Some(alert) = rule["alert"].as_str() else { continue };
        let fires_then_clears = |test: &Value| {
            let checks =
                items(&test["alert_rule_test"]).filter(|check| check["alertname"] == alert);
            let firing: Vec<_> = checks.map(|check| !check["exp_alerts"][0].is_null()).collect();
            firing.windows(2).any(|pair| pair == [true, false])
        };
        assert!(items(&tests["tests"]).any(fires_then_clears), "{alert} has no such test");
        assert!(runbook.contains(&format!("\n### {alert}\n")), "{alert} is not in the runbook");
        let anchor = format!("docs/tasks/alerts.md#{}", alert.to_lowercase());
        assert_eq!(rule["annotations"]["runbook_url"], anchor);
    }
}
