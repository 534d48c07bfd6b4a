//! Tests that one table, saved in every dialect, gives the same events or an error that names the
//! cause.

use jiff::civil::{DateTime, date};
use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use rust_xlsxwriter::{ExcelDateTime, Format as Style, Workbook};

use super::{
    workbooks::{ods, ods_cell, ods_row, ods_text},
    *,
};

const HEADINGS: [&str; 8] =
    ["entity_id", "event_type", "occurred_at", "qty", "kg", "lot", "due", "note"];
/// Pairs of a decimal mark and a thousands separator.
const NUMBERS: [(Decimal, &str); 6] = [
    (Decimal::Point, ""),
    (Decimal::Point, ","),
    (Decimal::Point, "’"),
    (Decimal::Comma, ""),
    (Decimal::Comma, "."),
    (Decimal::Comma, "\u{a0}"),
];
/// Triples of a date format, the format of the time after it, and the date's order.
const DATES: [(&str, &str, DateOrder); 9] = [
    ("%Y-%m-%d", " %H:%M", DateOrder::YearFirst),
    ("%Y/%m/%d", " %H:%M:%S", DateOrder::YearFirst),
    ("%y-%m-%d", " %H:%M", DateOrder::YearFirst),
    ("%d.%m.%Y", " %H:%M", DateOrder::DayFirst),
    ("%d/%m/%Y", " %H.%M", DateOrder::DayFirst),
    ("%d/%m/%y", " %H:%M", DateOrder::DayFirst),
    ("%-d-%b-%y", " %H:%M", DateOrder::DayFirst),
    ("%-m/%-d/%Y", " %-I:%M %p", DateOrder::MonthFirst),
    ("%-m/%-d/%y", " %-H:%M", DateOrder::MonthFirst),
];

enum Datum {
    Text(String),
    /// A number, in thousandths.
    Number(i64),
    Time(DateTime),
    Day(DateTime),
}

/// Generates a table with few rows, small day numbers and three decimals, so that many columns are
/// ambiguous.
fn table(rng: &mut Rng) -> Vec<[Datum; 8]> {
    let rows = rng.random_range(1..=4);
    let row = |n| {
        let mut day = || date(2026, rng.random_range(1..=12), rng.random_range(1..=16));
        let (at, due) = (day(), day());
        let lot =
            if n == 0 { "007" } else { ["412", "26.10", "26.1", "1,250"].choose(rng).unwrap() };
        let most = *[999, 9999, 9_999_999].choose(rng).unwrap();
        [
            Datum::Text(format!("P-{n}")),
            Datum::Text("packed".into()),
            Datum::Time(at.at(rng.random_range(4..24), rng.random_range(0..60), 0, 0)),
            Datum::Number(1000 * rng.random_range(0..most)),
            Datum::Number(rng.random_range(-most..most)),
            Datum::Text(lot.into()),
            Datum::Day(due.into()),
            Datum::Text((*["a, b; c|d", "12\" pipe", "Zoë"].choose(rng).unwrap()).into()),
        ]
    };
    (0..rows).map(row).collect()
}

fn number(thousandths: i64, (mark, separator): (Decimal, &str)) -> String {
    let whole = (thousandths.abs() / 1000).to_string();
    let groups: Vec<_> = whole.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    let fraction = format!("{}{:03}", mark.marks().0, thousandths.abs() % 1000);
    let fraction = fraction.trim_end_matches('0').trim_end_matches(['.', ',']);
    format!("{}{}{fraction}", if thousandths < 0 { "-" } else { "" }, groups.join(separator))
}

fn expected(table: &[[Datum; 8]]) -> Vec<Value> {
    let value = |datum: &Datum| match datum {
        Datum::Text(text) => json!(text),
        Datum::Number(it) => serde_json::from_str(&number(*it, NUMBERS[0])).unwrap(),
        Datum::Time(it) => {
            let zoned = it.to_zoned(berlin().time_zone.unwrap()).unwrap();
            json!(zoned.strftime("%Y-%m-%dT%H:%M:%S%:z").to_string())
        }
        Datum::Day(it) => json!(it.date().to_string()),
    };
    let event = |row: &[Datum; 8]| {
        let mut named = HEADINGS.into_iter().zip(row.iter().map(value));
        let mut event = Value::from_iter(named.by_ref().take(3));
        event["details"] = named.collect();
        event
    };
    table.iter().map(event).collect()
}

