//! Reads JSON files: one object per line, a sequence of objects, an array of them, or the bulk
//! route's `{"events": [...]}`. Each object is first cut out of the file and then parsed, so that
//! an error in one object becomes a bad row with a line number.

use selvage_event::{
    Event,
    json::{Json, Style},
};

use super::{
    error::RowError,
    exported, json_text,
    object::{parse, unsigned},
    options::Context,
    row::{Row, RowCallback, RowResult},
    signed,
    source::{ROW_BYTES_MAX, Source},
};
use crate::error::Error;

const WRAPPER: &str = r#"{"events":["#;

/// Returns whether a file that starts with `head` is meant to be JSON, possibly after a comment or
/// a code fence.
pub(super) fn is_start(head: &str) -> bool {
    let is_remark = |line: &&str| line.starts_with("//") || line.starts_with("```");
    let lines = head.lines().map(str::trim).skip_while(is_remark);
    let start: String = lines.flat_map(without_whitespace).take(2).collect();
    start.starts_with('{') || ["[{", "[]", "[[", "[\""].contains(&&*start)
}

fn without_whitespace(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|letter| !letter.is_whitespace())
}

pub(super) fn read(
    mut source: Source,
    head: &str,
    context: Context,
    each: RowCallback,
) -> Result<(), Error> {
    let mut objects = Objects { context, has_noted_export: false, has_noted_links: false };
    let mut take =
        |line, text: &str| each(line, objects.row(text).unwrap_or_else(|it| Err(it).into()));
    let first_line = head.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let (opening, closing) = match head.trim_start().bytes().next() {
        Some(b'[') => ("[", "]"),
        Some(b'{') if without_whitespace(head).take(WRAPPER.len()).eq(WRAPPER.chars()) => {
            (WRAPPER, "]}")
        }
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

/// Skips white space and the bytes in `others`, and peeks at the next byte.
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

/// Reads the text from an opening brace to its matching closing brace.
fn cut_object(source: &mut Source) -> Result<String, Error> {
    let (line, mut bytes) = (source.line, Vec::new());
    let (mut depth, mut in_string, mut escaped) = (0_usize, false, false);
    while bytes.len() < ROW_BYTES_MAX {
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
    let cause = "the object that starts here is over the limit of 16 MiB for a row; if it holds \
                 the events, import their array alone";
    Err(Error::at(line, cause))
}

struct Objects<'a> {
    context: Context<'a>,
    has_noted_export: bool,
    has_noted_links: bool,
}

impl Objects<'_> {
    fn row(&mut self, text: &str) -> Result<RowResult, RowError> {
        let object = parse(text)?;
        let Json::Object(members) = &object else { return Err(RowError::NotObject) };
        let Context { options, chain, .. } = self.context;
        let text_of = |name| object.get(name).and_then(Json::as_str).unwrap_or_default();
        let is_export = exported::is_export(members.iter().map(|(name, _)| &**name));
        if is_export {
            if !std::mem::replace(&mut self.has_noted_export, true) {
                self.context.note(exported::NOTE);
            }
            if let Some(why) = exported::why_left_out(text_of("status"), text_of("entity_id")) {
                return Ok(RowResult::LeftOut(why));
            }
        } else if signed::is_signed(&object) {
            return Ok(signed::row(&object, chain).into());
        } else if !self.has_noted_links {
            let names =
                ["corrects", "void", "inputs"].into_iter().filter(|it| object.get(it).is_some());
            for note in names.filter_map(|name| options.note_on_detail(name)) {
                self.has_noted_links = true;
                self.context.note(note);
            }
        }
        let group = object.get(Event::GROUP_FIELD).filter(|_| is_export).and_then(|group| {
            exported::group(&json_text::text(group, Style::AsSent), text_of("status"))
        });
        let row = Row { group, ..unsigned(members, is_export, self.context)? };
        let keeps_signature = is_export && !options.drops_signatures;
        let request = keeps_signature.then(|| signed::original(&object, &row, chain)).flatten();
        Ok(RowResult::Event(match request {
            Some(request) => Row { request, is_signed: true, ..row },
            None => row,
        }))
    }
}
