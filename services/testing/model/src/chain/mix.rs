//! Selects the kinds of entry that random blocks contain.

/// The optional kinds of entry in random blocks. Conflicts, bad signatures, repeated ids and policy
/// changes are always included.
#[derive(Clone, Copy, Debug)]
pub struct Mix {
    /// Configs that change the organisations.
    pub configs: bool,
    /// Malformed entries.
    pub malformed: bool,
    /// Input on which Fabric-X 1.0.0 halts or gives a different status: metadata, huge keys, ids
    /// and versions, unusable keys and configs, and namespaces that need no signature.
    pub extremes: bool,
}

impl Mix {
    /// Every kind of entry.
    pub const FULL: Self = Self { configs: true, malformed: true, extremes: true };
}
