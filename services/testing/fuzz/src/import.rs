//! The importer's readers of text files, and of the times and numbers in their cells.

use jiff::Timestamp;
use selvage_event::{Form, RawEvent, check_occurred_at, json::Json};
use selvage_import::read::{
    self, Choice, DateOrder, Decimal, Encoding, Format, Options, RowResult,
};

use crate::{Parser, json};

const TABLES: [&str; 6] = [
    "Stock;;\nentity_id;event_type;occurred_at;kg;lot;due\n;;;[kg];;\n\
     P-1;in;31.12.2026 14:30;1.250,5;=\"007\";2-Jun-06\nP-2;in;2026-03-04T08:00+02;−3;\"a\"\"\n\";\n\
     Total;;;1.247,5",
    "entity_id,event_type,occurred_at,x,y\nP-1,in,4/25/26 9:05:07.5 p.m. GMT+5:30,4.0E+02,WAHR\n\
     P-2,in,2026年12月31日 午後2時30分,\"12,34,567\",\"1/2\\\" pipe\"",
    "block,index,status,event_id,submitted_by,entity_id,event_type,occurred_at,details,kg\n\
     2,0,committed,1,,\"'=1\",in,20260304,\"{\"\"kg\"\":1.5}\",1.5",
    "sep=|\r\nentity_id|event_type|expected_version|kg|lot\r\n---|---|---|---|---\r\nP-1|in|0|(7.25)|n/a\r\n\
     entity_id|event_type|expected_version|kg|lot\r\nP-2|in|1|#N/A|4.00638E+12\r\n(2 rows)\r\n",
    "event_id\tentity_id\tevent_type\tcorrects\tvoid\tinputs\tkg\tlot\ne\tP-1\tin\t\t\tP-2; P-3\t1\ta\n\
     f\tP-1\tin\te\ttrue\t\t\t",
    "entity_id,event_type,kg,due\nP-1,in,1,03/04/2026\nP-2,in,2,13/04/2026\nSubtotal,,3,\nPage 1 of 2,,,",
];

const OBJECTS: [&str; 4] = [
    r#"[{"entity_id":7,"event_type":"in","occurred_at":"25 Dec 2026 12:00","kg":"1,5","lot":null}]"#,
    concat!(
        r#"{"entity_id":"a","event_type":"in","event_id":"e","details":{"kg":[1.5]},"inputs":["b"]}"#,
        "\n",
        r#"{"entity_id":"a","event_type":"in","corrects":"e","void":true,"expected_version":1}"#,
    ),
    concat!(
        r#"{"block":2,"index":0,"status":"committed","event_id":"e","entity_id":"a","event":"in","#,
        r#""event_type":"in","timestamp":1800000000.5,"occurred_at":1.5e9,"details":{"kg":1},"#,
        r#""submitted_by":null,"sender":null,"signature":null,"atomic_group":{"id":"g","size":2}}"#,
    ),
    r#"{"signature":"eyJhbGciOiJFZERTQSJ9..AAAA","signed_text":"{\"entity_id\":\"a\"}"}"#,
];

const TIMES: [&str; 9] = [
    "31.12.2026, 14:30 Uhr",
    "2026年12月31日 午後2時30分",
    "Thursday, December 31st, 2026 at 2:30 p.m.",
    "4/25/26 9:05:07.25\u{202f}AM GMT+5:30",
    "31 déc. 2026 14h30",
    "2-Jun-06",
    "2026-03-29 02:30",
    "2026-03-04T14:30:00.500-0530",
    "1772353800.5",
];

const NUMBERS: [&str; 7] =
    ["1.250,5", "−12,34,567.5", "4.0E+02", "(7.25)", "1’000", "4.00638E+12", "007"];

/// CSV and its relatives give events that a server accepts, or a message.
pub(crate) const TABLE: Parser = Parser {
    name: "import-csv",
    seeds: || with_flags(&TABLES),
    check: |input| check_file(input, Format::Table),
};

/// JSON and JSON Lines give events that a server accepts, or a message.
pub(crate) const JSON: Parser = Parser {
    name: "import-json",
    seeds: || with_flags(&[&OBJECTS[..], &[&json::signed()]].concat()),
    check: |input| check_file(input, Format::Json),
};

