//! The simulation of one seed: its cluster, a series of faults, and the checks after they end.

use std::{
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use rand::{random, random_range, random_ratio};
use selvage_proto::selvage::v1::{Declaration, raft::forward::Work};
use selvage_testkit::{MemoryBucket, MemoryDisk, PATIENCE};
use tokio::{
    task::JoinSet,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    clients::{Clients, new_id, request},
    machine::Machine,
    network::{DELAY_MAX, Network},
    report::{count, fail, tell},
    shape::Shape,
    violation::Violation,
};
use crate::{
    Chain, FORMAT_LEVEL,
    tests::{entity_rig::envelope, eras::Admin},
};

const FAULTS: usize = 6;

pub(super) struct World {
    pub(super) shape: Shape,
    pub(super) machines: Vec<Machine>,
    /// How many of the first machines are declared as members.
    pub(super) members: usize,
    /// Whether the chain can survive the loss of a volume. It is `None` until all machines are
    /// voters, and false once a volume has been harmed.
    pub(super) can_spare_a_volume: Option<bool>,
    /// A copy of each machine's disk, taken once all machines were voters.
    pub(super) copies: Vec<MemoryDisk>,
    pub(super) network: Arc<Network>,
    pub(super) bucket: MemoryBucket,
    pub(super) admin: Admin,
    /// The config changes that have been sent, which may still be in progress.
    pub(super) rotations: JoinSet<()>,
    clients: Arc<Clients>,
}

impl World {
    pub(super) fn new(seed: u64) -> Self {
        let (shape, bucket, network) = (Shape::of(seed), MemoryBucket::default(), Arc::default());
        tell(format_args!("{shape:?}"));
        Self {
            machines: (0..shape.machines + usize::from(shape.has_partner))
                .map(|at| Machine::new(shape.node(at, &bucket), shape.sync_millis))
                .collect(),
            members: shape.machines,
            can_spare_a_volume: None,
            copies: Vec::new(),
            clients: Clients::new(&network, shape.rules),
            network,
            bucket,
            admin: Admin::default(),
            rotations: JoinSet::new(),
            shape,
        }
    }

    /// Runs the simulation, and returns only if it finds no violation.
    pub(super) async fn run(mut self) {
        self.suffer().await;
        self.recover().await;
        self.check().await.unwrap_or_else(|violation| fail(violation));

        let (status, repeat) = (self.member_chains()[0].status(), |label, times| {
            (0..times).for_each(|_| count(label));
        });
        repeat("block pruned", status.archive.map_or(0, |it| it.first_local_block));
        repeat("rotation sealed", status.config_sequence);
        repeat("repair", self.machines.iter().map(|it| it.node.metrics.repairs.get()).sum());
    }

    /// Injects the faults while the clients work, and waits for the clients' last answers.
    async fn suffer(&mut self) {
        self.heal().await;
        if self.shape.managed {
            let founder = self.chains().next().unwrap();
            let (id, address) = (founder.status().replica_id, &self.machines[0].node.address);
            founder.replica().unwrap().found(id, address).await.unwrap();
            self.declare().await;
        }
        let stop = CancellationToken::new();
        let clients = tokio::spawn(Arc::clone(&self.clients).run(stop.clone()));
        for _ in 0..FAULTS {
            // Faults overlap, and the first ones may strike while the chain is being founded.
            pause(1000).await;
            if random_ratio(3, 5) {
                self.heal().await;
                pause(1600).await;
            }
            while self.shape.upgrades && random() {
                self.upgrade_one().await;
            }
            if random_ratio(2, 3) {
                self.begin_rotation().await;
            }
            self.strike().await;
        }
        pause(1000).await;
        stop.cancel();
        for _ in 0..self.shape.machines {
            self.upgrade_one().await;
        }
        self.heal().await;
        self.rotations.abort_all();
        let answered = self.within("the last answers", clients);
        tokio::join!(answered, sleep(DELAY_MAX)).0.unwrap();
    }

    /// Waits until every member is back in service, and has finished its work.
    async fn recover(&mut self) {
        if random() {
            // Acknowledged events must survive a power cut, so they cannot be only in memory or in
            // unsynced writes.
            (0..self.machines.len()).for_each(|machine| self.cut_power(machine));
            self.heal().await;
        }
        // A replica whose clock has jumped waits until a majority agree on some time.
        let errors = || self.machines[..self.members].iter().map(|it| &it.node.clock_error);
        if self.members > 1
            && 2 * errors().filter(|it| it.load(SeqCst) != 0).count() >= self.members
        {
            errors().for_each(|error| error.store(0, SeqCst));
        }
        // After a clock jump, a lone replica stamps nothing until it has seen the jump last a minute.
        self.chains().for_each(|chain| _ = chain.now());
        self.machines.iter().for_each(|it| _ = it.node.clock.fetch_add(60, SeqCst));
        if self.shape.managed {
            self.until("the members", async || self.declare().await.then_some(())).await;
        }
        let (members, last) =
            (self.member_chains(), envelope(&[request(&new_id("last"), "parcel")]));
        let write = async || {
            members[0].set_lockdown(false).await.ok()?;
            members[0].require_format_level(FORMAT_LEVEL).await.ok()?;
            self.clients.history.submit(&members[0], vec![last.clone()]).await.then_some(())?;
            members[0].flush().await.ok()
        };
        self.until("one more event", write).await;
        if let Some(partner) = self.chains().nth(self.shape.machines) {
            self.until("the partner", async || partner.set_lockdown(false).await.ok()).await;
            self.within("the crossings", self.clients.crossings.settle([&members[0], &partner]))
                .await;
        }
        for chain in &members {
            self.within("readiness", chain.ready()).await;
        }
        if self.shape.prunes {
            self.until("pruning", async || members.iter().all(has_pruned).then_some(())).await;
        }
    }

    async fn check(&self) -> Result<(), Violation> {
        let (Clients { history, reads, crossings, erasures, entities, .. }, mut model) =
            (&*self.clients, None);
        let members = self.member_chains();
        for (ordinal, chain) in members.iter().enumerate() {
            // A replica may find damage only now. It answers again once it has repaired that.
            let stored =
                self.until("the stored chain", async || history.read_back(chain).await).await;
            history.check(&stored)?;
            reads.check_blocks(&stored.blocks)?;
            if ordinal == 0 {
                reads.check_chain(&stored.blocks)?;
                model = entities.as_ref().map(|it| it.check(history, &stored)).transpose()?;
            }
            if let Some((entities, model)) = entities.as_ref().zip(model.as_ref()) {
                self.until("the views", async || entities.check_replica(chain, model).await).await;
            }
        }
        if let Some(partner) = self.chains().nth(self.shape.machines) {
            self.within("the crossings", crossings.check([&members[0], &partner])).await?;
        }
        let members = Vec::from_iter(self.machines.iter().map(|it| &it.node).zip(members));
        self.within("the erasures", erasures.check(&members, &self.bucket)).await
    }

    /// Ends every fault except wrong clocks, and restarts the processes that have ended.
    async fn heal(&mut self) {
        tell("all faults end");
        self.network.heal();
        self.bucket.heal();
        for machine in &mut self.machines {
            machine.life.set_trap(None);
            machine.node.disk.fail_syncs(0);
            machine.node.disk.set_free_bytes(None);
            if machine.chain.is_none() || machine.life.has_ended() {
                machine.stop(if random() {
                    MemoryDisk::cut_power
                } else {
                    MemoryDisk::end_process
                });
                let booted = machine.boot(&self.network, None).await;
                booted.unwrap_or_else(|error| fail(Violation::Stuck(error.explained())));
            }
        }
    }

    /// Declares the members, and returns whether they are now exactly the voters.
    pub(super) async fn declare(&self) -> bool {
        let members = self.machines[..self.members].iter().map(|it| it.node.address.clone());
        let declaration = Declaration { members: members.collect(), ..Declaration::default() };
        // The first machine is a member at every cluster size. A removed machine would never find a
        // leader.
        let Some(chain) = &self.machines[0].chain else { return false };
        let status = chain.command(Work::Declare(declaration)).await.ok().and_then(|it| it.status);
        status.is_some_and(|it| {
            it.members.len() == self.members && it.members.iter().all(|it| it.voter)
        })
    }

    /// Awaits `future`. If that takes too long, it reports the replicas' statuses and fails.
    async fn within<T>(&self, what: &str, future: impl Future<Output = T>) -> T {
        timeout(PATIENCE, future).await.unwrap_or_else(|_| {
            self.chains().for_each(|chain| tell(format_args!("{:?}", chain.status())));
            fail(Violation::Stuck(format!("waiting for {what}")))
        })
    }

    /// Repeats `attempt` until it returns a value.
    async fn until<T>(&self, what: &str, mut attempt: impl AsyncFnMut() -> Option<T>) -> T {
        let repeat = async {
            loop {
                match attempt().await {
                    Some(value) => return value,
                    None => pause(500).await,
                }
            }
        };
        self.within(what, repeat).await
    }

    pub(super) fn chains(&self) -> impl Iterator<Item = Chain> {
        self.machines.iter().filter_map(|machine| machine.chain.clone())
    }

    fn member_chains(&self) -> Vec<Chain> {
        self.chains().take(self.members).collect()
    }
}

/// Returns whether the archive has every block, and the replica has pruned all but its last segments.
fn has_pruned(chain: &Chain) -> bool {
    let files = chain.setup.directory.join("blocks").list().unwrap_or_default();
    chain.is_ready()
        && files.iter().filter(|name| name.ends_with(".log")).count() <= 2
        && (chain.status().archive)
            .is_some_and(|it| it.problem.is_empty() && it.archived_blocks == chain.stats().height)
}

pub(super) fn duration(longest_millis: u64) -> Duration {
    Duration::from_millis(random_range(1..longest_millis))
}

pub(super) async fn pause(longest_millis: u64) {
    sleep(duration(longest_millis)).await;
}
