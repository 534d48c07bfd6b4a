//! Mock verifiers and VCs on real gRPC, for which a test scripts every answer.

use std::sync::Arc;

use futures_util::{StreamExt, stream::BoxStream};
use parking_lot::Mutex;
use selvage_config::{Endpoint, Server};
use selvage_ledger::Status;
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem},
    committerpb::{TxIDsBatch, TxRef, TxStatusBatch},
    selvage::v1::runs_server::{Runs, RunsServer},
    servicepb::{
        BlockRef, VcBatch, VerifierBatch,
        validation_and_commit_service_server::{
            ValidationAndCommitService, ValidationAndCommitServiceServer,
        },
        verifier_server::{Verifier, VerifierServer},
    },
};
use selvage_serve::Listener;
use selvage_task::queue::{self, Limits, Receiver, Sender};
use selvage_testkit::within;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming, service::Routes};

const ROOMY: Limits = Limits { items: 1000, bytes: usize::MAX };

type Reply<T> = tonic::Result<Response<T>>;
type Answers = BoxStream<'static, tonic::Result<TxStatusBatch>>;

/// A stream that the coordinator opened. Dropping it breaks the stream.
pub(super) struct Call<B> {
    batches: Streaming<B>,
    answers: Sender<tonic::Result<TxStatusBatch>>,
}

impl<B> Call<B> {
    pub(super) async fn next(&mut self) -> B {
        within("a batch", self.batches.message()).await.unwrap().unwrap()
    }

    /// Returns the next batch, or `None` once the coordinator has closed the stream.
    pub(super) async fn next_or_end(&mut self) -> Option<B> {
        self.batches.message().await.ok()?
    }

    pub(super) fn answer(&self, txs: impl IntoIterator<Item = TxRef>, status: Status) {
        let status = txs.into_iter().map(|tx| status.of(tx)).collect();
        self.answers.push(Ok(TxStatusBatch { status }), 0);
    }

    pub(super) fn fail(self, error: tonic::Status) {
        self.answers.push(Err(error), 0);
    }
}

/// The database content that the mock VCs report.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) unreachable: bool,
    pub(super) policies: Vec<PolicyItem>,
    pub(super) next: BlockRef,
}

/// Any number of mock instances of one service. Every stream that is opened to them is handed to
/// the test.
#[derive(Clone)]
pub(super) struct Peers<B> {
    opened: Sender<Call<B>>,
    calls: Receiver<Call<B>>,
    pub(super) stored: Arc<Mutex<Stored>>,
}

impl<B: Send + 'static> Peers<B> {
    pub(super) fn new() -> Self {
        let (opened, calls) = queue::bounded("test.calls", ROOMY);
        Self { opened, calls, stored: Arc::default() }
    }

    pub(super) async fn call(&self) -> Call<B> {
        within("a stream", self.calls.recv()).await.unwrap()
    }

    fn accept(&self, request: Request<Streaming<B>>) -> Reply<Answers> {
        let (answers, unsent) = queue::bounded("test.answers", ROOMY);
        self.opened.push(Call { batches: request.into_inner(), answers }, 0);
        Ok(Response::new(unsent.into_stream().boxed()))
    }

    fn read<T>(&self, read: impl FnOnce(&mut Stored) -> T) -> Reply<T> {
        match &mut *self.stored.lock() {
            stored if stored.unreachable => Err(tonic::Status::unavailable("no database")),
            stored => Ok(Response::new(read(stored))),
        }
    }
}

impl Peers<VerifierBatch> {
    pub(super) async fn listen(&self) -> Endpoint {
        listen(Routes::new(VerifierServer::new(self.clone()))).await
    }
}

impl Peers<VcBatch> {
    pub(super) async fn listen(&self, supports_runs: bool) -> Endpoint {
        let routes = Routes::new(ValidationAndCommitServiceServer::new(self.clone()));
        listen(if supports_runs {
            routes.add_service(RunsServer::new(self.clone()))
        } else {
            routes
        })
        .await
    }
}

async fn listen(routes: Routes) -> Endpoint {
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let address = listener.address();
    listener.readiness().set(true);
    tokio::spawn(listener.serve_grpc(routes, CancellationToken::new()));
    address.into()
}

#[tonic::async_trait]
impl Verifier for Peers<VerifierBatch> {
    type StartStreamStream = Answers;

    async fn start_stream(&self, request: Request<Streaming<VerifierBatch>>) -> Reply<Answers> {
        self.accept(request)
    }
}

#[tonic::async_trait]
impl Runs for Peers<VcBatch> {
    type CommitStream = Answers;

    async fn commit(&self, request: Request<Streaming<VcBatch>>) -> Reply<Answers> {
        self.accept(request)
    }
}

#[tonic::async_trait]
impl ValidationAndCommitService for Peers<VcBatch> {
    type StartValidateAndCommitStreamStream = Answers;

    async fn start_validate_and_commit_stream(
        &self,
        request: Request<Streaming<VcBatch>>,
    ) -> Reply<Answers> {
        self.accept(request)
    }

    async fn set_last_committed_block_number(&self, last: Request<BlockRef>) -> Reply<()> {
        self.read(|stored| stored.next.number = last.get_ref().number + 1)
    }

    async fn get_next_block_number_to_commit(&self, _: Request<()>) -> Reply<BlockRef> {
        self.read(|stored| stored.next.clone())
    }

    async fn get_transactions_status(&self, _: Request<TxIDsBatch>) -> Reply<TxStatusBatch> {
        Err(tonic::Status::invalid_argument("the VC's own refusal"))
    }

    async fn get_namespace_policies(&self, _: Request<()>) -> Reply<NamespacePolicies> {
        self.read(|stored| NamespacePolicies { policies: stored.policies.clone() })
    }

    async fn get_config_transaction(&self, _: Request<()>) -> Reply<ConfigTransaction> {
        self.read(|_| ConfigTransaction { envelope: "config".into(), version: 0 })
    }

    async fn setup_system_tables_and_namespaces(&self, _: Request<()>) -> Reply<()> {
        Err(tonic::Status::unimplemented("as in later Fabric-X releases"))
    }
}
