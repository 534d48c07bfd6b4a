//! Reads and builds envelopes. Every well-formed entry of a block is an envelope.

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

/// The three fields that a committer reads from an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scanned<'a> {
    /// The envelope's type, as the number of a [`HeaderType`].
    pub kind: i32,
    /// The transaction id, which is empty if the envelope has none.
    pub tx_id: TxId<'a>,
    /// The payload's data, which is a transaction or a config. Use `Bytes::slice_ref` to keep it
    /// without copying.
    pub data: &'a [u8],
}

/// Finds the fields of an entry without fully decoding it. As in Fabric-X, the first occurrence of
/// a field wins, and the bytes after it are not examined. The only error is
/// [`Status::BAD_ENVELOPE`].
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

/// Returns an envelope with no creator and no signature. A committer checks neither.
pub fn unsigned(kind: impl Into<i32>, channel_id: &str, tx_id: &str, data: Bytes) -> Envelope {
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

/// Returns the transaction that writes a CONFIG envelope to the namespace `_config`.
pub fn config_tx(entry: Bytes) -> Tx {
    let namespace = TxNamespace {
        ns_id: namespace::CONFIG.into(),
        blind_writes: vec![Write { key: namespace::CONFIG_KEY.into(), value: entry }],
        ..TxNamespace::default()
    };
    Tx { namespaces: vec![namespace], ..Tx::default() }
}

/// Returns the content of a length-delimited field, which is empty if the field is absent. Returns
/// `None` if the message is malformed.
fn bytes_field(message: &[u8], number: u32) -> Option<&[u8]> {
    first(message, number, |value| if let Value::Bytes(part) = value { Some(part) } else { None })
}

/// Returns the first field numbered `wanted` that `read` accepts, or the default if there is no
/// such field. Returns `None` if the message is malformed.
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
