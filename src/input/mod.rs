//! Turns input files into *segments*: runs of consecutive records that the bucket can treat alike.
//!
//! The [`Parser`] takes each read through three stages:
//!
//! 1. `source` reads the files in order, with `decoder` converting UTF-16 and CR line endings.
//! 2. `splitter` finds the complete records: lines, chunks, CSV rows or multi-line records.
//! 3. `classifier` finds each record's key and quota costs, and groups records into segments.
//!
//! The *framing* is the rule for where a record ends. A *field* is a part of a record, such as a
//! column or a JSON value.

mod classifier;
mod costs;
pub mod csv;
mod cut;
mod decoder;
mod field;
mod field_reader;
mod fingerprint;
mod format_check;
mod framing;
mod json;
mod key;
mod multiline;
mod parser;
mod pattern;
mod replay;
mod segment;
mod size;
mod source;
mod splitter;
mod timestamps;

pub use self::costs::{CostReader, Measure, QuotaRule};
pub use self::field::{Columns, Field};
pub use self::field_reader::{FieldReader, NoValue};
pub use self::fingerprint::{Fingerprint, Key};
pub use self::format_check::Content;
pub use self::framing::Framing;
pub use self::key::KeyRule;
pub use self::parser::{InputSettings, Parser};
pub use self::pattern::{KeyPattern, Matcher};
pub use self::replay::{Replay, ReplaySettings, TimesRead};
pub use self::segment::{Attachment, Details, Gap, LaneId, Role, Segment};
pub use self::size::{Allowance, Size};
pub use self::source::Source;
pub use self::timestamps::{TimeFormat, TimestampSettings};
