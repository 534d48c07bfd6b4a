//! The content of a block's entries: envelopes, endorsements, policies, configs and DER.

use std::{
    collections::BTreeSet,
    slice,
    sync::{Arc, LazyLock},
};

use bytes::Bytes;
use prost::Message;
use selvage_encoding::der;
use selvage_event::Content;
use selvage_ledger::{
    BlockNumber, Height, Status, TxId, block, envelope,
    form::{self, Rules},
    namespace::META,
};
use selvage_policy::{ChannelConfig, Checker, NamespacePolicy, PolicySet};
use selvage_proto::{
    applicationpb::{ConfigTransaction, NamespacePolicies, PolicyItem, Tx},
    common::{ChannelHeader, Envelope, Payload},
    decode,
    servicepb::{TxWithRef, VerifierUpdates},
};
use selvage_sidecar::{Blocks, LedgerReader};
use selvage_testkit::fixture;

use crate::{Parser, json};

/// The scan of an envelope agrees with a full decoder.
pub(crate) const ENVELOPE: Parser = Parser {
    name: "envelope",
    seeds: || {
        let entries = entries(&["basic", "malformed"]).into_iter().map(|(entry, _)| entry.to_vec());
        entries.filter(|entry| entry.len() < 4000).chain(json::envelopes()).collect()
    },
    check: |input| {
        let entry = Bytes::copy_from_slice(input);
        let decoded = || {
            let payload: Payload = canonical(&canonical::<Envelope>(input)?.payload)?;
            Some((canonical::<ChannelHeader>(&payload.header?.channel_header)?, payload.data))
        };
        let scanned = envelope::scan(&entry);
        if let Some((header, data)) = decoded().filter(|it| it.0.tx_id.len() < 2000) {
            let expected =
                envelope::Scanned { kind: header.r#type, tx_id: TxId(&header.tx_id), data: &data };
            assert_eq!(scanned, Ok(expected));
        }
        let _ = Content::read(&entry, "events");
        scanned.and_then(|it| form::transaction(entry.slice_ref(it.data), Rules::LENIENT)).is_ok()
    },
};

/// DER has one encoding of each element.
pub(crate) const DER: Parser = Parser {
    name: "der",
    seeds: || {
        [0, 1, 127, 128, 255, 256].map(|size| der::write(der::SEQUENCE, &[&vec![7; size]])).into()
    },
    check: |input| {
        let (mut rest, tag) = (input, input.first().copied().unwrap_or(0));
        let Some(content) = der::read(tag, &mut rest) else { return false };
        assert_eq!([&der::write(tag, &[content])[..], rest].concat(), input);
        true
    },
};

/// A namespace's policy is loaded or refused.
pub(crate) const POLICY: Parser = Parser {
    name: "policy",
    seeds: || {
        let entries = entries(&["schemes", "msp", "lifecycle"]);
        let all = entries.iter().flat_map(|(entry, _)| policies(entry));
        BTreeSet::from_iter(all.map(|item| item.policy.to_vec())).into_iter().collect()
    },
    check: |input| NamespacePolicy::parse(Bytes::copy_from_slice(input)).is_ok(),
};

/// A channel's config, with its certificates, is loaded or refused.
pub(crate) const CONFIG: Parser = Parser {
    name: "config",
    seeds: || ["msp", "arma"].map(|ledger| entries(&[ledger])[0].0.to_vec()).into(),
    check: |input| ChannelConfig::load(Bytes::copy_from_slice(input)).is_ok(),
};

/// No change to what was endorsed passes its policy.
pub(crate) const ENDORSEMENTS: Parser = Parser {
    name: "endorsements",
    seeds: || ENDORSED.iter().flat_map(|it| &it.txs).map(Message::encode_to_vec).collect(),
    check: |input| {
        let Ok(tx) = decode::<TxWithRef>(Bytes::copy_from_slice(input)) else { return false };
        let content = tx.content.clone().unwrap_or_default();
        form::check(&content, Rules::LENIENT).is_ok()
            && ENDORSED.iter().any(|Endorsed { policies, txs }| {
                if policies.judge(slice::from_ref(&tx)) != [Status::COMMITTED] {
                    return false;
                }
                let id = |tx: &TxWithRef| tx.r#ref.clone().map(|it| it.tx_id);
                let original = txs.iter().find(|it| id(it) == id(&tx)).unwrap();
                let endorsed = &original.content.as_ref().unwrap().namespaces;
                assert!(content.namespaces.iter().all(|part| endorsed.contains(part)));
                true
            })
    },
};

static ENDORSED: LazyLock<[Endorsed; 2]> = LazyLock::new(|| ["schemes", "msp"].map(Endorsed::read));

/// A fixture ledger's committed transactions, and those of its policies that need a signature.
struct Endorsed {
    policies: PolicySet,
    txs: Vec<TxWithRef>,
}

impl Endorsed {
    fn read(ledger: &str) -> Self {
        let mut entries = entries(&[ledger]);
        entries.retain(|(_, status)| *status == Status::COMMITTED);
        let config = Some(ConfigTransaction { envelope: entries[0].0.clone(), version: 0 });
        let policy_set = |items: &[PolicyItem]| {
            let mut set = PolicySet::new(Arc::new(Checker::new(0)), true);
            let namespace_policies = Some(NamespacePolicies { policies: items.into() });
            set.apply(&VerifierUpdates { config: config.clone(), namespace_policies }).unwrap();
            set
        };
        let mut items: Vec<_> = entries.iter().flat_map(|(entry, _)| policies(entry)).collect();
        let all = policy_set(&items);
        items.retain(|item| all.judge(&[unsigned(&item.namespace)]) != [Status::COMMITTED]);
        let txs = entries.iter().filter_map(|(entry, _)| transaction(entry)).collect();
        Self { policies: policy_set(&items), txs }
    }
}

/// Returns the entries of fixture ledgers that Fabric-X wrote, each with its status.
pub(crate) fn entries(ledgers: &[&str]) -> Vec<(Bytes, Status)> {
    let mut entries = Vec::new();
    for name in ledgers {
        let ledger =
            LedgerReader::open(&fixture(&format!("ledgers/{name}/ledger"))).unwrap().unwrap();
        for block in (0..ledger.height()).map(|number| ledger.read(BlockNumber(number)).unwrap()) {
            let statuses = block::slots(&block)[block::STATUSES_SLOT].iter();
            let statuses = statuses.map(|status| Status((*status).into()));
            entries.extend(block::entries(&block).iter().cloned().zip(statuses));
        }
    }
    entries
}

pub(crate) fn transaction(entry: &Bytes) -> Option<TxWithRef> {
    let scanned = envelope::scan(entry).ok()?;
    let tx = form::transaction(entry.slice_ref(scanned.data), Rules::LENIENT).ok()?;
    Some(TxWithRef {
        r#ref: Some(Height::new(BlockNumber(1), 0).tx_ref(scanned.tx_id)),
        content: Some(tx),
    })
}

/// Returns the policies that `entry` writes.
fn policies(entry: &Bytes) -> Vec<PolicyItem> {
    let parts = transaction(entry).and_then(|tx| tx.content).unwrap_or_default().namespaces;
    let writes = parts.into_iter().filter(|it| it.ns_id == META).flat_map(|it| it.read_writes);
    let item = |id: &[u8], policy| PolicyItem {
        namespace: String::from_utf8_lossy(id).into(),
        policy,
        version: 0,
    };
    writes.map(|write| item(&write.key, write.value)).collect()
}

/// Decodes `bytes`, if they are exactly what encoding the message again would give.
fn canonical<M: Message + Default>(bytes: &[u8]) -> Option<M> {
    M::decode(bytes).ok().filter(|message| message.encode_to_vec() == bytes)
}

/// Returns a transaction in `namespace` that nobody has endorsed.
fn unsigned(namespace: &str) -> TxWithRef {
    let mut tx = Tx { endorsements: vec![Default::default()], ..Tx::default() };
    tx.namespaces.push(Default::default());
    tx.namespaces[0].ns_id = namespace.into();
    TxWithRef { r#ref: Some(Height::new(BlockNumber(1), 0).tx_ref("unsigned")), content: Some(tx) }
}
