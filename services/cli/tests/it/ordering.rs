//! Tests `selvage start ordering`, killed at random moments under load.

mod damage;
mod followed;
mod no_quorum;
mod volumes;

use std::{
    fs,
    path::{Path, PathBuf},
};

use futures_util::future::join_all;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use selvage_client::rest::{NewEvent, Status};
use selvage_ledger::{block, envelope};
use selvage_storage::Directory;
use selvage_testkit::{Process, eventually, free_port, within};
use serde_json::json;
use tokio::process::Command;

use crate::{
    replicas::{Load, Replica},
    service::{found, program},
};

impl Replica {
    /// Configures `count` replicas, and founds their chain.
    pub(crate) fn cluster(root: &Path, count: usize) -> Vec<Self> {
        let replicas = Self::configure(root, count);
        found(&replicas[0].directory, "settings.yaml");
        replicas
    }

    pub(crate) fn start(&self) -> Process {
        self.start_with(program())
    }
}

async fn survives_kills(count: usize, seed: u64) {
    let root = tempfile::tempdir().unwrap();
    let replicas = Replica::cluster(root.path(), count);
    let mut processes: Vec<_> = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;

    let (load, mut random) = (Load::default(), StdRng::seed_from_u64(seed));
    let faults = async {
        // Kill each replica in turn, which includes the leader, and after each round all at once.
        let everyone: Vec<_> = (0..count).collect();
        for victims in everyone.chunks(1).chain([&everyone[..]]).cycle().take(6) {
            load.progress(random.random_range(20..80)).await;
            for victim in victims {
                processes[*victim].kill().await;
            }
            if victims.len() < count {
                load.progress(random.random_range(20..80)).await;
            }
            victims.iter().for_each(|victim| processes[*victim] = replicas[*victim].start());
            join_all(replicas.iter().map(Replica::ready)).await;
        }
    };
    load.during(&replicas, faults).await;
    load.check(&replicas, &mut processes).await;
}

#[tokio::test]
async fn one_replica_gives_each_acknowledged_event_one_verdict_through_kills() {
    survives_kills(1, 1).await;
}

#[tokio::test]
async fn three_replicas_keep_identical_blocks_and_every_acknowledged_event_through_kills() {
    survives_kills(3, 2).await;
}
