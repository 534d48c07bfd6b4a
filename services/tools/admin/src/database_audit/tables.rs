//! Compares a snapshot's statuses and rows with the expected ones.

use std::future::ready;

use anyhow::Context;
use futures_util::{TryStreamExt, stream};
use selvage_state::{
    Outcome,
    audit::{Difference, DifferenceKind, Dump, StoredRow, join, quote},
};
use sha2::{Digest, Sha256};

use super::expected::{Expected, ExpectedRow};

/// Returns how many blocks a chain needs to account for every status in the database.
pub(super) async fn blocks_with_statuses(dump: &Dump) -> anyhow::Result<u64> {
    let highest = dump.statuses().try_fold(0, |blocks: u64, (_, found)| {
        ready(Ok(blocks.max(found.map_or(0, |it| it.height.block.blocks_through()))))
    });
    highest.await.context("cannot check tx_status")
}

/// Reports each status that differs, and returns the number of statuses in the database.
pub(super) async fn compare_statuses(
    dump: &Dump,
    expected: &Expected,
    report: &mut impl FnMut(Difference),
) -> anyhow::Result<u64> {
    let describe = |Outcome { height, status }| format!("{status} at {height}");
    let visit = |id: Vec<u8>, expected: Option<Outcome>, found: Option<Option<Outcome>>| {
        let kind = match (expected, found) {
            (Some(expected), Some(found)) if found == Some(expected) => return,
            (Some(expected), Some(found)) => DifferenceKind::Changed(format!(
                "it is {}, and the chain gives {}",
                found.map_or("unreadable".into(), describe),
                describe(expected),
            )),
            (Some(_), None) => DifferenceKind::Missing,
            (None, _) => DifferenceKind::Extra,
        };
        let row = format!("the status of {}", quote(&id));
        report(Difference { table: "tx_status".into(), row, kind });
    };
    let found = dump.statuses().map_err(anyhow::Error::from);
    join(stream::iter(expected.statuses()), found, visit).await.context("cannot check tx_status")
}

/// Reports each row that differs in any namespace, and returns the number of rows in the database.
pub(super) async fn compare_rows(
    dump: &Dump,
    expected: &Expected,
    report: &mut impl FnMut(Difference),
) -> anyhow::Result<u64> {
    let (mut namespaces, mut count) = (expected.namespaces().clone(), 0);
    namespaces.extend(dump.namespaces().await?);
    for namespace in namespaces {
        let table = format!("ns_{namespace}");
        let visit = |key: Vec<u8>, expected: Option<ExpectedRow>, found: Option<StoredRow>| {
            let kind = match (expected, found) {
                (Some(expected), Some(found)) => match changes(&expected, &found) {
                    Some(how) => DifferenceKind::Changed(how),
                    None => return,
                },
                (Some(_), None) => DifferenceKind::Missing,
                (None, _) => DifferenceKind::Extra,
            };
            let row = format!("the key {}", quote(&key));
            report(Difference { table: table.clone(), row, kind });
        };
        let found = dump.rows(&namespace)?.map_err(anyhow::Error::from);
        let rows = join(stream::iter(expected.rows(&namespace)), found, visit).await;
        count += rows.with_context(|| format!("cannot check {table}"))?;
    }
    Ok(count)
}

/// Describes how `found` differs, or returns `None` if it does not.
fn changes(expected: &ExpectedRow, found: &StoredRow) -> Option<String> {
    let ExpectedRow { version, value_hash, block } = expected;
    let mut changes = Vec::new();
    if Sha256::digest(&found.value)[..] != value_hash[..] {
        changes.push(format!("its value is not the one that block {block} wrote"));
    }
    if found.version.and_then(|found| u64::try_from(found).ok()) != Some(*version) {
        let found = found.version.map_or("NULL".into(), |found| found.to_string());
        changes.push(format!("its version is {found}, and the chain gives {version}"));
    }
    (!changes.is_empty()).then(|| changes.join("; "))
}
