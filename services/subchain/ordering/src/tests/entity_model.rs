//! The property test of rules, views and corrections against a plain model, on three replicas that
//! crash and change their leader.

use std::collections::HashMap;

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_model::entities::{ENTITIES, Model, Rules, Verdict, Workload};
use selvage_testkit::{eventually, seeds};
use serde_json::Value;

use super::{cluster::*, entity_rig::*, rig::*};
use crate::{Chain, Submission};

const RULES: [Rules; 3] = [Rules::Quick, Rules::Slow, Rules::WithoutEntity];

async fn cluster(rules: Rules) -> Vec<Node> {
    let mut nodes = nodes(3, false);
    with_rules(&mut nodes, &serde_json::from_value(rules.settings()).unwrap());
    up(&nodes).await;
    nodes
}

fn submissions(entries: &[Vec<Value>]) -> Vec<Submission> {
    entries.iter().map(|events| envelope(events).into()).collect()
}

fn agrees(expected: Verdict, rejection: Option<&String>) -> bool {
    match expected {
        Verdict::Rejected(part) => rejection.is_some_and(|message| message.contains(part)),
        Verdict::Committed | Verdict::Conflict => rejection.is_none(),
    }
}

/// Checks the replica's view of each entity, and its corrections of the events `ids`.
async fn check_views(chain: &Chain, model: &Model, ids: Vec<String>, seed: u64) {
    for entity in ENTITIES {
        let probe = envelope(&[Model::probe(entity, &model.view(entity))]);
        let result = chain.dry_run(vec![probe.into()]).await.unwrap().remove(0);
        assert_eq!(
            result.rejection,
            None,
            "seed {seed}: {entity} should be {}",
            model.view(entity)
        );
    }
    let expected =
        ids.iter().map(|id| model.corrected_by(&id.as_str().into())?["event_id"].as_str());
    let expected = Vec::from_iter(expected.map(|id| id.map(String::from)));
    assert_eq!(chain.corrected_by(ids).await.unwrap(), expected, "seed {seed}");
}

fn id(event: &Value) -> String {
    event["event_id"].as_str().unwrap().into()
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn verdicts_and_views_equal_the_models_across_crashes_and_changes_of_leader() {
    for seed in seeds(0..6) {
        let rules = RULES[seed as usize % RULES.len()];
        let (mut nodes, mut model) = (cluster(rules).await, Model::new(rules));
        let (mut workload, mut random) = (Workload::new(seed), StdRng::seed_from_u64(seed));
        let mut expected = Vec::new();
        for _ in 0..25 {
            let (mut entries, before) = (Vec::new(), expected.len());
            for _ in 0..random.random_range(1..7) {
                let events = workload.entry(&model);
                expected.push((id(&events[0]), model.submit(&events)));
                entries.push(events);
            }
            // The earlier requests are acknowledged, and need not be in blocks yet.
            let chain = nodes[random.random_range(0..3)].chain();
            // A call that a crash has lost can keep a replica behind until that call times out.
            let tried =
                eventually("a dry run", async || chain.dry_run(submissions(&entries)).await.ok())
                    .await;
            for (result, (id, verdict)) in tried.iter().zip(&expected[before..]) {
                assert!(
                    agrees(*verdict, result.rejection.as_ref()),
                    "seed {seed}: {id} is {verdict:?}, not {result:?}"
                );
            }
            deliver(&chain, submissions(&entries)).await;
            drop(chain);
            if random.random_ratio(1, 4) {
                leader_first(&mut nodes);
                let victim = random.random_range(0..2);
                if random.random() {
                    nodes[victim].kill();
                } else {
                    nodes[victim].crash_keeping(|| random.random());
                }
                deliver(&nodes[2].chain(), submissions(&entries)).await;
                nodes[victim].up().await;
            }
        }
        for (id, verdict) in &expected {
            let found = rejection(&nodes[0].chain(), id).await;
            assert!(
                agrees(*verdict, found.as_ref()),
                "seed {seed}: {id} is {verdict:?}, not {found:?}"
            );
        }
        agreed(&nodes).await;
        for node in &nodes {
            check_views(
                &node.chain(),
                &model,
                expected.iter().map(|it| it.0.clone()).collect(),
                seed,
            )
            .await;
        }
    }
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn whatever_concurrent_clients_get_into_blocks_passes_the_model_in_that_order() {
    for seed in seeds(0..6) {
        let rules = RULES[seed as usize % RULES.len()];
        let (nodes, mut model, mut workload) =
            (cluster(rules).await, Model::new(rules), Workload::new(seed));
        let (mut sent, mut replayed) = (HashMap::new(), 0);
        for _ in 0..6 {
            let requests = Vec::from_iter((0..9).map(|_| [(); 3].map(|()| workload.entry(&model))));
            let client = |(at, entries): (usize, &[Vec<Value>; 3])| {
                let (chain, request) = (nodes[at % 3].chain(), submissions(entries));
                async move { deliver(&chain, request).await }
            };
            join_all(requests.iter().enumerate().map(client)).await;
            sent.extend(
                requests
                    .into_iter()
                    .flatten()
                    .map(|it| (selvage_core::id_of(&envelope(&it)).to_owned(), it)),
            );
            let order = agreed(&nodes).await;
            for events in order[replayed..].iter().filter_map(|id| sent.get(id)) {
                let verdict = model.submit(events);
                assert!(
                    agrees(verdict, None),
                    "seed {seed}: {events:?} is in a block, but {verdict:?}"
                );
            }
            replayed = order.len();
        }
        assert!(replayed > 40, "seed {seed}: only {replayed} entries passed");
        for node in &nodes {
            check_views(&node.chain(), &model, sent.values().flatten().map(id).collect(), seed)
                .await;
        }
    }
}