fn csv(
    table: &[[Datum; 8]],
    separator: &str,
    numbers: (Decimal, &str),
    day: &str,
    time: &str,
) -> String {
    let cell = |datum: &Datum| {
        let text = match datum {
            Datum::Text(text) => text.clone(),
            Datum::Number(it) => number(*it, numbers),
            Datum::Time(it) => it.strftime(&format!("{day}{time}")).to_string(),
            Datum::Day(it) => it.strftime(day).to_string(),
        };
        let needs_quotes = text.contains(separator) || text.contains('"');
        if needs_quotes { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
    };
    let rows = table.iter().map(|row| row.each_ref().map(cell).join(separator) + "\r\n");
    HEADINGS.join(separator) + "\r\n" + &rows.collect::<String>()
}

fn workbooks(table: &[[Datum; 8]]) -> [Vec<u8>; 2] {
    let (mut excel, mut calc) = (Workbook::new(), ods_row(&HEADINGS.map(ods_text)));
    let sheet = excel.add_worksheet().write_row(0, 0, HEADINGS).unwrap();
    let style = Style::new().set_num_format("m/d/yy");
    for (row, data) in (1..).zip(table) {
        let cells = (0..).zip(data).map(|(column, datum)| match datum {
            Datum::Text(text) => {
                sheet.write(row, column, text).unwrap();
                ods_text(text)
            }
            Datum::Number(it) => {
                sheet.write(row, column, *it as f64 / 1000.0).unwrap();
                ods_cell("float", &number(*it, NUMBERS[0]), &number(*it, NUMBERS[4]))
            }
            Datum::Time(it) | Datum::Day(it) => {
                let moment = ExcelDateTime::parse_from_str(&it.to_string()).unwrap();
                sheet.write_with_format(row, column, moment, &style).unwrap();
                ods_cell("date", &it.to_string(), "")
            }
        });
        calc += &ods_row(&cells.collect::<Vec<_>>());
    }
    [excel.save_to_buffer().unwrap(), ods(&calc)]
}

#[test]
fn a_table_gives_the_same_events_or_a_stop_however_it_is_saved() {
    let (mut reads, mut stops) = (0, 0);
    for seed in selvage_testkit::seeds(0..12) {
        let table = table(&mut Rng::seed_from_u64(seed));
        let clean = read(json!(expected(&table)).to_string());
        let is_right = |it: &Outcome| {
            (&it.events, &it.digests, &*it.said) == (&clean.events, &clean.digests, "")
        };
        for file in workbooks(&table) {
            let outcome = read_with(&berlin(), file);
            assert!(is_right(&outcome), "SELVAGE_SEEDS={seed}: {outcome:?}");
        }
        let dialects =
            [",", ";", "\t", "|"].into_iter().flat_map(|it| NUMBERS.map(|numbers| (it, numbers)));
        for ((separator, numbers), (day, time, order)) in
            dialects.flat_map(|it| DATES.map(|dates| (it, dates)))
        {
            let file = csv(&table, separator, numbers, day, time);
            let (mut options, mut outcome) = (berlin(), read_with(&berlin(), &file));
            if outcome.said.is_empty() {
                reads += 1;
            } else {
                // The flags that the error names must be enough to resolve the ambiguity.
                outcome.stops(&["in the column"]);
                stops += 1;
                if outcome.said.contains("--decimal") {
                    options.decimals = everywhere(numbers.0);
                }
                if outcome.said.contains("--date-order") {
                    options.date_orders = everywhere(order);
                }
                outcome = read_with(&options, &file);
            }
            assert!(is_right(&outcome), "SELVAGE_SEEDS={seed}: {file}{outcome:?}");
        }
    }
    println!("{reads} files were read at once, and {stops} after a stop");
}
