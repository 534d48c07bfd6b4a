//! The names and the framing of an archive's objects.
//!
//! An object is eight magic bytes, a version, a protobuf message, and the CRC-32C of all that. The
//! version and the checksum are little-endian, and have four bytes each.

use bytes::{Buf, Bytes};
use crc32c::crc32c;
use prost::Message;

use crate::{Bucket, Error, Result};

const MAGIC: &[u8] = b"SLVGARCH";
const VERSION: u32 = 1;
const HEADER_BYTES: usize = MAGIC.len() + size_of::<u32>();

/// Returns the name of the object with this number. The names sort as the numbers do.
pub(crate) fn name(number: u64) -> String {
    format!("{number:020}")
}

/// Lists, in order, the numbers of the objects in `folder`: all, or those above `after`.
pub(crate) fn numbers(folder: &Bucket, after: Option<u64>) -> Result<Vec<u64>> {
    let names = folder.list(&after.map(name).unwrap_or_default())?;
    Ok(names.iter().filter_map(|it| it.parse().ok().filter(|n| name(*n) == *it)).collect())
}

/// Creates an object. Fails with [`Error::Raced`] if it exists.
pub(crate) fn create(folder: &Bucket, number: u64, message: &impl Message) -> Result<()> {
    match folder.create(&name(number), frame(message))? {
        true => Ok(()),
        false => Err(Error::Raced(folder.url_of(&name(number)))),
    }
}

/// Creates an object like [`create`], unless its records were too large to be `compressed`.
pub(crate) fn create_compressed(
    folder: &Bucket,
    number: u64,
    compressed: Option<impl Message>,
) -> Result<()> {
    create(
        folder,
        number,
        &compressed.ok_or_else(|| Error::TooLarge(folder.url_of(&name(number))))?,
    )
}

/// Returns the object that holds `message`.
pub(crate) fn frame(message: &impl Message) -> Bytes {
    let mut bytes = [MAGIC, &VERSION.to_le_bytes()].concat();
    message.encode(&mut bytes).expect("a vector grows as needed");
    bytes.extend(crc32c(&bytes).to_le_bytes());
    bytes.into()
}

/// Reads an object, if it exists, and converts its message with `unpack`.
pub(crate) fn read<M: Message + Default, T>(
    folder: &Bucket,
    number: u64,
    unpack: impl FnOnce(M) -> Option<T>,
) -> Result<Option<T>> {
    read_named(folder, &name(number), unpack)
}

/// Does what [`read`] does, for an object whose name is not just a number.
pub(crate) fn read_named<M: Message + Default, T>(
    folder: &Bucket,
    name: &str,
    unpack: impl FnOnce(M) -> Option<T>,
) -> Result<Option<T>> {
    let Some(mut bytes) = folder.get(name)? else { return Ok(None) };
    let url = || folder.url_of(name);
    let checksum = bytes.split_off(bytes.len().saturating_sub(size_of::<u32>()));
    if bytes.len() < HEADER_BYTES
        || !bytes.starts_with(MAGIC)
        || checksum != crc32c(&bytes).to_le_bytes()[..]
    {
        return Err(Error::Damaged(url(), "its checksum is wrong"));
    }
    let mut rest: Bytes = bytes.split_off(MAGIC.len());
    if rest.get_u32_le() > VERSION {
        return Err(Error::Newer(url()));
    }
    let unpacked = M::decode(rest).ok().and_then(unpack);
    unpacked
        .map(Some)
        .ok_or_else(|| Error::Damaged(url(), "its content is too large, or does not fit its name"))
}
