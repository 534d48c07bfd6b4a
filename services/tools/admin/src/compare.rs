//! Compares the statuses that two sidecars give to one chain, block by block.
//!
//! The two block streams advance in step, so nothing is buffered for a sidecar that is ahead. A
//! broken stream is reopened at the next block to compare.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use anyhow::{Context, bail, ensure};
use futures_util::StreamExt;
use selvage_client::{
    deliver::{self, Request},
    grpc::{self, Channel},
};
use selvage_config::{Endpoint, Retry, Tls};
use selvage_ledger::{BlockNumber, Height, Status, block, envelope};
use selvage_net::Backoff;
use selvage_proto::{
    committerpb::{
        block_query_service_client::BlockQueryServiceClient,
        sidecar_service_client::SidecarServiceClient,
    },
    common::{self, Block},
};
use selvage_telemetry::Causes;
use tokio::{net::lookup_host, time::timeout};
use tonic::Code;

/// How long to wait for a sidecar to report its height at the start.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// A comparison of two sidecars in progress.
pub struct Comparison {
    sides: [Side; 2],
    /// The totals so far.
    pub summary: Summary,
}

/// Counts over the blocks that have been compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The number of the next block to compare.
    pub next: u64,
    /// The number of blocks compared.
    pub blocks: u64,
    /// The number of entries in those blocks.
    pub entries: u64,
    /// The number of entries whose two statuses differ.
    pub differences: u64,
    /// The number of entries for which a sidecar has no status. Fabric-X's sidecar has none for a
    /// block that it has rebuilt.
    pub unknown: u64,
    /// The number of entries for which both sidecars have a status. Block 0 does not count, because
    /// every Committer commits it.
    pub compared: u64,
}

/// An entry with two different statuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The entry's position in the chain.
    pub height: Height,
    /// The entry's transaction id, if it has one.
    pub id: Option<String>,
    /// The status that each sidecar gave the entry.
    pub statuses: [Status; 2],
}

impl Comparison {
    /// Starts a comparison at block `from`. Both sidecars must be reachable now, but may restart
    /// later.
    pub async fn begin(sidecars: [(Endpoint, Tls); 2], from: u64) -> anyhow::Result<Self> {
        let [(one, _), (other, _)] = &sidecars;
        let (ones, others) = tokio::join!(addresses(one), addresses(other));
        ensure!(
            one != other && ones.is_disjoint(&others),
            "{one} and {other} are the same address, and a sidecar always agrees with itself"
        );
        let [first, second] = sidecars.map(|(endpoint, tls)| Side::connect(endpoint, tls));
        let sides = tokio::try_join!(first, second)?.into();
        Ok(Self { sides, summary: Summary { next: from, ..Summary::default() } })
    }

    /// Returns the number of blocks that each sidecar had at the start.
    pub fn heights(&self) -> [u64; 2] {
        self.sides.each_ref().map(|side| side.height)
    }

    /// Waits until both sidecars have the next block, and compares its statuses. If the call is
    /// cancelled, the comparison cannot continue, but its summary stays valid.
    pub async fn step(&mut self) -> anyhow::Result<Vec<Difference>> {
        let ([first, second], number) = (&mut self.sides, self.summary.next);
        let blocks = tokio::try_join!(first.block(number), second.block(number))?;
        self.summary.add(blocks.into())
    }
}

/// Resolves `endpoint`. A name that does not resolve gives no addresses, and the connection attempt
/// reports the error.
async fn addresses(endpoint: &Endpoint) -> HashSet<SocketAddr> {
    let found = lookup_host((endpoint.host.as_str(), endpoint.port)).await;
    found.into_iter().flatten().collect()
}

impl Summary {
    fn add(&mut self, blocks: [Block; 2]) -> anyhow::Result<Vec<Difference>> {
        let [first, second] = &blocks;
        ensure!(
            first.header == second.header && block::entries(first) == block::entries(second),
            "the sidecars follow different chains: they do not have the same block {}",
            self.next
        );
        let mut differences = Vec::new();
        for (index, entry) in block::entries(first).iter().enumerate() {
            let statuses = blocks.each_ref().map(|block| {
                let byte = block::statuses(block).get(index);
                byte.map_or(Status::UNSPECIFIED, |byte| Status((*byte).into()))
            });
            if statuses.contains(&Status::UNSPECIFIED) {
                self.unknown += 1;
                continue;
            }
            self.compared += u64::from(self.next > 0);
            if statuses[0] != statuses[1] {
                let id = envelope::scan(entry).ok().map(|it| it.tx_id).filter(|id| !id.is_empty());
                let height = Height::new(BlockNumber(self.next), index as u32);
                differences.push(Difference { height, id: id.map(Into::into), statuses });
            }
        }
        self.next = self.next.saturating_add(1);
        self.blocks += 1;
        self.entries += block::entries(first).len() as u64;
        self.differences += differences.len() as u64;
        Ok(differences)
    }
}

struct Side {
    endpoint: Endpoint,
    channel: Channel,
    height: u64,
    blocks: Option<deliver::Blocks>,
}

impl Side {
    async fn connect(endpoint: Endpoint, tls: Tls) -> anyhow::Result<Self> {
        let channel = grpc::dial(endpoint.clone(), &tls);
        let ask = async {
            match BlockQueryServiceClient::new(channel.clone()).get_blockchain_info(()).await {
                Err(status) if status.code() == Code::Unimplemented => {
                    SidecarServiceClient::new(channel.clone()).get_blockchain_info(()).await
                }
                answer => answer,
            }
        };
        let info = async { anyhow::Ok(timeout(CONNECT_TIMEOUT, ask).await??) };
        let info = info.await.with_context(|| format!("no sidecar answers at {endpoint}"))?;
        Ok(Self { endpoint, channel, height: info.get_ref().height, blocks: None })
    }

    /// Returns block `number`, retrying without limit. Calls must ask for consecutive numbers.
    async fn block(&mut self, number: u64) -> anyhow::Result<Block> {
        let (mut backoff, mut warned) = (Backoff::new(&Retry::default()), false);
        loop {
            let ask = || Request::new("", number..=u64::MAX).ask_committer(self.channel.clone());
            let reply = self.blocks.get_or_insert_with(ask).next().await;
            match reply.unwrap_or(Err(deliver::Error::Ended)) {
                Ok(delivered) => match delivered.block.header.as_ref().map(|it| it.number) {
                    Some(found) if found == number => return Ok(delivered.block),
                    _ => bail!("{} sent another block in place of block {number}", self.endpoint),
                },
                // The sidecar does not have the block yet.
                Err(deliver::Error::Refused(common::Status::NotFound)) => {}
                Err(error) if !std::mem::replace(&mut warned, true) => {
                    let (endpoint, cause) = (&self.endpoint, Causes(&error));
                    tracing::warn!(
                        "cannot get block {number} from {endpoint}: {cause}; trying again"
                    );
                }
                Err(_) => {}
            }
            self.blocks = None;
            backoff.pause().await;
        }
    }
}
