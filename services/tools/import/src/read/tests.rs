//! Tests of reading text files, and the helpers for all tests of the reader.

mod columns;
mod dialects;
mod ids;
mod links;
mod non_data;
mod times;
mod workbooks;

use std::cell::RefCell;

use serde_json::{Value, json};

use super::*;
use crate::{
    Notice,
    read::{record::COLUMNS_MAX, role::Role, source::ROW_BYTES_MAX},
};

const CLEAN: &str = "entity_id,event_type,weight,lot,note\n\
    007,packed,412.5,0042,\"Zoë, \"\"fragile\"\"\"\n\
    P-2,sent,3,0043,\"two\nlines\"\n";

#[derive(Debug, Default)]
struct Outcome {
    events: Vec<Value>,
    digests: Vec<[u8; 32]>,
    legacy_digests: Vec<[[u8; 32]; 2]>,
    /// The bad rows, notes and error, one per line.
    said: String,
}

fn read_with(options: &Options, file: impl AsRef<[u8]>) -> Outcome {
    let (said, mut outcome) = (RefCell::new(String::new()), Outcome::default());
    let say = |line: String| said.borrow_mut().push_str(&(line + "\n"));
    let notify = |notice| match notice {
        Notice::Note(note) => say(format!("note: {note}")),
        Notice::BadRow { line, cause } => say(format!("error: line {line}: {cause}")),
        Notice::Progress { .. } => {}
    };
    let mut each = |line, found| {
        match found {
            RowResult::Event(row) => {
                outcome.events.push(serde_json::from_str(&row.request).unwrap());
                outcome.digests.push(row.digest);
                outcome.legacy_digests.push(row.legacy_digests);
            }
            RowResult::Bad(cause) => say(format!("line {line}: {cause}")),
            RowResult::LeftOut(what) => say(format!("left out: line {line}: {what}")),
        }
        Ok(())
    };
    if let Err(error) = rows(&mut file.as_ref(), options, "default", &notify, &mut each) {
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

impl Outcome {
    /// Returns the field at `pointer` of every event.
    fn field(&self, pointer: &str) -> Value {
        self.events.iter().map(|it| it.pointer(pointer).cloned()).collect()
    }

    /// Like [`Self::field`], but also asserts that nothing was reported.
    #[track_caller]
    fn quietly(&self, pointer: &str) -> Value {
        assert_eq!(self.said, "");
        self.field(pointer)
    }

    /// Asserts that reading failed before the first event, and that the messages contain each of
    /// `words`.
    #[track_caller]
    fn stops(&self, words: &[&str]) {
        let has_said = words.iter().chain(&["error: "]).all(|it| self.said.contains(it));
        assert!(has_said && self.events.is_empty(), "expected {words:?} in {self:?}");
    }
}

/// Reads a table whose column `heading` has these cells.
fn column(options: &Options, heading: &str, cells: &[&str]) -> Outcome {
    let row = |(cell, n): (&&str, u32)| format!("P-{n},e,\"{}\"\n", cell.replace('"', "\"\""));
    let rows: String = cells.iter().zip(1..).map(row).collect();
    read_with(options, format!("entity_id,event_type,{heading}\n{rows}"))
}

fn with(change: impl FnOnce(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

fn everywhere<T>(value: T) -> Vec<Choice<T>> {
    vec![Choice { column: None, value }]
}

fn berlin() -> Options {
    with(|it| it.time_zone = time_zone("Europe/Berlin"))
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
fn bad_rows_are_named_by_line_and_do_not_hide_good_ones() {
    let file = "entity_id,event_type,x\ra,e,\"one\rtwo\"\r,e,y\ra,e,1,5\rSYSTEM,e,y\rb,,y\ra,e,\"Big\" box";
    let outcome = read(file);
    assert_eq!(outcome.field("/details/x"), json!(["one\ntwo", "\"Big\" box"]));
    let starts = [
        "line 4: it has no entity_id, only \"e, y\"",
        "line 5: \"5\" is beyond",
        "line 6: entity_id is \"SYSTEM\": SYSTEM is reserved",
        "line 7: it has no event_type",
    ];
    let said: Vec<_> = outcome.said.lines().collect();
    assert!(
        said.len() == 4 && said.iter().zip(starts).all(|(it, start)| it.starts_with(start)),
        "{said:?}"
    );

    let good = r#"{"entity_id":7,"event_type":"e"}"#;
    let outcome = says(format!("{good}\n{{\"entity_id\":\n[]\n{good}"), "line 2: Invalid JSON");
    assert!(outcome.said.contains("line 3: it is not a JSON object"));
    assert_eq!(outcome.events[1]["entity_id"], "7");
    says(format!("[\n{good},\n{{\"sku\":1}}]"), "line 3: it has no entity_id, only \"sku\"");
    says("entity_id,event_type,occurred_at\na,e,today", "--detail COLUMN");
    says(r#"{"entity_id":"a","event_type":"e","x":1,"details":{"x":2}}"#, "\"x\" twice");
}

#[test]
fn a_quote_that_is_not_doubled_makes_a_bad_row() {
    let cells = [r#""pipe 1/2\" steel""#, r#""pipe 1/2\"""#, r#""a\",b""#, r#""pipe 1/2" steel""#];
    for cell in cells {
        let file = format!("entity_id,event_type,x,y\nP-1,e,{cell},z\nP-2,e,\"C:\\\",\"z\"");
        let outcome = says(file, "line 2: the cell");
        assert_eq!(outcome.field("/details/x"), json!(["C:\\"]), "{cell}");
    }
}

#[test]
fn a_damaged_name_makes_a_bad_row() {
    for (name, words) in [
        ("3.40123E+17", "last digits are lost"),
        ("3,40123E+17", "last digits are lost"),
        ("1E+12", "last digits are lost"),
        ("#N/A", "a spreadsheet's error"),
        ("#BEZUG!", "a spreadsheet's error"),
        ("NULL", "missing value"),
        ("P\u{200b}-1", "U+200B"),
        ("P-1\u{ad}", "U+00AD"),
        ("P\u{a0}1", "U+00A0"),
        ("P-1\0", "U+0000"),
    ] {
        let file = format!("entity_id;event_type;event_id\n{name};e;1\nP-2;{name};2\nP-3;e;{name}");
        let outcome = read(&file);
        assert!(
            outcome.events.is_empty() && outcome.said.matches(words).count() == 3,
            "{outcome:?}"
        );
        let text = with(|it| it.text_columns = vec!["entity_id".into()]);
        assert_eq!(read_with(&text, file).field("/entity_id"), json!([name]));
    }
    says(r#"{"entity_id": 3.40123e+17, "event_type": "e"}"#, "last digits are lost");
    let file = "entity_id,event_type\n=\"000123\",e\n#12,e\n1E5,e\nNA,e\nZoe\u{308},e";
    assert_eq!(read(file).quietly("/entity_id"), json!(["000123", "#12", "1E5", "NA", "Zoë"]));
}

#[test]
fn short_rows_and_equal_headings_are_read() {
    let file = "entity_id,event_type,Unit,Unit,unit_2\nP-1,e,kg,m,x\nP-2,e,g\nP-3,e";
    let details = json!([{"unit": "kg", "unit_3": "m", "unit_2": "x"}, {"unit": "g"}, {}]);
    assert_eq!(read(file).quietly("/details"), details);
}

#[test]
fn an_exported_column_may_have_its_semicolons_escaped_but_not_edited() {
    let header = "block,index,status,event_id,submitted_by,entity_id,event_type,details,a\n";
    let row = r#"2,0,committed,1,,P,e,"{""a"":[""x\u003b=1""]}","[""x\u003b="#;
    let file = |digit: u8| format!("{header}{row}{digit}\"\"]\"\n");
    assert_eq!(read(file(1)).field("/details"), json!([{"a": ["x;=1"]}]));
    says(file(2), "differs from the same detail");
}

#[test]
fn an_export_keeps_times_that_servers_no_longer_take() {
    let event = |time: Value| {
        let place = json!({"block": 2, "index": 0, "status": "committed", "submitted_by": null});
        let mut event =
            json!({"event_id": "1", "entity_id": "P", "event_type": "e", "occurred_at": time});
        event.as_object_mut().unwrap().extend(place.as_object().unwrap().clone());
        read(event.to_string()).field("/occurred_at")
    };
    assert_eq!(event(json!(20_260_304)), json!(["1970-08-23T11:51:44Z"]));
    assert_eq!(event(json!("2026-03-04 14:30:00+02")), json!(["2026-03-04T14:30:00+02:00"]));
}

#[test]
fn what_puts_other_rows_in_doubt_stops_the_reading() {
    let header = "entity_id,event_type,x\n";
    let good = r#"{"entity_id":"a","event_type":"e"}"#;
    for (file, words) in [
        (format!("{header}a,e,\"open\nb,e,1\n"), "line 2: a cell starts with a quote"),
        (format!("{header}a,e,\"open\nb,e,\"1\"\n"), "line 2: a cell starts with a quote"),
        (
            format!("{header}a,e,{}", "x".repeat(ROW_BYTES_MAX)),
            "line 2: the line is over the limit",
        ),
        (format!("{header}a,e,1\nentity_id,event_type,y\nb,e,2"), "line 3: this is another header"),
        ("Title\nsku,event_type\n1,e".into(), "line 2: this seems to be the header (\"sku\""),
        ("entity_id;kind\n1;e".into(), "line 1: this seems to be the header"),
        ("entity_id,event_type,Entity ID".into(), "line 1: two columns are called \"entity_id\""),
        (format!("{header}a,e{}", ",".repeat(COLUMNS_MAX)), "line 2: the row is over the limit"),
        ("\u{feff} \n".into(), "the file is empty"),
        (header.into(), "the file has no rows"),
        ("[]".into(), "the file has no rows"),
        (r#"{"events": []}"#.into(), "the file has no rows"),
        ("PK\x03\x04".into(), "the file cannot be read as an .xlsx or .ods workbook"),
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
