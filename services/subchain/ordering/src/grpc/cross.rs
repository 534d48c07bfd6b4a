//! The gRPC endpoint at which a chain receives two-phase commit messages from its peers.

use selvage_proto::selvage::v1::cross::{CommitMessage, Signed, cross_chain_server::CrossChain};
use tonic::{Request, Response};

use super::service::Service;
use crate::cross::transport::{MESSAGE_CONTEXT, context_of_answer, decode, open, sign};

#[tonic::async_trait]
impl CrossChain for Service {
    async fn send(&self, request: Request<Signed>) -> tonic::Result<Response<Signed>> {
        let signed = request.into_inner();
        let CommitMessage { source, destination, .. } = decode(&signed)?;
        let chain = self.host.named(&destination)?;
        let peer = chain.setup.config.cross_chain.peers.iter().find(|peer| peer.chain == source);
        let message =
            open(peer.ok_or_else(|| chain.not_a_peer(&source))?, MESSAGE_CONTEXT, &signed).await?;
        let answer = chain.receive(message).await?;
        let key = chain.identity().orderer().key();
        Ok(Response::new(sign(key, &context_of_answer(&signed), &answer)))
    }
}
