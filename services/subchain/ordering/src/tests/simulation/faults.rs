//! The faults, and the changes that an operator makes between them.

use std::{sync::atomic::Ordering::SeqCst, thread, time::Duration};

use rand::{random, random_bool, random_range, random_ratio, seq::IndexedRandom};
use selvage_identity::{Change, KeyRole};
use selvage_testkit::MemoryDisk;
use tokio::time::{sleep, timeout};

use super::{
    life::Trap,
    report::{count, fail, tell},
    violation::Violation,
    world::{World, duration, pause},
};
use crate::{Chain, FORMAT_LEVEL, tests::damage::Harm};

const SEGMENT_HEADER_BYTES: usize = 16;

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

impl World {
    /// Sends a rotation to any replica, which may be behind, and returns while it is in progress. The
    /// next fault can therefore strike at any of its steps.
    pub(super) async fn begin_rotation(&mut self) {
        let sender = random_range(0..self.shape.machines);
        // Endorser rotations are the most likely, because they affect the events on their way.
        let roles = [&KeyRole::ALL[..], &[KeyRole::Endorser, KeyRole::Endorser]].concat();
        let role = *roles.choose(&mut rand::rng()).unwrap();
        let Some(chain) = self.machines[sender].chain.clone() else { return };
        let change = match role {
            KeyRole::Checkpoint if chain.keys().checkpoint_keys().len() > 1 => {
                Change::RetireCheckpointKeys
            }
            _ => Change::Rotate(role),
        };
        let entry = self.admin.plan(&chain, &change);
        for machine in &mut self.machines[..self.shape.machines] {
            self.admin.equip(&mut machine.node, machine.chain.as_ref());
        }
        count("rotation sent");
        tell(format_args!("{change:?} at pod-{sender}"));
        self.rotations.spawn(async move { drop(chain.reconfigure(entry, "simulation").await) });
        pause(30).await;
    }

    /// Restarts a machine of format level 1 with the current release, if there is one left.
    pub(super) async fn upgrade_one(&mut self) {
        let is_old = |at: &usize| self.machines[*at].node.known_format_level < FORMAT_LEVEL;
        let old = Vec::from_iter((0..self.machines.len()).filter(is_old));
        let Some(&chosen) = old.choose(&mut rand::rng()) else { return };
        let machine = &mut self.machines[chosen];
        if machine.chain.as_ref().is_some_and(|chain| chain.status().format_level > 1) {
            fail(Violation::RaisedEarly(machine.node.address.clone()));
        }
        count("machine upgraded from format level 1");
        tell(format_args!("Upgrade at pod-{chosen}"));
        machine.node.known_format_level = FORMAT_LEVEL;
        machine.stop(MemoryDisk::end_process);
        let _ = machine.boot(&self.network, None).await;
    }

