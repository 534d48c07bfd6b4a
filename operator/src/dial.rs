//! Calling a resource's pods.

use std::{fs, time::Duration};

use selvage_client::grpc::{self, Channel, Target};
use selvage_config::Endpoint;
use selvage_telemetry::Causes;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    api::{Tls, TlsMode},
    observed::Pod,
    pass::Pass,
    secrets::{AUTHORITIES, CERTIFICATE, PRIVATE_KEY},
};

/// A pod that does not answer holds up one pass, for no longer than this.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Dials with the certificate that the operator issued for the resource.
#[derive(Default)]
pub(crate) struct Dialer {
    tls: selvage_config::Tls,
    /// Holds the files that `tls` names. In a pod it is in memory.
    _directory: Option<TempDir>,
}

impl Dialer {
    /// Fails with a cause for a condition's message.
    pub(crate) async fn new(pass: &Pass<'_>, spec: &Tls) -> Result<Self, String> {
        if spec.mode == TlsMode::Disabled {
            return Ok(Self::default());
        }
        let read = async |name: &str| {
            let secret = pass.secret(name).await.map_err(|error| error.to_string())?;
            secret.ok_or_else(|| format!("Secret {name:?} does not exist"))
        };
        let issued = read(&pass.owner.operator_certificate()).await?;
        let mut authorities = issued.text(AUTHORITIES);
        if let Some(own) = &spec.secret_ref {
            authorities += &read(&own.name).await?.text(AUTHORITIES);
        }
        let store = || {
            let directory = tempfile::tempdir()?;
            let write = |name, content: String| {
                let path = directory.path().join(name);
                fs::write(&path, content).map(|()| path)
            };
            let tls = selvage_config::Tls {
                mode: selvage_config::TlsMode::Mtls,
                cert_path: Some(write(CERTIFICATE, issued.text(CERTIFICATE))?),
                key_path: Some(write(PRIVATE_KEY, issued.text(PRIVATE_KEY))?),
                ca_cert_paths: vec![write(AUTHORITIES, authorities)?],
                ..Default::default()
            };
            std::io::Result::Ok(Self { tls, _directory: Some(directory) })
        };
        store().map_err(|error| format!("the operator cannot write temporary files: {error}"))
    }

    /// A channel to a pod whose certificate carries `name`. It needs no DNS.
    pub(crate) fn channel(&self, pod: &Pod, name: Endpoint) -> Option<Channel> {
        let address = Some((pod.address?, name.port).into());
        Some(grpc::dial(Target { endpoint: name, address }, &self.tls))
    }
}

/// Awaits a call for a short time. It fails with a cause for a condition's message.
pub(crate) async fn answer<T>(
    call: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, String> {
    match timeout(CALL_TIMEOUT, call).await {
        Ok(Ok(response)) => Ok(response.into_inner()),
        Ok(Err(status)) => Err(Causes(&status).to_string()),
        Err(_) => Err(format!("no answer in {CALL_TIMEOUT:?}")),
    }
}
