//! Tests that one forwarded port and one API key reach a chain's events, state and history.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::harness::{Ledger, Namespace, committer, holds, subchain, until};

const NAME: &str = "recall";
const SEARCH: &str = "/api/ledger/chains/recall/events?details.lot=007";
const STATE: &str = "/api/state/namespaces/events/keys/PALLET-2";

#[tokio::test]
async fn one_port_and_one_key_serve_searches_and_state_for_as_long_as_there_is_a_committer() {
    let here = Namespace::new("search").await;
    here.apply(subchain(NAME, json!({}))).await;
    here.ready("subchains", NAME).await;
    let (ledger, ordering) = (Ledger::of(&here, NAME).await, here.pods("").await);
    for (entity, lot) in [("PALLET-1", "007"), ("PALLET-2", "008"), ("PALLET-3", "007")] {
        let event = json!({"event_id": entity, "entity_id": entity, "event_type": "packed", "details": {"lot": lot}});
        ledger.expect(200, "ordering", &ledger.route("events?wait=ordered"), &event).await;
    }
    let (address, _forward) = here.forward("recall-ordering", 2661).await;
    let key = &ledger.key;

    here.step("no Committer");
    for route in [SEARCH, STATE] {
        let answer = expect(424, address, route, key).await;
        assert!(answer["message"].as_str().unwrap().contains("Committer"), "{answer}");
    }

    here.step("add a Committer");
    here.apply(committer("reader", json!({"source": {"subChainRef": {"name": NAME}}}))).await;
    here.ready("committers", "reader").await;
    let found = expect(200, address, SEARCH, key).await["events"].take();
    let entities: Value =
        found.as_array().unwrap().iter().map(|it| it["entity_id"].clone()).collect();
    assert_eq!(entities, json!(["PALLET-1", "PALLET-3"]));
    assert_eq!(expect(200, address, STATE, key).await["value"]["details"]["lot"], "008");
    for route in [SEARCH, STATE] {
        expect(401, address, route, &"wrong".repeat(8)).await;
    }
    let counted = here.sql("reader-postgres-0", "SELECT count(*) FROM event_history").await;
    assert_eq!(counted.unwrap(), "3");

    here.step("only the chain's replicas may call the listeners that ask for no key");
    for (service, port) in [("recall-searches", 8001), ("recall-state-reads", 7002)] {
        // Any answer to a health check shows that TLS has admitted the caller.
        let answers = async |secret| {
            let (tls, _files) = here.mount(secret).await;
            let answer = here.call_grpc(service, port, &tls).await;
            answer.err().is_none_or(|status| status.contains("not ready"))
        };
        assert!(answers("recall-ordering-mtls").await, "{service} refuses the replicas");
        for secret in ["recall-ordering-client", "reader-committer-client", "reader-sidecar-mtls"] {
            assert!(!answers(secret).await, "{service} admits {secret}");
        }
    }

    here.step("delete the Committer");
    here.kubectl("delete committer reader").await;
    for route in [SEARCH, STATE] {
        expect(424, address, route, key).await;
    }
    assert_eq!(here.pods("selvage.dev/subchain=recall").await, ordering);
}

/// Repeats a request to the forwarded port until it gets that status, and returns the body.
async fn expect(status: u16, address: SocketAddr, route: &str, key: &str) -> Value {
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    until(&format!("{status} from {route}"), async || {
        let request = client.get(format!("http://{address}{route}")).header("x-api-key", key);
        let response = request.send().await.map_err(|error| error.to_string())?;
        let (got, body) = (response.status(), response.json::<Value>().await.unwrap());
        holds(got == status, format!("{got} {body}")).map(|()| body)
    })
    .await
}
