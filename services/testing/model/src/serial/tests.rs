//! Tests of the serial model. No other oracle checks it, so the expected statuses are written out
//! here.

use selvage_proto::applicationpb::{Read, ReadWrite, Write};

use super::*;

/// Returns a model with a channel of organisations 0 to 2, in which the namespace `a` requires key
/// 0.
fn ledger() -> Model {
    let rules = [
        ("key 0".into(), Rule::Key(0)),
        ("key 1".into(), Rule::Key(1)),
        ("two of three".into(), Rule::Members(2, [0, 1, 2].into())),
    ];
    let mut model = Model::new(rules.into());
    assert_eq!(model.execute(&config("genesis", [0, 1, 2])), Status::COMMITTED);
    assert_eq!(run(&mut model, [policy(None, "key 0")]), Status::COMMITTED);
    model
}

fn config<const N: usize>(id: &str, organisations: [usize; N]) -> ModelEntry {
    ModelEntry::Config {
        id: id.into(),
        envelope: "config".into(),
        organisations: organisations.into(),
    }
}

fn rewrite(key: &'static str, version: Option<u64>, value: &'static str) -> Part {
    let read_writes = vec![ReadWrite { key: key.into(), version, value: value.into() }];
    let namespace = TxNamespace { ns_id: "a".into(), read_writes, ..TxNamespace::default() };
    Part { namespace, signers: Signers::Key(0) }
}

fn policy(version: Option<u64>, value: &'static str) -> Part {
    let mut part = signed(rewrite("a", version, value), 0, Signers::Members([0, 1].into()));
    part.namespace.ns_id = META.into();
    part
}

fn signed(mut part: Part, ns_version: u64, signers: Signers) -> Part {
    (part.namespace.ns_version, part.signers) = (ns_version, signers);
    part
}

fn run<const N: usize>(model: &mut Model, parts: [Part; N]) -> Status {
    let id = format!("tx {}", model.used_ids.len());
    model.execute(&ModelEntry::Transaction { id, parts: parts.into() })
}

#[test]
fn a_read_needs_the_exact_version_and_an_empty_value_is_not_absence() {
    let model = &mut ledger();
    assert_eq!(run(model, [rewrite("k", Some(0), "v")]), Status::MVCC_CONFLICT);
    assert_eq!(run(model, [rewrite("k", None, "v")]), Status::COMMITTED);
    assert_eq!(run(model, [rewrite("k", Some(0), "")]), Status::COMMITTED);
    assert_eq!(run(model, [rewrite("k", None, "v")]), Status::MVCC_CONFLICT);
    assert_eq!(run(model, [rewrite("k", Some(0), "v")]), Status::MVCC_CONFLICT);
    assert_eq!(model.row("a", b"k"), Some(&Row { version: 1, value: Bytes::new() }));
}

#[test]
fn a_blind_write_never_conflicts_but_a_stale_read_beside_it_undoes_it() {
    let model = &mut ledger();
    let mut blind = rewrite("unused", None, "");
    blind.namespace.read_writes.clear();
    blind.namespace.blind_writes.push(Write { key: "k".into(), value: "v".into() });
    assert_eq!(run(model, [blind.clone()]), Status::COMMITTED);
    assert_eq!(run(model, [blind.clone()]), Status::COMMITTED);
    blind.namespace.reads_only.push(Read { key: "other".into(), version: Some(0) });
    assert_eq!(run(model, [blind]), Status::MVCC_CONFLICT);
    assert_eq!(model.version("a", b"k"), Some(1));
}

#[test]
fn a_policy_applies_from_the_transaction_after_its_own() {
    let model = &mut ledger();
    assert_eq!(run(model, [policy(Some(0), "key 1"), rewrite("k", None, "v")]), Status::COMMITTED);
    let next =
        |ns_version, key| [signed(rewrite("k", Some(0), "v"), ns_version, Signers::Key(key))];
    assert_eq!(run(model, next(0, 0)), Status::SIGNATURE_INVALID);
    assert_eq!(run(model, next(0, 1)), Status::MVCC_CONFLICT);
    assert_eq!(run(model, next(1, 1)), Status::COMMITTED);
}

#[test]
fn an_organisation_that_has_left_the_channel_endorses_nothing() {
    let model = &mut ledger();
    assert_eq!(run(model, [policy(Some(0), "two of three")]), Status::COMMITTED);
    assert_eq!(model.execute(&config("update", [0, 1])), Status::COMMITTED);
    let by = |pair: [usize; 2]| [signed(rewrite("k", None, "v"), 1, Signers::Members(pair.into()))];
    assert_eq!(run(model, by([1, 2])), Status::SIGNATURE_INVALID);
    assert_eq!(run(model, by([0, 1])), Status::COMMITTED);
    assert_eq!(run(model, [policy(Some(1), "key 0")]), Status::MVCC_CONFLICT, "a stale config");
}

#[test]
fn even_a_malformed_entry_uses_up_its_id() {
    let model = &mut ledger();
    let empty = ModelEntry::Transaction { id: "once".into(), parts: Vec::new() };
    assert_eq!(model.execute(&empty), Status::EMPTY_NAMESPACES);
    assert_eq!(model.execute(&empty), Status::DUPLICATE_TX_ID);
    assert_eq!(model.execute(&config("once", [0])), Status::DUPLICATE_TX_ID);
    assert_eq!(model.policy_version(META), Some(0));
}
