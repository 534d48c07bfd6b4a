//! Decides when certificates are renewed, and how a namespace's CA is rotated. Nothing here does
//! I/O.
//!
//! All pods of a namespace trust one bundle of CAs. A rotation first adds the new CA to the bundle.
//! Once that has had time to reach every pod, the leaf certificates are reissued. Once those have
//! reached every pod too, the old CA is removed. Each step depends only on the stored objects and
//! the clock, so none needs a connection to a pod.

use std::time::{Duration, SystemTime};

use crate::secret_data::digest;

const END_OF_CERTIFICATE: &str = "-----END CERTIFICATE-----";

/// The CA certificates that pods trust, and when the set last changed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Bundle {
    pub(crate) pem: String,
    pub(crate) changed: SystemTime,
}

/// The fingerprint of the CA that issued a leaf certificate, and the time of issue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Issuance {
    pub(crate) issuer: String,
    pub(crate) time: SystemTime,
}

/// The inputs for deciding the next step of a rotation.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rotation<'a> {
    /// The certificate of the current CA, in PEM.
    pub(crate) authority: &'a str,
    pub(crate) now: SystemTime,
    /// The maximum time that a changed file takes to reach every pod.
    pub(crate) propagation: Duration,
}

impl Rotation<'_> {
    /// Returns the new bundle, or `None` if the current one should stay. `leaves` describes every
    /// leaf certificate in the namespace.
    pub(crate) fn next_bundle(
        self,
        current: Option<&Bundle>,
        leaves: &[Issuance],
    ) -> Option<Bundle> {
        let own = format!("{}\n", certificates(self.authority).next().unwrap_or_default());
        let issuer = fingerprint(self.authority);
        let is_reissued = |leaf: &Issuance| leaf.issuer == issuer && self.has_propagated(leaf.time);
        let pem = match current {
            None => own,
            Some(current) if !current.trusts(&issuer) => own + &current.pem,
            Some(current) if current.pem != own && self.has_propagated(current.changed) => {
                leaves.iter().all(is_reissued).then_some(own)?
            }
            Some(_) => return None,
        };
        Some(Bundle { pem, changed: self.now })
    }

    /// Returns whether a leaf certificate should be reissued now.
    pub(crate) fn is_due(self, bundle: &Bundle, leaf: &Issuance, expiry: SystemTime) -> bool {
        let superseded = leaf.issuer != fingerprint(self.authority);
        if superseded && bundle.trusts(&leaf.issuer) && expiry > self.now {
            return self.has_propagated(bundle.changed);
        }
        superseded || is_old(leaf.time, expiry, self.now)
    }

    /// Returns whether a change made at `since` has had time to reach every pod.
    fn has_propagated(self, since: SystemTime) -> bool {
        since + self.propagation <= self.now
    }
}

impl Bundle {
    fn trusts(&self, issuer: &str) -> bool {
        certificates(&self.pem).any(|certificate| fingerprint(certificate) == issuer)
    }
}

/// Returns whether two thirds of a certificate's lifetime have passed.
pub(crate) fn is_old(start: SystemTime, expiry: SystemTime, now: SystemTime) -> bool {
    start + expiry.duration_since(start).unwrap_or_default() / 3 * 2 <= now
}

/// Returns a hash that identifies the first certificate in `pem`.
pub(crate) fn fingerprint(pem: &str) -> String {
    digest(certificates(pem).next().unwrap_or_default())
}

fn certificates(pem: &str) -> impl Iterator<Item = &str> {
    pem.split_inclusive(END_OF_CERTIFICATE).map(str::trim).filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: &str = "old\n-----END CERTIFICATE-----\n";
    const NEW: &str = "new\n-----END CERTIFICATE-----\n";
    const PROPAGATION: u64 = 10;

    fn at(second: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(second)
    }

    fn rotation(authority: &str, second: u64) -> Rotation<'_> {
        Rotation { authority, now: at(second), propagation: Duration::from_secs(PROPAGATION) }
    }

    #[test]
    fn any_file_that_a_pod_may_hold_trusts_any_other_throughout_a_rotation() {
        let mut bundle = rotation(OLD, 0).next_bundle(None, &[]).unwrap();
        let mut leaves = vec![Issuance { issuer: fingerprint(OLD), time: at(0) }; 2];
        let mut history = vec![(bundle.clone(), leaves.clone())];
        for second in 100..200 {
            let rotation = rotation(NEW, second);
            bundle = rotation.next_bundle(Some(&bundle), &leaves).unwrap_or(bundle);
            // The second resource is paused for a while.
            for leaf in &mut leaves[..if second < 150 { 1 } else { 2 }] {
                if rotation.is_due(&bundle, leaf, at(10_000)) {
                    *leaf = Issuance { issuer: fingerprint(NEW), time: at(second) };
                }
            }
            history.push((bundle.clone(), leaves.clone()));
        }
        for window in history.windows(PROPAGATION as usize + 1) {
            let mut held = window.iter().flat_map(|(_, leaves)| leaves);
            assert!(held.all(|leaf| window.iter().all(|(bundle, _)| bundle.trusts(&leaf.issuer))));
        }
        assert_eq!(bundle.pem, NEW);
    }

    #[test]
    fn a_leaf_is_renewed_with_a_third_of_its_life_left() {
        let bundle = Bundle { pem: OLD.into(), changed: at(0) };
        let leaf = Issuance { issuer: fingerprint(OLD), time: at(0) };
        assert!(!rotation(OLD, 59).is_due(&bundle, &leaf, at(90)));
        assert!(rotation(OLD, 60).is_due(&bundle, &leaf, at(90)));
    }

    #[test]
    fn a_leaf_that_nobody_trusts_does_not_wait() {
        let bundle = Bundle { pem: NEW.into(), changed: at(5) };
        let leaf = Issuance { issuer: fingerprint(OLD), time: at(0) };
        assert!(rotation(NEW, 5).is_due(&bundle, &leaf, at(90)));
    }
}
