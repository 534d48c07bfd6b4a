//! Helpers that run a verifier on loopback and call it over gRPC.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod fixtures;
mod streams;

use bytes::Bytes;
use selvage_client::grpc::{self, Channel};
use selvage_config::{Server, Tls, Verifier};
use selvage_ledger::Status;
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem},
    committerpb::TxStatusBatch,
    servicepb::{TxWithRef, VerifierBatch, VerifierUpdates, verifier_client::VerifierClient},
    sized,
};
use selvage_serve::Listener;
use selvage_task::queue::{self, Limits, Sender};
use selvage_testkit::within;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;
use tonic::Streaming;

struct Running {
    channel: Channel,
    stop: CancellationToken,
    task: JoinHandle<Result<(), selvage_verifier::Error>>,
}

impl Running {
    async fn start(config: Verifier) -> Self {
        let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
        let channel = grpc::dial(listener.address(), &Tls::default());
        let stop = CancellationToken::new();
        let task = tokio::spawn(selvage_verifier::serve(config, listener, stop.clone()));
        Self { channel, stop, task }
    }

    async fn open(&self) -> Stream {
        let (requests, queued) = queue::bounded("test", Limits { items: 1000, bytes: usize::MAX });
        let mut client = sized!(VerifierClient::new(self.channel.clone()));
        let answers = within("a stream", client.start_stream(queued.into_stream())).await;
        Stream { requests, answers: answers.unwrap().into_inner() }
    }
}

struct Stream {
    requests: Sender<VerifierBatch>,
    answers: Streaming<TxStatusBatch>,
}

impl Stream {
    /// Starts a verifier with default settings, and opens a stream to it.
    async fn open() -> Self {
        Running::start(Verifier::default()).await.open().await
    }

    fn send(&self, update: Option<VerifierUpdates>, requests: Vec<TxWithRef>) {
        self.requests.push(VerifierBatch { update, requests, ..Default::default() }, 0);
    }

    async fn answer(&mut self) -> tonic::Result<Option<TxStatusBatch>> {
        within("an answer", self.answers.message()).await
    }

    /// Sends one batch and returns its statuses. Asserts that the answer has the same refs in the
    /// same order.
    async fn judge(&mut self, requests: Vec<TxWithRef>) -> Vec<Status> {
        self.send(None, requests.clone());
        let answers = self.answer().await.unwrap().unwrap().status;
        assert!(answers.iter().map(|a| &a.r#ref).eq(requests.iter().map(|r| &r.r#ref)));
        answers.into_iter().map(|answer| Status(answer.status)).collect()
    }
}

fn config(envelope: Bytes) -> Option<VerifierUpdates> {
    let config = Some(ConfigTransaction { envelope, version: 0 });
    Some(VerifierUpdates { config, namespace_policies: None })
}

fn policy(namespace: &str, policy: Bytes) -> Option<VerifierUpdates> {
    let policies = vec![PolicyItem { namespace: namespace.into(), policy, version: 0 }];
    Some(VerifierUpdates { config: None, namespace_policies: Some(NamespacePolicies { policies }) })
}
