//! The size limits that apply to every file format.

/// The size limit for one row. An exported row can be several times as long as the event that was
/// sent, because it repeats a signed event's details, and CSV doubles every quote.
pub(super) const ROW_BYTES_MAX: usize = 16 << 20;

/// The most columns of a table. This is also a spreadsheet's limit.
pub(super) const COLUMNS_MAX: usize = 16_384;
