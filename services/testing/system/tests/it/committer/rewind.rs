//! Tests a database that loses its latest commits while a Committer is running.
//!
//! The following blocks read keys whose writes were lost. So they get the model's statuses only if
//! the Committer notices the loss and replays the missing blocks first.

use std::{fs, io::Write, net::SocketAddr};

use selvage_config::Database;
use selvage_model::chain::{ChainBuilder, Mix};
use selvage_state::Store;
use selvage_testkit::Postgres;
use tokio::task::block_in_place;

use super::cluster::{Cluster, Shape, server_of};

async fn commit_more(cluster: &mut Cluster, chain: &mut ChainBuilder, seed: u64) {
    chain.extend(seed, 100, Mix::FULL);
    cluster.check(chain).await;
}

/// Takes a base backup of the running `primary`, into a subdirectory of `owner`'s directory.
fn back_up(primary: &Postgres, owner: &Postgres, directory: &str) {
    let source = primary.url("postgres");
    owner.run("pg_basebackup", &["-d", &source, "-D", directory, "--checkpoint=fast", "--no-sync"]);
}

#[tokio::test]
async fn a_database_restored_from_a_backup_is_brought_up_to_date() {
    let server = Postgres::start();
    let url = server.database().await;
    let (mut cluster, mut chain) =
        Cluster::on(Some(&url), Shape { vcs: 2, ..Shape::default() }).await;
    commit_more(&mut cluster, &mut chain, 1).await;
    back_up(&server, &server, "backup");
    commit_more(&mut cluster, &mut chain, 2).await;

    server.crash();
    fs::remove_dir_all(server.directory().join("data")).unwrap();
    fs::rename(server.directory().join("backup"), server.directory().join("data")).unwrap();
    server.resume();
    cluster.store = Store::open(&Database::postgres(url)).await.unwrap();
    commit_more(&mut cluster, &mut chain, 3).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_lagging_replica_that_is_promoted_is_brought_up_to_date() {
    let (primary, replica) = (Postgres::start(), Postgres::start());
    let url = primary.database().await;
    let replica_url = replica.url(url.rsplit('/').next().unwrap());
    let replica_address: SocketAddr = server_of(&replica_url).parse().unwrap();
    let (mut cluster, mut chain) =
        Cluster::on(Some(&url), Shape { vcs: 2, ..Shape::default() }).await;
    commit_more(&mut cluster, &mut chain, 4).await;

    // Set up a standby that receives no further changes.
    let data = replica.directory().join("data");
    replica.crash();
    fs::remove_dir_all(&data).unwrap();
    back_up(&primary, &replica, "data");
    let mut settings = fs::File::options().append(true).open(data.join("postgresql.conf")).unwrap();
    writeln!(settings, "port = {}", replica_address.port()).unwrap();
    fs::write(data.join("standby.signal"), "").unwrap();
    replica.resume();
    commit_more(&mut cluster, &mut chain, 5).await;

    // Switch over while blocks are in flight, so that for a while the VCs reach a read-only server.
    chain.extend(6, 100, Mix::FULL);
    cluster.orderer.publish(chain.blocks());
    cluster.database_links.iter().for_each(|link| link.redirect(replica_address));
    cluster.database_links.iter().for_each(|link| link.cut());
    chain.extend(7, 20, Mix::FULL);
    cluster.orderer.publish(chain.blocks());
    block_in_place(|| replica.run("pg_ctl", &["promote", "-w", "-D", "data"]));
    cluster.store = Store::open(&Database::postgres(replica_url)).await.unwrap();
    cluster.check(&mut chain).await;
}
