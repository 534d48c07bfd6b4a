//! Makes gRPC calls from the operator to a resource's pods.

use std::{fs, io, sync::Arc, time::Duration};

use selvage_client::grpc::{self, Channel, Target};
use selvage_config::Endpoint;
use selvage_telemetry::Causes;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    api::{Tls, TlsMode},
    context::Context,
    error::Error,
    observed::Pod,
    secret_data::{CA, CERTIFICATE, PRIVATE_KEY},
};

/// The maximum time for which a pod that does not answer can delay a reconciliation.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// Why a call to a pod failed. The text appears in the message of a condition.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CallError {
    #[error(transparent)]
    ReadSecret(Arc<Error>),
    #[error("Secret {0:?} does not exist")]
    MissingSecret(String),
    #[error("the operator cannot write temporary files: {0}")]
    TemporaryFiles(Arc<io::Error>),
    #[error("not running")]
    NotRunning,
    #[error("there is no leader")]
    NoLeader,
    #[error("{}", Causes(.0))]
    Failed(tonic::Status),
    #[error("no answer in {:?}", CALL_TIMEOUT)]
    TimedOut,
}

/// Connects to pods with the client certificate that the operator issued for the resource.
#[derive(Default)]
pub(crate) struct Dialer {
    tls: selvage_config::Tls,
    /// The directory with the files that `tls` refers to. In the operator's pod it is on a tmpfs.
    _directory: Option<TempDir>,
}

impl Dialer {
    /// Reads the client certificate and the CAs to trust from the resource's Secrets.
    pub(crate) async fn new(ctx: &Context<'_>, spec: &Tls) -> Result<Self, CallError> {
        if spec.mode == TlsMode::Disabled {
            return Ok(Self::default());
        }
        let read = async |name: &str| {
            let secret =
                ctx.secret(name).await.map_err(|error| CallError::ReadSecret(error.into()))?;
            secret.ok_or_else(|| CallError::MissingSecret(name.into()))
        };
        let issued = read(&ctx.owner.operator_certificate()).await?;
        let mut authorities = issued.text(CA);
        if let Some(own) = &spec.secret_ref {
            authorities += &read(&own.name).await?.text(CA);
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
                ca_cert_paths: vec![write(CA, authorities)?],
                ..Default::default()
            };
            io::Result::Ok(Self { tls, _directory: Some(directory) })
        };
        store().map_err(|error| CallError::TemporaryFiles(error.into()))
    }

    /// Returns a channel to the pod's IP address, so no DNS lookup is needed. The pod's certificate
    /// must be valid for `name`. Returns `None` if the pod has no address yet.
    pub(crate) fn channel(&self, pod: &Pod, name: Endpoint) -> Option<Channel> {
        let address = Some((pod.address?, name.port).into());
        Some(grpc::dial(Target { endpoint: name, address }, &self.tls))
    }
}

/// Awaits a gRPC request for at most `CALL_TIMEOUT`.
pub(crate) async fn call<T>(
    request: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, CallError> {
    let response = timeout(CALL_TIMEOUT, request).await.map_err(|_| CallError::TimedOut)?;
    response.map(tonic::Response::into_inner).map_err(CallError::Failed)
}
