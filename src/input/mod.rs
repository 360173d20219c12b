//! From files to segments: where a record ends, and what its key, its fields and its costs are.

mod classifier;
mod costs;
pub mod csv;
mod decoder;
mod field;
mod fingerprint;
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
mod stamps;

pub use self::costs::{CostReader, Measure, QuotaRule};
pub use self::field::{Columns, Field, FieldReader, NoValue};
pub use self::fingerprint::{Fingerprint, Key};
pub use self::framing::Framing;
pub use self::key::KeyRule;
pub use self::parser::{InputSettings, Parser};
pub use self::pattern::{KeyPattern, Matcher};
pub use self::replay::{Replay, ReplaySettings};
pub use self::segment::{Details, Gap, History, LaneId, Member, Record, Role, Segment};
pub use self::size::{Allowance, Size};
pub use self::source::{Content, Source};
