//! The errors in command-line arguments, and the parsers that several commands share.

use std::fmt::Display;

use clap::error::ErrorKind;
use selvage_config::ParseError;

/// Why an argument, or a combination of arguments, is not valid. clap adds the argument's name.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ArgumentError {
    #[error("expected a name, = and a value, as in {0}")]
    Pair(&'static str),
    #[error(
        "expected a detail's name and a value, as in lot=007, or a comparison, as in 'kg>=400'"
    )]
    Condition,
    #[error(
        "write a comparison with >= or <=; to find a text that starts with > or <, put == before it"
    )]
    ReversedComparison,
    #[error(transparent)]
    Interval(#[from] ParseError),
    #[error("the longest timeout is 60s")]
    LongTimeout,
    #[error("expected a block number or `newest`")]
    LastBlock,
    #[error("expected point or comma, optionally for one column, as in qty=comma")]
    Decimal,
    #[error("expected dmy, mdy or ymd, optionally for one column, as in due=dmy")]
    DateOrder,
    #[error("expected a name such as Europe/Berlin or UTC, or an offset such as +05:30")]
    TimeZone,
    #[error("expected a name such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")]
    Encoding,
    #[error("--columns needs --format csv or --format xlsx")]
    ColumnsWithoutTable,
    #[error(
        "--follow writes the header before it has seen the events, so list the --columns by name"
    )]
    FollowAllColumns,
    #[error("--follow cannot write a workbook, which is usable only once it is complete")]
    FollowWorkbook,
    #[error("a workbook is not text; redirect it to a file, as in > events.xlsx")]
    WorkbookToTerminal,
}

/// Reports a fault that clap could not see in the arguments, and exits with clap's code for it.
pub(crate) fn reject(cause: impl Display) -> ! {
    clap::Error::raw(ErrorKind::ArgumentConflict, format!("{cause}\n")).exit()
}

/// Returns a parser for `NAME=VALUE`. Its error message shows `example`.
pub(crate) fn pair(
    example: &'static str,
) -> impl Fn(&str) -> Result<(String, String), ArgumentError> + Clone {
    move |text| match text.split_once('=') {
        Some((name, value)) if !name.is_empty() => Ok((name.into(), value.into())),
        _ => Err(ArgumentError::Pair(example)),
    }
}
