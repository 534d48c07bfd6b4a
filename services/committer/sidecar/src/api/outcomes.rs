//! Signs the statuses of a stored block on request, which costs a commit nothing.

use std::{fs, path::Path};

use bytes::Bytes;
use selvage_identity::Key;
use selvage_ledger::{BlockNumber, Hash, block, merkle, outcomes};
use selvage_proto::{
    common::Block,
    selvage::v1::{OutcomesRequest, SignedOutcomes, outcomes_server::Outcomes},
};
use selvage_task::blocking;
use tonic::{Request, Response, Status};

use super::{Api, Reply};

#[tonic::async_trait]
impl Outcomes for Api {
    async fn sign(&self, call: Request<OutcomesRequest>) -> Reply<SignedOutcomes> {
        let OutcomesRequest { block_number, public_key } = call.into_inner();
        let no_key = || Status::failed_precondition("the sidecar has no outcome-key-path");
        let path = self.outcome_key_path.clone().ok_or_else(no_key)?;
        let signed = async {
            let key = blocking(move || find_key(&path, &public_key)).await?;
            let genesis_hash = self.genesis_hash.get_or_try_init(|| async {
                self.queried_block(BlockNumber::GENESIS).await.map(|block| hash(&block))
            });
            let genesis_hash = *genesis_hash.await?;
            let (block, _permit) = self.block_and_permit(BlockNumber(block_number)).await?;
            blocking(move || sign(&block, &genesis_hash, &key)).await
        };
        let signed = self.stop.run_until_cancelled(signed).await;
        signed.ok_or_else(|| Status::unavailable("the sidecar is stopping"))?.map(Response::new)
    }
}

/// Reads the key whose public half is `public_key` from the file at `path`. The file may be about
/// to appear or to change, so every failure is temporary. Performs blocking I/O.
fn find_key(path: &Path, public_key: &[u8]) -> tonic::Result<Key> {
    let file = fs::read(path).map_err(|error| {
        Status::unavailable(format!("the sidecar cannot read its outcome-key-path: {error}"))
    })?;
    let keys = Key::all_from_pem(&String::from_utf8_lossy(&file));
    keys.into_iter().flatten().find(|key| key.public_der() == public_key).ok_or_else(|| {
        Status::unavailable("the sidecar's outcome-key-path lacks the key that the config names")
    })
}

fn sign(block: &Block, genesis_hash: &Hash, key: &Key) -> tonic::Result<SignedOutcomes> {
    let statuses = block::statuses(block);
    let leaves = outcomes::leaves(block::entries(block), statuses)
        .ok_or_else(|| Status::failed_precondition("its ledger has no statuses for the block"))?;
    let statement = outcomes::statement(genesis_hash, &hash(block), &merkle::root(&leaves));
    Ok(SignedOutcomes {
        statuses: Bytes::copy_from_slice(statuses),
        signature: key.sign(&statement),
    })
}

fn hash(block: &Block) -> Hash {
    block::hash(block.header.as_ref().expect("a stored block has a header"))
}
