//! Tests the Jobs that back a chain up and restore it.

use serde_json::{Value, json};

use super::{chain, find, jobs};
use crate::kind::Kind;

#[test]
fn a_backup_gets_no_key_of_the_chain_and_a_restore_writes_only_the_chains_own_claims() {
    let jobs = jobs();
    let backup = &jobs[0].body["spec"]["jobTemplate"]["spec"]["template"]["spec"]["volumes"];
    let genesis = json!({"name": "c-public-keys", "items": [{"key": "genesis.block", "path": "genesis.block"}]});
    assert_eq!(
        backup[0]["projected"]["sources"],
        json!([{"secret": genesis}, {"configMap": {"name": "selvage-ca-bundle"}}])
    );

    let volumes = jobs[1].body["spec"]["template"]["spec"]["volumes"].as_array().unwrap();
    let claims = volumes.iter().filter_map(|volume| volume.get("persistentVolumeClaim"));
    let claims: Value =
        claims.map(|claim| json!([claim["claimName"], claim["readOnly"]])).collect();
    assert_eq!(
        claims,
        json!([["backups", true], ["data-c-ordering-0", false], ["data-c-ordering-1", false]])
    );
}

#[test]
fn a_backup_that_is_stuck_gives_way_to_the_next() {
    for (stale_after, seconds) in [("26h", 93_600), ("1s", 3600)] {
        let backup = json!({"claimRef": {"name": "b"}, "staleAfter": stale_after});
        let manifests = chain("c", json!({ "backup": backup }));
        let job = &find(&manifests, Kind::CronJob).unwrap()["spec"]["jobTemplate"]["spec"];
        assert_eq!(job["activeDeadlineSeconds"], seconds);
    }
}
