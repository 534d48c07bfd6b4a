//! Fuzzes the content of a block's entries: envelopes, endorsements, policies, configs and DER.

use std::{collections::BTreeSet, sync::Arc};

use bytes::Bytes;
use prost::Message;
use selvage_encoding::der;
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

use super::{describe, fuzz};

/// Returns the entries of fixture ledgers that Fabric-X wrote, each with its status.
pub(super) fn entries(ledgers: &[&str]) -> Vec<(Bytes, Status)> {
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

pub(super) fn transaction(entry: &Bytes) -> Option<TxWithRef> {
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

#[test]
fn envelope_scan_agrees_with_a_full_decoder() {
    let corpus = entries(&["basic", "malformed"]).into_iter().map(|(entry, _)| entry.to_vec());
    fuzz("envelope", corpus.filter(|it| it.len() < 4000).collect(), 20_000, |input| {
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
        let _ = selvage_event::Event::read(&entry, "events");
        let checked =
            scanned.and_then(|it| form::transaction(entry.slice_ref(it.data), Rules::LENIENT));
        checked.err().map_or("ok", |status| status.name()).into()
    });
}

#[test]
fn der_has_one_encoding_of_each_element() {
    let corpus =
        [0, 1, 127, 128, 255, 256].map(|size| der::write(der::SEQUENCE, &[&vec![7; size]]));
    fuzz("der", corpus.into(), 20_000, |input| {
        let (mut rest, tag) = (input, input.first().copied().unwrap_or(0));
        let Some(content) = der::read(tag, &mut rest) else { return "refused".into() };
        assert_eq!([&der::write(tag, &[content])[..], rest].concat(), input);
        format!("empty: {}, more: {}", content.is_empty(), !rest.is_empty())
    });
}

#[test]
fn any_policy_is_usable_or_refused() {
    let entries = entries(&["schemes", "msp", "lifecycle"]);
    let all = entries.iter().flat_map(|(entry, _)| policies(entry)).map(|it| it.policy.to_vec());
    fuzz("policy", BTreeSet::from_iter(all).into_iter().collect(), 5000, |input| {
        describe(&NamespacePolicy::parse(Bytes::copy_from_slice(input)))
    });
}

#[test]
fn any_config_is_usable_or_refused() {
    let configs = ["msp", "arma"].map(|ledger| entries(&[ledger])[0].0.to_vec());
    fuzz("config", configs.into(), 400, |input| {
        describe(&ChannelConfig::load(Bytes::copy_from_slice(input)))
    });
}

#[test]
fn no_change_to_what_was_endorsed_passes_its_policy() {
    for ledger in ["schemes", "msp"] {
        let mut entries = entries(&[ledger]);
        entries.retain(|(_, status)| *status == Status::COMMITTED);
        let mut policies: Vec<_> = entries.iter().flat_map(|(entry, _)| policies(entry)).collect();
        let txs: Vec<_> = entries.iter().filter_map(|(entry, _)| transaction(entry)).collect();
        let config = Some(ConfigTransaction { envelope: entries[0].0.clone(), version: 0 });
        let policy_set = |policies: &[PolicyItem]| {
            let mut set = PolicySet::new(Arc::new(Checker::new(0)), true);
            let namespace_policies = Some(NamespacePolicies { policies: policies.into() });
            set.apply(&VerifierUpdates { config: config.clone(), namespace_policies }).unwrap();
            set
        };
        // Leave out the namespaces that accept any signature.
        let all = policy_set(&policies);
        policies.retain(|policy| all.judge(&[unsigned(&policy.namespace)]) != [Status::COMMITTED]);
        let set = policy_set(&policies);

        let corpus = txs.iter().map(Message::encode_to_vec).collect();
        fuzz(&format!("endorsements-{ledger}"), corpus, 1000, |input| {
            let Ok(tx) = decode::<TxWithRef>(Bytes::copy_from_slice(input)) else {
                return "undecodable".into();
            };
            let checked = form::check(&tx.content.clone().unwrap_or_default(), Rules::LENIENT);
            let status = checked.err().unwrap_or_else(|| set.judge(std::slice::from_ref(&tx))[0]);
            if status == Status::COMMITTED {
                let id = |tx: &TxWithRef| tx.r#ref.clone().map(|it| it.tx_id);
                let original = txs.iter().find(|it| id(it) == id(&tx)).unwrap().content.as_ref();
                let parts = &tx.content.as_ref().unwrap().namespaces;
                assert!(parts.iter().all(|part| original.unwrap().namespaces.contains(part)));
            }
            status.name().into()
        });
    }
}

/// Returns a transaction in `namespace` that nobody has endorsed.
fn unsigned(namespace: &str) -> TxWithRef {
    let mut tx = Tx { endorsements: vec![Default::default()], ..Tx::default() };
    tx.namespaces.push(Default::default());
    tx.namespaces[0].ns_id = namespace.into();
    TxWithRef { r#ref: Some(Height::new(BlockNumber(1), 0).tx_ref("unsigned")), content: Some(tx) }
}
