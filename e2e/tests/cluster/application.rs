//! Checks what an application's pod can reach in the minimal example when no NetworkPolicy
//! restricts it.

use serde_json::{Value, json};

use crate::harness::{Ledger, Namespace, holds, pod, postgres_image, subchain, until};

/// The Secrets that the pod mounts, each in a directory under `/identities`. A real application has
/// only the first or the second. The others are controls, which show that a refusal is caused by
/// the certificate alone.
const IDENTITIES: [(&str, &str); 7] = [
    ("ours", "logistics-committer-client"),
    ("chains", "logistics-ordering-client"),
    ("others", "other-ordering-client"),
    ("sidecar", "logistics-sidecar-mtls"),
    ("coordinator", "logistics-coordinator-mtls"),
    ("vc", "logistics-vc-mtls"),
    ("query", "logistics-query-mtls"),
];

/// Starts the pod, and a second SubChain named `other`.
pub(crate) async fn start(here: &Namespace) {
    here.apply(subchain("other", json!({}))).await;
    here.secret("other-ordering-client").await;
    let volumes = IDENTITIES.map(
        |(name, secret)| json!({"name": name, "secret": {"secretName": secret, "defaultMode": 0o440}}),
    );
    let mounts = IDENTITIES
        .map(|(name, _)| json!({"name": name, "mountPath": format!("/identities/{name}")}));
    let container = |name, image| json!({"name": name, "image": image, "command": ["sleep", "3600"], "volumeMounts": mounts});
    let sidecar = here.get("pods", "logistics-sidecar-0").await.unwrap();
    let image = sidecar["spec"]["containers"][0]["image"].clone();
    let containers = [container("selvage", image), container("postgres", postgres_image())];
    here.apply(pod(
        "application",
        json!({}),
        json!({"volumes": volumes, "containers": containers}),
    ))
    .await;
    here.until("pods", "application", |pod| pod["status"]["phase"] == "Running").await;
}

/// Runs a shell command in one of the pod's containers.
pub(crate) async fn run(
    here: &Namespace,
    container: &str,
    command: &str,
) -> Result<String, String> {
    here.try_kubectl(&format!("exec application --container {container} -- sh -c"), &[command])
        .await
}

pub(crate) async fn reaches_only_what_is_meant_for_it(here: &Namespace, ledger: &Ledger) {
    here.step("call every listener from an application's pod, with no NetworkPolicy");
    for plural in ["subchains", "committers"] {
        here.patch(plural, "logistics", json!({"spec": {"networkPolicy": {"enabled": false}}}))
            .await;
        here.ready(plural, "logistics").await;
    }
    here.kubectl("delete networkpolicy api-server").await;
    grpc_admits_only_its_callers(here).await;
    the_database_admits_only_its_roles(here).await;
    plain_http_is_for_forwarded_ports(here, ledger).await;
    here.admit_the_api_server().await;
    here.patch("subchains", "logistics", json!({"spec": {"networkPolicy": {"enabled": true}}}))
        .await;
}

async fn grpc_admits_only_its_callers(here: &Namespace) {
    for (service, port, callers) in [
        ("ordering", 7050, "chains sidecar"),
        ("sidecar", 4001, "ours chains sidecar"),
        ("query", 7001, "ours chains query"),
        ("coordinator", 9001, "sidecar coordinator"),
        ("verifier", 5001, "coordinator"),
        ("vc", 6001, "coordinator vc"),
    ] {
        // The last attempt presents no client certificate.
        let identities = IDENTITIES.map(|(name, _)| name).join(" ");
        let script = format!(
            "check() {{ selvage healthcheck {service} --listen logistics-{service}.{}.svc:{port} \
               --set server.tls.ca-cert-paths=/identities/ours/ca.crt \"$@\" >/dev/null 2>&1; }}
             for it in {identities}; do
               check --set server.tls.mode=mtls --set server.tls.cert-path=/identities/$it/tls.crt \
                 --set server.tls.key-path=/identities/$it/tls.key && printf '%s ' $it
             done
             ! check --set server.tls.mode=tls || echo anonymous",
            here.name
        );
        until(&format!("{service} to admit just {callers}"), async || {
            let admitted = run(here, "selvage", &script).await?;
            assert!(
                admitted.split_whitespace().all(|it| callers.contains(it)),
                "{service}: {admitted}"
            );
            holds(admitted == callers, admitted)
        })
        .await;
    }
}

async fn the_database_admits_only_its_roles(here: &Namespace) {
    let writer = &here.secret("logistics-postgres").await["password"];
    let reader = &here.secret("logistics-postgres-reader").await["password"];
    let sql = async |identity: &str, user: &str, password: &str, statement: &str| {
        let psql = format!(
            "PATH=$PATH:$(echo /usr/lib/postgresql/*/bin) psql -Atc '{statement}' \
             'host=logistics-postgres dbname=postgres user={user} password={password} sslmode=require \
              sslcert=/identities/{identity}/tls.crt sslkey=/identities/{identity}/tls.key'"
        );
        run(here, "postgres", &psql).await
    };
    let count = "SELECT count(*) FROM ns_events";
    assert_eq!(sql("vc", "logistics-vc", writer, count).await.unwrap(), "1");
    assert_eq!(sql("query", "logistics-query", reader, count).await.unwrap(), "1");
    for (identity, user, password, statement, refusal) in [
        ("ours", "logistics-vc", writer, count, "authentication failed"),
        ("ours", "logistics-query", reader, count, "authentication failed"),
        ("ours", "selvage", writer, count, "no pg_hba.conf entry"),
        ("none", "logistics-vc", writer, count, "client certificate"),
        ("query", "logistics-vc", writer, count, "authentication failed"),
        ("vc", "logistics-vc", reader, count, "authentication failed"),
        ("query", "logistics-query", reader, "DELETE FROM ns_events", "permission denied"),
        ("query", "logistics-query", reader, "CREATE TABLE ns_new ()", "permission denied"),
    ] {
        let said = sql(identity, user, password, statement).await.expect_err(refusal);
        assert!(said.contains(refusal), "{identity} as {user}: {said}");
    }
}

async fn plain_http_is_for_forwarded_ports(here: &Namespace, ledger: &Ledger) {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    for (service, route) in [
        ("logistics-ordering", &*ledger.route("stats")),
        ("logistics-query", "/api/state/namespaces"),
    ] {
        let wget = format!("wget -qO- http://{service}:2661{route}");
        let refusal = run(here, "selvage", &wget).await.unwrap_err();
        assert!(refusal.contains("400 Bad Request"), "{refusal}");

        let (address, _forward) = here.forward(service, 2661).await;
        let request =
            client.get(format!("http://{address}{route}")).header("x-api-key", &ledger.key);
        let answer = request.send().await.unwrap().error_for_status().unwrap();
        assert!(serde_json::from_str::<Value>(&answer.text().await.unwrap()).unwrap().is_object());
    }
}
