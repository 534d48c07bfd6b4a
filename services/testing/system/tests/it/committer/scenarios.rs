//! End-to-end tests of cases that committers have got wrong, from the orderer to the database.
//!
//! Each test states the statuses that the model must give, and the cluster must then match the
//! model.

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use prost::Message;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};
use selvage_client::grpc::dial;
use selvage_config::{Release, Tls};
use selvage_ledger::{BlockNumber, Height, KEY_BYTES_MAX, Status, block, envelope};
use selvage_model::{
    chain::ChainBuilder,
    serial::{Part, Rule, Signers},
};
use selvage_proto::{
    applicationpb::Tx,
    servicepb::{CoordinatorBatch, TxWithRef, coordinator_client::CoordinatorClient},
};
use selvage_testkit::{eventually, within};

use super::{
    cluster::{Cluster, Shape, Storage},
    oracle,
};

const STORAGES: [Storage; 2] = [Storage::Embedded, Storage::Postgres];

/// Commits the chain that `script` builds, on both kinds of store. The namespace `ns` is created
/// first, with `rule`.
async fn commit(shape: Shape, rule: Rule, script: impl Fn(&mut ChainBuilder)) {
    for storage in STORAGES {
        let (mut cluster, mut chain) = Cluster::start(storage, shape).await;
        create(&mut chain, &rule);
        script(&mut chain);
        cluster.check(&mut chain).await;
    }
}

fn create(chain: &mut ChainBuilder, rule: &Rule) {
    assert_eq!(chain.submit("create", vec![chain.policy_part("ns", rule)]), Status::COMMITTED);
    chain.cut();
}

/// Returns a valid write of the key `k` in `ns`.
fn write(chain: &ChainBuilder) -> Part {
    chain.part("ns", [("k", "v")])
}

#[tokio::test]
async fn endorsements_cover_metadata() {
    commit(Shape::default(), Rule::Key(0), |chain| {
        let metadata = vec![Bytes::from("note")];
        let intact = chain.submit_with_metadata("intact", metadata.clone(), vec![write(chain)]);
        let forged = Part { signers: Signers::Forger, ..write(chain) };
        let changed = chain.submit_with_metadata("changed", metadata, vec![forged]);
        assert_eq!([intact, changed], [Status::COMMITTED, Status::SIGNATURE_INVALID]);
    })
    .await;
}

#[tokio::test]
async fn a_transaction_that_changes_its_own_policy_is_judged_by_the_old_one() {
    for release in [Release::Waves, Release::Runs] {
        commit(Shape { release, ..Shape::default() }, Rule::Key(0), |chain| {
            let both = vec![chain.policy_part("ns", &Rule::Key(2)), write(chain)];
            assert_eq!(chain.submit("both", both), Status::COMMITTED);
            let old = Part { signers: Signers::Key(0), ..write(chain) };
            assert_eq!(chain.submit("old key", vec![old]), Status::SIGNATURE_INVALID);
            assert_eq!(chain.submit("new key", vec![write(chain)]), Status::COMMITTED);
        })
        .await;
    }
}

#[tokio::test]
async fn a_config_waits_for_slow_transactions_however_many_were_malformed() {
    let waves = Shape { release: Release::Waves, ..Shape::default() };
    commit(waves, Rule::Members(1, [2].into()), |chain| {
        for n in 0..30 {
            assert_eq!(chain.submit(&format!("bad {n}"), Vec::new()), Status::EMPTY_NAMESPACES);
        }
        chain.cut();
        // Each transaction waits for the previous one to commit, so a config that was released
        // early would overtake them.
        for n in 0..20 {
            assert_eq!(chain.submit(&format!("slow {n}"), vec![write(chain)]), Status::COMMITTED);
        }
        assert_eq!(chain.reconfigure([0, 1].into()), Status::COMMITTED);
        assert_eq!(chain.submit("after", vec![write(chain)]), Status::SIGNATURE_INVALID);
    })
    .await;
}

#[tokio::test]
async fn versions_and_keys_beyond_the_database_get_a_status() {
    commit(Shape::default(), Rule::Key(0), |chain| {
        // `u64::MAX` has the same signed bytes as a missing version, which would commit.
        for version in [1 << 63, u64::MAX] {
            let mut part = write(chain);
            part.namespace.read_writes[0].version = Some(version);
            assert_eq!(chain.submit(&format!("{version}"), vec![part]), Status::MVCC_CONFLICT);
        }
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        for (length, status) in [
            (KEY_BYTES_MAX, Status::COMMITTED),
            (KEY_BYTES_MAX + 1, Status::BAD_ENVELOPE_PAYLOAD),
            (3000, Status::BAD_ENVELOPE_PAYLOAD),
        ] {
            let incompressible: Vec<u8> = (0..length).map(|_| rng.random()).collect();
            let part = chain.part("ns", [(incompressible, "v")]);
            assert_eq!(chain.submit(&format!("{length}"), vec![part]), status);
        }
        assert_eq!(chain.submit("after", vec![write(chain)]), Status::COMMITTED);
    })
    .await;
}

