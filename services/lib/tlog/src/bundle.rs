//! Entry bundles, in which a log serves the entries that its leaves hold.

/// Appends an entry to a bundle.
///
/// # Panics
///
/// If the entry has more than 65,535 bytes.
pub fn push(bundle: &mut Vec<u8>, entry: &[u8]) {
    let length = u16::try_from(entry.len()).expect("an entry's length fits in two bytes");
    bundle.extend(length.to_be_bytes());
    bundle.extend(entry);
}
