//! The importer's readers of workbooks.
//!
//! Hardly any change to a ZIP archive passes its checksums. An input is therefore the XML of a
//! workbook's parts, separated by zero bytes, and is put into an archive here.

use std::io::{Cursor, Write};

use zip::{CompressionMethod, ZipWriter, write::SimpleFileOptions};

use crate::{Parser, import};

/// The name and the content of each part of a workbook.
type Parts = [(&'static str, &'static str)];

const XLSX_PARTS: &Parts = &[
    ("xl/worksheets/sheet1.xml", include_str!("../seeds/sheet.xml")),
    (
        "xl/styles.xml",
        r#"<styleSheet><numFmts><numFmt numFmtId="164" formatCode="[&lt;9]&quot;P-&quot;000;[$€-407]\A#,##0.0_)"/>
<numFmt numFmtId="165" formatCode="00000"/></numFmts><cellXfs><xf numFmtId="0"/><xf numFmtId="164"/>
<xf numFmtId="22"/><xf numFmtId="46"/><xf numFmtId="165"/></cellXfs></styleSheet>"#,
    ),
    ("xl/sharedStrings.xml", r#"<sst uniqueCount="1"><si><t>in</t></si></sst>"#),
    (
        "xl/workbook.xml",
        r#"<workbook><workbookPr date1904="0"/><sheets><sheet name="A" r:id="a"/>
<sheet name="B" state="hidden" r:id="a"/></sheets></workbook>"#,
    ),
    (
        "xl/_rels/workbook.xml.rels",
        r#"<Relationships><Relationship Id="a" Target="worksheets/sheet1.xml"
Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>"#,
    ),
    (
        "_rels/.rels",
        r#"<Relationships><Relationship Id="a" Target="xl/workbook.xml"
Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>"#,
    ),
];

const ODS_PARTS: &Parts = &[
    ("content.xml", include_str!("../seeds/content.xml")),
    ("META-INF/manifest.xml", "<manifest:manifest/>"),
    ("mimetype", "application/vnd.oasis.opendocument.spreadsheet"),
];

/// An `.xlsx` workbook gives events that a server accepts, or a message.
pub(crate) const XLSX: Parser = Parser {
    name: "import-xlsx",
    seeds: || seeds(XLSX_PARTS),
    check: |input| check(XLSX_PARTS, input),
};

/// An `.ods` workbook gives events that a server accepts, or a message.
pub(crate) const ODS: Parser = Parser {
    name: "import-ods",
    seeds: || seeds(ODS_PARTS),
    check: |input| check(ODS_PARTS, input),
};

/// Returns the first part, the first two, and so on, and the whole archive.
fn seeds(parts: &Parts) -> Vec<Vec<u8>> {
    let contents = Vec::from_iter(parts.iter().map(|(_, content)| content.as_bytes()));
    let mut seeds = Vec::from_iter((1..=parts.len()).map(|count| contents[..count].join(&0)));
    seeds.push(archive(parts, &seeds[0]));
    seeds
}

/// An input that is an archive already is read as it is.
fn check(parts: &Parts, input: &[u8]) -> bool {
    let file = if input.starts_with(b"PK") { input.into() } else { archive(parts, input) };
    !import::requests(&file, &import::options(0)).is_empty()
}

/// Returns an archive of `parts`, in which the pieces of `input` replace the first contents.
fn archive(parts: &Parts, input: &[u8]) -> Vec<u8> {
    let mut pieces = input.split(|byte| *byte == 0);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for (name, content) in parts {
        archive.start_file(*name, stored).unwrap();
        archive.write_all(pieces.next().unwrap_or(content.as_bytes())).unwrap();
    }
    archive.finish().unwrap().into_inner()
}
