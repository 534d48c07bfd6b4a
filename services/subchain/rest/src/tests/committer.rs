//! Tests of the Committer's client, against sidecars that are silent or from a later Fabric-X
//! release.

use std::time::Duration;

use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use selvage_config::{Client, Endpoint, Server};
use selvage_ledger::Status;
use selvage_proto::committerpb::{
    NotificationRequest, NotificationResponse, StreamAllRequest, TxEventBatch, TxRef,
    notifier_server::{Notifier, NotifierServer},
};
use selvage_serve::Listener;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming, codegen::Service, service::Routes};

use crate::committer::Committer;

struct AllCommitted;

#[tonic::async_trait]
impl Notifier for AllCommitted {
    type OpenNotificationStreamStream = BoxStream<'static, tonic::Result<NotificationResponse>>;
    type StreamAllTransactionsStream = BoxStream<'static, tonic::Result<TxEventBatch>>;

    async fn open_notification_stream(
        &self,
        call: Request<Streaming<NotificationRequest>>,
    ) -> tonic::Result<Response<Self::OpenNotificationStreamStream>> {
        let committed = |tx_id| Status::COMMITTED.of(TxRef { tx_id, ..TxRef::default() });
        let answers = call.into_inner().map_ok(move |request| {
            let ids = request.tx_status_request.unwrap().tx_ids;
            let tx_status_events = ids.into_iter().map(committed).collect();
            NotificationResponse { tx_status_events, ..NotificationResponse::default() }
        });
        Ok(Response::new(answers.boxed()))
    }

    async fn stream_all_transactions(
        &self,
        _: Request<StreamAllRequest>,
    ) -> tonic::Result<Response<Self::StreamAllTransactionsStream>> {
        Err(tonic::Status::unimplemented("nothing routes here"))
    }
}

/// Serves a call by rewriting its path to the name that the service had in earlier releases.
async fn under_its_old_name(mut call: axum::extract::Request) -> axum::response::Response {
    *call.uri_mut() = "/committerpb.Notifier/OpenNotificationStream".parse().unwrap();
    let answer = NotifierServer::new(AllCommitted).call(call);
    answer.await.unwrap().map(axum::body::Body::new)
}

#[tokio::test]
async fn a_sidecar_with_only_the_later_service_name_gives_statuses() {
    let listener = Listener::bind(&Server::loopback(0)).await.unwrap();
    let sidecar = Client::to([Endpoint::from(listener.address())]);
    let path = "/committerpb.SidecarService/OpenNotificationStream";
    let router = Routes::default().into_axum_router().route(path, post(under_its_old_name));
    tokio::spawn(listener.serve_grpc(router.into(), CancellationToken::new()));

    let deadline = Instant::now() + Duration::from_secs(60);
    let statuses = Committer::dial(&sidecar).unwrap().statuses(&["a"], Some(deadline)).await;
    assert_eq!(statuses, [Some(Status::COMMITTED)]);
}

/// Returns a listener that accepts connections and never answers, and the settings that name it.
fn silent_sidecar() -> (std::net::TcpListener, Client) {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sidecar = Client::to([Endpoint::from(listener.local_addr().unwrap())]);
    (listener, sidecar)
}

#[tokio::test(start_paused = true)]
async fn a_silent_sidecar_does_not_keep_a_request_past_its_deadline() {
    let (_listener, sidecar) = silent_sidecar();
    let committer = Committer::dial(&sidecar).unwrap();
    for (timeout, expected) in [(0, 250), (400, 400), (1500, 1500), (7000, 7000)] {
        let start = Instant::now();
        let statuses =
            committer.statuses(&["a"], Some(start + Duration::from_millis(timeout))).await;
        assert_eq!(statuses, [None]);
        assert!(start.elapsed() <= Duration::from_millis(expected + 2), "{:?}", start.elapsed());
    }
}

#[tokio::test]
async fn traces_that_wait_for_a_committer_keep_no_page_from_being_made() {
    let (server, (_listener, sidecar)) = (super::Server::start().await, silent_sidecar());
    server.order(super::event("P-1")).await;
    server.api.set_committer("default", &sidecar);
    // If each request held one of the four page slots while it waited 3 s, the last would time out.
    let traces = (0..16).map(|_| server.get("/api/ledger/entities/P-1/trace"));
    for trace in futures_util::future::join_all(traces).await {
        trace.refuses(503, "The Committer does not answer");
    }
}
