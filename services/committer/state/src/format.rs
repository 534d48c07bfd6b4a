//! The version of the stored formats.

/// The version of the stored formats that this release reads and writes.
pub(crate) const FORMAT: u32 = 1;
