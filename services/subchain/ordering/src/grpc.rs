//! The gRPC services, and the way to other replicas' own.

mod admin;
mod broadcast;
mod cross;
mod deliver;
mod intake;

use std::{collections::HashMap, time::Duration};

use futures_util::{future::BoxFuture, stream::BoxStream};
use parking_lot::Mutex;
use selvage_client::grpc::{Channel, dial};
use selvage_config::{Endpoint, Tls};
use selvage_proto::{
    common::Envelope,
    orderer::{
        BroadcastResponse, DeliverResponse,
        atomic_broadcast_server::{AtomicBroadcast, AtomicBroadcastServer},
    },
    selvage::v1::{
        cross::cross_chain_server::CrossChainServer,
        ordering_admin_server::OrderingAdminServer,
        raft::{
            self,
            peer_client::PeerClient,
            peer_server::{Peer, PeerServer},
        },
    },
    sized,
};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, service::Routes};

pub(crate) use self::cross::{Neighbours, Post};
use self::intake::Budget;
use crate::{ENVELOPE_BYTES_MAX, Host, raft::Transport};

/// Streams end on `stop`. Calls from other replicas are answered for as long as the chains run.
pub(crate) fn routes(host: Host, stop: CancellationToken) -> Routes {
    let budgets = (Budget::new(), Budget::new());
    let service = Service { host, stop, budget: budgets.0.clone() };
    // Room above the limit, so that an envelope just over it gets a response that says so.
    let orderer = AtomicBroadcastServer::new(service.clone())
        .max_decoding_message_size(2 * ENVELOPE_BYTES_MAX);
    Routes::new(orderer)
        .add_service(OrderingAdminServer::new(service.clone()))
        .add_service(CrossChainServer::new(service.clone()))
        .add_service(sized!(PeerServer::new(service)))
        .into_axum_router()
        .layer(axum::middleware::from_fn_with_state(budgets, intake::bound))
        .into()
}

#[derive(Clone)]
struct Service {
    host: Host,
    stop: CancellationToken,
    /// For clients' requests.
    budget: Budget,
}

type Responses<T> = BoxStream<'static, tonic::Result<T>>;

#[tonic::async_trait]
impl AtomicBroadcast for Service {
    type BroadcastStream = Responses<BroadcastResponse>;
    type DeliverStream = Responses<DeliverResponse>;

    async fn broadcast(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::BroadcastStream>> {
        Ok(Response::new(broadcast::responses(self.clone(), request.into_inner())))
    }

    async fn deliver(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::DeliverStream>> {
        Ok(Response::new(deliver::responses(self.clone(), request.into_inner())))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    async fn call(
        &self,
        request: Request<raft::Request>,
    ) -> tonic::Result<Response<raft::Response>> {
        let request = request.into_inner();
        self.host.named(&request.chain)?.answer(request).await.map(Response::new)
    }
}

/// Calls other replicas over gRPC, on one connection each.
pub(crate) struct Dialer {
    tls: Tls,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Dialer {
    pub(crate) fn new(tls: Tls) -> Self {
        Self { tls, channels: Mutex::default() }
    }

    fn channel(&self, address: &str) -> tonic::Result<Channel> {
        let mut channels = self.channels.lock();
        if let Some(channel) = channels.get(address) {
            return Ok(channel.clone());
        }
        let channel = dial(
            address
                .parse::<Endpoint>()
                .map_err(|error| Status::invalid_argument(error.to_string()))?,
            &self.tls,
        );
        channels.insert(address.into(), channel.clone());
        Ok(channel)
    }

    /// Makes the next call to `address` connect anew.
    fn hang_up(&self, address: &str) {
        self.channels.lock().remove(address);
    }

    async fn within<T>(
        &self,
        address: &str,
        timeout: Duration,
        call: impl Future<Output = tonic::Result<Response<T>>>,
    ) -> tonic::Result<T> {
        let Ok(response) = tokio::time::timeout(timeout, call).await else {
            // A pod that is gone closes no connection, and its name now has another address.
            self.hang_up(address);
            return Err(Status::deadline_exceeded("it does not answer"));
        };
        Ok(response?.into_inner())
    }
}

impl Transport for Dialer {
    fn call<'a>(
        &'a self,
        address: &'a str,
        request: raft::Request,
        timeout: Duration,
    ) -> BoxFuture<'a, tonic::Result<raft::Response>> {
        Box::pin(async move {
            let mut client = sized!(PeerClient::new(self.channel(address)?));
            self.within(address, timeout, client.call(request)).await
        })
    }
}
