//! Tests of receipts that prove an outcome and a checkpoint, on a chain whose keys change.

use selvage_event::{Event, Expected, Group};
use selvage_identity::{CheckpointKey, Key, file};
use selvage_ledger::{Status, outcomes};
use selvage_policy::KeyRole;
use selvage_proof::{
    ConfigPath, Demands, Hex, Inclusion, LogEntry, Origin, Outcome, Proved, Receipt, ReceiptError,
    Require, Shortfall, Trust, Unproved,
};
use selvage_tlog::{Checkpoint, Note, Policy, VerifierKey};
use serde_json::{Value, json};

use super::{configs::Living, receipts::check_every_change_fails, *};

static WITNESS: LazyLock<CheckpointKey> = LazyLock::new(CheckpointKey::generate);
/// The statuses of the entries that [`with_sample_block`] adds.
const STATUSES: [u8; 4] = [1, 3, 1, 2];

/// Adds a block with the events `kept`, `lost`, the group of `a` and `b`, and `invalid`.
pub(super) fn with_sample_block(mut chain: Living) -> Living {
    let event = |id: &str| Event {
        entity: id.into(),
        ..Event::read(&entry_in("events", id), "events").unwrap()
    };
    let unendorsed = |_: selvage_ledger::digest::Endorsed| Endorsements::default();
    let lost = Event { expected: Expected::Version(7), ..event("lost") };
    let group = Group::new(vec![event("a"), event("b")]).unwrap();
    chain.seal(vec![
        entry_in("events", "kept"),
        lost.wrap("orders", "events", unendorsed),
        group.wrap("orders", "events", unendorsed),
        entry_in("events", "invalid"),
    ]);
    chain
}

pub(super) fn key_file(chain: &Living, name: &str) -> String {
    String::from_utf8(chain.identity.to_files().remove(name).unwrap()).unwrap()
}

/// Signs the statuses of `block` with the newest outcome key, as a Committer does.
fn sign(chain: &Living, block: &Block) -> Bytes {
    let key = Key::all_from_pem(&key_file(chain, file::OUTCOME_KEY)).unwrap().pop().unwrap();
    let root = merkle::root(&outcomes::leaves(block::entries(block), &STATUSES).unwrap());
    key.sign(&outcomes::statement(
        &GENESIS.hash().0,
        &block::hash(block.header.as_ref().unwrap()),
        &root,
    ))
}

pub(super) fn witness() -> VerifierKey {
    VerifierKey::of_log("witness.example", WITNESS.public()).for_cosignatures()
}

/// Returns a cosigned checkpoint of the whole chain, with the path of block `number`.
fn checkpoint(chain: &Living, number: usize) -> Inclusion {
    let leaves = Vec::from_iter(chain.blocks.iter().map(|block| LogEntry::of(block).unwrap().0));
    let origin = Origin { genesis: GENESIS.hash(), restore: None };
    let (size, root) = (leaves.len() as u64, merkle::root(&leaves));
    let text =
        Checkpoint { origin: origin.to_string(), size, root, extensions: Vec::new() }.to_string();
    let key =
        CheckpointKey::all_from_pem(&key_file(chain, file::CHECKPOINT_KEY)).unwrap().remove(0);
    let mut note = Note::new(text.clone());
    note.add(&origin.key(key.public()), &key.sign(text.as_bytes()));
    let time = 1_800_000_001_u64;
    let cosignature = WITNESS.sign(format!("cosignature/v1\ntime {time}\n{text}").as_bytes());
    note.add(&witness(), &[&time.to_be_bytes()[..], &cosignature].concat());
    let path = merkle::path(&leaves, number).into_iter().map(Hex).collect();
    Inclusion { note: note.to_string(), path }
}

/// Issues the receipt of an event of the sample block `number`, which proves ordering only.
fn ordered(chain: &Living, path: &ConfigPath, number: usize, id: &str) -> Receipt {
    let mut indexes = 0..STATUSES.len() as u32;
    indexes
        .find_map(|index| Receipt::issue(path, "events", &chain.blocks[number], index, id))
        .unwrap()
}

