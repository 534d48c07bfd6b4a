//! The simulation of one seed: its cluster, the injected faults, and the recovery after they end.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use selvage_config::Interval;
use selvage_identity::{Change, KeyRole};
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{Declaration, raft::forward::Work};
use selvage_testkit::{MemoryBucket, MemoryDisk, PATIENCE};
use tokio::{
    task::{JoinSet, yield_now},
    time::{Instant, advance, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    clients::Client,
    crossings::{CHAIN, Crossings, PARTNER},
    erasures::Erasures,
    history::{History, Violation},
    life::Trap,
    machine::{Machine, Syncs},
    network::{DELAY_MAX, Network},
};
use crate::{
    Chain, Verdict,
    tests::{
        cross::no_bad_type,
        damage::Harm,
        eras::Admin,
        rig::{Node, entry, no_bad_ids},
    },
};

const FAULTS: usize = 6;
const SEGMENT_HEADER_BYTES: usize = 16;

/// The result of simulating one seed.
pub(super) struct Trial {
    pub(super) verdict: Result<(), Violation>,
    /// A description of the cluster, and of each fault with its time.
    pub(super) story: Vec<String>,
    /// How often each fault and each answer occurred.
    pub(super) tally: BTreeMap<String, usize>,
}

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The process dies at some operation on its disk, and the machine loses power.
    PowerCut,
    /// The process dies at some disk operation, but the machine stays up, so unsynced writes
    /// survive.
    Kill,
    /// Every machine loses power at once.
    Blackout,
    /// Syncs hang while time goes on, and then the power may fail.
    StalledDisk,
    FailedSync,
    /// One write, rename or sync of a directory fails.
    IoError,
    FullDisk,
    /// One volume is emptied. This and the next three faults together occur at most once per seed.
    LostVolume,
    /// A volume is replaced with an older copy.
    RestoredVolume,
    /// The newest segment of a journal is truncated.
    TruncatedVolume,
    /// A random file is deleted, truncated or corrupted, and the process restarts.
    DamagedFile,
    /// The process shuts down cleanly, as on SIGTERM.
    Restart,
    /// One machine cannot receive messages, or cannot send them, or both.
    Isolation,
    /// Random links fail, each in one direction.
    Partition,
    /// Calls are lost, late and repeated.
    BadNetwork,
    /// One machine's wall clock jumps by up to a day, either way.
    ClockJump,
    /// Every timer falls due at once, as after a pause of the whole cluster.
    TimeJump,
    Lockdown,
    /// A different number of replicas is declared.
    Resize,
    /// The bucket stops answering after some request, whose answer may be lost.
    BucketOutage,
}

/// The cluster's configuration, which the seed determines.
#[derive(Clone, Copy, Debug)]
struct Shape {
    machines: usize,
    /// Whether members are declared, as the operator does, and not listed as peers.
    managed: bool,
    /// Whether an extra machine runs a second chain, for cross-chain transactions.
    has_partner: bool,
    block_size: usize,
    queue_capacity: usize,
    snapshot_bytes: u32,
    kept_entries: u64,
    /// Whether the chains have an archive, and prune all the blocks that they can.
    prunes: bool,
}

pub(super) struct World {
    rng: Rng,
    shape: Shape,
    machines: Vec<Machine>,
    /// How many of the first machines are declared as members.
    members: usize,
    /// Whether the chain can survive the loss of a volume. It is `None` until all machines are
    /// voters, and false once a volume has been harmed.
    can_spare_a_volume: Option<bool>,
    /// A copy of each machine's disk, taken once all machines were voters.
    copies: Vec<MemoryDisk>,
    network: Arc<Network>,
    bucket: MemoryBucket,
    history: Arc<History>,
    crossings: Arc<Crossings>,
    erasures: Arc<Erasures>,
    admin: Admin,
    /// The config changes that have been sent, which may still be in progress.
    rotations: JoinSet<()>,
    start: Instant,
    story: Vec<String>,
    /// A label for each fault and outcome that occurred, for the statistics.
    tally: Vec<String>,
}

