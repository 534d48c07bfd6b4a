//! Two clients: one sends transactions whose statuses the serial model knows, and the other reads
//! the statuses.

use std::{collections::HashSet, net::SocketAddr, time::Duration};

use futures_util::stream;
use prost::Message;
use selvage_client::grpc::{Channel, dial};
use selvage_config::Tls;
use selvage_ledger::{Status, block, envelope};
use selvage_model::chain::{ChainBuilder, Mix};
use selvage_proto::{
    committerpb::{TxStatusQuery, query_service_client::QueryServiceClient},
    common::{self, Envelope},
    orderer::{BroadcastResponse, atomic_broadcast_client::AtomicBroadcastClient},
};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

/// The id and expected status of each acknowledged transaction, in order.
pub(super) type Sent = Vec<(String, Status)>;

/// How long a client waits for a process that may be frozen.
pub(super) const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(10);
/// Every kind of entry that Broadcast accepts.
const MIX: Mix = Mix { configs: false, malformed: false, extremes: true };

/// Extends `chain` and sends its transactions until `stop` is cancelled. Each is acknowledged
/// before the next is sent, so the chain's order is the model's.
pub(super) async fn write(
    mut chain: ChainBuilder,
    seed: u32,
    replicas: Vec<SocketAddr>,
    sent: watch::Sender<Sent>,
    stop: CancellationToken,
) -> ChainBuilder {
    let mut replicas = replicas.into_iter().map(|it| dial(it, &Tls::default())).cycle().peekable();
    for seed in (u64::from(seed)..).take_while(|_| !stop.is_cancelled()) {
        let from = chain.blocks().len();
        chain.extend(seed, 20, MIX);
        let entries = chain.blocks()[from..].iter().flat_map(block::entries);
        let judged: Vec<_> = entries.cloned().zip(chain.statuses()[from..].concat()).collect();
        // Skip repeated ids. The orderer drops them, and they change nothing in the model either.
        for (entry, status) in judged.into_iter().filter(|it| it.1 != Status::DUPLICATE_TX_ID) {
            let (id, envelope) = (envelope::scan(&entry).unwrap().tx_id, Envelope::decode(&*entry));
            loop {
                sleep(PAUSE).await;
                let call = broadcast(replicas.peek().unwrap().clone(), envelope.clone().unwrap());
                match timeout(CALL_TIMEOUT, call).await.ok().flatten() {
                    Some(answer) if answer.status() == common::Status::Success => break,
                    Some(answer) if answer.status() != common::Status::ServiceUnavailable => {
                        panic!("{id}: {answer:?}")
                    }
                    _ => replicas.next(),
                };
            }
            sent.send_modify(|sent| sent.push((id.into(), status)));
        }
    }
    chain
}

async fn broadcast(replica: Channel, envelope: Envelope) -> Option<BroadcastResponse> {
    let answers = AtomicBroadcastClient::new(replica).broadcast(stream::iter([envelope])).await;
    answers.ok()?.into_inner().message().await.ok()?
}

/// Polls the newest statuses until `stop` is cancelled, and returns how many it read. No status may
/// ever be wrong, or disappear after it was seen, whatever happens to the database.
pub(super) async fn read(
    query: SocketAddr,
    sent: watch::Receiver<Sent>,
    stop: CancellationToken,
) -> usize {
    let (mut count, mut seen) = (0, HashSet::new());
    while !stop.is_cancelled() {
        let newest: Sent = sent.borrow().iter().rev().take(100).cloned().collect();
        if let Some(found) = checked_statuses(query, &newest).await {
            let gone = newest.iter().find(|(id, _)| seen.contains(id) && !found.contains(id));
            assert_eq!(gone, None, "the state has gone back");
            count += found.len();
            seen.extend(found);
        }
        sleep(10 * PAUSE).await;
    }
    count
}

/// Returns the ids in `sent` that have a status, and asserts that each status is the expected one.
/// Returns `None` if the service does not answer.
pub(super) async fn checked_statuses(
    query: SocketAddr,
    sent: &[(String, Status)],
) -> Option<Vec<String>> {
    let mut client = QueryServiceClient::new(dial(query, &Tls::default()));
    let ids = TxStatusQuery { view: None, tx_ids: sent.iter().map(|it| it.0.clone()).collect() };
    let found = timeout(CALL_TIMEOUT, client.get_transaction_status(ids)).await.ok()?.ok()?;
    let mut ids = Vec::new();
    for stored in &found.get_ref().statuses {
        let stored = (stored.r#ref.clone().unwrap().tx_id, Status(stored.status));
        assert!(sent.contains(&stored), "the database says {stored:?}");
        ids.push(stored.0);
    }
    Some(ids)
}
