//! The command that jobs run. It is parsed and checked once, and then filled in for each job.
//!
//! - A *word* is one argument of the command as the user typed it. Parsed, it is an `Argument`.
//! - A *marker* is a placeholder in a word, such as `{}` or `{city:url}`, that is replaced by a
//!   value from the record (`template.rs`).
//! - A *check* looks at the command alone, and rejects it as bad usage before any job starts
//!   (`checks.rs`, `batch_checks.rs`, `script_checks.rs`).
//! - A *guard* looks at a filled-in argument, and fails that one job if the record would act as
//!   something other than data (`guards.rs`, `local_files.rs`).
//!
//! To choose the checks and guards, `wrappers.rs`, `shell.rs`, `script.rs`, `interpreters.rs` and
//! `curl.rs` recognise well-known programs and their options.

mod argument;
mod batch_checks;
mod checks;
mod curl;
mod guards;
mod headers_marker;
mod interpreters;
mod local_files;
mod program;
mod script;
mod script_checks;
mod shell;
mod tag;
mod template;
mod wrappers;

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, IsTerminal};
use std::iter;
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;

use self::argument::{Argument, too_long};
pub use self::curl::why_curl_hides_refusals;
pub use self::program::find_program;
use self::tag::Tag;
use self::template::Marker;
pub use self::template::{FieldSyntax, Syntax};
use crate::exit::Exit;
use crate::input::Field;
use crate::jobs::job::{Job, Record};
use crate::sys;

/// The bytes that the system counts for each argument in addition to its text: a terminating NUL
/// and a pointer in `argv`.
const PER_ARGUMENT: usize = 1 + size_of::<usize>();

/// The options of leaky that affect how a command is parsed and checked.
#[derive(Clone, Copy)]
pub struct CommandOptions<'a> {
    pub syntax: Syntax<'a>,
    /// Whether the record is appended as the last argument of a command that has no marker.
    pub appends_record: bool,
    /// `--trusted`: turns off the guards, and the checks on shell scripts.
    pub trusted: bool,
    /// The largest number of records that one job gets: the value of `--batch`, or 1.
    pub batch: usize,
    /// The name of an option in use that must know whether a job failed, such as `--done`. If there
    /// is such an option, leaky rejects a curl command without `-f`.
    pub relies_on_exit_status: Option<&'static str>,
    /// Whether `--adapt` is given, which `{:headers}` needs.
    pub adapts: bool,
    pub is_dry_run: bool,
    /// `None` without `--tag`, and `Some(None)` for `--tag` without a template.
    pub tag: Option<Option<&'a OsStr>>,
}

/// A parsed and checked command, from which the command line of each job is built.
#[derive(Debug)]
pub struct Command {
    /// The program's name as the user typed it, for messages.
    name: OsString,
    /// The path of the program. It is `None` if the program's name contains a marker, which needs
    /// `--trusted`; the program is then looked up for each job.
    program: Option<CString>,
    arguments: Vec<Argument>,
    tag: Option<Tag>,
    /// The file descriptor on which each try inherits its `{:headers}` file. For descriptor 10, the
    /// marker becomes `/dev/fd/10`. This is `None` if the command has no such marker, and in a dry
    /// run.
    headers_descriptor: Option<RawFd>,
}

/// An amount of space on a command line, in bytes. There are two figures because the system limits
/// both the total size of all arguments and the length of each single argument.
#[derive(Clone, Copy, Default)]
pub struct ArgumentSpace {
    /// The size of all arguments together.
    pub all: usize,
    /// The size of the comma-separated lists that `--batch` builds for `{:url}` and `{:json}`. Each
    /// list is part of one argument, so the limit on a single argument applies.
    pub lists: usize,
}

/// The command of one job, with its markers replaced by values.
pub struct CommandLine<'a> {
    pub program: Cow<'a, CStr>,
    /// All arguments, each terminated by a NUL byte. The first argument is the program's name.
    pub arguments: Vec<u8>,
    /// The text of `--tag` to put before each line of the job's stdout.
    pub stdout_tag: Option<Arc<[u8]>>,
    /// The text of `--tag` for the job's stderr. It can differ from `stdout_tag`, because control
    /// characters are escaped only for a stream that is a terminal.
    pub stderr_tag: Option<Arc<[u8]>>,
}

