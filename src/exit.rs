//! How the process ends.

use std::{fmt, io, process};

use crate::sys::{self, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failure,
    Usage,
    /// The bucket overflowed under `--overflow fail`, or a turn was beyond `--timeout`.
    OverLimit,
    /// The next turn was further away than `--max-wait`. This is a planned stop, so `--quiet`
    /// hides its messages.
    WaitTooLong,
    JobsFailed,
    CannotRun,
    NotFound,
    /// The reader of stdout has gone.
    BrokenPipe,
    By(Signal),
}

impl Exit {
    /// An error that ends the process this way.
    pub fn because(self, message: impl fmt::Display) -> anyhow::Error {
        Fatal { exit: self, message: message.to_string() }.into()
    }

    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Fatal>().map_or(Self::Failure, |fatal| fatal.exit)
    }

    /// Like `cat`, leaky ends without a word when its reader leaves, unless SIGPIPE is ignored.
    pub fn is_quiet(self) -> bool {
        self == Self::BrokenPipe && !sys::sigpipe_was_ignored()
    }

    pub fn end(self) -> ! {
        process::exit(match self {
            Self::Success => 0,
            Self::BrokenPipe if self.is_quiet() => sys::end_by(Signal::PIPE),
            Self::Failure | Self::BrokenPipe => 1,
            Self::Usage => 2,
            Self::OverLimit | Self::WaitTooLong => 3,
            Self::JobsFailed => 123,
            Self::CannotRun => 126,
            Self::NotFound => 127,
            Self::By(signal) => sys::end_by(signal),
        })
    }
}

/// A failed write to stdout.
pub fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        // A socket gives the second if its reader left something unread.
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
            Exit::BrokenPipe.because("cannot write to stdout: its reader has gone (broken pipe)")
        }
        _ => anyhow::Error::new(error).context("cannot write to stdout"),
    }
}

/// Whether `error` only says that a thread was told to stop.
pub fn is_interruption(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::Interrupted)
}

#[derive(Debug)]
struct Fatal {
    exit: Exit,
    message: String,
}

impl fmt::Display for Fatal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Fatal {}
