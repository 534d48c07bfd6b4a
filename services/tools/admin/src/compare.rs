//! `selvage compare`: two sidecars' statuses for one chain, block by block.
//!
//! The streams advance together, so a sidecar that is ahead costs no memory here. A stream that
//! breaks is opened again at the block that is next.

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

/// How long a sidecar may take to say its height.
const GREETING_TIMEOUT: Duration = Duration::from_secs(30);

/// Two sidecars, and how far they have been compared.
pub struct Comparison {
    sides: [Side; 2],
    /// What has been found so far.
    pub summary: Summary,
}

/// Counts over the blocks that have been compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    /// The block that is next.
    pub next: u64,
    /// How many blocks.
    pub blocks: u64,
    /// Their entries.
    pub entries: u64,
    /// Those with two different statuses.
    pub differences: u64,
    /// Those for which a sidecar has no status, as Fabric-X's after it has rebuilt a block.
    pub unknown: u64,
    /// Those for which both have a status. Block 0 is left out, since every Committer commits it.
    pub compared: u64,
}

/// An entry with two different statuses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Difference {
    /// The entry.
    pub height: Height,
    /// Its id, if it has one.
    pub id: Option<String>,
    /// What each sidecar gave it.
    pub statuses: [Status; 2],
}

impl Comparison {
    /// Starts at block `from`. Both sidecars must answer now; later they may come and go.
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

    /// How many blocks each had at the start.
    pub fn heights(&self) -> [u64; 2] {
        self.sides.each_ref().map(|side| side.height)
    }

    /// Waits until both have the next block, and compares it. After a cancelled call, only the
    /// summary is of use.
    pub async fn step(&mut self) -> anyhow::Result<Vec<Difference>> {
        let ([first, second], number) = (&mut self.sides, self.summary.next);
        let blocks = tokio::try_join!(first.block(number), second.block(number))?;
        self.summary.add(blocks.into())
    }
}

/// Where a connection to `endpoint` may lead. A name that does not resolve fails when it is dialled.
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
        let info = async { anyhow::Ok(timeout(GREETING_TIMEOUT, ask).await??) };
        let info = info.await.with_context(|| format!("no sidecar answers at {endpoint}"))?;
        Ok(Self { endpoint, channel, height: info.get_ref().height, blocks: None })
    }

    /// Block `number`, which follows the one before, however long it takes.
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
                // It has not got that far yet.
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
