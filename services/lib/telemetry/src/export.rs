//! Sends a process's spans to an OTLP collector, as the standard `OTEL_*` variables say.
//!
//! Spans that have ended wait in a bounded queue for a thread of their own, and are dropped when it
//! is full. So no work ever waits for a collector, and a dead collector makes nothing grow.

mod settings;

use std::{
    env,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, UNIX_EPOCH},
};

use opentelemetry::{KeyValue, Value, trace::TracerProvider};
use opentelemetry_otlp::{ExporterBuildError, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::{OTelSdkError, OTelSdkResult},
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{
        BatchConfigBuilder, BatchSpanProcessor, Sampler, SdkTracerProvider, SpanData, SpanExporter,
    },
};
use selvage_config::{Endpoint, Logging, TlsMode};
use selvage_net::{
    grpc::{self, Roots},
    tls,
};
use tokio::{runtime::Handle, task::spawn_blocking, time::timeout};

use self::settings::Settings;
use crate::{
    logging,
    metrics::{Counter, register},
    trace,
};

/// How long a process that is ending waits for its last spans to leave.
const FAREWELL: Duration = Duration::from_secs(2);

/// Why spans cannot be exported. A collector that does not answer is no such reason.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A variable has a value that cannot be used.
    #[error("{name} is {value:?}, but must be {wanted}")]
    #[allow(missing_docs, reason = "the message says it")]
    Variable { name: String, value: String, wanted: &'static str },
    /// The log settings cannot be used.
    #[error(transparent)]
    Logging(#[from] logging::BadSpec),
    /// The files that the variables name cannot be used.
    #[error("cannot set up TLS for the OTLP collector")]
    Tls(#[from] tls::Error),
    /// One of the variables that the exporter reads itself cannot be used.
    #[error("cannot use the OTEL_EXPORTER_OTLP_* variables")]
    Exporter(#[from] ExporterBuildError),
}

/// The logs and traces of a service's process.
#[must_use]
pub struct Exporting(Option<SdkTracerProvider>);

impl Exporting {
    /// Starts logging, and exports spans if the variables name a collector. Unless they say
    /// otherwise, the process calls itself `selvage-<service>`.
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

    /// Does `work`, and then gives its last spans a moment to leave.
    pub async fn during<T>(self, work: impl Future<Output = T>) -> T {
        let done = work.await;
        if let Some(provider) = self.0 {
            let _ = spawn_blocking(move || provider.shutdown_with_timeout(FAREWELL)).await;
        }
        done
    }
}

fn provider(service: &str, settings: Settings) -> Result<SdkTracerProvider, Error> {
    let trusts_system = settings.tls.mode != TlsMode::None && settings.tls.ca_cert_paths.is_empty();
    let roots = if trusts_system { Roots::system() } else { Roots::default() };
    tls::client(&settings.tls, &roots)?;
    let channel = grpc::dial_trusting(settings.collector.clone(), &settings.tls, &roots);
    let otlp = opentelemetry_otlp::SpanExporter::builder().with_tonic().with_channel(channel);
    let exporter = Exporter {
        otlp: otlp.with_timeout(settings.timeout).build()?,
        runtime: Handle::current(),
        collector: settings.collector,
        timeout: settings.timeout,
        exported: register(
            "selvage_spans_exported",
            "Spans that a collector took",
            Counter::default(),
        ),
        failing: AtomicBool::new(false),
    };
    let batches = BatchConfigBuilder::default()
        .with_max_queue_size(settings.queue_spans)
        .with_scheduled_delay(settings.delay);
    // Later sources override earlier ones.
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
        // What is not sampled never comes this far.
        .with_sampler(Sampler::AlwaysOn)
        .with_resource(resource.build())
        .with_span_processor(processor.build())
        .build();
    Ok(provider)
}

/// OTLP with a deadline, a count, and one line in the log for each outage.
#[derive(Debug)]
struct Exporter {
    otlp: opentelemetry_otlp::SpanExporter,
    runtime: Handle,
    collector: Endpoint,
    timeout: Duration,
    exported: Counter,
    failing: AtomicBool,
}

impl SpanExporter for Exporter {
    /// It runs on the processor's own thread, which may block.
    async fn export(&self, mut batch: Vec<SpanData>) -> OTelSdkResult {
        batch.iter_mut().for_each(finish);
        let (count, collector) = (batch.len(), &self.collector);
        let sent = (self.runtime)
            .block_on(async { timeout(self.timeout, self.otlp.export(batch)).await })
            .unwrap_or(Err(OTelSdkError::Timeout(self.timeout)));
        match (&sent, self.failing.swap(sent.is_err(), Relaxed)) {
            (Err(error), false) => {
                tracing::warn!("dropping spans until {collector} takes them by OTLP/gRPC: {error}");
            }
            (Ok(()), true) => tracing::info!("{collector} takes spans again"),
            _ => {}
        }
        sent.inspect(|()| _ = self.exported.inc_by(count as u64))
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.otlp.set_resource(resource);
    }
}

/// Applies a start time that lies before the span was made, and drops the attribute that only logs need.
fn finish(span: &mut SpanData) {
    span.attributes.retain(|attribute| match (attribute.key.as_str(), &attribute.value) {
        (trace::START_NANOS, Value::I64(nanos)) => {
            span.start_time = UNIX_EPOCH + Duration::from_nanos(nanos.unsigned_abs());
            false
        }
        (key, _) => key != "trace_id",
    });
}
