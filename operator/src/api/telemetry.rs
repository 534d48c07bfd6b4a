//! The `telemetry` section of a spec.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{reference::KeyReference, section::section};

section! {
    /// Where a resource's pods send their traces.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.caSecretRef) || (has(self.endpoint) && self.endpoint.startsWith('https:'))",
        "message": "caSecretRef is used only with an https endpoint; remove it, or use https",
    }]))]
    Telemetry {
        /// The URL of an OTLP collector, such as http://collector.monitoring:4317. If it is not
        /// set, the pods record no spans.
        #[schemars(length(max = 300), extend("x-kubernetes-validations" = [{
            "rule": r"self.matches(r'^https?://([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$')",
            "message": "give a scheme, a host and a port, and no path, such as http://collector.monitoring:4317",
        }]))]
        endpoint: Option<String> = None,
        /// How spans are sent to the collector: grpc, usually to port 4317, or http/protobuf,
        /// usually to port 4318.
        protocol: OtlpProtocol = OtlpProtocol::Grpc,
        /// The fraction of transactions to trace, from 0 to 1. A request with a traceparent header
        /// keeps its caller's sampling decision. A Committer follows the decisions of its SubChain,
        /// if that SubChain exports traces.
        #[schemars(range(min = 0, max = 1))]
        sample_ratio: f64 = 0.01,
        /// A Secret that holds headers to send to the collector, as name=value,name=value, in its
        /// entry `headers`. Pods read them only when they start.
        headers_secret_ref: Option<KeyReference> = None,
        /// A Secret that holds the CA of the collector's certificate, in its entry `ca.crt`. The
        /// default is the CAs that the image trusts.
        ca_secret_ref: Option<KeyReference> = None,
    }
}

/// A transport of the OpenTelemetry protocol (OTLP).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OtlpProtocol {
    /// OTLP over gRPC.
    #[serde(rename = "grpc")]
    Grpc,
    /// OTLP over HTTP, with protobuf bodies.
    #[serde(rename = "http/protobuf")]
    HttpProtobuf,
}
