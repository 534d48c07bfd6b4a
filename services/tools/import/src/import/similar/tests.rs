//! Tests that a modified copy of an imported row is recognised.

use super::*;
use crate::read::{self, Choice, Decimal, Options, RowResult, time_zone};

/// Reads a file of one row. `rest` has the headings after `entity_id;event_type;`, then ` / ` and
/// the row.
fn row(rest: &str, zone: &str, marker: Decimal) -> StagedRow {
    let decimals = vec![Choice { column: None, value: marker }];
    let options = Options { time_zone: time_zone(zone), decimals, ..Options::default() };
    let (file, mut found) = (format!("entity_id;event_type;{}", rest.replace(" / ", "\n")), None);
    let mut each = |_, it| {
        found = Some(it);
        Ok(())
    };
    read::rows(&mut file.as_bytes(), &options, "default", &|_| (), &mut each).unwrap();
    let Some(RowResult::Event(row)) = found else { panic!("{file}: {found:?}") };
    StagedRow::new(2, row)
}

fn plain(rest: &str) -> StagedRow {
    row(rest, "UTC", Decimal::Point)
}

/// Returns whether the stored event is found by comparing features, and whether it is found by
/// probing ids.
fn finds(new: &StagedRow, stored: &str, digest: &str) -> [bool; 2] {
    let id = event_id(digest, 0, "");
    let is_probed = earlier_ids(new, "").iter().any(|(_, it)| *it == id);
    [Features::of(&new.request).resembles(&Features::of(stored)), is_probed]
}

#[test]
fn a_changed_copy_of_what_release_0_1_0_imported_is_found() {
    let stored = r#"{"entity_id":"P-1","event_type":"p","details":{"best":"31.12.2026","kg":1}}"#;
    let old = plain("best;kg / P-1;p;31.12.2026;1");
    for (new, is_copy) in [
        ("best;kg;x / P-1;p;31.12.2026;1;a", true),
        ("best;kg / P-1;p;12/31/2026;1", true),
        ("best;kg / P-1;p;30.12.2026;1", false),
    ] {
        assert_eq!(finds(&plain(new), stored, old.digests()[1]), [is_copy; 2], "{new}");
    }
}

#[test]
fn a_row_that_was_saved_or_read_in_another_way_is_found() {
    let at =
        |time: &str, zone| row(&format!("occurred_at;kg / P-1;p;{time};1"), zone, Decimal::Point);
    let kg = |marker| row("kg / P-1;p;1,250", "UTC", marker);
    for (old, new, is_copy) in [
        (at("2026-03-24 14:30:17", "UTC"), at("3/24/2026 14:30", "UTC"), true),
        (at("2026-03-04 14:30", "UTC"), at("2026-03-04 14:30", "Europe/Berlin"), true),
        (at("2026-03-04 14:30", "Europe/Berlin"), at("2026-03-04 14:30", "UTC"), true),
        (kg(Decimal::Comma), kg(Decimal::Point), true),
        (kg(Decimal::Point), kg(Decimal::Comma), true),
        (plain("lot;kg / 0071;p;007;1"), plain("lot;kg / 71;p;7;1"), true),
        (plain("lot;kg / 00072;p;08;2"), plain("lot;kg / 72;p;8;2"), true),
        (at("2026-03-04 14:30", "UTC"), at("2026-03-11 14:30", "UTC"), false),
        (at("2026-03-04 00:00", "UTC"), at("2026-03-04 01:00", "UTC"), false),
        (at("2026-03-04 14:30:17", "UTC"), at("2026-03-04 14:30:47", "UTC"), false),
        (plain("site;n / P-1;p;A;1"), plain("site;n / P-1;p;A;2"), false),
    ] {
        assert_eq!(finds(&new, &old.request, old.digests()[0]), [is_copy; 2], "{}", new.request);
    }
}

#[test]
fn an_imported_event_is_recognised_whichever_prefix_its_key_had() {
    let mut stored = row("kg / P-1;packed;3", "UTC", Decimal::Point);
    let id = event_id(stored.digests()[0], 0, "march");
    for (id, expected) in [
        (id.clone(), [true, true, false]),
        (format!("äcme-{id}"), [true, true, false]),
        ("acme-import-7".into(), [false; 3]),
    ] {
        stored.id = id;
        assert_eq!(["", "march", "april"].map(|batch| is_of_batch(&stored, batch)), expected);
    }
}
