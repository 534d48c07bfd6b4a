//! Comparing a replica's [`Clock`](crate::clock::Clock) with those of the chain's voters.

use std::{convert::Infallible, mem};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Replica;

impl Replica {
    /// Compares clocks with the voters periodically, and logs when this machine's clock goes wrong
    /// or recovers.
    pub(super) async fn sync_clock(&self) -> Infallible {
        let (setup, mut metrics) = (&self.ledger.setup, self.raft.server_metrics());
        let mut was_wrong = false;
        loop {
            let members = metrics.borrow_and_update().membership_config.clone();
            let with_address = |id| Some((id, members.get_node(&id)?.as_str()));
            let voters: Vec<_> = members.voter_ids().filter_map(with_address).collect();
            let is_answered = self.compare_clocks(&voters).await;

            let warning = setup.clock.warning();
            match (mem::replace(&mut was_wrong, warning.is_some()), warning) {
                (false, Some(warning)) => tracing::warn!(chain = setup.name, "{warning}"),
                (true, None) => {
                    tracing::info!(chain = setup.name, "the machine's clock is in use again")
                }
                _ => {}
            }
            tokio::select! {
                () = sleep(if is_answered { 2 * setup.tick() } else { setup.tick() / 4 }) => {}
                Ok(()) = metrics.changed() => {}
            }
        }
    }

    /// Asks `voters` for their time until a majority agree. Returns whether a majority answered.
    async fn compare_clocks(&self, voters: &[(u64, &str)]) -> bool {
        let (setup, needed) = (&self.ledger.setup, voters.len() / 2 + 1);
        let ask = async |&(id, address): &(u64, &str)| {
            if id == self.id {
                return Some(setup.clock.own_micros());
            }
            // Whichever replica is at the address counts, even one that has replaced the voter or
            // is stopped by damage, because its clock is just as good.
            Some(timeout(setup.tick(), self.peers.probe(address)).await.ok()?.ok()?.clock_micros)
        };
        let mut answers: FuturesUnordered<_> = voters.iter().map(ask).collect();
        let (mut answered, mut times, mut is_agreed) = (0, Vec::new(), false);
        while !is_agreed && let Some(answer) = answers.next().await {
            answered += usize::from(answer.is_some());
            // Release 0.1.0 reports 0, and so does a replica whose clock has just jumped.
            times.extend(answer.filter(|it| *it != 0).map(|it| setup.clock.offset_of(it)));
            is_agreed = setup.clock.compare(&times, needed);
        }
        if answered >= needed {
            setup.clock.conclude(is_agreed);
        }
        answered >= needed
    }
}
