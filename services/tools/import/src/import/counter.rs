//! Counts how often each name occurs. The hash table is in a temporary file, so that memory does
//! not grow with the number of rows.

use std::{fs::File, io, os::unix::fs::FileExt};

use sha2::{Digest, Sha256};

use crate::error::Error;

const KEY_BYTES: usize = 16;
/// A slot holds a key and its count. A count of 0 marks a free slot.
const SLOT_BYTES: usize = KEY_BYTES + size_of::<u64>();

pub(super) struct DiskCounter {
    file: File,
    slots: u64,
}

impl DiskCounter {
    /// Creates a counter for up to `names` distinct names. The table has twice as many slots.
    pub(super) fn new(names: u64) -> Result<Self, Error> {
        let (file, slots) = (tempfile::tempfile().map_err(Error::Scratch)?, 2 * names + 1);
        file.set_len(slots * SLOT_BYTES as u64).map_err(Error::Scratch)?;
        Ok(Self { file, slots })
    }

    /// Increments the count of the name made of `parts`, and returns its previous count.
    pub(super) fn count(&mut self, parts: &[&[u8]]) -> Result<u64, Error> {
        self.add(parts, 1)
    }

    /// Adds `times` to the count of the name made of `parts`, and returns its previous count.
    pub(super) fn add(&mut self, parts: &[&[u8]], times: u64) -> Result<u64, Error> {
        let (key, offset, count) = self.find(parts).map_err(Error::Scratch)?;
        let slot = [&key[..KEY_BYTES], &(count + times).to_le_bytes()].concat();
        self.file.write_all_at(&slot, offset).map(|()| count).map_err(Error::Scratch)
    }

    /// Returns the count of the name made of `parts`.
    pub(super) fn get(&self, parts: &[&[u8]]) -> Result<u64, Error> {
        self.find(parts).map(|(.., count)| count).map_err(Error::Scratch)
    }

    /// Returns a name's hash, the file offset of its slot (or of the free slot that it would take),
    /// and its count.
    fn find(&self, parts: &[&[u8]]) -> io::Result<([u8; 32], u64, u64)> {
        let hash: [u8; 32] =
            parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into();
        let number =
            |bytes: &[u8]| u64::from_le_bytes(std::array::from_fn(|at| bytes[KEY_BYTES + at]));
        let (mut place, mut slot) = (number(&hash), [0; SLOT_BYTES]);
        loop {
            place %= self.slots;
            let offset = place * SLOT_BYTES as u64;
            self.file.read_exact_at(&mut slot, offset)?;
            let count = number(&slot);
            if count == 0 || slot.starts_with(&hash[..KEY_BYTES]) {
                return Ok((hash, offset, count));
            }
            place += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_tally_keeps_every_name_apart() {
        let mut counter = DiskCounter::new(500).unwrap();
        for round in 0..3 {
            for name in 0..500_u32 {
                assert_eq!(counter.count(&[&name.to_be_bytes()]).unwrap(), round);
            }
        }
    }
}
