//! The unary calls to a sidecar. Later releases of Fabric-X serve them under another service name.

use selvage_client::grpc::{self, Channel};
use selvage_ledger::BlockNumber;
use selvage_proto::{
    committerpb::{
        self, block_query_service_client::BlockQueryServiceClient,
        sidecar_service_client::SidecarServiceClient,
    },
    common::Block,
    sized,
};
use tonic::Code;

/// An id that no transaction has, because clients may not use its prefix.
const ABSENT_ID: &str = "SYSTEM:absent";

/// Calls `method` under the service's first name, and under its later name if that is unknown.
macro_rules! call {
    ($channel:expr, $method:ident($request:expr)) => {
        match sized!(BlockQueryServiceClient::new($channel.clone())).$method($request).await {
            Err(status) if status.code() == Code::Unimplemented => {
                sized!(SidecarServiceClient::new($channel.clone())).$method($request).await
            }
            answer => answer,
        }
        .map(tonic::Response::into_inner)
    };
}

/// A client of a sidecar's block queries and health check.
#[derive(Clone)]
pub(super) struct BlockQuery(pub Channel);

impl BlockQuery {
    /// Returns the number of blocks that the Committer has committed.
    pub(super) async fn height(&self) -> tonic::Result<u64> {
        Ok(call!(self.0, get_blockchain_info(()))?.height)
    }

    /// Returns a block from the sidecar's ledger, with the status of each entry.
    pub(super) async fn block(&self, BlockNumber(number): BlockNumber) -> tonic::Result<Block> {
        call!(self.0, get_block_by_number(committerpb::BlockNumber { number }))
    }

    /// Returns whether the sidecar passes its health check.
    pub(super) async fn is_ready(&self) -> bool {
        grpc::check_health(self.0.clone()).await.is_ok()
    }

    /// Returns whether the Committer's database answers and holds every block of the ledger.
    ///
    /// A sidecar denies that an id exists only if both are true. Otherwise it waits for the database,
    /// so the caller must limit the time.
    pub(super) async fn is_database_complete(&self) -> bool {
        let found = call!(self.0, get_tx_by_id(committerpb::TxId { tx_id: ABSENT_ID.into() }));
        !found.is_err_and(|status| status.code() == Code::Unavailable)
    }
}
