//! Exports a process's spans to an OTLP collector, as configured by the standard `OTEL_*`
//! variables.
//!
//! Finished spans wait in a bounded queue for the export thread, and are dropped when the queue is
//! full. No work ever waits for the collector, and an outage does not make memory grow.

mod settings;
mod transport;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, UNIX_EPOCH},
};

use opentelemetry::{KeyValue, Value, trace::TracerProvider};
use opentelemetry_otlp::ExporterBuildError;
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{
        BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider, SpanData, SpanExporter,
    },
};
use selvage_config::{Endpoint, Logging, TlsMode};
use selvage_net::tls::{self, Roots};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use self::settings::{BadVariable, Settings};
use crate::{
    logging,
    metrics::{Counter, register},
    trace,
};

/// How long an exiting process waits for its last spans to be exported.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// Why logging or span export cannot be set up. An unreachable collector is not an error.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An `OTEL_*` variable has an invalid value.
    #[error(transparent)]
    Variable(#[from] BadVariable),
    /// The log settings are invalid.
    #[error(transparent)]
    Logging(#[from] logging::BadSpec),
    /// The certificate or key files that the variables name cannot be used.
    #[error("cannot set up TLS for the OTLP collector")]
    Tls(#[from] tls::Error),
    /// A variable that the OTLP library reads for itself is invalid.
    #[error("cannot use the OTEL_EXPORTER_OTLP_* variables")]
    Exporter(#[from] ExporterBuildError),
}

/// A handle on the process's telemetry, which flushes the last spans when the work is done.
#[must_use]
pub struct Telemetry(Option<SdkTracerProvider>);

impl Telemetry {
    /// Starts logging, and starts exporting spans if the variables name a collector. The service
    /// name in traces is `selvage-<service>`, unless the variables override it.
    pub fn start(service: &str, logs: &Logging) -> Result<Self, Error> {
        let variable = |name: &str| env::var_os(name).map(|value| value.to_string_lossy().into());
        let Some(settings) = Settings::read(variable)? else {
            logging::init(logs)?;
            return Ok(Self(None));
        };
        let sampling = settings.sampling;
        let provider = provider(service, settings)?;
        logging::subscribe(logs, provider.tracer("selvage"))?;
        trace::turn_on(sampling);
        Ok(Self(Some(provider)))
    }

    /// Runs `work`, and then waits briefly for the remaining spans to be exported.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let done = work.await;
        if let Some(provider) = self.0 {
            let _ = spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_TIMEOUT)).await;
        }
        done
    }
}

fn provider(service: &str, settings: Settings) -> Result<SdkTracerProvider, Error> {
    let trusts_system = settings.tls.mode != TlsMode::None && settings.tls.ca_cert_paths.is_empty();
    let roots = if trusts_system { Roots::system() } else { Roots::default() };
    tls::client(&settings.tls, &roots)?;
    let protocol = if settings.http_url.is_some() { "HTTP" } else { "gRPC" };
    let exporter = Exporter {
        otlp: transport::exporter(&settings, roots)?,
        protocol,
        runtime: Handle::current(),
        collector: settings.collector,
        timeout: settings.timeout,
        exported: register(
            "selvage_spans_exported",
            "Spans that a collector accepted",
            Counter::default(),
        ),
        failing: AtomicBool::new(false),
    };
    let batches = BatchConfigBuilder::default()
        .with_max_queue_size(settings.queue_spans)
        .with_scheduled_delay(settings.delay);
    // Each source of attributes overrides the ones before it.
    let resource = Resource::builder_empty()
        .with_service_name(format!("selvage-{service}"))
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detectors(&[
            Box::new(TelemetryResourceDetector),
            Box::new(EnvResourceDetector::new()),
        ])
        .with_attributes(settings.service_name.map(|name| KeyValue::new("service.name", name)));
    let processor = BatchSpanProcessor::builder(exporter).with_batch_config(batches.build());
    let provider = SdkTracerProvider::builder()
        // Sampling happens before a span is created, so every span that arrives here is kept.
        .with_sampler(Sampler::AlwaysOn)
        .with_resource(resource.build())
        .with_span_processor(processor.build())
        .build();
    Ok(provider)
}

/// Wraps the OTLP exporter to add a deadline, a count of exported spans, and one log line for each
/// outage.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    protocol: &'static str,
    runtime: Handle,
    collector: Endpoint,
    timeout: Duration,
    exported: Counter,
    failing: AtomicBool,
}

impl SpanExporter for Exporter {
    /// Blocks until the batch is sent. The batch processor calls this on a thread of its own.
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter_mut().for_each(finish);
        let (count, collector, protocol) = (batch.len(), &self.collector, self.protocol);
        let sent = (self.runtime)
            .block_on(async { timeout(self.timeout, self.otlp.export(batch)).await })
            .unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        match (&sent, self.failing.swap(sent.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!(
                    "dropping spans until {collector} accepts them over OTLP/{protocol}: {error}"
                );
            }
            (Ok(()), true) => tracing::info!("{collector} accepts spans again"),
            _ => {}
        }
        sent.inspect(|()| _ = self.exported.inc_by(count as u64))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// Applies a backdated start time, and removes the `trace_id` attribute, which only logs need.
fn finish(span: &mut SpanData) {
    span.attributes.retain(|attribute| match (attribute.key.as_str(), &attribute.value) {
        (trace::START_NANOS, Value::I64(nanos)) => {
            span.start_time = UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs());
            false
        }
        (key, _) => key != "trace_id",
    });
}