impl Shape {
    fn node(self, ordinal: usize, bucket: &MemoryBucket) -> Node {
        let address = |ordinal| format!("pod-{ordinal}:7050");
        let mut node = Node::new(&Arc::default(), &address(ordinal));
        node.hooks.rules = vec![Arc::new(no_bad_ids), Arc::new(no_bad_type)];
        if self.prunes {
            node.archive_in(bucket);
        }
        let config = &mut node.config;
        config.cross_chain.prepare_timeout = Interval::seconds(3);
        config.batching.block_size = self.block_size;
        config.batching.queue_capacity = self.queue_capacity;
        config.batching.enqueue_timeout = Interval::millis(200);
        config.journal.snapshot_bytes = self.snapshot_bytes;
        config.journal.kept_entries = self.kept_entries;
        if ordinal == self.machines {
            config.chain = PARTNER.into();
            return node;
        }
        config.chain = CHAIN.into();
        config.cluster.managed = self.managed;
        let peers = (0..self.machines).filter(|_| !self.managed);
        config.cluster.peers = peers.map(|peer| address(peer).parse().unwrap()).collect();
        node
    }
}

impl World {
    pub(super) fn new(seed: u64, syncs: Syncs) -> Self {
        let mut rng = Rng::seed_from_u64(seed);
        let machines = *[1, 1, 1, 2, 3, 3, 3, 3, 3, 5].choose(&mut rng).unwrap();
        let shape = Shape {
            machines,
            managed: machines > 1 && rng.random_ratio(1, 3),
            has_partner: rng.random_ratio(1, 3),
            block_size: *[1, 3, 8].choose(&mut rng).unwrap(),
            queue_capacity: *[8, 10_000].choose(&mut rng).unwrap(),
            snapshot_bytes: *[1500, 6000, 32 << 20].choose(&mut rng).unwrap(),
            kept_entries: *[0, 2, 256].choose(&mut rng).unwrap(),
            prunes: seed % 2 == 1,
        };
        let bucket = MemoryBucket::default();
        Self {
            machines: (0..machines + usize::from(shape.has_partner))
                .map(|at| Machine::new(shape.node(at, &bucket), syncs))
                .collect(),
            members: machines,
            can_spare_a_volume: None,
            copies: Vec::new(),
            network: Network::new(Rng::from_rng(&mut rng)),
            bucket,
            history: Arc::default(),
            crossings: Arc::default(),
            erasures: Arc::default(),
            admin: Admin::default(),
            rotations: JoinSet::new(),
            start: Instant::now(),
            story: vec![format!("{shape:?}")],
            tally: Vec::new(),
            shape,
            rng,
        }
    }

    /// Returns whether the cluster has one replica, whose journal stays in one segment.
    pub(super) fn is_plain(&self) -> bool {
        self.machines.len() == 1 && self.shape.snapshot_bytes > 1 << 20
    }

    pub(super) async fn run(mut self) -> Trial {
        let verdict = self.suffer_and_recover().await;
        self.network.close();
        let repairs = self.machines.iter().map(|it| it.node.metrics.repairs.get()).sum::<u64>();
        self.tally.extend((0..repairs).map(|_| "repair".into()));
        let mut tally = BTreeMap::new();
        self.tally
            .into_iter()
            .chain(self.history.tally())
            .for_each(|it| *tally.entry(it).or_default() += 1);
        Trial { verdict, story: self.story, tally }
    }

