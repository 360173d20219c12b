//! The command line of a job.

use std::env;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::PathBuf;

use anyhow::Result;
use memchr::memmem;

use crate::console::quoted_name;
use crate::exit::Exit;
use crate::sys;

#[derive(Debug)]
pub struct Command {
    name: OsString,
    program: CString,
    /// Each argument, as the pieces between which the record goes.
    arguments: Vec<Vec<Vec<u8>>>,
}

impl Command {
    /// Looks `name` up now, so that a mistake shows before any input is read.
    pub fn new(name: &OsStr, arguments: &[OsString], marker: &[u8]) -> Result<Self> {
        let mut arguments: Vec<_> =
            arguments.iter().map(|argument| split(argument.as_bytes(), marker)).collect();
        if arguments.iter().all(|pieces| pieces.len() == 1) {
            arguments.push(split(marker, marker));
        }
        arguments.insert(0, vec![name.as_bytes().to_vec()]);
        let program = CString::new(find(name)?.into_os_string().into_vec())?;
        Ok(Self { name: name.into(), program, arguments })
    }

    pub fn program(&self) -> &CStr {
        &self.program
    }

    /// `None` if `record` has a NUL.
    pub fn arguments_for(&self, record: &[u8]) -> Option<Vec<CString>> {
        self.arguments.iter().map(|pieces| CString::new(pieces.join(record)).ok()).collect()
    }

    pub fn cannot_start(&self, error: io::Error) -> anyhow::Error {
        let (exit, hint) = match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::OutOfMemory => (Exit::Failure, "; try a lower -j"),
            ErrorKind::NotFound => {
                (Exit::NotFound, "; if it is a script, check its #! line, and for CRLF")
            }
            _ => (Exit::CannotRun, "; a script needs a #! line"),
        };
        exit.because(format!("cannot run {}: {error}{hint}", quoted_name(&self.name)))
    }
}

fn split(argument: &[u8], marker: &[u8]) -> Vec<Vec<u8>> {
    let mut start = 0;
    let ends = memmem::find_iter(argument, marker).chain([argument.len()]);
    ends.map(|end| argument[std::mem::replace(&mut start, end + marker.len())..end].to_vec())
        .collect()
}

fn find(name: &OsStr) -> Result<PathBuf> {
    let candidates: Vec<PathBuf> = if name.as_bytes().contains(&b'/') {
        vec![name.into()]
    } else {
        let path = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
        env::split_paths(&path)
            .map(|directory| directory.join(name))
            .filter(|path| path.is_file())
            .collect()
    };
    if let Some(program) = candidates.iter().find(|path| path.is_file() && sys::can_execute(path)) {
        Ok(program.clone())
    } else if candidates.iter().any(|path| path.exists()) {
        Err(Exit::CannotRun
            .because(format!("cannot run {}: it is not an executable file", quoted_name(name))))
    } else {
        Err(Exit::NotFound.because(format!("cannot run {}: command not found", quoted_name(name))))
    }
}
