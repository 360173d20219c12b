//! Writes messages to stderr, and coordinates the text that shares a terminal with the progress
//! line.
//!
//! There are two kinds of message. A *notice* is information, and `--quiet` hides it. An *error*
//! is always shown.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use crate::exit::{Exit, output_error};
use crate::screen::Screen;
use crate::sys;

/// Whether stderr is in the middle of a line, because leaky's last write to it had no final
/// newline. That happens when leaky passes on a job's progress meter, or a job's unfinished last
/// line.
static STDERR_IS_MID_LINE: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Default)]
pub struct Console {
    quiet: bool,
    /// The terminal, if `--progress` draws on it.
    screen: Option<Arc<Mutex<Screen>>>,
}

impl Console {
    pub fn new(quiet: bool, screen: Option<Screen>) -> Self {
        Self { quiet, screen: screen.map(|screen| Arc::new(Mutex::new(screen))) }
    }

    pub fn has_progress(&self) -> bool {
        self.screen.is_some()
    }

    /// Returns the console on which to call [`Self::share`] around each write to stdout. That
    /// console moves the progress line out of the way only if stdout is a terminal, because other
    /// writes cannot disturb the line.
    pub fn beside_stdout(&self) -> Self {
        if self.has_progress() && sys::stdout().is_terminal() {
            self.clone()
        } else {
            Self::default()
        }
    }

    /// Prints `message` on a line of its own, unless `--quiet` was given.
    pub fn notice(&self, message: &str) {
        if !self.quiet {
            self.error(message);
        }
    }

    /// Prints `message` on a line of its own, even if `--quiet` was given.
    pub fn error(&self, message: &str) {
        let line_break = if STDERR_IS_MID_LINE.load(Ordering::Relaxed) { "\n" } else { "" };
        self.write(format!("{line_break}leaky: {message}\n").as_bytes());
    }

    /// Prints `error` with all its causes, unless it is a broken pipe that ends leaky silently.
    pub fn failure(&self, error: &anyhow::Error) {
        if !Exit::of(error).is_quiet() {
            self.error(&format!("{error:#}"));
        }
    }

    /// Writes `text` to stderr unchanged.
    pub fn write(&self, text: &[u8]) {
        let Some(last_byte) = text.last() else { return };
        STDERR_IS_MID_LINE.store(*last_byte != b'\n', Ordering::Relaxed);
        // A failure to write to stderr is ignored, because there is nowhere else to report it.
        let _ = self.share(Some(last_byte), || sys::write_all(sys::stderr(), text));
    }

    /// Calls `write`, which puts text on the terminal, and keeps the progress line out of its way.
    /// `last_byte` is the last byte of that text, or `None` if the text is empty.
    pub fn share<T>(&self, last_byte: Option<&u8>, write: impl FnOnce() -> T) -> T {
        match last_byte.zip(self.screen()) {
            Some((&last_byte, mut screen)) => screen.make_way(last_byte, write),
            None => write(),
        }
    }

    /// Shows `line` as the progress line. An empty `line` removes the progress line.
    pub fn draw(&self, line: String) {
        if let Some(mut screen) = self.screen() {
            screen.draw(line);
        }
    }

    fn screen(&self) -> Option<MutexGuard<'_, Screen>> {
        self.screen.as_ref().and_then(|screen| screen.lock().ok())
    }
}

/// Writes `text` to stdout, for the commands that only print something, such as `--help`.
pub fn print(text: &str) -> anyhow::Result<()> {
    sys::write_all(sys::stdout(), text.as_bytes()).map_err(output_error)
}