    pub(super) async fn strike(&mut self) {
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
        let (fault, victim) = (*faults.choose(&mut rand::rng()).unwrap(), self.victim());
        let harms_a_volume =
            matches!(fault, LostVolume | RestoredVolume | TruncatedVolume | DamagedFile);
        let victim = if harms_a_volume { victim % self.shape.machines } else { victim };
        if harms_a_volume {
            self.can_spare_a_volume = Some(false);
        }
        count(format_args!("fault {fault:?}"));
        tell(format_args!("{fault:?} at pod-{victim}"));

        let (disk, operations) = (self.machines[victim].node.disk.clone(), random_range(0..25));
        match fault {
            PowerCut | Kill => {
                self.machines[victim].life.set_trap(Some((operations, Trap::Death)));
                pause(1200).await;
                self.crash(victim, matches!(fault, PowerCut)).await;
            }
            Blackout => (0..self.machines.len()).for_each(|machine| self.cut_power(machine)),
            StalledDisk => self.stall(victim).await,
            FailedSync => disk.fail_syncs(random_range(1..4)),
            IoError => self.machines[victim].life.set_trap(Some((operations, Trap::IoError))),
            FullDisk => disk.set_free_bytes(Some(random_range(0..4000))),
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
                let (deaf, mute) =
                    *[(1, 1), (1, 1), (1, 0), (0, 1)].choose(&mut rand::rng()).unwrap();
                self.sever(|from, to| (deaf == 1 && to == victim) || (mute == 1 && from == victim));
            }
            Partition => self.sever(|_, _| random_ratio(2, 5)),
            BadNetwork => self.network.set_fault_percent(random_range(3..30)),
            ClockJump => {
                let node = &self.machines[victim].node;
                node.clock_error.store(random_range(-86_400..86_400), SeqCst);
                // Sometimes the jump lasts long enough to count as a deliberate change of the
                // clock.
                for _ in 0..random_range(0..3) {
                    sleep(Duration::from_secs(1)).await;
                    self.machines.iter().for_each(|it| _ = it.node.clock.fetch_add(60, SeqCst));
                }
            }
            TimeJump => thread::sleep(Duration::from_millis(random_range(500..20_000))),
            Lockdown => {
                let (chain, lasts) = (self.machines[victim].chain.clone(), duration(1500));
                if let Some(chain) = chain {
                    let _ = timeout(lasts, chain.set_lockdown(true)).await;
                    sleep(lasts).await;
                    let _ = timeout(lasts, chain.set_lockdown(false)).await;
                }
            }
            BucketOutage => self.bucket.fail_after(operations.into(), random()),
            Resize => {
                self.members = random_range(1..=self.shape.machines);
                let _ = timeout(duration(1000), self.declare()).await;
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
        pause(5000).await;
        self.machines[..count].iter_mut().for_each(|it| it.stop(MemoryDisk::end_process));
        let machine = &mut self.machines[victim];
        if matches!(fault, Fault::RestoredVolume) {
            machine.stop(|_| self.copies[victim].clone());
        } else if let Some((segment, bytes)) = machine.node.journal().pop() {
            // The header is kept, because a file without one is detected as damaged and not as
            // truncated.
            let kept = random_range(SEGMENT_HEADER_BYTES..=bytes.len());
            machine.node.disk.damage(segment, |file| file.truncate(kept));
        }
        for machine in lacking.into_iter().chain([victim]) {
            let _ = self.machines[machine].boot(&self.network, None).await;
        }
        pause(6000).await;
    }

    /// Damages a file under a running process, which may or may not notice before it is restarted.
    async fn damage(&mut self, victim: usize) {
        let (disk, harm) =
            (self.machines[victim].node.disk.clone(), *Harm::ALL.choose(&mut rand::rng()).unwrap());
        let files: Vec<_> = disk.files("/").into_keys().collect();
        let path = files.choose(&mut rand::rng()).unwrap();
        tell(format_args!("{harm:?} {path:?}"));
        harm.strike(&disk, path, random());
        if random() {
            pause(2000).await;
        }
        self.crash(victim, false).await;
    }

    /// Picks a machine: half the time the leader, and otherwise any.
    fn victim(&self) -> usize {
        let leads = |chain: &Chain| chain.replica().is_ok_and(|replica| replica.raft.is_leader());
        let leader = self.machines.iter().position(|it| it.chain.as_ref().is_some_and(leads));
        let (any, aimed) = (random_range(0..self.machines.len()), random());
        leader.filter(|_| aimed).unwrap_or(any)
    }

    /// Ends the process. Half the time another starts at once, and may die during its recovery.
    async fn crash(&mut self, victim: usize, with_power: bool) {
        match with_power {
            true => self.cut_power(victim),
            false => self.machines[victim].stop(MemoryDisk::end_process),
        }
        if random() {
            let trap = random_ratio(1, 3).then(|| (random_range(0..40), Trap::Death));
            let _ = self.machines[victim].boot(&self.network, trap).await;
        }
    }

    pub(super) fn cut_power(&mut self, machine: usize) {
        let kept = *[0.0, 0.0, 0.5, 0.9].choose(&mut rand::rng()).unwrap();
        self.machines[machine].stop(|disk| disk.cut_power_keeping(|| random_bool(kept)));
    }

    async fn stall(&mut self, victim: usize) {
        let time = Duration::from_millis(random_range(200..2500));
        self.machines[victim].life.stall(time);
        if random() {
            sleep(time / 2).await;
            self.cut_power(victim);
        }
    }

    fn sever(&self, mut fails: impl FnMut(usize, usize) -> bool) {
        let addresses = || self.machines.iter().map(|it| &it.node.address).enumerate();
        for ((from, source), (to, target)) in
            addresses().flat_map(|a| addresses().map(move |b| (a, b)))
        {
            if from != to && fails(from, to) {
                self.network.sever(source, target);
            }
        }
    }
}
