//! How often each name has come up: a hash table in a temporary file, so that memory does not grow
//! with the number of rows.

use std::{fs::File, io, os::unix::fs::FileExt};

use sha2::{Digest, Sha256};

use crate::Error;

const KEY_BYTES: usize = 16;
/// A key and its count. A count of 0 marks a free slot.
const SLOT_BYTES: usize = KEY_BYTES + size_of::<u64>();

pub(super) struct Tally {
    file: File,
    slots: u64,
}

impl Tally {
    /// A tally of up to `names` names, which fill half of it.
    pub(super) fn new(names: u64) -> Result<Self, Error> {
        let (file, slots) = (tempfile::tempfile().map_err(Error::Scratch)?, 2 * names + 1);
        file.set_len(slots * SLOT_BYTES as u64).map_err(Error::Scratch)?;
        Ok(Self { file, slots })
    }

    /// Counts the name that has these `parts`, and returns how often it was counted before.
    pub(super) fn count(&mut self, parts: &[&[u8]]) -> Result<u64, Error> {
        let hash: [u8; 32] =
            parts.iter().fold(Sha256::new(), Digest::chain_update).finalize().into();
        self.probe(&hash).map_err(Error::Scratch)
    }

    fn probe(&self, hash: &[u8; 32]) -> io::Result<u64> {
        let number =
            |bytes: &[u8]| u64::from_le_bytes(std::array::from_fn(|at| bytes[KEY_BYTES + at]));
        let (key, mut place, mut slot) = (&hash[..KEY_BYTES], number(hash), [0; SLOT_BYTES]);
        loop {
            place %= self.slots;
            let offset = place * SLOT_BYTES as u64;
            self.file.read_exact_at(&mut slot, offset)?;
            let count = number(&slot);
            if count == 0 || slot.starts_with(key) {
                self.file.write_all_at(&[key, &(count + 1).to_le_bytes()].concat(), offset)?;
                return Ok(count);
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
        let mut tally = Tally::new(500).unwrap();
        for round in 0..3 {
            for name in 0..500_u32 {
                assert_eq!(tally.count(&[&name.to_be_bytes()]).unwrap(), round);
            }
        }
    }
}
