//! Reads an ordered transaction back from the orderers.

use anyhow::{Context, anyhow, ensure};
use futures_util::{StreamExt, future::select_ok};
use prost::Message;
use selvage_client::{
    deliver::Request,
    grpc::{self, Roots},
};
use selvage_config::{Endpoint, Interval, Tls};
use selvage_ledger::{Height, block, envelope};
use selvage_policy::ChannelConfig;
use selvage_proto::applicationpb::Tx;
use tokio::time::timeout;

use crate::{broadcast, keyring::Keyring, settings::Settings};

/// How long to wait for a block. An orderer has a block before any Committer does, so one that
/// takes longer than this is not going to serve it.
const FETCH_TIMEOUT: Interval = Interval::seconds(10);

/// The orderers that serve a channel's blocks.
pub(crate) struct History {
    channel_id: String,
    endpoints: Vec<Endpoint>,
    tls: Tls,
    roots: Roots,
}

impl History {
    /// Uses the orderers in `settings`, or else those in `config`.
    pub(crate) fn new(settings: &Settings, config: &ChannelConfig) -> Self {
        let mut endpoints = settings.orderers.clone();
        if endpoints.is_empty() {
            let listed = config.orderer_endpoints().iter().filter(|it| it.deliver);
            endpoints.extend(listed.map(|it| Endpoint::new(&it.host, it.port)));
        }
        let (channel_id, tls) = (config.channel_id().into(), settings.orderer_tls.clone());
        Self { channel_id, endpoints, tls, roots: broadcast::roots(config) }
    }

    /// Fetches the entry at `height` from whichever orderer answers first. Returns `None` if the
    /// entry is not a transaction.
    pub(crate) async fn transaction(
        &self,
        height: Height,
        keyring: &Keyring,
    ) -> anyhow::Result<Option<Tx>> {
        ensure!(!self.endpoints.is_empty(), "the channel config names no orderer's address");
        let ask = async |endpoint: &Endpoint| {
            let mut request = Request::new(&self.channel_id, height.block.0..=height.block.0)
                .bound_to(&self.tls)?;
            if let Some(sender) = keyring.sender().cloned() {
                request = request.signed(move |header, data| sender.envelope(header, data));
            }
            let channel = grpc::dial_trusting(endpoint.clone(), &self.tls, &self.roots);
            let reply = request.ask_orderer(channel).next().await.context("it gave no answer")?;
            anyhow::Ok(reply.with_context(|| endpoint.to_string())?.block)
        };
        let first = select_ok(self.endpoints.iter().map(|endpoint| Box::pin(ask(endpoint))));
        let answer = timeout(FETCH_TIMEOUT.0, first).await;
        let (block, _) = answer.map_err(|_| anyhow!("no answer in {FETCH_TIMEOUT}"))??;
        let entry = block::entries(&block).get(height.index as usize);
        Ok(entry.and_then(|entry| Tx::decode(envelope::scan(entry).ok()?.data).ok()))
    }
}
