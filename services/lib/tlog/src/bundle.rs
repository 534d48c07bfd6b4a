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

/// Splits a bundle into its entries. Returns `None` if it ends within one.
pub fn entries(mut bundle: &[u8]) -> Option<Vec<&[u8]>> {
    let mut entries = Vec::new();
    while !bundle.is_empty() {
        let (length, rest) = bundle.split_first_chunk::<2>()?;
        let (entry, rest) = rest.split_at_checked(u16::from_be_bytes(*length).into())?;
        entries.push(entry);
        bundle = rest;
    }
    Some(entries)
}
