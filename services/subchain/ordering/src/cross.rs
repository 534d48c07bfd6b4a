//! Cross-chain transactions: an event on each of two chains, or on neither.
//!
//! ```text
//! source                              destination
//! certify, hold its event  ─ prepare ─►  certify, hold its event
//!                          ◄─ prepared ─
//! decide, release it       ─ decision ─► decide, release it
//! forget                   ◄─ recorded ─
//! ```
//!
//! Each line on either side is a journal entry, and nothing is sent before it is applied. Both
//! events have the transaction's id. A released event goes the way of any other, into a block or
//! among the rejections, where its id stays taken for good: that is the tombstone which a late
//! prepare meets, and the record that answers for a transaction once it is forgotten.
//!
//! [`book`] is the replicated state, [`coordinator`] the source's leader, [`participant`] any
//! replica of the destination, and a [`Courier`] what lies between them.

mod book;
mod coordinator;
mod participant;
mod settling;

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use selvage_event::Event;
use selvage_proto::selvage::v1::{
    cross::{Answer, Decision, Half, Letter},
    raft::Admitted,
};
use selvage_task::blocking;
use sha2::{Digest, Sha256};
use tokio::time::timeout;

use crate::{
    Admission, Candidate, Chain, Error, Found, Unavailable, Verdict,
    ledger::ReplicaLedger,
    rejection::Summary,
    setup::{self, Setup},
};

pub use self::settling::{Settlement, Unsettled};
pub(crate) use self::{
    book::{Book, decision},
    coordinator::coordinate,
};

/// Carries letters to other chains. It may lose, delay or repeat them, but never forges one.
pub(crate) trait Courier: Send + Sync {
    /// Whether this chain may commit with that one.
    fn knows(&self, peer: &str) -> bool;

    /// Gives `letter` to [`Chain::receive`] on any replica of its destination. Takes a bounded time.
    fn send(&self, letter: Letter) -> BoxFuture<'_, tonic::Result<Answer>>;
}

/// A cross-chain transaction, as its source is asked for it.
#[derive(Clone, Debug)]
pub struct Offer {
    /// The source's event, from [`Event::half`]. Its id is the transaction's.
    pub event: Event,
    /// The other chain, which is a peer.
    pub destination: String,
    /// The request for that chain's event, in JSON.
    pub destination_event: String,
}

/// A cross-chain transaction, as one of its two chains knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Crossing {
    /// The chain that coordinates it.
    pub source: String,
    /// The other one.
    pub destination: String,
    /// How far it has got.
    pub standing: Standing,
}

/// How far a cross-chain transaction has got. The last two are final.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Standing {
    /// At the source: the destination has not prepared yet.
    Pending,
    /// At the destination: it waits for the source's decision.
    Prepared,
    /// At the source: it will commit, and the destination has not confirmed that yet.
    InDoubt,
    /// Both events are in blocks, or will be whatever happens.
    Committed,
    /// Neither will ever be, for this reason.
    RolledBack(String),
}

impl Chain {
    /// Whether it may commit with the chain of this name.
    pub fn is_peer(&self, name: &str) -> bool {
        name != self.name() && self.setup.courier.knows(name)
    }

    /// Begins a transaction. Once that is accepted, the chain sees it through by itself. Repeating
    /// the call is safe.
    pub async fn cross(&self, offer: Offer) -> Admission {
        let setup = Arc::clone(&self.setup);
        match blocking(move || first_half(&setup, offer)).await {
            Some(half) => self.admit(half).await,
            None => Admission::Malformed,
        }
    }

    /// The transaction with this id, if there is one. Waits up to `patience` for it to be final.
    pub async fn crossing(
        &self,
        id: &str,
        patience: Duration,
    ) -> Result<Option<Crossing>, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        let (ledger, mut progress) = (&replica.ledger, replica.ledger.progress());
        let settled = async {
            while ledger.state().book.standing(id).is_some() && progress.changed().await.is_ok() {}
        };
        ledger.halt.token.run_until_cancelled(timeout(patience, settled)).await;
        let (id, asker) = (id.to_owned(), Arc::clone(&self.asker));
        let look = move |ledger: &ReplicaLedger| {
            let namespace = ledger.setup.identity.namespace();
            let record = look_up(ledger, &id)?.filter(|it| asker.may_see(&it.found, namespace));
            Ok(record.and_then(|Record { summary, standing, .. }| {
                summary.route().map(|(source, destination)| Crossing {
                    source,
                    destination,
                    standing,
                })
            }))
        };
        ledger.read(look).await
    }

    async fn admit(&self, half: Admitted) -> Admission {
        let admission = self.submit_part(vec![half]).await[0];
        self.setup.meters.count(admission);
        admission
    }
}