    async fn suffer_and_recover(&mut self) -> Result<(), Violation> {
        self.heal().await?;
        if self.shape.managed {
            let founder = self.chains().next().unwrap();
            let (id, address) = (founder.status().replica_id, &self.machines[0].node.address);
            founder.replica().unwrap().found(id, address).await.unwrap();
            self.declare().await;
        }
        let (network, history) = (Arc::clone(&self.network), Arc::clone(&self.history));
        let crossings = Arc::clone(&self.crossings);
        let (rng, erasures) = (Rng::from_rng(&mut self.rng), Arc::clone(&self.erasures));
        let client = Client { rng, network, history, crossings, erasures };
        let stop = CancellationToken::new();
        let client = tokio::spawn(client.run(stop.clone()));
        for _ in 0..FAULTS {
            // Faults overlap, and the first ones may strike while the chain is being founded.
            self.pause(1000).await;
            if self.rng.random_ratio(3, 5) {
                self.heal().await?;
                self.pause(1600).await;
            }
            if self.rng.random_ratio(2, 3) {
                self.begin_rotation().await;
            }
            self.strike().await;
        }
        self.pause(1000).await;
        stop.cancel();
        self.heal().await?;
        self.rotations.abort_all();
        let (answered, ()) = tokio::join!(timeout(PATIENCE, client), sleep(DELAY_MAX));
        answered.map_err(|_| Violation::Stuck("a call is never answered".into()))?.unwrap();
        if self.rng.random() {
            // Acknowledged events must survive a power cut, so they cannot be only in memory or in
            // unsynced writes.
            (0..self.machines.len()).for_each(|machine| self.cut_power(machine));
            self.heal().await?;
        }
        // After a clock jump, a lone replica stamps nothing until it has seen the jump last a minute.
        self.chains().for_each(|chain| _ = chain.now());
        self.machines.iter().for_each(|it| _ = it.node.clock.fetch_add(60, SeqCst));
        if timeout(PATIENCE, self.recover()).await.is_err() {
            let statuses: Vec<_> = self.chains().map(|chain| chain.status()).collect();
            return Err(Violation::Stuck(format!("{statuses:#?}")));
        }
        let all: Vec<_> = self.chains().collect();
        if let Some(partner) = all.get(self.shape.machines) {
            let settle = async {
                while partner.set_lockdown(false).await.is_err() {
                    self.pause(500).await;
                }
                let checked = self.crossings.check([&all[0], partner]).await;
                // This waits until every member has the blocks of the transactions that finished
                // last.
                self.recover().await;
                checked
            };
            let checked = timeout(PATIENCE, settle).await;
            self.tally.extend(checked.map_err(|_| Violation::Stuck("a crossing".into()))??);
        }
        if self.shape.prunes && timeout(PATIENCE, self.finish_pruning()).await.is_err() {
            let statuses: Vec<_> = self.chains().map(|chain| chain.status().archive).collect();
            return Err(Violation::Stuck(format!("{statuses:#?}")));
        }
        let pruned = all[0].status().archive.map_or(0, |it| it.first_local_block);
        self.tally.extend((0..pruned).map(|_| "block pruned".into()));
        for chain in self.chains().take(self.members) {
            self.history.check(&chain).await?;
        }
        let members = self.machines.iter().map(|it| &it.node).zip(self.chains()).take(self.members);
        let checked =
            timeout(PATIENCE, self.erasures.check(&Vec::from_iter(members), &self.bucket)).await;
        self.tally.extend(checked.map_err(|_| Violation::Stuck("an erasure".into()))??);
        let changes = all[0].status().config_sequence;
        self.tally.extend((0..changes).map(|_| "rotation sealed".into()));
        Ok(())
    }

    /// Sends a rotation to any replica, which may be behind, and returns while it is in progress. The
    /// next fault can therefore strike at any of its steps.
    async fn begin_rotation(&mut self) {
        let count = self.shape.machines;
        let sender = self.rng.random_range(0..count);
        // Endorser rotations are the most likely, because they affect the events on their way.
        let roles = [&KeyRole::ALL[..], &[KeyRole::Endorser, KeyRole::Endorser]].concat();
        let role = *roles.choose(&mut self.rng).unwrap();
        let Some(chain) = self.machines[sender].chain.clone() else { return };
        let change = match role {
            KeyRole::Checkpoint if chain.keys().checkpoint_keys().len() > 1 => {
                Change::RetireCheckpointKeys
            }
            _ => Change::Rotate(role),
        };
        let entry = self.admin.plan(&chain, &change);
        for machine in &mut self.machines[..count] {
            self.admin.equip(&mut machine.node, machine.chain.as_ref());
        }
        self.tally.push("rotation sent".into());
        self.tell((change, sender));
        self.rotations.spawn(async move { drop(chain.reconfigure(entry, "simulation").await) });
        self.pause(30).await;
    }

