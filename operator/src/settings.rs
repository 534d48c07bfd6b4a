//! The command-line options of `selvage-operator run`.

use std::time::Duration;

use clap::Parser;
use selvage_config::{Endpoint, Interval};

use crate::api::Common;

/// The operator's options. The Helm chart sets them from its values.
#[derive(Clone, Debug, Parser)]
pub struct Settings {
    /// The image for resources that set neither spec.image nor spec.version
    #[arg(long, default_value = concat!("selvage:", env!("CARGO_PKG_VERSION")))]
    pub image: String,
    /// The default image for trial databases
    #[arg(long, default_value = "postgres:17")]
    pub postgres_image: String,
    /// The namespaces to watch, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    pub watch_namespaces: Vec<String>,
    /// The namespace that the operator runs in. It holds the Lease, and the NetworkPolicies admit
    /// the operator's pods from it
    #[arg(long, env = "POD_NAMESPACE", default_value = "default")]
    pub namespace: String,
    /// The name of the Lease for leader election
    #[arg(long, default_value = "selvage-operator")]
    pub lease: String,
    /// This instance's identity in leader election, which must be unique
    #[arg(long, env = "POD_NAME", default_value_t = format!("local-{}", std::process::id()))]
    pub identity: String,
    /// The UID of the pod that --identity names. If it is set, the Lease is deleted with that pod
    #[arg(long, env = "POD_UID")]
    pub pod_uid: Option<String>,
    /// The cluster's DNS domain, for the names in certificates
    #[arg(long, default_value = "cluster.local")]
    pub cluster_domain: String,
    /// How long a pod's certificate is valid. It is renewed after two thirds of that time
    #[arg(long, default_value = "90d", value_parser = duration)]
    pub certificate_lifetime: Duration,
    /// The maximum time that a changed Secret takes to reach every pod
    #[arg(long, default_value = "3m", value_parser = duration)]
    pub propagation_delay: Duration,
    /// Set no user or group IDs in pods, for a platform that assigns them, such as OpenShift
    #[arg(long)]
    pub platform_user_ids: bool,
    /// The address on which to serve /metrics, /healthz and /readyz
    #[arg(long, default_value = "127.0.0.1:8080")]
    pub monitoring: Endpoint,
    /// The log level (error, warn, info or debug), or levels by module, as in
    /// info:kube_runtime=debug
    #[arg(long, default_value = "info")]
    pub log_level: String,
    /// The log format
    #[arg(long, default_value = "text", value_parser = ["text", "json"])]
    pub log_format: String,
}

fn duration(text: &str) -> Result<Duration, selvage_config::ParseError> {
    text.parse().map(|Interval(duration)| duration)
}

impl Settings {
    /// Returns the image that a resource's pods run.
    pub(crate) fn image_for(&self, spec: &Common) -> String {
        match (&spec.image, &spec.version) {
            (Some(image), _) => image.into(),
            (None, Some(version)) => format!("{}:{version}", repository(&self.image)),
            (None, None) => self.image.clone(),
        }
    }

    /// Returns whether a resource's image is known to be newer than release 0.1.0. That holds for
    /// the operator's own image, and for any whose tag is a later version.
    pub(crate) fn is_newer_than_first_release(&self, spec: &Common) -> bool {
        let image = self.image_for(spec);
        image == self.image || version(&image).is_some_and(|version| version > [0, 1, 0])
    }
}

/// Returns an image's name without its tag or digest.
fn repository(image: &str) -> &str {
    let image = image.split_once('@').map_or(image, |(name, _)| name);
    image.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(image, |(name, _)| name)
}

/// Returns the version with which an image's tag starts, as in `0.2.1` or `v0.2.1-debug`.
fn version(image: &str) -> Option<[u32; 3]> {
    let tag = image[repository(image).len()..].strip_prefix(':')?.trim_start_matches('v');
    let mut numbers = tag.split(['-', '@']).next()?.split('.').map(|number| number.parse().ok());
    Some([numbers.next()??, numbers.next()??, numbers.next()??])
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
