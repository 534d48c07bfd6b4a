//! Leader election on a Lease, so that only one instance of the operator acts at a time.
//!
//! Clocks are never compared across machines. A candidate treats the Lease as expired once it has
//! seen it unchanged for `LEASE_DURATION` by its own monotonic clock. A leader that cannot renew
//! the Lease stops earlier, after `RENEW_DEADLINE`. The available crates are less safe: they
//! compare wall clocks, or let a leader that cannot reach the API server keep leading.
//!
//! The leader's pod owns the Lease, so that Kubernetes deletes both together. During an uninstall
//! the operator has already lost the permission to release the Lease, and the next installation
//! would otherwise have to wait for it to expire.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{k8s::k8s, settings::Settings};

const LEASE_DURATION: Duration = Duration::from_secs(30);
/// A leader that has not renewed the Lease for this long stops leading.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// One instance of the operator as a candidate in the election.
pub(crate) struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    pod: Option<OwnerReference>,
    /// The Lease as it was last read, and when this instance first saw it in that state.
    seen: (LeaseSpec, Instant),
}

impl Candidate {
    pub(crate) fn new(leases: Api<Lease>, settings: &Settings) -> Self {
        let (name, identity) = (settings.lease.clone(), settings.identity.clone());
        let owner = |uid: &str| {
            k8s!(OwnerReference { api_version: "v1", kind: "Pod", name: &identity, uid })
        };
        let pod = settings.pod_uid.as_deref().map(owner);
        Self { leases, name, identity, pod, seen: (LeaseSpec::default(), Instant::now()) }
    }

    /// Waits until this instance holds the Lease. Returns the time just before the successful
    /// request, from which the renewal deadline counts.
    pub(crate) async fn acquire(&mut self) -> Instant {
        loop {
            let started = Instant::now();
            match timeout(REQUEST_TIMEOUT, self.claim()).await {
                Ok(Ok(true)) => return started,
                Ok(Err(error)) => tracing::warn!("cannot claim the lease: {}", Causes(&error)),
                Ok(Ok(false)) | Err(_) => {}
            }
            sleep(RETRY_INTERVAL).await;
        }
    }

    /// Keeps renewing the Lease, and returns when a renewal misses its deadline.
    pub(crate) async fn hold(&mut self, mut since: Instant) {
        loop {
            sleep(RENEW_INTERVAL).await;
            match timeout_at(since + RENEW_DEADLINE, self.acquire()).await {
                Ok(renewed) => since = renewed,
                Err(_) => return,
            }
        }
    }

    /// Releases the Lease so that another instance can take over at once. If that fails, the Lease
    /// expires as usual.
    pub(crate) async fn release(self) {
        let release = async {
            let mut lease = self.leases.get(&self.name).await?;
            let holder = &mut lease.spec.get_or_insert_default().holder_identity;
            if holder.take().is_some_and(|holder| holder == self.identity) {
                lease.metadata.owner_references = None;
                self.leases.replace(&self.name, &PostParams::default(), &lease).await?;
            }
            kube::Result::<()>::Ok(())
        };
        let _ = timeout(REQUEST_TIMEOUT, release).await;
    }

    /// Tries once to acquire or renew the Lease, and returns whether this instance now holds it.
    async fn claim(&mut self) -> kube::Result<bool> {
        let lease = self.leases.get_opt(&self.name).await?;
        // When the leader's pod is force-deleted, its Lease is deleted too, but its process may
        // still be running. So wait as if the Lease still existed.
        let holder = self.seen.0.holder_identity.as_ref().filter(|it| **it != self.identity);
        if lease.is_none() && holder.is_some() && self.seen.1.elapsed() < LEASE_DURATION {
            return Ok(false);
        }
        let mut lease = lease.unwrap_or_default();
        let current = lease.spec.unwrap_or_default();
        if current != self.seen.0 {
            self.seen = (current.clone(), Instant::now());
        }
        lease.spec = claimed(current, &self.identity, self.seen.1.elapsed(), Timestamp::now());
        if lease.spec.is_none() {
            return Ok(false);
        }
        lease.metadata.owner_references = self.pod.clone().map(|pod| vec![pod]);
        let written = match lease.metadata.name.replace(self.name.clone()) {
            Some(_) => self.leases.replace(&self.name, &PostParams::default(), &lease).await,
            None => self.leases.create(&PostParams::default(), &lease).await,
        };
        match written {
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            other => other.map(|_| true),
        }
    }
}

/// Returns `lease` with `identity` as its holder, or `None` if another holder's term has not
/// expired. `unchanged` is how long the Lease has been seen without a change.
fn claimed(
    mut lease: LeaseSpec,
    identity: &str,
    unchanged: Duration,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let holder = lease.holder_identity.replace(identity.into()).unwrap_or_default();
    if holder != identity {
        if !holder.is_empty() && unchanged < LEASE_DURATION {
            return None;
        }
        lease.acquire_time = Some(MicroTime(now));
        lease.lease_transitions = Some(lease.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    lease.renew_time = Some(MicroTime(now));
    lease.lease_duration_seconds = LEASE_DURATION.as_secs().try_into().ok();
    Some(lease)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_changes_hands_only_once_released_or_lapsed() {
        let claim = |lease: &LeaseSpec, identity, unchanged| {
            claimed(lease.clone(), identity, unchanged, Timestamp::UNIX_EPOCH)
        };
        let held = claim(&LeaseSpec::default(), "a", Duration::ZERO).unwrap();
        assert_eq!(claim(&held, "a", Duration::ZERO).unwrap().lease_transitions, Some(0));
        assert_eq!(claim(&held, "b", RENEW_DEADLINE), None);
        assert_eq!(claim(&held, "b", LEASE_DURATION).unwrap().lease_transitions, Some(1));
        let released = LeaseSpec { holder_identity: None, ..held };
        assert_eq!(claim(&released, "b", Duration::ZERO).unwrap().holder_identity.unwrap(), "b");
    }
}
