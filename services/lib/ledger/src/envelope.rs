//! Envelopes: what a block's entries should be.

use bytes::Bytes;
use prost::Message;
use selvage_proto::{
    applicationpb::{Tx, TxNamespace, Write},
    common::{ChannelHeader, Envelope, Header, HeaderType, Payload},
};

use crate::{
    Status, TX_ID_BYTES_MAX, TxId, namespace,
    wire::{self, Value},
};

/// The three things that a committer reads from an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scanned<'a> {
    /// A [`HeaderType`]'s number.
    pub kind: i32,
    /// Empty when the envelope has none.
    pub tx_id: TxId<'a>,
    /// The payload's data: a transaction or a config. `Bytes::slice_ref` keeps it without a copy.
    pub data: &'a [u8],
}

/// Scans an entry without decoding it, as Fabric-X does: the first occurrence of a field wins, and
/// what follows it is not examined. The only failure is [`Status::BAD_ENVELOPE`].
pub fn scan(entry: &[u8]) -> Result<Scanned<'_>, Status> {
    let scan = || {
        let payload = bytes_field(entry, 1)?;
        let channel_header = bytes_field(bytes_field(payload, 1)?, 1)?;
        let kind = first(channel_header, 1, |value| match value {
            Value::Number(kind) => Some(kind as i32),
            _ => None,
        })?;
        let tx_id = TxId(str::from_utf8(bytes_field(channel_header, 5)?).ok()?);
        let data = bytes_field(payload, 2)?;
        (tx_id.len() <= TX_ID_BYTES_MAX).then_some(Scanned { kind, tx_id, data })
    };
    scan().ok_or(Status::BAD_ENVELOPE)
}

/// Returns whether `entry` is a CONFIG envelope.
pub fn is_config(entry: &[u8]) -> bool {
    scan(entry).is_ok_and(|scanned| scanned.kind == HeaderType::Config as i32)
}

/// An envelope with no creator and no signature, neither of which a committer checks.
pub fn unsigned(kind: HeaderType, channel_id: &str, tx_id: &str, data: Bytes) -> Envelope {
    let channel_header = ChannelHeader {
        r#type: kind.into(),
        channel_id: channel_id.into(),
        tx_id: tx_id.into(),
        ..ChannelHeader::default()
    };
    let header =
        Header { channel_header: channel_header.encode_to_vec().into(), ..Header::default() };
    let payload = Payload { header: Some(header), data };
    Envelope { payload: payload.encode_to_vec().into(), signature: Bytes::new() }
}

/// The transaction that stores a config's envelope.
pub fn config_tx(entry: Bytes) -> Tx {
    let namespace = TxNamespace {
        ns_id: namespace::CONFIG.into(),
        blind_writes: vec![Write { key: namespace::CONFIG_KEY.into(), value: entry }],
        ..TxNamespace::default()
    };
    Tx { namespaces: vec![namespace], ..Tx::default() }
}

/// The content of a length-delimited field: empty if absent, `None` if the encoding is broken.
fn bytes_field(message: &[u8], number: u32) -> Option<&[u8]> {
    first(message, number, |value| if let Value::Bytes(part) = value { Some(part) } else { None })
}

/// The first field with that number that `read` takes, or the default. `None` as above.
fn first<'a, T: Default>(
    mut message: &'a [u8],
    wanted: u32,
    read: impl Fn(Value<'a>) -> Option<T>,
) -> Option<T> {
    while !message.is_empty() {
        let (number, value) = wire::field(&mut message)?;
        if let Some(found) = read(value).filter(|_| number == wanted) {
            return Some(found);
        }
    }
    Some(T::default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(tx_id: &str) -> Vec<u8> {
        unsigned(HeaderType::Config, "channel", tx_id, "data".into()).encode_to_vec()
    }

    #[test]
    fn first_occurrence_wins_and_the_rest_is_not_examined() {
        let bytes = [entry("first"), entry("second"), vec![0xff]].concat();
        assert_eq!(scan(&bytes), Ok(Scanned { kind: 1, tx_id: TxId("first"), data: b"data" }));
    }

    #[test]
    fn missing_parts_read_as_empty_and_broken_ones_are_refused() {
        assert_eq!(scan(b""), Ok(Scanned { kind: 0, tx_id: TxId(""), data: b"" }));
        let whole = entry("id");
        assert_eq!(scan(&whole[..whole.len() - 1]), Err(Status::BAD_ENVELOPE));
    }

    #[test]
    fn id_is_limited() {
        assert!(scan(&entry(&"x".repeat(TX_ID_BYTES_MAX))).is_ok());
        assert_eq!(scan(&entry(&"x".repeat(TX_ID_BYTES_MAX + 1))), Err(Status::BAD_ENVELOPE));
    }
}
