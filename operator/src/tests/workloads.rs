//! Tests what holds for the workloads of every resource: their fields, names and restarts.

use clap::Parser;
use k8s_openapi::api::{
    apps::v1::{Deployment, StatefulSet},
    autoscaling::v2::HorizontalPodAutoscaler,
    batch::v1::{CronJob, Job},
    core::v1::{ConfigMap, Service},
    networking::v1::NetworkPolicy,
    policy::v1::PodDisruptionBudget,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{assert_as_reviewed, chain, committer, example, find, jobs, owner, restarted, webhook};
use crate::{
    api::{NAME_LENGTH_MAX, SubChainSpec},
    kind::Kind,
    manifest::Builder,
    object::Manifest,
    settings::Settings,
};

#[test]
fn every_field_is_one_that_kubernetes_has() {
    fn reread<T: Serialize + DeserializeOwned>(body: &Value) -> Value {
        json!(T::deserialize(body).unwrap())
    }
    for Manifest { kind, body, .. } in
        ["minimal", "production", "external-orderer", "linked", "shared", "webhooks", "archive"]
            .map(example)
            .into_iter()
            .chain([jobs()])
            .flatten()
    {
        let reread = match kind {
            Kind::ConfigMap => reread::<ConfigMap>,
            Kind::Service => reread::<Service>,
            Kind::NetworkPolicy => reread::<NetworkPolicy>,
            Kind::StatefulSet => reread::<StatefulSet>,
            Kind::Deployment => reread::<Deployment>,
            Kind::HorizontalPodAutoscaler => reread::<HorizontalPodAutoscaler>,
            Kind::PodDisruptionBudget => reread::<PodDisruptionBudget>,
            Kind::CronJob => reread::<CronJob>,
            Kind::Job => reread::<Job>,
            other => panic!("a {other} would never be pruned"),
        };
        assert_eq!(reread(&body), body);
    }
}

/// A change to this snapshot restarts every user's pods when they upgrade the operator, even if
/// their image is pinned.
#[test]
fn a_default_chains_manifests_are_as_reviewed() {
    assert_as_reviewed(chain("orders", json!({})), "default-chain.yaml");
}

#[test]
fn only_pods_that_read_a_change_are_restarted() {
    let before = committer("c", json!({}), "1");
    for (spec, password_version, expected) in [
        (json!({"p256Implementation": "Library"}), "1", vec!["c-verifier"]),
        (json!({"release": "Waves"}), "1", vec!["c-coordinator"]),
        (json!({"verifier": {"replicas": 3}, "vc": {"autoscaling": {}}}), "1", vec![]),
        (
            json!({"service": {"type": "NodePort"}, "networkPolicy": {"enabled": false}}),
            "1",
            vec![],
        ),
        (json!({}), "2", vec!["c-postgres", "c-vc"]),
    ] {
        assert_eq!(restarted(&before, &committer("c", spec, password_version)), expected);
    }
    let before = chain("c", json!({}));
    let quiet = json!({"replicas": 5, "lockdown": true, "storage": {"size": "20Gi"}});
    assert_eq!(restarted(&before, &chain("c", quiet)), [""; 0]);
    for spec in [json!({"batching": {"blockSize": 7}}), json!({"p256Implementation": "Library"})] {
        assert_eq!(restarted(&before, &chain("c", spec)), ["c-ordering"]);
    }
}

#[test]
fn the_budget_keeps_a_quorum_and_never_blocks_a_lone_pod() {
    for (replicas, quorum) in [(1, None), (3, Some(2)), (5, Some(3))] {
        let manifests = chain("c", json!({ "replicas": replicas }));
        let budget = find(&manifests, Kind::PodDisruptionBudget);
        assert_eq!(budget.map(|budget| budget["spec"]["minAvailable"].as_u64().unwrap()), quorum);
    }
}

#[test]
fn names_fit_and_no_two_resources_can_want_the_same() {
    let longest = "n".repeat(NAME_LENGTH_MAX);
    let pools = json!({"vc": {"autoscaling": {}}, "query": {"replicas": 2}});
    let webhooks = [webhook(json!({"name": longest})), webhook(json!({}))];
    let spec = json!({"replicas": 3, "webhooks": webhooks});
    let all = [chain(&longest, spec), committer(&longest, pools, "1")].concat();
    for (index, one) in all.iter().enumerate() {
        assert!(one.name.len() <= 52, "{}", one.name);
        for (_, other) in
            all.iter().enumerate().filter(|(at, other)| *at != index && other.kind == one.kind)
        {
            assert!(
                !other.name.ends_with(&one.name[NAME_LENGTH_MAX..]),
                "{}, {}",
                one.name,
                other.name
            );
        }
    }
}

#[test]
fn pod_metadata_reaches_neither_selectors_nor_claims() {
    let labels = json!({"team": "erp", "selvage.dev/subchain": "other"});
    let changed = chain("c", json!({"pod": {"labels": labels, "annotations": {"a": "b"}}}));
    let plain = chain("c", json!({}));
    let [changed, plain] =
        [&changed, &plain].map(|all| &find(all, Kind::StatefulSet).unwrap()["spec"]);
    assert_eq!(changed["volumeClaimTemplates"], plain["volumeClaimTemplates"]);
    assert_eq!(changed["selector"], plain["selector"]);
    let labels = &changed["template"]["metadata"]["labels"];
    assert_eq!((&labels["team"], &labels["selvage.dev/subchain"]), (&json!("erp"), &json!("c")));
}

#[test]
fn pods_name_no_user_where_the_platform_assigns_one() {
    let (spec, owner) = (SubChainSpec::default(), &owner(Kind::SubChain, "c"));
    let operator = &Settings::parse_from(["", "--platform-user-ids"]);
    let builder = Builder { owner, spec: &spec.common, operator };
    let [_, deployment] =
        builder.singleton(&builder.service_pod("vc", &spec.resources, &[], String::new()));
    let context = &deployment.body["spec"]["template"]["spec"]["securityContext"];
    assert_eq!(context["runAsNonRoot"], true);
    assert!(["runAsUser", "runAsGroup", "fsGroup"].iter().all(|id| context.get(id).is_none()));
}
