//! Finds the executable file for a command, and builds the errors for a program that cannot run.

use std::env;
use std::ffi::{CString, OsStr};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;

use crate::exit::Exit;
use crate::quote::quoted_name;
use crate::sys;

/// The advice for a whole command that was given as one quoted argument, such as `'echo hi'`.
pub const QUOTES_HINT: &str =
    "the quotes make it one word, and no shell splits it; write the command without them";

/// Returns the path of the program `name`. As in a shell, a name without a `/` is searched for in
/// `PATH`. An error carries exit status 126 or 127.
pub fn find_program(name: &OsStr) -> Result<CString> {
    let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        env::split_paths(&path)
            .map(|directory| directory.join(name))
            .filter(|path| path.is_file())
            .collect()
    };
    let cannot_run = format!("cannot run {}", quoted_name(name));
    if let Some(program) = candidates.iter().find(|path| path.is_file() && sys::can_execute(path)) {
        Ok(CString::new(program.clone().into_os_string().into_vec())?)
    } else if candidates.iter().any(|path| path.exists()) {
        Err(Exit::CannotRun.because(format!("{cannot_run}: it is not an executable file")))
    } else if name.as_bytes().contains(&b' ') {
        Err(Exit::NotFound.because(format!("{cannot_run}: command not found; {QUOTES_HINT}")))
    } else {
        Err(Exit::NotFound.because(format!("{cannot_run}: command not found")))
    }
}

/// Builds the error for a program that exists but could not be started, such as a script without a
/// `#!` line. The result has a hint for the user and an exit status.
pub fn cannot_start(name: &OsStr, error: io::Error) -> anyhow::Error {
    let (exit, hint) = match error.kind() {
        _ if sys::is_shortage(&error) => (Exit::Failure, ""),
        ErrorKind::NotFound => {
            (Exit::NotFound, "; if it is a script, check its #! line, and for CRLF")
        }
        _ => (Exit::CannotRun, "; a script needs a #! line"),
    };
    exit.because(format!("cannot run {}: {error}{hint}", quoted_name(name)))
}
