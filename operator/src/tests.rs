//! Builds manifests from specs, for the tests in its submodules.

mod archive;
mod jobs;
mod keys;
mod network;
mod ordering;
mod telemetry;
mod webhooks;
mod workloads;

use std::{collections::BTreeSet, env, fs, path::Path};

use clap::Parser;
use serde_json::{Value, json};

use crate::{
    api::{CommitterSpec, SubChainSpec},
    committer::{
        self,
        database::{Credential, Credentials},
        source,
    },
    error::Problem,
    kind::Kind,
    manifest::Builder,
    object::Manifest,
    owner::Owner,
    secret_data::SecretKey,
    settings::Settings,
    subchain,
};

fn owner(kind: Kind, name: &str) -> Owner {
    Owner { kind, namespace: "ledger".into(), name: name.into(), uid: "uid".into() }
}

fn chain(name: &str, spec: Value) -> Vec<Manifest> {
    try_chain(name, spec).unwrap()
}

fn try_chain(name: &str, spec: Value) -> Result<Vec<Manifest>, Problem> {
    let spec: SubChainSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::SubChain, name), &Settings::parse_from(["", "--namespace=selvage"]));
    let resolved = subchain::build::Resolved {
        identity_version: "1".into(),
        api_keys: SecretKey::new(owner.child("api-keys"), "keys.json"),
        backup_key: SecretKey::new(owner.child("api-keys"), "backup-key"),
        token_issuer: "https://cluster".into(),
        zk_key_version: String::new(),
        archive_version: spec.archive.as_ref().map(|_| "1".into()),
        pods: spec.replicas,
        surroundings: subchain::build::Surroundings {
            claim_uids: [(owner.child("ordering-0"), "the-claims-uid".into())].into(),
            committers: 1,
        },
        webhooks: spec.webhooks.iter().map(|it| (it.name.clone(), Ok("1".into()))).collect(),
    };
    subchain::build::manifests(Builder { owner, spec: &spec.common, operator }, &spec, &resolved)
}

fn committer(name: &str, spec: Value, password_version: &str) -> Vec<Manifest> {
    committer_of(&SubChainSpec::default(), name, spec, password_version)
}

fn committer_of(
    chain: &SubChainSpec,
    name: &str,
    mut spec: Value,
    password_version: &str,
) -> Vec<Manifest> {
    if spec["source"].is_null() {
        spec["source"] = json!({"subChainRef": {"name": name}});
    }
    let spec: CommitterSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::Committer, name), &Settings::parse_from(["", "--namespace=selvage"]));
    let builder = Builder { owner, spec: &spec.common, operator };
    let password = |suffix, version: &str| Credential {
        entry: SecretKey::new(owner.child(suffix), "password"),
        version: version.into(),
    };
    let source = match &spec.source.orderer {
        Some(orderer) => source::of_orderer(orderer, "1".into()).unwrap(),
        None => source::of_chain(builder, name, chain, "1".into()),
    };
    let resolved = committer::build::Resolved {
        ledger: committer::ledger::settings(builder, &spec.sidecar, source.keep_bytes).unwrap(),
        source,
        database: Credentials {
            writer: password("postgres", password_version),
            reader: password("postgres-reader", "1"),
            history: password("postgres-indexer", "1"),
        },
        api_keys: SecretKey::new(owner.child("api-keys"), "keys.json"),
    };
    committer::build::manifests(builder, &spec, &resolved)
}

/// Returns the children of every resource in one of the examples.
fn example(name: &str) -> Vec<Manifest> {
    let path = format!("{}/../examples/kubernetes/{name}.yaml", env!("CARGO_MANIFEST_DIR"));
    let resources: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap()).unwrap();
    let source = resources.iter().find(|it| it["kind"] == "SubChain");
    let source = source.and_then(|it| serde_json::from_value(it["spec"].clone()).ok());
    let source: SubChainSpec = source.unwrap_or_default();
    let children = |resource: &Value| {
        let (name, spec) =
            (resource["metadata"]["name"].as_str().unwrap(), resource["spec"].clone());
        if resource["kind"] == "SubChain" {
            chain(name, spec)
        } else {
            committer_of(&source, name, spec, "1")
        }
    };
    resources
        .iter()
        .filter(|it| it["apiVersion"] == "selvage.dev/v1alpha1")
        .flat_map(children)
        .collect()
}

/// Returns the CronJob of a backup, and the Job of a restore in which the second pod's volume has
/// survived.
fn jobs() -> Vec<Manifest> {
    let claims = json!([{"name": "backups"}, {"name": "data-c-ordering-1"}]);
    let spec = json!({"backup": {"claimRef": claims[0]}, "restore": {"claimRefs": claims}});
    let mut manifests = chain("c", spec.clone());
    manifests.retain(|manifest| manifest.name == "c-backup");
    let spec: SubChainSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::SubChain, "c"), &Settings::parse_from(["", "--namespace=selvage"]));
    let (builder, own) =
        (Builder { owner, spec: &spec.common, operator }, ["data-c-ordering-1".into()]);
    let restore = spec.restore.as_ref().unwrap();
    manifests.push(subchain::restore::job(builder, &spec, restore, &own));
    manifests
}

fn find(manifests: &[Manifest], kind: Kind) -> Option<&Value> {
    manifests.iter().find(|manifest| manifest.kind == kind).map(|manifest| &manifest.body)
}

/// Returns the workloads whose pods restart when the manifests change from `old` to `new`.
fn restarted(old: &[Manifest], new: &[Manifest]) -> Vec<String> {
    let templates = |manifests: &[Manifest]| -> BTreeSet<_> {
        let workloads = manifests.iter().filter_map(|m| Some((m, m.body["spec"].get("template")?)));
        workloads
            .map(|(manifest, template)| (manifest.name.clone(), template.to_string()))
            .collect()
    };
    templates(new).difference(&templates(old)).map(|(name, _)| name.clone()).collect()
}

fn assert_as_reviewed(manifests: Vec<Manifest>, snapshot: &str) {
    let bodies: Vec<_> = manifests.into_iter().map(|manifest| manifest.body).collect();
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(snapshot);
    if env::var_os("UPDATE_SNAPSHOTS").is_some() {
        fs::write(&path, serde_saphyr::to_string_multiple(&bodies).unwrap()).unwrap();
    }
    let reviewed: Vec<Value> =
        serde_saphyr::from_multiple(&fs::read_to_string(path).unwrap()).unwrap();
    assert!(bodies == reviewed, "run the test with UPDATE_SNAPSHOTS=1, and review the difference");
}

/// Returns the parsed config file of the workload with that name.
fn settings(manifests: &[Manifest], name: &str) -> Value {
    let map = manifests.iter().find(|it| it.kind == Kind::ConfigMap && it.name == name).unwrap();
    serde_json::from_str(map.body["data"]["config.yaml"].as_str().unwrap()).unwrap()
}

/// Returns the spec of a webhook, with `fields` added.
fn webhook(mut fields: Value) -> Value {
    let required = json!({"name": "erp", "url": "https://erp/hook", "secretRef": {"name": "erp"}});
    for (name, value) in required.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    fields
}
