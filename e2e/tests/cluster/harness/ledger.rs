//! Calls a ledger's REST and gRPC APIs, and checks the contents of its database.

use std::{collections::BTreeSet, fs, net::SocketAddr, process::Stdio};

use http::{Method, Request, StatusCode};
use selvage_client::grpc::{self, Target};
use selvage_config::{Endpoint, Tls, TlsMode};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{Load, Namespace, holds, namespace::Server, until};

/// A client of a chain's REST API. It sends its requests through the API server's Service proxy, so
/// the tests need no network route into the cluster.
#[derive(Clone)]
pub(crate) struct Ledger {
    server: Server,
    services: String,
    chain: String,
    /// The URL schemes that a call tries in turn, until one gives status 200.
    pub(crate) schemes: &'static [&'static str],
    pub(crate) key: String,
}

impl Ledger {
    /// Returns a client with the API key that the operator generated.
    pub(crate) async fn of(namespace: &Namespace, chain: &str) -> Self {
        let key = &namespace.secret(&format!("{chain}-api-keys")).await["key"];
        Self::with_key(namespace, chain, key)
    }

    pub(crate) fn with_key(namespace: &Namespace, chain: &str, key: &str) -> Self {
        let (server, services) = (namespace.server.clone(), namespace.path("services"));
        Self { server, services, chain: chain.into(), schemes: &["https"], key: key.into() }
    }

    /// Sends a GET, or a POST if there is a body, to a route of the `ordering` or `query` Service.
    pub(crate) async fn call(
        &self,
        service: &str,
        route: &str,
        body: &Value,
    ) -> Result<(StatusCode, Value), String> {
        let mut answer = Err("no scheme was tried".into());
        for scheme in self.schemes {
            answer = self.call_over(scheme, service, route, body).await;
            if matches!(answer, Ok((StatusCode::OK, _))) {
                break;
            }
        }
        answer
    }

    async fn call_over(
        &self,
        scheme: &str,
        service: &str,
        route: &str,
        body: &Value,
    ) -> Result<(StatusCode, Value), String> {
        let Self { services, chain, key, .. } = self;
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

    /// Repeats a call until it gets that status, and returns the response's body.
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

    /// Sends an event whose event ID and entity ID are both `id`, and waits until it has that
    /// status.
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

    /// Replays the blocks in a sidecar's volume, and returns the resulting rows of the namespace
    /// `events`, sorted by key.
    pub(crate) async fn replay(&self, sidecar: &str) -> Result<Vec<String>, String> {
        let replay = "cd /tmp && rm -rf copy && cp -r /var/lib/selvage/ledger copy && selvage replay copy --state -";
        let state = self.try_kubectl(&format!("exec {sidecar} -- sh -c"), &[replay]).await?;
        Ok(state.lines().filter_map(|row| row.strip_prefix("events\t")).map(String::from).collect())
    }

    /// Ends a load, and checks that the Committer `name` holds each acknowledged event once.
    pub(crate) async fn audit(&self, name: &str, load: Load) {
        self.audit_database(name, &format!("{name}-postgres-0"), load).await;
    }

    /// Does the same as [`Self::audit`], for a Committer whose database runs in the pod `database`.
    pub(crate) async fn audit_database(&self, name: &str, database: &str, load: Load) {
        let count = load.finish().await;
        self.step(&format!("audit {count} events"));
        let sql = async |select| self.sql(database, select).await;
        let cold = (0..count).step_by(2).map(|n| format!("e{n}|0"));
        let expected: BTreeSet<_> = cold.chain([format!("hot|{}", count / 2 - 1)]).collect();
        // The last event may commit before an earlier one, and before its block is stored.
        until("each event to be in the database once", async || {
            let select =
                "SELECT convert_from(key, 'UTF8'), version FROM ns_events WHERE key <> 'SYSTEM'";
            let versions = sql(select).await?;
            let found: BTreeSet<_> = versions.lines().map(String::from).collect();
            let odd: Vec<_> = found.symmetric_difference(&expected).collect();
            holds(odd.is_empty(), format!("{odd:?}"))
        })
        .await;

        let dump = "SELECT concat_ws(E'\\t', encode(key, 'hex'), version, encode(value, 'hex')) FROM ns_events ORDER BY key";
        until("the state to equal a replay", async || {
            let (stored, replayed) =
                (sql(dump).await?, self.replay(&format!("{name}-sidecar-0")).await?);
            holds(stored.lines().eq(&replayed), format!("it gives {} other rows", replayed.len()))
        })
        .await;
    }

    /// Writes a Secret to a temporary directory, and returns the TLS settings that use those files.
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

    /// Makes a gRPC call to a pod of a Service. It uses a forwarded port, to which NetworkPolicies
    /// do not apply, so only TLS can refuse it.
    pub(crate) async fn call_grpc(
        &self,
        service: &str,
        port: u16,
        tls: &Tls,
    ) -> Result<(), String> {
        let (address, _forward) = self.forward(service, port).await;
        let endpoint = Endpoint::new(format!("{service}.{}.svc", self.name), port);
        let channel = grpc::dial(Target { endpoint, address: Some(address) }, tls);
        grpc::check_health(channel).await.map_err(|status| format!("{status:?}"))
    }

    /// Runs `kubectl port-forward` to a Service, until the child is dropped.
    pub(crate) async fn forward(&self, service: &str, port: u16) -> (SocketAddr, Child) {
        until("a forwarded port", async || {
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
        .await
    }

    /// Returns the sum of the series in a pod's metrics that start with `metric`.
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