impl Command {
    /// Parses and checks the command `words`, which must not be empty. The program is looked up
    /// here, so that a misspelled name is reported before any input is read.
    pub fn new(words: &[OsString], options: CommandOptions) -> Result<Self> {
        let writes_headers = headers_marker::is_in(words);
        if writes_headers && !options.adapts {
            return Err(Exit::Usage.because("{:headers} needs --adapt, which reads the headers"));
        }
        let headers_descriptor =
            (writes_headers && !options.is_dry_run).then(headers_marker::unused_descriptor);
        let parse = |word: &OsString| {
            Argument::new(options.syntax.parse(&headers_marker::replace(word, headers_descriptor)))
        };
        let mut words = words.to_vec();
        if !words.iter().any(|word| parse(word).has_marker()) {
            checks::reject_field_lookalike(&words, options.syntax)?;
            if options.appends_record {
                words.push(OsStr::from_bytes(options.syntax.record_marker()).into());
            }
        }
        let mut arguments: Vec<_> = words.iter().map(parse).collect();
        check(&words, &arguments, options)?;
        if !options.trusted {
            set_guards(&words, &mut arguments);
        }
        let name = words[0].clone();
        let program = (!arguments[0].has_marker()).then(|| find_program(&name)).transpose()?;
        let tag = options.tag.map(|template| Tag::parse(template, options.syntax)).transpose()?;
        Ok(Self { name, program, arguments, tag, headers_descriptor })
    }

    /// Returns the file descriptor on which each try must inherit its `{:headers}` file, if it
    /// needs one.
    pub fn headers_descriptor(&self) -> Option<RawFd> {
        self.headers_descriptor
    }

    /// Returns the fields that the command and `--tag` use, such as the column of `{2}`.
    pub fn fields(&self) -> impl Iterator<Item = Field> {
        self.markers().filter_map(Marker::field)
    }

    pub fn has_tag(&self) -> bool {
        self.tag.is_some()
    }

    /// Returns whether the command or the tag contains `{#}`. If so, two equal records are
    /// different jobs, and `--done` has to tell them apart.
    pub fn uses_number(&self) -> bool {
        self.markers().any(Marker::is_number)
    }

    /// Returns whether a marker would pass `record` to the job with whitespace at its start or end.
    /// Such whitespace is usually a mistake in the input, so the caller prints a notice.
    pub fn keeps_blank(&self, record: Record) -> bool {
        let has_blank = |text: &[u8]| text.trim_ascii().len() < text.len();
        record.framing.is_text()
            && has_blank(record.text)
            && self.markers().any(|marker| marker.value(record).is_ok_and(|it| has_blank(&it)))
    }

    fn markers(&self) -> impl Iterator<Item = &Marker> {
        let in_tag = self.tag.iter().flat_map(Tag::markers);
        self.arguments.iter().flat_map(Argument::markers).chain(in_tag)
    }