/// A time is converted to one that a server accepts. If jiff reads it too, both mean one instant.
pub(crate) const TIME: Parser = Parser {
    name: "import-time",
    seeds: || with_flags(&TIMES),
    check: |input| {
        let Some((options, text)) = options_and_text(input) else { return false };
        let order = options.date_orders.first().map(|choice| choice.value);
        let Ok(time) = read::search_time("--from", text, order, options.time_zone.as_ref()) else {
            return false;
        };
        let is_seconds = time.parse::<f64>().is_ok();
        check_occurred_at(&if is_seconds { Json::Float(&time) } else { Json::from(&*time) })
            .unwrap();
        if let Ok(instant) = text.parse::<Timestamp>() {
            assert_eq!(time.parse::<Timestamp>().unwrap(), instant);
        }
        true
    },
};

/// A cell that is read as a number keeps its digits and its sign.
pub(crate) const NUMBER: Parser = Parser {
    name: "import-number",
    seeds: || with_flags(&NUMBERS),
    check: |input| {
        let Some((options, cell)) = options_and_text(input) else { return false };
        let file = format!("entity_id,event_type,lot,kg\nP,in,L,\"{}\"", cell.replace('"', "\"\""));
        let Some(request) = requests(file.as_bytes(), &options).pop() else { return false };
        let event = Json::parse(&request, 10).unwrap();
        let Some(Json::Integer(number) | Json::Float(number)) =
            event.get("details").and_then(|details| details.get("kg"))
        else {
            return false;
        };
        let digits = |text: &str| -> String {
            text.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').collect()
        };
        let minus_signs = |text: &str| text.matches(['-', '−', '(']).count();
        assert_eq!((digits(number), minus_signs(number)), (digits(cell), minus_signs(cell)));
        true
    },
};

/// Reads a file, checks that a server would accept each of its events, and returns them.
pub(crate) fn requests(mut file: &[u8], options: &Options) -> Vec<String> {
    let mut requests = Vec::new();
    let outcome = read::rows(&mut file, options, "chain", &|_| (), &mut |_, row| {
        if let RowResult::Event(row) = row {
            RawEvent::parse(&row.request).unwrap().request(Form::Plain, "chain").unwrap();
            requests.push(row.request);
        }
        Ok(())
    });
    outcome.map_or(Vec::new(), |()| requests)
}

/// Returns the options that the bits of `flags` choose. Zero chooses only a time zone.
pub(crate) fn options(flags: u8) -> Options {
    fn choices<T: Copy>(values: &[T], bits: u8) -> Vec<Choice<T>> {
        let value = usize::from(bits & 3).checked_sub(1).and_then(|place| values.get(place));
        Vec::from_iter(value.map(|&value| Choice { column: None, value }))
    }
    let named = |bit: u8, name: &str| (flags & (1 << bit) != 0).then(|| name.to_owned());
    let orders = [DateOrder::DayFirst, DateOrder::MonthFirst, DateOrder::YearFirst];
    Options {
        decimals: choices(&[Decimal::Point, Decimal::Comma], flags),
        date_orders: choices(&orders, flags >> 2),
        number_columns: Vec::from_iter(named(4, "kg")),
        text_columns: Vec::from_iter(named(4, "lot")),
        empty_cells: Vec::from_iter(named(4, "n/a")),
        corrects_column: named(5, "corrects"),
        void_column: named(5, "void"),
        inputs_column: named(5, "inputs"),
        erasable_columns: Vec::from_iter(named(5, "lot")),
        encoding: named(6, "windows-1252").and_then(|name| Encoding::for_label(name.as_bytes())),
        event_type: named(6, "in"),
        time_zone: read::time_zone("Europe/Berlin").filter(|_| flags < 0x80),
        ..Options::default()
    }
}

/// Returns each text several times, each time after another byte of flags for [`options`].
fn with_flags(texts: &[&str]) -> Vec<Vec<u8>> {
    let variants = |text: &&str| [0, 0x15, 0x20].map(|flags| [&[flags], text.as_bytes()].concat());
    texts.iter().flat_map(variants).collect()
}

fn options_and_text(input: &[u8]) -> Option<(Options, &str)> {
    let (flags, text) = input.split_first()?;
    Some((options(*flags), str::from_utf8(text).ok()?))
}

fn check_file(input: &[u8], format: Format) -> bool {
    let [flags, file @ ..] = input else { return false };
    !requests(file, &Options { format: Some(format), ..options(*flags) }).is_empty()
}