    async fn strike(&mut self) {
        use Fault::*;
        let usual = [PowerCut, PowerCut, PowerCut, Kill, Kill, Blackout, StalledDisk, FailedSync];
        let others = [IoError, IoError, FullDisk, Restart, ClockJump, TimeJump, Lockdown];
        let mut faults = [&usual[..], &others].concat();
        if self.machines.len() > 1 {
            faults.extend([Isolation, Isolation, Partition, BadNetwork, BadNetwork]);
        }
        if self.shape.prunes {
            faults.extend([BucketOutage; 4]);
        }
        if self.shape.managed {
            faults.extend([Resize; 5]);
        } else if self.shape.machines >= 3
            && self.chains().filter(Chain::is_ready).count() == self.machines.len()
        {
            self.can_spare_a_volume.get_or_insert_with(|| {
                self.copies = self.machines.iter().map(|it| it.node.disk.copy()).collect();
                true
            });
        }
        if self.can_spare_a_volume == Some(true) {
            faults.extend([LostVolume, RestoredVolume, TruncatedVolume].repeat(3));
            faults.extend([DamagedFile; 9]);
        }
        let (fault, victim) = (*faults.choose(&mut self.rng).unwrap(), self.victim());
        let harms_a_volume =
            matches!(fault, LostVolume | RestoredVolume | TruncatedVolume | DamagedFile);
        let victim = if harms_a_volume { victim % self.shape.machines } else { victim };
        if harms_a_volume {
            self.can_spare_a_volume = Some(false);
        }
        self.tally.push(format!("fault {fault:?}"));
        self.tell((fault, victim));

        let (disk, operations) =
            (self.machines[victim].node.disk.clone(), self.rng.random_range(0..25));
        match fault {
            PowerCut | Kill => {
                self.machines[victim].life.set_trap(Some((operations, Trap::Death)));
                self.pause(1200).await;
                self.crash(victim, matches!(fault, PowerCut)).await;
            }
            Blackout => (0..self.machines.len()).for_each(|machine| self.cut_power(machine)),
            StalledDisk => self.stall(victim).await,
            FailedSync => disk.fail_syncs(self.rng.random_range(1..4)),
            IoError => self.machines[victim].life.set_trap(Some((operations, Trap::IoError))),
            FullDisk => disk.set_free_bytes(Some(self.rng.random_range(0..4000))),
            LostVolume => self.machines[victim].stop(|_| MemoryDisk::default()),
            RestoredVolume | TruncatedVolume => self.set_back(victim, fault).await,
            DamagedFile => self.damage(victim).await,
            Restart => {
                if let Some(chain) = &self.machines[victim].chain {
                    chain.shutdown().await;
                }
                self.crash(victim, false).await;
            }
            Isolation => {
                let (deaf, mute) = *[(1, 1), (1, 1), (1, 0), (0, 1)].choose(&mut self.rng).unwrap();
                self.sever(|_, from, to| {
                    (deaf == 1 && to == victim) || (mute == 1 && from == victim)
                });
            }
            Partition => self.sever(|rng, _, _| rng.random_ratio(2, 5)),
            BadNetwork => self.network.set_fault_percent(self.rng.random_range(3..30)),
            ClockJump => {
                let node = &self.machines[victim].node;
                node.clock_error.store(self.rng.random_range(-86_400..86_400), SeqCst);
                // Sometimes the jump lasts long enough to count as a deliberate change of the
                // clock.
                for _ in 0..self.rng.random_range(0..3) {
                    sleep(Duration::from_secs(1)).await;
                    self.machines.iter().for_each(|it| _ = it.node.clock.fetch_add(60, SeqCst));
                }
            }
            TimeJump => advance(Duration::from_millis(self.rng.random_range(500..20_000))).await,
            Lockdown => {
                let (chain, lasts) = (self.machines[victim].chain.clone(), self.duration(1500));
                if let Some(chain) = chain {
                    let _ = timeout(lasts, chain.set_lockdown(true)).await;
                    sleep(lasts).await;
                    let _ = timeout(lasts, chain.set_lockdown(false)).await;
                }
            }
            BucketOutage => self.bucket.fail_after(operations.into(), self.rng.random()),
            Resize => {
                self.members = self.rng.random_range(1..=self.shape.machines);
                let _ = timeout(self.duration(1000), self.declare()).await;
            }
        }
    }

