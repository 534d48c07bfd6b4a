//! Redacting rejected envelopes, and reading what remains of them.
//!
//! A rule may reject an event in order to keep its text off the chain. A rejection therefore holds
//! a redacted envelope, with just enough information to give a retry the same answer.

use bytes::Bytes;
use prost::Message;
use selvage_event::{Content, Event, Owner};
use selvage_ledger::{Hash, envelope};
use selvage_proto::{applicationpb::Tx, decode, selvage::v1::raft::Redacted};
use sha2::{Digest, Sha256};

use crate::envelope::id_of;

/// The header type of a redacted envelope. Fabric has no such type, and Broadcast refuses it.
const REDACTED: i32 = 100;
const SALT_BYTES: usize = 16;

/// The facts that can be read from any stored envelope, whether or not it has been redacted.
pub enum Summary {
    /// A whole envelope, and the events in it.
    Whole(Bytes, Content),
    /// The fields that a redacted envelope keeps.
    Redacted(Redacted),
}

impl Summary {
    /// Decodes `entry`. `namespace` is the namespace of the chain's events.
    pub fn of(entry: &Bytes, namespace: &str) -> Self {
        match decode_redacted(entry) {
            Some(redacted) => Self::Redacted(redacted),
            None => Self::Whole(entry.clone(), Content::read(entry, namespace)),
        }
    }

    /// Returns whether the original envelope has this [`fingerprint`].
    pub fn has_fingerprint(&self, wanted: &Hash) -> bool {
        match self {
            Self::Whole(entry, content) => fingerprint(entry, content) == Some(*wanted),
            Self::Redacted(kept) => kept.fingerprint == salted(&kept.salt, wanted),
        }
    }

    /// Returns the nonce hashes of the signed events.
    pub fn nonces(&self) -> Vec<Hash> {
        match self {
            Self::Whole(_, content) => content.nonces().collect(),
            Self::Redacted(kept) => (kept.member_nonces.iter().chain([&kept.nonce]))
                .filter_map(|nonce| nonce[..].try_into().ok())
                .collect(),
        }
    }

    /// Returns the holder of the API key that submitted the envelope.
    pub fn owner(&self) -> Owner {
        match self {
            Self::Whole(_, content) => owner(content),
            Self::Redacted(kept) => {
                Owner { name: kept.submitted_by.clone(), organisation: kept.organisation.clone() }
            }
        }
    }

    /// Returns the source and destination chains, if the event is part of a cross-chain transaction.
    pub fn route(&self) -> Option<(String, String)> {
        match self {
            Self::Whole(_, content) => content.single()?.route(),
            Self::Redacted(kept) => kept.source.clone().zip(kept.destination.clone()),
        }
    }
}

/// Returns the fields that `entry` keeps, or `None` if it is not redacted.
pub(crate) fn decode_redacted(entry: &Bytes) -> Option<Redacted> {
    let scanned = envelope::scan(entry).ok().filter(|scanned| scanned.kind == REDACTED)?;
    Redacted::decode(entry.slice_ref(scanned.data)).ok()
}

/// Returns the holder of the API key that submitted `content`. The events of an atomic group come
/// from one request, so they all have the same one.
pub fn owner(content: &Content) -> Owner {
    content.events().first().map(Event::owner).unwrap_or_default()
}

/// Returns a hash that is the same for `entry` and for any retry of it, or `None` if the entry is
/// malformed. `content` is what the entry holds.
pub fn fingerprint(entry: &Bytes, content: &Content) -> Option<Hash> {
    match content {
        Content::Event(event) => return Some(event.fingerprint),
        Content::Group(group) => return Some(group.fingerprint()),
        Content::Transaction => {}
    }
    // Endorsements are left out: a client that rebuilds its transaction gets new ECDSA signatures.
    let tx = decode(entry.slice_ref(envelope::scan(entry).ok()?.data)).ok()?;
    let unendorsed = Tx { endorsements: Vec::new(), ..tx }.encode_to_vec();
    Some(Sha256::new_with_prefix("transaction").chain_update(unendorsed).finalize().into())
}

/// Returns `entry` without its text. An entry that is already redacted is returned unchanged.
pub fn redact(entry: &Bytes, namespace: &str) -> Bytes {
    let summary = Summary::of(entry, namespace);
    let Summary::Whole(_, content) = &summary else { return entry.clone() };
    // Every replica must choose the same salt, so it is derived from the entry. It still cannot be
    // guessed, because the entry includes a randomised signature.
    let salt = Bytes::copy_from_slice(&Sha256::digest(entry)[..SALT_BYTES]);
    let fingerprint = fingerprint(entry, content).map(|it| salted(&salt, &it));
    let (Owner { name, organisation }, (source, destination)) =
        (summary.owner(), summary.route().unzip());
    let nonce = |event: &Event| event.nonce.map(Bytes::from_owner);
    let kept = Redacted {
        salt,
        fingerprint: fingerprint.unwrap_or_default(),
        nonce: content.single().and_then(nonce).unwrap_or_default(),
        submitted_by: name,
        organisation,
        source,
        destination,
        member_ids: content.members().iter().map(|event| event.id.clone()).collect(),
        member_nonces: content.members().iter().filter_map(nonce).collect(),
    };
    encode(&selvage_ledger::envelope::unsigned(REDACTED, "", id_of(entry), encode(&kept)))
}

fn salted(salt: &[u8], fingerprint: &Hash) -> Bytes {
    Bytes::copy_from_slice(&Sha256::new_with_prefix(salt).chain_update(fingerprint).finalize())
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}
