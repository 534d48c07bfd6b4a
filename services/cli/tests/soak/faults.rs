//! The faults of a soak. Each lasts a few seconds.

use std::{collections::BTreeMap, fmt, time::Duration};

use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IteratorRandom, SliceRandom},
};
use tokio::time::sleep;

use crate::system::System;

/// The time from the end of one fault to the start of the next.
const PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// `kill -9` of a replica, a verifier or a VC.
    Kill,
    /// SIGSTOP of a replica. If it is the leader, another takes over.
    FreezeReplica,
    /// SIGSTOP of any service.
    Freeze,
    PostgresCrash,
    BucketRefuses,
    BucketHangs,
}

pub(crate) struct Faults {
    rng: StdRng,
    /// The kinds that the current round has not had yet.
    due: Vec<Fault>,
    injected: BTreeMap<Fault, usize>,
}

impl Faults {
    pub(crate) fn new(rng: StdRng) -> Self {
        Self { rng, due: Vec::new(), injected: BTreeMap::new() }
    }

    /// Injects one fault, ends it, and pauses.
    pub(crate) async fn inject_next(&mut self, system: &mut System) {
        use Fault::*;
        if self.due.is_empty() {
            self.due = vec![Kill, FreezeReplica, Freeze, PostgresCrash, BucketRefuses, BucketHangs];
            self.due.shuffle(&mut self.rng);
        }
        let fault = self.due.pop().unwrap();
        let lasting = sleep(Duration::from_millis(self.rng.random_range(500..8000)));
        let services = system.services.iter_mut();
        match fault {
            Kill => {
                let victim = services.filter(|it| it.is_mortal).choose(&mut self.rng).unwrap();
                victim.assert_healthy();
                victim.process.kill().await;
                lasting.await;
                victim.restart();
            }
            FreezeReplica | Freeze => {
                let victims =
                    services.filter(|it| fault == Freeze || it.name.starts_with("ordering"));
                let victim = victims.choose(&mut self.rng).unwrap();
                victim.process.freeze();
                lasting.await;
                victim.process.thaw();
            }
            PostgresCrash => {
                system.postgres.crash();
                lasting.await;
                system.postgres.resume();
            }
            BucketRefuses => {
                system.s3.set_down(true);
                lasting.await;
                system.s3.set_down(false);
            }
            BucketHangs => {
                system.s3.proxy.hold_replies(true);
                lasting.await;
                system.s3.proxy.hold_replies(false);
            }
        }
        *self.injected.entry(fault).or_default() += 1;
        sleep(PAUSE).await;
        system.assert_healthy();
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} faults: {:?}", self.injected.values().sum::<usize>(), self.injected)
    }
}