    /// Makes the victim's volume lose events that only a bare majority has. The victim then
    /// restarts together with the replicas that lack those events, which could elect a leader among
    /// themselves.
    async fn set_back(&mut self, victim: usize, fault: Fault) {
        let count = self.shape.machines;
        let lacking: Vec<_> = (1..=count / 2).map(|step| (victim + step) % count).collect();
        lacking.iter().for_each(|machine| self.machines[*machine].stop(MemoryDisk::end_process));
        self.pause(5000).await;
        self.machines[..count].iter_mut().for_each(|it| it.stop(MemoryDisk::end_process));
        let machine = &mut self.machines[victim];
        if matches!(fault, Fault::RestoredVolume) {
            machine.stop(|_| self.copies[victim].clone());
        } else if let Some((segment, bytes)) = machine.node.journal().pop() {
            // The header is kept, because a file without one is detected as damaged and not as
            // truncated.
            let kept = self.rng.random_range(SEGMENT_HEADER_BYTES..=bytes.len());
            machine.node.disk.damage(segment, |file| file.truncate(kept));
        }
        for machine in lacking.into_iter().chain([victim]) {
            let id = self.rng.random_range(1..u64::MAX);
            let _ = self.machines[machine].boot(&self.network, id, None).await;
        }
        self.pause(6000).await;
    }

    /// Damages a file under a running process, which may or may not notice before it is restarted.
    async fn damage(&mut self, victim: usize) {
        let (disk, harm) =
            (self.machines[victim].node.disk.clone(), *Harm::ALL.choose(&mut self.rng).unwrap());
        // The pause ends only once no thread is working on the files.
        self.pause(10).await;
        let files: Vec<_> = disk.files("/").into_keys().collect();
        let path = files.choose(&mut self.rng).unwrap();
        self.tell((harm, path));
        harm.strike(&disk, path, self.rng.random());
        if self.rng.random() {
            self.pause(2000).await;
        }
        self.crash(victim, false).await;
    }

    /// Picks a machine: half the time the leader, and otherwise any.
    fn victim(&mut self) -> usize {
        let leads = |chain: &Chain| chain.replica().is_ok_and(|replica| replica.raft.is_leader());
        let leader = self.machines.iter().position(|it| it.chain.as_ref().is_some_and(leads));
        let (any, aimed) = (self.rng.random_range(0..self.machines.len()), self.rng.random());
        leader.filter(|_| aimed).unwrap_or(any)
    }

    /// Ends the process. Half the time another starts at once, and may die during its recovery.
    async fn crash(&mut self, victim: usize, with_power: bool) {
        match with_power {
            true => self.cut_power(victim),
            false => self.machines[victim].stop(MemoryDisk::end_process),
        }
        if self.rng.random() {
            let trap =
                self.rng.random_ratio(1, 3).then(|| (self.rng.random_range(0..40), Trap::Death));
            let id = self.rng.random_range(1..u64::MAX);
            let _ = self.machines[victim].boot(&self.network, id, trap).await;
        }
    }

    fn cut_power(&mut self, machine: usize) {
        let kept = *[0.0, 0.0, 0.5, 0.9].choose(&mut self.rng).unwrap();
        self.machines[machine].stop(|disk| disk.cut_power_keeping(|| self.rng.random_bool(kept)));
    }

