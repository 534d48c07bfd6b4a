//! Runs every service as a real process, from Broadcast to PostgreSQL, and injects one fault after
//! another.
//!
//! `make test` injects each kind of fault once. `SELVAGE_FAULTS=200` continues until that many have
//! been injected, and `SELVAGE_SEEDS` chooses other transactions and another order.

mod checker;
mod clocks;
mod cluster;
mod faults;
mod load;

use std::{collections::BTreeMap, env};

use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use selvage_model::chain::ChainBuilder;
use selvage_testkit::{seeds, within};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::{cluster::Cluster, faults::Fault};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn statuses_and_state_equal_the_serial_model_through_every_fault() {
    let count =
        env::var("SELVAGE_FAULTS").map(|it| it.parse().expect("SELVAGE_FAULTS is a number"));
    for seed in seeds(0..1) {
        println!("SELVAGE_SEEDS={seed}");
        trial(StdRng::seed_from_u64(seed), count.clone().unwrap_or(Fault::all().len())).await;
    }
}

async fn trial(mut rng: StdRng, count: usize) {
    let chain = ChainBuilder::new("127.0.0.1:7050");
    let (sent, stop) = (watch::Sender::new(Vec::new()), CancellationToken::new());
    let mut cluster = Cluster::start(&chain, sent.subscribe()).await;
    let replicas = cluster.addresses("ordering");
    let writer =
        tokio::spawn(load::write(chain, rng.random(), replicas, sent.clone(), stop.clone()));
    let query = cluster.addresses("query")[0];
    let reader = tokio::spawn(load::read(query, sent.subscribe(), stop.clone()));

    cluster.progress().await;
    let (mut due, mut injected) = (Vec::new(), BTreeMap::<_, usize>::new());
    for number in 1..=count {
        if due.is_empty() {
            due = Fault::all();
            due.shuffle(&mut rng);
        }
        let fault = due.pop().unwrap();
        println!("{number:>4} {fault:?}");
        fault.inject(&mut cluster, &mut rng).await;
        *injected.entry(fault).or_default() += 1;
        // Sometimes skip this wait, so that the next fault hits during the recovery from this one.
        if rng.random_ratio(2, 3) {
            cluster.progress().await;
        }
    }
    stop.cancel();
    let chain = within("the last transactions", writer).await.unwrap();
    let reads = reader.await.unwrap();
    let sent = sent.borrow().clone();
    checker::check(&mut cluster, &chain, &sent).await;
    println!("{injected:?}\n{} transactions and {reads} reads of statuses are right", sent.len());
}
