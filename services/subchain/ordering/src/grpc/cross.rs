//! The gRPC endpoint at which a chain receives two-phase commit messages from its peers.

use selvage_proto::selvage::v1::cross::{CommitMessage, Signed, cross_chain_server::CrossChain};
use tonic::{Request, Response};

use super::service::Service;
use crate::cross::signing::{MESSAGE_CONTEXT, context_of_answer, decode};

#[tonic::async_trait]
impl CrossChain for Service {
    async fn send(&self, request: Request<Signed>) -> tonic::Result<Response<Signed>> {
        let signed = request.into_inner();
        let CommitMessage { source, destination, .. } = decode(&signed)?;
        let chain = self.host.named(&destination)?;
        let peer = chain.setup.config.cross_chain.peers.iter().find(|peer| peer.chain == source);
        let peer = peer.ok_or_else(|| chain.not_a_peer(&source))?;
        let message = chain.open_from_peer(peer, MESSAGE_CONTEXT, &signed).await?;
        let answer = chain.receive(message).await?;
        let (context, with_configs) = (context_of_answer(&signed), !signed.configs.is_empty());
        chain.sign_for_peer(&context, &answer, with_configs).await.map(Response::new)
    }
}
