//! Whatever the workload, the sizes and the faults, a Committer does what the serial model does.
//!
//! A seed fixes the entries, the cluster's shape and the order of faults, though not their exact
//! timing. `SELVAGE_SEEDS=100..400` runs that range in place of the usual few, and `SELVAGE_SEEDS=7`
//! that seed alone.

use std::{env, ops::Range, time::Duration};

use rand::{
    RngExt, SeedableRng,
    rngs::Xoshiro256PlusPlus as Rng,
    seq::{IndexedRandom, IteratorRandom},
};
use selvage_config::Release;
use selvage_testkit::Proxy;
use selvage_workload::chain::Mix;
use tokio::time::sleep;

use super::cluster::{Cluster, Shape, Storage};

const USUAL_SEEDS: Range<u64> = 0..2;
const ENTRIES: usize = 300;
/// The chain is published in this many parts, with a fault after each.
const STEPS: usize = 16;

#[tokio::test]
async fn waves_on_the_embedded_store_equal_the_serial_model() {
    each_seed(Release::Waves, Storage::Embedded).await;
}

#[tokio::test]
async fn runs_on_the_embedded_store_equal_the_serial_model() {
    each_seed(Release::Runs, Storage::Embedded).await;
}

#[tokio::test]
async fn waves_on_postgres_equal_the_serial_model() {
    each_seed(Release::Waves, Storage::Postgres).await;
}

#[tokio::test]
async fn runs_on_postgres_equal_the_serial_model() {
    each_seed(Release::Runs, Storage::Postgres).await;
}

async fn each_seed(release: Release, storage: Storage) {
    for seed in seeds() {
        // One seed is another trial in each of the four tests.
        let mut rng = Rng::seed_from_u64(seed << 2 | (release as u64) << 1 | storage as u64);
        let shape = shape(&mut rng, release);
        println!("SELVAGE_SEEDS={seed} {storage:?} {shape:?}");
        trial(&mut rng, storage, shape).await;
    }
}

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("SELVAGE_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("SELVAGE_SEEDS is N or FIRST..END");
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    };
    assert!(!seeds.is_empty(), "SELVAGE_SEEDS={text} holds no seed");
    seeds
}

fn shape(rng: &mut Rng, release: Release) -> Shape {
    let mut one_of = |sizes: &[usize]| *sizes.choose(rng).unwrap();
    Shape {
        release,
        verifiers: one_of(&[1, 2, 3]),
        vcs: one_of(&[1, 2, 2, 3]),
        coordinators: 2,
        sidecars: one_of(&[1, 2]),
        chunk_size: one_of(&[1, 7, 500]),
        release_size: one_of(&[1, 3, 16, 2000]),
        commit_size: one_of(&[1, 10, 20_000]),
        commit_workers: one_of(&[1, 2, 4]),
        waiting_txs_limit: one_of(&[5, 40, 100_000, 100_000]),
    }
}

async fn trial(rng: &mut Rng, storage: Storage, shape: Shape) {
    let (mut cluster, mut chain) = Cluster::start(storage, shape).await;
    chain.extend(rng.random(), ENTRIES, Mix::FULL);

    let mut published = 0;
    for step in 1..=STEPS {
        // Without catching up now and then, all faults would strike the first few blocks.
        if rng.random_ratio(1, 3) {
            heal(&mut cluster);
            cluster.reach(published).await;
        }
        published = chain.blocks().len() * step / STEPS;
        cluster.orderer.publish(&chain.blocks()[..published]);
        // No outcome depends on this pause. It only moves the fault through the pipeline.
        sleep(Duration::from_millis(rng.random_range(0..25))).await;
        strike(&mut cluster, rng).await;
    }
    heal(&mut cluster);
    cluster.check(&mut chain).await;

    // What woke up late has had the time of that check to do harm.
    chain.extend(rng.random(), ENTRIES / 10, Mix::FULL);
    cluster.check(&mut chain).await;
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A link breaks.
    Cut,
    /// What is sent over a link arrives only after the next healing, if the link lasts until then.
    HoldRequests,
    /// Likewise for the answers, so work is done that nobody hears of.
    HoldReplies,
    Restart,
    Crash,
    /// A VC stalls with work in hand and loses its stream. It wakes after others have moved on.
    LateVc,
    /// A sidecar turns to another coordinator, while the old one still has its work.
    FailOver,
}

async fn strike(cluster: &mut Cluster, rng: &mut Rng) {
    use Fault::*;
    let faults =
        [Cut, Cut, HoldRequests, HoldReplies, Restart, Crash, Crash, LateVc, LateVc, FailOver];
    let fault = *faults.choose(rng).unwrap();
    println!("  {fault:?}");
    match fault {
        Cut => links(cluster).choose(rng).unwrap().cut(),
        HoldRequests => links(cluster).choose(rng).unwrap().hold_requests(true),
        HoldReplies => links(cluster).choose(rng).unwrap().hold_replies(true),
        Restart => {
            // A clean stop may wait for calls in progress, which must not wait for us.
            heal(cluster);
            cluster.services().choose(rng).unwrap().restart().await;
        }
        Crash => cluster.services().choose(rng).unwrap().crash().await,
        LateVc => {
            let number = rng.random_range(0..cluster.vcs.len());
            match cluster.database_links.get(number).filter(|_| rng.random()) {
                Some(link) => link.hold_requests(true),
                None => cluster.vcs[number].freeze(),
            }
            sleep(Duration::from_millis(rng.random_range(0..25))).await;
            cluster.vcs[number].link.cut();
        }
        FailOver => {
            let (sidecars, first) = (cluster.sidecars.len(), rng.random_range(0..2));
            for (uplink, number) in cluster.uplinks.iter().zip(first..first + sidecars) {
                uplink.redirect(cluster.coordinators[number % 2].link.address());
                uplink.cut();
            }
        }
    }
}

/// Every link that carries the Committer's own work.
fn links(cluster: &Cluster) -> impl Iterator<Item = &Proxy> {
    let pools = cluster.verifiers.iter().chain(&cluster.vcs).map(|service| &service.link);
    pools.chain(&cluster.uplinks).chain(&cluster.database_links)
}

fn heal(cluster: &mut Cluster) {
    cluster.services().for_each(|service| service.thaw());
    for link in links(cluster) {
        link.hold_requests(false);
        link.hold_replies(false);
    }
}
