//! Draws the `--progress` line on the terminal, and keeps it apart from other text there.
//!
//! Normally the line is drawn at the cursor. It is erased before leaky writes anything else to the
//! terminal, and is drawn again afterwards.
//!
//! That is not enough if stdout is a pipe, because a later program in the pipeline may write to the
//! terminal at any moment. The line is then drawn on the terminal's bottom row, and a *scrolling
//! region* confines all other text to the rows above. If that program takes over the terminal, as a
//! pager does, it needs every row, and the line is not drawn.

use std::io::IsTerminal;
use std::{env, mem};

use rustix::process::getpgrp;
use rustix::termios::{LocalModes, tcgetattr, tcgetpgrp, tcgetwinsize};

use crate::sys::{self, Kind};

/// The number of columns left free for the `^C^C` that the terminal echoes at Ctrl-C. If the echo
/// wrapped to the next row, the progress line could no longer be erased.
const MARGIN: usize = 5;

// The terminal's escape sequences, as defined for the VT100.
const SAVE_CURSOR: &str = "\x1b7";
const RESTORE_CURSOR: &str = "\x1b8";
const ERASE_ROW: &str = "\x1b[2K";
const ERASE_REST_OF_ROW: &str = "\x1b[K";
const ERASE_REST_OF_SCREEN: &str = "\x1b[J";
const END_SCROLLING_REGION: &str = "\x1b[r";
/// Moves the cursor down a row and back up. If the cursor is on the bottom row, this scrolls the
/// screen, which leaves that row empty.
const FREE_ROW_BELOW: &str = "\x1bD\x1b[A";

pub struct Screen {
    /// The text of the progress line. It is ASCII, so each byte takes one column.
    line: String,
    shown: Shown,
    stdout_is_pipe: bool,
    /// Whether other text has left the cursor in the middle of a row. Drawing the progress line at
    /// the cursor would then overwrite that text.
    is_mid_line: bool,
}

/// Where the progress line is currently visible.
#[derive(Clone, Copy, PartialEq)]
enum Shown {
    Nowhere,
    AtCursor,
    /// On the terminal's bottom row, which is excluded from scrolling. The value is that row's
    /// number, counted from 1.
    OnRow(u16),
}

impl Screen {
    /// Creates a screen that draws on stderr. Returns `None` unless stderr is a terminal that
    /// understands escape sequences.
    pub fn of_stderr() -> Option<Self> {
        let is_capable = env::var_os("TERM").is_some_and(|name| name != "dumb");
        (is_capable && sys::stderr().is_terminal()).then(|| Self {
            line: String::new(),
            shown: Shown::Nowhere,
            stdout_is_pipe: matches!(Kind::of(sys::stdout()), Kind::Pipe { .. }),
            is_mid_line: false,
        })
    }

    /// Replaces the progress line with `line`. An empty `line` removes it from the terminal.
    pub fn draw(&mut self, line: String) {
        self.line = line;
        self.show();
    }

    /// Keeps the progress line out of the way while `write` puts text on the terminal. `last_byte`
    /// is the last byte of that text.
    pub fn make_way<T>(&mut self, last_byte: u8, write: impl FnOnce() -> T) -> T {
        if self.shown == Shown::AtCursor {
            self.erase();
        }
        let result = write();
        self.is_mid_line = last_byte != b'\n';
        self.show();
        result
    }

    fn show(&mut self) {
        if tcgetpgrp(sys::stderr()).is_ok_and(|foreground| foreground != getpgrp()) {
            // leaky is in the background, so the cursor's row now holds the shell's prompt, which
            // must not be drawn over or erased.
            if self.shown == Shown::AtCursor {
                self.shown = Shown::Nowhere;
            }
            return self.erase();
        }
        if self.line.is_empty() || (self.stdout_is_pipe && is_terminal_taken_over()) {
            return self.erase();
        }
        // A terminal that does not know its size reports zeros.
        let (rows, columns) =
            tcgetwinsize(sys::stderr()).map_or((0, 0), |it| (it.ws_row, it.ws_col));
        let width = if columns == 0 { 80 } else { usize::from(columns) };
        let length = self.line.len().min(width.saturating_sub(MARGIN));
        let text = format!("{}{ERASE_REST_OF_ROW}", &self.line[..length]);
        if self.stdout_is_pipe && rows > 2 {
            self.reserve_bottom_row(rows);
            put(&format!("{SAVE_CURSOR}\x1b[{rows};1H{text}{RESTORE_CURSOR}"));
        } else if !self.is_mid_line {
            put(&format!("\r{text}"));
            self.shown = Shown::AtCursor;
        }
    }

    /// Reserves the bottom row for the progress line, by making only the rows above it scroll.
    /// `rows` is the height of the terminal. Does nothing if that row is reserved already.
    fn reserve_bottom_row(&mut self, rows: u16) {
        if self.shown != Shown::OnRow(rows) {
            self.erase();
            let set_region = format!("\x1b[1;{}r", rows - 1);
            put(&format!("{FREE_ROW_BELOW}{SAVE_CURSOR}{set_region}{RESTORE_CURSOR}"));
            self.shown = Shown::OnRow(rows);
        }
    }

    fn erase(&mut self) {
        match mem::replace(&mut self.shown, Shown::Nowhere) {
            Shown::Nowhere => {}
            Shown::AtCursor => put(&format!("\r{ERASE_ROW}")),
            Shown::OnRow(_) => put(&format!(
                "{SAVE_CURSOR}{END_SCROLLING_REGION}{RESTORE_CURSOR}{ERASE_REST_OF_SCREEN}"
            )),
        }
    }
}

/// Returns whether some program reads the terminal key by key instead of line by line, as pagers and
/// other full-screen programs do.
fn is_terminal_taken_over() -> bool {
    tcgetattr(sys::stderr()).is_ok_and(|modes| !modes.local_modes.contains(LocalModes::ICANON))
}

fn put(text: &str) {
    // The write fails only if the terminal has gone, and then the error cannot be shown either.
    let _ = sys::write_all(sys::stderr(), text.as_bytes());
}
