//! How far a chain's Committer is behind the chain, and whether it still moves.

use std::{sync::Arc, time::Duration};

use futures_util::future::join;
use parking_lot::Mutex;
use selvage_api::{CommitterState, CommitterStatus};
use selvage_client::grpc::{self, Channel};
use selvage_ledger::BlockNumber;
use selvage_ordering::Chain;
use selvage_proto::committerpb::{
    block_query_service_client::BlockQueryServiceClient,
    sidecar_service_client::SidecarServiceClient,
};
use tokio::time::{Instant, sleep_until, timeout_at};

/// A Committer is behind once the next block that it needs was sealed this long ago, or while its
/// sidecar is not ready, as without a coordinator.
const BEHIND_AFTER: Duration = Duration::from_secs(5);
/// One that is behind is stalled once its height has stood still for this long.
const STALLED_AFTER: Duration = Duration::from_secs(2);
/// Long enough to tell the two apart in one reading.
pub(crate) const FULL_READING: Duration = Duration::from_secs(4);

/// Reads the height of a Committer's sidecar. It connects only when it is asked.
#[derive(Clone)]
pub(crate) struct Gauge {
    channel: Channel,
    /// The latest height, and when it was first seen.
    seen: Arc<Mutex<Option<(u64, Instant)>>>,
}

impl Gauge {
    /// The gauge of the sidecar that `config` names, if it names one.
    pub(crate) fn dial(config: &selvage_config::Client) -> Option<Self> {
        let endpoint = config.listed().chain(&config.discovery).next()?;
        Some(Self { channel: grpc::dial(endpoint.clone(), &config.tls), seen: Arc::default() })
    }

    /// The Committer's status, as far as it can be told within `patience`.
    pub(crate) async fn read(&self, chain: &Chain, patience: Duration) -> CommitterStatus {
        let deadline = Instant::now() + patience;
        loop {
            let asked = join(self.height(), grpc::check_health(self.channel.clone()));
            let Ok((Some(height), health)) = timeout_at(deadline, asked).await else {
                return CommitterStatus::unreachable();
            };
            let stalled_at = self.still_since(height) + STALLED_AFTER;
            let lag_blocks = chain.figures().height.saturating_sub(height);
            let lag = if lag_blocks > 0 { age(chain, height).await } else { Duration::ZERO };
            let state = if lag < BEHIND_AFTER && health.is_ok() {
                CommitterState::Current
            } else if stalled_at <= Instant::now() {
                CommitterState::Stalled
            } else if stalled_at + Duration::from_secs(1) < deadline {
                sleep_until(stalled_at).await;
                continue;
            } else {
                CommitterState::Behind
            };
            return CommitterStatus::new(state, height, lag_blocks, lag.as_secs_f64());
        }
    }

    /// Later releases of Fabric-X give the service another name.
    async fn height(&self) -> Option<u64> {
        let info = match BlockQueryServiceClient::new(self.channel.clone())
            .get_blockchain_info(())
            .await
        {
            Err(status) if status.code() == tonic::Code::Unimplemented => {
                SidecarServiceClient::new(self.channel.clone()).get_blockchain_info(()).await
            }
            answer => answer,
        };
        Some(info.ok()?.get_ref().height)
    }

    fn still_since(&self, height: u64) -> Instant {
        let mut seen = self.seen.lock();
        seen.take_if(|(earlier, _)| *earlier != height);
        seen.get_or_insert((height, Instant::now())).1
    }
}

/// How long ago block `number` was sealed. Block 0 has no time, so block 1 stands in for it.
async fn age(chain: &Chain, number: u64) -> Duration {
    let block = chain.block(BlockNumber(number.max(1))).await.ok().flatten();
    let stamp = block.as_ref().and_then(selvage_ordering::stamp);
    stamp.map_or(Duration::ZERO, |it| {
        chain.now().saturating_sub(Duration::from_micros(it.time_micros))
    })
}
