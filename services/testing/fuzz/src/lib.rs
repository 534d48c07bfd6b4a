//! The properties that each parser must have for any input.
//!
//! `scripts/fuzz` gives them to libFuzzer, and this crate's test replays the inputs that it has
//! kept. `docs/internals/fuzzing.md` describes both.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod archive;
mod files;
mod import;
mod json;
mod ledger;
mod proofs;
mod search;
mod tokens;
mod views;
mod workbooks;

/// A parser under test.
pub struct Parser {
    /// The name that `scripts/fuzz` and the corpus use.
    pub name: &'static str,
    /// Returns the inputs from which the fuzzer starts. The parser accepts at least one.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// Returns whether the parser accepts an input, and panics if a property does not hold for it.
    pub check: fn(&[u8]) -> bool,
}

/// Every parser under test.
pub const PARSERS: [Parser; 22] = [
    ledger::ENVELOPE,
    views::FOR_VERIFIER,
    views::FOR_VC,
    ledger::DER,
    ledger::POLICY,
    ledger::CONFIG,
    ledger::ENDORSEMENTS,
    files::FRAMES,
    files::BLOCK_FILE,
    json::JSON,
    json::REQUEST,
    import::TABLE,
    import::JSON,
    workbooks::XLSX,
    workbooks::ODS,
    import::TIME,
    import::NUMBER,
    search::SEARCH,
    tokens::TOKEN,
    proofs::RECEIPT,
    proofs::NOTE,
    archive::ARCHIVE,
];
