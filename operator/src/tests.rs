//! Tests of the manifests that the operator builds from specs.

use std::{collections::BTreeSet, env, fs, path::Path};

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

use crate::{
    api::{CommitterSpec, NAME_LENGTH_MAX, SubChainSpec},
    committer::{
        self,
        database::{Credential, Credentials},
        source,
    },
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
    let spec: SubChainSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::SubChain, name), &Settings::parse_from(["", "--namespace=selvage"]));
    let resolved = subchain::build::Resolved {
        identity: owner.child("identity"),
        identity_version: "1".into(),
        api_keys: SecretKey::new(owner.child("api-keys"), "keys.json"),
        zk_key_version: String::new(),
        pods: spec.replicas,
        surroundings: subchain::build::Surroundings {
            claim_uids: [(owner.child("ordering-0"), "the-claims-uid".into())].into(),
            committers: 1,
        },
        webhooks: spec.webhooks.iter().map(|it| (it.name.clone(), Ok("1".into()))).collect(),
    };
    subchain::build::manifests(Builder { owner, spec: &spec.common, operator }, &spec, &resolved)
        .unwrap()
}

fn committer(name: &str, mut spec: Value, password_version: &str) -> Vec<Manifest> {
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
    let resolved = committer::build::Resolved {
        source: match &spec.source.orderer {
            Some(orderer) => source::of_orderer(orderer, "1".into()).unwrap(),
            None => source::of_chain(builder, name, &SubChainSpec::default(), "1".into()),
        },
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
    let children = |resource: &Value| {
        let (name, spec) =
            (resource["metadata"]["name"].as_str().unwrap(), resource["spec"].clone());
        if resource["kind"] == "SubChain" { chain(name, spec) } else { committer(name, spec, "1") }
    };
    resources.iter().flat_map(children).collect()
}

/// Returns the CronJob of a backup, and the Job of a restore in which the second pod's volume has
/// survived.
fn jobs() -> Vec<Manifest> {
    let claims = json!([{"name": "backups"}, {"name": "data-c-ordering-1"}]);
    let spec = json!({"backup": {"claimRef": claims[0]}, "restore": {"claimRefs": claims}});
    let mut manifests = chain("c", spec.clone());
    manifests.retain(|manifest| manifest.kind == Kind::CronJob);
    let spec: SubChainSpec = serde_json::from_value(spec).unwrap();
    let (owner, operator) =
        (&owner(Kind::SubChain, "c"), &Settings::parse_from(["", "--namespace=selvage"]));
    let (builder, own) =
        (Builder { owner, spec: &spec.common, operator }, ["data-c-ordering-1".into()]);
    let restore = spec.restore.as_ref().unwrap();
    manifests.push(subchain::restore::job(builder, &spec, restore, "c-identity", &own));
    manifests
}

#[test]
fn a_backup_gets_no_key_of_the_chain_and_a_restore_writes_only_the_chains_own_claims() {
    let jobs = jobs();
    let backup = &jobs[0].body["spec"]["jobTemplate"]["spec"]["template"]["spec"]["volumes"];
    let genesis =
        json!({"name": "c-identity", "items": [{"key": "genesis.block", "path": "genesis.block"}]});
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

#[test]
fn every_field_is_one_that_kubernetes_has() {
    fn reread<T: Serialize + DeserializeOwned>(body: &Value) -> Value {
        json!(T::deserialize(body).unwrap())
    }
    for Manifest { kind, body, .. } in
        ["minimal", "production", "external-orderer", "linked", "webhooks"]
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

#[test]
fn only_pods_that_read_a_change_are_restarted() {
    let before = committer("c", json!({}), "1");
    for (spec, password_version, expected) in [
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
    assert_eq!(
        restarted(&before, &chain("c", json!({"batching": {"blockSize": 7}}))),
        ["c-ordering"]
    );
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
fn no_network_rule_is_open_to_everybody() {
    let policies = example("minimal").into_iter().filter(|m| m.kind == Kind::NetworkPolicy);
    let rules: Vec<_> =
        policies.flat_map(|m| m.body["spec"]["ingress"].as_array().cloned().unwrap()).collect();
    assert_eq!(rules.len(), 9);
    assert!(rules.iter().all(|rule| rule["from"][0].is_object() && rule["ports"][0].is_object()));
}

#[test]
fn a_rule_reaches_its_pods_as_the_text_that_it_was() {
    let text = "a: \"b\"\n- $(HOME) {{x}} \\ # é";
    let manifests =
        chain("c", json!({"certification": {"rules": [{"expression": text, "message": text}]}}));
    let file = manifests.iter().find_map(|it| it.body["data"]["config.yaml"].as_str()).unwrap();
    let rule =
        &serde_saphyr::from_str::<selvage_config::Ordering>(file).unwrap().certification.rules[0];
    assert_eq!([&rule.expression, &rule.message], [text; 2]);
}

#[test]
fn a_rule_or_key_that_would_stop_a_pod_is_named_by_its_field() {
    let check = |spec| subchain::build::check_certification(&serde_json::from_value(spec).unwrap());
    let rule = |expression| json!({"rules": [{"expression": expression, "message": "no"}]});
    assert_eq!(check(rule("event.details.weight > 0")), Ok(()));
    for (spec, field) in [
        (rule("event.details.weight >"), "spec.certification.rules[0]"),
        (rule("evnt.details.weight > 0"), "spec.certification.rules[0]"),
        (json!({"trustedSigners": ["00".repeat(40)]}), "spec.certification.trustedSigners[0]"),
    ] {
        let message = check(spec).unwrap_err().message;
        assert!(message.starts_with(field), "{message}");
    }
}

#[test]
fn telemetry_reaches_every_service_beside_its_own_variables() {
    let telemetry = json!({
        "endpoint": "https://collector:4317",
        "headersSecretRef": {"name": "otlp"},
        "caSecretRef": {"name": "otlp"},
    });
    let (plain, traced) =
        (committer("a", json!({}), "1"), committer("a", json!({"telemetry": telemetry}), "1"));
    assert_eq!(
        restarted(&plain, &traced),
        ["a-coordinator", "a-history", "a-query", "a-sidecar", "a-vc", "a-verifier"]
    );

    let vc = traced.iter().find(|it| it.kind == Kind::Deployment && it.name == "a-vc").unwrap();
    let container = &vc.body["spec"]["template"]["spec"]["containers"][0];
    let variables = container["env"].as_array().unwrap();
    let variable = |name: &str| variables.iter().find(|it| it["name"] == name).unwrap();
    assert_eq!(variable("OTEL_TRACES_SAMPLER_ARG")["value"], "0.01");
    assert_eq!(
        variable("OTEL_EXPORTER_OTLP_HEADERS")["valueFrom"]["secretKeyRef"]["key"],
        "headers"
    );
    assert_eq!(variable("OTEL_EXPORTER_OTLP_CERTIFICATE")["value"], "/etc/selvage/otlp/ca.crt");
    assert!(container["volumeMounts"].to_string().contains("/etc/selvage/otlp"));
    assert_eq!(variables.last().unwrap()["valueFrom"]["secretKeyRef"]["name"], "a-postgres");
}

#[test]
fn a_linked_chain_gets_no_key_of_its_peer_and_waits_for_no_other_chain() {
    let manifests = chain("c", json!({"anchor": {"name": "main"}, "peers": [{"name": "d"}]}));
    let file = manifests.iter().find_map(|it| it.body["data"]["config.yaml"].as_str()).unwrap();
    let settings: selvage_config::Ordering = serde_json::from_str(file).unwrap();
    assert_eq!(settings.anchor.url.unwrap(), "https://main-ordering.ledger.svc:2661");
    assert_eq!(
        settings.cross_chain.peers[0].endpoints[0].to_string(),
        "d-ordering.ledger.svc:7050"
    );

    let pod = &find(&manifests, Kind::StatefulSet).unwrap()["spec"]["template"]["spec"];
    let links = pod["volumes"].as_array().unwrap().iter().find(|it| it["name"] == "links").unwrap();
    let optional = |name, key, path| json!({"secret": {"name": name, "items": [{"key": key, "path": path}], "optional": true}});
    assert_eq!(
        links["projected"]["sources"],
        json!([
            optional("main-api-keys", "anchor-key", "key"),
            optional("d-identity", "orderer.crt", "peer-d.crt")
        ])
    );
}

/// Returns the parsed config file of the workload with that name.
fn settings(manifests: &[Manifest], name: &str) -> Value {
    let map = manifests.iter().find(|it| it.kind == Kind::ConfigMap && it.name == name).unwrap();
    serde_json::from_str(map.body["data"]["config.yaml"].as_str().unwrap()).unwrap()
}

#[test]
fn each_listener_names_its_callers_and_each_role_mounts_only_its_own_secrets() {
    let all =
        [chain("c", json!({"peers": [{"name": "d"}]})), committer("c", json!({}), "1")].concat();
    for (role, callers) in [
        ("ordering", "c-ordering c-outcomes d-ordering c-ordering-client"),
        ("sidecar", "c-ordering-client c-committer-mtls c-ordering c-history c-committer-client"),
        ("query", "c-ordering-client c-committer-client"),
        ("history", "c-ordering"),
        ("coordinator", "c-sidecar"),
        ("verifier", "c-coordinator"),
        ("vc", "c-coordinator"),
    ] {
        let name = format!("c-{role}");
        let server: selvage_config::Server =
            serde_json::from_value(settings(&all, &name)["server"].take()).unwrap();
        assert_eq!(server.clients.names.join(" ").replace(".ledger.svc", ""), callers);

        let mut objects = all.iter().filter(|it| it.name == name);
        let pod = objects.find_map(|it| it.body["spec"].get("template")).unwrap().to_string();
        assert_eq!(pod.matches("-mtls").count(), pod.matches(&format!("{name}-mtls")).count());
        assert_eq!(pod.contains(r#""c-postgres""#), role == "vc");
    }
}

#[test]
fn rest_is_plain_only_on_request_or_under_a_mesh() {
    for (spec, is_tls) in [
        (json!({}), true),
        (json!({"rest": {"plainHTTP": true}}), false),
        (json!({"tls": {"mode": "Disabled"}}), false),
        (json!({"tls": {"mode": "Disabled"}, "rest": {"tlsSecretRef": {"name": "t"}}}), true),
    ] {
        let all = [chain("c", spec.clone()), committer("c", spec.clone(), "1")].concat();
        for name in ["c-ordering", "c-query"] {
            let rest = settings(&all, name)["rest"].take();
            assert_eq!(rest["tls"]["mode"] == "tls", is_tls, "{spec}");
            assert_eq!(rest["clients"]["plain-from-loopback"] == true, is_tls, "{spec}");
        }
    }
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

#[test]
fn the_otlp_protocol_is_set_only_if_it_is_not_the_default() {
    let variable = |protocol: Option<&str>| {
        let mut telemetry = json!({"endpoint": "http://collector:4318"});
        protocol.inspect(|protocol| telemetry["protocol"] = json!(protocol));
        let manifests = chain("c", json!({ "telemetry": telemetry }));
        let pod = &find(&manifests, Kind::StatefulSet).unwrap()["spec"]["template"]["spec"];
        let mut variables = pod["containers"][0]["env"].as_array().unwrap().iter();
        variables
            .find(|it| it["name"] == "OTEL_EXPORTER_OTLP_PROTOCOL")
            .map(|it| it["value"].clone())
    };
    assert_eq!(variable(Some("http/protobuf")), Some(json!("http/protobuf")));
    assert_eq!([variable(Some("grpc")), variable(None)], [None, None]);
}

/// Returns whether `policies` let the pod with the labels `caller` in `namespace` connect to `port`
/// of the pod with the labels `target` in the namespace `ledger`, by the rules of Kubernetes.
fn admits(
    policies: &[&Value],
    (namespace, caller): (&str, &Value),
    target: &Value,
    port: &Value,
) -> bool {
    let selects = |selector: &Value, labels: &Value| {
        assert!(selector["matchExpressions"].is_null(), "this model knows only matchLabels");
        let mut required = selector["matchLabels"].as_object().into_iter().flatten();
        required.all(|(key, value)| labels[key] == *value)
    };
    let is_caller = |peer: &Value| {
        let in_namespace = match peer.get("namespaceSelector") {
            Some(selector) => selects(selector, &json!({"kubernetes.io/metadata.name": namespace})),
            None => namespace == "ledger",
        };
        in_namespace && selects(&peer["podSelector"], caller)
    };
    // A missing or empty list in a rule matches everything.
    let any = |list: &Value, test: &dyn Fn(&Value) -> bool| {
        list.as_array().is_none_or(|list| list.is_empty() || list.iter().any(test))
    };
    let applicable = policies.iter().filter(|policy| selects(&policy["podSelector"], target));
    let mut rules = applicable.clone().flat_map(|policy| policy["ingress"].as_array().unwrap());
    applicable.count() == 0
        || rules.any(|rule| {
            any(&rule["from"], &is_caller) && any(&rule["ports"], &|it| it["port"] == *port)
        })
}

#[test]
fn network_policies_open_each_port_of_each_pod_to_its_callers_only() {
    let from = |namespace| json!([{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace}}}]);
    let spec = json!({"networkPolicy": {"allowFrom": {"clients": from("ingress"), "metrics": from("monitoring")}}});
    let mut hooked = spec.clone();
    hooked["webhooks"] = json!([webhook(json!({}))]);
    let all =
        [chain("c", hooked), committer("c", spec, "1"), committer("d", json!({}), "1")].concat();
    let policies = all.iter().filter(|it| it.kind == Kind::NetworkPolicy);
    let policies: Vec<_> = policies.map(|it| &it.body["spec"]).collect();
    let pods = all.iter().filter_map(|it| Some((&*it.name, it.body["spec"].get("template")?)));

    let (unlabelled, operator) = (json!({}), json!({"app.kubernetes.io/name": "selvage-operator"}));
    let mut callers: Vec<_> =
        pods.clone().map(|(name, pod)| (name, "ledger", &pod["metadata"]["labels"])).collect();
    callers.push(("application", "ledger", &unlabelled));
    let neighbours = callers.iter().map(|(name, ..)| *name).collect::<Vec<_>>().join(" ");
    callers.extend([
        ("operator", "selvage", &operator),
        ("ingress", "ingress", &unlabelled),
        ("prometheus", "monitoring", &unlabelled),
        ("beside-the-operator", "selvage", &unlabelled),
        ("false-operator", "elsewhere", &operator),
    ]);

    let mut checked = 0;
    for (name, pod) in pods.filter(|(name, _)| name.starts_with("c-")) {
        for port in pod["spec"]["containers"][0]["ports"].as_array().unwrap() {
            let expected = match name {
                _ if name.starts_with("c-hook-") => "operator prometheus",
                _ if port["name"] == "metrics" => "prometheus",
                _ if port["name"] == "subchain" => "c-ordering",
                "c-postgres" => "c-vc c-query c-history",
                "c-vc" | "c-verifier" => "c-coordinator",
                "c-coordinator" => "c-sidecar",
                _ => &format!("{neighbours} operator ingress"),
            };
            let admitted = callers.iter().filter(|(_, namespace, labels)| {
                admits(
                    &policies,
                    (namespace, labels),
                    &pod["metadata"]["labels"],
                    &port["containerPort"],
                )
            });
            let admitted: Vec<_> = admitted.map(|(name, ..)| *name).collect();
            assert_eq!(admitted.join(" "), expected, "{name} {port}");
            checked += 1;
        }
    }
    assert_eq!(checked, 19);
}

/// Returns the spec of a webhook, with `fields` added.
fn webhook(mut fields: Value) -> Value {
    let required = json!({"name": "erp", "url": "https://erp/hook", "secretRef": {"name": "erp"}});
    for (name, value) in required.as_object().unwrap() {
        fields.as_object_mut().unwrap().entry(name).or_insert(value.clone());
    }
    fields
}

/// The snapshot shows what a forwarder gets: a key that is not the administrator's, no certificate,
/// no Kubernetes token and no egress rule.
#[test]
fn the_examples_forwarders_are_as_reviewed() {
    let mut manifests = example("webhooks");
    manifests.retain(|manifest| manifest.name.contains("-hook-"));
    assert_eq!(manifests.len(), 4);
    assert_as_reviewed(manifests, "webhooks.yaml");
}

#[test]
fn a_webhook_restarts_no_pod_but_its_own() {
    let hooked = |second| chain("c", json!({"webhooks": [webhook(json!({})), webhook(second)]}));
    let before = hooked(json!({"name": "crm"}));
    let added = restarted(&chain("c", json!({})), &before);
    assert!(added.len() == 2 && added.iter().all(|name| name.starts_with("c-hook-")), "{added:?}");
    assert_eq!(restarted(&before, &hooked(json!({"name": "crm", "cursor": "now"}))).len(), 1);
}

#[test]
fn a_webhooks_text_is_neither_a_variable_nor_a_flag() {
    let fields = json!({"url": "https://erp/$(SELVAGE_API_KEY)", "entityIds": ["--url=$$(A)"]});
    let manifests = chain("c", json!({"webhooks": [webhook(fields)]}));
    let pod = &manifests.last().unwrap().body["spec"]["template"]["spec"];
    let arguments = pod["containers"][0]["args"].as_array().unwrap();
    for expected in ["--to=https://erp/$$(SELVAGE_API_KEY)", "--entity-id=--url=$$$$(A)"] {
        assert!(arguments.contains(&json!(expected)), "{arguments:?}");
    }
}

/// Returns the workloads whose pods the Service `name` selects and which have its target port.
fn behind(manifests: &[Manifest], name: &str) -> Vec<String> {
    let service = manifests.iter().find(|it| it.kind == Kind::Service && it.name == name).unwrap();
    let (selector, port) = (&service.body["spec"]["selector"], &service.body["spec"]["ports"][0]);
    let is_behind = |manifest: &&Manifest| {
        let pod = &manifest.body["spec"]["template"];
        let mut required = selector.as_object().unwrap().iter();
        let mut ports = pod["spec"]["containers"][0]["ports"].as_array().into_iter().flatten();
        required.all(|(key, value)| pod["metadata"]["labels"][key] == *value)
            && ports.any(|it| it["name"] == port["targetPort"])
    };
    manifests.iter().filter(is_behind).map(|manifest| manifest.name.clone()).collect()
}

#[test]
fn a_chain_is_served_only_by_pods_whose_image_can_do_that() {
    let orderer = json!({"configBlockSecretRef": {"name": "b"}, "mspID": "Org1", "mspSecretRef": {"name": "m"}});
    for (spec, has_state, has_history) in [
        (json!({}), true, true),
        (json!({"history": {"enabled": false}}), true, false),
        (json!({"version": "0.10.0"}), true, true),
        (json!({"image": "mirror:5000/selvage:v0.1.1-debug@sha256:00"}), true, true),
        (json!({"image": "mirror:5000/selvage:0.1.0"}), false, false),
        (json!({"version": "stable"}), false, false),
        (json!({"image": "selvage@sha256:00"}), false, false),
        (json!({"image": "selvage@sha256:00", "history": {"enabled": true}}), true, true),
        (json!({"source": {"orderer": orderer}, "history": {"enabled": true}}), false, false),
    ] {
        let all = [chain("c", json!({})), committer("c", spec.clone(), "1")].concat();
        let expected = |has: bool, name| Vec::from_iter(has.then_some(name));
        assert_eq!(behind(&all, "c-state-reads"), expected(has_state, "c-query"), "{spec}");
        assert_eq!(behind(&all, "c-searches"), expected(has_history, "c-history"), "{spec}");
        let follows = spec["source"].is_null();
        assert_eq!(behind(&all, "c-outcomes"), expected(follows, "c-sidecar"), "{spec}");
        assert_eq!(all.iter().any(|it| it.name == "c-history"), has_history, "{spec}");
        assert_eq!(settings(&all, "c-query")["subchain"].is_object(), has_state, "{spec}");
    }
}

#[test]
fn the_listeners_without_api_keys_admit_no_application_and_no_added_ca() {
    let all = committer("c", json!({"tls": {"additionalCASecretRef": {"name": "more"}}}), "1");
    for (name, listener) in [("c-query", "subchain"), ("c-history", "server")] {
        let clients = settings(&all, name)[listener]["clients"].take();
        let names = vec!["c-ordering.ledger.svc".into()];
        let expected = selvage_config::Clients { names, ..Default::default() };
        assert_eq!(serde_json::from_value::<selvage_config::Clients>(clients).unwrap(), expected);
    }
}
