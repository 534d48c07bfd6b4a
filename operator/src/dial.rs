//! Makes gRPC and HTTP calls from the operator to a resource's pods.

use std::{
    fs, io,
    net::SocketAddr,
    sync::{Arc, LazyLock},
    time::Duration,
};

use selvage_client::grpc::{self, Channel, Target};
use selvage_config::Endpoint;
use selvage_telemetry::Causes;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use tokio::time::timeout;

use crate::{
    api::{Tls, TlsMode},
    context::Context,
    error::Error,
    names::Port,
    observed::Pod,
    secret_data::{CA, CERTIFICATE, PRIVATE_KEY},
};

/// The maximum time for which a pod that does not answer can delay a reconciliation.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

/// The maximum size of a pod's answer over HTTP.
const ANSWER_BYTES_MAX: u64 = 64 << 10;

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
    #[error("{}", Causes(&**.0))]
    Http(Arc<reqwest::Error>),
    #[error("the answer is too long")]
    TooLong,
    #[error("no answer in time")]
    TimedOut,
}

impl CallError {
    /// Returns the status with which a gRPC call failed, if it got one.
    pub(crate) fn code(&self) -> Option<tonic::Code> {
        if let Self::Failed(status) = self { Some(status.code()) } else { None }
    }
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
    call_within(CALL_TIMEOUT, request).await
}

/// Awaits a gRPC request for at most `limit`.
pub(crate) async fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = tonic::Result<tonic::Response<T>>>,
) -> Result<T, CallError> {
    let response = timeout(limit, request).await.map_err(|_| CallError::TimedOut)?;
    response.map(tonic::Response::into_inner).map_err(CallError::Failed)
}

/// Requests a JSON document from a pod over plain HTTP, and waits for at most `CALL_TIMEOUT`.
pub(crate) async fn get_json<T: DeserializeOwned>(
    pod: &Pod,
    port: Port,
    path: &str,
) -> Result<T, CallError> {
    // The spec chooses the pod's image, so a pod must not be able to send the operator elsewhere.
    static HTTP: LazyLock<reqwest::Client> = LazyLock::new(|| {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.no_proxy().tls_certs_only([]).pool_max_idle_per_host(0);
        client.timeout(CALL_TIMEOUT).build().expect("these settings read no file")
    });
    let failed = |error: reqwest::Error| CallError::Http(error.without_url().into());
    let address = SocketAddr::new(pod.address.ok_or(CallError::NotRunning)?, port.number);
    let response = HTTP.get(format!("http://{address}{path}")).send().await.map_err(failed)?;
    if response.content_length().is_none_or(|length| length > ANSWER_BYTES_MAX) {
        return Err(CallError::TooLong);
    }
    response.error_for_status().map_err(failed)?.json().await.map_err(failed)
}
