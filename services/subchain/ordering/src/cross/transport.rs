//! Signing, sending and verifying the messages between chains.
//!
//! Each chain signs with the key that signs its blocks, and verifies its peer against that peer's
//! certificate. So chains share no secret, and the ability to connect is not enough to impersonate
//! one. Replays are harmless, because a message or an answer that was once true stays true.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use prost::Message;
use selvage_config::Peer;
use selvage_identity::{Key, is_signed_by};
use selvage_proto::{
    selvage::v1::cross::{
        CommitMessage, CommitReply, Signed, cross_chain_client::CrossChainClient,
    },
    sized,
};
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::{Chain, dialer::Dialer, transport::CrossChainTransport};

/// The timeout for one message. It leaves the destination time to elect a leader.
const TIMEOUT: Duration = Duration::from_secs(10);
/// The prefixes of the signed bytes. They start with a zero byte, which no protobuf message does,
/// so such a signature can never pass for a block's.
pub(crate) const MESSAGE_CONTEXT: &[u8] = b"\0selvage cross-chain letter\0";
const ANSWER_CONTEXT: &[u8] = b"\0selvage cross-chain answer\0";

/// Looks up another chain of this process by name.
pub(crate) type LocalChains = Box<dyn Fn(&str) -> Option<Chain> + Send + Sync>;

/// Sends messages to the configured peers over gRPC. It calls the other chains of this process
/// directly, and those need not be configured as peers.
pub(crate) struct GrpcTransport {
    key: Key,
    routes: Vec<Route>,
    local_chains: LocalChains,
}

struct Route {
    peer: Peer,
    dialer: Dialer,
    /// Selects the endpoint to call. Each failure advances it to the next endpoint.
    turn: AtomicUsize,
}

impl GrpcTransport {
    pub(crate) fn new(key: Key, peers: &[Peer], local_chains: LocalChains) -> Self {
        let route = |peer: &Peer| Route {
            peer: peer.clone(),
            dialer: Dialer::new(peer.tls.clone()),
            turn: AtomicUsize::new(0),
        };
        Self { key, routes: peers.iter().map(route).collect(), local_chains }
    }

    fn route(&self, chain: &str) -> Option<&Route> {
        self.routes.iter().find(|route| route.peer.chain == chain)
    }
}

impl CrossChainTransport for GrpcTransport {
    fn is_peer(&self, peer: &str) -> bool {
        self.route(peer).is_some() || (self.local_chains)(peer).is_some()
    }

    fn send(&self, message: CommitMessage) -> BoxFuture<'_, tonic::Result<CommitReply>> {
        Box::pin(async move {
            let Some(route) = self.route(&message.destination) else {
                let chain = (self.local_chains)(&message.destination);
                let chain = chain.ok_or_else(|| Status::not_found("it is not listed as a peer"))?;
                return chain.receive(message).await;
            };
            let signed = sign(&self.key, MESSAGE_CONTEXT, &message);
            let context = context_of_answer(&signed);
            open(&route.peer, &context, &route.call(signed).await?).await
        })
    }
}

impl Route {
    async fn call(&self, message: Signed) -> tonic::Result<Signed> {
        let turn = self.turn.load(Relaxed);
        let address = self.peer.endpoints[turn % self.peer.endpoints.len()].to_string();
        let mut client = sized!(CrossChainClient::new(self.dialer.channel(&address)?));
        let answer = self.dialer.within(&address, TIMEOUT, client.send(message)).await;
        // Reconnecting also helps behind a Kubernetes Service, where it may reach another pod.
        if answer.is_err() && self.turn.compare_exchange(turn, turn + 1, Relaxed, Relaxed).is_ok() {
            self.dialer.disconnect(&address);
        }
        answer
    }
}

/// Returns the prefix for signing the answer to a message. It includes the message's hash, so the
/// answer is valid for that message only.
pub(crate) fn context_of_answer(message: &Signed) -> Vec<u8> {
    [ANSWER_CONTEXT, &Sha256::digest(&message.message)].concat()
}

pub(crate) fn sign(key: &Key, context: &[u8], message: &impl Message) -> Signed {
    let message = message.encode_to_vec();
    let signature = key.sign(&[context, &message].concat());
    Signed { signature, message: message.into(), configs: Vec::new() }
}

/// Verifies that `peer` signed the message, and decodes it. The certificate is read on each call,
/// so that a chain can start before its peers exist.
pub(crate) async fn open<M: Message + Default>(
    peer: &Peer,
    context: &[u8],
    signed: &Signed,
) -> tonic::Result<M> {
    let Peer { chain, certificate_path: path, .. } = peer;
    let unusable = |why: String| {
        let path = path.display();
        Status::failed_precondition(format!("cannot use {path}, the certificate of {chain}: {why}"))
    };
    let file = tokio::fs::read(path).await.map_err(|error| unusable(error.to_string()))?;
    let pem = selvage_event::json::decode(&file).map_err(|problem| unusable(problem.message))?;
    match is_signed_by(&pem, &[context, &signed.message].concat(), &signed.signature) {
        Ok(true) => decode(signed),
        Ok(false) => Err(Status::permission_denied(format!(
            "a message is not signed by {chain}, according to the certificate {}",
            path.display()
        ))),
        Err(error) => Err(unusable(error.to_string())),
    }
}

/// Decodes a message without verifying its signature.
pub(crate) fn decode<M: Message + Default>(signed: &Signed) -> tonic::Result<M> {
    M::decode(signed.message.clone()).map_err(|error| Status::invalid_argument(error.to_string()))
}
