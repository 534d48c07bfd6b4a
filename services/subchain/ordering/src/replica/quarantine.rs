//! The state of a replica's quarantine.
//!
//! A replica is quarantined when its [`Volume`](crate::volume::Volume) suggests that it has lost
//! journal entries. At first it refuses all of Raft's calls, and sends handshakes to the other
//! members until their responses establish a [`LowerBound`]. From then on it follows only a current
//! leader, and votes only for a candidate that has every committed entry. The quarantine ends once
//! it has caught up with a leader.

use std::{collections::BTreeMap, time::Duration};

use selvage_proto::selvage::v1::raft::request::Call;
use tokio::time::Instant;

use super::survey::LowerBound;

/// How long this replica's status repeats another replica's report that it is waiting.
const OTHERS_WAIT_SHOWN: Duration = Duration::from_secs(10);
/// The reason for quarantining a replica whose journal may date from before the others joined.
pub(super) const ONLY_VOTER: &str = "it has peers, and its journal names no other voter";

/// This replica's quarantine, and what it has heard about those of other replicas.
#[derive(Default)]
pub(super) struct Quarantine {
    /// Why this replica may have lost entries, or `None` if it is not quarantined.
    pub(super) suspicion: Option<String>,
    pub(super) lower_bound: Option<LowerBound>,
    /// The addresses of the members whose responses this replica still needs.
    pub(super) absent: Vec<String>,
    /// The members that other replicas have named. This replica's own journal may be too old to
    /// list them.
    pub(super) reported_members: BTreeMap<u64, String>,
    /// The addresses that the admin service has declared since this replica started, if any.
    pub(super) declared: Option<Vec<String>>,
    /// The last report from another replica that it is waiting for members, and when it arrived.
    pub(super) peer_wait_reason: Option<(Instant, String)>,
}

impl Quarantine {
    /// Returns whether the replica may handle this Raft call.
    pub(super) fn admits(&self, call: &Call) -> bool {
        self.suspicion.is_none()
            || self.lower_bound.is_some_and(|lower_bound| lower_bound.admits(call))
    }

    /// Returns what another replica is waiting for, if one has recently reported that.
    pub(super) fn peer_wait_reason(&self) -> Option<String> {
        self.peer_wait_reason
            .clone()
            .filter(|(at, _)| at.elapsed() < OTHERS_WAIT_SHOWN)
            .map(|(_, text)| text)
    }

    /// Describes which members this replica is waiting for and what an administrator can do, if it
    /// is waiting for any.
    pub(super) fn waiting(&self) -> Option<String> {
        let suspicion = self.suspicion.as_ref().filter(|_| !self.absent.is_empty())?;
        let advice = match suspicion.as_str() {
            ONLY_VOTER => "Start the other replicas",
            _ => {
                "Start the replicas that are down, and upgrade those that are older. If a replica is gone for good, \
                  `selvage chain accept-loss` gives up the events that only it holds"
            }
        };
        Some(format!("{suspicion}. It waits for {}. {advice}", self.absent.join(" and ")))
    }
}
