//! Usage errors, which end leaky with exit status 2.

use std::ffi::OsString;
use std::fmt::Display;

use crate::exit::Exit;
use crate::quote::{escaped, without_password};

/// Returns a usage error with the given `message`.
pub fn usage(message: impl Display) -> anyhow::Error {
    Exit::Usage.because(message)
}

/// `message` with no control character, and no password that `words` have.
pub fn safe_to_show(mut message: String, words: &[OsString]) -> String {
    for word in words {
        message = without_password(message, word);
    }
    let lines: Vec<_> = message.lines().map(|line| escaped(line.as_bytes())).collect();
    lines.join("\n")
}
