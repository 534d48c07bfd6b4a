use std::cell::RefCell;

use serde_json::{Value, json};

use super::*;
use crate::Notice;

const CLEAN: &str = "entity_id,event_type,weight,lot,note\n\
    007,packed,412.5,0042,\"Zoë, \"\"fragile\"\"\"\n\
    P-2,sent,3,0043,\"two\nlines\"\n";

#[derive(Debug, Default)]
struct Outcome {
    events: Vec<Value>,
    digests: Vec<[u8; 32]>,
    /// Bad rows, notes and the error, a line each.
    said: String,
}

fn read_with(options: &Options, file: impl AsRef<[u8]>) -> Outcome {
    let (said, mut outcome) = (RefCell::new(String::new()), Outcome::default());
    let say = |line: String| said.borrow_mut().push_str(&(line + "\n"));
    let tell = |notice| {
        if let Notice::Note(note) = notice {
            say(format!("note: {note}"));
        }
    };
    let mut each = |line, row: Result<Row, String>| {
        match row {
            Ok(row) => {
                outcome.events.push(serde_json::from_str(&row.request).unwrap());
                outcome.digests.push(row.digest);
            }
            Err(cause) => say(format!("line {line}: {cause}")),
        }
        Ok(())
    };
    if let Err(error) = rows(&mut file.as_ref(), options, "default", &tell, &mut each) {
        say(format!("error: {error}"));
    }
    Outcome { said: said.take(), ..outcome }
}

fn read(file: impl AsRef<[u8]>) -> Outcome {
    read_with(&Options::default(), file)
}

#[track_caller]
fn says(file: impl AsRef<[u8]>, words: &str) -> Outcome {
    let outcome = read(file);
    assert!(outcome.said.contains(words), "expected {words:?} in {outcome:?}");
    outcome
}

fn details(options: &Options, separator: char, cells: &[&str]) -> (Vec<Value>, String) {
    let rows = cells.iter().map(|cell| format!("a{separator}e{separator}\"{cell}\"\n"));
    let header = format!("entity_id{separator}event_type{separator}x\n");
    let Outcome { events, said, .. } = read_with(options, header + &rows.collect::<String>());
    (events.iter().map(|event| event["details"]["x"].clone()).collect(), said)
}

#[test]
fn every_way_to_save_a_table_gives_the_same_events_and_ids() {
    let clean = read(CLEAN);
    let expected = json!([
        {"entity_id": "007", "event_type": "packed",
         "details": {"weight": 412.5, "lot": "0042", "note": "Zoë, \"fragile\""}},
        {"entity_id": "P-2", "event_type": "sent",
         "details": {"weight": 3, "lot": "0043", "note": "two\nlines"}},
    ]);
    assert_eq!((json!(clean.events), &*clean.said), (expected.clone(), ""));

    let separated = |by: &str| CLEAN.replace(", ", "\0").replace(',', by).replace('\0', ", ");
    let utf16 = |order: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{}", separated("\t")).encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let objects: Vec<_> = expected.as_array().unwrap().iter().map(Value::to_string).collect();
    let texts = [
        format!("\u{feff}{CLEAN}"),
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().into(),
        separated(";"),
        separated(";").replace("412.5", "412,5"),
        separated("|"),
        separated(" , "),
        format!("sep=;\n{}", separated(";")),
        format!("\"Stock; March, 2026\",,,,\n\n# by \"Jo\n{CLEAN},,,,\n  \n\n"),
        CLEAN.replace("entity_id,event_type,weight", "Entity ID,EVENT-TYPE , Weight"),
        CLEAN.replace("note\n", "note,\n").replace("\"\n", "\",\n"),
        CLEAN.replace("\nP-2", "\n\u{feff}entity_id,event_type,weight,lot,note\nP-2"),
        expected.to_string(),
        format!("\u{feff}{expected:#}").replace('\n', "\r\n"),
        format!("{{ \"events\": {expected:#} }}"),
        format!("[{},]", objects.join(",")),
        objects.join("\r\n\r\n"),
        format!("{:#}\n{:#}", expected[0], expected[1]),
        json!([{"entityId": "007", "Event Type": "packed", "weight": 412.5, "lot": "0042",
                "details": {"note": "Zoë, \"fragile\""}}, expected[1]])
        .to_string(),
    ];
    let files = texts.map(String::into_bytes).into_iter();
    for file in files.chain([utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]) {
        let outcome = read(&file);
        let context = format!("{}: {}", String::from_utf8_lossy(&file), outcome.said);
        assert_eq!(
            (&outcome.events, &outcome.digests),
            (&clean.events, &clean.digests),
            "{context}"
        );
        assert!(outcome.said.lines().all(|line| line.starts_with("note")), "{context}");
    }
}

