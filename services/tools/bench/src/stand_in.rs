//! A verifier and a VC that answer at once, so that only the coordinator limits a benchmark.
//!
//! They check nothing and store nothing. Every transaction commits, unless it arrives rejected.

use bytes::Bytes;
use futures_util::{StreamExt, stream::BoxStream};
use selvage_config::Server;
use selvage_ledger::{
    Status,
    view::{DecodeError, VcTxView, VerifierTxView},
};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies},
    committerpb::{TxIDsBatch, TxStatus, TxStatusBatch},
    packed::{
        selvage::v1::runs_server::{Runs, RunsServer},
        servicepb::{
            VcBatch, VerifierBatch,
            validation_and_commit_service_server::{
                ValidationAndCommitService, ValidationAndCommitServiceServer,
            },
            verifier_server::{Verifier, VerifierServer},
        },
    },
    servicepb::BlockRef,
    sized,
};
use selvage_serve::Listener;
use selvage_start::Running;
use tonic::{Request, Response, Streaming, service::Routes};

type Reply<T> = tonic::Result<Response<T>>;
type Answers = BoxStream<'static, tonic::Result<TxStatusBatch>>;

/// Serves both roles on one free loopback port.
pub(super) async fn start() -> anyhow::Result<Running> {
    let serve = async |listener: Listener, stop| {
        let routes = Routes::new(sized!(VerifierServer::new(StandIn)))
            .add_service(sized!(RunsServer::new(StandIn)))
            .add_service(sized!(ValidationAndCommitServiceServer::new(StandIn)));
        listener.readiness().set(true);
        listener.serve_grpc(routes, stop).await;
        anyhow::Ok(())
    };
    Running::start("stand-in", &Server::loopback(0), serve).await
}

struct StandIn;

/// Answers each of `batches` with the `status` of each of its `txs`.
fn answer<B: Send + 'static>(
    batches: Request<Streaming<B>>,
    txs: fn(B) -> Vec<Bytes>,
    status: fn(&[u8]) -> Result<TxStatus, DecodeError>,
) -> Reply<Answers> {
    let answers = batches.into_inner().map(move |batch| {
        let status: Result<_, _> = txs(batch?).iter().map(|tx| status(tx)).collect();
        let status = status.map_err(|cause| tonic::Status::invalid_argument(cause.to_string()))?;
        Ok(TxStatusBatch { status })
    });
    Ok(Response::new(answers.boxed()))
}

fn verified(tx: &[u8]) -> Result<TxStatus, DecodeError> {
    Ok(TxStatus { r#ref: VerifierTxView::new(tx)?.tx()?, status: Status::COMMITTED.0 })
}

fn committed(tx: &[u8]) -> Result<TxStatus, DecodeError> {
    let tx = VcTxView::new(tx)?;
    let status = tx.preliminary_status().unwrap_or(Status::COMMITTED);
    Ok(TxStatus { r#ref: tx.tx().map(Into::into), status: status.0 })
}

#[tonic::async_trait]
impl Verifier for StandIn {
    type StartStreamStream = Answers;

    async fn start_stream(&self, batches: Request<Streaming<VerifierBatch>>) -> Reply<Answers> {
        answer(batches, |batch| batch.requests, verified)
    }
}

#[tonic::async_trait]
impl Runs for StandIn {
    type CommitStream = Answers;

    async fn commit(&self, batches: Request<Streaming<VcBatch>>) -> Reply<Answers> {
        answer(batches, |batch| batch.transactions, committed)
    }
}

#[tonic::async_trait]
impl ValidationAndCommitService for StandIn {
    type StartValidateAndCommitStreamStream = Answers;

    async fn start_validate_and_commit_stream(
        &self,
        batches: Request<Streaming<VcBatch>>,
    ) -> Reply<Answers> {
        self.commit(batches).await
    }

    async fn set_last_committed_block_number(&self, _: Request<BlockRef>) -> Reply<()> {
        Ok(().into())
    }

    async fn get_next_block_number_to_commit(&self, _: Request<()>) -> Reply<BlockRef> {
        Ok(BlockRef::default().into())
    }

    async fn get_transactions_status(&self, _: Request<TxIDsBatch>) -> Reply<TxStatusBatch> {
        Ok(TxStatusBatch::default().into())
    }

    async fn get_namespace_policies(&self, _: Request<()>) -> Reply<NamespacePolicies> {
        Ok(NamespacePolicies::default().into())
    }

    async fn get_config_transaction(&self, _: Request<()>) -> Reply<ConfigTransaction> {
        Ok(ConfigTransaction::default().into())
    }

    async fn setup_system_tables_and_namespaces(&self, _: Request<()>) -> Reply<()> {
        Ok(().into())
    }
}
