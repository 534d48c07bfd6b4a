//! Starts a SubChain and its Committer, with each service in a process of its own.

use std::fs;

use selvage_identity::{Authority, Validity};
use selvage_testkit::{Postgres, Process};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use crate::{address, get, http, until};

pub(crate) struct Service {
    pub(crate) name: &'static str,
    pub(crate) monitoring: String,
    pub(crate) process: Process,
    command: Command,
}

impl Service {
    pub(crate) async fn restart(&mut self) {
        self.process.kill().await;
        self.process = Process::spawn(&mut self.command);
    }

    /// Returns the value of the first series whose name and labels begin with `series`.
    pub(crate) async fn metric(&self, series: &str) -> Result<f64, String> {
        let page = get(&format!("http://{}/metrics", self.monitoring), &[]).await?;
        let line = page.lines().find(|line| line.starts_with(series));
        line.and_then(|line| line.rsplit(' ').next()?.parse().ok()).ok_or(format!("no {series}"))
    }

    pub(crate) async fn until_metric(&self, series: &str, wanted: f64) {
        until(&format!("{series} of {wanted} from the {}", self.name), async || {
            let found = self.metric(series).await?;
            (found == wanted).then_some(()).ok_or(format!("it is {found}"))
        })
        .await;
    }
}

pub(crate) struct System {
    /// The ordering replicas come first.
    pub(crate) services: Vec<Service>,
    rest: Vec<String>,
    _directory: TempDir,
}

impl System {
    /// Starts each service with the environment `variables` for its name. Returns once an event has
    /// been committed.
    pub(crate) async fn start(
        replicas: usize,
        variables: impl Fn(&str) -> Vec<(&'static str, String)>,
    ) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let path = |name: &str| directory.path().join(name);
        let mut services = Vec::new();
        let mut start = |name: &'static str, endpoint: &str, mut settings: Value| {
            let (monitoring, file) = (address(), path(&format!("{}.yaml", services.len())));
            settings["server"]["endpoint"] = endpoint.into();
            settings["monitoring"]["endpoint"] = monitoring.clone().into();
            settings["logging"] = json!({"format": "json", "logSpec": "info:selvage_rest=debug"});
            fs::write(&file, settings.to_string()).unwrap();
            if name == "ordering" && services.is_empty() {
                let mut init = std::process::Command::new(env!("CARGO_BIN_EXE_selvage"));
                assert!(
                    init.args(["chain", "init", "--config"]).arg(&file).status().unwrap().success()
                );
            }
            let mut command = Command::new(env!("CARGO_BIN_EXE_selvage"));
            command.args(["start", name, "--config"]).arg(file).env_clear();
            command.env("OTEL_BSP_SCHEDULE_DELAY", "50").envs(variables(name));
            services.push(Service {
                name,
                monitoring,
                process: Process::spawn(&mut command),
                command,
            });
        };

        let [sidecar, coordinator, verifier, vc, query] = [(); 5].map(|()| address());
        let (peers, rest): (Vec<_>, Vec<_>) = (0..replicas).map(|_| (address(), address())).unzip();
        for (ordinal, (grpc, rest)) in peers.iter().zip(&rest).enumerate() {
            let settings = json!({
                "rest": {"endpoint": rest},
                "data-path": path(&format!("ordering-{ordinal}")),
                "identity-path": path("identity"),
                // An election on a busy machine would repeat requests, and so split traces.
                "cluster": {"peers": peers, "election-timeout": "6s"},
                "batching": {"batch-timeout": "100ms"},
                "committer": {"endpoint": sidecar},
                "archive": {"url": format!("file://{}", path("archive").display())},
                "certification": {"rules": [{"expression": "event.event != 'bad'", "message": "no"}]},
            });
            start("ordering", grpc, settings);
        }
        let database = json!({"url": Postgres::shared().database().await});
        start("vc", &vc, json!({"database": database}));
        start("verifier", &verifier, json!({}));
        let pools = json!({
            "verifier": {"endpoints": [verifier]},
            "validator-committer": {"endpoints": [vc]},
            "batch-deadline": "5m",
        });
        start("coordinator", &coordinator, pools);