/// What the source journals. If its own rules refuse, that is a decision, and nobody else is told.
/// Blocks.
fn first_half(setup: &Setup, offer: Offer) -> Option<Admitted> {
    let Offer { event, destination, destination_event } = offer;
    let admission = selvage_event::Admission {
        id: &event.id,
        time: Duration::ZERO,
        submitter: Default::default(),
    };
    let other = Event::half(&destination_event, &destination, admission).ok()?;
    let fingerprint = Sha256::digest([event.fingerprint, other.fingerprint].concat());
    let mut letter = Letter {
        id: event.id.clone(),
        source: setup.name.clone(),
        destination,
        fingerprint: Bytes::copy_from_slice(&fingerprint),
        event: destination_event,
        decision: None,
    };
    let (envelope, verdict) = certified(setup, event, &letter);
    if let Err(reason) = verdict {
        (letter.event, letter.decision) = (String::new(), Some(refusal(&setup.name, &reason)));
    }
    Some(admitted(setup, envelope, Half { letter: Some(letter), at_source: true }))
}

/// The envelope of this chain's `event` in a transaction, and what the rules make of it. Blocks.
fn certified(setup: &Setup, event: Event, letter: &Letter) -> (Bytes, Result<(), String>) {
    let event = mark(event, letter);
    let envelope = setup::wrap(&setup.identity, &event);
    let candidate =
        Candidate { chain: &setup.name, id: &event.id, envelope: &envelope, event: Some(&event) };
    let verdict = match setup.identity.endorser() {
        Some(_) => setup.hooks.certify(&candidate),
        None => Err("its identity has no endorsement key, so it takes no events".into()),
    };
    (envelope, verdict)
}

fn mark(event: Event, letter: &Letter) -> Event {
    event.across(&letter.source, &letter.destination, &letter.fingerprint)
}

fn admitted(setup: &Setup, envelope: Bytes, half: Half) -> Admitted {
    let received_micros = setup.now_micros();
    Admitted { envelope, received_micros, half: Some(half.into()), ..Admitted::default() }
}

fn refusal(chain: &str, reason: &str) -> Decision {
    Decision { commit: false, reason: format!("{chain} refused: {reason:.900}") }
}

/// An envelope on record, and its standing supposing that it is part of a transaction.
struct Record {
    found: Found,
    summary: Summary,
    standing: Standing,
}

/// The transaction's envelope with this id, or else any other that has the id. Blocks.
fn look_up(ledger: &ReplicaLedger, id: &str) -> Result<Option<Record>, Error> {
    let state = ledger.state();
    let unsealed = state.unsealed(id).map(|unsealed| {
        let decided = match decision(&unsealed.admitted) {
            Some(Decision { commit: false, reason }) => Standing::RolledBack(reason.clone()),
            _ => Standing::Committed,
        };
        let found = Found { envelope: unsealed.envelope().clone(), verdict: Verdict::Pending };
        (found, state.book.standing(id).unwrap_or(decided))
    });
    drop(state);
    let sealed = ledger.archive.records(id)?.into_iter().map(|found| {
        let standing = match &found.verdict {
            Verdict::Rejected(reason) => Standing::RolledBack(reason.clone()),
            _ => ledger.state().book.standing(id).unwrap_or(Standing::Committed),
        };
        (found, standing)
    });
    let records = unsealed.into_iter().chain(sealed).map(|(found, standing)| {
        let summary = Summary::of(&found.envelope, ledger.setup.identity.namespace());
        Record { found, summary, standing }
    });
    Ok(records.min_by_key(|record| record.summary.route().is_none()))
}
