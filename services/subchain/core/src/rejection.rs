//! Redacting rejected envelopes, and reading what remains of them.
//!
//! A rule may reject an event in order to keep its text off the chain. A rejection therefore holds
//! a redacted envelope, with just enough information to give a retry the same answer.

use bytes::Bytes;
use prost::Message;
use selvage_event::{Event, Owner};
use selvage_ledger::{Hash, envelope};
use selvage_proto::{applicationpb::Tx, decode, selvage::v1::raft::Redacted};
use sha2::{Digest, Sha256};

use crate::envelope::id_of;

/// The header type of a redacted envelope. Fabric has no such type, and Broadcast refuses it.
const REDACTED: i32 = 100;
const SALT_BYTES: usize = 16;

/// The facts that can be read from any stored envelope, whether or not it has been redacted.
pub enum Summary {
    /// A whole envelope, and the event in it if there is one.
    Whole(Bytes, Option<Event>),
    /// The fields that a redacted envelope keeps.
    Redacted(Redacted),
}

impl Summary {
    /// Decodes `entry`. `namespace` is the namespace of the chain's events.
    pub fn of(entry: &Bytes, namespace: &str) -> Self {
        let scanned = envelope::scan(entry).ok().filter(|scanned| scanned.kind == REDACTED);
        match scanned.and_then(|scanned| Redacted::decode(entry.slice_ref(scanned.data)).ok()) {
            Some(redacted) => Self::Redacted(redacted),
            None => Self::Whole(entry.clone(), Event::read(entry, namespace)),
        }
    }

    /// Returns whether the original envelope has this [`fingerprint`].
    pub fn has_fingerprint(&self, wanted: &Hash) -> bool {
        match self {
            Self::Whole(entry, event) => fingerprint(entry, event.as_ref()) == Some(*wanted),
            Self::Redacted(kept) => kept.fingerprint == salted(&kept.salt, wanted),
        }
    }

    /// Returns the hash of the event's nonce, if the event is signed.
    pub fn nonce(&self) -> Option<Hash> {
        match self {
            Self::Whole(_, event) => event.as_ref()?.nonce,
            Self::Redacted(kept) => kept.nonce[..].try_into().ok(),
        }
    }

    /// Returns the holder of the API key that submitted the envelope.
    pub fn owner(&self) -> Owner {
        match self {
            Self::Whole(_, event) => event.as_ref().map(Event::owner).unwrap_or_default(),
            Self::Redacted(kept) => {
                Owner { name: kept.submitted_by.clone(), organisation: kept.organisation.clone() }
            }
        }
    }

    /// Returns the source and destination chains, if the event is part of a cross-chain transaction.
    pub fn route(&self) -> Option<(String, String)> {
        match self {
            Self::Whole(_, event) => event.as_ref()?.route(),
            Self::Redacted(kept) => kept.source.clone().zip(kept.destination.clone()),
        }
    }
}

/// Returns a hash that is the same for `entry` and for any retry of it, or `None` if the entry is
/// malformed. `event` is the event in the entry, if there is one.
pub fn fingerprint(entry: &Bytes, event: Option<&Event>) -> Option<Hash> {
    if let Some(event) = event {
        return Some(event.fingerprint);
    }
    // Endorsements are left out: a client that rebuilds its transaction gets new ECDSA signatures.
    let tx = decode(entry.slice_ref(envelope::scan(entry).ok()?.data)).ok()?;
    let unendorsed = Tx { endorsements: Vec::new(), ..tx }.encode_to_vec();
    Some(Sha256::new_with_prefix("transaction").chain_update(unendorsed).finalize().into())
}

/// Returns `entry` without its text. An entry that is already redacted is returned unchanged.
pub fn redact(entry: &Bytes, namespace: &str) -> Bytes {
    let summary = Summary::of(entry, namespace);
    let Summary::Whole(_, event) = &summary else { return entry.clone() };
    // Every replica must choose the same salt, so it is derived from the entry. It still cannot be
    // guessed, because the entry includes a randomised signature.
    let salt = Bytes::copy_from_slice(&Sha256::digest(entry)[..SALT_BYTES]);
    let fingerprint = fingerprint(entry, event.as_ref()).map(|it| salted(&salt, &it));
    let (Owner { name, organisation }, (source, destination)) =
        (summary.owner(), summary.route().unzip());
    let kept = Redacted {
        salt,
        fingerprint: fingerprint.unwrap_or_default(),
        nonce: summary.nonce().map(Bytes::from_owner).unwrap_or_default(),
        submitted_by: name,
        organisation,
        source,
        destination,
    };
    encode(&selvage_ledger::envelope::unsigned(REDACTED, "", id_of(entry), encode(&kept)))
}

fn salted(salt: &[u8], fingerprint: &Hash) -> Bytes {
    Bytes::copy_from_slice(&Sha256::new_with_prefix(salt).chain_update(fingerprint).finalize())
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}
