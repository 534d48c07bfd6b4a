//! Tests of values that only the archive has, and of searches among values.

use selvage_config::ByteSize;
use selvage_event::condition;
use selvage_testkit::{MemoryDisk, within};

use super::*;
use crate::{SearchLimit, ValueMatches, ValueSearch};

const A_WHILE: Duration = Duration::from_secs(10);

/// Orders events of other entities until no node has the secret of `id` on its disk.
async fn bury(nodes: &[Node], id: &str) {
    let chain = nodes[0].chain();
    for round in 0..20 {
        let filler = ids(&format!("filler-{id}-{round}"), 24);
        deliver(&chain, filler.iter().map(|id| plain(id, id, "made")).collect()).await;
        sleep(A_WHILE).await;
        if !nodes.iter().any(|node| node.holds(&secret(id))) {
            return;
        }
    }
    panic!("the value of {id} was not pruned");
}

fn archiving(count: usize, bucket: &MemoryBucket) -> Vec<Node> {
    let mut nodes = nodes(count, false);
    for node in &mut nodes {
        node.keep_little_journal();
        node.archive_in(bucket);
        node.config.batching.block_size = 4;
    }
    nodes
}

fn take_down(bucket: &MemoryBucket, nodes: &[Node]) {
    bucket.fail_after(0, false);
    for node in nodes {
        node.chain().replica().unwrap().ledger.chain_store.values.forget_archived();
    }
}

async fn shown(chain: &Chain, target: &Target) -> Result<Value, String> {
    let json = target.json.clone();
    let json =
        chain.reveal(move |values| values.event(&json)).await.map_err(|it| it.to_string())?;
    Ok(serde_json::from_slice::<Value>(&json).unwrap()["details"]["driver"].take())
}

fn search(chain: &Chain, name: &str, text: &str) -> ValueSearch {
    ValueSearch {
        conditions: condition::parse(&[(format!("details.{name}"), text.into())]).unwrap(),
        entities: Vec::new(),
        blocks: 0..chain.stats().height,
        is_descending: false,
        matches_max: usize::MAX,
        time_limit: Duration::from_secs(3600),
    }
}

/// Returns the blocks in which `search` finds values, and what else it says.
async fn found(chain: &Chain, search: ValueSearch) -> (Vec<u64>, ValueMatches) {
    let found = chain.matching_values(search).await.unwrap().unwrap();
    (found.matches[0].blocks().unwrap_or_default().into(), found)
}

