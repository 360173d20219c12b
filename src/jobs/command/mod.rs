//! The command line of a job: parsed and checked once, then filled in for each record.

mod argument;
mod batch_checks;
mod checks;
mod curl;
mod guards;
mod interpreters;
mod local_files;
mod program;
mod script;
mod shell;
mod tag;
mod template;
mod wrappers;

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, IsTerminal};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;

use self::argument::{Argument, too_long};
pub use self::curl::why_curl_hides_refusals;
pub use self::program::find_program;
use self::tag::Tag;
use self::template::Marker;
pub use self::template::{FieldSyntax, Syntax};
use crate::input::{Field, Record, Segment};
use crate::sys;

/// What an argument takes beside its bytes: a NUL and a pointer.
const PER_ARGUMENT: usize = 1 + size_of::<usize>();

/// How the words of a command are to be read.
#[derive(Clone, Copy)]
pub struct CommandOptions<'a> {
    pub syntax: Syntax<'a>,
    /// Whether the record becomes the last argument if there is no marker.
    pub appends_record: bool,
    /// Whether records may be code or options.
    pub trusted: bool,
    pub takes_batches: bool,
    /// The name of an option, such as `--done`, that acts on whether a job has succeeded.
    pub relies_on_exit_status: Option<&'static str>,
    /// `--tag`, and its template if it has one.
    pub tag: Option<Option<&'a OsStr>>,
}

#[derive(Debug)]
pub struct Command {
    name: OsString,
    /// `None` if each record names its own, which takes `--trusted`.
    program: Option<CString>,
    arguments: Vec<Argument>,
    tag: Option<Tag>,
}

/// What the system counts of a command line.
#[derive(Clone, Copy, Default)]
pub struct ArgumentSpace {
    pub all: usize,
    /// In the arguments that hold a list.
    pub lists: usize,
}

/// A command with its markers filled in.
pub struct CommandLine<'a> {
    pub program: Cow<'a, CStr>,
    /// Each ends in NUL. The first is the program's name.
    pub arguments: Vec<u8>,
    /// What each line of its stdout starts with, and each of its stderr.
    pub stdout_tag: Option<Arc<[u8]>>,
    pub stderr_tag: Option<Arc<[u8]>>,
}

impl Command {
    /// Parses and checks the command `words`, which must not be empty. The program is looked up
    /// here, so that a misspelled name is reported before any input is read.
    pub fn new(words: &[OsString], options: CommandOptions) -> Result<Self> {
        let parse = |word: &OsString| Argument::new(options.syntax.parse(word.as_bytes()));
        let mut words = words.to_vec();
        if !words.iter().any(|word| parse(word).has_marker()) {
            checks::refuse_field_lookalike(&words, options.syntax)?;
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
        Ok(Self { name, program, arguments, tag })
    }

    /// The fields that its markers stand for.
    pub fn fields(&self) -> impl Iterator<Item = Field> {
        self.markers().filter_map(Marker::field)
    }

    pub fn has_tag(&self) -> bool {
        self.tag.is_some()
    }

    /// Whether it has `{#}`, which makes different jobs of equal records.
    pub fn uses_number(&self) -> bool {
        self.markers().any(Marker::is_number)
    }

    /// Whether a blank at either end of `record` gets into an argument.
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

    /// The command line of a job. The error is why it, unlike others, cannot be run.
    pub fn fill(&self, job: &Segment) -> Result<CommandLine<'_>, String> {
        if let Some(fault) = job.fault() {
            return Err(fault.into());
        }
        let mut arguments = Vec::new();
        for word in &self.arguments {
            if word.is_repeated() {
                for record in job.members() {
                    word.fill(iter::once(record), &mut arguments)?;
                }
            } else {
                word.fill(job.members(), &mut arguments)?;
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
            line.stdout_tag = Some(tag.fill(job.as_record(), io::stdout().is_terminal())?);
            line.stderr_tag = Some(tag.fill(job.as_record(), io::stderr().is_terminal())?);
        }
        Ok(line)
    }

    /// What the records of one job may take.
    pub fn space_for_records(&self) -> ArgumentSpace {
        let text = self.arguments.iter().map(|word| word.text_length() + PER_ARGUMENT).sum();
        let longest = self.arguments.iter().map(Argument::text_length).max().unwrap_or(0);
        ArgumentSpace {
            all: sys::argument_space().saturating_sub(text),
            lists: sys::LONGEST_ARGUMENT.saturating_sub(longest),
        }
    }

    /// What `record` would add to a batch. The error is why it cannot be run.
    pub fn space_of(&self, record: Record, scratch: &mut Vec<u8>) -> Result<ArgumentSpace, String> {
        let mut space = ArgumentSpace::default();
        for word in self.arguments.iter().filter(|word| word.has_marker()) {
            scratch.clear();
            word.fill(iter::once(record), scratch)?;
            let length = scratch.len() - 1;
            if length > sys::LONGEST_ARGUMENT {
                return Err(too_long(record.text));
            } else if word.is_repeated() {
                space.all += length + PER_ARGUMENT;
            } else {
                let with_commas = length - word.text_length() + word.markers().count();
                space.all += with_commas;
                space.lists += with_commas;
            }
        }
        Ok(space)
    }

    /// Explains a failure to start: by a fault of this record, or by an error that ends the run.
    pub fn cannot_start(&self, record: &Segment, error: io::Error) -> Result<String> {
        if error.kind() == io::ErrorKind::ArgumentListTooLong {
            Ok(too_long(record.text()))
        } else if self.program.is_none() {
            Ok(format!("cannot run it: {error}"))
        } else {
            Err(program::cannot_start(&self.name, error))
        }
    }
}

/// Rejects a command that would run a record as code, or that would count a record as done
/// without having processed it. `arguments` are the parsed `words`.
fn check(words: &[OsString], arguments: &[Argument], options: CommandOptions) -> Result<()> {
    checks::refuse_quoted_command(&words[0], &arguments[0])?;
    if !options.trusted {
        checks::refuse_record_as_script(words, arguments, options.syntax)?;
    }
    if options.takes_batches {
        batch_checks::refuse_unsuitable_arguments(words, arguments, options.syntax)?;
    }
    if options.takes_batches && !options.trusted {
        batch_checks::refuse_script_for_one_record(words, arguments)?;
    }
    if !options.trusted {
        checks::refuse_record_as_dollar_zero(words, arguments)?;
    }
    if let Some(option) = options.relies_on_exit_status {
        checks::refuse_curl_that_never_fails(words, option)?;
    }
    Ok(())
}

/// Enables on each of the `arguments` the guards that its position in the command calls for.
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
