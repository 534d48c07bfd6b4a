//! Tests the procedures in docs/tasks/archive-on-kubernetes.md, with a real S3 server.

use std::ops::Range;

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Namespace, committer, election_timeout, holds, name, pod, subchain, until,
};

const NAME: &str = "orders";
const SIDECAR: &str = "orders-sidecar-0";
/// The image that `e2e/run up` loads, which has SeaweedFS's `weed`.
const S3_IMAGE: &str = "seaweedfs:e2e";
const KEEP_BYTES: u64 = 256 << 10;
const EVENT_BYTES: u64 = 8 << 10;
const EVENTS: u64 = 10 * KEEP_BYTES / EVENT_BYTES;
/// The bound and two segments. A segment is closed by the block of two events that fills it.
const LOCAL_BYTES_MAX: u64 = KEEP_BYTES + 2 * (KEEP_BYTES / 8 + 3 * EVENT_BYTES);

#[tokio::test]
async fn volumes_stay_bounded_and_the_bucket_alone_restores_the_chain() {
    let here = Namespace::new("archive").await;
    here.apply(chain(&here, Value::Null)).await;
    assert!(here.reason("subchains", NAME, "SecretNotFound").await.contains("archive.secretRef"));
    let keys = [("AWS_ACCESS_KEY_ID", "e2e"), ("AWS_SECRET_ACCESS_KEY", "e2e-secret")];
    here.put_secret("bucket", keys).await;
    start_s3(&here).await;
    let create = "echo s3.bucket.create -name ledgers | weed shell -master=127.0.0.1:9333";
    here.try_kubectl("exec s3 -- sh -c", &[create]).await.unwrap();
    here.apply(committer(NAME, json!({}))).await;
    here.ready("committers", NAME).await;
    here.ready("subchains", NAME).await;
    let ledger = Ledger::of(&here, NAME).await;

    here.step("write, while the leader is killed");
    write(&ledger, 0..EVENTS / 4).await;
    let status = here.ready("subchains", NAME).await;
    let kill =
        format!("delete pod {} --grace-period=0 --force", status["leader"].as_str().unwrap());
    tokio::join!(write(&ledger, EVENTS / 4..EVENTS / 2), here.kubectl(&kill));
    until_bounded(&here, &ledger, EVENTS / 2).await;

    here.step("write, while the bucket is down");
    here.kubectl("delete pod s3").await;
    write(&ledger, EVENTS / 2..EVENTS * 3 / 4).await;
    here.reason("subchains", NAME, "ArchiveFailing").await;
    here.until("subchains", NAME, |it| number(it, "/archive/localBytes") > LOCAL_BYTES_MAX).await;
    ledger.send("during-the-outage", "committed").await;

    here.step("the bucket is back, and every volume returns to its bound");
    start_s3(&here).await;
    write(&ledger, EVENTS * 3 / 4..EVENTS).await;
    let height = until_bounded(&here, &ledger, EVENTS).await;
    here.ready("subchains", NAME).await;
    let removed = here.try_patch("subchains", NAME, json!({"spec": {"archive": null}})).await;
    assert!(removed.unwrap_err().contains("keep spec.archive"));

    here.step("every event has its receipt, and the full check passes");
    for n in 0..EVENTS {
        let route = ledger.route(&format!("events/e{n}/receipt"));
        ledger.expect(200, "ordering", &route, &Value::Null).await;
    }
    here.proves(NAME, "e0").await;
    assert!(here.metric(SIDECAR, 2114, "sidecar_ledger_fetched_block_total").await > 0.0);
    here.kubectl(&format!("create job check --from=cronjob/{NAME}-check-s3")).await;
    here.kubectl("wait job/check --for=condition=Complete --timeout=300s").await;
    here.until("subchains", NAME, |it| it["status"]["archive"]["lastCheckTime"].is_string()).await;
    let head = ledger.block_hash(&json!(height - 1)).await;

    here.step("delete every volume, and restore from the bucket and the identity");
    here.kubectl(&format!("delete committer/{NAME} subchain/{NAME} --cascade=foreground")).await;
    for claim in here.list("persistentvolumeclaims", "").await {
        if name(&claim) != "s3" {
            here.kubectl(&format!("delete pvc {}", name(&claim))).await;
        }
    }
    here.apply(chain(&here, json!({"fromArchive": true}))).await;
    here.reason("subchains", NAME, "AwaitingConsent").await;
    here.apply(committer(NAME, json!({}))).await;
    here.ready("committers", NAME).await;
    assert_eq!(until_bounded(&here, &ledger, EVENTS).await, height);
    assert_eq!(ledger.block_hash(&json!(height - 1)).await, head);
    for n in [0, EVENTS / 2, EVENTS - 1] {
        here.proves(NAME, &format!("e{n}")).await;
    }

    here.step("the restored chain knows its old ids, and goes on writing to the bucket");
    here.patch("subchains", NAME, json!({"spec": {"restore": {"allowFork": true}}})).await;
    here.ready("subchains", NAME).await;
    write(&ledger, 0..1).await;
    write(&ledger, EVENTS..EVENTS + 1).await;
    assert!(until_bounded(&here, &ledger, EVENTS + 1).await > height);
    let once = "SELECT count(*), max(version) FROM ns_events WHERE key <> 'SYSTEM'";
    let rows = here.sql(&format!("{NAME}-postgres-0"), once).await.unwrap();
    assert_eq!(rows, format!("{}|0", EVENTS + 2));
}

