//! Runs a real Jaeger with the chart's configuration, and queries its API.

use selvage_testkit::{Process, Trace};
use serde_json::json;
use tokio::net::TcpStream;

use crate::{address, get_json, monitoring, tool, until};

pub(crate) struct Jaeger {
    /// The URL of its OTLP/gRPC port.
    pub(crate) otlp: String,
    /// The URL of its OTLP/HTTP port.
    pub(crate) otlp_http: String,
    api: String,
    _process: Process,
}

impl Jaeger {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    /// Starts a Jaeger whose two OTLP receivers both have these additional `settings`.
    pub(crate) async fn with(settings: &[String]) -> Self {
        let (otlp, otlp_http, ui) = (address(), address(), address());
        let mut command = tool("jaeger");
        command.arg("--config").arg(monitoring("jaeger.yaml"));
        for protocol in ["grpc", "http"] {
            let set = |setting| format!("--set=receivers.otlp.protocols.{protocol}.{setting}");
            command.args(settings.iter().map(set));
        }
        command.env("OTLP_ADDRESS", &otlp).env("OTLP_HTTP_ADDRESS", &otlp_http);
        let _process = Process::spawn(command.env("UI_ADDRESS", &ui));
        for port in [&otlp, &otlp_http] {
            until("Jaeger", async || TcpStream::connect(port).await.map_err(|it| it.to_string()))
                .await;
        }
        Self {
            otlp: format!("http://{otlp}"),
            otlp_http: format!("http://{otlp_http}"),
            api: format!("http://{ui}/api/traces"),
            _process,
        }
    }

    /// Waits until the trace `id` passes `check`, and returns it.
    pub(crate) async fn trace(
        &self,
        id: &str,
        check: impl Fn(&Trace) -> Result<(), String>,
    ) -> Trace {
        until(&format!("trace {id}"), async || {
            let trace =
                Trace(get_json(&format!("{}/{id}", self.api), &[]).await?["data"][0].clone());
            check(&trace).map(|()| trace)
        })
        .await
    }

    /// Waits for the trace in which `service` handled `tx_id`, and returns its id. Fails if there
    /// are several.
    pub(crate) async fn search(&self, service: &str, tx_id: &str) -> String {
        let tags = json!({"selvage.tx.id": tx_id}).to_string();
        until(&format!("trace of {tx_id}"), async || {
            let found = get_json(&self.api, &[("service", service), ("tags", &tags)]).await?;
            assert!(found["data"][1].is_null(), "{tx_id} has several traces");
            found["data"][0]["traceID"].as_str().map(Into::into).ok_or_else(|| found.to_string())
        })
        .await
    }
}
