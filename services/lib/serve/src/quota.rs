//! [`Quota`], a limit that clients share and that no single client can exhaust.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

/// Identifies a connection's client: by its certificate if it has one, and otherwise by its IP
/// address. The listener adds it to the extensions of each request.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Client(pub(crate) [u8; 32]);

impl Client {
    pub(crate) fn new(certificate: Option<&[u8]>, address: IpAddr) -> Self {
        let address = address.to_canonical().to_string();
        Self(Sha256::digest(certificate.unwrap_or(address.as_bytes())).into())
    }

    pub(crate) fn of<B>(request: &http::Request<B>) -> Self {
        request.extensions().get().copied().unwrap_or_default()
    }
}

/// A number of units, such as bytes or streams. A client may hold at most three quarters, rounded
/// up, of the units that the other clients leave. Clones share the units.
#[derive(Clone)]
pub(crate) struct Quota(Arc<Mutex<Units>>);

struct Units {
    free: usize,
    held: HashMap<Client, usize>,
}

/// The units that one call holds in a [`Quota`]. Dropping it releases them.
pub(crate) struct Claim {
    quota: Quota,
    client: Client,
    units: usize,
}

impl Quota {
    pub(crate) fn new(units: usize) -> Self {
        Self(Arc::new(Mutex::new(Units { free: units, held: HashMap::new() })))
    }

    /// Returns an empty claim for `client`.
    pub(crate) fn claim(&self, client: Client) -> Claim {
        Claim { quota: self.clone(), client, units: 0 }
    }
}

impl Claim {
    /// Grows the claim to at least `units` if there is room, and returns whether there was.
    pub(crate) fn grow_to(&mut self, units: usize) -> bool {
        let more = units.saturating_sub(self.units);
        if more == 0 {
            return true;
        }
        let Units { free, held } = &mut *self.quota.0.lock();
        let own = held.get(&self.client).copied().unwrap_or(0);
        let left_by_others = *free + own;
        let fits = own + more <= left_by_others - left_by_others / 4;
        if fits {
            held.insert(self.client, own + more);
            (*free, self.units) = (*free - more, units);
        }
        fits
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if self.units == 0 {
            return;
        }
        let Units { free, held } = &mut *self.quota.0.lock();
        *free += self.units;
        if let Some(own) = held.remove(&self.client).filter(|own| *own > self.units) {
            held.insert(self.client, own - self.units);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_client_leaves_a_quarter_to_the_next() {
        let quota = Quota::new(256);
        let take_all = |certificate: Option<&[u8]>, host| {
            let client = Client::new(certificate, [10, 0, 0, host].into());
            let take = || {
                let mut claim = quota.claim(client);
                claim.grow_to(1).then_some(claim)
            };
            Vec::from_iter(std::iter::from_fn(take))
        };
        // A certificate is one client at every address.
        let clients = [(None, 1), (None, 1), (Some(&b"a"[..]), 1), (Some(b"a"), 2), (None, 2)];
        let taken = clients.map(|(certificate, host)| take_all(certificate, host));
        assert_eq!(taken.each_ref().map(Vec::len), [192, 0, 48, 0, 12]);
        drop(taken);
        let units = quota.0.lock();
        assert_eq!((units.free, units.held.len()), (256, 0));
    }
}
