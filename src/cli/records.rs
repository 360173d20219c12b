//! The options that say what a record is.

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

/// How far to look for the quote that closes a CSV cell, if --max-memory leaves room for that.
const LONGEST_CELL: u64 = 4 << 20;

#[derive(Args)]
#[command(next_help_heading = "Records")]
pub struct RecordArgs {
    /// Records end in this byte: '\r', ';'
    ///
    /// A character, or one of \0, \t, \n, \r and \xHH. Unless it is NUL, line breaks round a record are
    /// no part of its key or its argument.
    #[arg(short = 'D', long, value_name = "BYTE", group = "framing", allow_hyphen_values = true)]
    #[arg(value_parser = OsStringValueParser::new().try_map(|text| byte(text.as_bytes())), hide_short_help = true)]
    pub delimiter: Option<u8>,

    /// Records end in NUL
    #[arg(short = '0', long, group = "framing")]
    pub null: bool,

    /// Records are chunks of this size
    #[arg(long, value_name = "SIZE", value_parser = units::size, group = "framing", hide_short_help = true)]
    pub chunk: Option<u64>,

    /// Keep lines whole under a byte rate
    ///
    /// Each line costs its length, and leaves once the one before it has been paid for. Dropping,
    /// timestamps, keys and a command imply this.
    #[arg(long, group = "framing", hide_short_help = true)]
    pub lines: bool,

    /// Split columns on this, not on blanks; \t is a tab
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
    /// The header is the first row that has all the names in use, and the separator is the one of
    /// , ; tab | that makes it so. Titles and the header start no job and take no turn.
    #[arg(long, group = "framing", conflicts_with = "json")]
    pub csv: bool,

    /// The first CSV row is a header, although no name is used
    #[arg(long, requires = "csv", hide_short_help = true)]
    pub header: bool,

    /// Records are JSON: {.user.id} in a command is a value
    ///
    /// A string comes unescaped, and any other value as it is written. A record that lacks the
    /// value, or is not JSON, is a failed job.
    #[arg(long)]
    pub json: bool,
}

/// One byte, as itself or as an escape.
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

fn separator(args: &RecordArgs) -> Result<Option<&[u8]>> {
    match args.field_separator.as_deref().map(OsStr::as_bytes) {
        Some(b"") => {
            // clap takes the = of `-F=` for the one between an option and its value.
            Err(usage("--field-separator is empty; an equals sign is written `-F =`"))
        }
        Some(br"\t") => Ok(Some(b"\t")),
        separator => Ok(separator),
    }
}

pub fn columns(args: &RecordArgs) -> Result<Columns> {
    Ok(match separator(args)? {
        _ if args.csv => Columns::Csv,
        Some(separator) => Columns::Separator(separator.into()),
        None => Columns::Blanks,
    })
}

/// `None` without `--csv`. `fields` are all those that the run uses.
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