#[test]
fn a_row_keeps_its_id_if_only_the_spelling_of_its_values_changes() {
    let digest = |row: &str| read(format!("entity_id,event_type,x,y\n{row}")).digests[0];
    assert_eq!(digest("a,e,3.0,true"), digest("a,e,3,TRUE"));
    assert_eq!(digest("a,e,1234.50,"), digest("a,e,\"1,234.5\","));
    assert_eq!(digest("a,e,1,"), read("x,event_type,entity_id\n1,e,a").digests[0]);
    for other in ["a,e,30,", "a,e,03,", "a,e,,3", "A,e,3,", "a,f,3,"] {
        assert_ne!(digest("a,e,3,"), digest(other));
    }
}

#[test]
fn a_number_counts_in_an_id_as_it_was_read() {
    let digest = |decimal, cell: &str| {
        let options = Options { decimal, ..Options::default() };
        read_with(&options, format!("entity_id,event_type,x\na,e,\"{cell}\"")).digests[0]
    };
    assert_eq!(digest(Some(Decimal::Point), "1,000"), digest(None, "1000"));
    assert_eq!(digest(Some(Decimal::Comma), "1.000"), digest(None, "1000"));
    assert_eq!(digest(Some(Decimal::Comma), "1,000"), digest(None, "1"));
    assert_ne!(digest(None, "1,000"), digest(None, "1"));
}

#[test]
fn codes_stay_text_and_amounts_become_numbers() {
    let codes =
        ["007", "+4930123", "1E5", "1234567890123456", ".5", "5.", "10.0.0.1", "NaN", " x "];
    assert_eq!(details(&Options::default(), ',', &codes).0, codes);
    let (values, said) = details(&Options::default(), ',', &["-0.25", "12", "1.2E+11", "FALSE"]);
    assert_eq!(values, [json!(-0.25), json!(12), json!(1.2e11), json!(false)]);
    assert!(said.contains("line 5: \"FALSE\""), "{said}");
    let text = Options { text_columns: vec!["X".into()], ..Options::default() };
    assert_eq!(details(&text, ',', &["12", "true"]).0, ["12", "true"]);
}

#[test]
fn a_decimal_mark_is_never_guessed() {
    let unset = &Options::default();
    let (values, said) = details(unset, ';', &["1,234", "0,5", "1.234,5", "1\u{a0}234"]);
    assert_eq!(values, [json!(1.234), json!(0.5), json!(1234.5), json!(1234)]);
    assert!(said.starts_with("note: line 3") && said.contains("decimal comma"), "{said}");
    for cells in [&["1,234"][..], &["1.234", "0,5"], &["1,234", "0,5", "0.5"]] {
        let said = details(unset, ';', cells).1;
        assert!(said.contains("error: line 2") && said.contains("--decimal"), "{said}");
    }
    let said = details(unset, ';', &["1.234", "1.234.567"]).1;
    assert!(said.contains("error: line 2") && said.contains("--decimal"), "{said}");
    assert_eq!(details(unset, '\t', &["0,5"]).0, [0.5]);
    assert_eq!(details(unset, ',', &["1,234.5"]), (vec![json!(1234.5)], String::new()));
    let (values, said) = details(unset, ',', &["1,234"]);
    assert!(values == ["1,234"] && said.contains("kept as text"), "{said}");
    for (decimal, cell) in [(Decimal::Comma, "1.234"), (Decimal::Point, "1,234")] {
        let options = Options { decimal: Some(decimal), ..Options::default() };
        assert_eq!(details(&options, ';', &[cell]), (vec![json!(1234)], String::new()));
    }
}

