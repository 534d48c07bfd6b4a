//! Tests the example of a shared chain: ServiceAccounts, a member organisation and a witness.

use selvage_identity::{Organization, Role, Validity};
use serde_json::{Value, json};

use crate::harness::{Ledger, Namespace, committer, example, holds, until};

const NAME: &str = "orders";

#[tokio::test]
async fn workloads_members_and_witnesses_get_what_the_spec_grants() {
    let here = Namespace::new("sharing").await;
    let [mut chain, account, job] = example("shared").try_into().unwrap();
    // The provider and the witness are on the pod's own loopback, where nothing listens.
    let spec = &mut chain["spec"];
    spec["replicas"] = json!(1);
    spec["access"]["issuers"][0]["url"] = json!("https://127.0.0.1:9");
    spec["witnesses"][0]["url"] = json!("http://127.0.0.1:9");
    here.put_secret("console-client", [("secret", "only for a test")]).await;
    here.apply(account).await;
    here.apply(chain).await;
    let message = here.reason("subchains", NAME, "SecretNotFound").await;
    assert!(message.contains("spec.organisations[0].secretRef"), "{message}");

    let ledger = Ledger::of(&here, NAME).await;
    service_accounts(&here, &ledger, &job).await;
    member(&here, &ledger).await;
    witness(&here).await;
}

async fn service_accounts(here: &Namespace, ledger: &Ledger, example: &Value) {
    here.step("pods write with their tokens");
    let own = here.get("subchains", NAME).await.unwrap()["status"]["audience"].take();
    let other = json!("other-ordering.default.svc");
    let cases = [
        ("granted", "erp", &own, "ACME-1", None),
        ("no-grant", "default", &own, "ACME-2", Some("403")),
        ("other-audience", "erp", &other, "ACME-3", Some("401")),
        ("other-entity", "erp", &own, "RIVAL-1", Some("403")),
    ];
    for (name, account, audience, entity, _) in cases {
        let mut spec = example["spec"]["template"]["spec"].clone();
        (spec["serviceAccountName"], spec["restartPolicy"]) = (json!(account), json!("Never"));
        spec["containers"][0]["args"][2] = json!(entity);
        spec["volumes"][0]["projected"]["sources"][1]["serviceAccountToken"]["audience"] =
            audience.clone();
        here.apply(
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        )
        .await;
    }
    for (name, .., refusal) in cases {
        let has_ended =
            |pod: &Value| ["Succeeded", "Failed"].iter().any(|it| pod["status"]["phase"] == *it);
        let pod = here.until("pods", name, has_ended).await;
        let log = here.kubectl(&format!("logs {name}")).await;
        assert_eq!(pod["status"]["phase"] == "Succeeded", refusal.is_none(), "{name}: {log}");
        assert!(log.contains(refusal.unwrap_or_default()), "{name}: {log}");
    }
    let blocks =
        ledger.expect(200, "ordering", &ledger.route("blocks?limit=100"), &Value::Null).await;
    let (blocks, holder) =
        (blocks.to_string(), format!("oidc:kubernetes:system:serviceaccount:{}:erp", here.name));
    assert!(blocks.contains(&holder), "{blocks}");
    for (.., entity, refusal) in cases {
        assert_eq!(blocks.contains(entity), refusal.is_none(), "{entity}");
    }
}

async fn member(here: &Namespace, ledger: &Ledger) {
    here.step("a member runs its own Committer");
    let acme = Organization::new("Acme");
    let (ca, reader) = (acme.authority.certificate_pem(), acme.issue(Role::Client, "committer"));
    here.put_secret("acme", [("ca.crt", ca), ("tls-ca.crt", ca)]).await;
    let tls = acme.authority.issue_tls(&["acme"], Validity::unlimited()).unwrap();
    let files = [
        ("cert.pem", reader.certificate_pem().into()),
        ("key.pem", reader.key().to_pem()),
        ("tls.crt", tls.certificate_pem),
        ("tls.key", tls.key_pem),
    ];
    here.put_secret("member", files).await;
    let status = here.ready("subchains", NAME).await;
    assert_eq!(status["config"]["organisations"], json!([{"name": "Acme"}]));
    let orderer = json!({
        "configBlockSecretRef": {"name": "orders-public-keys", "key": "genesis.block"},
        "mspID": "Acme",
        "mspSecretRef": {"name": "member"},
        "clientCertificateSecretRef": {"name": "member"},
        "caSecretRef": {"name": "orders-ordering-client"},
    });
    here.apply(committer("acme", json!({"source": {"orderer": orderer}}))).await;
    let query = Ledger::with_key(here, "acme", &here.secret("acme-query-keys").await["key"]);
    query.expect(200, "query", "/api/state/namespaces/events/keys/ACME-1", &Value::Null).await;

    here.step("its certificate is revoked");
    let list = acme.authority.revoke(reader.certificate_pem(), &[], 1).unwrap();
    here.put_secret("acme", [("ca.crt", ca), ("tls-ca.crt", ca), ("ca.crl", &list)]).await;
    here.until("subchains", NAME, |it| it["status"]["config"]["sequence"] == 2).await;
    ledger.send("later", "ordered").await;
    until("the sidecar to be refused", async || {
        let log = here.kubectl("logs acme-sidecar-0").await;
        holds(log.to_uppercase().contains("FORBIDDEN"), log)
    })
    .await;
    query.expect(404, "query", "/api/state/namespaces/events/keys/later", &Value::Null).await;
    here.kubectl("delete committer acme").await;
    here.patch("subchains", NAME, json!({"spec": {"organisations": null}})).await;
    assert_eq!(here.ready("subchains", NAME).await["config"]["organisations"], Value::Null);
}

async fn witness(here: &Namespace) {
    here.step("a witness that is down keeps the old checkpoint key signing");
    let checkpoint_keys = |status: &Value| {
        let keys = status["config"]["keys"].as_array().unwrap();
        keys.iter().filter(|key| key["role"] == "checkpoint").count()
    };
    let has_failed =
        |it: &Value| it["status"]["witnessing"]["witnesses"][0]["lastError"].is_string();
    here.until("subchains", NAME, has_failed).await;
    here.patch("subchains", NAME, json!({"spec": {"rotation": {"checkpoint": 1}}})).await;
    let status = here.ready("subchains", NAME).await;
    let waiting = &status["pendingChanges"][0];
    assert_eq!((checkpoint_keys(&status), &waiting["reason"]), (2, &json!("AwaitingWitnesses")));
    assert!(waiting["message"].as_str().unwrap().contains("witness.example.com"), "{waiting}");

    here.patch("subchains", NAME, json!({"spec": {"rotation": {"waitForWitnesses": false}}})).await;
    assert_eq!(checkpoint_keys(&here.ready("subchains", NAME).await), 1);
}
