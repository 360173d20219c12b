//! Assembles and runs each of the three commands: `leaky RATE`, `leaky wait` and `leaky ctl`.
//!
//! For `leaky RATE`, `throttle.rs` builds the shared parts, `start.rs` starts the reader and writer
//! threads, and the main thread then becomes the *supervisor*, which handles signals and ends the
//! run in order.

mod dry_run;
mod files;
mod named;
mod settings;
mod start;
mod supervisor;
mod throttle;

pub use self::named::{Control, WaitSettings, control, wait};
pub use self::settings::{Destination, ReportSettings, Settings};
pub use self::throttle::throttle;