fn chain(here: &Namespace, restore: Value) -> Value {
    let mut spec = json!({
        "replicas": 3,
        "electionTimeout": election_timeout(),
        "batching": {"blockSize": 2, "batchTimeout": "500ms"},
        "archive": {
            "url": "s3://ledgers/e2e",
            "endpoint": format!("http://s3.{}.svc:8333", here.name),
            "secretRef": {"name": "bucket"},
            "keepBytes": format!("{}Ki", KEEP_BYTES >> 10),
            "interval": "1s",
            // The schedule is 29 February, so only the test starts a check.
            "check": {"schedule": "0 0 29 2 *"},
        },
    });
    if !restore.is_null() {
        spec["restore"] = restore;
    }
    subchain(NAME, spec)
}

/// Starts the S3 server on its volume, and waits until it is ready. Only its S3 gateway listens on
/// the pod's address.
async fn start_s3(here: &Namespace) {
    let object = |kind: &str, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "s3"}, "spec": spec});
    let claim =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    here.apply(object("PersistentVolumeClaim", claim)).await;
    let labels = json!({"app": "s3"});
    here.apply(object("Service", json!({"selector": labels, "ports": [{"port": 8333}]}))).await;
    let command = "weed server -dir=/data -ip=127.0.0.1 -master.telemetry=false \
                   -master.volumeSizeLimitMB=64 -s3 -s3.ip.bind=$(POD_IP) -s3.port.iceberg=0";
    let container = json!({
        "name": "s3",
        "image": S3_IMAGE,
        "command": Vec::from_iter(command.split_whitespace()),
        "env": [{"name": "POD_IP", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}],
        "envFrom": [{"secretRef": {"name": "bucket"}}],
        "readinessProbe": {"httpGet": {"path": "/healthz", "port": 8333}, "periodSeconds": 1},
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "s3"}}]);
    // weed would take the Service's variable S3_PORT for its flag -s3.port.
    let spec = json!({"containers": [container], "volumes": volumes, "enableServiceLinks": false});
    here.apply(pod("s3", labels, spec)).await;
    here.kubectl("wait pod/s3 --for=condition=Ready --timeout=300s").await;
}

/// Sends the events with these numbers, and repeats each until it is acknowledged.
async fn write(ledger: &Ledger, numbers: Range<u64>) {
    for n in numbers {
        let (id, details) = (format!("e{n}"), json!({"note": "x".repeat(EVENT_BYTES as usize)}));
        let event =
            json!({"event_id": id, "entity_id": id, "event_type": "noted", "details": details});
        ledger.expect(200, "ordering", &ledger.route("events"), &event).await;
    }
}

/// Waits until the first `events` have committed and are in the archive, and the replicas and the
/// sidecar are within their bound. Returns the chain's height.
async fn until_bounded(here: &Namespace, ledger: &Ledger, events: u64) -> u64 {
    let route = ledger.route(&format!("events/e{}?wait=committed", events - 1));
    let last = until("the last event to commit", async || {
        let (_, answer) = ledger.call("ordering", &route, &Value::Null).await?;
        holds(answer["status"] == "committed", &answer).map(|()| answer)
    })
    .await;
    let last_block = last["block"].as_u64().unwrap();
    let is_bounded = |it: &Value| {
        number(it, "/height") > last_block
            && number(it, "/readyReplicas") == 3
            && number(it, "/archive/height") == number(it, "/height")
            && number(it, "/archive/prunedBlocks") > 0
            && number(it, "/archive/localBytes") <= LOCAL_BYTES_MAX
    };
    let height = number(&here.until("subchains", NAME, is_bounded).await, "/height");

    let replicas = (0..3).map(|n| (format!("{NAME}-ordering-{n}"), format!("{NAME}/blocks")));
    for (pod, blocks) in replicas.chain([(SIDECAR.into(), "ledger/selvage".into())]) {
        let measure = format!("cat /var/lib/selvage/{blocks}/*.log | wc -c");
        until(&format!("the files of {pod} to be within the bound"), async || {
            let bytes = here.try_kubectl(&format!("exec {pod} -- sh -c"), &[&measure]).await?;
            holds((1..=LOCAL_BYTES_MAX).contains(&bytes.parse().unwrap()), bytes)
        })
        .await;
    }
    height
}

/// Returns the number at `pointer` in a resource's status, or 0 if there is none.
fn number(resource: &Value, pointer: &str) -> u64 {
    resource["status"].pointer(pointer).and_then(Value::as_u64).unwrap_or(0)
}
