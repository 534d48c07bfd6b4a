//! Tests of auditing a chain that has been restored from a backup.

use selvage_event::{Event, RESTORE_ID_PREFIX, Restore};
use selvage_ledger::BlockNumber;
use selvage_proof::{AnchorFinder, Audit, Hex, LogEntry, Restored};

use super::{anchors::head, *};

const HOUR: Duration = Duration::from_secs(3600);
/// The approximate time at which the blocks from `chain` are sealed.
const START: Duration = Duration::from_secs(1_800_000_000);

fn wrapped(event: &Event) -> Bytes {
    event.wrap("orders", "any_namespace", |_| Endorsements::default())
}

/// Returns the restore that keeps every block of `chain`.
fn keeping(chain: &[Block]) -> Restore {
    let head_hash = block::hash(chain.last().unwrap().header.as_ref().unwrap());
    Restore { height: chain.len() as u64, head_hash }
}

fn entry(restore: Restore) -> Bytes {
    wrapped(&restore.event(7, START))
}

/// Returns `chain` followed by these `blocks`, which are sealed `hours` after [`START`].
fn extended(chain: &[Block], hours: u32, blocks: &[Vec<Bytes>]) -> Vec<Block> {
    let mut chain = chain.to_vec();
    for entries in blocks {
        let later = (hours * HOUR).as_micros() as u64;
        seal(&OURS, &mut chain, entries.clone(), |stamp| stamp.time_micros += later);
    }
    chain
}

/// Returns `kept`, followed by a block that records its restore and by two more blocks.
fn restored(kept: &[Block], hours: u32) -> Vec<Block> {
    extended(kept, hours, &[vec![entry(keeping(kept))], entries(1), entries(2)])
}

/// Returns the anchor of block `number`, as a parent recorded it `hours` after [`START`].
fn anchor(chain: &[Block], number: usize, hours: u32) -> Event {
    head(chain, number).verify().unwrap().event(START + hours * HOUR)
}

/// Audits `chain`. Returns the finding's text or `sound`, and the restores that were found.
fn audit(chain: &[Block], parent: &[Event], accepted: &[Hex]) -> (String, Vec<Restored>) {
    let mut audit = Audit::start(&chain[0], None).unwrap();
    let mut finder = AnchorFinder::new(&GENESIS);
    audit.expect(parent.iter().filter_map(|it| finder.find(it)).collect());
    audit.accept(accepted);
    let checked = chain[1..].iter().try_for_each(|block| audit.check(block));
    let verdict = checked.and_then(|()| audit.finish());
    (verdict.map_or_else(|it| it.to_string(), |_| "sound".into()), audit.restores().into())
}

fn hashes(chain: &[Block]) -> Vec<Hex> {
    audit(chain, &[], &[]).1.iter().map(|restore| restore.hash).collect()
}

#[track_caller]
fn says((verdict, _): (String, Vec<Restored>), start: &str) {
    assert!(verdict.starts_with(start), "{verdict:?} should start with {start:?}");
}

#[test]
fn a_restore_passes_by_its_own_hash_and_lists_the_anchors_that_it_gave_up() {
    let old = chain(&OURS, 9);
    let new = restored(&old[..4], 1);
    let mut parent = Vec::from([2, 4, 5, 9].map(|number| anchor(&old, number, 0)));
    parent.push(anchor(&new, 5, 1));
    for (parent, lost_anchors) in [(&parent[..], &[4, 5, 9].map(BlockNumber)[..]), (&[], &[])] {
        let (verdict, restores) = audit(&new, parent, &[GENESIS.hash()]);
        assert!(verdict.starts_with("block 4 records a restore that is not accepted"), "{verdict}");
        assert_eq!((restores.len(), &restores[0].lost_anchors[..]), (1, lost_anchors));
        says(audit(&new, parent, &hashes(&new)), "sound");
    }
    // The same entries give a different restore if they are sealed at another time.
    says(audit(&restored(&old[..4], 2), &parent, &hashes(&new)), "block 4 records a restore");
}

#[test]
fn a_log_entry_gives_the_hash_by_which_its_restore_is_accepted() {
    let new = restored(&chain(&OURS, 1), 1);
    assert_eq!([1, 2].map(|number| LogEntry::records_restore(&new[number])), [false, true]);
    assert_eq!(hashes(&new), [LogEntry::of(&new[2]).unwrap().restore_hash()]);
}

