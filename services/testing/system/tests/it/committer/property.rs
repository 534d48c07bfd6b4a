//! Tests that a Committer matches the serial model for any workload, batch sizes and faults.
//!
//! A seed determines the entries, the cluster's shape and the order of the faults, but not their
//! exact timing. `SELVAGE_SEEDS=100..400` runs that range instead of seed 0, and `SELVAGE_SEEDS=7`
//! runs only that seed.

use std::{ops::Range, time::Duration};

use rand::{
    RngExt, SeedableRng,
    rngs::Xoshiro256PlusPlus as Rng,
    seq::{IndexedRandom, IteratorRandom},
};
use selvage_config::Release;
use selvage_model::chain::{ChainBuilder, Mix};
use selvage_testkit::{Proxy, seeds};
use tokio::time::sleep;

use super::cluster::{Cluster, Shape, Storage};

const USUAL_SEEDS: Range<u64> = 0..1;
const ENTRIES: usize = 200;
/// The chain is published in about this many parts, with a fault after each.
const STEPS: usize = 14;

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
    for seed in seeds(USUAL_SEEDS) {
        // Mix in the parameters, so that one seed gives a different trial in each of the four
        // tests.
        let mut rng = Rng::seed_from_u64(seed << 2 | (release as u64) << 1 | storage as u64);
        let shape = shape(&mut rng, release);
        println!("SELVAGE_SEEDS={seed} {storage:?} {shape:?}");
        Trial::run(rng, storage, shape).await;
    }
}

fn shape(rng: &mut Rng, release: Release) -> Shape {
    let mut one_of = |sizes: &[usize]| *sizes.choose(rng).unwrap();
    let sidecars = one_of(&[1, 1, 2]);
    Shape {
        release,
        verifiers: one_of(&[1, 2, 3]),
        vcs: one_of(&[1, 2, 2, 3]),
        coordinators: sidecars + 1,
        sidecars,
        chunk_size: one_of(&[1, 7, 500]),
        release_size: one_of(&[1, 3, 16, 2000]),
        commit_size: one_of(&[1, 10, 20_000]),
        commit_workers: one_of(&[1, 2, 4]),
        waiting_txs_limit: one_of(&[5, 40, 100_000, 100_000]),
    }
}

struct Trial {
    rng: Rng,
    cluster: Cluster,
    chain: ChainBuilder,
    published: usize,
    /// The index of each sidecar's coordinator, followed by the index of the spare coordinator.
    routes: Vec<usize>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// A link's connections are closed.
    Cut,
    /// A link holds back requests until the next call of `heal`, or loses them if it is cut first.
    HoldRequests,
    /// A link holds back replies in the same way, so work is done without the caller learning of
    /// it.
    HoldReplies,
    Restart,
    Crash,
    /// A sidecar switches to the spare coordinator, while the old one still has its work in flight.
    FailOver,
    /// A VC stalls with unfinished work, and resumes it after other VCs have committed past it.
    LateVc,
}

impl Trial {
    async fn run(mut rng: Rng, storage: Storage, shape: Shape) {
        let (cluster, mut chain) = Cluster::start(storage, shape).await;
        chain.extend(rng.random(), ENTRIES, Mix::FULL);
        let routes = (0..shape.coordinators).collect();
        let mut trial = Self { rng, cluster, chain, published: 0, routes };

        while trial.published < trial.chain.blocks().len() {
            // Let the cluster catch up now and then. Otherwise all faults would hit the first few
            // blocks.
            if trial.rng.random_ratio(1, 3) {
                trial.heal();
                trial.cluster.reach(trial.published).await;
            }
            trial.publish().await;
            trial.inject_fault().await;
        }
        trial.heal();
        // These entries read the keys that a late VC might have corrupted.
        trial.chain.extend(trial.rng.random(), ENTRIES / 10, Mix::FULL);
        trial.cluster.check(&mut trial.chain).await;
    }

    async fn publish(&mut self) {
        let blocks = self.chain.blocks();
        self.published = blocks.len().min(self.published + blocks.len().div_ceil(STEPS));
        self.cluster.orderer.publish(&blocks[..self.published]);
        // No result depends on this pause. It only varies the pipeline stage that the next fault
        // hits.
        sleep(Duration::from_millis(self.rng.random_range(0..50))).await;
    }

    async fn inject_fault(&mut self) {
        use Fault::*;
        let Self { rng, cluster, .. } = self;
        let faults = [Cut, Cut, HoldRequests, HoldReplies, Restart, Crash, Crash, FailOver, LateVc];
        let fault = *faults.choose(rng).unwrap();
        println!("  {fault:?}");
        match fault {
            Cut => links(cluster).choose(rng).unwrap().cut(),
            HoldRequests => links(cluster).choose(rng).unwrap().hold_requests(true),
            HoldReplies => links(cluster).choose(rng).unwrap().hold_replies(true),
            Crash => cluster.services().choose(rng).unwrap().crash().await,
            Restart => {
                // A graceful stop may wait for calls in progress, so those must not be held back.
                self.heal();
                self.cluster.services().choose(&mut self.rng).unwrap().restart().await;
            }
            FailOver => self.fail_over(),
            LateVc if cluster.vcs.len() == 1 => cluster.vcs[0].freeze(),
            LateVc => self.overtake_a_vc().await,
        }
    }

    /// Swaps the first sidecar's coordinator with the spare one.
    fn fail_over(&mut self) {
        let spare = self.routes.len() - 1;
        self.routes.swap(0, spare);
        self.cluster.uplinks[0].redirect(self.cluster.coordinators[self.routes[0]].link.address());
        self.cluster.uplinks[0].cut();
    }

    /// Stalls a VC while another commits past it. The stalled VC keeps its stream from the old
    /// coordinator, so it never learns that its work is stale.
    async fn overtake_a_vc(&mut self) {
        self.heal();
        self.cluster.reach(self.published).await;
        match (self.cluster.database_links.first(), self.rng.random_range(0..3)) {
            (Some(link), 0) => link.hold_requests(true),
            (Some(link), 1) => link.hold_replies(true),
            _ => self.cluster.vcs[0].freeze(),
        }
        self.publish().await;

        // The redirect applies only to new connections, so restart the coordinator that takes over.
        self.cluster.vcs[0].link.redirect(self.cluster.vcs[1].address);
        self.cluster.coordinators[*self.routes.last().unwrap()].crash().await;
        self.fail_over();
        self.publish().await;
        self.cluster.reach_at(0, self.published).await;
        self.cluster.vcs[0].link.redirect(self.cluster.vcs[0].address);
        self.heal();
    }

    fn heal(&mut self) {
        self.cluster.services().for_each(|service| service.thaw());
        for link in links(&self.cluster) {
            link.hold_requests(false);
            link.hold_replies(false);
        }
    }
}

/// Returns every link between the Committer's services and to its database.
fn links(cluster: &Cluster) -> impl Iterator<Item = &Proxy> {
    let pools = cluster.verifiers.iter().chain(&cluster.vcs).map(|service| &service.link);
    pools.chain(&cluster.uplinks).chain(&cluster.database_links)
}
