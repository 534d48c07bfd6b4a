//! Tests a Committer under load while its PostgreSQL switches or fails over to a synchronous
//! standby.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{sync::watch, time::sleep};

use crate::harness::{
    Ledger, Load, Namespace, committer, holds, pod, postgres_image, subchain, until,
};

const NAME: &str = "kept";
/// A script that runs a new server or, if `$0` is `standby`, a standby of the server behind the
/// Service.
const SERVER: &str = r#"
PATH=$PATH:$(echo /usr/lib/postgresql/*/bin)
if [ "$0" = standby ]; then
  until pg_basebackup -D /tmp/data -d postgres://selvage:writes@db -R -c fast --no-sync; do sleep 1; done
else
  echo writes >/tmp/password
  initdb -D /tmp/data -U selvage -E UTF8 --no-locale --no-sync --pwfile /tmp/password
  printf '%s\n' 'local all all trust' 'host all all all scram-sha-256' \
    'host replication all all scram-sha-256' >/tmp/data/pg_hba.conf
  echo "CREATE ROLE reader LOGIN PASSWORD 'reads' IN ROLE pg_read_all_data" |
    postgres --single -D /tmp/data postgres
fi
exec postgres -D /tmp/data -h '*' -k /tmp -c synchronous_standby_names='*'
"#;

#[tokio::test]
async fn no_reader_sees_state_go_back_in_a_switchover_or_a_failover() {
    let here = Namespace::new("failover").await;
    start_server(&here, "db-0", "primary").await;
    lead_with(&here, "db-0", "db-1").await;
    here.put_secret(
        "db",
        [
            ("uri", "postgres://selvage:writes@db/postgres"),
            ("reader", "postgres://reader:reads@db/postgres"),
        ],
    )
    .await;
    let database =
        json!({"secretRef": {"name": "db"}, "querySecretRef": {"name": "db", "key": "reader"}});
    here.apply(subchain(NAME, json!({"batching": {"batchTimeout": "500ms"}}))).await;
    here.apply(committer(NAME, json!({ "database": database }))).await;
    here.ready("committers", NAME).await;
    let ledger = Ledger::of(&here, NAME).await;
    let load = Load::start(&ledger);

    let seen = watch::Sender::new(None);
    let reader_advances = async || {
        load.advances().await;
        let before = *seen.borrow();
        until("a later version", async || holds(*seen.borrow() > before, "none came")).await;
    };
    let faults = async {
        // SIGINT is PostgreSQL's clean shutdown. After SIGQUIT it writes and sends nothing more.
        for (fault, signal, [old, new, next]) in [
            ("switchover", "INT", ["db-0", "db-1", "db-2"]),
            ("failover", "QUIT", ["db-1", "db-2", "db-3"]),
        ] {
            reader_advances().await;
            here.step(fault);
            // The shell may go down with the container before it has answered.
            let _ = here
                .try_kubectl(&format!("exec {old} -- sh -c"), &[&format!("kill -{signal} 1")])
                .await;
            here.until("pods", old, |pod| pod["status"]["phase"] != "Running").await;
            assert_eq!(here.sql(new, "SELECT pg_promote()").await.unwrap(), "t");
            lead_with(&here, new, next).await;
        }
        reader_advances().await;
    };
    tokio::select! {
        () = faults => {}
        () = read_for_ever(&ledger, &seen) => {}
    }
    let readers = "SELECT count(*) > 0 FROM pg_stat_activity WHERE usename = 'reader'";
    assert_eq!(here.sql("db-2", readers).await.unwrap(), "t");
    here.audit_database(NAME, "db-2", load).await;
}

/// Keeps reading the version of the load's entity `hot` into `seen`, and fails if it ever
/// decreases.
async fn read_for_ever(ledger: &Ledger, seen: &watch::Sender<Option<u64>>) {
    loop {
        let answer =
            ledger.call("query", "/api/state/namespaces/events/keys/hot", &Value::Null).await;
        if let Ok((status, row)) = answer
            && (status == 200 || status == 404)
        {
            let version = row["version"].as_u64();
            let before = seen.send_replace(version);
            assert!(before <= version, "version {before:?} was followed by {status} {row}");
        }
        sleep(Duration::from_millis(50)).await;
    }
}

async fn start_server(here: &Namespace, name: &str, role: &str) {
    let container = json!({
        "name": "postgres",
        "image": postgres_image(),
        "command": ["sh", "-ec", SERVER, role],
        "resources": {"requests": {"cpu": "50m"}},
    });
    let spec = json!({"restartPolicy": "Never", "containers": [container]});
    here.apply(pod(name, json!({ "app": name }), spec)).await;
}

/// Points the Service at `primary`, and waits until that has a new synchronous standby.
async fn lead_with(here: &Namespace, primary: &str, standby: &str) {
    let spec = json!({"selector": {"app": primary}, "ports": [{"port": 5432}]});
    here.apply(
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}, "spec": spec}),
    )
    .await;
    start_server(here, standby, "standby").await;
    until("a synchronous standby", async || {
        let select = "SELECT sync_state FROM pg_stat_replication \
            WHERE state = 'streaming' AND application_name = 'walreceiver'";
        let state = here.sql(primary, select).await?;
        holds(state == "sync", state)
    })
    .await;
}
