use std::{fs, process::Stdio};

use http::{Method, Request, StatusCode};
use selvage_client::grpc::{self, Target};
use selvage_config::{Endpoint, Tls, TlsMode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use super::{Namespace, holds, namespace::Server, until};

/// A chain's REST routes. The API server passes requests on to a Service's ready pods, so the
/// tests need no route into the cluster.
#[derive(Clone)]
pub(crate) struct Ledger {
    server: Server,
    services: String,
    chain: String,
    pub(crate) scheme: &'static str,
    pub(crate) key: String,
}

impl Ledger {
    /// With the key that the operator generated.
    pub(crate) async fn of(namespace: &Namespace, chain: &str) -> Self {
        let key = &namespace.secret(&format!("{chain}-api-keys")).await["key"];
        Self::with_key(namespace, chain, key)
    }

    pub(crate) fn with_key(namespace: &Namespace, chain: &str, key: &str) -> Self {
        let (server, services) = (namespace.server.clone(), namespace.path("services"));
        Self { server, services, chain: chain.into(), scheme: "http", key: key.into() }
    }

    /// A GET, or with a body a POST, to a route of the `ordering` or `query` Service.
    pub(crate) async fn call(
        &self,
        service: &str,
        route: &str,
        body: &Value,
    ) -> Result<(StatusCode, Value), String> {
        let Self { services, scheme, chain, key, .. } = self;
        let mut request = Request::builder()
            .method(if body.is_null() { Method::GET } else { Method::POST })
            .uri(format!("{services}/{scheme}:{chain}-{service}:rest/proxy{route}"))
            .header("content-type", "application/json");
        if !key.is_empty() {
            request = request.header("x-api-key", key);
        }
        let (status, body) = self.server.send(request, body).await?;
        Ok((status, serde_json::from_slice(&body).unwrap_or_default()))
    }

    /// Repeats a call until it gets that status, and gives the answer.
    pub(crate) async fn expect(
        &self,
        status: u16,
        service: &str,
        route: &str,
        body: &Value,
    ) -> Value {
        until(&format!("{status} from {route}"), async || {
            let (got, answer) = self.call(service, route, body).await?;
            holds(got == status, format!("{got} {answer}")).map(|()| answer)
        })
        .await
    }

    pub(crate) fn route(&self, rest: &str) -> String {
        format!("/api/ledger/chains/{}/{rest}", self.chain)
    }

    /// Sends an event about an entity of the same id, and waits until it has that status.
    pub(crate) async fn send(&self, id: &str, status: &str) -> Value {
        let event = json!({"event_id": id, "entity_id": id, "event_type": "checked"});
        let route = self.route(&format!("events?wait={status}"));
        until(&format!("event {id} to be {status}"), async || {
            let (_, answer) = self.call("ordering", &route, &event).await?;
            let has_passed = answer["status"] == status || answer["status"] == "committed";
            holds(has_passed, &answer).map(|()| answer)
        })
        .await
    }

    pub(crate) async fn block_hash(&self, number: &Value) -> Value {
        let route = self.route(&format!("blocks/{number}"));
        let hash = self.expect(200, "ordering", &route, &Value::Null).await["hash"].take();
        assert!(hash.is_string());
        hash
    }
}

impl Namespace {
    /// Runs SQL in a PostgreSQL pod.
    pub(crate) async fn sql(&self, pod: &str, statement: &str) -> Result<String, String> {
        let psql = r#"PATH=$PATH:$(echo /usr/lib/postgresql/*/bin) psql -h /tmp -U selvage -Atc "$0" postgres"#;
        self.try_kubectl(&format!("exec {pod} -- sh -c"), &[psql, statement]).await
    }

    /// The events' state, by key, that a replay of the blocks in a sidecar's volume gives.
    pub(crate) async fn replay(&self, sidecar: &str) -> Result<Vec<String>, String> {
        let replay = "cd /tmp && rm -rf copy && cp -r /var/lib/selvage/ledger copy && selvage replay copy --state -";
        let state = self.try_kubectl(&format!("exec {sidecar} -- sh -c"), &[replay]).await?;
        Ok(state.lines().filter_map(|row| row.strip_prefix("events\t")).map(String::from).collect())
    }

    /// The TLS settings of an application that has mounted a Secret.
    pub(crate) async fn mount(&self, secret: &str) -> (Tls, TempDir) {
        let directory = tempfile::tempdir().unwrap();
        for (file, content) in self.secret(secret).await {
            fs::write(directory.path().join(file), content).unwrap();
        }
        let tls = Tls {
            mode: TlsMode::Mtls,
            cert_path: Some(directory.path().join("tls.crt")),
            key_path: Some(directory.path().join("tls.key")),
            ca_cert_paths: vec![directory.path().join("ca.crt")],
            ..Tls::default()
        };
        (tls, directory)
    }

    /// Makes a gRPC call to a pod of a Service. A forwarded port gets round any NetworkPolicy, so
    /// only TLS can refuse it.
    pub(crate) async fn call_grpc(
        &self,
        service: &str,
        port: u16,
        tls: &Tls,
    ) -> Result<(), String> {
        let (address, _forward) = until("a forwarded port", async || {
            let mut forward = Command::new("kubectl")
                .args(["port-forward", "--namespace", &self.name, "--address", "127.0.0.1"])
                .args([format!("service/{service}"), format!(":{port}")])
                .stdout(Stdio::piped())
                .stderr(Stdio::null())
                .kill_on_drop(true)
                .spawn()
                .unwrap();
            let mut line = String::new();
            BufReader::new(forward.stdout.as_mut().unwrap()).read_line(&mut line).await.unwrap();
            let address = line.split(' ').find_map(|word| word.parse().ok());
            Ok((address.ok_or("kubectl forwarded none")?, forward))
        })
        .await;
        let endpoint = Endpoint::new(format!("{service}.{}.svc", self.name), port);
        let channel = grpc::dial(Target { endpoint, address: Some(address) }, tls);
        grpc::check_health(channel).await.map_err(|status| format!("{status:?}"))
    }

    /// The sum of a metric's series in a pod.
    pub(crate) async fn metric(&self, pod: &str, port: u16, metric: &str) -> f64 {
        until(metric, async || self.try_metric(pod, port, metric).await).await
    }

    pub(crate) async fn try_metric(
        &self,
        pod: &str,
        port: u16,
        metric: &str,
    ) -> Result<f64, String> {
        let request = Request::get(format!("{}/{pod}:{port}/proxy/metrics", self.path("pods")));
        let (status, page) = self.server.send(request, &Value::Null).await?;
        holds(status == 200, status)?;
        let page = String::from_utf8(page).unwrap();
        let series = page.lines().filter(|line| line.starts_with(metric));
        Ok(series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum())
    }
}
