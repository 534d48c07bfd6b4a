//! Sending the messages between chains.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::BoxFuture;
use selvage_config::Peer;
use selvage_proto::{
    selvage::v1::cross::{
        CommitMessage, CommitReply, Signed, cross_chain_client::CrossChainClient,
    },
    sized,
};
use tonic::{Code, Status};

use super::signing::{MESSAGE_CONTEXT, context_of_answer};
use crate::{Chain, dialer::Dialer, transport::CrossChainTransport};

/// The timeout for one message. It leaves the destination time to elect a leader.
const TIMEOUT: Duration = Duration::from_secs(10);

/// Looks up another chain of this process by name.
pub(crate) type LocalChains = Box<dyn Fn(&str) -> Option<Chain> + Send + Sync>;

/// Sends messages to the configured peers over gRPC. It calls the other chains of this process
/// directly, and those need not be configured as peers.
pub(crate) struct GrpcTransport {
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
    pub(crate) fn new(peers: &[Peer], local_chains: LocalChains) -> Self {
        let route = |peer: &Peer| Route {
            peer: peer.clone(),
            dialer: Dialer::new(peer.tls.clone()),
            turn: AtomicUsize::new(0),
        };
        Self { routes: peers.iter().map(route).collect(), local_chains }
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
            let own = (self.local_chains)(&message.source);
            let own = own.ok_or_else(|| Status::unavailable("this chain is still starting"))?;
            match route.exchange(&own, &message, false).await {
                // Either chain may have replaced its key.
                Err(refusal) if refusal.code() == Code::PermissionDenied => {
                    route.exchange(&own, &message, true).await
                }
                answer => answer,
            }
        })
    }
}

impl Route {
    /// Sends a message of the chain `own`, and returns the verified answer.
    async fn exchange(
        &self,
        own: &Chain,
        message: &CommitMessage,
        with_configs: bool,
    ) -> tonic::Result<CommitReply> {
        let signed = own.sign_for_peer(MESSAGE_CONTEXT, message, with_configs).await?;
        let context = context_of_answer(&signed);
        own.open_from_peer(&self.peer, &context, &self.call(signed).await?).await
    }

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
