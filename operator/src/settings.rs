use std::time::Duration;

use clap::Parser;
use selvage_config::{Endpoint, Interval};

use crate::api::Common;

/// How the operator runs. The Helm chart sets these from its values.
#[derive(Clone, Debug, Parser)]
pub struct Settings {
    /// The image for resources that pin none
    #[arg(long, default_value = concat!("selvage:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// The image for trial databases that name none
    #[arg(long, default_value = "postgres:17")]
    pub postgres_image: String,
    /// The namespaces to serve, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,
    /// The operator's own namespace, which holds its lease and which NetworkPolicies let in
    #[arg(long, env = "POD_NAMESPACE", default_value = "default")]
    pub namespace: String,
    /// The Lease that its instances compete for
    #[arg(long, default_value = "selvage-operator")]
    pub lease: String,
    /// This instance's name in that Lease, which no other may have
    #[arg(long, env = "POD_NAME", default_value_t = format!("local-{}", std::process::id()))]
    pub identity: String,
    /// The uid of the pod of that name, if it is one. The Lease then goes when the pod does
    #[arg(long, env = "POD_UID")]
    pub pod_uid: Option<String>,
    /// The cluster's DNS domain, for the names in certificates
    #[arg(long, default_value = "cluster.local")]
    pub cluster_domain: String,
    /// How long a pod's certificate lasts; it is renewed after two thirds of that
    #[arg(long, default_value = "90d", value_parser = duration)]
    pub certificate_lifetime: Duration,
    /// The longest that a changed Secret takes to reach every pod
    #[arg(long, default_value = "3m", value_parser = duration)]
    pub propagation_delay: Duration,
    /// Give pods no user or group ids, for a platform that assigns them, as OpenShift does
    #[arg(long)]
    pub platform_user_ids: bool,
    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, default_value = "127.0.0.1:8080")]
    pub monitoring: Endpoint,
    /// A level (error, warn, info, debug), or levels by module as in info:kube_runtime=debug
    #[arg(long, default_value = "info")]
    pub log_level: String,
    /// How to log
    #[arg(long, default_value = "text", value_parser = ["text", "json"])]
    pub log_format: String,
}

fn duration(text: &str) -> Result<Duration, selvage_config::ParseError> {
    text.parse().map(|Interval(duration)| duration)
}

impl Settings {
    /// The image that a resource's pods run.
    pub(crate) fn image_for(&self, spec: Common) -> String {
        match (spec.image, spec.version) {
            (Some(image), _) => image.into(),
            (None, Some(version)) => format!("{}:{version}", repository(&self.image)),
            (None, None) => self.image.clone(),
        }
    }
}

/// An image's name without its tag or digest.
fn repository(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_registrys_port_is_not_taken_for_a_tag() {
        for suffix in ["", ":1.0", "@sha256:00", ":1.0@sha256:00"] {
            assert_eq!(
                repository(&format!("example.com:5000/selvage{suffix}")),
                "example.com:5000/selvage"
            );
        }
    }
}
