//! Asking a sidecar of a later Fabric-X release, which has no `Notifier`.

use std::time::Duration;

use axum::routing::post;
use futures_util::{StreamExt, TryStreamExt, stream::BoxStream};
use selvage_config::{Client, Endpoint, Server};
use selvage_ledger::Status;
use selvage_proto::committerpb::{
    NotificationRequest, NotificationResponse, StreamAllRequest, TxEventBatch, TxRef,
    notifier_server::{Notifier, NotifierServer},
};
use selvage_runtime::Listener;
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
