//! Tests that the contents of Secrets appear nowhere else, even when they are invalid. The test
//! makes the operator log at `debug`, so it must run alone.

use base64::{Engine, engine::general_purpose::STANDARD};
use selvage_identity::{Authority, ChainIdentity, Validity};
use serde_json::{Value, json};

use crate::harness::{
    Ledger, Namespace, committer, helm_upgrade, holds, name, run, subchain, until,
};

/// A string that every password and API key of this test contains, so that a leak can be found.
const MARK: &str = "c0rrecth0rse";

#[tokio::test]
async fn no_password_or_key_reaches_a_status_an_event_a_manifest_or_a_log() {
    helm_upgrade("charts/selvage", &["logging.level=debug"]).await;
    let (here, bare) = (Namespace::new("secrecy").await, Namespace::without_pods("quoted").await);
    let debug = json!({"level": "Debug"});
    here.put_secret("good-postgres", [("password", format!("it's \\\n{MARK} é\n"))]).await;
    here.apply(subchain("good", json!({ "logging": debug }))).await;
    here.apply(committer("good", json!({ "logging": debug }))).await;

    let mut shown = String::new();
    tokio::join!(unusable_keys(&here), unusable_urls(&here, &mut shown), refusals(&bare));
    Ledger::of(&here, "good").await.send("served", "committed").await;
    let stranger = Ledger::with_key(&here, "good", &MARK.repeat(3));
    stranger.expect(401, "ordering", &stranger.route("stats"), &Value::Null).await;

    here.step("search");
    for namespace in [&here, &bare, &Namespace::system().await] {
        shown += &all_but_secrets(namespace).await;
    }
    // Make sure that the searched text includes an Event, a pod's log and the operator's log.
    for expected in ["SecretGenerated", "ready to accept connections", "leading as"] {
        assert!(shown.contains(expected), "{expected}");
    }
    let secrets = [secrets(&here).await, secrets(&bare).await, vec![MARK.into()]].concat();
    assert!(secrets.len() > 40, "{}", secrets.len());
    for secret in secrets {
        assert_eq!(shown.lines().find(|line| line.contains(&secret)), None);
    }
    here.kubectl("delete selvage --all").await;
    helm_upgrade("charts/selvage", &[]).await;
}

/// Applies chains with malformed API keys, a swapped certificate and key, and a truncated key.
async fn unusable_keys(here: &Namespace) {
    here.put_secret("listed", [("keys.json", json!([MARK.repeat(3)]).to_string())]).await;
    put_swapped_pair(here, "swapped").await;
    let mut identity = ChainIdentity::generate("cut", "cut:7050", &[]).unwrap().to_files();
    identity.get_mut("orderer.key").unwrap().truncate(150);
    here.put_secret("cut", identity).await;
    let cases = [
        ("listed", json!({"rest": {"apiKeysSecretRef": {"name": "listed"}}}), "Crashing"),
        ("swapped", json!({"rest": {"tlsSecretRef": {"name": "swapped"}}}), "Crashing"),
        ("cut", json!({"identitySecretRef": {"name": "cut"}}), "InvalidIdentity"),
    ];
    for (name, spec, _) in &cases {
        here.apply(subchain(name, spec.clone())).await;
    }
    for (name, _, reason) in cases {
        here.reason("subchains", name, reason).await;
    }
}

async fn unusable_urls(here: &Namespace, shown: &mut String) {
    let source = json!({"subChainRef": {"name": "good"}});
    let database = json!({"secretRef": {"name": "url"}});
    here.apply(committer("bad", json!({"source": source, "database": database}))).await;
    for (url, complaint) in [
        (format!("mysql://selvage:{MARK}@good-postgres/postgres"), "is not a postgres:// URL"),
        (format!("postgres://selvage:{MARK}@good-postgres:port/postgres"), "`port`"),
        (format!("postgres://selvage:a@b?{MARK}=c@good-postgres/postgres"), "percent-encode"),
    ] {
        here.put_secret("url", [("uri", url)]).await;
        // While an older pod is also crashing, the resource's status may quote either pod.
        let said = until(complaint, async || {
            let pods = here.list("pods", "selvage.dev/committer=bad").await;
            let said = json!([here.get("committers", "bad").await?, pods]).to_string();
            holds(said.contains(complaint), "nothing says so").map(|()| said)
        });
        *shown += &said.await;
    }
    here.reason("committers", "bad", "Crashing").await;
}

