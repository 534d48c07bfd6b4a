//! Tests that a column's type and conventions are inferred from all of its cells.

use super::*;

fn plain(cells: &[&str]) -> Outcome {
    column(&Options::default(), "x", cells)
}

#[test]
fn a_number_with_two_values_stops_until_its_mark_is_named() {
    let file = "entity_id;event_type;pos;qty\nP-1;packed;1.1;980\nP-2;packed;1.2;1.250";
    read(file).stops(&["line 3", "column qty", "\"1.250\"", "--decimal"]);
    for cells in [&["980", "1.250"][..], &["1,250"], &["0,5", "0.5"]] {
        plain(cells).stops(&["column x", "--decimal"]);
    }
    let own =
        with(|it| it.decimals = vec![Choice { column: Some("QTY".into()), value: Decimal::Comma }]);
    let details = json!([{"pos": 1.1, "qty": 980}, {"pos": 1.2, "qty": 1250}]);
    assert_eq!(read_with(&own, file).quietly("/details"), details);
    let all = with(|it| it.decimals = everywhere(Decimal::Comma));
    let details = json!([{"pos": "1.1", "qty": 980}, {"pos": "1.2", "qty": 1250}]);
    assert_eq!(read_with(&all, file).quietly("/details"), details);
    column(&own, "x", &["1"]).stops(&["there is no column \"QTY\""]);
}

#[test]
fn one_cell_with_a_single_reading_decides_for_its_column() {
    for (cells, numbers) in [
        (&["980", "1,250", "1,250,000"][..], json!([980, 1250, 1_250_000])),
        (&["1.250", "1.250.000.000,5"], json!([1250, 1_250_000_000.5])),
        (&["1.250", "0.125"], json!([1.25, 0.125])),
        (&["1,234", "0,5", "1\u{202f}234", "−2,5"], json!([1.234, 0.5, 1234, -2.5])),
        (&["1’234.5", "12,34,567", "4.125E+02"], json!([1234.5, 1_234_567, 412.5])),
        (&["1 234,5", "1,5E-03"], json!([1234.5, 0.0015])),
    ] {
        assert_eq!(plain(cells).quietly("/details/x"), numbers);
    }
}

#[test]
fn one_code_makes_its_whole_column_text() {
    for cells in [
        &["007", "412", "26.10", "26.1"][..],
        &["412", "A17"],
        &["412", "A17", "B2", "NULL"],
        &["1234567890123456", "5"],
        &["+4930123", "110"],
        &["fragile", "42", "this side up", "true"],
        &["10.0.0.1", "10.100.200.100", "1.2.10"],
        &["n/a", " x "],
    ] {
        assert_eq!(plain(cells).quietly("/details/x"), json!(cells));
    }
    assert_eq!(plain(&["=\"000123\"", "412"]).quietly("/details/x"), json!(["000123", "412"]));
    plain(&["1.1", "1.2", "1.10"]).stops(&["line 4", "--number x or --text x"]);
}

#[test]
fn a_gap_among_numbers_stops_until_it_is_called_empty() {
    for gap in ["NULL", "n/a", "NaN", "-", "#DIV/0!", "#NV", "#WERT!", "Err:502", "#####"] {
        let cells = ["1", gap, "2.5"];
        plain(&cells).stops(&["line 3", "column x", &format!("--empty '{gap}'")]);
        let empty = with(|it| it.empty_cells = vec![gap.to_lowercase()]);
        assert_eq!(column(&empty, "x", &cells).quietly("/details/x"), json!([1, null, 2.5]));
        let text = with(|it| it.text_columns = vec!["x".into()]);
        assert_eq!(column(&text, "x", &cells).quietly("/details/x"), json!(cells));
    }
    plain(&["Smith", "#N/A"]).stops(&["--empty '#N/A'"]);
    plain(&["true", "NULL"]).stops(&["--empty 'NULL'"]);
}

#[test]
fn what_is_nearly_a_number_stops_until_the_user_decides() {
    let number = with(|it| it.number_columns = vec!["x".into()]);
    for (cell, value) in [
        ("4.00638E+12", json!(4.00638e12)),
        ("(7.25)", json!(-7.25)),
        ("7,25-", json!(-7.25)),
        ("+5", json!(5)),
        (".5", json!(0.5)),
        ("1 250", json!(1250)),
    ] {
        plain(&["3", cell]).stops(&["line 3", cell, "--number x"]);
        assert_eq!(column(&number, "x", &["3", cell]).quietly("/details/x"), json!([3, value]));
    }
    plain(&["0400638", "4,00638E+12"]).stops(&["--number x"]);
    for cell in ["12 kg", "ca. 30", "heavy", "01.05.2026"] {
        plain(&["3", cell]).stops(&["line 3", cell, "--text x"]);
        let outcome = column(&number, "x", &["3", cell]);
        assert!(
            outcome.events.len() == 1 && outcome.said.starts_with("line 3: x: "),
            "{outcome:?}"
        );
    }
}

#[test]
fn truth_values_are_read_in_a_spreadsheets_language() {
    for cells in [["TRUE", "false"], ["WAHR", "FALSCH"], ["VRAI", "FAUX"]] {
        assert_eq!(plain(&cells).quietly("/details/x"), json!([true, false]));
    }
}

#[test]
fn every_column_in_doubt_is_named_at_once() {
    read("entity_id;event_type;a;b\nP-1;e;1.250;1\nP-2;e;2;NULL").stops(&["column a", "column b"]);
}

#[test]
fn one_odd_cell_does_not_hide_the_gaps_among_numbers() {
    plain(&["10", "NULL", "30", "tbd1"]).stops(&["line 3", "--empty 'NULL'"]);
    plain(&["5", "missing", "Missing"]).stops(&["line 3", "\"missing\"", "--text x"]);
    plain(&["5", "6", "missing", "missing", "tbd1"]).stops(&["line 4", "--text x"]);
}

#[test]
fn dotted_groups_alone_do_not_show_a_decimal_comma_between_commas() {
    let cells = ["10.100.200", "10.100.201"];
    plain(&cells).stops(&["line 2", "--decimal", "--text x"]);
    let marked = |mark| column(&with(|it| it.decimals = everywhere(mark)), "x", &cells);
    assert_eq!(marked(Decimal::Comma).quietly("/details/x"), json!([10_100_200, 10_100_201]));
    assert_eq!(marked(Decimal::Point).quietly("/details/x"), json!(cells));
}