    /// Returns the command line for `job`. An error is the reason why this job cannot run; other
    /// jobs are not affected.
    pub fn fill(&self, job: &Job) -> Result<CommandLine<'_>, String> {
        if let Some(fault) = job.segment().fault() {
            return Err(fault.into());
        }
        let mut arguments = Vec::new();
        for argument in &self.arguments {
            if argument.is_repeated() {
                for record in job.records() {
                    argument.fill(iter::once(record), &mut arguments)?;
                }
            } else {
                argument.fill(job.records(), &mut arguments)?;
            }
        }
        let program = match &self.program {
            Some(program) => program.into(),
            None => {
                let name = arguments.split(|&byte| byte == 0).next().unwrap_or_default();
                find_program(OsStr::from_bytes(name)).map_err(|error| error.to_string())?.into()
            }
        };
        let mut line = CommandLine { program, arguments, stdout_tag: None, stderr_tag: None };
        if let Some(tag) = &self.tag {
            line.stdout_tag = Some(tag.fill(job.first_record(), io::stdout().is_terminal())?);
            line.stderr_tag = Some(tag.fill(job.first_record(), io::stderr().is_terminal())?);
        }
        Ok(line)
    }

    /// Returns how much of a command line the records of a batch may fill: the system's limits
    /// minus the command's fixed text.
    pub fn space_for_records(&self) -> ArgumentSpace {
        let text =
            self.arguments.iter().map(|argument| argument.text_length() + PER_ARGUMENT).sum();
        let longest = self.arguments.iter().map(Argument::text_length).max().unwrap_or(0);
        ArgumentSpace {
            all: sys::argument_space().saturating_sub(text),
            lists: sys::LONGEST_ARGUMENT.saturating_sub(longest),
        }
    }

    /// Returns the space that `record` would take in a batch, or the reason why it cannot be an
    /// argument. `scratch` is a buffer that is reused between calls.
    pub fn space_of(&self, record: Record, scratch: &mut Vec<u8>) -> Result<ArgumentSpace, String> {
        let mut space = ArgumentSpace::default();
        for argument in self.arguments.iter().filter(|argument| argument.has_marker()) {
            scratch.clear();
            argument.fill(iter::once(record), scratch)?;
            let length = scratch.len() - 1;
            if length > sys::LONGEST_ARGUMENT {
                return Err(too_long(record.text));
            } else if argument.is_repeated() {
                space.all += length + PER_ARGUMENT;
            } else {
                // The whole batch shares one copy of this argument, and `space_for_records` has
                // already counted its fixed text. The record adds only its values, with a comma for
                // each value.
                let with_commas = length - argument.text_length() + argument.markers().count();
                space.all += with_commas;
                space.lists += with_commas;
            }
        }
        Ok(space)
    }

    /// Decides whether a failure to start `job` affects only that job. If the job's record caused
    /// the `error`, returns `Ok` with a message. Otherwise returns `Err`, which ends the run.
    pub fn cannot_start(&self, job: &Job, error: io::Error) -> Result<String> {
        if error.kind() == io::ErrorKind::ArgumentListTooLong {
            Ok(too_long(job.segment().text()))
        } else if self.program.is_none() {
            Ok(format!("cannot run it: {error}"))
        } else {
            Err(program::cannot_start(&self.name, error))
        }
    }
}

/// Rejects a command that would run a record as code, or that could exit 0 without processing its
/// record. `words` is the command as typed, and `arguments` is its parsed form.
fn check(words: &[OsString], arguments: &[Argument], options: CommandOptions) -> Result<()> {
    checks::reject_quoted_command(&words[0], &arguments[0])?;
    // Check for `--batch` mistakes first. The errors of the later checks suggest a corrected
    // command, which may be wrong for a batch.
    if options.batch > 1 {
        batch_checks::reject_unsuitable_arguments(words, arguments, options.syntax)?;
    }
    if !options.trusted {
        checks::reject_record_as_script(words, arguments, options.syntax)?;
        script_checks::reject_unread_records(words, arguments, options.batch)?;
    }
    if let Some(option) = options.relies_on_exit_status {
        checks::reject_curl_that_never_fails(words, option)?;
    }
    Ok(())
}

/// Decides which guards each argument needs. For example, a record must not inject code into the
/// argument after `python -c`, and must not turn an argument before `--` into an option.
fn set_guards(words: &[OsString], arguments: &mut [Argument]) {
    for (index, program) in interpreters::inline_code(words) {
        if let Some(argument) = arguments.get_mut(index) {
            argument.code_for = Some(program);
        }
    }
    let end_of_options = words.iter().position(|word| word == "--").unwrap_or(words.len());
    for argument in &mut arguments[..end_of_options] {
        argument.guards_options = true;
    }
    let with_placeholders: Vec<_> = arguments.iter().map(Argument::with_placeholders).collect();
    for (index, value) in local_files::values_to_guard(&with_placeholders) {
        if let Some(argument) = arguments.get_mut(index) {
            argument.curl_value = Some(value);
        }
    }
}