/// Issues the receipt with every proof.
pub(super) fn full(chain: &Living, number: usize, id: &str) -> Receipt {
    let (path, block) = (chain.path(), &chain.blocks[number]);
    let receipt = ordered(chain, &path, number, id);
    let receipt = receipt.with_outcome(&path, block, &STATUSES, &sign(chain, block)).unwrap();
    receipt.with_checkpoint(checkpoint(chain, number))
}

pub(super) fn witnessed() -> Trust {
    let witnesses = Some(Policy::new(vec![witness()], None).unwrap());
    Trust { demands: Demands { witnesses, ..Demands::default() }, ..Trust::new(&GENESIS, "events") }
}

fn knowing(chain: &Living) -> Trust {
    Trust { configs: chain.path(), ..Trust::new(&GENESIS, "events") }
}

fn verify_json(receipt: &Value) -> Result<Proved, ReceiptError> {
    Receipt::parse(receipts::text(receipt).as_bytes())?.verify(&GENESIS, "events")
}

/// Returns a chain with sample blocks 3 and 7, and with three rotations between them.
fn rotated() -> Living {
    let roles = [KeyRole::Orderer, KeyRole::Admin, KeyRole::Outcome];
    with_sample_block(roles.into_iter().fold(with_sample_block(Living::new()), Living::rotate))
}

#[test]
fn events_of_every_era_have_their_own_outcome() {
    let chain = rotated();
    for number in [3, 7] {
        for (id, status) in [("kept", 1), ("lost", 3), ("a", 1), ("b", 1), ("invalid", 2)] {
            let proved = full(&chain, number, id).verify_with(&witnessed()).unwrap();
            assert_eq!((&*proved.event.id, proved.outcome), (id, Outcome::Signed(Status(status))));
            let shortfall = (status != 1).then_some(Shortfall::ChangedNothing(Status(status)));
            assert_eq!(proved.check(Require::default()).err(), shortfall);
            assert_eq!(proved.check(Require::Committed).err(), shortfall);
            assert_eq!(proved.check(Require::Ordered), Ok(()));
            let replaced = (number == 3).then_some(BlockNumber(4));
            assert_eq!(
                (proved.last_config, proved.orderer_replaced_in),
                (BlockNumber(6), replaced)
            );
        }
    }
}

#[test]
fn changing_adding_or_removing_any_one_value_of_a_full_receipt_fails() {
    let chain = with_sample_block(Living::new()).rotate(KeyRole::Orderer).grow("x", 1);
    let receipt = serde_json::to_string(&full(&chain, 3, "b")).unwrap();
    let pointers = check_every_change_fails(&receipt, &witnessed());
    for field in
        ["/outcome/path/1", "/checkpoint/note", "/configs/0/block/signature", "/group_index"]
    {
        assert!(pointers.contains(&field.into()), "{field}");
    }
}

#[test]
fn a_conflict_can_be_neither_rewritten_nor_cut_out() {
    let chain = with_sample_block(Living::new());
    let [lost, kept] = ["lost", "kept"].map(|id| {
        serde_json::from_str::<Value>(&serde_json::to_string(&full(&chain, 3, id)).unwrap())
            .unwrap()
    });
    let mut rewritten = lost.clone();
    (rewritten["outcome"]["code"], rewritten["outcome"]["status"]) = (json!(1), json!("committed"));
    assert!(matches!(verify_json(&rewritten), Err(ReceiptError::Outcome)));
    rewritten["outcome"].as_object_mut().unwrap().remove("signature");
    assert!(matches!(verify_json(&rewritten), Err(ReceiptError::Outcome)));
    rewritten["outcome"] = kept["outcome"].clone();
    assert!(matches!(verify_json(&rewritten), Err(ReceiptError::Outcome)));

    let mut cut = lost;
    for field in ["proves", "outcome", "checkpoint", "last_config", "configs"] {
        cut.as_object_mut().unwrap().remove(field);
    }
    cut["version"] = json!(1);
    assert_eq!(verify_json(&cut).unwrap().check(Require::default()), Err(Shortfall::MayHaveLost));
    let check = |id, require| {
        ordered(&chain, &chain.path(), 3, id).verify(&GENESIS, "events").unwrap().check(require)
    };
    assert_eq!(check("lost", Require::default()), Err(Shortfall::MayHaveLost));
    assert_eq!(check("kept", Require::default()), Ok(()));
    assert_eq!(
        check("kept", Require::Committed),
        Err(Shortfall::OrderingOnly(Unproved::NotSigned))
    );
}

