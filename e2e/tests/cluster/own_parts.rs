//! Tests ledgers with a database, an identity, certificates and API keys that the user supplies.

use selvage_identity::{Authority, ChainIdentity, Validity};
use serde_json::{Value, json};

use crate::harness::{
    Ledger, Namespace, committer, election_timeout, example, holds, pod, postgres_image, subchain,
    until,
};

/// A script that runs PostgreSQL with TLS, in place of CloudNativePG.
const DATABASE: &str = r#"
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
echo first >/tmp/password
initdb -D /tmp/data -U selvage -E UTF8 --no-locale --no-sync --pwfile /tmp/password
printf 'local all all trust\nhostssl all all all scram-sha-256\n' >/tmp/data/pg_hba.conf
echo "CREATE ROLE reader LOGIN PASSWORD 'first' IN ROLE pg_read_all_data" |
  postgres --single -D /tmp/data postgres
exec postgres -D /tmp/data -h '*' -k /tmp -l -c ssl_cert_file=/tls/tls.crt -c ssl_key_file=/tls/tls.key
"#;

#[tokio::test]
async fn the_production_example_follows_a_new_database_password() {
    let here = Namespace::new("production").await;
    for mut resource in example("production") {
        ask_for_less(&mut resource);
        if resource["kind"] == "SubChain" {
            resource["spec"]["electionTimeout"] = json!(election_timeout());
        }
        here.apply(resource).await;
    }
    let message = here.reason("committers", "logistics", "SecretNotFound").await;
    assert!(message.contains("spec.database.secretRef"), "{message}");

    let authority = Authority::new("database", Validity::unlimited());
    let host = format!("ledger-rw.{}", here.name);
    // The URLs end with a line break, as they do in a Secret created from a file.
    let put_urls = async |password: &str| {
        for (secret, user) in [("ledger-app", "selvage"), ("ledger-reader", "reader")] {
            let url = format!("postgresql://{user}:{password}@{host}:5432/postgres\r\n");
            here.put_secret(secret, [("uri", url)]).await;
        }
    };
    put_certificate(&here, "ledger-ca", &authority, &[&host]).await;
    start_database(&here).await;
    put_urls("first").await;
    here.until("deployments", "logistics-verifier", |pool| pool["spec"]["replicas"] == 2).await;
    here.until("committers", "logistics", |it| it["status"]["ready"] == "9/9").await;
    assert_eq!(here.ready("subchains", "logistics").await["ready"], "3/3");
    let ledger = Ledger::of(&here, "logistics").await;
    ledger.send("before", "committed").await;

    here.step("replace the password");
    let (readers, others) = (
        "app.kubernetes.io/component+in+(vc,query,history)",
        "app.kubernetes.io/component+notin+(vc,query,history)",
    );
    let (old, bystanders) = (here.pods(readers).await, here.pods(others).await);
    here.sql("ledger", "ALTER ROLE selvage PASSWORD 'second'; ALTER ROLE reader PASSWORD 'second'")
        .await
        .unwrap();
    put_urls("second").await;
    until("new pods", async || holds(here.pods(readers).await.is_disjoint(&old), "old ones run"))
        .await;
    here.ready("committers", "logistics").await;
    ledger.send("after", "committed").await;
    let count = "SELECT count(*) FROM ns_events WHERE key <> 'SYSTEM'";
    assert_eq!(here.sql("ledger", count).await.unwrap(), "2");
    assert_eq!(here.pods(others).await, bystanders);
}

/// Removes all resource requests, because the example asks for more CPU than a test cluster has.
fn ask_for_less(value: &mut Value) {
    if let Value::Object(fields) = value {
        fields.remove("resources");
        fields.values_mut().for_each(ask_for_less);
    }
}

async fn start_database(here: &Namespace) {
    let spec = json!({
        "volumes": [{"name": "tls", "secret": {"secretName": "ledger-ca", "defaultMode": 0o440}}],
        "containers": [{
            "name": "postgres",
            "image": postgres_image(),
            "command": ["sh", "-ec", DATABASE],
            "resources": {"requests": {"cpu": "50m"}},
            "volumeMounts": [{"name": "tls", "mountPath": "/tls"}],
        }],
    });
    here.apply(pod("ledger", json!({"app": "ledger"}), spec)).await;
    let spec = json!({"selector": {"app": "ledger"}, "ports": [{"port": 5432}]});
    here.apply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "ledger-rw"}, "spec": spec})).await;
}

/// Issues a certificate, and stores it in a Secret as cert-manager would.
async fn put_certificate(here: &Namespace, secret: &str, authority: &Authority, names: &[&str]) {
    let leaf = authority.issue_tls(names, Validity::unlimited()).unwrap();
    let files = [
        ("tls.crt", &*leaf.certificate_pem),
        ("tls.key", &leaf.key_pem),
        ("ca.crt", authority.certificate_pem()),
    ];
    here.put_secret(secret, files).await;
}

