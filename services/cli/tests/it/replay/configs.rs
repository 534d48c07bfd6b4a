//! Tests config updates as Fabric-X's orderer writes them, with a transaction id only on the inner
//! update.

use bytes::Bytes;
use prost::Message;
use selvage_identity::{Channel, Endorser, Organization, create_namespace, rule};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::{
    applicationpb::Tx,
    common::{Block, ConfigEnvelope, HeaderType},
};

use super::sandbox::*;

/// Builds a chain in which block 2 adds an organisation, and block 3 has a transaction that only
/// that organisation endorses.
fn chain() -> Vec<Block> {
    let mut channel = Channel::new("test", 1, &["127.0.0.1:1"]);
    let (genesis, admins, newcomer) =
        (channel.genesis(), channel.lifecycle_endorser(), Organization::new("New"));
    let wrap = |kind, id: &str, data: Vec<u8>| envelope::unsigned(kind, "test", id, data.into());
    let endorsed = |id: &str, mut tx: Tx, endorser: &Endorser| {
        endorser.endorse_tx(id, &mut tx);
        wrap(HeaderType::Message, id, tx.encode_to_vec())
    };

    let creation = create_namespace("theirs", rule::members(1, ["New"]), 0);
    let mut write = creation.clone();
    write.namespaces[0].ns_id = "theirs".into();
    let write = endorsed("write", write, &Endorser::Msp(vec![newcomer.member.clone()]));

    let update = channel.update(|channel| channel.organizations.push(newcomer));
    let mut update = ConfigEnvelope::decode(envelope::scan(&update).unwrap().data).unwrap();
    update.last_update = Some(wrap(HeaderType::ConfigUpdate, "inner", Vec::new()));
    let update = wrap(HeaderType::Config, "", update.encode_to_vec());

    let mut blocks = vec![genesis];
    for (number, entry, last_config) in
        [(1, endorsed("create", creation, &admins), 0), (2, update, 2), (3, write, 2)]
    {
        let previous = block::hash(blocks[blocks.len() - 1].header.as_ref().unwrap());
        let mut block =
            block::new(BlockNumber(number), &previous, vec![Bytes::from(entry.encode_to_vec())]);
        channel.sign_block(&mut block, last_config);
        blocks.push(block);
    }
    blocks
}

/// Returns the four statuses that the replay wrote, and the version of the config.
fn results(sandbox: &Sandbox) -> (String, String) {
    let (statuses, state) = (sandbox.read("statuses.tsv"), sandbox.read("state.tsv"));
    let statuses: Vec<_> = statuses.lines().filter_map(|line| line.split('\t').nth(2)).collect();
    assert!(state.starts_with("_config\t"));
    (statuses.join(" "), state.split('\t').nth(2).unwrap().into())
}

#[tokio::test]
async fn update_without_an_id_follows_the_setting_and_then_the_database() {
    for (first, second, statuses, version) in
        [("apply", "reject", "1 1 1 1", "1"), ("reject", "apply", "1 1 102 2", "0")]
    {
        let sandbox = Sandbox::new();
        sandbox.write_blocks(&chain());
        for rule in [first, second] {
            let flags = ["--database", "db", "--config-without-id", rule];
            sandbox.replay("blocks", &flags).await.assert(0, "Blocks: 4.");
            assert_eq!(
                results(&sandbox),
                (statuses.into(), version.into()),
                "{first}, then {rule}"
            );
        }
    }
}

#[tokio::test]
async fn recorded_status_of_an_update_goes_before_the_setting() {
    for (recorded, rule) in
        [([1, 1, 102, 2], "apply"), ([1, 1, 115, 2], "apply"), ([1; 4], "reject")]
    {
        let (sandbox, mut blocks) = (Sandbox::new(), chain());
        blocks
            .iter_mut()
            .zip(recorded)
            .for_each(|(block, status)| record_statuses(block, &[status]));
        sandbox.write_blocks(&blocks);
        let outcome = sandbox.replay("blocks", &["--config-without-id", rule]).await;
        outcome.assert(0, "All 4 recorded statuses match");
    }
}
