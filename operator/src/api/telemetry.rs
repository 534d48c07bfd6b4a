//! Where a resource's pods send their traces.

use super::{KeyReference, section};

section! {
    /// Traces. Changing these settings restarts the pods.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.caSecretRef) || (has(self.endpoint) && self.endpoint.startsWith('https:'))",
        "message": "caSecretRef is used only with an https endpoint; remove it, or use https",
    }]))]
    Telemetry {
        /// A collector's port for OTLP over gRPC, such as http://collector.monitoring:4317. Left
        /// out, the pods record no spans.
        #[schemars(length(max = 300), extend("x-kubernetes-validations" = [{
            "rule": r"self.matches(r'^https?://([-.a-zA-Z0-9]+|\[[0-9a-fA-F:]+\])(:([0-9]{1,4}|[1-5][0-9]{4}|6[0-4][0-9]{3}|65[0-4][0-9]{2}|655[0-2][0-9]|6553[0-5]))?/?$')",
            "message": "give a scheme, a host and a port, and no path, such as http://collector.monitoring:4317",
        }]))]
        endpoint: Option<String> = None,
        /// The share of transactions to trace, from 0 to 1. A request with a traceparent decides
        /// for itself, and a Committer follows the choices of a SubChain that has an endpoint.
        #[schemars(range(min = 0, max = 1))]
        sample_ratio: f64 = 0.01,
        /// Headers for the collector, as in name=value,name=value, under the key headers. Pods
        /// read them when they start.
        headers_secret_ref: Option<KeyReference> = None,
        /// The authority behind the collector's certificate, under the key ca.crt. Left out, those
        /// that the image trusts.
        ca_secret_ref: Option<KeyReference> = None,
    }
}
