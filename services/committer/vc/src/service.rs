//! The VC's gRPC services: Fabric-X's `ValidationAndCommitService`, and Selvage's `Runs` and
//! `History`.

use std::sync::Arc;

use selvage_config::{ResourceLimits, Vc};
use selvage_ledger::BlockNumber;
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies},
    committerpb::{TxIDsBatch, TxStatusBatch},
    packed::{
        selvage::v1::runs_server::Runs,
        servicepb::{VcBatch, validation_and_commit_service_server::ValidationAndCommitService},
    },
    selvage::v1::{Chain, history_server::History},
    servicepb::BlockRef,
};
use selvage_state::{Error, Store};
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tonic::{Request, Response, Status, Streaming};

use crate::{
    committer::Committer,
    stream::{self, Answers},
};

type Reply<T> = tonic::Result<Response<T>>;

pub(crate) struct Service {
    committer: Arc<Committer>,
    limits: ResourceLimits,
    /// Held while a stream of Fabric-X's method is open, because that method allows only one at a
    /// time.
    stream_lock: Arc<Mutex<()>>,
    streams: TaskTracker,
    stop: CancellationToken,
}

impl Service {
    pub(crate) fn new(config: &Vc, store: Store, stop: CancellationToken) -> Self {
        Self {
            committer: Committer::new(store, config.database.retry.clone()).into(),
            limits: config.resource_limits.clone(),
            stream_lock: Arc::default(),
            streams: TaskTracker::new(),
            stop,
        }
    }

    pub(crate) async fn streams_ended(&self) {
        self.streams.close();
        self.streams.wait().await;
    }

    fn open(&self, requests: Streaming<VcBatch>, held: Option<OwnedMutexGuard<()>>) -> Answers {
        let (committer, stop) = (Arc::clone(&self.committer), self.stop.clone());
        let (answers, work) = stream::open(committer, &self.limits, requests, stop, held);
        self.streams.spawn(work);
        answers
    }

    /// Calls the store, and retries while the database is unavailable.
    async fn call_store<'a, T, F>(&'a self, call: impl Fn(&'a Store) -> F) -> tonic::Result<T>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let answer = self.committer.retrying(|| call(&self.committer.store));
        let answer = self.stop.run_until_cancelled(answer).await;
        Ok(answer.ok_or_else(|| Status::unavailable("the VC is stopping"))??)
    }
}

#[tonic::async_trait]
impl ValidationAndCommitService for Service {
    type StartValidateAndCommitStreamStream = Answers;

    async fn start_validate_and_commit_stream(
        &self,
        request: Request<Streaming<VcBatch>>,
    ) -> Reply<Answers> {
        let held = Arc::clone(&self.stream_lock).try_lock_owned();
        let held = held.map_err(|_| Status::failed_precondition("another stream is open"))?;
        Ok(self.open(request.into_inner(), Some(held)).into())
    }

    async fn set_last_committed_block_number(&self, request: Request<BlockRef>) -> Reply<()> {
        let BlockRef { number, incarnation, last_block_hash, reported_height } = request.get_ref();
        if *number == u64::MAX {
            return Err(Status::invalid_argument("the block number must be less than 2^64 - 1"));
        }
        let (number, hash) = (BlockNumber(*number), || last_block_hash.clone());
        let advance = |store| Store::advance(store, *reported_height, incarnation, number, hash());
        Ok(self.call_store(advance).await?.into())
    }

    async fn get_next_block_number_to_commit(&self, _: Request<()>) -> Reply<BlockRef> {
        let progress = self.call_store(Store::progress).await?;
        Ok(Response::new(BlockRef {
            number: progress.next_block.0,
            incarnation: progress.incarnation,
            last_block_hash: progress.last_block_hash.unwrap_or_default(),
            reported_height: 0,
        }))
    }

    async fn get_transactions_status(&self, request: Request<TxIDsBatch>) -> Reply<TxStatusBatch> {
        let (ids, reader) = (request.into_inner().tx_ids, self.committer.store.latest());
        if ids.is_empty() {
            return Err(Status::invalid_argument("tx_ids is empty"));
        }
        let status = self.call_store(|_| reader.known_statuses(&ids)).await?;
        Ok(TxStatusBatch { status }.into())
    }

    async fn get_namespace_policies(&self, _: Request<()>) -> Reply<NamespacePolicies> {
        let reader = self.committer.store.latest();
        Ok(self.call_store(|_| reader.policies()).await?.into())
    }

    async fn get_config_transaction(&self, _: Request<()>) -> Reply<ConfigTransaction> {
        let reader = self.committer.store.latest();
        Ok(self.call_store(|_| reader.config()).await?.into())
    }

    async fn setup_system_tables_and_namespaces(&self, _: Request<()>) -> Reply<()> {
        Ok(self.call_store(Store::set_up).await?.into())
    }
}

#[tonic::async_trait]
impl Runs for Service {
    type CommitStream = Answers;

    async fn commit(&self, request: Request<Streaming<VcBatch>>) -> Reply<Answers> {
        Ok(self.open(request.into_inner(), None).into())
    }
}

#[tonic::async_trait]
impl History for Service {
    async fn claim_chain(&self, request: Request<Chain>) -> Reply<()> {
        let Chain { channel_id, genesis_hash } = request.get_ref();
        if genesis_hash.is_empty() {
            return Err(Status::invalid_argument("genesis_hash is empty"));
        }
        let claim = |store| Store::claim_chain(store, channel_id, genesis_hash.clone());
        Ok(self.call_store(claim).await?.into())
    }
}
