//! Tests routine operations on a ledger under load: scaling, rollouts, lost pods and volumes, and a
//! CA rotation.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Load, Namespace, committer, condition, election_timeout, helm_upgrade, holds, name,
    subchain, until,
};

const NAME: &str = "busy";
const ORDERING: &str = "app.kubernetes.io/component=ordering";
const COMMITTER: &str = "selvage.dev/committer=busy";

struct Busy {
    here: Namespace,
    load: Load,
}

#[tokio::test]
async fn nothing_acknowledged_is_lost_and_state_equals_a_replay() {
    let here = Namespace::new("busy").await;
    let storage = json!({"size": "1Gi", "storageClassName": here.storage_class(true).await});
    let batching = json!({"batchTimeout": "500ms"});
    let spec =
        json!({"storage": storage, "batching": batching, "electionTimeout": election_timeout()});
    here.apply(subchain(NAME, spec)).await;
    here.apply(committer(NAME, json!({}))).await;
    here.ready("committers", NAME).await;
    let busy = Busy { load: Load::start(&Ledger::of(&here, NAME).await), here };
    busy.settles().await;

    busy.scale_the_chain().await;
    busy.scale_the_pools().await;
    busy.delete_each_kind_of_pod().await;
    busy.lose_a_volume().await;
    busy.roll_a_change().await;
    busy.revert_a_bad_image().await;
    busy.replace_the_authority_while_the_rest_goes_on().await;
    busy.here.audit(NAME, busy.load).await;
}

impl Busy {
    async fn settles(&self) {
        self.here.ready("subchains", NAME).await;
        self.here.ready("committers", NAME).await;
        self.load.advances().await;
    }

    async fn change_chain(&self, spec: Value) {
        self.here.patch("subchains", NAME, json!({ "spec": spec })).await;
    }

    /// Waits for `count` ready pods, none of which is in `old`. It looks at the pods themselves,
    /// because just after a deletion the resource's status may still describe the old ones.
    async fn replaced(&self, labels: &str, old: &BTreeSet<String>, count: usize) {
        until("new pods", async || {
            let (pods, objects) =
                (self.here.pods(labels).await, self.here.list("pods", labels).await);
            let is_ready = |pod: &&Value| pod["status"]["containerStatuses"][0]["ready"] == true;
            let all_ready =
                objects.len() == count && objects.iter().filter(is_ready).count() == count;
            holds(pods.len() == count && pods.is_disjoint(old) && all_ready, format!("{pods:?}"))
        })
        .await;
        self.settles().await;
    }

    async fn scale_the_chain(&self) {
        let committer = self.here.pods(COMMITTER).await;
        for replicas in [3, 5, 3] {
            self.here.step(&format!("scale the chain to {replicas}"));
            self.here.kubectl(&format!("scale subchain {NAME} --replicas {replicas}")).await;
            assert_eq!(self.here.ready("subchains", NAME).await["readyReplicas"], replicas);
            let budget = self.here.get("poddisruptionbudgets", "busy-ordering").await.unwrap();
            assert_eq!(budget["spec"]["minAvailable"], replicas / 2 + 1);
            self.load.advances().await;
        }
        assert_eq!(self.here.pods(COMMITTER).await, committer);
    }

    /// Deletes the original pod of each pool while the coordinator keeps running. Commits continue
    /// only if the coordinator has discovered the new pods.
    async fn scale_the_pools(&self) {
        self.here.step("scale the pools");
        let (pools, coordinator) = (
            "app.kubernetes.io/component+in+(vc,verifier)",
            "app.kubernetes.io/component=coordinator",
        );
        let first = self.here.list("pods", pools).await;
        let (old, before) = (self.here.pods(pools).await, self.here.pods(coordinator).await);
        let sizes = json!({"spec": {"verifier": {"replicas": 2}, "vc": {"replicas": 2}}});
        self.here.patch("committers", NAME, sizes).await;
        assert_eq!(self.here.ready("committers", NAME).await["ready"], "9/9");
        self.here
            .kubectl(&format!("delete pod --wait=false {} {}", name(&first[0]), name(&first[1])))
            .await;
        let sizes = json!({"spec": {"verifier": {"replicas": 1}, "vc": {"replicas": 1}}});
        self.here.patch("committers", NAME, sizes).await;
        self.replaced(pools, &old, 2).await;
        assert_eq!(self.here.pods(coordinator).await, before);
    }

    async fn delete_each_kind_of_pod(&self) {
        for components in ["coordinator,query", "sidecar,postgres"] {
            self.here.step(&format!("delete the pods of {components}"));
            let labels = format!("app.kubernetes.io/component in ({components})");
            let query = labels.replace(' ', "+");
            let old = self.here.pods(&query).await;
            self.here.try_kubectl("delete pod --wait=false --selector", &[&labels]).await.unwrap();
            self.replaced(&query, &old, 2).await;
        }
        self.here.step("delete the leader");
        let leader = self.here.ready("subchains", NAME).await["leader"].take();
        self.delete_ordering_pod(leader.as_str().unwrap(), "").await;
    }

