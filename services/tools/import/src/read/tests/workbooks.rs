//! Tests of reading `.xlsx` and `.ods` workbooks.

use std::io::{Cursor, Write};

use rust_xlsxwriter::{ExcelDateTime, Format as Style, Formula, Workbook, Worksheet};
use zip::{ZipWriter, write::SimpleFileOptions};

use super::*;

type Fill<'a> = &'a dyn Fn(&mut Worksheet);

fn xlsx(sheets: &[(&str, Fill)]) -> Vec<u8> {
    let mut workbook = Workbook::new();
    for (name, fill) in sheets {
        fill(workbook.add_worksheet().set_name(*name).unwrap());
    }
    workbook.save_to_buffer().unwrap()
}

fn zip(parts: &[(&str, &str)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in parts {
        archive.start_file(*name, SimpleFileOptions::default()).unwrap();
        archive.write_all(content.as_bytes()).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

/// Builds an `.ods` workbook with one sheet from the XML of its rows.
pub(super) fn ods(rows: &str) -> Vec<u8> {
    ods_of_tables(&format!(r#"<table:table table:name="A">{rows}</table:table>"#))
}

fn ods_of_tables(tables: &str) -> Vec<u8> {
    zip(&[
        ("mimetype", "application/vnd.oasis.opendocument.spreadsheet"),
        ("META-INF/manifest.xml", "<manifest:manifest/>"),
        ("content.xml", tables),
    ])
}

pub(super) fn ods_row(cells: &[String]) -> String {
    format!("<table:table-row>{}</table:table-row>", cells.concat())
}

pub(super) fn ods_cell(kind: &str, value: &str, shown: &str) -> String {
    let value = match kind {
        "string" => String::new(),
        "float" => format!(r#"office:value="{value}""#),
        _ => format!(r#"office:{kind}-value="{value}""#),
    };
    format!(
        r#"<table:table-cell office:value-type="{kind}" {value}><text:p>{shown}</text:p></table:table-cell>"#
    )
}

pub(super) fn ods_text(text: &str) -> String {
    ods_cell("string", "", text)
}

const HEADINGS: [&str; 9] =
    ["entity_id", "event_type", "occurred_at", "kg", "lot", "zip", "ok", "due", "at"];

fn two_rows(sheet: &mut Worksheet) {
    sheet
        .write_row(0, 0, ["entity_id", "event_type"])
        .unwrap()
        .write_row(1, 0, ["P-1", "in"])
        .unwrap();
}

#[test]
fn a_workbooks_cells_keep_their_types() {
    let excel = xlsx(&[("Stock", &|sheet| {
        let style = |format| Style::new().set_num_format(format);
        let time = |text| ExcelDateTime::parse_from_str(text).unwrap();
        sheet.write(0, 0, "Stock in March").unwrap().write_row(2, 0, HEADINGS).unwrap();
        sheet.write(3, 0, 4_006_381_333_931_u64).unwrap().write(3, 1, "in").unwrap();
        sheet.write_with_format(3, 2, time("2026-03-04 14:30:00"), &style("m/d/yy h:mm")).unwrap();
        sheet.write(3, 3, Formula::new("=1.1+0.15").set_result("1.2500000000000002")).unwrap();
        sheet.write(3, 4, "412").unwrap().write_with_format(3, 5, 1067, &style("00000")).unwrap();
        sheet.write(3, 6, true).unwrap();
        sheet.write_with_format(3, 7, time("2026-04-02"), &style("dd.mm.yyyy")).unwrap();
        sheet.write_with_format(3, 8, time("08:30:00"), &style("h:mm")).unwrap();
    })]);
    let cells = [
        ods_cell("float", "4006381333931", "4.00638E+12"),
        ods_text("in"),
        ods_cell("date", "2026-03-04T14:30:00", "3/4/26 14:30"),
        ods_cell("float", "1.25", "1,250"),
        ods_text("412"),
        ods_cell("float", "1067", "01067"),
        ods_cell("boolean", "true", "WAHR"),
        ods_cell("date", "2026-04-02", "02.04.26"),
        ods_cell("time", "PT08H30M00S", "08:30"),
    ];
    let empty = r#"<table:table-row table:number-rows-repeated="1048000"><table:table-cell table:number-columns-repeated="16384"/></table:table-row>"#;
    let calc = ods(&(ods_row(&HEADINGS.map(ods_text)) + &ods_row(&cells) + empty));
    let details = json!({"kg": 1.25, "lot": "412", "zip": "01067", "ok": true, "due": "2026-04-02", "at": "08:30:00"});
    let event = json!({"entity_id": "4006381333931", "event_type": "in", "occurred_at": "2026-03-04T14:30:00+01:00", "details": details});
    for file in [excel, calc] {
        let outcome = read_with(&berlin(), &file);
        assert_eq!(json!(outcome.events), json!([event]), "{}", outcome.said);
        read(file).stops(&["--time-zone"]);
    }
}

#[test]
fn what_a_workbook_has_lost_is_restored_or_named() {
    let file = xlsx(&[("A", &|sheet| {
        two_rows(sheet);
        sheet.write(1, 0, 340_123_456_789_012_345_f64).unwrap();
    })]);
    says(file, "line 2: entity_id: \"3.40123456789012E+17\" is a long code");
    let formula = |result: &str| {
        let cell =
            format!(r#"<table:table-cell table:formula="of:=A9">{result}</table:table-cell>"#);
        let header = ods_row(&["entity_id", "event_type", "kg"].map(ods_text));
        read(ods(&(header + &ods_row(&[ods_text("P"), ods_text("in"), cell]))))
    };
    formula("").stops(&["line 2", "no saved result"]);
    assert_eq!(formula("<text:p/>").quietly("/details"), json!([{}]));
    let cells = [ods_text("P"), ods_text("in"), ods_cell("float", "1", "TRUE")];
    let file = ods(&(ods_row(&["entity_id", "event_type", "ok"].map(ods_text)) + &ods_row(&cells)));
    assert_eq!(read(file).quietly("/details/ok"), json!([true]));
    read(b"\xd0\xcf\x11\xe0").stops(&["save it as .xlsx"]);
}

#[test]
fn one_of_several_sheets_must_be_chosen() {
    let hidden = |sheet: &mut Worksheet| two_rows(sheet.set_hidden(true));
    let one = xlsx(&[("Empty", &|_| ()), ("March", &two_rows), ("Lists", &hidden)]);
    assert_eq!(read(one).quietly("/entity_id"), json!(["P-1"]));
    let april = |sheet: &mut Worksheet| {
        two_rows(sheet);
        sheet.write(1, 0, "P-2").unwrap();
    };
    let two = xlsx(&[("March", &two_rows), ("April", &april)]);
    read(&two).stops(&["\"March\", \"April\"", "--sheet"]);
    let sheet = |name: &str| read_with(&with(|it| it.sheet = Some(name.into())), &two);
    assert_eq!(sheet("april").quietly("/entity_id"), json!(["P-2"]));
    sheet("May").stops(&["no sheet \"May\""]);
}

#[test]
fn a_small_file_that_stands_for_a_huge_sheet_is_refused() {
    let sparse = |rows| {
        xlsx(&[("A", &|sheet| {
            two_rows(sheet);
            sheet.write_column(2, 16_383, vec!["x"; rows]).unwrap();
        })])
    };
    assert_eq!(read(sparse(4)).events.len(), 1);
    read(sparse(250)).stops(&["limit of 4,000,000 cells"]);

    let repeated = |rows: u32, columns: u32, text: &str| {
        let cell = ods_text(text).replacen(
            ' ',
            &format!(r#" table:number-columns-repeated="{columns}" "#),
            1,
        );
        ods(&format!(
            r#"<table:table-row table:number-rows-repeated="{rows}">{cell}</table:table-row>"#
        ))
    };
    read(repeated(1_000_000, 16_000, "x")).stops(&["limit of 4,000,000 cells"]);
    read(repeated(1000, 1000, &"x".repeat(300))).stops(&["limit of 256 MiB of text"]);
}

#[test]
fn an_archive_is_refused_by_its_stated_size_and_may_not_exceed_it() {
    let stating = |size: u32| {
        let mut file = zip(&[("content.xml", &" ".repeat(10_000))]);
        let entry = file.windows(4).position(|it| it == b"PK\x01\x02").unwrap();
        file[entry + 24..entry + 28].copy_from_slice(&size.to_le_bytes());
        read(file)
    };
    stating((256 << 20) + 1).stops(&["limit of 256 MiB when unpacked"]);
    stating(100).stops(&["cannot be read as an .xlsx or .ods workbook"]);
}

#[test]
fn an_id_is_what_its_number_format_shows() {
    for (number, format, shown, id, detail) in [
        (7, "\"PAL-\"0000", "PAL-0007", "PAL-0007", json!("PAL-0007")),
        (7, "\\B\\&0", "B&amp;7", "B&7", json!(7)),
        (7, "0\" kg\"", "7<text:s/>kg", "7 kg", json!(7)),
        (1234, "[$-407]00000", "01234", "01234", json!("01234")),
        (1234, "[<100]\"A\"0;00\\-000", "01-234", "01-234", json!(1234)),
        (1234, "#,##0.00", "1,234.00", "1234", json!(1234)),
        (1234, "General", "1234", "1234", json!(1234)),
    ] {
        let headings = ["entity_id", "event_type", "x"];
        let excel = xlsx(&[("A", &|sheet| {
            let style = Style::new().set_num_format(format);
            sheet.write_row(0, 0, headings).unwrap().write(1, 1, "in").unwrap();
            sheet.write_with_format(1, 0, number, &style).unwrap();
            sheet.write_with_format(1, 2, number, &style).unwrap();
        })]);
        let cell = ods_cell("float", &number.to_string(), shown);
        let calc =
            ods(&(ods_row(&headings.map(ods_text))
                + &ods_row(&[cell.clone(), ods_text("in"), cell])));
        for outcome in [excel, calc].map(read) {
            assert_eq!(outcome.quietly("/entity_id"), json!([id]), "{format}");
            assert_eq!(outcome.field("/details/x"), json!([detail]), "{format}");
        }
    }
}

#[test]
fn merged_cells_stop_the_reading_only_among_the_data() {
    let headings = ["entity_id", "event_type", "lot", "kg"];
    let merged = |top, left, bottom, right, text: &str| {
        read(xlsx(&[("A", &|sheet| {
            sheet.merge_range(0, 0, 0, 3, "Stock", &Style::new()).unwrap();
            sheet.write_row(1, 0, headings).unwrap();
            sheet.write_row(2, 0, ["P-1", "in"]).unwrap().write_row(3, 0, ["P-2", "in"]).unwrap();
            sheet.merge_range(top, left, bottom, right, text, &Style::new()).unwrap();
        })]))
    };
    merged(2, 2, 3, 2, "L7").stops(&["line 3", "C3:C4", "\"L7\""]);
    merged(2, 2, 2, 3, "L7").stops(&["C3:D3"]);
    assert_eq!(merged(4, 0, 5, 3, "Printed by Bob").field("/entity_id"), json!(["P-1", "P-2"]));

    let lot = ods_text("L7").replacen(' ', r#" table:number-rows-spanned="2" "#, 1);
    let rows = [
        ods_row(&headings.map(ods_text)),
        ods_row(&[ods_text("P-1"), ods_text("in"), lot]),
        ods_row(&[ods_text("P-2"), ods_text("in"), "<table:covered-table-cell/>".into()]),
    ];
    read(ods(&rows.concat())).stops(&["line 2", "C2:C3"]);
}

#[test]
fn a_table_without_a_name_lends_its_formats_to_no_sheet() {
    let rows = |shown| {
        ods_row(&[ods_text("entity_id"), ods_text("event_type")])
            + &ods_row(&[ods_cell("float", "7", shown), ods_text("in")])
    };
    let (unnamed, named) = (rows("0007"), rows("007"));
    let file = ods_of_tables(&format!(
        r#"<table:table>{unnamed}</table:table><table:table table:name="A">{named}</table:table>"#
    ));
    assert_eq!(read(file).field("/entity_id"), json!(["007"]));
}

#[test]
fn a_row_or_a_cell_inside_another_is_refused() {
    let within_cell = |inner: String| ods(&ods_row(&[ods_text(&inner)]));
    says(within_cell(ods_row(&[])), "a row is inside another");
    says(within_cell(ods_text("x")), "a cell is inside another");
}
