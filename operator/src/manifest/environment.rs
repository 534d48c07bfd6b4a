//! The environment variables of containers, including those that configure OpenTelemetry.

use super::{
    builder::Builder,
    mount::{Mount, path},
};
use crate::{
    api::OtlpProtocol,
    k8s::{k8s, v1},
    secret_data::{CA, HEADERS, SecretKey},
};

/// The name of the mount with the CA of the OTLP collector.
const OTLP: &str = "otlp";

pub(crate) fn variable(name: &str, value: impl ToString) -> v1::EnvVar {
    k8s!(v1::EnvVar { name, value: value.to_string() })
}

/// Returns a variable that the kubelet reads from a Secret, so that its value is in no manifest.
pub(crate) fn secret_variable(name: &str, key: &SecretKey) -> v1::EnvVar {
    let secret_key_ref = k8s!(v1::SecretKeySelector { name: &key.secret, key: &key.key });
    k8s!(v1::EnvVar { name, value_from: k8s!(v1::EnvVarSource { secret_key_ref }) })
}

/// Returns the variable `POD_NAME`, to which later variables can refer as `$(POD_NAME)`.
pub(crate) fn pod_name_variable() -> v1::EnvVar {
    let field_ref = k8s!(v1::ObjectFieldSelector { field_path: "metadata.name" });
    k8s!(v1::EnvVar { name: "POD_NAME", value_from: k8s!(v1::EnvVarSource { field_ref }) })
}

impl Builder<'_> {
    /// Returns the `OTEL_*` variables for `spec.telemetry`, or `None` if it names no collector.
    pub(super) fn telemetry_variables(self) -> Option<Vec<v1::EnvVar>> {
        let telemetry = &self.spec.telemetry;
        let attributes = format!(
            "k8s.namespace.name={},k8s.pod.name=$(POD_NAME),service.instance.id=$(POD_NAME)",
            self.owner.namespace
        );
        let mut variables = vec![
            pod_name_variable(),
            variable("OTEL_RESOURCE_ATTRIBUTES", attributes),
            variable("OTEL_EXPORTER_OTLP_ENDPOINT", telemetry.endpoint.as_ref()?),
            variable("OTEL_TRACES_SAMPLER", "parentbased_traceidratio"),
            variable("OTEL_TRACES_SAMPLER_ARG", telemetry.sample_ratio),
        ];
        // The services default to gRPC, so it needs no variable.
        if telemetry.protocol == OtlpProtocol::HttpProtobuf {
            variables.push(variable("OTEL_EXPORTER_OTLP_PROTOCOL", "http/protobuf"));
        }
        if let Some(headers) = &telemetry.headers_secret_ref {
            let headers = SecretKey::of(headers, HEADERS);
            variables.push(secret_variable("OTEL_EXPORTER_OTLP_HEADERS", &headers));
        }
        if telemetry.ca_secret_ref.is_some() {
            variables.push(variable("OTEL_EXPORTER_OTLP_CERTIFICATE", path(OTLP, CA).display()));
        }
        Some(variables)
    }

    /// Returns the mount with the collector's CA, if the spec names one.
    pub(super) fn telemetry_mount(self) -> Option<Mount> {
        let ca = SecretKey::of(self.spec.telemetry.ca_secret_ref.as_ref()?, CA);
        Some(Mount::new(OTLP).key(CA, &ca))
    }
}
