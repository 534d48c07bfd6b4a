//! Letters between chains, over gRPC.
//!
//! Each side signs with the key that signs its blocks, and knows the other by its certificate. So
//! chains share no secret, and being able to connect is not enough to speak for one. A letter or an
//! answer that is replayed says nothing that was not, and is not still, true.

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
        Answer, Letter, Signed, cross_chain_client::CrossChainClient,
        cross_chain_server::CrossChain,
    },
    sized,
};
use sha2::{Digest, Sha256};
use tonic::{Request, Response, Status};

use super::{Dialer, Service};
use crate::{Chain, cross::Courier};

/// Long enough for the destination to elect a leader.
const TIMEOUT: Duration = Duration::from_secs(10);
/// What is signed starts with a zero, as no protobuf does, so it can never pass for a block.
const LETTER: &[u8] = b"\0selvage cross-chain letter\0";
const ANSWER: &[u8] = b"\0selvage cross-chain answer\0";

/// Finds another chain of this process.
pub(crate) type Neighbours = Box<dyn Fn(&str) -> Option<Chain> + Send + Sync>;

/// The courier to the listed peers, and to the process's other chains, which need no listing.
pub(crate) struct Post {
    key: Key,
    routes: Vec<Route>,
    neighbours: Neighbours,
}

struct Route {
    peer: Peer,
    dialer: Dialer,
    /// Which endpoint to try. A failure moves it on.
    turn: AtomicUsize,
}

impl Post {
    pub(crate) fn new(key: Key, peers: &[Peer], neighbours: Neighbours) -> Self {
        let route = |peer: &Peer| Route {
            peer: peer.clone(),
            dialer: Dialer::new(peer.tls.clone()),
            turn: AtomicUsize::new(0),
        };
        Self { key, routes: peers.iter().map(route).collect(), neighbours }
    }

    fn route(&self, chain: &str) -> Option<&Route> {
        self.routes.iter().find(|route| route.peer.chain == chain)
    }
}

impl Courier for Post {
    fn knows(&self, peer: &str) -> bool {
        self.route(peer).is_some() || (self.neighbours)(peer).is_some()
    }

    fn send(&self, letter: Letter) -> BoxFuture<'_, tonic::Result<Answer>> {
        Box::pin(async move {
            let Some(route) = self.route(&letter.destination) else {
                let chain = (self.neighbours)(&letter.destination);
                let chain = chain.ok_or_else(|| Status::not_found("it is not listed as a peer"))?;
                return chain.receive(letter).await;
            };
            let signed = sign(&self.key, LETTER, &letter);
            let context = context_of_answer(&signed);
            open(&route.peer, &context, &route.call(signed).await?).await
        })
    }
}

impl Route {
    async fn call(&self, letter: Signed) -> tonic::Result<Signed> {
        let turn = self.turn.load(Relaxed);
        let address = self.peer.endpoints[turn % self.peer.endpoints.len()].to_string();
        let mut client = sized!(CrossChainClient::new(self.dialer.channel(&address)?));
        let answer = self.dialer.within(&address, TIMEOUT, client.send(letter)).await;
        // A new connection to a Service also reaches another of its pods.
        if answer.is_err() && self.turn.compare_exchange(turn, turn + 1, Relaxed, Relaxed).is_ok() {
            self.dialer.hang_up(&address);
        }
        answer
    }
}

#[tonic::async_trait]
impl CrossChain for Service {
    async fn send(&self, request: Request<Signed>) -> tonic::Result<Response<Signed>> {
        let signed = request.into_inner();
        let Letter { source, destination, .. } = decode(&signed)?;
        let chain = self.host.named(&destination)?;
        let peer = chain.setup.config.cross_chain.peers.iter().find(|peer| peer.chain == source);
        let letter = open(peer.ok_or_else(|| chain.stranger(&source))?, LETTER, &signed).await?;
        let answer = chain.receive(letter).await?;
        let key = chain.identity().orderer().key();
        Ok(Response::new(sign(key, &context_of_answer(&signed), &answer)))
    }
}

/// An answer holds for one letter only.
fn context_of_answer(letter: &Signed) -> Vec<u8> {
    [ANSWER, &Sha256::digest(&letter.message)].concat()
}

fn sign(key: &Key, context: &[u8], message: &impl Message) -> Signed {
    let message = message.encode_to_vec();
    Signed { signature: key.sign(&[context, &message].concat()), message: message.into() }
}

/// The message, if `peer` has signed it. The certificate is read each time, so a chain starts
/// before its peers exist.
async fn open<M: Message + Default>(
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
            "a message is not signed by {chain}, going by {}",
            path.display()
        ))),
        Err(error) => Err(unusable(error.to_string())),
    }
}

fn decode<M: Message + Default>(signed: &Signed) -> tonic::Result<M> {
    M::decode(signed.message.clone()).map_err(|error| Status::invalid_argument(error.to_string()))
}
