//! Usage errors, which end leaky with exit status 2.

use std::ffi::OsString;
use std::fmt::Display;

use crate::exit::Exit;
use crate::quote::{escaped, without_password};

/// Returns a usage error with the given `message`.
pub fn usage(message: impl Display) -> anyhow::Error {
    Exit::Usage.because(message)
}

/// Makes an error `message` safe to print: escapes its control characters, and masks any password
/// that occurs in the command-line arguments `words`. Usage errors need this because they quote the
/// user's arguments.
pub fn safe_to_show(mut message: String, words: &[OsString]) -> String {
    for word in words {
        message = without_password(message, word);
    }
    let lines: Vec<_> = message.lines().map(|line| escaped(line.as_bytes())).collect();
    lines.join("\n")
}
