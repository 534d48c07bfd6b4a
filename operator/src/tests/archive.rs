//! Tests what a SubChain's archive gives its pods, its Jobs and its Committers' sidecars.

use clap::Parser;
use selvage_config::ByteSize;
use serde_json::{Value, json};

use super::{chain, example, find, owner, restarted, settings, try_chain};
use crate::{
    api::SubChainSpec, committer, kind::Kind, manifest::Builder, object::Manifest,
    settings::Settings, subchain,
};

fn archive(mut fields: Value) -> Value {
    (fields["url"], fields["secretRef"]) = (json!("s3://ledgers/eu"), json!({"name": "bucket"}));
    fields
}

fn assert_reaches_the_bucket(template: &Value) {
    let variables = template["spec"]["containers"][0]["env"].as_array().unwrap();
    let secret =
        |key| json!({"name": key, "valueFrom": {"secretKeyRef": {"name": "bucket", "key": key}}});
    let endpoint = json!({"name": "AWS_ENDPOINT_URL", "value": "http://s3:9000"});
    for variable in [secret("AWS_ACCESS_KEY_ID"), secret("AWS_SECRET_ACCESS_KEY"), endpoint] {
        assert!(variables.contains(&variable), "{variable}");
    }
}

fn cron_jobs(manifests: &[Manifest]) -> Vec<&Manifest> {
    manifests.iter().filter(|it| it.kind == Kind::CronJob).collect()
}

#[test]
fn the_replicas_and_the_check_reach_the_bucket_with_keys_that_no_manifest_holds() {
    let spec =
        archive(json!({"endpoint": "http://s3:9000", "keepBytes": "64Mi", "interval": "5s"}));
    let manifests = chain("c", json!({"archive": spec, "erasable": ["driver"]}));
    let file = settings(&manifests, "c-ordering");
    let loaded: selvage_config::Ordering = serde_json::from_value(file).unwrap();
    assert_eq!(loaded.archive.url.unwrap(), "s3://ledgers/eu");
    assert_eq!((loaded.archive.keep_bytes.0, loaded.archive.segment_bytes.0), (64 << 20, 8 << 20));
    assert_eq!(loaded.archive.interval.0.as_secs(), 5);
    assert_eq!(loaded.erasable, ["driver"]);
    assert_reaches_the_bucket(&find(&manifests, Kind::StatefulSet).unwrap()["spec"]["template"]);

    let job = &find(&manifests, Kind::CronJob).unwrap()["spec"]["jobTemplate"]["spec"];
    assert_reaches_the_bucket(&job["template"]);
    let genesis = "--genesis=/etc/selvage/check/genesis.block";
    let arguments = json!(["chain", "verify-backup", "s3://ledgers/eu", "--chain=c", genesis]);
    assert_eq!(job["template"]["spec"]["containers"][0]["args"], arguments);
    assert_eq!(job["activeDeadlineSeconds"], 24 * 3600);

    let bad = try_chain("c", json!({"archive": archive(json!({"endpoint": "http://s3:99999"}))}));
    assert!(bad.unwrap_err().message.starts_with("spec.archive.endpoint"));
}

#[test]
fn a_backup_is_checked_apart_from_its_runs_unless_its_image_cannot_do_that() {
    let names = |check: Value, version: Value| {
        let backup = json!({"claimRef": {"name": "b"}, "check": check});
        let manifests = chain("c", json!({"backup": backup, "version": version}));
        Vec::from_iter(cron_jobs(&manifests).iter().map(|it| it.name.clone()))
    };
    assert_eq!(names(json!({}), Value::Null), ["c-backup", "c-check-claim"]);
    assert_eq!(names(json!({"enabled": false}), Value::Null), ["c-backup"]);
    assert_eq!(names(json!({}), json!("0.1.0")), ["c-backup"]);
    assert_eq!(names(json!({"enabled": true}), json!("nightly")).len(), 2);

    let longest = "n".repeat(crate::api::NAME_LENGTH_MAX);
    let both = json!({"backup": {"claimRef": {"name": "b"}}, "archive": archive(json!({}))});
    let manifests = chain(&longest, both);
    assert!(cron_jobs(&manifests).iter().all(|it| it.name.len() <= 52));
    let check = &cron_jobs(&manifests)[1].body["spec"]["jobTemplate"]["spec"]["template"]["spec"];
    assert_eq!(check["volumes"][2]["persistentVolumeClaim"]["readOnly"], true);

    let weekly = chain("c", json!({"archive": archive(json!({}))}));
    let daily =
        chain("c", json!({"archive": archive(json!({"check": {"schedule": "0 1 * * *"}}))}));
    assert_eq!(restarted(&weekly, &daily), [""; 0]);
}

#[test]
fn a_restore_from_the_archive_needs_no_claim_and_leaves_old_blocks_in_the_bucket() {
    let archive = archive(json!({"endpoint": "http://s3:9000"}));
    let spec = json!({"archive": archive, "restore": {"fromArchive": true}});
    let spec: SubChainSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::SubChain, "c"), &Settings::parse_from(["", "--namespace=selvage"]));
    let builder = Builder { owner, spec: &spec.common, operator };
    let job = subchain::restore::job(builder, &spec, spec.restore.as_ref().unwrap(), &[]);
    let template = &job.body["spec"]["template"];
    assert_reaches_the_bucket(template);
    let arguments = template["spec"]["containers"][0]["args"].as_array().unwrap();
    let last = [json!("--from=s3://ledgers/eu"), json!("--keep-bytes=5Gi")];
    assert!(arguments.ends_with(&last), "{arguments:?}");
}

#[test]
fn a_sidecar_keeps_every_block_unless_its_chain_has_an_archive_or_its_spec_has_a_bound() {
    let (owner, operator) =
        (&owner(Kind::Committer, "c"), &Settings::parse_from(["", "--namespace=selvage"]));
    let kept = |mut spec: Value, archived: Option<u64>| {
        spec["source"] = json!({"subChainRef": {"name": "c"}});
        let spec: crate::api::CommitterSpec = serde_json::from_value(spec).unwrap();
        let builder = Builder { owner, spec: &spec.common, operator };
        let ledger = committer::ledger::settings(builder, &spec.sidecar, archived.map(ByteSize));
        ledger.unwrap().keep_bytes.map(|it| it.0)
    };
    let bound = |size| json!({"sidecar": {"keepBytes": size}});
    assert_eq!(kept(json!({}), None), None);
    assert_eq!(kept(json!({}), Some(1 << 30)), Some(1 << 30));
    assert_eq!(kept(json!({}), Some(1 << 40)), Some(5 << 30));
    assert_eq!(kept(json!({"version": "0.1.0"}), Some(1 << 30)), None);
    assert_eq!(kept(bound("All"), Some(1 << 30)), None);
    assert_eq!(kept(bound("2Gi"), None), Some(2 << 30));

    let file = settings(&example("archive"), "deliveries-sidecar");
    assert_eq!(file["ledger"]["keep-bytes"], "10GiB");
}
