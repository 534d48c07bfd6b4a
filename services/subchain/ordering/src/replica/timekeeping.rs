//! Comparing a replica's [`Clock`](crate::clock::Clock) with those of the chain's voters.

use std::{convert::Infallible, mem};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::async_runtime::WatchReceiver;
use tokio::time::{sleep, timeout};

use super::Replica;

impl Replica {
    pub(super) async fn keep_time(&self) -> Infallible {
        let (setup, mut metrics) = (&self.ledger.setup, self.raft.server_metrics());
        let mut was_wrong = false;
        loop {
            let members = metrics.borrow_and_update().membership_config.clone();
            let with_address = |id| Some((id, members.get_node(&id)?.as_str()));
            let voters: Vec<_> = members.voter_ids().filter_map(with_address).collect();
            let is_answered = self.compare_clocks(&voters).await;

            let complaint = setup.clock.complaint();
            match (mem::replace(&mut was_wrong, complaint.is_some()), complaint) {
                (false, Some(complaint)) => tracing::warn!(chain = setup.name, "{complaint}"),
                (true, None) => tracing::info!(chain = setup.name, "its clock is in use again"),
                _ => {}
            }
            tokio::select! {
                () = sleep(if is_answered { 2 * setup.tick() } else { setup.tick() / 4 }) => {}
                Ok(()) = metrics.changed() => {}
            }
        }
    }

    /// Asks `voters` for the time until most agree. Returns whether most have answered.
    async fn compare_clocks(&self, voters: &[(u64, &str)]) -> bool {
        let (setup, needed) = (&self.ledger.setup, voters.len() / 2 + 1);
        let ask = async |&(id, address): &(u64, &str)| {
            if id == self.id {
                return Some(setup.clock.own_micros());
            }
            // A replica that has replaced the voter, or is stopped by damage, has a clock too.
            Some(timeout(setup.tick(), self.peers.probe(address)).await.ok()?.ok()?.clock_micros)
        };
        let mut answers: FuturesUnordered<_> = voters.iter().map(ask).collect();
        let (mut answered, mut times, mut is_agreed) = (0, Vec::new(), false);
        while !is_agreed && let Some(answer) = answers.next().await {
            answered += usize::from(answer.is_some());
            // Release 0.1.0 does not tell its time.
            times.extend(answer.filter(|it| *it != 0).map(|it| setup.clock.offset_of(it)));
            is_agreed = setup.clock.compare(&times, needed);
        }
        if answered >= needed {
            setup.clock.conclude(is_agreed);
        }
        answered >= needed
    }
}
