//! Reads a file as UTF-8, and converts every kind of line ending to `\n`.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::error::Error;

/// The size limit for one row. An exported row can be several times as long as the event that was
/// sent, because it repeats a signed event's details, and CSV doubles every quote.
pub(super) const ROW_BYTES_MAX: usize = 16 << 20;
/// The number of bytes at the start of a file from which its format is detected.
const HEAD_BYTES: u64 = 64 << 10;

pub(super) struct Source<'a> {
    input: BufReader<Box<dyn Read + 'a>>,
    /// The encoding that the user named. Its decoder replaces invalid input with U+FFFD.
    encoding: Option<&'static Encoding>,
    /// The number of the line that the next byte is on.
    pub(super) line: u64,
    after_return: bool,
}

#[derive(Clone)]
pub(super) struct Line {
    pub(super) number: u64,
    pub(super) text: String,
}

impl<'a> Source<'a> {
    /// Opens the input, and returns it with a copy of its first part.
    pub(super) fn open(
        input: &'a mut dyn Read,
        encoding: Option<&'static Encoding>,
    ) -> Result<(Self, String), Error> {
        let encoding = encoding.filter(|named| *named != UTF_8);
        let mut decoded = DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(encoding.is_none())
            .strip_bom(true)
            .build(input);
        let mut head = Vec::new();
        decoded.by_ref().take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::Read)?;
        let text = String::from_utf8_lossy(&head).into_owned();
        let fault = if head.iter().take(4).any(|byte| *byte == 0) {
            "the file is not text, or is UTF-16 with no byte-order mark; for that, give --encoding \
             utf-16le or utf-16be"
        } else if head.len() < HEAD_BYTES as usize && text.trim().is_empty() {
            "the file is empty"
        } else {
            let input = BufReader::new(Box::new(Cursor::new(head).chain(decoded)) as Box<dyn Read>);
            return Ok((Self { input, encoding, line: 1, after_return: false }, text));
        };
        Err(Error::Input(fault.into()))
    }

    pub(super) fn peek(&mut self) -> Result<Option<u8>, Error> {
        loop {
            match self.input.fill_buf().map_err(Error::Read)?.first() {
                Some(b'\n') if self.after_return => {
                    self.after_return = false;
                    self.input.consume(1);
                }
                Some(b'\r') => return Ok(Some(b'\n')),
                byte => return Ok(byte.copied()),
            }
        }
    }

    pub(super) fn byte(&mut self) -> Result<Option<u8>, Error> {
        let byte = self.peek()?;
        if byte.is_some() {
            self.after_return = self.input.buffer()[0] == b'\r';
            self.line += u64::from(byte == Some(b'\n'));
            self.input.consume(1);
        }
        Ok(byte)
    }

    /// Reads the next line, without its line ending.
    pub(super) fn next_line(&mut self) -> Result<Option<Line>, Error> {
        let (number, mut bytes) = (self.line, Vec::new());
        if self.peek()?.is_none() {
            return Ok(None);
        }
        while self.peek()?.is_some_and(|byte| byte != b'\n') {
            let buffer = self.input.buffer();
            let count = buffer.iter().take_while(|byte| !matches!(byte, b'\n' | b'\r')).count();
            bytes.extend_from_slice(&buffer[..count]);
            self.input.consume(count);
            self.after_return = false;
            if bytes.len() > ROW_BYTES_MAX {
                return Err(Error::at(number, "the line is over the limit of 16 MiB for a row"));
            }
        }
        self.byte()?;
        let mut text = self.text(bytes, number)?;
        // A file that was concatenated from several files has a byte-order mark at the start of
        // each.
        if text.starts_with('\u{feff}') {
            text.remove(0);
        }
        Ok(Some(Line { number, text }))
    }

    /// Converts `bytes` to text. `line` is the line on which they start, for the error message.
    pub(super) fn text(&self, bytes: Vec<u8>, line: u64) -> Result<String, Error> {
        match (String::from_utf8(bytes), self.encoding) {
            (Ok(text), Some(encoding)) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(Error::at(line, format!("the text is not {}", encoding.name())))
            }
            (Ok(text), _) => Ok(text),
            (Err(_), _) => Err(Error::at(
                line,
                "the text is not UTF-8; save the file as UTF-8, or name its encoding, as in \
                 --encoding windows-1252",
            )),
        }
    }
}
