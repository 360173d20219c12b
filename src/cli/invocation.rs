//! The result of parsing the command line.

use crate::named::Location;
use crate::run::{Control, Settings, WaitSettings};

/// What the user has asked leaky to do.
pub enum Invocation {
    /// Pace records to stdout or to jobs: `leaky RATE`.
    Throttle(Box<Settings>),
    /// Take one turn from a named bucket: `leaky wait`.
    Wait(WaitSettings),
    /// Show or change the state of a named bucket: `leaky ctl`.
    Control(Location, Control),
    /// Print this text to stdout and exit: the help, the version, or a file of `--generate`.
    Print(String),
}
