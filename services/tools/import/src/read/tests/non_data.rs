//! Tests that titles, units, totals and footnotes are not imported as events.

use super::*;

/// Reads rows that are separated by ` / `, as events of one type.
fn pallets(rows: &str) -> Outcome {
    let options = with(|it| {
        (it.entity_column, it.event_type) = (Some("Pallet".into()), Some("packed".into()))
    });
    read_with(&options, rows.replace(" / ", "\n"))
}

#[test]
fn totals_and_units_are_named_and_left_out() {
    for (rows, words) in [
        ("Pallet,kg / P-1,10 / P-2,20 / Total,30", "line 4: \"Total, 30\" is a row of totals"),
        ("Pallet;kg / P-1;10 / P-2;20 / Summe:;30,0", "line 4"),
        ("Pallet,kg / P-1,10 / P-1 Total,10 / P-2,20 / P-2 Total,20 / Grand Total,30", "line 6"),
        ("x,Pallet,kg / ,P-1,10 / ,P-2,20 / Total,,30", "line 4"),
        ("Pallet,kg / ,kg / P-1,10 / P-2,20", "line 2: \"kg\" is a row of units"),
        ("Pallet,kg / ,- / P-1,10 / P-2,20", "line 2"),
        ("Pallet,kg / Nr.,[t] / P-1,10 / P-2,20", "line 2"),
    ] {
        let outcome = pallets(rows);
        assert_eq!(outcome.field("/details/kg"), json!([10, 20]), "{outcome:?}");
        let is_left_out = outcome.said.lines().all(|line| line.starts_with("left out"));
        assert!(is_left_out && outcome.said.contains(words), "{outcome:?}");
    }
}

#[test]
fn a_row_that_only_looks_like_a_margin_is_bad() {
    for (rows, words) in [
        ("Pallet,kg / P-1,10 / P-2,20 / Total,99", "totals"),
        ("Pallet,kg / P-1,10 / P-2,20 / Average,15", "totals"),
        ("Pallet,kg / P-1,10 / P-2,20 / Alles,30", "totals"),
        ("Pallet,kg / Nummer,Kilogramm / P-1,10 / P-2,20", "units"),
        ("Pallet,kg / P-1,10 / P-2,20 / Printed on 4 March", "a remark"),
        ("Pallet,kg / P-1,10 / P-2,20 / P-3;30", "another separator"),
    ] {
        let outcome = pallets(rows);
        assert_eq!(outcome.field("/details/kg"), json!([10, 20]), "{outcome:?}");
        assert!(outcome.said.starts_with("line") && outcome.said.contains(words), "{outcome:?}");
    }
}

#[test]
fn events_that_happen_to_add_up_or_have_such_names_are_sent() {
    for (rows, entities) in [
        ("Pallet,kg / P-1,10 / P-2,20 / P-3,30 / P-4", json!(["P-1", "P-2", "P-3", "P-4"])),
        ("Pallet,kg / P-1,10 / P-2,20 / SUM-3,30", json!(["P-1", "P-2", "SUM-3"])),
        ("Pallet,kg / nuts,10 / bolts,20 / nails,30", json!(["nuts", "bolts", "nails"])),
        ("Pallet,unit / nuts,kg / oil,l", json!(["nuts", "oil"])),
    ] {
        assert_eq!(pallets(rows).quietly("/entity_id"), entities);
    }
    let file = "entity_id,event_type,kg\nShell,sold,1\nTotal,sold,5";
    assert_eq!(read(file).quietly("/entity_id"), json!(["Shell", "Total"]));
    let text = with(|it| it.text_columns = vec!["entity_id".into()]);
    assert_eq!(read_with(&text, file.replace('5', "1")).quietly("/entity_id")[1], "Total");
}

#[test]
fn a_title_is_left_out_but_a_row_above_the_header_is_bad() {
    for title in ["Stock report,March,2026", "Acme,Stock,March", "Site:,Hamburg,"] {
        let outcome = says(format!("{title}\nentity_id,event_type,kg\nP-1,in,2"), "above it");
        assert!(outcome.events.len() == 1 && outcome.said.lines().count() == 1, "{outcome:?}");
    }
    for row in ["bolt,in,", "P-2,out,5"] {
        let outcome =
            says(format!("Stock,,\n{row}\nentity_id,event_type,kg\nP-1,in,2"), "line 2: ");
        assert!(outcome.said.contains("looks like a row, but is above the header on line 3"));
        assert!(outcome.said.contains("left out above it: \"Stock\"\n"), "{}", outcome.said);
    }
}

#[test]
fn summaries_under_any_label_and_units_above_amounts_are_not_sent() {
    for (rows, words) in [
        ("Pallet,kg / P-1,10 / P-2,20 / All pallets,30 / Printed by Bob,", "line 4"),
        ("Pallet,kg / P-1,10 / P-2,20 / Total,30 / Max,20", "line 5"),
        ("Pallet,kg / P-1,10 / P-2,20 / Total,30 / Heaviest,20 / Lightest,10", "line 6"),
        ("Pallet,kg / P-1,10 / P-2,20 / 2 pallets,30", "line 4"),
        ("Pallet;kg / P-1;10 / P-2;20 / Gesamtgewicht;30 / Seite 1 von 1;", "line 4"),
        ("Pallet,kg / P-1,10 kg / P-2,20 kg / Everything,30 kg", "line 4"),
        ("Pallet,kg,price / id,kg,EUR / P-1,10 kg,$3 / P-2,20 kg,$4", "line 2"),
    ] {
        let outcome = pallets(rows);
        assert_eq!(outcome.field("/entity_id"), json!(["P-1", "P-2"]), "{outcome:?}");
        assert!(outcome.said.contains(words), "{outcome:?}");
    }
    let rows = "Pallet,kg / P-1,1 / P-2,2 / P-2a,3 / Dock,9 / Max,7";
    assert_eq!(pallets(rows).quietly("/details/kg"), json!([1, 2, 3, 9, 7]));
}

#[test]
fn the_first_row_is_judged_like_any_other() {
    let rows = "Pallet,occurred_at,kg / Total Energies,@,5 / Shell,@,7 / Total Oil,@,1";
    let outcome = pallets(&rows.replace('@', "2026-03-04T08:00:00Z"));
    assert_eq!(outcome.quietly("/entity_id"), json!(["Total Energies", "Shell", "Total Oil"]));
}

#[test]
fn text_brings_back_an_entity_that_is_named_like_a_total() {
    let options = with(|it| {
        (it.event_type, it.text_columns) = (Some("packed".into()), vec!["entity_id".into()])
    });
    for (rows, entities) in [
        ("Shell,5 / Total Lubricants,5", json!(["Shell", "Total Lubricants"])),
        ("Count 1,10 / Count 2,10", json!(["Count 1", "Count 2"])),
        ("P-1,10 / P-1 Total,10 / P-2,20 / Total,30", json!(["P-1", "P-2"])),
    ] {
        let outcome = read_with(&options, format!("entity_id,kg / {rows}").replace(" / ", "\n"));
        assert_eq!(outcome.field("/entity_id"), entities, "{outcome:?}");
    }
}
