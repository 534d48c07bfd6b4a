//! From `spec.telemetry` to OpenTelemetry's variables.

use serde_json::{Value, json};

use super::{Builder, pod::Mount, settings::path};
use crate::secrets::{AUTHORITIES, HEADERS, Item};

const OTLP: &str = "otlp";

impl Builder<'_> {
    /// The variables of a container that exports spans, if the spec names a collector.
    pub(super) fn telemetry_variables(self) -> Option<Vec<Value>> {
        let telemetry = self.spec.telemetry;
        let plain = |name, value: &str| json!({"name": name, "value": value});
        let pod = format!(
            "k8s.namespace.name={},k8s.pod.name=$(POD_NAME),service.instance.id=$(POD_NAME)",
            self.owner.namespace
        );
        let mut variables = vec![
            super::pod::pod_name_variable(),
            plain("OTEL_RESOURCE_ATTRIBUTES", &pod),
            plain("OTEL_EXPORTER_OTLP_ENDPOINT", telemetry.endpoint.as_ref()?),
            plain("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
            plain("OTEL_TRACES_SAMPLER_ARG", &telemetry.sample_ratio.to_string()),
        ];
        if let Some(headers) = &telemetry.headers_secret_ref {
            let Item { secret, key } = Item::named(headers, HEADERS);
            let source = json!({"secretKeyRef": {"name": secret, "key": key}});
            variables.push(json!({"name": "OTEL_EXPORTER_OTLP_HEADERS", "valueFrom": source}));
        }
        if telemetry.ca_secret_ref.is_some() {
            let file = path(OTLP, AUTHORITIES);
            variables.push(plain("OTEL_EXPORTER_OTLP_CERTIFICATE", &file.to_string_lossy()));
        }
        Some(variables)
    }

    /// The file that they name.
    pub(super) fn telemetry_mount(self) -> Option<Mount> {
        let authority = Item::named(self.spec.telemetry.ca_secret_ref.as_ref()?, AUTHORITIES);
        Some(Mount::new(OTLP).item(AUTHORITIES, &authority))
    }
}
