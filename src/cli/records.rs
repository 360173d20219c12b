//! The options that define how the input is split into records, and a record into fields.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use clap::Args;
use clap::builder::{OsStringValueParser, TypedValueParser};

use super::units;
use super::usage::usage;
use crate::input::csv::CsvOptions;
use crate::input::{Columns, Field, Framing};

/// The maximum length of a quoted CSV cell, in bytes. A small `--max-memory` lowers the limit.
const LONGEST_CELL: u64 = 4 << 20;

#[derive(Args)]
#[command(next_help_heading = "Records (lines, by default)")]
pub struct RecordArgs {
    /// Records end in this byte: '\r', ';'
    ///
    /// Give a character, or one of \0, \t, \n, \r and \xHH. leaky ignores line breaks at the start
    /// and end of a record when it finds the record's key or fills in a command. With NUL as the
    /// delimiter, those line breaks are kept.
    #[arg(short = 'D', long, value_name = "BYTE", group = "framing", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| byte(text.as_bytes())), hide_short_help = true)]
    pub delimiter: Option<u8>,

    /// Records end in NUL
    #[arg(short = '0', long, group = "framing")]
    pub null: bool,

    /// Records are chunks of this size
    #[arg(long, value_name = "SIZE", value_parser = units::size, group = "framing", hide_short_help = true)]
    pub chunk: Option<u64>,

    /// Keep lines whole under a rate in bytes
    ///
    /// leaky writes each line at once, and then waits in proportion to its length: at 100B/s, a
    /// line of 50 bytes takes half a second. Dropping, -t, keys and a command imply this option.
    #[arg(long, group = "framing", hide_short_help = true)]
    pub lines: bool,

    /// Split columns at TEXT instead of blanks; \t is a tab
    ///
    /// {3} in a command is then the third column.
    #[arg(
        short = 'F',
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        hide_short_help = true
    )]
    pub field_separator: Option<OsString>,

    /// Records are CSV rows: {city} in a command is a cell
    ///
    /// The header is the first row that contains every column name that your markers and options
    /// use. leaky tries comma, semicolon, tab and | as the separator. The header, and any title
    /// rows before it, start no job and use no turn.
    #[arg(long, group = "framing", conflicts_with = "json")]
    pub csv: bool,

    /// Treat the first CSV row as a header, even if no column is named
    #[arg(long, requires = "csv", hide_short_help = true)]
    pub header: bool,

    /// Records are JSON: {.user.id} in a command is a value
    ///
    /// A string is unescaped, and any other value is passed as it is written. A job fails if its
    /// record lacks the value or is not JSON.
    #[arg(long)]
    pub json: bool,
}

/// Parses the value of `--delimiter`: a single byte, or an escape sequence for one.
fn byte(text: &[u8]) -> Result<u8, &'static str> {
    let byte = match text {
        &[byte] => Some(byte),
        br"\0" => Some(0),
        br"\t" => Some(b'\t'),
        br"\n" => Some(b'\n'),
        br"\r" => Some(b'\r'),
        br"\\" => Some(b'\\'),
        br"\r\n" => return Err("lines that end in CRLF need no option"),
        [b'\\', b'x', digits @ ..] => {
            str::from_utf8(digits).ok().and_then(|digits| u8::from_str_radix(digits, 16).ok())
        }
        _ => None,
    };
    byte.ok_or(r"it must be one byte, such as ';', '\r', '\0' or '\x1e'")
}

/// Returns the value of `-F`, with `\t` converted to a tab.
fn separator(args: &RecordArgs) -> Result<Option<&[u8]>> {
    match args.field_separator.as_deref().map(OsStr::as_bytes) {
        Some(b"") => {
            // The user probably typed `-F=` to split at equals signs. clap reads that as `-F` with
            // an empty value.
            Err(usage("--field-separator is empty; an equals sign is written `-F =`"))
        }
        Some(br"\t") => Ok(Some(b"\t")),
        separator => Ok(separator),
    }
}

/// Returns how a record is split into columns.
pub fn columns(args: &RecordArgs) -> Result<Columns> {
    Ok(match separator(args)? {
        _ if args.csv => Columns::Csv,
        Some(separator) => Columns::Separator(separator.into()),
        None => Columns::Blanks,
    })
}

/// Returns the options for reading CSV, or `None` without `--csv`. `fields` lists every field that
/// a marker or an option refers to, so that the header can be checked for them.
pub fn csv(
    args: &RecordArgs,
    fields: Vec<Field>,
    max_memory: u64,
    starts_jobs: bool,
) -> Result<Option<CsvOptions>> {
    let separator = match separator(args)? {
        Some(_) if !args.csv && !fields.iter().any(|field| matches!(field, Field::Column(_))) => {
            return Err(usage(
                "-F splits columns for --key-field 2 or a marker such as {2}, and none is used. \
                 Columns have names only with --csv",
            ));
        }
        _ if !args.csv => return Ok(None),
        None => None,
        Some(&[byte]) if !b"\"\r\n".contains(&byte) => Some(byte),
        Some(_) => {
            return Err(usage("--csv needs a separator of one character"));
        }
    };
    let longest_cell = LONGEST_CELL.min(max_memory / 4) as usize;
    Ok(Some(CsvOptions { separator, header: args.header, fields, longest_cell, starts_jobs }))
}

/// Returns how the input is split into records. `needs_records` is true if the rate counts records,
/// or if an option such as `--drop` works on records. If it is false and no option selects a
/// framing, the input is an unsplit stream of bytes.
pub fn framing(args: &RecordArgs, max_memory: u64, needs_records: bool) -> Result<Framing> {
    Ok(match (args.chunk, args.delimiter) {
        (Some(size), _) => {
            let fits = usize::try_from(size)
                .ok()
                .and_then(NonZeroUsize::new)
                .filter(|_| size <= max_memory);
            let too_large = || usage(format!("--chunk {size}B is more than --max-memory"));
            Framing::Chunks(fits.ok_or_else(too_large)?)
        }
        (_, Some(b'\n')) => Framing::Lines,
        (_, Some(delimiter)) => Framing::Delimited(delimiter),
        _ if args.null => Framing::Delimited(0),
        _ if args.csv => Framing::Rows,
        _ if args.lines || needs_records => Framing::Lines,
        _ => Framing::Stream,
    })
}
