//! JSON: one object a line, objects one after another, an array of them, or the bulk route's
//! `{"events": [...]}`. Each object is cut out of the file first and parsed second, so that a fault
//! in one is a bad row with a line.

use selvage_event::{
    Form, Request,
    json::{Json, Style},
    limits::{DEPTH_MAX, EVENT_BYTES_MAX, HEX_DIGITS},
};

use super::{
    Draft, Each, Reading, Role, Row, check_time,
    draft::{self, EXPORT_NOTE},
    listed,
    source::Source,
};
use crate::Error;

const WRAPPER: &str = r#"{"events":["#;

/// Whether a file that starts so is meant as JSON, perhaps below a comment or a code fence.
pub(super) fn is_start(head: &str) -> bool {
    let is_remark = |line: &&str| line.starts_with("//") || line.starts_with("```");
    let lines = head.lines().map(str::trim).skip_while(is_remark);
    let start: String = lines.flat_map(squeezed).take(2).collect();
    start.starts_with('{') || ["[{", "[]", "[[", "[\""].contains(&&*start)
}

fn squeezed(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| !letter.is_whitespace())
}

pub(super) fn read(
    mut source: Source,
    head: &str,
    reading: Reading,
    each: Each,
) -> Result<(), Error> {
    let mut objects = Objects { reading, has_told_of_export: false };
    let mut take = |line, text: &str| each(line, objects.row(text));
    let first_line = head.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let (opening, closing) = match head.trim_start().bytes().next() {
        Some(b'[') => ("[", "]"),
        Some(b'{') if squeezed(head).take(WRAPPER.len()).eq(WRAPPER.chars()) => (WRAPPER, "]}"),
        Some(b'{') if is_one_value(first_line) => {
            while let Some(line) = source.next_line()? {
                let text = line.text.trim().trim_end_matches(',');
                if !text.is_empty() {
                    take(line.number, text)?;
                }
            }
            return Ok(());
        }
        _ => ("", ""),
    };
    expect(&mut source, opening)?;
    while let Some(b'{') = skip(&mut source, b",")? {
        let line = source.line;
        take(line, &cut_object(&mut source)?)?;
    }
    expect(&mut source, closing)?;
    skip(&mut source, b"")?.map_or(Ok(()), |_| Err(unexpected(&mut source)))
}

fn is_one_value(line: &str) -> bool {
    serde_json::from_str::<serde::de::IgnoredAny>(line.trim_end().trim_end_matches(',')).is_ok()
}

/// Passes over white space and `others`, and looks at the next byte.
fn skip(source: &mut Source, others: &[u8]) -> Result<Option<u8>, Error> {
    while source.peek()?.is_some_and(|it| it.is_ascii_whitespace() || others.contains(&it)) {
        source.byte()?;
    }
    source.peek()
}

fn expect(source: &mut Source, bytes: &str) -> Result<(), Error> {
    for byte in bytes.bytes() {
        if skip(source, b"")? != Some(byte) {
            return Err(unexpected(source));
        }
        source.byte()?;
    }
    Ok(())
}

fn unexpected(source: &mut Source) -> Error {
    let cause = match source.peek() {
        Err(error) => return error,
        Ok(None) => "the file ends before its array does; was it cut short?",
        Ok(Some(b'/' | b'#')) => "JSON has no comments; remove this one",
        Ok(Some(b'`')) => "a code fence is not JSON; remove it",
        Ok(Some(_)) => "an event should start here, with {; the file may hold nothing but events",
    };
    Error::at(source.line, cause)
}

/// The text from an opening brace to the one that closes it.
fn cut_object(source: &mut Source) -> Result<String, Error> {
    let (line, mut bytes) = (source.line, Vec::new());
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    while bytes.len() < EVENT_BYTES_MAX {
        let unclosed = || Error::at(line, "the object that starts here is never closed");
        let byte = source.byte()?.ok_or_else(unclosed)?;
        bytes.push(byte);
        match byte {
            b'\n' if in_string => {
                return Err(Error::at(source.line - 1, "a string is not closed on its line"));
            }
            _ if escaped => escaped = false,
            b'\\' if in_string => escaped = true,
            b'"' => in_string = !in_string,
            b'{' if !in_string => depth += 1,
            b'}' if !in_string && depth == 1 => return source.text(bytes, line),
            b'}' if !in_string => depth -= 1,
            _ => {}
        }
    }
    let cause = "the object that starts here is over the limit of 1 MiB for an event; if it holds \
                 the events, import their array alone";
    Err(Error::at(line, cause))
}

struct Objects<'a> {
    reading: Reading<'a>,
    has_told_of_export: bool,
}

impl Objects<'_> {
    fn row(&mut self, text: &str) -> Result<Row, String> {
        // A signed event in an export holds its details once more, a level further down.
        let object = Json::parse(text, DEPTH_MAX + 2)
            .map_err(|problem| problem.to_string().replace("at line 1 column", "at column"))?;
        let Json::Object(members) = &object else { return Err("it is not a JSON object".into()) };
        let (options, names) = (self.reading.options, members.iter().map(|(name, _)| &**name));
        let is_export = draft::is_export(names.clone());
        if is_export && !std::mem::replace(&mut self.has_told_of_export, true) {
            self.reading.note(EXPORT_NOTE);
        }
        let is_hex = |name| object.get(name).and_then(Json::as_str).is_some_and(is_long_hex);
        if !is_export && is_hex("sender") && is_hex("signature") {
            return signed(&object, self.reading.chain);
        }
        let (mut draft, mut has_entity) = (Draft::default(), false);
        for (name, value) in members {
            let value = match value {
                Json::Integer(it) | Json::Float(it) if options.is_text(name) => &Json::from(*it),
                value => value,
            };
            let role = options.role(name, is_export);
            has_entity |= role == Role::Entity;
            if role == Role::Time && !is_export {
                check_time(name, value)?;
            }
            draft.add(role, name, value, None)?;
        }
        draft.finish(self.reading).map_err(|cause| match has_entity {
            true => cause,
            false => format!("{cause}, only {}; --entity-column names another", listed(names)),
        })
    }
}

fn is_long_hex(text: &str) -> bool {
    let digits = text.strip_prefix("0x").unwrap_or(text);
    HEX_DIGITS.contains(&digits.len()) && digits.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// A signed event goes as it is: any change would break its signature.
fn signed(object: &Json, chain: &str) -> Result<Row, String> {
    let request = draft::text(object, Style::AsSent);
    let parsed = Request::parse(&request, Form::Signed, chain).map_err(|it| it.to_string())?;
    let id = parsed.id().ok_or("a signed event needs its own event_id, or it could be doubled")?;
    let (id, is_conditional) = (Some(id.into()), object.get("expected_version").is_some());
    Ok(Row { request, id, digest: [0; 32], is_conditional, is_signed: true })
}