#[test]
fn a_restore_explains_only_anchors_from_before_it_with_five_minutes_for_the_parents_clock() {
    let kept = chain(&OURS, 1);
    let new = restored(&kept, 1);
    // The restore is in block 2, whose time is 2 ms past the hour.
    let skewed = START + HOUR + Duration::from_millis(300_002);
    let margin = Duration::from_millis(1);
    for (hours, recorded, is_explained) in
        [(0, skewed - margin, true), (0, skewed + margin, false), (1, START, false)]
    {
        let lost = head(&extended(&kept, hours, &[entries(1)]), 2).verify().unwrap();
        let (verdict, _) = audit(&new, &[lost.event(recorded)], &hashes(&new));
        assert_eq!(verdict == "sound", is_explained, "{verdict}");
    }
}

#[test]
fn each_of_several_restores_needs_accepting_and_answers_for_its_own_anchors() {
    let old = chain(&OURS, 9);
    let first = restored(&old[..4], 1);
    let second = restored(&first[..6], 2);
    let parent = [anchor(&old, 7, 0), anchor(&first, 6, 1), anchor(&second, 8, 2)];
    says(audit(&second, &parent, &hashes(&first)), "block 6 records a restore");
    let (verdict, restores) = audit(&second, &parent, &hashes(&second));
    assert_eq!(verdict, "sound");
    assert_eq!(
        Vec::from_iter(restores.into_iter().map(|it| it.lost_anchors)),
        [[BlockNumber(7)], [BlockNumber(6)]]
    );
}

#[test]
fn an_accepted_restore_excuses_no_rewriting_before_it() {
    let old = chain(&OURS, 6);
    let forged = restored(&extended(&old[..3], 0, &[entries(1)]), 1);
    for (number, finding) in [(3, "a block from 1 to 3 was"), (4, "a block from 1 to 4 was")] {
        says(audit(&forged, &[anchor(&old, number, 0)], &hashes(&forged)), finding);
    }
}

#[test]
fn an_accepted_restore_excuses_no_rewriting_after_it() {
    let old = chain(&OURS, 6);
    let new = restored(&old[..4], 1);
    let (parent, accepted) = ([anchor(&old, 6, 0), anchor(&new, 6, 1)], hashes(&new));
    let forged = extended(&new[..5], 1, &[entries(3), entries(3)]);
    says(audit(&forged, &parent, &accepted), "a block from 1 to 6 was rewritten");
    says(audit(&new[..6], &parent, &accepted), "block 6 was dropped");

    // These blocks are dated before the restore, but were anchored after it.
    let backdated = extended(&new[..5], 0, &[entries(3)]);
    for parent in [&[anchor(&backdated, 5, 2)][..], &[anchor(&new, 4, 1), anchor(&backdated, 5, 1)]]
    {
        let (verdict, _) = audit(&new, parent, &accepted);
        assert!(verdict.contains("another hash for block 5"), "{verdict}");
    }
}

#[test]
fn a_forged_or_misplaced_restore_event_is_a_finding() {
    let kept = chain(&OURS, 3);
    let true_one = keeping(&kept);
    let malformed = Event::system(&format!("{RESTORE_ID_PREFIX}1"), "restore", "{}", START);
    for (entries, cause) in [
        (vec![entry(keeping(&kept[..3]))], "does not name the blocks before it"),
        (vec![entry(Restore { height: 3, ..true_one })], "does not name the blocks before it"),
        (vec![entry(Restore { head_hash: [1; 32], ..true_one })], "does not name the blocks"),
        (vec![entry_in("events", "first"), entry(true_one)], "is not its first entry"),
        (vec![entry(true_one), entry(true_one)], "is not its first entry"),
        (vec![wrapped(&malformed.unwrap())], "is malformed"),
    ] {
        let (verdict, restores) = audit(&extended(&kept, 1, &[entries]), &[], &[]);
        assert!(
            verdict.starts_with("block 4 was rewritten") && verdict.contains(cause),
            "{verdict}"
        );
        assert_eq!(restores, []);
    }
}
