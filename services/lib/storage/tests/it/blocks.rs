//! Appending to a block store and reading from it.

use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::Block;
use selvage_storage::{BlockReader, BlockStore, Error};
use selvage_testkit::MemoryDisk;

use crate::directory;

fn block(number: u64) -> Block {
    block::new(BlockNumber(number), &[], vec![number.to_string().into()])
}

#[test]
fn blocks_are_taken_in_order_and_readers_see_them_at_once() {
    let store = BlockStore::open(&directory(&MemoryDisk::default())).unwrap();
    let reader = store.reader();
    assert_eq!(reader.last().unwrap(), None);
    assert!(matches!(store.append(&block(1)), Err(Error::OutOfOrder(BlockNumber(0)))));
    (0..3).for_each(|number| store.append(&block(number)).unwrap());
    assert_eq!(reader.read(BlockNumber(1)).unwrap(), Some(block(1)));
    assert_eq!(reader.last().unwrap(), Some(block(2)));
    assert_eq!(reader.read(BlockNumber(u64::MAX)).unwrap(), None);
}

#[test]
fn read_only_open_needs_no_lock_and_leaves_even_a_torn_tail() {
    let disk = MemoryDisk::default();
    assert!(BlockReader::open(&directory(&disk)).is_err());
    let store = BlockStore::open(&directory(&disk)).unwrap();
    (0..2).for_each(|number| store.append(&block(number)).unwrap());
    disk.damage("/store/00000000000000000000.log", |file| file.truncate(file.len() - 1));
    let before = (disk.files("/"), disk.syncs());
    assert_eq!(BlockReader::open(&directory(&disk)).unwrap().last().unwrap(), Some(block(0)));
    assert_eq!((disk.files("/"), disk.syncs()), before);
}