#[tokio::test]
async fn a_chain_on_its_users_identity_and_certificates_serves_as_an_external_orderer() {
    let here = Namespace::new("own").await;
    let endpoint = format!("own-ordering.{}.svc:7050", here.name);
    let identity = ChainIdentity::generate("channel", &endpoint, &[]).unwrap();
    let (authority, files) = (identity.authority().unwrap(), identity.to_files());
    let keys = |key: &str| {
        [("keys.json", json!({key: {"user_id": "erp", "permissions": ["all"]}}).to_string())]
    };
    let (first_key, second_key) = ("1".repeat(32), "2".repeat(32));
    here.put_secret("identity", files.clone()).await;
    here.put_secret("keys", keys(&first_key)).await;
    let spec = json!({
        "identitySecretRef": {"name": "identity"},
        "tls": {"secretRef": {"name": "certificate"}},
        "rest": {"apiKeysSecretRef": {"name": "keys"}, "tlsSecretRef": {"name": "certificate"}},
        "storage": {"size": "1Gi", "storageClassName": here.storage_class(false).await},
    });
    here.apply(subchain("own", spec)).await;
    here.reason("subchains", "own", "SecretNotFound").await;
    let names = here.get("subchains", "own").await.unwrap()["status"]["dnsNames"].take();
    let names: Vec<_> = names.as_array().unwrap().iter().filter_map(Value::as_str).collect();
    put_certificate(&here, "certificate", authority, &names).await;

    // The Committer is given only what it would get for a Fabric-X channel. Its own pods use no
    // TLS.
    put_certificate(&here, "client", authority, &["client"]).await;
    here.put_secret("msp", [("cert.pem", &files["reader.crt"]), ("key.pem", &files["reader.key"])])
        .await;
    let orderer = json!({
        "configBlockSecretRef": {"name": "identity", "key": "genesis.block"},
        "mspID": identity.orderer().msp_id(),
        "mspSecretRef": {"name": "msp"},
        "clientCertificateSecretRef": {"name": "client"},
    });
    here.apply(committer(
        "own",
        json!({"source": {"orderer": orderer}, "tls": {"mode": "Disabled"}}),
    ))
    .await;

    let status = here.ready("subchains", "own").await;
    assert!(status["endpoint"].as_str().unwrap().starts_with("https://"));
    let mut ledger = Ledger::with_key(&here, "own", &first_key);
    ledger.send("mine", "ordered").await;

    here.step("rotate the API key");
    let pods = here.pods("selvage.dev/subchain").await;
    here.put_secret("keys", keys(&second_key)).await;
    ledger.expect(401, "ordering", &ledger.route("stats"), &Value::Null).await;
    ledger.key = second_key;
    ledger.expect(200, "ordering", &ledger.route("stats"), &Value::Null).await;

    here.step("grow a volume that cannot");
    here.patch("subchains", "own", json!({"spec": {"storage": {"size": "2Gi"}}})).await;
    let message = here.reason("subchains", "own", "CannotExpand").await;
    assert!(message.contains("allowVolumeExpansion"), "{message}");
    here.patch("subchains", "own", json!({"spec": {"storage": {"size": "1Gi"}}})).await;
    here.reason("subchains", "own", "VolumesSized").await;
    assert_eq!(here.pods("selvage.dev/subchain").await, pods);

    here.ready("committers", "own").await;
    let mut query = Ledger::with_key(&here, "own", &here.secret("own-query-keys").await["key"]);
    query.schemes = &["http"];
    query.expect(200, "query", "/api/state/namespaces/events/keys/mine", &Value::Null).await;
}

/// The test clusters have no storage driver that expands volumes, so this test writes the driver's
/// refusal into the claim's status itself.
#[tokio::test]
async fn a_size_that_the_driver_refuses_can_be_taken_back() {
    let here = Namespace::new("size").await;
    let storage = json!({"size": "1Gi", "storageClassName": here.storage_class(true).await});
    here.apply(subchain("a", json!({"storage": storage, "rest": {"plainHTTP": true}}))).await;
    here.ready("subchains", "a").await;
    let (pods, claim) = (here.pods("").await, "data-a-ordering-0");
    let resize = async |size| {
        here.patch("subchains", "a", json!({"spec": {"storage": {"size": size}}})).await;
    };
    let request = |claim: &Value| claim["spec"]["resources"]["requests"]["storage"].clone();
    let template_asks_for = async |size: &str| {
        let asks = |set: &Value| request(&set["spec"]["volumeClaimTemplates"][0]) == size;
        here.until("statefulsets", "a-ordering", asks).await;
    };

    resize("100Ti").await;
    template_asks_for("100Ti").await;
    let refusal = json!({"allocatedResourceStatuses": {"storage": "ControllerResizeInfeasible"}});
    here.patch("persistentvolumeclaims", &format!("{claim}/status"), json!({"status": refusal}))
        .await;
    let message = here.reason("subchains", "a", "CannotExpand").await;
    assert!(message.contains("set a smaller size"), "{message}");

    resize("2Gi").await;
    here.until("persistentvolumeclaims", claim, |claim| {
        request(claim) == "2147483648" || request(claim) == "2Gi"
    })
    .await;
    here.reason("subchains", "a", "CannotExpand").await;
    resize("1Gi").await;
    here.reason("subchains", "a", "VolumesSized").await;
    template_asks_for("1Gi").await;
    assert_eq!(here.pods("").await, pods);

    let mut ledger = Ledger::of(&here, "a").await;
    ledger.schemes = &["http"];
    ledger.send("in-the-clear", "ordered").await;
}
