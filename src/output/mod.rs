//! Writes records to stdout, when the run has no command.
//!
//! A *stamp* is a column that `-t` puts before a record, and a *mark* is the line that `--mark`
//! puts where records were dropped. A *page* is the text of one write. *Holding* means not writing
//! while the consumer, the process that reads stdout, is behind.

mod hold;
mod mark;
mod page;
mod stamp;
mod stream;

pub use self::hold::HoldFor;
pub use self::mark::Mark;
pub use self::page::{Page, STAMPED_TURN};
pub use self::stamp::{Stamp, Stamper};
pub use self::stream::{Stream, StreamSettings};
