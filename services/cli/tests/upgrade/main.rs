//! Upgrades three ordering replicas from release 0.1.0 to this build, one at a time and under load.
//!
//! `make upgrade` runs this test. `SELVAGE_OLD_BIN` names the `selvage` program of release 0.1.0.
#![cfg(test)]

#[path = "../it/replicas.rs"]
mod replicas;

use std::{env, ffi::OsString, time::Duration};

use futures_util::future::join_all;
use selvage_client::grpc::dial;
use selvage_config::{Endpoint, Tls};
use selvage_proto::selvage::v1::{
    DescribeRequest, ReplicaStatus, ordering_admin_client::OrderingAdminClient,
};
use selvage_testkit::{Process, eventually};
use tokio::time::sleep;

use self::replicas::{Load, Replica};

/// The number of acknowledgements to wait for between two steps.
const STEP_EVENTS: usize = 60;
/// How long the leader is given to raise the level by mistake. This is several election timeouts.
const HOLD_TIME: Duration = Duration::from_secs(3);

/// Three replicas under load, and the program that each of them runs.
struct Cluster<'a> {
    replicas: &'a [Replica],
    load: &'a Load,
    programs: [OsString; 3],
    processes: Vec<Process>,
}

impl Cluster<'_> {
    async fn status(&self, index: usize) -> ReplicaStatus {
        let endpoint: Endpoint = self.replicas[index].address("server").parse().unwrap();
        let mut admin = OrderingAdminClient::new(dial(endpoint, &Tls::default()));
        let describe =
            async || admin.describe(DescribeRequest { chain: "default".into() }).await.ok();
        eventually("a replica's status", describe).await.into_inner()
    }

    /// Returns the chain's format level according to one replica. Release 0.1.0 reports none.
    async fn level(&self, index: usize) -> u32 {
        self.status(index).await.format_level.max(1)
    }

    async fn leads(&self, index: usize) -> bool {
        let status = self.status(index).await;
        status.leader_id != 0 && status.leader_id == status.replica_id
    }

    async fn leader(&self) -> usize {
        let find = async || {
            join_all((0..3).map(|index| self.leads(index)))
                .await
                .into_iter()
                .position(|leads| leads)
        };
        eventually("a leader", find).await
    }

    async fn stop(&mut self, index: usize) {
        assert!(self.processes[index].terminate().await.success());
    }

    async fn start(&mut self, index: usize) {
        self.processes[index] = self.replicas[index].start_with(&self.programs[index]);
        self.replicas[index].ready().await;
    }

    async fn upgrade(&mut self, index: usize) {
        self.stop(index).await;
        self.load.progress(STEP_EVENTS).await;
        self.assert_level_1((0..3).filter(|other| *other != index)).await;
        self.programs[index] = env!("CARGO_BIN_EXE_selvage").into();
        self.start(index).await;
        self.load.progress(STEP_EVENTS).await;
    }

    /// Makes `successor` take over from the current leader.
    ///
    /// A stopping leader hands over to its most up-to-date follower, so the third replica is stopped
    /// first. It then has a shorter log, and cannot win an election against the successor either.
    async fn pass_lead_to(&mut self, successor: usize) {
        let leader = self.leader().await;
        if leader == successor {
            return;
        }
        let third = 3 - leader - successor;
        self.stop(third).await;
        self.load.progress(STEP_EVENTS).await;
        self.stop(leader).await;
        self.start(third).await;
        self.load.progress(STEP_EVENTS).await;
        assert!(self.leads(successor).await, "replica {successor} has not taken over");
        self.start(leader).await;
        self.load.progress(STEP_EVENTS).await;
    }

    /// Passes the lead from one replica to another, and checks that the level stays at 1.
    async fn hand_over(&mut self, from: usize, to: usize) {
        // On a slow machine the lead can also move by itself, so put it where this step needs it.
        self.pass_lead_to(from).await;
        self.pass_lead_to(to).await;
        sleep(HOLD_TIME).await;
        self.assert_level_1(0..3).await;
        println!("the lead has passed from {:?} to {:?}", self.programs[from], self.programs[to]);
    }

    async fn assert_level_1(&self, indexes: impl Iterator<Item = usize>) {
        for index in indexes {
            assert_eq!(self.level(index).await, 1, "the level has risen early at replica {index}");
        }
    }
}

#[tokio::test]
async fn a_rolling_upgrade_keeps_every_event_and_raises_the_level_only_at_the_end() {
    let old = env::var_os("SELVAGE_OLD_BIN")
        .expect("set SELVAGE_OLD_BIN to the path of the selvage program of release 0.1.0");
    let root = tempfile::tempdir().unwrap();
    let (replicas, load) = (&Replica::configure(root.path(), 3), &Load::default());

    // In release 0.1.0, the first peer founds the chain and writes the identity that all three share.
    let mut processes = vec![replicas[0].start_with(&old)];
    let genesis = root.path().join("identity/genesis.block");
    eventually("the chain's identity", async || genesis.exists().then_some(())).await;
    processes.extend(replicas[1..].iter().map(|replica| replica.start_with(&old)));
    join_all(replicas.iter().map(Replica::ready)).await;
    let mut cluster =
        Cluster { replicas, load, programs: [(); 3].map(|()| old.clone()), processes };
    let known = cluster.status(0).await.known_format_level;
    assert_eq!(known, 0, "SELVAGE_OLD_BIN is a later build than release 0.1.0");

    let upgrade = async {
        load.progress(STEP_EVENTS).await;
        cluster.upgrade(0).await;
        cluster.hand_over(1, 0).await;
        cluster.hand_over(0, 2).await;

        cluster.upgrade(1).await;
        cluster.hand_over(2, 1).await;
        cluster.hand_over(1, 2).await;

        cluster.upgrade(2).await;
        let newest = cluster.status(2).await.known_format_level;
        assert!(newest > 1);
        for index in 0..3 {
            let has_risen = async || (cluster.level(index).await == newest).then_some(());
            eventually("the level to rise", has_risen).await;
        }
        load.progress(STEP_EVENTS).await;
    };
    load.during(replicas, upgrade).await;
    let blocks = load.check(replicas, &mut cluster.processes).await;

    // Now the old release must refuse the volume, and leave its blocks alone.
    let mut rolled_back = replicas[0].start_with(&old);
    assert!(!rolled_back.wait().await.success());
    assert!(rolled_back.output().contains("format"), "{}", rolled_back.output());
    assert!(replicas[0].stored_blocks() == blocks);
}
