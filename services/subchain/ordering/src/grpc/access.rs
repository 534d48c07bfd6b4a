//! Decides who may call Broadcast and Deliver.
//!
//! A caller with one of the listener's own client certificates, or on loopback without TLS, may do
//! both. Any other caller signs each request, as one of the writers or readers of the config in
//! force. The listener admits the certificates of member organisations for that purpose only.

use std::{
    convert::Infallible,
    num::NonZeroU32,
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use parking_lot::Mutex;
use selvage_client::grpc::Roots;
use selvage_ledger::BlockNumber;
use selvage_net::TokenBucket;
use selvage_policy::{Forbidden, Right};
use selvage_proto::{
    common::{ChannelHeader, Envelope, HeaderType, Payload, Status},
    decode,
};
use selvage_serve::Peer;
use tokio::time::{Instant, sleep};
use tonic::Request;

use crate::{Chain, Host, Unavailable};

/// How far the time in a request for blocks may be from the chain's. It is Fabric's default.
const REQUEST_AGE_MAX: Duration = Duration::from_secs(15 * 60);
/// How often the listener's CAs are compared with the chains' configs.
const ROOTS_INTERVAL: Duration = Duration::from_millis(250);

/// Limits the log to one refusal a second.
static WARNINGS: LazyLock<Mutex<TokenBucket>> =
    LazyLock::new(|| Mutex::new(TokenBucket::new(NonZeroU32::MIN, None)));

/// Why a request is not served.
#[derive(Debug, thiserror::Error)]
pub(super) enum Denial {
    #[error(transparent)]
    Forbidden(#[from] Forbidden),
    #[error("the signed request is not of the type DELIVER_SEEK_INFO")]
    OtherType,
    #[error("the request's time is missing, or over 15 minutes from the chain's")]
    Untimely,
    #[error("the request's tls_cert_hash is not that of the caller's certificate")]
    OtherConnection,
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl Denial {
    /// Logs the refusal, and returns the status with which Fabric would answer.
    pub(super) fn report(&self, chain: &Chain, call: &str) -> Status {
        let status = match self {
            Self::Unavailable(_) => return Status::ServiceUnavailable,
            Self::Forbidden(_) => Status::Forbidden,
            Self::OtherType | Self::Untimely | Self::OtherConnection => Status::BadRequest,
        };
        if WARNINGS.lock().take(Instant::now()) {
            tracing::warn!(chain = chain.name(), "refusing a call of {call}: {self}");
        }
        status
    }
}

/// Returns how the listener admitted the client of `request`.
pub(super) fn peer<T>(request: &Request<T>) -> Peer {
    request.extensions().get().copied().unwrap_or_default()
}

pub(super) fn must_sign(peer: Peer) -> bool {
    !matches!(peer, Peer::Local | Peer::Own)
}

/// Checks that one of the chain's writers has signed `envelope`. A replay is harmless, because the
/// chain orders each id only once.
pub(super) async fn check_writer(chain: &Chain, envelope: &Envelope) -> Result<(), Denial> {
    let path = chain.config_path().await?;
    path.latest().channel().authorize(Right::Write, envelope, chain.now())?;
    Ok(())
}

/// The permission that a signed request for blocks gives to its stream.
pub(super) struct Permit<'a> {
    request: &'a Envelope,
    /// The config block under which the request was last checked.
    config: BlockNumber,
    /// When the signer's certificate expires, since 1970.
    expiry: Duration,
}

impl<'a> Permit<'a> {
    /// Checks that one of the chain's readers has signed `request`, recently and for this
    /// connection.
    pub(super) async fn new(
        chain: &Chain,
        peer: Peer,
        request: &'a Envelope,
    ) -> Result<Self, Denial> {
        let mut permit = Self { request, config: BlockNumber::GENESIS, expiry: Duration::ZERO };
        permit.renew(chain).await?;

        let header = channel_header(request).unwrap_or_default();
        // Every reader sees the writers' signed transactions, so those must not pass for requests.
        if header.r#type != HeaderType::DeliverSeekInfo as i32 {
            return Err(Denial::OtherType);
        }
        let time = header.timestamp.and_then(|time| SystemTime::try_from(time).ok());
        let time = time.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if time.is_none_or(|time| time.abs_diff(chain.now()) > REQUEST_AGE_MAX) {
            return Err(Denial::Untimely);
        }
        match peer {
            Peer::Member(hash) if header.tls_cert_hash != hash[..] => Err(Denial::OtherConnection),
            _ => Ok(permit),
        }
    }

    /// Checks the signature again if the config has changed or the certificate has expired. Call it
    /// after reading blocks and before sending them.
    pub(super) async fn renew(&mut self, chain: &Chain) -> Result<(), Denial> {
        let (path, now) = (chain.config_path().await?, chain.now());
        let config = path.latest();
        if config.number() != self.config || now >= self.expiry {
            self.expiry = config.channel().authorize(Right::Read, self.request, now)?;
            self.config = config.number();
        }
        Ok(())
    }
}

pub(super) fn channel_header(envelope: &Envelope) -> Option<ChannelHeader> {
    decode(decode::<Payload>(envelope.payload.clone()).ok()?.header?.channel_header).ok()
}

/// Refuses a caller that is admitted only as a member organisation.
pub(super) fn refuse_members(request: Request<()>) -> tonic::Result<Request<()>> {
    match peer(&request) {
        Peer::Member(_) => Err(tonic::Status::permission_denied(
            "a member organisation's certificate allows only Broadcast and Deliver",
        )),
        _ => Ok(request),
    }
}

/// Keeps the TLS roots of the chains' member organisations in `roots`. The chain's own organisation
/// is left out, because the listener's settings say which of its certificates are admitted.
pub(super) async fn admit_members(host: &Host, roots: &Roots) -> Infallible {
    let mut admitted = Vec::new();
    loop {
        let mut current = Vec::<Bytes>::new();
        for chain in host.chains() {
            let Ok(path) = chain.config_path().await else { continue };
            let config = path.latest().channel();
            let all = config.application_tls_roots().iter();
            current.extend(all.filter(|root| !config.orderer_tls_roots().contains(root)).cloned());
        }
        if current != admitted {
            roots.set(&current);
            admitted = current;
        }
        sleep(ROOTS_INTERVAL).await;
    }
}