    /// Holds the victim's syncs for a while. The paused clock does not advance while a thread is in
    /// a sync, so this advances it explicitly.
    async fn stall(&mut self, victim: usize) {
        let _held = self.machines[victim].node.disk.hold_syncs();
        for _ in 0..self.rng.random_range(10..80) {
            advance(Duration::from_millis(20)).await;
            for _ in 0..4 {
                std::thread::yield_now();
                yield_now().await;
            }
        }
        if self.rng.random() {
            self.cut_power(victim);
        }
    }

    fn sever(&mut self, mut fails: impl FnMut(&mut Rng, usize, usize) -> bool) {
        let addresses = || self.machines.iter().map(|it| &it.node.address).enumerate();
        for ((from, source), (to, target)) in
            addresses().flat_map(|a| addresses().map(move |b| (a, b)))
        {
            if from != to && fails(&mut self.rng, from, to) {
                self.network.sever(source, target);
            }
        }
    }

    /// Ends every fault except wrong clocks, and restarts the processes that have ended.
    async fn heal(&mut self) -> Result<(), Violation> {
        self.tell("all faults end");
        self.network.heal();
        self.bucket.heal();
        for machine in &mut self.machines {
            machine.life.set_trap(None);
            machine.node.disk.fail_syncs(0);
            machine.node.disk.set_free_bytes(None);
            if machine.chain.is_none() || machine.life.has_ended() {
                let power_failed = self.rng.random();
                machine.stop(if power_failed {
                    MemoryDisk::cut_power
                } else {
                    MemoryDisk::end_process
                });
                let booted = machine.boot(&self.network, self.rng.random_range(1..u64::MAX), None);
                booted.await.map_err(|error| Violation::Stuck(error.to_string()))?;
            }
        }
        Ok(())
    }

    /// Declares the members, and returns whether they are now exactly the voters.
    async fn declare(&self) -> bool {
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

    /// Waits until every member is ready and has one more event in a block.
    async fn recover(&mut self) {
        while self.shape.managed && !self.declare().await {
            self.pause(500).await;
        }
        let members: Vec<_> = self.chains().take(self.members).collect();
        let last = format!("last-{:?}", self.start.elapsed());
        while members[0].set_lockdown(false).await.is_err()
            || !self.history.submit(&members[0], vec![(last.clone(), entry(&last))]).await
        {
            self.pause(500).await;
        }
        for chain in members {
            // Reading every id makes a replica with a damaged index notice the damage and restart.
            while chain.ready().then(|()| self.history.read_all(&chain)).await.is_none() {
                self.pause(500).await;
            }
            let _ = chain.flush().await;
            let ordered = |it: crate::Lookup| matches!(it.verdict, Verdict::Ordered(_));
            while !chain.wait(TxId(&last), PATIENCE).await.is_ok_and(|it| it.is_some_and(ordered)) {
                self.pause(500).await;
            }
        }
    }

    /// Waits until the archive has every block, and each member has pruned all but its last segments.
    async fn finish_pruning(&mut self) {
        let is_done = |chain: Chain| {
            let files = chain.setup.directory.join("blocks").list().unwrap_or_default();
            chain.is_ready()
                && files.iter().filter(|name| name.ends_with(".log")).count() <= 2
                && chain.status().archive.is_some_and(|it| {
                    it.problem.is_empty() && it.archived_blocks == chain.stats().height
                })
        };
        while !self.chains().take(self.members).all(is_done) {
            self.pause(500).await;
        }
    }

    fn chains(&self) -> impl Iterator<Item = Chain> {
        self.machines.iter().filter_map(|machine| machine.chain.clone())
    }

    fn duration(&mut self, longest_millis: u64) -> Duration {
        Duration::from_millis(self.rng.random_range(1..longest_millis))
    }

    async fn pause(&mut self, longest_millis: u64) {
        sleep(self.duration(longest_millis)).await;
    }

    fn tell(&mut self, what: impl Debug) {
        self.story.push(format!("{:?}: {what:?}", self.start.elapsed()));
    }
}
