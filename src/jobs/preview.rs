//! `--dry-run` with a command: prints each job as a line of shell code instead of running it.

use std::fs::File;
use std::io::ErrorKind;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::command::Command;
use super::job::Job;
use super::list::JobList;
use super::resume::Listed;
use super::settings::{JobSettings, LEAST_MEMORY, MEMORY_SHARES};
use crate::console::Console;
use crate::input::{Framing, Segment};
use crate::quote::{printf_command, quoted_name, shell_command};

/// Formats jobs as lines that a POSIX shell would run with the same arguments and input.
pub struct ShellLines {
    command: Arc<Command>,
    /// Whether `--stdin` is given. Each line then pipes the record into the command.
    stdin: bool,
}

impl ShellLines {
    /// Prepares a dry run. Returns the formatter, and the [`JobList`] that turns records into jobs.
    /// The `--done` file is read, but never created or changed. `memory` is a limit in bytes.
    pub fn open(
        settings: &JobSettings,
        framing: Framing,
        memory: u64,
        console: Console,
    ) -> Result<(Self, JobList)> {
        let mut listed = Listed::default();
        if let Some(path) = &settings.done {
            let cannot_use = || format!("cannot use --done file {}", quoted_name(path));
            let is_file = match path.metadata() {
                Err(error) if error.kind() == ErrorKind::NotFound => false,
                metadata => metadata.with_context(cannot_use)?.is_file(),
            };
            if is_file {
                let file = File::open(path).with_context(cannot_use)?;
                listed = Listed::read(&file, framing, memory).with_context(cannot_use)?;
            }
        }
        let list =
            JobList::new(settings, listed, memory.max(LEAST_MEMORY) / MEMORY_SHARES, None, console);
        Ok((Self { command: settings.command.clone(), stdin: settings.stdin }, list))
    }

    /// Returns a segment that holds the shell line for the job of `record`. If the job would fail
    /// before starting, returns a message that gives the reason.
    pub fn line_for(&self, record: Segment) -> Result<Segment, String> {
        let job = Job::from_segment(record);
        let filled = self.command.fill(&job);
        let arguments =
            filled.map_err(|cause| format!("job would fail ({cause}): {}", job.name()))?.arguments;
        let words = arguments.strip_suffix(&[0]).unwrap_or_default().split(|&byte| byte == 0);
        let mut line = shell_command(words);
        if self.stdin {
            line = format!("{} | {line}", printf_command(&job.input()));
        }
        Ok(Segment::new((line + "\n").into(), 1, Framing::Lines, job.segment().arrived))
    }
}
