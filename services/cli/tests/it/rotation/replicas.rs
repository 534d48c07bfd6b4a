//! Rotates each key three times on three replicas under load, and then reads the chain in every way.
//! Each replica has its own copy of the identity, without the admin's keys.

use std::{
    collections::BTreeMap,
    fs,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::SeqCst},
    time::Duration,
};

use futures_util::{StreamExt, TryStreamExt, future::join_all};
use selvage_client::{
    deliver::Request,
    grpc,
    rest::{NewEvent, Wait},
};
use selvage_config::{Database, Endpoint, Server, Sidecar, Tls};
use selvage_identity::{ChainIdentity, Change, KeyRole, file};
use selvage_ledger::{Status, block, envelope};
use selvage_policy::ChannelConfig;
use selvage_proto::selvage::v1::{
    DescribeRequest, GetConfigRequest, ReconfigureRequest,
    ordering_admin_client::OrderingAdminClient,
};
use selvage_start::{
    Running,
    committer::{Committer, Plan},
};
use selvage_state::Store;
use selvage_testkit::{Process, eventually, within};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::Code;

use super::Shell;
use crate::{replicas::Replica, service::free_address};

const CLIENTS: usize = 3;

/// Copies the ordering service's part of the admin's identity to each replica.
fn distribute(root: &Path, replicas: &[Replica]) {
    for own in replicas.iter().map(|replica| replica.directory.join("keys")) {
        fs::create_dir_all(&own).unwrap();
        for name in file::ALL.into_iter().rev().filter(|name| file::ORDERING.contains(name)) {
            fs::copy(root.join("identity").join(name), own.join("copy")).unwrap();
            fs::rename(own.join("copy"), own.join(name)).unwrap();
        }
    }
}

async fn start(root: &Path) -> (Vec<Replica>, Vec<Process>) {
    let mut replicas = Replica::cluster(root, 3);
    distribute(root, &replicas);
    for Replica { directory, settings, .. } in &mut replicas {
        settings["identity-path"] = directory.join("keys").to_str().into();
        settings["batching"]["block-size"] = 50.into();
        fs::write(directory.join("settings.yaml"), settings.to_string()).unwrap();
    }
    let processes = replicas.iter().map(Replica::start).collect();
    join_all(replicas.iter().map(Replica::ready)).await;
    (replicas, processes)
}

fn endpoint(replica: &Replica) -> Endpoint {
    replica.address("server").parse().unwrap()
}

fn admin_service(replica: &Replica) -> OrderingAdminClient<grpc::Channel> {
    OrderingAdminClient::new(grpc::dial(endpoint(replica), &Tls::default()))
}

/// Sends events to each replica in turn until `stop`, and returns their ids. Each event demands the
/// version that all earlier ones give. No event may be refused unless a replica `is_failing`.
async fn client(
    name: usize,
    replicas: &[Replica],
    is_failing: &AtomicBool,
    stop: &CancellationToken,
) -> Vec<String> {
    let (mut ids, mut turns) = (Vec::new(), replicas.iter().cycle().skip(name));
    while !stop.is_cancelled() {
        let id = format!("{name}-{}", ids.len());
        let event = NewEvent::new(format!("parcel-{name}"), "moved").id(&id);
        let event = match (ids.len() as u64).checked_sub(1) {
            Some(version) => event.if_version(version),
            None => event.if_new(),
        };
        loop {
            let was_failing = is_failing.load(SeqCst);
            match turns.next().unwrap().chain().submit(&event, None).await {
                Ok(_) => break,
                Err(error) => assert!(was_failing || is_failing.load(SeqCst), "{id}: {error}"),
            }
            sleep(Duration::from_millis(20)).await;
        }
        ids.push(id);
        sleep(Duration::from_millis(20)).await;
    }
    ids
}

