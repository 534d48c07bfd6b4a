//! Leader election on a Lease, so that one instance acts at a time.
//!
//! Clocks are never compared across machines: a lease has lapsed once this instance has watched it
//! stand still for `DURATION`, and its holder gives up sooner than that.
//!
//! The holder's pod owns the Lease. An operator that is being uninstalled has lost the right to
//! release it, and the next would otherwise have to wait until it lapsed.

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, OwnerReference},
    jiff::Timestamp,
};
use kube::{Api, api::PostParams};
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::Settings;

const DURATION: Duration = Duration::from_secs(30);
/// A holder that cannot renew for this long stops.
const RENEW_DEADLINE: Duration = Duration::from_secs(20);
const RENEW_INTERVAL: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// One instance's part in the election.
pub(crate) struct Candidate {
    leases: Api<Lease>,
    name: String,
    identity: String,
    pod: Option<OwnerReference>,
    /// The lease as last seen, and since when it has been so.
    seen: (LeaseSpec, Instant),
}

impl Candidate {
    pub(crate) fn new(leases: Api<Lease>, settings: &Settings) -> Self {
        let (name, identity) = (settings.lease.clone(), settings.identity.clone());
        let pod = settings.pod_uid.clone().map(|uid| OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: identity.clone(),
            uid,
            ..OwnerReference::default()
        });
        Self { leases, name, identity, pod, seen: (LeaseSpec::default(), Instant::now()) }
    }

    /// Waits until this instance holds the lease, and gives the time from which it does.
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

    /// Renews the lease, and returns once it may be lost.
    pub(crate) async fn hold(&mut self, mut since: Instant) {
        loop {
            sleep(RENEW_INTERVAL).await;
            match timeout_at(since + RENEW_DEADLINE, self.acquire()).await {
                Ok(renewed) => since = renewed,
                Err(_) => return,
            }
        }
    }

    /// Lets another instance take over at once. If this fails, the lease lapses instead.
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

    async fn claim(&mut self) -> kube::Result<bool> {
        let lease = self.leases.get_opt(&self.name).await?;
        // A pod that is deleted by force takes the Lease along while its process may still run.
        let holder = self.seen.0.holder_identity.as_ref().filter(|it| **it != self.identity);
        if lease.is_none() && holder.is_some() && self.seen.1.elapsed() < DURATION {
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

/// The lease as `identity` would hold it, unless another still does.
fn claimed(
    mut lease: LeaseSpec,
    identity: &str,
    unchanged: Duration,
    now: Timestamp,
) -> Option<LeaseSpec> {
    let holder = lease.holder_identity.replace(identity.into()).unwrap_or_default();
    if holder != identity {
        if !holder.is_empty() && unchanged < DURATION {
            return None;
        }
        lease.acquire_time = Some(MicroTime(now));
        lease.lease_transitions = Some(lease.lease_transitions.map_or(0, |n| n.saturating_add(1)));
    }
    lease.renew_time = Some(MicroTime(now));
    lease.lease_duration_seconds = DURATION.as_secs().try_into().ok();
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
        assert_eq!(claim(&held, "b", DURATION).unwrap().lease_transitions, Some(1));
        let released = LeaseSpec { holder_identity: None, ..held };
        assert_eq!(claim(&released, "b", Duration::ZERO).unwrap().holder_identity.unwrap(), "b");
    }
}
