//! One seed's cluster, the faults that strike it, and its recovery once they have ended.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    sync::{Arc, atomic::Ordering::SeqCst},
    time::Duration,
};

use futures_util::FutureExt;
use rand::{RngExt, SeedableRng, seq::IndexedRandom};
use selvage_config::Interval;
use selvage_ledger::TxId;
use selvage_proto::selvage::v1::{Declaration, raft::forward::Work};
use selvage_testkit::{MemoryDisk, PATIENCE};
use tokio::{
    task::yield_now,
    time::{Instant, advance, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use super::{
    Rng, Trial,
    clients::Client,
    crossings::{CHAIN, Crossings, PARTNER},
    history::{History, Violation},
    machine::{Machine, Syncs, Trap},
    network::{DELAY_MAX, Network},
};
use crate::{
    Chain, Verdict,
    tests::{
        cross::no_bad_type,
        damage::Harm,
        rig::{Node, entry, no_bad_ids},
    },
};

const FAULTS: usize = 6;
const SEGMENT_HEADER_BYTES: usize = 16;

#[derive(Clone, Copy, Debug)]
enum Fault {
    /// The process dies at some operation on its disk, and the machine loses power.
    PowerCut,
    /// The same, but the machine stays up, so unsynced bytes linger.
    Kill,
    /// Every machine loses power at once.
    Blackout,
    /// Syncs hang while time goes on, and then the power may fail.
    StalledDisk,
    FailedSync,
    /// One write, rename or sync of a directory fails.
    IoError,
    FullDisk,
    /// One volume is emptied, once in a seed at most.
    LostVolume,
    /// An older copy of a volume takes its place, in the same bounds as a lost one.
    RestoredVolume,
    /// The newest segment of a journal loses its end, in the same bounds.
    TruncatedVolume,
    /// Any one file is deleted, cut short or changed, in the same bounds, and the process restarts.
    DamagedFile,
    /// SIGTERM.
    Restart,
    /// One machine hears nobody, or nobody hears it, or both.
    Isolation,
    /// Any links fail, each in one direction.
    Partition,
    /// Calls are lost, late and repeated.
    BadNetwork,
    /// One machine's wall clock jumps by up to a day, either way.
    ClockJump,
    /// Every timer falls due at once, as after a pause of the whole cluster.
    TimeJump,
    Lockdown,
    /// Another number of replicas is declared.
    Resize,
}

/// What a seed chooses about its cluster.
#[derive(Clone, Copy, Debug)]
struct Shape {
    machines: usize,
    /// Whether members are declared, as the operator does, and not listed as peers.
    managed: bool,
    /// Whether one more machine has a chain of its own, which commits with the first.
    has_partner: bool,
    block_size: usize,
    queue_capacity: usize,
    snapshot_bytes: u32,
    kept_entries: u64,
}

pub(super) struct World {
    rng: Rng,
    shape: Shape,
    machines: Vec<Machine>,
    /// How many machines, from the first, are meant to be members.
    members: usize,
    /// Whether all machines have voted, and every volume is the one that they voted with.
    can_spare_a_volume: Option<bool>,
    /// Each machine's files, from when they had all voted.
    copies: Vec<MemoryDisk>,
    network: Arc<Network>,
    history: Arc<History>,
    crossings: Arc<Crossings>,
    start: Instant,
    story: Vec<String>,
    /// What has happened, once for each time.
    tally: Vec<String>,
}

impl Shape {
    fn node(self, ordinal: usize) -> Node {
        let address = |ordinal| format!("pod-{ordinal}:7050");
        let mut node = Node::new(&Arc::default(), &address(ordinal));
        node.hooks.rules = vec![Arc::new(no_bad_ids), Arc::new(no_bad_type)];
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
        };
        Self {
            machines: (0..machines + usize::from(shape.has_partner))
                .map(|at| Machine::new(shape.node(at), syncs))
                .collect(),
            members: machines,
            can_spare_a_volume: None,
            copies: Vec::new(),
            network: Network::new(Rng::from_rng(&mut rng)),
            history: Arc::default(),
            crossings: Arc::default(),
            start: Instant::now(),
            story: vec![format!("{shape:?}")],
            tally: Vec::new(),
            shape,
            rng,
        }
    }

    /// Whether it has one replica, with one segment of journal.
    pub(super) fn is_plain(&self) -> bool {
        self.machines.len() == 1 && self.shape.snapshot_bytes > 1 << 20
    }

    pub(super) async fn run(mut self) -> Trial {
        let verdict = self.suffer_and_recover().await;
        self.network.close();
        let repairs = self.machines.iter().map(|it| it.node.meters.mended.get()).sum::<u64>();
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
        let client = Client { rng: Rng::from_rng(&mut self.rng), network, history, crossings };
        let stop = CancellationToken::new();
        let client = tokio::spawn(client.run(stop.clone()));
        for _ in 0..FAULTS {
            // Faults overlap, and the first ones may strike while the chain is being founded.
            self.pause(1000).await;
            if self.rng.random_ratio(3, 5) {
                self.heal().await?;
                self.pause(1600).await;
            }
            self.strike().await;
        }
        self.pause(1000).await;
        stop.cancel();
        self.heal().await?;
        let (answered, ()) = tokio::join!(timeout(PATIENCE, client), sleep(DELAY_MAX));
        answered.map_err(|_| Violation::Stuck("a call is never answered".into()))?.unwrap();
        if self.rng.random() {
            // What was acknowledged must not live in memory or in unsynced bytes alone.
            (0..self.machines.len()).for_each(|machine| self.cut_power(machine));
            self.heal().await?;
        }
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
                // So that every member has the blocks of those that ended last.
                self.recover().await;
                checked
            };
            let checked = timeout(PATIENCE, settle).await;
            self.tally.extend(checked.map_err(|_| Violation::Stuck("a crossing".into()))??);
        }
        for chain in self.chains().take(self.members) {
            self.history.check(&chain).await?;
        }
        Ok(())
    }

    async fn strike(&mut self) {
        use Fault::*;
        let usual = [PowerCut, PowerCut, PowerCut, Kill, Kill, Blackout, StalledDisk, FailedSync];
        let others = [IoError, IoError, FullDisk, Restart, ClockJump, TimeJump, Lockdown];
        let mut faults = [&usual[..], &others].concat();
        if self.machines.len() > 1 {
            faults.extend([Isolation, Isolation, Partition, BadNetwork, BadNetwork]);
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
            BadNetwork => self.network.set_mishaps(self.rng.random_range(3..30)),
            ClockJump => {
                let node = &self.machines[victim].node;
                node.clock_error.store(self.rng.random_range(-86_400..86_400), SeqCst);
                // Enough time may pass for the jump to count as a setting of the clock.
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
            Resize => {
                self.members = self.rng.random_range(1..=self.shape.machines);
                let _ = timeout(self.duration(1000), self.declare()).await;
            }
        }
    }

    /// Makes a volume lose events that only a bare majority has. Then the victim starts again with
    /// those that lack them, which could elect a leader among themselves.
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
            // Its header stays, since a file without one is damaged beyond doubt.
            let kept = self.rng.random_range(SEGMENT_HEADER_BYTES..=bytes.len());
            machine.node.disk.damage(segment, |file| file.truncate(kept));
        }
        for machine in lacking.into_iter().chain([victim]) {
            let id = self.rng.random_range(1..u64::MAX);
            let _ = self.machines[machine].boot(&self.network, id, None).await;
        }
        self.pause(6000).await;
    }

    /// Harms a file under a running process, which may or may not notice before it ends.
    async fn damage(&mut self, victim: usize) {
        let (disk, harm) =
            (self.machines[victim].node.disk.clone(), *Harm::ALL.choose(&mut self.rng).unwrap());
        // The paused clock moves only once no thread works on the files.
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

    /// As often the leader as all the others together.
    fn victim(&mut self) -> usize {
        let leads = |chain: &Chain| chain.replica().is_ok_and(|replica| replica.raft.is_leader());
        let leader = self.machines.iter().position(|it| it.chain.as_ref().is_some_and(leads));
        let (any, aimed) = (self.rng.random_range(0..self.machines.len()), self.rng.random());
        leader.filter(|_| aimed).unwrap_or(any)
    }

    /// The process ends. Half the time another starts at once, and may die while it recovers.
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

    /// The paused clock waits for a thread that is in a sync, so this moves it by hand.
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

    /// Ends every fault but those of clocks, and starts the processes that have ended.
    async fn heal(&mut self) -> Result<(), Violation> {
        self.tell("all is mended");
        self.network.heal();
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

    /// Returns whether the members are as declared.
    async fn declare(&self) -> bool {
        let members = self.machines[..self.members].iter().map(|it| it.node.address.clone());
        let declaration = Declaration { members: members.collect(), ..Declaration::default() };
        // The first is a member at every size. One that was removed would wait for a leader in vain.
        let Some(chain) = &self.machines[0].chain else { return false };
        let status = chain.command(Work::Declare(declaration)).await.ok().and_then(|it| it.status);
        status.is_some_and(|it| {
            it.members.len() == self.members && it.members.iter().all(|it| it.voter)
        })
    }

    /// Waits until every member is in service, and has put one more event in a block.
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
            // A replica whose index is damaged finds out only when it looks there, and restarts.
            while chain.ready().then(|()| self.history.read_all(&chain)).await.is_none() {
                self.pause(500).await;
            }
            let _ = chain.flush().await;
            let ordered = |it: crate::Found| matches!(it.verdict, Verdict::Ordered(_));
            while !chain.wait(TxId(&last), PATIENCE).await.is_ok_and(|it| it.is_some_and(ordered)) {
                self.pause(500).await;
            }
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