/// Returns whether a file of `node` has a hash by which a guess at the secret of `id` can be tested.
fn confirms(node: &Node, id: &str) -> bool {
    let value = concealed(request(id, id)).values.unwrap().values.remove(0);
    // A hash has four bytes, so other files, which are far larger, could have it by chance.
    let mut files = node.disk.files("/chain/value-log");
    files.extend(node.disk.files("/chain/value-terms"));
    let hashes = crate::values::hashes(&value);
    files.values().any(|bytes| bytes.windows(4).any(|it| hashes.iter().any(|hash| it == hash)))
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn pruned_value_is_read_from_the_archive_and_erased_even_while_that_is_down() {
    let bucket = MemoryBucket::default();
    let mut nodes = archiving(3, &bucket);
    let chain = up(&nodes).await.remove(0);
    deliver(&chain, vec![personal("gone", "gone"), personal("kept", "kept")]).await;
    let gone = target(&chain, "gone", PATIENCE).await.unwrap();
    let kept = target(&chain, "kept", PATIENCE).await.unwrap();
    bury(&nodes, "gone").await;
    bury(&nodes, "kept").await;
    assert!(nodes.iter().all(|node| confirms(node, "gone")));
    let plan = ErasurePlan::new([].into(), "asked".into());
    let plan = chain.plan_erasure(plan, vec![gone.clone()]).await.unwrap();
    let before = bucket.objects().clone();

    take_down(&bucket, &nodes);
    assert!(shown(&chain, &kept).await.unwrap_err().contains("the bucket is down"));
    let retries = vec![personal("kept", "kept"), personal("kept", "other")];
    assert_eq!(chain.submit_all(retries).await, [Duplicate, IdConflict]);
    let (erasure, admission) = chain.erase(&plan, Default::default()).await;
    assert_eq!(admission, Accepted);
    verdict(&chain, &erasure).await;
    let mark = Ok(json!({"erased_by": erasure}));
    for node in &nodes {
        assert_eq!(shown(&node.chain(), &gone).await, mark);
    }

    // A new replica needs neither the values nor the bucket.
    nodes[2].crash();
    nodes[2].disk = MemoryDisk::default();
    within("the catch-up", nodes[2].start().await.unwrap().ready()).await;
    let is_left = async || (unconfirmed(&chain).await == ["memory://bucket/test"]).then_some(());
    eventually("the replicas' confirmations", is_left).await;
    assert!(nodes.iter().all(|node| !confirms(node, "gone") && confirms(node, "kept")));
    assert!(!nodes[2].holds(&secret("kept")));

    bucket.heal();
    finished(&chain).await;
    assert!(!archived(&bucket, &secret("gone")));
    // Even an archive whose values are put back to before the erasure brings nothing back.
    bucket.objects().retain(|path, _| !path.contains("/values/"));
    bucket.objects().extend(before.into_iter().filter(|(path, _)| path.contains("/values/")));
    for node in &nodes {
        assert_eq!(shown(&node.chain(), &kept).await, Ok(secret("kept").into()));
        assert_eq!(shown(&node.chain(), &gone).await, mark);
        let chain = node.chain();
        assert!(found(&chain, search(&chain, "driver", &secret("gone"))).await.0.is_empty());
    }
    assert_eq!(chain.submit(personal("gone", "other")).await, Duplicate);
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn large_values_go_before_their_blocks_and_a_retry_is_still_recognised() {
    let bucket = MemoryBucket::default();
    let mut nodes = archiving(1, &bucket);
    nodes[0].config.archive.keep_bytes = ByteSize(256 << 10);
    let chain = nodes[0].up().await;
    let large = |id: &str, of: &str| personal(id, &of.repeat(8 << 10));
    for id in ids("event", 24) {
        deliver(&chain, vec![large(&id, &id)]).await;
        sleep(Duration::from_secs(2)).await;
    }
    let bytes = || nodes[0].disk.files("/chain/value-log").values().map(Vec::len).sum::<usize>();
    sleep(A_WHILE).await;
    assert!(bytes() < 512 << 10, "{}", bytes());
    assert_eq!(chain.status().archive.unwrap().first_local_block, 0);
    assert_eq!(driver(&chain, "event-0").await, Some(secret(&"event-0".repeat(8 << 10)).into()));

    take_down(&bucket, &nodes);
    let retries = vec![large("event-0", "event-0"), large("event-0", "other")];
    assert_eq!(chain.submit_all(retries).await, [Duplicate, IdConflict]);
    nodes[0].crash();
    nodes[0].bucket = None;
    let refusal = nodes[0].start().await.err().unwrap().to_string();
    assert!(refusal.contains("archive.url must be set"), "{refusal}");
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn lost_or_altered_object_of_pruned_values_is_named_and_costs_no_other_object() {
    let bucket = MemoryBucket::default();
    let mut nodes = archiving(1, &bucket);
    let chain = nodes[0].up().await;
    for ids in [&["first", "beside"][..], &["second"]] {
        deliver(&chain, ids.iter().map(|id| personal(id, id)).collect()).await;
        bury(&nodes, ids[0]).await;
    }
    let first = target(&chain, "first", PATIENCE).await.unwrap();
    let plan = ErasurePlan::new([].into(), "asked".into());
    let plan = chain.plan_erasure(plan, vec![first.clone()]).await.unwrap();
    let has = |it: &(String, bytes::Bytes)| occurrences(&it.1, &secret("first")) > 0;
    let (path, intact) = bucket.objects().clone().into_iter().find(has).unwrap();
    let objects =
        selvage_archive::ValueObjects::list(chain.setup.archive.as_ref().unwrap().values());
    let objects = objects.unwrap();
    let name = objects.covering(first.block.0).unwrap();
    let mut altered = objects.read(name).unwrap();
    altered.records[0].values[0].json = r#""forged""#.into();
    objects.write(&altered, name.height).unwrap();

    for fault in ["is damaged", "is missing"] {
        chain.replica().unwrap().ledger.chain_store.values.forget_archived();
        let error = shown(&chain, &first).await.unwrap_err();
        assert!(error.contains(fault) && error.contains("/values/"), "{error}");
        assert!(chain.status().archive.unwrap().problem.contains(fault));
        bucket.objects().remove(&path);
    }
    // An erasure that cannot reach the lost object is carried out once that is back, even by a leader
    // that has never seen it missing.
    chain.erase(&plan, Default::default()).await;
    deliver(&chain, vec![personal("third", "third")]).await;
    bury(&nodes, "third").await;
    nodes[0].crash();
    bucket.objects().insert(path, intact);
    let chain = nodes[0].up().await;
    sleep(A_WHILE).await;
    assert!(!bucket.objects().keys().any(|name| name.contains("gap-")));
    assert!(!archived(&bucket, &secret("first")));
    for id in ["beside", "second", "third"] {
        assert_eq!(driver(&chain, id).await, Some(secret(id).into()));
    }
    eventually("a whole archive", async || {
        chain.status().archive?.problem.is_empty().then_some(())
    })
    .await;
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn rules_see_an_entitys_pruned_value_and_sealing_never_waits_for_it() {
    let bucket = MemoryBucket::default();
    let mut nodes = archiving(1, &bucket);
    let ann = secret("ann");
    nodes[0].config.certification =
        rule(&format!("!entity.exists || entity.details.driver == '{ann}'"));
    let chain = nodes[0].up().await;
    let mut van = request("bob", "bob");
    van["entity_id"] = "van".into();
    deliver(&chain, vec![personal("ann", "ann"), concealed(van)]).await;
    bury(&nodes, "bob").await;

    take_down(&bucket, &nodes);
    assert_eq!(chain.submit(plain("waits", "truck", "left")).await, Unavailable);
    deliver(&chain, vec![plain("other", "crate", "made")]).await;
    assert_eq!(rejection(&chain, "other").await, None);

    // The verdicts are journaled, so a leader that inherits the events needs no bucket either.
    bucket.heal();
    sleep(A_WHILE).await;
    nodes[0].config.batching.batch_timeout = selvage_config::Interval::millis(30_000);
    let chain = nodes[0].restart().await;
    let both = vec![plain("waits", "truck", "left"), plain("bad", "van", "left")];
    assert_eq!(chain.submit_all(both).await, [Accepted; 2]);
    bucket.fail_after(0, false);
    nodes[0].crash();
    let chain = nodes[0].up().await;
    assert_eq!(rejection(&chain, "waits").await, None);
    assert_eq!(rejection(&chain, "bad").await.as_deref(), Some("no"));
}

#[tokio::test(crate = "sandboxed", start_paused = true)]
async fn exact_search_reads_only_what_it_finds_and_windows_add_up_to_the_whole() {
    let bucket = MemoryBucket::default();
    let mut nodes = archiving(1, &bucket);
    let (chain, mut blocks) = (nodes[0].up().await, Vec::new());
    for (number, id) in ids("trip", 40).iter().enumerate() {
        let mut sent = request(id, id);
        let stops = Vec::from_iter(0..if number == 7 { 100 } else { number % 3 });
        sent["details"]["route"] = json!({"km": number % 10, "stops": stops});
        sent["erasable"] = json!(["route"]);
        deliver(&chain, vec![concealed(sent)]).await;
        blocks.push(target(&chain, id, PATIENCE).await.unwrap().block.0);
    }
    bury(&nodes, "trip-39").await;
    let chain = nodes[0].restart().await;
    sleep(A_WHILE).await;
    let of = |is_wanted: fn(usize) -> bool| {
        Vec::from_iter((0..40).filter(|it| is_wanted(*it)).map(|it| blocks[it]))
    };
    for (name, text, expected) in [
        ("driver", &*secret("trip-11"), of(|it| it == 11)),
        ("route.km", "3.0", of(|it| it % 10 == 3)),
        ("route.km.gt", "7", of(|it| it % 10 > 7)),
        ("route.stops", "1", of(|it| it % 3 == 2 || it == 7)),
        ("route.stops", "99", of(|it| it == 7)),
    ] {
        for is_descending in [false, true] {
            let whole = search(&chain, name, text);
            let (mut rest, mut all) =
                (ValueSearch { is_descending, matches_max: 1, ..whole }, Vec::new());
            while !rest.blocks.is_empty() {
                let (blocks, window) = found(&chain, rest.clone()).await;
                assert!(blocks.len() <= 2 && blocks.iter().all(|it| window.blocks.contains(it)));
                all.extend(blocks);
                rest.blocks = match is_descending {
                    true => rest.blocks.start..window.blocks.start,
                    false => window.blocks.end..rest.blocks.end,
                };
                let limit = (!rest.blocks.is_empty()).then_some(SearchLimit::Matches);
                assert_eq!(window.stopped_by, limit);
            }
            all.sort_unstable();
            assert_eq!(all, expected, "{name}={text}");
        }
    }

    // A search that finds nothing reads neither the bucket nor the value log.
    take_down(&bucket, &nodes);
    let store = &chain.replica().unwrap().ledger.chain_store.values;
    let segments = nodes[0].disk.files("/chain/value-log").into_keys();
    let oldest = segments.filter(|it| it.extension().is_some_and(|it| it == "log")).min().unwrap();
    nodes[0].disk.damage(oldest, |bytes| bytes[60] ^= 1);
    assert!(found(&chain, search(&chain, "driver", "nobody")).await.0.is_empty());
    assert!(store.damage.borrow().is_none());
    assert!(chain.matching_values(search(&chain, "driver", &secret("trip-30"))).await.is_err());
}
