//! Tests a ledger under load while its leader's node dies, and while that node is drained.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::harness::{
    Ledger, Load, Namespace, committer, election_timeout, holds, run, subchain, until,
};

const NAME: &str = "spread";

#[tokio::test]
async fn nothing_acknowledged_is_lost_with_a_drained_or_a_dead_node() {
    let here = Namespace::new("nodes").await;
    here.apply(subchain(NAME, json!({"replicas": 3, "electionTimeout": election_timeout()}))).await;
    here.apply(committer(NAME, json!({}))).await;
    here.ready("committers", NAME).await;
    let load = Load::start(&Ledger::of(&here, NAME).await);

    let node = worker_with_the_leader(&here, &load).await;
    here.step(&format!("kill {node}"));
    run("e2e/run", &["node", "stop", &node], b"").await.unwrap();
    here.until("nodes", &node, |node| !is_ready(node)).await;
    goes_on(&here, &load, "a node's death").await;
    run("e2e/run", &["node", "start", &node], b"").await.unwrap();
    here.until("nodes", &node, is_ready).await;

    let node = worker_with_the_leader(&here, &load).await;
    here.step(&format!("drain {node}"));
    here.kubectl(&format!("drain {node} --ignore-daemonsets --delete-emptydir-data --force")).await;
    goes_on(&here, &load, "a drain").await;
    here.kubectl(&format!("uncordon {node}")).await;

    here.ready("subchains", NAME).await;
    here.audit(NAME, load).await;
}

fn is_ready(node_or_pod: &Value) -> bool {
    let mut conditions = node_or_pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

async fn goes_on(here: &Namespace, load: &Load, fault: &str) {
    for _ in 0..3 {
        load.next_acknowledged().await;
    }
    here.step(&format!(
        "figure: {:.1?} without an acknowledgement in {fault}",
        load.longest_wait()
    ));
}

/// Waits for a ready replica on each node, and for commits.
async fn settle(here: &Namespace, load: &Load) {
    until("a replica on each node", async || {
        let pods = here.list("pods", "selvage.dev/subchain").await;
        let serving = pods
            .iter()
            .filter(|pod| is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null());
        let nodes: BTreeSet<_> = serving.map(|pod| pod["spec"]["nodeName"].to_string()).collect();
        holds(nodes.len() == 3, format!("{nodes:?}"))
    })
    .await;
    here.ready("subchains", NAME).await;
    here.ready("committers", NAME).await;
    load.advances().await;
}

/// Deletes the leader's pod until the leader is on a worker node, and returns that node.
async fn worker_with_the_leader(here: &Namespace, load: &Load) -> String {
    until("a leader on a worker", async || {
        settle(here, load).await;
        let leader = here.ready("subchains", NAME).await["leader"].take();
        let leader = leader.as_str().ok_or("there is no leader")?;
        let node = here.get("pods", leader).await?["spec"]["nodeName"].take();
        let node = node.as_str().ok_or("it has no node")?;
        if node.contains("worker") {
            load.longest_wait();
            return Ok(node.to_owned());
        }
        here.kubectl(&format!("delete pod {leader}")).await;
        Err(format!("it is on {node}"))
    })
    .await
}
