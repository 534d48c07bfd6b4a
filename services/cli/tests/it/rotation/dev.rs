//! Tests config changes under `selvage dev`, where the server has the admin key.

use std::fs;

use selvage_client::rest::{Chain, Client, NewEvent, Status, Wait};
use selvage_encoding::pem;
use selvage_identity::{ChainIdentity, KeyRole, Organization};
use selvage_testkit::{Process, eventually, fixture};
use serde_json::json;
use tokio::process::Command;

use super::Shell;
use crate::service::free_address;

const KEY: &str = "0123456789abcdef0123456789abcdef";

async fn start(shell: Shell<'_>, arguments: &str) -> (Process, Chain) {
    let line = format!("dev --listen {} {arguments}", shell.address);
    let server = Process::spawn(&mut shell.command(&line));
    let client = Client::new(&format!("http://{}", shell.address)).unwrap();
    eventually("the chains", async || client.ready().await.ok()).await;
    (server, client.chain("default"))
}

pub(super) async fn commit(chain: &Chain, event: NewEvent) {
    let is_final = |status: &Status| !matches!(status, Status::Pending | Status::Ordered);
    let status = async || Some(chain.submit(&event, Some(Wait::Committed)).await.ok()?.status);
    let status = eventually("an outcome", async || status().await.filter(is_final)).await;
    assert_eq!(status, Status::Committed);
}

#[tokio::test]
async fn chain_of_the_first_release_names_its_keys_by_itself_and_rotates_each() {
    let (root, address) = (tempfile::tempdir().unwrap(), free_address().to_string());
    let shell = Shell { directory: root.path(), address: &address };
    let mut tar = Command::new("tar");
    tar.arg("-xzf").arg(fixture("data/0.1.0.tar.gz")).current_dir(&root);
    assert!(tar.status().await.unwrap().success());
    let saved = ChainIdentity::read(&root.path().join("default/identity")).unwrap();
    saved.write(&root.path().join("saved")).unwrap();
    let (mut server, chain) = start(shell, "--data .").await;
    let named = async || chain.config().await.ok().filter(|it| it.sequence == 1);
    assert_eq!(eventually("the keys", named).await.keys.len(), 6);
    shell.run("chain name-keys", 0, "config 1 needs no change").await;
    shell.run("chain backup backup", 0, "").await;

    // The archive's entity has version 12, so each event also shows that no earlier one failed.
    for (version, role) in (12..).zip(KeyRole::ALL) {
        shell.run(&format!("chain rotate {role}"), 0, &format!("rotated the {role} key")).await;
        commit(&chain, NewEvent::new("P-1", "moved").id(role.name()).if_version(version)).await;
    }
    shell.run("chain rotate checkpoint --finish", 0, "retired the older checkpoint keys").await;
    shell.run("chain rotate admin --finish", 1, "only `rotate checkpoint`").await;
    server.kill().await;

    let (mut server, chain) = start(shell, "--data .").await;
    commit(&chain, NewEvent::new("P-1", "moved").id("last").if_version(18)).await;
    shell.run("chain config", 0, "named the cluster key").await;
    assert_eq!(chain.config().await.unwrap().sequence, 8);
    shell.run("audit --genesis default/identity/genesis.block", 0, "").await;
    server.kill().await;

    // The identity that was saved before the upgrade still restores the chain.
    let restore = "chain restore --from backup --identity saved --data restored --allow-fork";
    shell.run(restore, 0, "selvage chain rotate cluster").await;
    let (_server, chain) = start(shell, "--data restored").await;
    for role in [KeyRole::Cluster, KeyRole::Checkpoint, KeyRole::Outcome] {
        shell.run(&format!("chain rotate {role}"), 0, "rotated").await;
    }
    shell.run("chain rotate checkpoint --finish", 0, "retired").await;
    commit(&chain, NewEvent::new("P-1", "moved").id("restored").if_version(12)).await;
    assert_eq!(chain.status().await.unwrap().reason, None);
}

#[tokio::test]
async fn organisation_is_added_from_files_as_people_save_them_and_the_record_names_who_did_it() {
    let (root, address) = (tempfile::tempdir().unwrap(), free_address().to_string());
    let shell = Shell { directory: root.path(), address: &address };
    let write = |name: &str, content: &[u8]| fs::write(root.path().join(name), content).unwrap();
    write(
        "keys.json",
        json!({KEY: {"user_id": "ops", "permissions": ["admin"]}}).to_string().as_bytes(),
    );
    let (_server, _) = start(shell, "--set api-keys-path=keys.json").await;
    let run = async |line: &str, code, words| {
        shell.run(&format!("chain {line} --api-key {KEY}"), code, words).await;
    };

    let acme = Organization::new("Acme");
    let ca = acme.authority.certificate_pem();
    write("ca.pem", ca.as_bytes());
    run("organisation add Acme", 1, "--root").await;
    run("organisation add Acme --root ca.pem", 0, "added the organisation Acme").await;
    let utf16 = format!("\u{feff}{ca}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let windows = format!("\u{feff}subject=Acme\r\n\r\n{}", ca.replace('\n', "\r\n")).into_bytes();
    for variant in [pem::first(ca.as_bytes()).unwrap().1, utf16, windows] {
        write("ca.crt", &variant);
        run("organisation add Acme --root ca.crt", 0, "needs no change").await;
    }
    write("both.pem", format!("{ca}{}", acme.authority.key_pem()).as_bytes());
    run("organisation add Acme --root both.pem", 1, "labelled CERTIFICATE, and no others").await;

    let list = acme.authority.revoke(acme.member.certificate_pem(), &[], 1).unwrap();
    write("acme.crl", list.as_bytes());
    let identity = "--identity selvage-data/default/identity";
    run(&format!("organisation add Acme --crl acme.crl {identity}"), 0, "updated").await;
    run(
        "organisation add Other --root ca.pem --identity selvage-data/main_chain/identity",
        1,
        "no admin.key",
    )
    .await;
    // Leaving the list out does not take the revocation back.
    run("organisation add Acme --root ca.pem", 0, "needs no change").await;
    run("organisation list", 0, "Acme").await;
    run("organisation remove Acme", 0, "removed the organisation Acme").await;
    run("organisation remove Acme", 3, "no member organisation Acme").await;
    run("config", 0, "ops  removed the organisation Acme").await;
}