/// Has a new Committer follow `orderer` from block 0, and returns the status of each entry by id.
async fn replay(root: &Path, orderer: Endpoint, height: u64) -> BTreeMap<String, Status> {
    let directory = tempfile::tempdir().unwrap();
    let store = Store::open(&Database::embedded(directory.path().join("state"))).await.unwrap();
    let committer = Committer::start(&store, Plan::default()).await.unwrap();
    let mut config = Sidecar::default();
    config.committer.endpoint = Some(committer.endpoint());
    config.ledger.path = directory.path().join("ledger");
    config.orderer.endpoints = vec![orderer];
    config.orderer.latest_known_config_block_path = Some(root.join("identity/genesis.block"));
    let serve = |listener, stop| selvage_sidecar::serve(config, listener, stop);
    let sidecar = Running::start("sidecar", &Server::loopback(0), serve).await.unwrap();

    let channel = grpc::dial(sidecar.endpoint(), &Tls::default());
    let blocks = Request::new("", 0..=u64::MAX).ask_committer(channel).take(height as usize);
    let blocks: Vec<_> = within("the Committer", blocks.try_collect()).await.unwrap();
    let mut statuses = BTreeMap::new();
    for block in blocks.iter().map(|it| &it.block) {
        for (entry, status) in block::entries(block).iter().zip(block::statuses(block)) {
            let id = envelope::scan(entry).unwrap().tx_id.0;
            assert_eq!(statuses.insert(id.into(), Status((*status).into())), None, "{id}");
        }
    }
    statuses
}

#[tokio::test]
async fn each_key_is_rotated_three_times_under_load_and_every_era_can_be_checked() {
    let root = tempfile::tempdir().unwrap();
    let (directory, (replicas, mut processes)) = (root.path(), start(root.path()).await);
    let shell = |index: usize| Shell { directory, address: replicas[index].address("rest") };
    shell(0).run("chain rotate orderer", 1, "give --identity").await;
    let impatient = "chain rotate orderer --identity identity --timeout 0s";
    shell(0).run(impatient, 5, "copy orderer.key from identity").await;

    let (is_failing, stop) = (AtomicBool::new(false), CancellationToken::new());
    let clients = join_all((0..CLIENTS).map(|name| client(name, &replicas, &is_failing, &stop)));
    let distributing = stop.run_until_cancelled(async {
        loop {
            distribute(directory, &replicas);
            sleep(Duration::from_millis(100)).await;
        }
    });
    let rotating = async {
        for (turn, role) in KeyRole::ALL.repeat(3).into_iter().enumerate() {
            let status = admin_service(&replicas[0]).describe(DescribeRequest::default()).await;
            let leader = status.unwrap().into_inner().leader_address;
            let leader = replicas.iter().position(|it| it.address("server") == leader).unwrap_or(0);
            let (shell, follower) = (shell((leader + 1) % 3), (leader + 2) % 3);
            let line = format!("chain rotate {role} --identity identity");
            let victim = match (turn / KeyRole::ALL.len(), role) {
                (0, KeyRole::Cluster) | (1, KeyRole::Orderer) => Some(follower),
                (1, KeyRole::Endorser) => Some(leader),
                _ => None,
            };
            is_failing.store(victim.is_some(), SeqCst);
            if let Some(victim) = victim {
                // The command is killed too once it has made its key, and is then run again.
                let mut interrupted = Process::spawn(&mut shell.command(&line));
                let pending = directory.join("identity").join(file::PENDING);
                eventually("a new key", async || pending.exists().then_some(())).await;
                interrupted.kill().await;
                processes[victim].kill().await;
            }
            let rotated = async || Some(shell.try_run(&line).await).filter(|(code, _)| *code != 5);
            let (code, output) = eventually("the rotation", rotated).await;
            assert!(code == 0 && output.contains(&format!("rotated the {role} key")), "{output}");
            if let Some(victim) = victim {
                processes[victim] = replicas[victim].start();
                join_all(replicas.iter().map(Replica::ready)).await;
            }
            let marker = NewEvent::new("era", "began").id(format!("era-{turn}"));
            let chain = replicas[follower].chain();
            eventually("a marker", async || chain.submit(&marker, Some(Wait::Ordered)).await.ok())
                .await;
            if turn == 2 {
                shell.run("chain backup early", 0, "").await;
            }
        }
        stop.cancel();
    };
    let (ids, ..) = tokio::join!(clients, distributing, rotating);
    for last in ids.iter().map(|ids| ids.last().unwrap()) {
        replicas[0].verdict(last).await;
    }
    let (ids, shell) = (ids.concat(), shell(0));

    let height = replicas[0].chain().stats().await.unwrap().total_blocks;
    let statuses = replay(directory, endpoint(&replicas[0]), height).await;
    assert_eq!(ids.iter().find(|id| !statuses.contains_key(*id)), None);
    assert_eq!(statuses.iter().find(|(_, status)| **status != Status::COMMITTED), None);
    let configs = replicas[0].chain().config().await.unwrap().sequence;
    println!("{} events and {configs} config changes in {height} blocks", ids.len());
    assert!(configs >= 18);

    let genesis = "--genesis identity/genesis.block";
    shell.run(&format!("audit {genesis}"), 0, "").await;
    for turn in 0..18 {
        let mut get = shell.command(&format!("proof get era-{turn} --wait ordered"));
        let receipt = within("a receipt", get.output()).await.unwrap().stdout;
        fs::write(directory.join(format!("{turn}.json")), receipt).unwrap();
        shell.run(&format!("proof verify {turn}.json {genesis} --require ordered"), 0, "").await;
    }
    shell.run("chain backup late", 0, "").await;
    drop(processes);

    // The newest identity restores a backup of any era, and the restored chain can rotate again.
    for backup in ["early", "late"] {
        let address = free_address().to_string();
        let shell = Shell { directory, address: &address };
        let restore = format!("--from {backup} --identity identity --data {backup}-data");
        shell.run(&format!("chain restore {restore} --allow-fork"), 0, "").await;
        let line = format!("dev --listen {address} --data {backup}-data");
        let _server = Process::spawn(&mut shell.command(&line));
        let rotated =
            async || Some(shell.try_run("chain rotate endorser").await).filter(|it| it.0 != 5);
        let (code, output) = eventually("the restored chain", rotated).await;
        assert_eq!(code, 0, "{output}");
        let chain = selvage_client::rest::Client::new(&format!("http://{address}")).unwrap();
        super::dev::commit(&chain.chain("default"), NewEvent::new("era", "restored").id("new"))
            .await;
    }
}

