//! Decodes the events in an entry of a journal or a block.

use std::{slice, sync::Arc};

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{Hash, TX_ID_BYTES_MAX, envelope::scan, for_each_field};
use selvage_proto::{
    applicationpb::{ReadWrite, TxNamespace, Write},
    common::HeaderType,
};

use crate::{
    Correction, Event, Expected, GROUP_ID_PREFIX, Group,
    envelope::{EVENT_VERSION, Extension, GROUP_VERSION, Member},
};

/// What an entry holds.
#[derive(Clone, Debug, PartialEq)]
#[expect(
    clippy::large_enum_variant,
    reason = "most entries hold one event, which a box would slow"
)]
pub enum Content {
    /// Anything but events, such as a transaction from Broadcast.
    Transaction,
    /// One event.
    Event(Event),
    /// The events of an atomic group.
    Group(Group),
}

/// A transaction without its endorsements, which are skipped when it is decoded.
#[derive(Message)]
struct Writes {
    #[prost(message, repeated, tag = 1)]
    namespaces: Vec<TxNamespace>,
}

/// The key, the value and the condition of one write.
type Written<'a> = (&'a Bytes, &'a Bytes, Expected);

impl Content {
    /// Decodes `entry`. The JSON of its events shares the entry's memory.
    ///
    /// Anybody can imitate an event's header. What makes an entry an event is that it writes to
    /// `namespace`, because Broadcast refuses every transaction that does so.
    pub fn read(entry: &Bytes, namespace: &str) -> Self {
        Self::read_events(entry, namespace).unwrap_or(Self::Transaction)
    }

    fn read_events(entry: &Bytes, namespace: &str) -> Option<Self> {
        let scanned = scan(entry).ok()?;
        let Extension { version, fingerprint, nonce, signed_at, members, corrects, is_void } =
            extension(entry)?;
        let is_group = version == GROUP_VERSION && scanned.tx_id.starts_with(GROUP_ID_PREFIX);
        if version != EVENT_VERSION && !is_group {
            return None;
        }
        // If a protobuf field appears twice, decoders may disagree. Use the scanner's data, because
        // that is what Broadcast checked.
        let tx = Writes::decode(entry.slice_ref(scanned.data)).ok()?;
        let [writes] = tx.namespaces.as_slice() else { return None };
        if scanned.kind != HeaderType::Message as i32 || writes.ns_id != namespace {
            return None;
        }
        if is_group {
            return read_group(scanned.tx_id.0.into(), members, writes).map(Self::Group);
        }
        let written = match (&writes.blind_writes[..], &writes.read_writes[..]) {
            ([write], []) => blind(write),
            ([], [write]) => conditional(write),
            _ => return None,
        };
        let id = scanned.tx_id.into();
        let only =
            Member { id, fingerprint, nonce, signed_at, is_conditional: false, corrects, is_void };
        read_event(only, written, None).map(Self::Event)
    }

    /// Returns all the events, in order.
    pub fn events(&self) -> &[Event] {
        match self {
            Self::Transaction => &[],
            Self::Event(event) => slice::from_ref(event),
            Self::Group(group) => group.events(),
        }
    }

    /// Returns all the events by value, in order.
    pub fn into_events(self) -> impl Iterator<Item = Event> {
        let (single, members) = match self {
            Self::Transaction => (None, Vec::new()),
            Self::Event(event) => (Some(event), Vec::new()),
            Self::Group(group) => (None, group.events),
        };
        single.into_iter().chain(members)
    }

    /// Returns the event, if the entry holds exactly one.
    pub fn single(&self) -> Option<&Event> {
        if let Self::Event(event) = self { Some(event) } else { None }
    }

    /// Returns the events of an atomic group, or none for any other entry.
    pub fn members(&self) -> &[Event] {
        if let Self::Group(group) = self { group.events() } else { &[] }
    }

    /// Iterates over the nonces of the signed events.
    pub fn nonces(&self) -> impl Iterator<Item = Hash> {
        self.events().iter().filter_map(|event| event.nonce)
    }
}

impl Event {
    /// Decodes an entry that holds exactly one event, as each of a chain's own events does. It
    /// returns `None` for an atomic group, so use [`Content::read`] to find clients' events.
    pub fn read(entry: &Bytes, namespace: &str) -> Option<Self> {
        if let Content::Event(event) = Content::read(entry, namespace) { Some(event) } else { None }
    }
}

/// Returns the ids of the events in `entry` if it is an atomic group, and none otherwise. It reads
/// only the header, so use it only on entries that a SubChain has accepted.
pub fn member_ids(entry: &Bytes) -> Vec<String> {
    let is_group = scan(entry).is_ok_and(|scanned| scanned.tx_id.starts_with(GROUP_ID_PREFIX));
    let members = is_group.then(|| extension(entry)).flatten().map(|it| it.members);
    members.into_iter().flatten().map(|member| member.id).collect()
}

fn extension(entry: &Bytes) -> Option<Extension> {
    // The fields `payload`, `header`, `channel_header` and `extension`.
    const PATH: [u32; 4] = [1, 1, 1, 7];
    let mut found = None;
    for_each_field(entry, &PATH, &mut |field| found = Some(field));
    Extension::decode(entry.slice_ref(found?)).ok()
}

/// Pairs each of `members` with the next write of its kind. No write may be left over.
fn read_group(id: Arc<str>, members: Vec<Member>, writes: &TxNamespace) -> Option<Group> {
    let mut blind_writes = writes.blind_writes.iter().map(blind);
    let mut read_writes = writes.read_writes.iter().map(conditional);
    let read = |member: Member| {
        let written = if member.is_conditional { read_writes.next() } else { blind_writes.next() };
        let written = written.filter(|_| member.id.len() <= TX_ID_BYTES_MAX)?;
        read_event(member, written, Some(Arc::clone(&id)))
    };
    let events = members.into_iter().map(read).collect::<Option<Vec<_>>>()?;
    (events.len() > 1 && blind_writes.len() + read_writes.len() == 0).then_some(Group { events })
}

fn read_event(
    member: Member,
    (key, json, expected): Written,
    group_id: Option<Arc<str>>,
) -> Option<Event> {
    Some(Event {
        id: member.id,
        entity: str::from_utf8(key).ok()?.into(),
        json: json.clone(),
        expected,
        fingerprint: member.fingerprint[..].try_into().ok()?,
        nonce: member.nonce[..].try_into().ok(),
        signed_at: member.signed_at,
        group_id,
        correction: member
            .corrects
            .map(|corrects| Correction { corrects, is_void: member.is_void }),
    })
}

fn blind(write: &Write) -> Written<'_> {
    (&write.key, &write.value, Expected::Anything)
}

fn conditional(write: &ReadWrite) -> Written<'_> {
    (&write.key, &write.value, write.version.map_or(Expected::Absent, Expected::Version))
}
