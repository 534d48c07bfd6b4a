//! The client of an ordering service, which broadcasts envelopes and reads transactions back.
//!
//! An envelope goes to every party, because any one of them may be down or may drop it.

use std::{collections::BTreeMap, future::pending};

use anyhow::{Context, anyhow, bail, ensure};
use futures_util::{StreamExt, future, stream};
use prost::Message;
use selvage_client::{deliver::Request, grpc};
use selvage_config::{Endpoint, Interval, Retry, Tls};
use selvage_identity::Signer;
use selvage_ledger::{Height, block, envelope};
use selvage_net::Backoff;
use selvage_policy::{ChannelConfig, OrdererEndpoint};
use selvage_proto::{
    applicationpb::Tx,
    common::{Envelope, Status},
    orderer::atomic_broadcast_client::AtomicBroadcastClient,
};
use selvage_telemetry::Causes;
use tokio::time::timeout;

/// How long to keep retrying an orderer that reports being busy. This is longer than a leader
/// election.
const BUSY_MAX: Interval = Interval::seconds(15);
/// How long to wait for a block. An orderer has a block before any Committer does, so one that
/// takes longer than this is not going to serve it.
const FETCH_TIMEOUT: Interval = Interval::seconds(10);

/// An orderer's address, and a gRPC channel that connects to it on first use.
type Connection = (Endpoint, grpc::Channel);

/// The connections to a channel's ordering service.
pub(crate) struct Orderers {
    channel_id: String,
    tls: Tls,
    /// The orderers that accept envelopes, by party. A party is keyed by `Ok(its id)`, or by
    /// `Err(its position)` if it has no id.
    parties: BTreeMap<Result<u32, usize>, Vec<Connection>>,
    /// The orderers that serve blocks.
    block_sources: Vec<Connection>,
}

impl Orderers {
    /// Connects to the `given` endpoints, treating each as a separate party. If there are none,
    /// uses the endpoints in `config`. The TLS CAs that `config` lists for its orderers are trusted.
    pub(crate) fn new(given: Vec<Endpoint>, config: &ChannelConfig, tls: Tls) -> Self {
        let serving_all = |Endpoint { host, port }| OrdererEndpoint {
            party: None,
            host,
            port,
            broadcast: true,
            deliver: true,
        };
        let orderers = match given.is_empty() {
            true => config.orderer_endpoints().to_vec(),
            false => given.into_iter().map(serving_all).collect(),
        };
        let roots = grpc::Roots::default();
        roots.set(config.orderer_tls_roots());
        let (mut parties, mut block_sources) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
        for (place, orderer) in orderers.into_iter().enumerate() {
            let endpoint = Endpoint::new(&orderer.host, orderer.port);
            let connection = (endpoint.clone(), grpc::dial_trusting(endpoint, &tls, &roots));
            if orderer.deliver {
                block_sources.push(connection.clone());
            }
            if orderer.broadcast {
                parties.entry(orderer.party.ok_or(place)).or_default().push(connection);
            }
        }
        Self { channel_id: config.channel_id().into(), tls, parties, block_sources }
    }

    /// Sends the transaction `id` to every party. This never returns if a party accepts it.
    /// Otherwise it returns an error that gives each party's reason, and says whether the
    /// transaction may still commit.
    pub(crate) async fn broadcast(&self, id: &str, envelope: &Envelope) -> anyhow::Error {
        if self.parties.is_empty() {
            return anyhow!(
                "the channel config names no orderer's address; give one with --orderer"
            );
        }
        let offer = async |party: &Vec<Connection>| {
            let mut failures: Vec<(bool, String)> = Vec::new();
            for (endpoint, channel) in party {
                let (in_doubt, reason) = match send(channel, envelope).await {
                    Ok(None) => return pending().await,
                    Ok(Some(refusal)) => (false, refusal),
                    Err(error) => (true, Causes(error.as_ref()).to_string()),
                };
                failures.push((in_doubt, format!("{endpoint}: {reason}")));
            }
            failures
        };
        let failures = future::join_all(self.parties.values().map(offer)).await.concat();
        let (in_doubt, reasons): (Vec<bool>, Vec<String>) = failures.into_iter().unzip();
        let reasons = reasons.join("; ");
        if in_doubt.contains(&true) {
            anyhow!("no orderer confirmed {id:?}, which may still commit: {reasons}")
        } else {
            anyhow!("no orderer accepted the transaction: {reasons}")
        }
    }

    /// Fetches the entry at `height` from whichever orderer answers first. The request is signed by
    /// `sender`, if there is one. Returns `None` if the entry is not a transaction.
    pub(crate) async fn transaction(
        &self,
        height: Height,
        sender: Option<&Signer>,
    ) -> anyhow::Result<Option<Tx>> {
        ensure!(!self.block_sources.is_empty(), "the channel config names no orderer's address");
        let ask = async |(endpoint, channel): &Connection| {
            let blocks = height.block.0..=height.block.0;
            let mut request = Request::new(&self.channel_id, blocks).bound_to(&self.tls)?;
            if let Some(sender) = sender.cloned() {
                request = request.signed(move |header, data| sender.envelope(header, data));
            }
            let reply = request.ask_orderer(channel.clone()).next().await;
            anyhow::Ok(reply.context("it gave no answer")?.with_context(|| endpoint.to_string())?)
        };
        let first = future::select_ok(self.block_sources.iter().map(|it| Box::pin(ask(it))));
        let answer = timeout(FETCH_TIMEOUT.0, first).await;
        let (delivered, _) = answer.map_err(|_| anyhow!("no answer in {FETCH_TIMEOUT}"))??;
        let entry = block::entries(&delivered.block).get(height.index as usize);
        Ok(entry.and_then(|entry| Tx::decode(envelope::scan(entry).ok()?.data).ok()))
    }
}

/// Sends an envelope, and retries while the orderer is busy. That is safe, because an id commits at
/// most once.
///
/// Returns `None` if the orderer accepts the envelope, or its message if it definitely refuses.
/// After an error, the orderer may or may not have the envelope.
async fn send(channel: &grpc::Channel, envelope: &Envelope) -> anyhow::Result<Option<String>> {
    let mut backoff = Backoff::new(&Retry { max_elapsed_time: BUSY_MAX, ..Retry::default() });
    loop {
        // Keep the request stream open, because Fabric-X's router stops answering when it ends.
        let requests = stream::iter([envelope.clone()]).chain(stream::pending());
        let call = AtomicBroadcastClient::new(channel.clone()).broadcast(requests).await?;
        let answer = call.into_inner().message().await?.context("it gave no answer")?;
        let message = format!("{}: {}", answer.status().as_str_name(), answer.info);
        match answer.status() {
            Status::Success => return Ok(None),
            Status::ServiceUnavailable if backoff.pause().await => {}
            _ if (400..500).contains(&answer.status) && !backoff.is_failing() => {
                return Ok(Some(message));
            }
            _ => bail!("{message}"),
        }
    }
}