#[tokio::test]
async fn admin_service_seals_a_change_for_a_caller_with_the_cluster_key_in_force() {
    let root = tempfile::tempdir().unwrap();
    let (replicas, _processes) = start(root.path()).await;
    let (path, change) = (root.path().join("identity"), Change::Rotate(KeyRole::Cluster));
    let old = ChainIdentity::read(&path).unwrap().cluster_key();
    let get = async |key: [u8; 32]| {
        let request = GetConfigRequest { cluster_key: key.to_vec().into(), ..Default::default() };
        admin_service(&replicas[1]).get_config(request).await.map(|it| it.into_inner())
    };
    let config = ChannelConfig::from_block(&get(old).await.unwrap()).unwrap();
    let staged = ChainIdentity::update(&path, |it| it.stage(&config, &change)).unwrap();
    let request = ReconfigureRequest {
        cluster_key: old.to_vec().into(),
        entry: staged.plan(&config, &change).unwrap().unwrap(),
        administrator: "operator".into(),
        ..Default::default()
    };
    let submit = async || admin_service(&replicas[1]).reconfigure(request.clone()).await;
    assert_eq!(submit().await.unwrap_err().code(), Code::FailedPrecondition);
    distribute(root.path(), &replicas);
    let sealed = eventually("the change", async || submit().await.ok()).await.into_inner();

    assert_eq!(get(old).await.unwrap_err().code(), Code::PermissionDenied);
    let settled = staged.settle(&ChannelConfig::from_block(&sealed).unwrap()).unwrap();
    assert_eq!(get(settled.cluster_key()).await.unwrap(), sealed);
    assert_eq!(replicas[2].chain().config().await.unwrap().changes[0].administrator, "operator");
}
