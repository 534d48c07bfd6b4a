//! A Jaeger with the chart's settings.

use selvage_testkit::{Process, Trace};
use serde_json::json;
use tokio::net::TcpStream;

use crate::{address, get_json, monitoring, tool, until};

pub(crate) struct Jaeger {
    /// The URL for `OTEL_EXPORTER_OTLP_ENDPOINT`.
    pub(crate) otlp: String,
    api: String,
    _process: Process,
}

impl Jaeger {
    pub(crate) async fn start() -> Self {
        Self::with(&[]).await
    }

    /// With more settings for its OTLP port.
    pub(crate) async fn with(settings: &[String]) -> Self {
        let (otlp, ui) = (address(), address());
        let mut command = tool("jaeger");
        command.arg("--config").arg(monitoring("jaeger.yaml"));
        command.args(settings.iter().map(|it| format!("--set=receivers.otlp.protocols.grpc.{it}")));
        let _process = Process::spawn(command.env("OTLP_ADDRESS", &otlp).env("UI_ADDRESS", &ui));
        until("Jaeger", async || TcpStream::connect(&otlp).await.map_err(|it| it.to_string()))
            .await;
        Self { otlp: format!("http://{otlp}"), api: format!("http://{ui}/api/traces"), _process }
    }

    /// The trace `id`, once it passes `check`.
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

    /// The id of the one trace in which `service` has handled the transaction `tx_id`.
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
