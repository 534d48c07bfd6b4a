//! Sets up logging to standard error.

use std::io::{self, IsTerminal};

use opentelemetry::trace::{Tracer, noop::NoopTracer};
use selvage_config::Logging;
use tracing::Level;
use tracing_subscriber::{
    EnvFilter,
    filter::{ParseError, Targets},
    prelude::*,
};

use crate::trace;

/// Filter directives for libraries that log too much at the usual levels.
const QUIET: &str = "openraft=off,h2=error,hyper=error,hyper_util=error,tokio_postgres=error,\
                     fjall=warn,lsm_tree=warn,object_store=warn";

/// The setting `logging.logSpec` cannot be parsed.
#[derive(Debug, thiserror::Error)]
#[error(
    "logging.logSpec {0:?} is not a level (error, warn, info, debug) or a list of module=level"
)]
pub struct BadSpec(String, #[source] Option<ParseError>);

/// Starts logging in a process that exports no spans. Later calls have no effect.
pub fn init(config: &Logging) -> Result<(), BadSpec> {
    subscribe(config, NoopTracer::new())
}

/// Installs the process's `tracing` subscriber, which writes logs and passes spans to `tracer`.
pub(crate) fn subscribe<T>(config: &Logging, tracer: T) -> Result<(), BadSpec>
where
    T: Tracer<Span: Send + Sync> + Send + Sync + 'static,
{
    let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr);
    let logs = match config.format.as_str() {
        "json" => logs.json().flatten_event(true).with_span_list(false).boxed(),
        _ => logs.with_ansi(io::stderr().is_terminal()).boxed(),
    };
    let spans = tracing_opentelemetry::layer()
        .with_tracer(tracer)
        .with_location(false)
        .with_threads(false)
        .with_target(false)
        .with_tracked_inactivity(false)
        .with_context_activation(false)
        .with_filter(Targets::new().with_target(trace::TARGET, Level::ERROR));
    let logs = logs.with_filter(filter(&config.log_spec)?);
    let _ = tracing_subscriber::registry().with(logs).with(spans).try_init();
    Ok(())
}

/// Converts Fabric's log specification, such as `level:module,module=level`, into a filter.
fn filter(spec: &str) -> Result<EnvFilter, BadSpec> {
    let mut directives = vec![QUIET.to_owned()];
    // A double colon belongs to a module's path, while a single colon separates two parts.
    let parts = spec.replace(':', ";").replace(";;", "::");
    for part in parts.split(';').map(str::trim).filter(|part| !part.is_empty()) {
        let (modules, level) = part.rsplit_once('=').unwrap_or(("", part));
        let level = match level.to_lowercase().as_str() {
            "warning" => "warn".to_owned(),
            "fatal" | "panic" | "critical" => "error".to_owned(),
            level @ ("off" | "error" | "warn" | "info" | "debug" | "trace") => level.to_owned(),
            _ => return Err(BadSpec(spec.into(), None)),
        };
        directives.extend(modules.split(',').map(|module| match module {
            "" => level.clone(),
            module => format!("{module}={level}"),
        }));
    }
    EnvFilter::try_new(directives.join(",")).map_err(|error| BadSpec(spec.into(), Some(error)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fabrics_notation_is_understood() {
        let shown = filter("WARNING:grpc,selvage_vc::stream=debug").unwrap().to_string();
        let directives: Vec<_> = shown.split(',').collect();
        for expected in ["warn", "grpc=debug", "selvage_vc::stream=debug"] {
            assert!(directives.contains(&expected), "{shown}");
        }
        assert!(filter("loud").unwrap_err().to_string().contains("\"loud\""));
    }
}
