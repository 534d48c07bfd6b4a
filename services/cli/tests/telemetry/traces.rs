//! Checks the traces that Jaeger shows for events.

use selvage_testkit::Trace;
use serde_json::{Value, json};

use crate::{
    jaeger::Jaeger,
    system::{PAYLOAD, System, event, exporting},
};

fn traceparent(trace: u8, flags: &str) -> String {
    format!("00-{}-00f067aa0ba902b7-{flags}", trace_id(trace))
}

fn trace_id(trace: u8) -> String {
    format!("4bf92f3577b34da6a3ce929d0e0e47{trace:02x}")
}

/// Returns a check that a trace has at least `count` spans called `name`.
fn has(count: usize, name: &str) -> impl Fn(&Trace) -> Result<(), String> {
    move |trace| match trace.named(name).len() {
        found if found >= count => Ok(()),
        found => Err(format!("it has {found} of {name}")),
    }
}

#[tokio::test]
async fn event_is_one_trace_through_every_service_and_channel() {
    let jaeger = Jaeger::start().await;
    let system = System::start(3, |_| exporting(&jaeger.otlp, 1.0)).await;

    // At least one of two replicas is a follower, which must forward the event to the leader.
    let mut forwards = 0;
    for replica in 0..2 {
        let tx_id = format!("through-{replica}");
        let id = system.commit(replica, &event(&tx_id, "crate"), None).await.unwrap();
        let whole =
            |trace: &Trace| trace.follows_an_event(&[]).and(has(3, "ordering.journal_sync")(trace));
        let trace = jaeger.trace(&id, whole).await;
        assert_eq!(jaeger.search("selvage-coordinator", &tx_id).await, id);
        assert!(!trace.0.to_string().contains(PAYLOAD));
        forwards += trace.named("ordering.forward").len();

        let stored = trace.named("sidecar.transaction")[0];
        assert_eq!(stored.tag("selvage.status"), "COMMITTED");
        let link = stored.link().unwrap();
        assert!(trace.named("ordering.sign").iter().any(|span| span.link() == Some(link)));
        let parts = [(1, "ordering.block"), (3, "ordering.store"), (1, "sidecar.block")];
        let block =
            jaeger.trace(link, |it| parts.iter().try_for_each(|(n, name)| has(*n, name)(it))).await;
        assert_eq!(
            block.named("ordering.block")[0].tag("selvage.block"),
            stored.tag("selvage.block")
        );
        assert_eq!(block.orphans(), [""; 0]);

        let log = system.services[replica].process.output();
        let mut lines = log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
        assert!(lines.any(|line| line["span"]["trace_id"] == id), "{log}");
    }
    assert!(forwards > 0);

    let mut bad = event("bad", "crate");
    bad["event_type"] = "bad".into();
    let id = system.post(0, "events", &bad, None).await.1.unwrap();
    let trace = jaeger.trace(&id, has(1, "ordering.certify")).await;
    assert_eq!(trace.named("ordering.certify")[0].tag("error"), true);

    let bulk = json!([event("bulk-0", "a"), {"entity_id": "refused"}, event("bulk-2", "b")]);
    system.post(0, "events/bulk", &bulk, None).await;
    for tx_id in ["bulk-0", "bulk-2"] {
        let id = jaeger.search("selvage-ordering", tx_id).await;
        let trace = jaeger.trace(&id, |trace| trace.follows_an_event(&[])).await;
        assert_eq!(trace.named("coordinator.transaction")[0].tag("selvage.tx.id"), tx_id);
    }
}

#[tokio::test]
async fn callers_trace_shows_what_an_event_waited_for_and_each_retry() {
    let jaeger = Jaeger::start().await;
    let mut system = System::start(1, |_| exporting(&jaeger.otlp, 0.0)).await;
    for unsampled in [None, Some(&*traceparent(0, "00")), Some("00-malformed")] {
        let bulk = json!([event("unsampled", "crate")]);
        assert_eq!(system.post(0, "events/bulk", &bulk, unsampled).await.1, None);
        assert_eq!(system.commit(0, &bulk[0], unsampled).await, None);
    }
    for service in &system.services {
        assert_eq!(service.metric("selvage_spans_started_total").await, Ok(0.0));
    }

    system.service("verifier").process.freeze();
    system.post(0, "events", &event("stuck", "crate"), Some(&traceparent(1, "01"))).await;
    jaeger.trace(&trace_id(1), has(1, "coordinator.channel.free")).await;
    system.post(0, "events", &event("behind", "crate"), Some(&traceparent(2, "01"))).await;
    let dependents = "coordinator_dependency_graph_dependent_transactions_queue_size";
    system.service("coordinator").until_metric(dependents, 1.0).await;
    system.service("verifier").restart().await;

    // The request span's parent belongs to the caller, so it is not in Jaeger.
    let whole = |trace: &Trace| trace.follows_an_event(&["ordering.request"]);
    let stuck = jaeger.trace(&trace_id(1), whole).await;
    let attempts = stuck.named("coordinator.verify").into_iter();
    let attempts: Vec<_> =
        attempts.map(|it| json!([it.tag("selvage.attempt"), it.tag("error")])).collect();
    assert_eq!(attempts, [json!([1, true]), json!([2, null])]);

    let behind = jaeger.trace(&trace_id(2), whole).await;
    let wait = behind.named("coordinator.graph")[0];
    assert_eq!(wait.tag("selvage.waited_for.tx.id"), "stuck");
    assert_eq!(wait.tag("selvage.waited_for.key"), "events/crate");

    let bulk: Value = (0..30).map(|number| event(&format!("bulk-{number}"), "pallet")).collect();
    system.post(0, "events/bulk", &bulk, Some(&traceparent(3, "01"))).await;
    let bulk = jaeger.trace(&trace_id(3), has(20, "sidecar.transaction")).await;
    assert_eq!(bulk.named("ordering.event").len(), 20);
}

#[tokio::test]
async fn sidecar_samples_for_an_orderer_that_does_not() {
    let jaeger = Jaeger::start().await;
    let variables =
        |name: &str| if name == "ordering" { vec![] } else { exporting(&jaeger.otlp, 1.0) };
    let _system = System::start(1, variables).await;

    let id = jaeger.search("selvage-sidecar", "first").await;
    let trace = jaeger.trace(&id, |trace| trace.has_the_way_from("sidecar.transaction")).await;
    assert_eq!(trace.orphans(), [""; 0]);
    jaeger
        .trace(trace.named("sidecar.transaction")[0].link().unwrap(), has(1, "sidecar.block"))
        .await;
}
