//! The gRPC connections that a replica opens to other replicas and chains.

use std::{collections::HashMap, time::Duration};

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use selvage_client::grpc::{Channel, dial};
use selvage_config::{Endpoint, Tls};
use selvage_proto::{
    selvage::v1::raft::{self, peer_client::PeerClient},
    sized,
};
use tonic::{Response, Status};

use crate::transport::Transport;

/// A cache of gRPC connections, one for each address.
pub(crate) struct Dialer {
    tls: Tls,
    channels: Mutex<HashMap<String, Channel>>,
}

impl Dialer {
    pub(crate) fn new(tls: Tls) -> Self {
        Self { tls, channels: Mutex::default() }
    }

    pub(crate) fn channel(&self, address: &str) -> tonic::Result<Channel> {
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

    /// Drops the connection to `address`, so that the next call opens a new one.
    pub(crate) fn disconnect(&self, address: &str) {
        self.channels.lock().remove(address);
    }

    /// Awaits a `call` to `address` for up to `timeout`, and drops the connection if it times out.
    pub(crate) async fn within<T>(
        &self,
        address: &str,
        timeout: Duration,
        call: impl Future<Output = tonic::Result<Response<T>>>,
    ) -> tonic::Result<T> {
        let Ok(response) = tokio::time::timeout(timeout, call).await else {
            // A pod that has vanished does not close its connections, and its name may now resolve
            // to another address.
            self.disconnect(address);
            return Err(Status::deadline_exceeded("the call timed out"));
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
