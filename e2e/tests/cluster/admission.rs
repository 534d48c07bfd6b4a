//! Tests the specs that the API server refuses by the CRDs alone, without the operator.

use serde_json::{Value, json};

use crate::harness::{Namespace, committer, subchain};

#[tokio::test]
async fn a_bad_spec_is_refused_with_its_fix() {
    let here = Namespace::without_pods("admission").await;
    let chain = |spec| subchain("a", spec);
    let orderer = json!({"configBlockSecretRef": {"name": "b"}, "mspID": "Org1", "mspSecretRef": {"name": "m"}});
    let hook = |url| json!([{"name": "erp", "url": url, "secretRef": {"name": "s"}}]);
    let archive = |field: &str, value: &str| {
        let mut archive = json!({"url": "s3://ledgers", "secretRef": {"name": "s"}});
        archive[field] = json!(value);
        chain(json!({ "archive": archive }))
    };
    let own_keys = json!({"apiKeysSecretRef": {"name": "k"}});
    let issuer = |mut issuer: Value| {
        issuer["url"] = json!("https://login");
        issuer["grants"] = json!([{"claims": {"sub": ["a"]}, "permissions": ["read"]}]);
        chain(json!({"access": {"issuers": [issuer]}}))
    };
    for (resource, fix) in [
        (
            chain(json!({"webhooks": [{"name": "erp", "secretRef": {"name": "s"}}]})),
            "exactly one of url and urlSecretRef",
        ),
        (chain(json!({"webhooks": hook("https://a:b@erp/")})), "name that in urlSecretRef"),
        (chain(json!({"webhooks": hook("https://erp/?key=a")})), "name that in urlSecretRef"),
        (chain(json!({"webhooks": hook("https://erp/"), "rest": own_keys})), "the scope read"),
        (chain(json!({"witnessThreshold": 1})), "lower it to the number of witnesses"),
        (chain(json!({"witnesses": [{"url": "w", "key": "k"}]})), "give an http or https URL"),
        (
            chain(json!({"witnesses": [{"url": "https://w", "key": "PRIVATE+KEY+w"}]})),
            "this is a private key",
        ),
        (chain(json!({"witnessInterval": "2m"})), "from 100ms to 60s"),
        (chain(json!({"rotation": {"orderer": 0}})), "greater than or equal to 1"),
        (
            chain(json!({"organisations": [{"name": "A B", "secretRef": {"name": "a"}}]})),
            "use letters, digits",
        ),
        (
            chain(
                json!({"access": {"serviceAccounts": [{"name": "a", "permissions": ["write"]}]}}),
            ),
            "supported values",
        ),
        (issuer(json!({"name": "corp"})), "set audiences"),
        (issuer(json!({"name": "kubernetes", "audiences": ["a"]})), "choose another"),
        (chain(json!({"console": {"jaegerURL": "jaeger:16686"}})), "give an http or https URL"),
        (archive("url", "file:///archive"), "give s3://bucket/prefix"),
        (archive("url", "s3://ledgers/$(AWS_SECRET_ACCESS_KEY)"), "give s3://bucket/prefix"),
        (archive("endpoint", "https://a:b@s3"), "without a password"),
        (archive("keepBytes", "5GB"), "such as 5Gi"),
        (archive("keepBytes", "10Gi"), "lower keepBytes, or raise storage.size"),
        (archive("interval", "2h"), "from 100ms to 1h"),
        (chain(json!({"restore": {"fromArchive": true}})), "set spec.archive"),
        (committer("a", json!({"sidecar": {"keepBytes": "all"}})), "give All"),
        (chain(json!({"replicas": 2})), "set replicas to 1, 3, 5, 7 or 9"),
        (chain(json!({"storage": {"size": "10GB"}})), "such as 10Gi"),
        (chain(json!({"batching": {"batchTimeout": "5"}})), "with its unit"),
        (chain(json!({"batching": {"batchTimeout": "99ms"}})), "from 100ms to 60s"),
        (chain(json!({"batching": {"batchTimeout": "1m1s"}})), "from 100ms to 60s"),
        (chain(json!({"batching": {"blockSize": 10_001}})), "raise queueCapacity"),
        (chain(json!({"electionTimeout": "499ms"})), "from 500ms to 60s"),
        (chain(json!({"image": "a:1", "version": "1"})), "only one of image and version"),
        (
            chain(json!({"tls": {"mode": "Disabled", "secretRef": {"name": "t"}}})),
            "set mode: Mutual",
        ),
        (
            chain(json!({"rest": {"plainHTTP": true, "tlsSecretRef": {"name": "t"}}})),
            "only one of plainHTTP and tlsSecretRef",
        ),
        (
            committer("a", json!({"database": {"querySecretRef": {"name": "q"}}})),
            "set secretRef too",
        ),
        (subchain(&"n".repeat(41), json!({})), "40 characters or fewer"),
        (subchain(&"n".repeat(63), json!({})), "40 characters or fewer"),
        (subchain("a.b", json!({})), "use no dots"),
        (subchain("1a", json!({})), "start the name with a letter"),
        (committer("a", json!({"source": {}})), "exactly one of"),
        (
            committer("a", json!({"source": {"subChainRef": {"name": "a"}, "orderer": orderer}})),
            "exactly one of",
        ),
        (committer("a", json!({"vc": {"replicas": 0}})), "between 1 and 1000"),
        (committer("a", json!({"vc": {"autoscaling": {"minReplicas": 9}}})), "raise maxReplicas"),
        (committer("a", json!({"database": {"caSecretRef": {"name": "c"}}})), "set secretRef too"),
    ] {
        let refusal = here.try_apply(resource).await.expect_err(fix);
        assert!(refusal.contains(fix), "{refusal}");
    }

    here.apply(chain(json!({"batching": {"batchTimeout": "100ms", "blockSize": 10_000}}))).await;
    here.apply(committer("a", json!({}))).await;
    for (plural, spec, fix) in [
        ("subchains", json!({"storage": {"size": "9Gi"}}), "from 10Gi to 9Gi; set 10Gi or more"),
        ("subchains", json!({"storage": {"storageClassName": "fast"}}), "keep storageClassName"),
        ("subchains", json!({"tls": {"mode": "Disabled"}}), "apply it again"),
        ("committers", json!({"sidecar": {"storage": {"size": "10G"}}}), "set 10Gi or more"),
        ("committers", json!({"source": {"subChainRef": {"name": "b"}}}), "make a new Committer"),
    ] {
        let refusal = here.try_patch(plural, "a", json!({ "spec": spec })).await.expect_err(fix);
        assert!(refusal.contains(fix), "{refusal}");
    }
    let refusal = here.try_kubectl("scale subchain a --replicas 4", &[]).await.unwrap_err();
    assert!(refusal.contains("1, 3, 5, 7 or 9"), "{refusal}");
}

#[tokio::test]
async fn the_examples_are_admitted_as_they_are() {
    let here = Namespace::new("examples").await;
    let files = ["production", "external-orderer", "ingress", "webhooks", "archive"]
        .map(|name| format!("examples/kubernetes/{name}.yaml"));
    let output =
        here.kubectl(&format!("apply --dry-run=server --filename {}", files.join(","))).await;
    assert_eq!(output.matches("created (server dry run)").count(), 8, "{output}");
}
