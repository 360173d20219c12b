//! The ways in which the process can end, and errors that carry their own exit status.

use std::{fmt, io, process};

use crate::sys::{self, Signal};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Success,
    Failure,
    Usage,
    /// The bucket overflowed under `--overflow fail`, or `leaky wait` found no turn within its
    /// `--timeout`.
    OverLimit,
    /// The next turn was further away than `--max-wait`. This is a planned stop, so `--quiet`
    /// hides its messages.
    WaitTooLong,
    JobsFailed,
    /// The program that the jobs should run exists, but cannot be executed.
    CannotRun,
    /// The program that the jobs should run does not exist.
    NotFound,
    /// The program that read stdout has closed its end of the pipe.
    BrokenPipe,
    /// A signal stopped the run. The process ends by raising the same signal again.
    By(Signal),
}

impl Exit {
    /// Creates an error with the text `message` that makes the process end with this status.
    pub fn because(self, message: impl fmt::Display) -> anyhow::Error {
        Fatal { exit: self, message: message.to_string() }.into()
    }

    /// Returns the status that [`Self::because`] attached to `error`, or else `Failure`.
    pub fn of(error: &anyhow::Error) -> Self {
        error.downcast_ref::<Fatal>().map_or(Self::Failure, |fatal| fatal.exit)
    }

    /// Whether the process ends without a message. Like `cat`, leaky does so at a broken pipe,
    /// unless it was started with SIGPIPE ignored.
    pub fn is_quiet(self) -> bool {
        self == Self::BrokenPipe && !sys::sigpipe_was_ignored()
    }

    /// Ends the process with the exit status or the signal that `self` stands for.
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

/// Converts the error of a failed write to stdout into the error that ends the run.
pub fn output_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        // If stdout is a socket whose peer closed it with data still unread, the error is
        // `ConnectionReset` instead of `BrokenPipe`.
        io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset => {
            Exit::BrokenPipe.because("cannot write to stdout: its reader has gone (broken pipe)")
        }
        _ => anyhow::Error::new(error).context("cannot write to stdout"),
    }
}

/// Whether `error` is from a system call that the main thread interrupted in order to stop the run.
/// Such an error is expected, and is not reported.
pub fn is_interruption(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<io::Error>()
        .is_some_and(|error| error.kind() == io::ErrorKind::Interrupted)
}

/// An error message, together with the way in which it ends the process.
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