#[tokio::test]
async fn namespaces_that_share_45_characters_check_reads_against_their_own_keys() {
    commit(Shape { release: Release::Waves, ..Shape::default() }, Rule::Key(0), |chain| {
        let [first, second] = ["1", "2"].map(|end| "n".repeat(45) + end);
        for id in [&first, &second] {
            assert_eq!(
                chain.submit(id, vec![chain.policy_part(id, &Rule::Key(0))]),
                Status::COMMITTED
            );
        }
        // The second transaction reads the first one's key. The third is in the other namespace,
        // and must not find it.
        for (id, namespace, version, status) in [
            ("create k", &first, None, Status::COMMITTED),
            ("own", &first, Some(0), Status::COMMITTED),
            ("other", &second, Some(1), Status::MVCC_CONFLICT),
            ("absent", &second, None, Status::COMMITTED),
        ] {
            let mut part = chain.part(namespace, [("k", "v")]);
            part.namespace.read_writes[0].version = version;
            assert_eq!(chain.submit(id, vec![part]), status);
            chain.cut();
        }
    })
    .await;
}

#[tokio::test]
async fn an_eddsa_key_of_the_wrong_length_verifies_nothing() {
    commit(Shape::default(), Rule::NoOne, |chain| {
        assert_eq!(chain.submit("use", vec![write(chain)]), Status::SIGNATURE_INVALID);
        let mend = chain.policy_part("ns", &Rule::Key(1));
        assert_eq!(chain.submit("mend", vec![mend]), Status::COMMITTED);
        assert_eq!(chain.submit("use again", vec![write(chain)]), Status::COMMITTED);
    })
    .await;
}

#[tokio::test]
async fn a_transaction_resent_after_its_commit_keeps_its_status_and_writes_once() {
    for storage in STORAGES {
        let (mut cluster, mut chain) =
            Cluster::start(storage, Shape { vcs: 2, ..Shape::default() }).await;
        create(&mut chain, &Rule::Key(0));
        cluster.check(&mut chain).await;

        cluster.vcs.iter().for_each(|vc| vc.link.hold_replies(true));
        assert_eq!(chain.submit("once", vec![write(&chain)]), Status::COMMITTED);
        chain.cut();
        cluster.orderer.publish(chain.blocks());
        let reader = cluster.store.latest();
        eventually("the commit", async || reader.statuses(&["once"]).await.unwrap().remove(0))
            .await;

        // Swap the two links, so that the transaction is resent to the VC that did not commit it.
        let [first, second] = [0, 1].map(|number| cluster.vcs[number].address);
        for (vc, other) in cluster.vcs.iter().zip([second, first]) {
            vc.link.redirect(other);
            vc.link.cut();
            vc.link.hold_replies(false);
        }
        cluster.check(&mut chain).await;
    }
}

#[tokio::test]
async fn of_one_id_at_two_heights_the_earlier_is_judged() {
    for (storage, release) in STORAGES.into_iter().zip([Release::Waves, Release::Runs]) {
        // Use no sidecar, because it would filter out the repeated id before the coordinator saw
        // it.
        let shape = Shape { release, sidecars: 0, vcs: 2, ..Shape::default() };
        let (cluster, mut chain) = Cluster::start(storage, shape).await;
        create(&mut chain, &Rule::Key(0));
        // These transactions delay the first use of the id. The later uses depend on nothing but
        // the id.
        for n in 0..5 {
            chain.submit(&format!("before {n}"), vec![write(&chain)]);
        }
        assert_eq!(chain.submit("same", vec![write(&chain)]), Status::COMMITTED);
        for key in ["in the same block", "in the next block"] {
            let again = chain.part("ns", [(key, "v")]);
            assert_eq!(chain.submit("same", vec![again]), Status::DUPLICATE_TX_ID);
            chain.cut();
        }

        let statuses = within("statuses", send_directly(&cluster, &chain)).await;
        assert_eq!(statuses, chain.statuses().concat());
        oracle::assert_state(&cluster.store, &chain).await;
    }
}

/// Sends a whole chain of one config and well-formed transactions straight to the coordinator, and
/// returns the statuses.
async fn send_directly(cluster: &Cluster, chain: &ChainBuilder) -> Vec<Status> {
    let batches = (0..).zip(chain.blocks()).map(|(number, block)| {
        let txs = (0..).zip(block::entries(block)).map(|(index, entry)| {
            let scanned = envelope::scan(entry).unwrap();
            let content = match number {
                0 => envelope::config_tx(entry.clone()),
                _ => Tx::decode(scanned.data).unwrap(),
            };
            let name = Height::new(BlockNumber(number), index).tx_ref(scanned.tx_id);
            TxWithRef { r#ref: Some(name), content: Some(content) }
        });
        CoordinatorBatch { txs: txs.collect(), ..CoordinatorBatch::default() }
    });
    let batches = stream::iter(Vec::from_iter(batches)).chain(stream::pending());
    let mut coordinator =
        CoordinatorClient::new(dial(cluster.coordinators[0].endpoint(), &Tls::default()));
    let mut answers = coordinator.block_processing(batches).await.unwrap().into_inner();

    let mut statuses = Vec::new();
    while statuses.len() < chain.statuses().concat().len() {
        statuses.extend(answers.message().await.unwrap().unwrap().status);
    }
    statuses.sort_by_key(|answer| answer.r#ref.as_ref().map(Height::from));
    statuses.iter().map(|answer| Status(answer.status)).collect()
}
