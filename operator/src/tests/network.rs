//! Tests who can reach each pod: its Services, listeners and NetworkPolicy.

use serde_json::{Value, json};

use super::{chain, committer, example, settings, webhook};
use crate::{kind::Kind, object::Manifest};

#[test]
fn no_network_rule_is_open_to_everybody() {
    let policies = example("minimal").into_iter().filter(|m| m.kind == Kind::NetworkPolicy);
    let rules: Vec<_> =
        policies.flat_map(|m| m.body["spec"]["ingress"].as_array().cloned().unwrap()).collect();
    assert_eq!(rules.len(), 9);
    assert!(rules.iter().all(|rule| rule["from"][0].is_object() && rule["ports"][0].is_object()));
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
        (json!({"version": "0.1.0"}), false, false),
        (json!({"image": "mirror:5000/selvage:0.2.0"}), true, true),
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