    /// Pod 0 founded the chain, so it is the one that might found another.
    async fn lose_a_volume(&self) {
        self.here.step("delete pod 0 with its volume");
        let claim =
            async || self.here.get("persistentvolumeclaims", "data-busy-ordering-0").await.unwrap();
        let old = claim().await;
        self.delete_ordering_pod("busy-ordering-0", "pvc/data-busy-ordering-0").await;
        let uid = claim().await["metadata"]["uid"].take();
        assert_ne!(uid, old["metadata"]["uid"]);
        self.here
            .until("configmaps", "busy-claims", |it| it["data"]["busy-ordering-0"] == uid)
            .await;

        self.here.step("a claim without labels, as one from a snapshot is, gets them");
        self.here.kubectl("label pvc data-busy-ordering-0 app.kubernetes.io/managed-by-").await;
        let is_watched =
            |it: &Value| it["metadata"]["labels"]["app.kubernetes.io/managed-by"].is_string();
        self.here.until("persistentvolumeclaims", "data-busy-ordering-0", is_watched).await;
    }

    async fn delete_ordering_pod(&self, pod: &str, and: &str) {
        let labels = format!("statefulset.kubernetes.io/pod-name={pod}");
        let old = self.here.pods(&labels).await;
        self.here.kubectl(&format!("delete --wait=false {and} pod/{pod}")).await;
        self.replaced(&labels, &old, 1).await;
    }

    async fn roll_a_change(&self) {
        self.here.step("roll a change of settings");
        let (ordering, committer) =
            (self.here.pods(ORDERING).await, self.here.pods(COMMITTER).await);
        let rules =
            json!([{"expression": "event.entity_id != 'banned'", "message": "not that one"}]);
        self.change_chain(json!({"certification": {"rules": rules}})).await;
        self.here.ready("subchains", NAME).await;
        assert!(
            self.here.pods(ORDERING).await.is_disjoint(&ordering),
            "Ready came before the rollout's end"
        );
        assert_eq!(self.here.pods(COMMITTER).await, committer);

        let ledger = Ledger::of(&self.here, NAME).await;
        let event = json!({"event_id": "banned", "entity_id": "banned", "event_type": "moved"});
        until("a rejection", async || {
            let (_, answer) =
                ledger.call("ordering", &ledger.route("events?wait=ordered"), &event).await?;
            holds(answer.to_string().contains("not that one"), answer)
        })
        .await;
    }

    async fn revert_a_bad_image(&self) {
        self.here.step("set a bad image, and revert it");
        let before = self.here.pods(ORDERING).await;
        // No runtime can parse this name, so none asks a registry for it.
        self.change_chain(json!({"image": "NO-SUCH-IMAGE:"})).await;
        let message = self.here.reason("subchains", NAME, "ImageUnavailable").await;
        assert!(message.contains("pod busy-ordering-"), "{message}");
        self.load.advances().await;
        self.here
            .until("subchains", NAME, |chain| condition(chain, "Available")["status"] == "True")
            .await;
        self.change_chain(json!({"image": null})).await;
        self.settles().await;
        assert_eq!(self.here.pods(ORDERING).await.intersection(&before).count(), 2);
    }

    /// Rotates the CA. A rotation mostly waits, so other steps run meanwhile. They restart the
    /// operator, which also shows that the rotation survives that.
    async fn replace_the_authority_while_the_rest_goes_on(&self) {
        self.here.step("replace the CA");
        let pods = self.here.pods("").await;
        let (old, _files) = self.here.mount("busy-ordering-client").await;
        self.here.kubectl("delete secret selvage-ca").await;
        let authority = self.here.secret("selvage-ca").await.remove("tls.crt").unwrap();

        self.grow_the_volumes_and_restart_the_operator().await;
        self.here.step("helm upgrade");
        helm_upgrade("charts/selvage", &["podAnnotations.upgraded=yes"]).await;

        self.here.step("wait for the old CA to go");
        self.here
            .until("configmaps", "selvage-ca-bundle", |bundle| {
                bundle["data"]["ca.crt"] == authority
            })
            .await;
        until("the client's copy of the bundle", async || {
            holds(
                self.here.secret("busy-ordering-client").await["ca.crt"] == authority,
                "it has another",
            )
        })
        .await;
        let (new, _files) = self.here.mount("busy-ordering-client").await;
        let old = selvage_config::Tls { ca_cert_paths: new.ca_cert_paths.clone(), ..old };
        for (service, port) in [("busy-ordering", 7050), ("busy-sidecar", 4001)] {
            until("the new certificate", async || self.here.call_grpc(service, port, &new).await)
                .await;
            until("a refusal", async || {
                holds(self.here.call_grpc(service, port, &old).await.is_err(), "let in")
            })
            .await;
        }
        // Both ends of a new connection to the database must have their new certificates.
        let cut =
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE client_addr IS NOT NULL";
        self.here.sql("busy-postgres-0", cut).await.unwrap();
        self.settles().await;
        assert_eq!(self.here.pods("").await, pods);
    }

    async fn grow_the_volumes_and_restart_the_operator(&self) {
        self.here.step("grow the volumes, and restart the operator meanwhile");
        let grown =
            json!({"metadata": {"annotations": {"a": "b"}}, "spec": {"storage": {"size": "2Gi"}}});
        self.here.patch("subchains", NAME, grown).await;
        Namespace::system().await.kubectl("delete pod --all --wait=false").await;
        let is_grown = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"] == "2Gi";
        self.here
            .until("statefulsets", "busy-ordering", |set| {
                is_grown(&set["spec"]["volumeClaimTemplates"][0])
            })
            .await;
        for ordinal in 0..3 {
            self.here
                .until("persistentvolumeclaims", &format!("data-busy-ordering-{ordinal}"), is_grown)
                .await;
        }
        self.settles().await;
    }
}
