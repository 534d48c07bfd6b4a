//! Builds the OTLP exporter for gRPC or for HTTP. Both load their certificates in the same way.

use opentelemetry_http::{Bytes, HttpClient, HttpError, Request, Response};
use opentelemetry_otlp::{
    ExporterBuildError, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
};
use parking_lot::Mutex;
use selvage_config::Tls;
use selvage_net::{
    grpc,
    tls::{self, Roots},
};

use super::settings::Settings;
use crate::Causes;

/// Returns an exporter that also trusts the CAs in `roots`. It reads the variables for headers
/// itself, and does not connect until the first export.
pub(super) fn exporter(
    settings: &Settings,
    roots: Roots,
) -> Result<SpanExporter, ExporterBuildError> {
    let builder = SpanExporter::builder();
    match &settings.http_url {
        Some(url) => builder
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url)
            .with_http_client(Http { tls: settings.tls.clone(), roots, client: Mutex::new(None) })
            .with_timeout(settings.timeout)
            .build(),
        None => builder
            .with_tonic()
            .with_channel(grpc::dial_trusting(settings.collector.clone(), &settings.tls, &roots))
            .with_timeout(settings.timeout)
            .build(),
    }
}

/// An HTTP client that reads its TLS files again after each failure, so that renewed certificates
/// apply without a restart.
#[derive(Debug)]
struct Http {
    tls: Tls,
    roots: Roots,
    /// The client of the last request, if that reached the collector.
    client: Mutex<Option<reqwest::Client>>,
}

impl Http {
    fn new_client(&self) -> Result<reqwest::Client, HttpError> {
        // The headers may hold credentials, so they go to the collector and nowhere else.
        let builder =
            reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let builder = match tls::client(&self.tls, &self.roots)? {
            Some(config) => builder.tls_backend_preconfigured(config),
            // Loading the system's CAs would fail in an image that has none.
            None => builder.tls_certs_only([]),
        };
        Ok(builder.build()?)
    }
}

#[tonic::async_trait]
impl HttpClient for Http {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let cached = self.client.lock().take();
        let send = async {
            let client = cached.map_or_else(|| self.new_client(), Ok)?;
            let response = client.send_bytes(request).await?;
            *self.client.lock() = Some(client);
            Ok(response)
        };
        // The exporter reports only "network error", without the cause.
        send.await.inspect_err(|error: &HttpError| {
            tracing::debug!("cannot reach the OTLP collector: {}", Causes(&**error));
        })
    }
}
