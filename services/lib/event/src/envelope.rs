//! Encodes events as Fabric-X transactions.
//!
//! An event's transaction has the event's id, and writes the event's JSON under the key `entity_id`
//! in one namespace. An atomic group's transaction has the group's id, and one such write for each
//! event. The data that the ordering service needs to recognise a retry or a correction is in the
//! channel header's extension, which committers ignore. So no replica has to parse JSON for that.

use std::slice;

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{TxId, digest::Endorsed};
use selvage_proto::{
    applicationpb::{Endorsements, ReadWrite, Tx, TxNamespace, Write},
    common::{ChannelHeader, Envelope, Header, HeaderType, Payload},
};

use crate::{Event, Expected, Group};

/// The version of [`Extension`] in the entry of one event.
pub(crate) const EVENT_VERSION: u32 = 1;
/// The version of [`Extension`] in the entry of an atomic group.
pub(crate) const GROUP_VERSION: u32 = 2;

/// The content of the extension in the channel header. A group sets only `version` and `members`.
#[derive(Message)]
pub(crate) struct Extension {
    #[prost(uint32, tag = 1)]
    pub version: u32,
    #[prost(bytes = "bytes", tag = 2)]
    pub fingerprint: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub nonce: Bytes,
    #[prost(double, optional, tag = 4)]
    pub signed_at: Option<f64>,
    #[prost(message, repeated, tag = 5)]
    pub members: Vec<Member>,
    #[prost(string, optional, tag = 6)]
    pub corrects: Option<String>,
    #[prost(bool, tag = 7)]
    pub is_void: bool,
}

/// The header data of one event of an atomic group.
#[derive(Message)]
pub(crate) struct Member {
    #[prost(string, tag = 1)]
    pub id: String,
    #[prost(bytes = "bytes", tag = 2)]
    pub fingerprint: Bytes,
    #[prost(bytes = "bytes", tag = 3)]
    pub nonce: Bytes,
    #[prost(double, optional, tag = 4)]
    pub signed_at: Option<f64>,
    /// Whether the event's write is in `read_writes` and not in `blind_writes`. A transaction keeps
    /// the two kinds in separate lists, so this is needed to restore the order of the events.
    #[prost(bool, tag = 5)]
    pub is_conditional: bool,
    #[prost(string, optional, tag = 6)]
    pub corrects: Option<String>,
    #[prost(bool, tag = 7)]
    pub is_void: bool,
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
        let writes = writes(slice::from_ref(self), namespace, 0);
        wrap(channel_id, &self.id, &self.extension(), writes, endorse)
    }

    /// Like [`Self::wrap`] for each of `events`, but for this `version` of the namespace's policy, and
    /// with one call that endorses them all.
    pub fn wrap_many(
        events: &[&Self],
        channel_id: &str,
        namespace: &str,
        version: u64,
        endorse: impl FnOnce(&[Endorsed]) -> Vec<Endorsements>,
    ) -> Vec<Bytes> {
        let writes = |event: &&Self| writes(slice::from_ref(*event), namespace, version);
        let writes = Vec::from_iter(events.iter().map(writes));
        let endorsed = (events.iter().zip(&writes)).map(|(event, namespace)| Endorsed {
            tx_id: TxId(&event.id),
            metadata: &[],
            namespace,
        });
        let endorsements = endorse(&Vec::from_iter(endorsed));
        assert_eq!(endorsements.len(), events.len(), "each event is endorsed");
        let wrap = |((event, writes), endorsements): ((&&Self, _), _)| {
            wrap(channel_id, &event.id, &event.extension(), writes, |_| endorsements)
        };
        events.iter().zip(writes).zip(endorsements).map(wrap).collect()
    }

    fn extension(&self) -> Extension {
        Extension {
            version: EVENT_VERSION,
            fingerprint: Bytes::copy_from_slice(&self.fingerprint),
            nonce: self.nonce.map(Bytes::from_owner).unwrap_or_default(),
            signed_at: self.signed_at,
            members: Vec::new(),
            corrects: self.correction.as_ref().map(|it| it.corrects.clone()),
            is_void: self.is_void(),
        }
    }
}

impl Group {
    /// Encodes the whole group as one envelope, as [`Event::wrap`] does for one event.
    pub fn wrap(
        &self,
        channel_id: &str,
        namespace: &str,
        endorse: impl FnOnce(Endorsed) -> Endorsements,
    ) -> Bytes {
        self.wrap_for_policy(channel_id, namespace, 0, endorse)
    }

    /// Like [`Self::wrap`], for this `version` of the namespace's policy.
    pub fn wrap_for_policy(
        &self,
        channel_id: &str,
        namespace: &str,
        version: u64,
        endorse: impl FnOnce(Endorsed) -> Endorsements,
    ) -> Bytes {
        let member = |event: &Event| Member {
            id: event.id.clone(),
            fingerprint: Bytes::copy_from_slice(&event.fingerprint),
            nonce: event.nonce.map(Bytes::from_owner).unwrap_or_default(),
            signed_at: event.signed_at,
            is_conditional: event.expected != Expected::Anything,
            corrects: event.correction.as_ref().map(|it| it.corrects.clone()),
            is_void: event.is_void(),
        };
        let members = self.events.iter().map(member).collect();
        let extension = Extension { version: GROUP_VERSION, members, ..Extension::default() };
        wrap(channel_id, self.id(), &extension, writes(&self.events, namespace, version), endorse)
    }
}

/// Returns one write for each event, which is conditional if the event expects a version.
fn writes(events: &[Event], namespace: &str, ns_version: u64) -> TxNamespace {
    let mut writes = TxNamespace { ns_id: namespace.into(), ns_version, ..TxNamespace::default() };
    for event in events {
        let (key, value) = (Bytes::copy_from_slice(event.entity.as_bytes()), event.json.clone());
        match event.expected {
            Expected::Anything => writes.blind_writes.push(Write { key, value }),
            Expected::Absent => writes.read_writes.push(ReadWrite { key, value, version: None }),
            Expected::Version(version) => {
                writes.read_writes.push(ReadWrite { key, value, version: Some(version) });
            }
        }
    }
    writes
}

fn wrap(
    channel_id: &str,
    tx_id: &str,
    extension: &Extension,
    namespace: TxNamespace,
    endorse: impl FnOnce(Endorsed) -> Endorsements,
) -> Bytes {
    let endorsed = Endorsed { tx_id: TxId(tx_id), metadata: &[], namespace: &namespace };
    let endorsements = vec![endorse(endorsed)];
    let tx = Tx { namespaces: vec![namespace], endorsements, ..Tx::default() };
    let channel_header = ChannelHeader {
        r#type: HeaderType::Message.into(),
        channel_id: channel_id.into(),
        tx_id: tx_id.into(),
        extension: encode(extension),
        ..ChannelHeader::default()
    };
    let header = Header { channel_header: encode(&channel_header), ..Header::default() };
    let payload = Payload { header: Some(header), data: encode(&tx) };
    encode(&Envelope { payload: encode(&payload), ..Envelope::default() })
}

fn encode(message: &impl Message) -> Bytes {
    message.encode_to_vec().into()
}