        let authority = Authority::new("authority", Validity::unlimited());
        let leaf = authority.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
        fs::write(path("tls.pem"), leaf.certificate_pem + &leaf.key_pem).unwrap();
        let tls = json!({"mode": "tls", "cert-path": path("tls.pem"), "key-path": path("tls.pem")});
        start("query", &query, json!({"database": database, "server": {"tls": tls}}));

        let genesis = path("identity/genesis.block");
        until("block 0", async || fs::metadata(&genesis).map_err(|error| error.to_string())).await;
        let settings = json!({
            "committer": {"endpoint": coordinator},
            "ledger": {"path": path("ledger")},
            "orderer": {"endpoints": peers, "latest-known-config-block-path": genesis},
        });
        start("sidecar", &sidecar, settings);
        let settings = json!({"sidecar": {"endpoint": sidecar}, "database": database});
        start("history", &address(), settings);

        let system = Self { services, rest, _directory: directory };
        for service in &system.services {
            service.until_metric("selvage_ready", 1.0).await;
        }
        system.commit(0, &event("first", "first"), None).await;
        system
    }

    pub(crate) fn service(&mut self, name: &str) -> &mut Service {
        self.services.iter_mut().find(|service| service.name == name).unwrap()
    }

    /// Posts to a chain route on one replica, and retries until that succeeds. Returns the
    /// response's body, and the trace id in its `traceresponse` header.
    pub(crate) async fn post(
        &self,
        replica: usize,
        route: &str,
        body: &Value,
        traceparent: Option<&str>,
    ) -> (Value, Option<String>) {
        let url = format!("http://{}/api/ledger/chains/default/{route}", self.rest[replica]);
        let response = until("answer", async || {
            let request = http().post(&url).json(body);
            let request =
                traceparent.iter().fold(request, |it, text| it.header("traceparent", *text));
            let response = request.send().await.and_then(|it| it.error_for_status());
            response.map_err(|error| error.to_string())
        })
        .await;
        let trace = response.headers().get("traceresponse");
        let trace = trace.map(|header| header.to_str().unwrap()[3..35].to_owned());
        (response.json().await.unwrap(), trace)
    }

    /// Posts an event, and waits until it is committed. Returns the trace id of the POST request.
    pub(crate) async fn commit(
        &self,
        replica: usize,
        event: &Value,
        parent: Option<&str>,
    ) -> Option<String> {
        let (_, trace) = self.post(replica, "events", event, parent).await;
        let id = event["event_id"].as_str().unwrap();
        let url = format!("http://{}/api/ledger/chains/default/events/{id}", self.rest[replica]);
        until("commit", async || {
            let outcome = crate::get_json(&url, &[("wait", "committed")]).await?;
            (outcome["status"] == "committed").then_some(()).ok_or(outcome.to_string())
        })
        .await;
        trace
    }
}

/// Text that every test event carries in its details, and that must never appear in a span.
pub(crate) const PAYLOAD: &str = "confidential";

pub(crate) fn event(id: &str, entity: &str) -> Value {
    json!({"event_id": id, "entity_id": entity, "event_type": "packed", "details": {"note": PAYLOAD}})
}

/// Returns the variables that make a service export to `otlp`, and sample `ratio` of the events.
pub(crate) fn exporting(otlp: &str, ratio: f64) -> Vec<(&'static str, String)> {
    vec![
        ("OTEL_EXPORTER_OTLP_ENDPOINT", otlp.into()),
        ("OTEL_TRACES_SAMPLER", "parentbased_traceidratio".into()),
        ("OTEL_TRACES_SAMPLER_ARG", ratio.to_string()),
    ]
}