#[test]
fn a_date_that_is_saved_as_a_number_is_not_taken_for_unix_seconds() {
    let file = |time: &str| format!("entity_id,event_type,occurred_at\na,e,{time}");
    for date in ["46082", "46082.354", "20260301", "202603010830"] {
        let outcome = says(file(date), &format!("line 2: occurred_at: {date} is no time"));
        assert!(outcome.events.is_empty());
        let object = format!(r#"{{"entity_id":"a","event_type":"e","occurred_at":{date}}}"#);
        says(object, &format!("line 1: occurred_at: {date} is no time"));
    }
    assert_eq!(read(file("1772353800")).events[0]["occurred_at"], json!(1_772_353_800));
}

#[test]
fn bad_rows_are_named_by_line_and_do_not_hide_good_ones() {
    let file = "entity_id,event_type,x\ra,e,\"1\r2\"\r,e,1\ra,e\ra,e,1,5\rSYSTEM,e,1\rTotal,,9\ra,e,\"Big\" 12\"";
    let outcome = read(file);
    assert_eq!(outcome.events[1]["details"]["x"], "\"Big\" 12\"");
    let said: Vec<_> = outcome.said.lines().filter(|line| line.starts_with("line")).collect();
    let starts = [
        "line 4: it has no entity_id",
        "line 5: it has only 2 of the 3 cells",
        "line 6: \"5\" is beyond",
        "line 7: entity_id: SYSTEM is reserved",
        "line 8: it has no event_type",
    ];
    assert!(
        said.len() == 5 && said.iter().zip(starts).all(|(it, start)| it.starts_with(start)),
        "{said:?}"
    );

    let good = r#"{"entity_id":7,"event_type":"e"}"#;
    let outcome = says(format!("{good}\n{{\"entity_id\":\n[]\n{good}"), "line 2: Invalid JSON");
    assert!(outcome.said.contains("line 3: it is not a JSON object"));
    assert_eq!(outcome.events[1]["entity_id"], "7");
    says(format!("[\n{good},\n{{\"sku\":1}}]"), "line 3: it has no entity_id, only \"sku\"");
    says("entity_id,event_type,occurred_at\na,e,01/02/2026", "--detail COLUMN");
    says(r#"{"entity_id":"a","event_type":"e","x":1,"details":{"x":2}}"#, "\"x\" twice");
}

#[test]
fn a_row_that_sorting_has_put_above_the_header_is_not_taken_for_a_title() {
    let sorted = "Stock,,\nbolt,in,\nentity_id,event_type,kg\nnut,in,2";
    let outcome = says(sorted, "line 2: it looks like a row, but is above the header on line 3");
    assert!(outcome.said.contains("left out above it: \"Stock,,\"\n"), "{}", outcome.said);
}

#[test]
fn what_puts_other_rows_in_doubt_stops_the_reading() {
    let header = "entity_id,event_type,x\n";
    let good = r#"{"entity_id":"a","event_type":"e"}"#;
    for (file, words) in [
        (format!("{header}a,e,\"open\nb,e,1\n"), "line 2: a cell starts with a quote"),
        (format!("{header}a,e,\"open\nb,e,\"1\"\n"), "line 2: a cell starts with a quote"),
        (format!("{header}a,e,{}", "x".repeat(1 << 20)), "line 2: the line is over the limit"),
        (format!("{header}a,e,1\nentity_id,event_type,y\nb,e,2"), "line 3: this is another header"),
        ("Title\nsku,event_type\n1,e".into(), "line 2: this seems to be the header (\"sku\""),
        ("entity_id;kind\n1;e".into(), "line 1: this seems to be the header"),
        ("entity_id,event_type,Lot,lot".into(), "line 1: two columns are called \"lot\""),
        ("\u{feff} \n".into(), "the file is empty"),
        ("PK\x03\x04".into(), "the file is a workbook"),
        ("e\0n\0t\0".into(), "the file is not text, or is UTF-16"),
        (format!("[{good},\n"), "line 2: the file ends before its array"),
        (format!("[{good}]\n[{good}]"), "line 2: an event should start here"),
        (format!("// made today\n[{good}]"), "line 1: JSON has no comments"),
        (format!("```json\n{good}\n```"), "line 1: a code fence"),
        (format!("[{good},\n{{\"a\":\"b\n}}]"), "line 2: a string is not closed"),
    ] {
        says(file, &format!("error: {words}"));
    }
}

#[test]
fn no_field_of_an_exported_event_becomes_a_detail() {
    let options = Options::default();
    for field in selvage_event::Event::FIELDS {
        assert_ne!(options.role(field, true), Role::Detail, "{field}");
    }
}

#[test]
fn another_encoding_must_be_named() {
    let file = b"entity_id,event_type\nZo\xeb,e\n";
    says(file, "error: line 2: the text is not UTF-8");
    let options = Options { encoding: Encoding::for_label(b"windows-1252"), ..Options::default() };
    assert_eq!(read_with(&options, file).events[0]["entity_id"], "Zoë");
    assert_eq!(read_with(&options, format!("\u{feff}{CLEAN}")).events, read(CLEAN).events);
}

#[test]
fn flags_name_other_columns_and_nothing_is_dropped() {
    let options = Options {
        entity_column: Some("sku".into()),
        id_column: Some("Doc No".into()),
        event_type: Some("counted".into()),
        detail_columns: vec!["occurred_at".into()],
        ..Options::default()
    };
    let file = ",SKU,doc no.,entity_id,occurred_at,expected_version,details\n0,007,4711,old,today,new,late";
    let details =
        json!({"column_1": 0, "entity_id": "old", "occurred_at": "today", "details": "late"});
    let event = json!({"entity_id": "007", "event_type": "counted", "event_id": "4711",
                       "expected_version": null, "details": details});
    assert_eq!(read_with(&options, file).events, [event]);
    assert!(read_with(&options, "sku\n1").said.contains("there is no column \"Doc No\""));
}
