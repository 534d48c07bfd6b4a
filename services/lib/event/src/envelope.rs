//! Converts events to and from Fabric-X transactions.
//!
//! An event's transaction has the event's id, and writes the event's JSON under the key `entity_id`
//! in one namespace. The data that the ordering service needs to recognise a retry is in the
//! channel header's extension, which committers ignore. So no replica has to parse JSON to apply
//! its journal.

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{TxId, digest::Endorsed};
use selvage_proto::{
    applicationpb::{Endorsements, ReadWrite, Tx, TxNamespace, Write},
    common::{ChannelHeader, Envelope, Header, HeaderType, Payload},
};

use crate::{Event, Expected};

/// The format version of [`Extension`] and of the event's JSON.
const VERSION: u32 = 1;

/// The content of the extension in an event's channel header.
#[derive(Message)]
struct Extension {
    #[prost(uint32, tag = 1)]
    version: u32,
    #[prost(bytes = "bytes", tag = 2)]
    fingerprint: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    nonce: Bytes,
    #[prost(double, optional, tag = 4)]
    signed_at: Option<f64>,
}

impl Event {
    /// Encodes the event as the envelope of a transaction that writes to `namespace`. `endorse`
    /// must satisfy the first version of that namespace's policy.
    pub fn wrap(
        &self,
        channel_id: &str,
        namespace: &str,
        endorse: impl FnOnce(Endorsed) -> Endorsements,
    ) -> Bytes {
        let namespace = self.writes(namespace);
        let endorsed = Endorsed { tx_id: TxId(&self.id), metadata: &[], namespace: &namespace };
        let endorsements = vec![endorse(endorsed)];
        let tx = Tx { namespaces: vec![namespace], endorsements, ..Tx::default() };
        let extension = Extension {
            version: VERSION,
            fingerprint: Bytes::copy_from_slice(&self.fingerprint),
            nonce: self.nonce.map(Bytes::from_owner).unwrap_or_default(),
            signed_at: self.signed_at,
        };
        let channel_header = ChannelHeader {
            r#type: HeaderType::Message.into(),
            channel_id: channel_id.into(),
            tx_id: self.id.clone(),
            extension: encode(&extension),
            ..ChannelHeader::default()
        };
        let header = Header { channel_header: encode(&channel_header), ..Header::default() };
        let payload = Payload { header: Some(header), data: encode(&tx) };
        encode(&Envelope { payload: encode(&payload), ..Envelope::default() })
    }

    /// Returns the event's one write, which is conditional if the event expects a version.
    fn writes(&self, namespace: &str) -> TxNamespace {
        let (key, value) = (Bytes::copy_from_slice(self.entity.as_bytes()), self.json.clone());
        let mut namespace = TxNamespace { ns_id: namespace.into(), ..TxNamespace::default() };
        match self.expected {
            Expected::Anything => namespace.blind_writes = vec![Write { key, value }],
            Expected::Absent => {
                namespace.read_writes = vec![ReadWrite { key, value, version: None }]
            }
            Expected::Version(version) => {
                namespace.read_writes = vec![ReadWrite { key, value, version: Some(version) }];
            }
        }
        namespace
    }

    /// Decodes the event in a block's entry, or returns `None` if the entry is another kind of
    /// transaction. The event's JSON shares the entry's memory.
    ///
    /// Anybody can imitate an event's header. What makes an entry an event is that it writes to
    /// `namespace`, because Broadcast refuses every transaction that does so.
    pub fn read(entry: &Bytes, namespace: &str) -> Option<Self> {
        let scanned = selvage_ledger::envelope::scan(entry).ok()?;
        let payload = Payload::decode(Envelope::decode(entry.clone()).ok()?.payload).ok()?;
        let header = ChannelHeader::decode(payload.header?.channel_header).ok()?;
        let extension =
            Extension::decode(header.extension).ok().filter(|e| e.version == VERSION)?;
        // If a protobuf field appears twice, decoders may disagree. Use the scanner's data, because
        // that is what Broadcast checked.
        let tx = Tx::decode(entry.slice_ref(scanned.data)).ok()?;
        let [written] = tx.namespaces.as_slice() else { return None };
        if scanned.kind != HeaderType::Message as i32 || written.ns_id != namespace {
            return None;
        }
        let (key, json, expected) = match (&written.blind_writes[..], &written.read_writes[..]) {
            ([write], []) => (&write.key, &write.value, Expected::Anything),
            ([], [write]) => (
                &write.key,
                &write.value,
                write.version.map_or(Expected::Absent, Expected::Version),
            ),
            _ => return None,
        };
        Some(Self {
            id: scanned.tx_id.into(),
            entity: str::from_utf8(key).ok()?.into(),
            json: json.clone(),
            expected,
            fingerprint: extension.fingerprint[..].try_into().ok()?,
            nonce: extension.nonce[..].try_into().ok(),
            signed_at: extension.signed_at,
        })
    }
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}
