//! Several coordinators commit the same chain at once, each in different batches. The results must
//! equal serial execution.

use std::collections::{BTreeMap, HashSet};

use futures_util::future::join_all;
use prost::Message;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_ledger::view::VcTxView;

use super::*;
use crate::committer::Committer;

on_both_stores!(Vc::with_config; racing_coordinators_equal_serial_execution);

/// Generates random transactions, and executes them serially to get the expected results.
#[derive(Default)]
struct Model {
    rows: BTreeMap<String, (String, u64)>,
    ids: HashSet<String>,
}

impl Model {
    fn next(&mut self, random: &mut StdRng, name: String, keys: u32, faults: f64) -> (Tx, Status) {
        let repeated = self.ids.iter().min().filter(|_| random.random_bool(faults / 4.0));
        let mut tx = tx(repeated.unwrap_or(&name)).within("a", 0);
        let (mut status, mut written) = (Status::COMMITTED, Vec::new());
        let first = random.random_range(0..keys);
        for offset in 0..random.random_range(1..=3) {
            let key = format!("{keys}/{}", (first + offset) % keys);
            let actual = self.rows.get(&key).map(|(_, version)| *version);
            let near = (actual.unwrap_or(0) + random.random_range(0..4)).checked_sub(2);
            let claimed = if random.random_bool(faults) { near } else { actual };
            let (reads, writes) =
                [(true, false), (true, true), (false, true)][random.random_range(0..3)];
            tx = match (reads, writes) {
                (true, false) => tx.reads(&key, claimed),
                (true, true) => tx.writes(&key, claimed, &name),
                (false, _) => tx.overwrites(&key, &name),
            };
            if reads && claimed != actual {
                status = Status::MVCC_CONFLICT;
            }
            written.extend(writes.then(|| (key, actual.map_or(0, |version| version + 1))));
        }
        if random.random_bool(faults / 2.0) {
            status = Status::SIGNATURE_INVALID;
            tx = tx.rejected(status);
        }
        if !self.ids.insert(tx.id.clone()) {
            status = Status::DUPLICATE_TX_ID;
        }
        if status == Status::COMMITTED {
            self.rows
                .extend(written.into_iter().map(|(key, version)| (key, (name.clone(), version))));
        }
        (tx, status)
    }
}

async fn racing_coordinators_equal_serial_execution(vc: Vc) {
    let mut model = Model::default();
    // Each workload gives the number of keys, the fraction of faulty transactions, the number of
    // transactions, and the longest run.
    let workloads = [
        (3, 0.3, 300, 4),
        (5, 0.05, 400, 12),
        (40, 0.1, 600, 60),
        (4, 0.0, 300, 30),
        (3000, 0.001, 2400, 900),
    ];
    for (seed, (keys, faults, length, run_max)) in (1..).zip(workloads) {
        let mut random = StdRng::seed_from_u64(seed);
        let next = |index| model.next(&mut random, format!("{seed}.{index}"), keys, faults);
        let (txs, expected): (Vec<_>, Vec<_>) = (0..length).map(next).unzip();
        let encoded =
            Vec::from_iter(batch(seed, txs).transactions.iter().map(Message::encode_to_vec));
        let block = Vec::from_iter(encoded.iter().map(|tx| VcTxView::new(tx).unwrap()));

        let coordinator = async |number: u64| {
            let mut random = StdRng::seed_from_u64(seed << 8 | number);
            let mut committer = Committer::new(vc.store.clone(), Default::default());
            let mut start = 0_usize;
            while start < length {
                let end = length.min(start + random.random_range(1..=run_max));
                // Simulate a restart: a new committer starts by guessing, and some transactions are
                // replayed.
                if number == 0 || random.random_bool(0.1) {
                    committer = Committer::new(vc.store.clone(), Default::default());
                    start = start.saturating_sub(random.random_range(0..=number as usize));
                }
                let run = &block[start..end];
                let statuses = committer.commit("", run, &Default::default()).await.unwrap();
                assert_eq!(statuses, expected[start..end], "seed {seed}, entries {start}..{end}");
                start = end;
            }
        };
        within("the coordinators", join_all((0..3).map(coordinator))).await;

        let rows =
            model.rows.iter().map(|(key, (value, version))| format!("{key}={value}@{version}"));
        assert_eq!(vc.state("a").await, rows.collect::<Vec<_>>(), "seed {seed}");
    }
}
