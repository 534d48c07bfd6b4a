//! Backpressure: the bound on what is accepted, or about to be, and has no verdict yet.

use tokio::sync::watch;

/// The bound in bytes. It also keeps a snapshot within one gRPC message.
const BYTES_MAX: usize = 32 << 20;

/// A number of envelopes, and their bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Load {
    pub(crate) envelopes: usize,
    pub(crate) bytes: usize,
}

#[derive(Default)]
struct Usage {
    unsealed: Load,
    reserved: Load,
}

pub(crate) struct Room {
    capacity: usize,
    usage: watch::Sender<Usage>,
}

/// Room that is taken until this is dropped. By then its envelopes are unsealed, or refused.
pub(crate) struct Reservation(watch::Sender<Usage>, Load);

impl Room {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { capacity, usage: watch::Sender::default() }
    }

    /// Waits until any room is left, and takes `load`. So a request of any size gets its turn, and
    /// the bound is exceeded by at most one request. Safe to cancel.
    pub(crate) async fn reserve(&self, load: Load) -> Reservation {
        let mut changes = self.usage.subscribe();
        loop {
            let mut granted = false;
            self.usage.send_if_modified(|Usage { unsealed, reserved }| {
                granted = unsealed.envelopes + reserved.envelopes < self.capacity
                    && unsealed.bytes + reserved.bytes < BYTES_MAX;
                if granted {
                    reserved.envelopes += load.envelopes;
                    reserved.bytes += load.bytes;
                }
                // Less room is no news to those who wait.
                false
            });
            if granted {
                return Reservation(self.usage.clone(), load);
            }
            let _ = changes.changed().await;
        }
    }

    /// Returns the load that it replaces.
    pub(crate) fn set_unsealed(&self, mut load: Load) -> Load {
        self.usage.send_modify(|usage| std::mem::swap(&mut usage.unsealed, &mut load));
        load
    }

    /// Waits until no submission is on its way into the journal.
    pub(crate) async fn settled(&self) {
        let _ = self.usage.subscribe().wait_for(|usage| usage.reserved.envelopes == 0).await;
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.send_modify(|Usage { reserved, .. }| {
            reserved.envelopes -= self.1.envelopes;
            reserved.bytes -= self.1.bytes;
        });
    }
}
