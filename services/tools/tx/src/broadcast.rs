//! Broadcasts an envelope to an ordering service.
//!
//! The envelope goes to every party, because any one of them may be down or may drop it.

use std::{collections::BTreeMap, future::pending};

use anyhow::{Context, anyhow, bail};
use futures_util::{StreamExt, future::join_all, stream};
use selvage_client::grpc::{self, Roots};
use selvage_config::{Endpoint, Interval, Retry, Tls};
use selvage_net::Backoff;
use selvage_policy::ChannelConfig;
use selvage_proto::{
    common::{Envelope, Status},
    orderer::atomic_broadcast_client::AtomicBroadcastClient,
};
use selvage_telemetry::Causes;

/// How long to keep retrying an orderer that reports being busy. This is longer than a leader
/// election.
const BUSY_MAX: Interval = Interval::seconds(15);

/// The connections to the ordering service, grouped by party.
pub(crate) struct Orderers {
    parties: Vec<Vec<(Endpoint, grpc::Channel)>>,
}

impl Orderers {
    /// Connects to the `given` endpoints, treating each as a separate party. If there are none,
    /// uses the endpoints in `config`.
    pub(crate) fn new(given: &[Endpoint], config: &ChannelConfig, tls: &Tls) -> Self {
        let roots = roots(config);
        // A party is keyed by `Ok(its id)`, or by `Err(its position)` if it has no id.
        let mut parties = BTreeMap::<Result<u32, usize>, Vec<_>>::new();
        let mut add = |party, endpoint: Endpoint| {
            let channel = grpc::dial_trusting(endpoint.clone(), tls, &roots);
            parties.entry(party).or_default().push((endpoint, channel));
        };
        for (place, endpoint) in given.iter().enumerate() {
            add(Err(place), endpoint.clone());
        }
        let listed =
            config.orderer_endpoints().iter().filter(|it| it.broadcast && given.is_empty());
        for (place, it) in listed.enumerate() {
            add(it.party.ok_or(place), Endpoint::new(&it.host, it.port));
        }
        Self { parties: parties.into_values().collect() }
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
        let offer = async |party: &Vec<(Endpoint, grpc::Channel)>| {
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
        let failures = join_all(self.parties.iter().map(offer)).await.concat();
        let (in_doubt, reasons): (Vec<bool>, Vec<String>) = failures.into_iter().unzip();
        let reasons = reasons.join("; ");
        if in_doubt.contains(&true) {
            anyhow!("no orderer confirmed {id:?}, which may still commit: {reasons}")
        } else {
            anyhow!("no orderer accepted the transaction: {reasons}")
        }
    }
}

/// Returns the TLS CAs that `config` lists for its orderers.
pub(crate) fn roots(config: &ChannelConfig) -> Roots {
    let roots = Roots::default();
    roots.set(config.orderer_tls_roots());
    roots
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
