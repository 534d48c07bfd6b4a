//! What a chain keeps of an envelope that it has rejected. No I/O.
//!
//! A rule may reject an event for the very purpose of keeping its text off the chain. So a rejection
//! holds a redacted envelope, with just enough to give a retry the same answer.

use bytes::Bytes;
use prost::Message;
use selvage_event::{Event, Owner};
use selvage_ledger::{Hash, envelope};
use selvage_proto::{
    applicationpb::Tx,
    common::{ChannelHeader, Envelope, Header, Payload},
    decode,
    selvage::v1::raft::{Redacted, Rejection},
};
use sha2::{Digest, Sha256};

use crate::archive::id_of;

/// The header type of a redacted envelope. Fabric has no such type, and Broadcast refuses it.
const REDACTED: i32 = 100;
const SALT_BYTES: usize = 16;
/// How the errors start that release 0.1.0 put in brackets after a rule's message, and that may quote
/// the event.
const QUOTING_ERRORS: &str = "No such key|Invalid argument type|Method '|Unable to use value|\
    Unsupported binary|Cannot use value|Error executing function|Division by zero|Remainder by zero|\
    Overflow from|Index out of bounds|Failed with repeated key|\
    String(|Bytes(|Int(|UInt(|Float(|List(|Map(|Timestamp(";

/// What can be told of any envelope on record, whether it is whole or redacted.
pub(crate) struct Summary(Redacted);

impl Summary {
    /// `namespace` is that of the chain's events.
    pub(crate) fn of(entry: &Bytes, namespace: &str) -> Self {
        if let Some(redacted) = redacted(entry) {
            return Self(redacted);
        }
        // Every replica must draw the same salt. An event's endorsement makes this one random.
        let salt = Bytes::copy_from_slice(&Sha256::digest(entry)[..SALT_BYTES]);
        let event = Event::read(entry, namespace);
        let fingerprint = fingerprint(entry, event.as_ref()).map(|it| salted(&salt, &it));
        let Owner { name, organisation } = event.as_ref().map(Event::owner).unwrap_or_default();
        let (source, destination) = event.as_ref().and_then(Event::route).unzip();
        Self(Redacted {
            salt,
            fingerprint: fingerprint.unwrap_or_default(),
            nonce: event.and_then(|event| event.nonce).map(Bytes::from_owner).unwrap_or_default(),
            submitted_by: name,
            organisation,
            source,
            destination,
        })
    }

    pub(crate) fn has_fingerprint(&self, fingerprint: &Hash) -> bool {
        self.0.fingerprint == salted(&self.0.salt, fingerprint)
    }

    pub(crate) fn nonce(&self) -> Option<Hash> {
        self.0.nonce[..].try_into().ok()
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { name: self.0.submitted_by.clone(), organisation: self.0.organisation.clone() }
    }

    /// The source and the destination of its cross-chain transaction, if it is part of one.
    pub(crate) fn route(&self) -> Option<(String, String)> {
        self.0.source.clone().zip(self.0.destination.clone())
    }
}

/// What a retry of `entry` has in common with it. `event` is the event in it, if there is one.
pub(crate) fn fingerprint(entry: &Bytes, event: Option<&Event>) -> Option<Hash> {
    if let Some(event) = event {
        return Some(event.fingerprint);
    }
    // A client that builds its transaction again gets other ECDSA signatures.
    let tx = decode(entry.slice_ref(envelope::scan(entry).ok()?.data)).ok()?;
    let unendorsed = Tx { endorsements: Vec::new(), ..tx }.encode_to_vec();
    Some(Sha256::new_with_prefix("transaction").chain_update(unendorsed).finalize().into())
}

/// `rejection` without the text of its envelope. One that is redacted already stays as it is.
pub(crate) fn redact(rejection: Rejection, namespace: &str) -> Rejection {
    let tx_id = id_of(&rejection.envelope).into();
    let channel_header = ChannelHeader { r#type: REDACTED, tx_id, ..ChannelHeader::default() };
    let header = Header { channel_header: encode(&channel_header), ..Header::default() };
    let Summary(kept) = Summary::of(&rejection.envelope, namespace);
    let payload = encode(&Payload { header: Some(header), data: encode(&kept) });
    Rejection { envelope: encode(&Envelope { payload, ..Envelope::default() }), ..rejection }
}

/// The redacted form of a stored rejection, or `None` if it has that form already.
///
/// A `record` that is damaged may hold text too, and becomes an empty rejection. Its id is then free.
pub(crate) fn redact_record(record: Option<&Bytes>, namespace: &str) -> Option<Vec<u8>> {
    let Some(mut whole) = record.and_then(|record| Rejection::decode(record.clone()).ok()) else {
        tracing::warn!("a rejection is damaged, so its event is forgotten");
        return Some(Vec::new());
    };
    if whole.envelope.is_empty() || redacted(&whole.envelope).is_some() {
        return None;
    }
    let quotes =
        QUOTING_ERRORS.split('|').filter_map(|error| whole.reason.find(&format!(" ({error}")));
    whole.reason.truncate(quotes.min().unwrap_or(whole.reason.len()));
    Some(redact(whole, namespace).encode_to_vec())
}

fn redacted(entry: &Bytes) -> Option<Redacted> {
    let scanned = envelope::scan(entry).ok().filter(|scanned| scanned.kind == REDACTED)?;
    Redacted::decode(entry.slice_ref(scanned.data)).ok()
}

fn salted(salt: &[u8], fingerprint: &Hash) -> Bytes {
    Bytes::copy_from_slice(&Sha256::new_with_prefix(salt).chain_update(fingerprint).finalize())
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}