#[test]
fn an_orderer_cannot_give_a_made_up_entry_the_outcome_of_a_real_one() {
    let chain = with_sample_block(Living::new());
    let (real, mut forged) = (&chain.blocks[3], chain.blocks[3].clone());
    forged.data.as_mut().unwrap().data[0] = entry_in("events", "made-up");
    let merkle_root = Bytes::from_owner(merkle::root(block::entries(&forged)));
    let stamp = BlockStamp { merkle_root, ..stamp::read(real).unwrap() };
    forged.metadata.as_mut().unwrap().metadata[block::SIGNATURES_SLOT] = Bytes::new();
    OURS.orderer().sign_block(&mut forged, 0, stamp.encode_to_vec().into());
    let receipt = Receipt::issue(&chain.path(), "events", &forged, 0, "made-up").unwrap();
    receipt.verify(&GENESIS, "events").unwrap();
    assert!(receipt.with_outcome(&chain.path(), &forged, &STATUSES, &sign(&chain, real)).is_none());
}

#[test]
fn a_replaced_key_is_refused_only_with_a_later_config() {
    let (early, chain) = (with_sample_block(Living::new()), rotated());
    let thief = with_sample_block(early.clone().grow("x", 4));
    let stolen = full(&thief, 8, "kept");
    assert_eq!(stolen.verify(&GENESIS, "events").unwrap().last_config, BlockNumber::GENESIS);
    let refused = stolen.verify_with(&knowing(&chain));
    assert!(matches!(refused, Err(ReceiptError::RetiredKey(BlockNumber(4)))), "{refused:?}");

    // An old receipt still proves its ordering, but anybody with the old key could sign its outcome.
    let proved = full(&early, 3, "kept").verify_with(&knowing(&chain)).unwrap();
    let retired = Unproved::RetiredKey(BlockNumber(6));
    assert_eq!(proved.outcome, Outcome::Unproved(retired));
    assert_eq!(proved.check(Require::default()), Err(Shortfall::OrderingOnly(retired)));
    let unaffected = early.clone().rotate(KeyRole::Orderer);
    let proved = full(&early, 3, "kept").verify_with(&knowing(&unaffected)).unwrap();
    assert_eq!(proved.outcome, Outcome::Signed(Status::COMMITTED));
}

#[test]
fn an_outcome_key_cannot_sign_for_a_block_after_its_replacement() {
    let (early, chain) = (with_sample_block(Living::new()), rotated());
    let (block, short) = (&chain.blocks[7], chain.path().through(BlockNumber(5)));
    let receipt = ordered(&chain, &short, 7, "kept");
    let forged = receipt.with_outcome(&short, block, &STATUSES, &sign(&early, block)).unwrap();
    assert!(forged.verify(&GENESIS, "events").is_err());
    assert!(matches!(forged.verify_with(&knowing(&chain)), Err(ReceiptError::Altered("configs"))));
}

#[test]
fn witnesses_must_have_seen_the_receipts_own_block() {
    let chain = with_sample_block(Living::new());
    let plain = ordered(&chain, &chain.path(), 3, "kept");
    assert!(matches!(plain.verify_with(&witnessed()), Err(ReceiptError::NoCheckpoint)));
    let fork = Living::new().grow("x", 1);
    let forked = plain.with_checkpoint(checkpoint(&fork, 3)).verify_with(&witnessed());
    assert!(matches!(forked, Err(ReceiptError::Checkpoint(_))), "{forked:?}");
}
