//! Usage errors, which end leaky with exit status 2.

use std::ffi::OsString;
use std::fmt::Display;

use crate::exit::Exit;
use crate::quote::{escaped, without_password};

/// Returns a usage error with the given `message`.
pub fn usage(message: impl Display) -> anyhow::Error {
    Exit::Usage.because(message)
}

/// Returns `message` with its control characters escaped, and with any password from the command
/// line `words` masked. Usage errors quote the arguments, which may contain either.
pub fn safe_to_show(mut message: String, words: &[OsString]) -> String {
    for word in words {
        message = without_password(message, word);
    }
    let lines: Vec<_> = message.lines().map(|line| escaped(line.as_bytes())).collect();
    lines.join("\n")
}
