//! Tells the user what a run is doing, and what became of its records.
//!
//! The reader and writer threads add their counts to a shared [`Tally`], and hand the records that
//! they drop to [`Losses`]. On the main thread, the [`Reporter`] turns both into messages.
//!
//! Every record that was read ends up in exactly one of four groups:
//!
//! - *sent*: written to stdout, or started as a job;
//! - *dropped*: discarded by a drop mode, because the bucket was full;
//! - *skipped*: in need of no job, such as a blank line or a record in the `--done` list;
//! - *unsent*: still waiting when the run ended.

mod drop_notices;
mod dropped_file;
mod drops_by_key;
mod losses;
mod progress;
mod reporter;
mod stats;
mod stderr_writer;
mod subject;
mod tally;
mod traffic;
mod waits;

pub use self::losses::Losses;
pub use self::progress::{Progress, Total};
pub use self::reporter::Reporter;
pub use self::stats::StatsFormat;
pub use self::stderr_writer::StderrWriter;
pub use self::subject::{Subject, spell_rate};
pub use self::tally::Tally;
pub use self::traffic::Direction;
pub use self::waits::{WaitCause, WaitNotices};