/// Provokes two errors that could quote a Secret: a refusal by an admission policy, and an invalid
/// CA.
async fn refusals(bare: &Namespace) {
    let policy = |kind, spec| {
        let metadata = json!({"name": bare.name});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]});
    let namespace = json!({"matchLabels": {"kubernetes.io/metadata.name": bare.name}});
    let quoting = json!({
        "matchConstraints": {"resourceRules": [rule], "namespaceSelector": namespace},
        "validations": [{
            "expression": "object.metadata.name != 'a-api-keys'",
            "messageExpression": "'refused ' + string(object.data['key']) + '.'",
        }],
    });
    let binding = json!({"policyName": bare.name, "validationActions": ["Deny"]});
    let items = [
        policy("ValidatingAdmissionPolicy", quoting),
        policy("ValidatingAdmissionPolicyBinding", binding),
    ];
    let list = json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string();
    run("kubectl", &["apply", "--filename", "-"], list.as_bytes()).await.unwrap();
    until("the policy", async || {
        let trial = "create secret generic a-api-keys --from-literal key=x --dry-run=server";
        let answer = bare.try_kubectl(trial, &[]).await;
        holds(
            answer.as_ref().is_err_and(|why| why.contains("refused eA==.")),
            format!("{answer:?}"),
        )
    })
    .await;
    bare.apply(subchain("a", json!({}))).await;
    let message = bare.reason("subchains", "a", "RequestFailed").await;
    assert!(message.ends_with("refused …."), "{message}");

    put_swapped_pair(bare, "selvage-ca").await;
    bare.reason("subchains", "a", "InvalidAuthority").await;
    run("kubectl", &["delete", "--filename", "-"], list.as_bytes()).await.unwrap();
}

async fn put_swapped_pair(here: &Namespace, secret: &str) {
    let authority = Authority::new("swapped", Validity::unlimited());
    let pair = [("tls.crt", authority.key_pem()), ("tls.key", authority.certificate_pem().into())];
    here.put_secret(secret, pair).await;
}

/// Returns everything in a namespace that is visible to a user who may not read Secrets.
async fn all_but_secrets(here: &Namespace) -> String {
    let kinds = "selvage,events,configmaps,pods,deployments,statefulsets";
    let mut shown = here.kubectl(&format!("get {kinds} --output json")).await;
    for pod in here.list("pods", "").await {
        // A container that is between two runs, or has had none, has no log.
        for run in ["--previous=false", "--previous"] {
            shown += &here.try_kubectl("logs", &[name(&pod), run]).await.unwrap_or_default();
        }
    }
    shown
}

/// Returns the strings to search for: every password and API key, and a line of every private key.
/// Each is also included in base64, as its Secret stores it.
async fn secrets(here: &Namespace) -> Vec<String> {
    let mut found = Vec::new();
    for secret in here.list("secrets", "").await {
        for (key, value) in here.secret(name(&secret)).await {
            let needle = match key.as_str() {
                "key" | "anchor-key" | "keys.json" | "password" | "uri" => Some(value.as_str()),
                // In PKCS #8 the scalar starts in the first line of base64, and ends in the second.
                _ => value.lines().nth(1).filter(|_| value.contains("PRIVATE KEY")),
            };
            found.extend(needle.into_iter().flat_map(|it| [it.into(), STANDARD.encode(&value)]));
        }
    }
    found
}
