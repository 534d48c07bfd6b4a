//! The zero-copy views of transactions, compared with the full protobuf decoder.

use bytes::Bytes;
use prost::Message;
use selvage_ledger::{
    Status,
    view::{Namespace, Row, VcTxView, VerifierTxView},
};
use selvage_proto::{
    applicationpb::{Read, ReadWrite, TxNamespace, Write},
    decode,
    servicepb::{TxWithRef, VcTx},
};

use crate::{
    Parser,
    ledger::{entries, transaction},
};

/// The coordinator reads and forwards what a verifier decodes.
pub(crate) const FOR_VERIFIER: Parser = Parser {
    name: "verifier-view",
    seeds: || transactions().map(|tx| tx.encode_to_vec()).collect(),
    check: |input| {
        let view = VerifierTxView::new(input);
        let expected = decode(Bytes::copy_from_slice(input)).ok().map(for_vc);
        if view.is_ok_and(|view| view.tx().is_err()) {
            assert!(TxWithRef::decode(input).is_err());
            return false;
        }
        let read = view.ok().map(|view| VcTx {
            r#ref: view.tx().unwrap(),
            namespaces: view.namespaces().map(owned).collect(),
            prelim_invalid_tx_status: None,
        });
        assert_eq!(read, expected);
        assert_eq!(view.ok().map(|view| decode(view.for_vc().into()).unwrap()), expected);
        view.is_ok()
    },
};

/// A VC reads what the decoder does.
pub(crate) const FOR_VC: Parser = Parser {
    name: "vc-view",
    seeds: || {
        let statuses = [None, Some(Status::NO_WRITES.0), Some(-1)].into_iter().cycle();
        let txs = transactions()
            .zip(statuses)
            .map(|(tx, status)| VcTx { prelim_invalid_tx_status: status, ..for_vc(tx) });
        txs.map(|tx| tx.encode_to_vec()).collect()
    },
    check: |input| {
        let view = VcTxView::new(input);
        let read = view.ok().map(|view| VcTx {
            r#ref: view.tx().map(Into::into),
            namespaces: view.namespaces().map(owned).collect(),
            prelim_invalid_tx_status: view.preliminary_status().map(|status| status.0),
        });
        assert_eq!(read, decode(Bytes::copy_from_slice(input)).ok());
        view.is_ok()
    },
};

fn transactions() -> impl Iterator<Item = TxWithRef> {
    let entries = entries(&["basic", "msp", "malformed", "lifecycle"]).into_iter();
    entries.filter_map(|(entry, _)| transaction(&entry)).filter(|tx| tx.encoded_len() < 4000)
}

fn owned(namespace: Namespace) -> TxNamespace {
    let bytes = Bytes::copy_from_slice;
    let read = |row: Row| Read { key: bytes(row.key), version: row.version.map(|it| it.0) };
    let both = |Row { key, version, value }: Row| ReadWrite {
        key: bytes(key),
        version: version.map(|it| it.0),
        value: bytes(value),
    };
    let write = |row: Row| Write { key: bytes(row.key), value: bytes(row.value) };
    TxNamespace {
        ns_id: namespace.id.into(),
        ns_version: namespace.version.0,
        reads_only: namespace.reads_only().map(read).collect(),
        read_writes: namespace.read_writes().map(both).collect(),
        blind_writes: namespace.blind_writes().map(write).collect(),
    }
}

fn for_vc(tx: TxWithRef) -> VcTx {
    let namespaces = tx.content.unwrap_or_default().namespaces;
    VcTx { r#ref: tx.r#ref, namespaces, prelim_invalid_tx_status: None }
}
