//! The faults that are injected into the cluster. Each fault has ended when `inject` returns, but
//! the cluster may still be recovering.

use std::{fs, time::Duration};

use rand::{
    RngExt,
    rngs::StdRng,
    seq::{IndexedRandom, IteratorRandom},
};
use tokio::time::sleep;

use super::{clocks, cluster::Cluster};

const SERVICES: [&str; 6] = ["ordering", "sidecar", "coordinator", "verifier", "vc", "query"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    /// `kill -9` of one instance. It is restarted at once, or after the others have made progress.
    Kill(&'static str),
    /// SIGSTOP of one instance, until the others have committed past it. A VC thus resumes with
    /// work that was finished long ago.
    Freeze(&'static str),
    /// `kill -9` of every service at once.
    KillAll,
    PostgresCrash,
    /// PostgreSQL is lost, and a replica that lacks its last commits is promoted.
    Promotion,
    /// The database is read-only for a while, and connections that are opened meanwhile stay
    /// read-only.
    ReadOnly,
    /// The database is dropped, and an older dump is restored in its place.
    Restore,
    /// The database is dropped, and created again empty.
    Emptying,
    /// The disk of two replicas and a sidecar is full for a while.
    FullDisk,
    /// The wall clock of each replica in turn, and so also the leader's, is wrong by a year.
    ClockJump,
    /// Some connections break.
    Cut,
    /// One link holds back one direction, and then either delivers the bytes late or breaks.
    Stall,
    /// The sidecars swap coordinators, which still have work from the old streams.
    FailOver,
}

impl Fault {
    pub(super) fn all() -> Vec<Self> {
        use Fault::*;
        let others = [
            KillAll,
            PostgresCrash,
            Promotion,
            ReadOnly,
            Restore,
            Emptying,
            FullDisk,
            ClockJump,
            Cut,
            Stall,
            FailOver,
        ];
        [&SERVICES.map(Kill)[..], &SERVICES.map(Freeze), &others].concat()
    }

    pub(super) async fn inject(self, cluster: &mut Cluster, rng: &mut StdRng) {
        // No result depends on this pause. It only varies the pipeline stage that the fault hits.
        sleep(Duration::from_millis(rng.random_range(0..200))).await;
        let mut one_of = |kind: &str| {
            let places =
                (0..cluster.services.len()).filter(|at| cluster.services[*at].kind == kind);
            places.choose(rng).unwrap()
        };
        match self {
            Self::Kill(kind) => {
                let victim = one_of(kind);
                cluster.services[victim].kill().await;
                if rng.random() {
                    cluster.progress().await;
                }
                cluster.services[victim].restart();
            }
            Self::Freeze(kind) => {
                let victim = &cluster.services[one_of(kind)].process;
                victim.freeze();
                cluster.progress().await;
                victim.thaw();
            }
            Self::KillAll => {
                for service in &mut cluster.services {
                    service.kill().await;
                }
                cluster.services.iter_mut().for_each(|service| service.restart());
            }
            Self::PostgresCrash => {
                cluster.postgres.crash();
                cluster.postgres.resume();
            }
            Self::Promotion => promote_a_lagging_replica(cluster).await,
            Self::ReadOnly => {
                cluster.postgres.make_read_only(&cluster.database, a_while(rng)).await
            }
            Self::Restore => restore_an_older_dump(cluster).await,
            Self::Emptying => cluster.postgres.recreate(&cluster.database).await,
            Self::FullDisk => {
                cluster.disk.fill();
                sleep(a_while(rng)).await;
                cluster.disk.free();
            }
            Self::ClockJump => {
                let years = if rng.random() { 1 } else { -1 };
                for (clock, monitoring) in &cluster.clocks {
                    clocks::jump(clock, monitoring, years, cluster.progress()).await;
                }
            }
            Self::Cut => cluster.links.iter().filter(|_| rng.random()).for_each(|it| it.1.cut()),
            Self::Stall => {
                let ((_, link), requests) = (cluster.links.choose(rng).unwrap(), rng.random());
                link.hold_requests(requests);
                link.hold_replies(!requests);
                sleep(a_while(rng)).await;
                if rng.random() {
                    link.cut();
                }
                link.hold_requests(false);
                link.hold_replies(false);
            }
            Self::FailOver => {
                let uplinks = cluster.links.iter().filter(|it| it.0 == "coordinator");
                let uplinks: Vec<_> = uplinks.map(|(_, link)| (link, link.target())).collect();
                for ((link, _), (_, other)) in uplinks.iter().zip(uplinks.iter().rev()) {
                    link.redirect(*other);
                    link.cut();
                }
            }
        }
        cluster.services.iter_mut().for_each(|service| service.assert_healthy());
    }
}

fn a_while(rng: &mut StdRng) -> Duration {
    Duration::from_millis(rng.random_range(0..4000))
}

async fn restore_an_older_dump(cluster: &Cluster) {
    let (postgres, url) = (&cluster.postgres, &cluster.database);
    cluster.progress().await;
    postgres.run("pg_dump", &["--format=custom", "--file=dump", url]);
    cluster.progress().await;
    postgres.recreate(url).await;
    // A service that has just started creates the tables at once, which makes the restore fail. The
    // final result must be the same either way.
    postgres.try_run("pg_restore", &["--jobs=2", "-d", url, "dump"]);
}

/// Replaces PostgreSQL with a lagging replica. The replica takes over the primary's address, as
/// behind a Kubernetes Service, and is read-only at first.
async fn promote_a_lagging_replica(cluster: &Cluster) {
    let (postgres, primary) = (&cluster.postgres, cluster.postgres.url("postgres"));
    postgres.run("pg_basebackup", &["--checkpoint=fast", "-N", "-D", "replica", "-d", &primary]);
    cluster.progress().await;
    postgres.crash();
    let data = postgres.directory().join("data");
    fs::remove_dir_all(&data).unwrap();
    fs::rename(postgres.directory().join("replica"), &data).unwrap();
    fs::write(data.join("standby.signal"), "").unwrap();
    postgres.resume();
    postgres.run("pg_ctl", &["promote", "-w", "-D", "data"]);
}
