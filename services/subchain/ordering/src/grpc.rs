//! The gRPC server of a [`Host`]: Broadcast, Deliver, the admin service, and calls from other
//! replicas and chains.

mod access;
mod admin;
mod broadcast;
mod cross;
mod deliver;
mod peer;
mod service;

use futures_util::future::{OptionFuture, join};
use selvage_config::TlsMode;
use selvage_proto::{
    common::Envelope,
    orderer::{
        BroadcastResponse, DeliverResponse,
        atomic_broadcast_server::{AtomicBroadcast, AtomicBroadcastServer},
    },
    selvage::v1::{
        cross::cross_chain_server::CrossChainServer, ordering_admin_server::OrderingAdminServer,
    },
};
use selvage_serve::Listener;
use selvage_telemetry::metrics;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Streaming, service::Routes};

use self::service::{Responses, Service};
use crate::{ENVELOPE_BYTES_MAX, Host, gauges};

impl Host {
    /// Serves gRPC until `stop`, and then shuts the chains down. `listener` reports ready while the
    /// configured chain is ready.
    pub async fn serve(&self, listener: Listener, stop: CancellationToken) {
        let (readiness, stopped) = (listener.readiness(), CancellationToken::new());
        let _disk = metrics::observe_disk(&self.config().data_path);
        let report = async {
            let Some(chain) = self.chain(&self.config().chain) else { return };
            let shown = chain.clone();
            let _gauges = metrics::observe(move |page| gauges::read(&shown, page));
            loop {
                chain.readiness(!readiness.get()).await;
                readiness.set(!readiness.get());
            }
        };
        let (roots, is_mutual) =
            (listener.client_roots(), self.config().server.tls.mode == TlsMode::Mtls);
        let members = OptionFuture::from(is_mutual.then(|| access::admit_members(self, &roots)));
        let run = async {
            stop.run_until_cancelled(join(report, members)).await;
            readiness.set(false);
            // The listener stops after the chains, because a leader needs it to transfer leadership.
            self.shutdown().await;
            stopped.cancel();
        };
        let (clients, replicas) = (routes(self.clone(), stop.clone()), peer::router(self.clone()));
        tokio::join!(run, listener.serve_grpc_with(clients, replicas, stopped.clone()));
    }
}

/// Builds the routes for clients, whose streams end on `stop`.
fn routes(host: Host, stop: CancellationToken) -> Routes {
    let service = Service { host, stop };
    // The decoder allows more than the limit, so that an envelope just over it gets a response that
    // says so.
    let orderer = AtomicBroadcastServer::new(service.clone())
        .max_decoding_message_size(2 * ENVELOPE_BYTES_MAX);
    Routes::new(orderer)
        .add_service(OrderingAdminServer::with_interceptor(service.clone(), access::refuse_members))
        .add_service(
            CrossChainServer::new(service).max_decoding_message_size(4 * ENVELOPE_BYTES_MAX),
        )
}

#[tonic::async_trait]
impl AtomicBroadcast for Service {
    type BroadcastStream = Responses<BroadcastResponse>;
    type DeliverStream = Responses<DeliverResponse>;

    async fn broadcast(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::BroadcastStream>> {
        let budget = request.extensions().get().cloned().expect("the listener adds its budget");
        let peer = access::peer(&request);
        Ok(Response::new(broadcast::responses(self.clone(), peer, budget, request.into_inner())))
    }

    async fn deliver(
        &self,
        request: Request<Streaming<Envelope>>,
    ) -> tonic::Result<Response<Self::DeliverStream>> {
        let peer = access::peer(&request);
        Ok(Response::new(deliver::responses(self.clone(), peer, request.into_inner())))
    }
}
