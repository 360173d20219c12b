//! The command line of a job: parsed and checked once, then filled in for each record.

mod curl;
mod guards;
mod program;
mod shell;
mod template;

use std::borrow::Cow;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::io::{self, IsTerminal};
use std::iter;
use std::os::unix::ffi::OsStrExt;
use std::sync::Arc;

use anyhow::Result;

pub use self::curl::why_curl_hides_refusals;
pub use self::program::find_program;
use self::template::{Encoding, Marker, Piece};
pub use self::template::{FieldSyntax, Syntax};
use crate::exit::Exit;
use crate::input::{Field, Record, Segment};
use crate::quote::{escaped, quoted_name};
use crate::sys;

/// More than any system allows, so that there is no use in copying a longer value.
const LONGEST_VALUE: usize = 2 << 20;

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
    /// `--tag`, and its template if it has one.
    pub tag: Option<Option<&'a OsStr>>,
}

#[derive(Debug)]
pub struct Command {
    name: OsString,
    /// `None` if each record names its own, which takes `--trusted`.
    program: Option<CString>,
    words: Vec<Word>,
    tag: Option<Word>,
}

#[derive(Debug)]
struct Word {
    pieces: Vec<Piece>,
    /// The program that would run this word as code, if records are to be checked for that.
    code_for: Option<&'static str>,
    /// Whether a record that starts this word must not look like an option.
    guards_options: bool,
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
    /// Looks the program up now, so that a mistake shows before any input is read.
    pub fn new(command: &[OsString], options: CommandOptions) -> Result<Self> {
        let mut words: Vec<_> =
            command.iter().map(|word| Word::new(options.syntax.parse(word.as_bytes()))).collect();
        if !words.iter().any(Word::has_marker) {
            refuse_field_lookalike(command, options.syntax)?;
            if options.appends_record {
                words.push(Word::new(vec![Piece::Marker(Marker::RECORD)]));
            }
        }
        refuse_quoted_command(&command[0], &words[0])?;
        if !options.trusted {
            refuse_record_as_script(command, &words, options.syntax)?;
            set_guards(command, &mut words);
        }
        if options.takes_batches {
            refuse_repeated_code(command, &words)?;
            refuse_repeated_for_curl(command, &words)?;
        }
        let name = command[0].clone();
        let program = (!words[0].has_marker()).then(|| find_program(&name)).transpose()?;
        let tag = options.tag.map(|template| parse_tag(template, options.syntax)).transpose()?;
        Ok(Self { name, program, words, tag })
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
        self.words.iter().chain(&self.tag).flat_map(Word::markers)
    }

    /// The command line of a job. The error is why it, unlike others, cannot be run.
    pub fn fill(&self, job: &Segment) -> Result<CommandLine<'_>, String> {
        if let Some(fault) = job.fault() {
            return Err(fault.into());
        }
        let mut arguments = Vec::new();
        for word in &self.words {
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
            line.stdout_tag = Some(tag.fill_as_tag(job.as_record(), io::stdout().is_terminal())?);
            line.stderr_tag = Some(tag.fill_as_tag(job.as_record(), io::stderr().is_terminal())?);
        }
        Ok(line)
    }

    /// What the records of one job may take.
    pub fn space_for_records(&self) -> ArgumentSpace {
        let text = self.words.iter().map(|word| word.text_length() + PER_ARGUMENT).sum();
        let longest = self.words.iter().map(Word::text_length).max().unwrap_or(0);
        ArgumentSpace {
            all: sys::argument_space().saturating_sub(text),
            lists: sys::LONGEST_ARGUMENT.saturating_sub(longest),
        }
    }

    /// What `record` would add to a batch. The error is why it cannot be run.
    pub fn space_of(&self, record: Record, scratch: &mut Vec<u8>) -> Result<ArgumentSpace, String> {
        let mut space = ArgumentSpace::default();
        for word in self.words.iter().filter(|word| word.has_marker()) {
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

impl Word {
    fn new(pieces: Vec<Piece>) -> Self {
        Self { pieces, code_for: None, guards_options: false }
    }

    fn markers(&self) -> impl Iterator<Item = &Marker> {
        self.pieces.iter().filter_map(|piece| match piece {
            Piece::Marker(marker) => Some(marker),
            Piece::Text(_) => None,
        })
    }

    fn has_marker(&self) -> bool {
        self.markers().next().is_some()
    }

    /// Whether a batch has it once for each record. If not, each marker in it becomes a list,
    /// but for `{#}`: as in `-o page{#}`, that is the number of the first record.
    fn is_repeated(&self) -> bool {
        self.markers().any(|marker| marker.encoding == Encoding::Plain && !marker.is_number())
    }

    fn text_length(&self) -> usize {
        let length = |piece: &Piece| if let Piece::Text(text) = piece { text.len() } else { 0 };
        self.pieces.iter().map(length).sum()
    }

    /// Adds one argument, and its NUL, to `line`.
    fn fill<'a>(
        &self,
        records: impl Iterator<Item = Record<'a>> + Clone,
        line: &mut Vec<u8>,
    ) -> Result<(), String> {
        let begin = line.len();
        // The length of the value that the word starts with, if it does.
        let mut leading = 0;
        let mut doubtful = Vec::new();
        for piece in &self.pieces {
            let marker = match piece {
                Piece::Marker(marker) => marker,
                Piece::Text(text) => {
                    line.extend_from_slice(text);
                    continue;
                }
            };
            for (index, record) in records.clone().enumerate() {
                if index > 0 && marker.encoding == Encoding::Plain {
                    break;
                } else if index > 0 {
                    line.push(b',');
                }
                let start = line.len() - begin;
                self.append_value(marker, record, line)?;
                let word = &line[begin..];
                if start == 0 {
                    leading = word.len();
                }
                if marker.encoding == Encoding::Url && matches!(word[start..], [] | [b'.', ..]) {
                    doubtful.push(start..word.len());
                }
            }
        }
        let word = &line[begin..];
        for value in doubtful {
            guards::check_path_segment(word, value)?;
        }
        if self.guards_options {
            guards::check_not_option(&word[..leading], word)?;
        }
        if word.contains(&0) {
            return Err("it has a NUL byte, which an argument cannot hold".into());
        }
        line.push(0);
        Ok(())
    }

    /// A record must not be able to steer a terminal.
    fn fill_as_tag(&self, record: Record, for_terminal: bool) -> Result<Arc<[u8]>, String> {
        let mut tag = Vec::new();
        for piece in &self.pieces {
            match piece {
                Piece::Text(text) => tag.extend_from_slice(text),
                Piece::Marker(marker) => {
                    let value = marker.value(record)?;
                    let value = marker.encoding.encode(&value)?;
                    if for_terminal {
                        tag.extend_from_slice(escaped(&value).as_bytes());
                    } else {
                        tag.extend_from_slice(&value);
                    }
                }
            }
        }
        Ok(tag.into())
    }

    fn append_value(
        &self,
        marker: &Marker,
        record: Record,
        word: &mut Vec<u8>,
    ) -> Result<(), String> {
        let value = marker.value(record)?;
        if value.len() > LONGEST_VALUE {
            return Err(too_long(&value));
        }
        let encoded = marker.encoding.encode(&value)?;
        if let Some(program) = self.code_for {
            // A URL's encoding leaves nothing special. JSON's does, such as `$` for Perl.
            let exposed = if marker.encoding == Encoding::Url { &encoded } else { &value };
            guards::check_not_code(exposed, program)?;
        }
        word.extend_from_slice(&encoded);
        Ok(())
    }
}

fn parse_tag(template: Option<&OsStr>, syntax: Syntax) -> Result<Word> {
    let Some(template) = template else {
        return Ok(Word::new(vec![Piece::Marker(Marker::RECORD), Piece::Text(b"\t".into())]));
    };
    let mut text = template.as_bytes().to_vec();
    while let Some(at) = memchr::memmem::find(&text, br"\t") {
        text.splice(at..at + 2, *b"\t");
    }
    let tag = Word::new(syntax.parse(&text));
    if !tag.has_marker() {
        refuse_field_lookalike(&[template.into()], syntax)?;
    }
    Ok(tag)
}

fn too_long(value: &[u8]) -> String {
    format!("at {} bytes, it is too long for an argument; --stdin takes any size", value.len())
}

fn set_guards(command: &[OsString], words: &mut [Word]) {
    for (index, program) in guards::inline_code(command) {
        if let Some(word) = words.get_mut(index) {
            word.code_for = Some(program);
        }
    }
    let end_of_options = command.iter().position(|word| word == "--").unwrap_or(words.len());
    for word in &mut words[..end_of_options] {
        word.guards_options = true;
    }
}

fn refuse_field_lookalike(command: &[OsString], syntax: Syntax) -> Result<()> {
    let Syntax::Braces(FieldSyntax { json, .. }) = syntax else { return Ok(()) };
    let mut lookalikes =
        command.iter().filter_map(|word| template::field_lookalike(word.as_bytes(), json));
    let Some(inside) = lookalikes.next().map(escaped) else { return Ok(()) };
    let cause = match inside.bytes().next() {
        Some(b'0'..=b'9') => "is a column only with --csv, or with a separator as in `-F ,`".into(),
        Some(b'.') if json => "is not a path; write one like {.user.id} or {.items.0}".into(),
        Some(b'.') => "is a value only with --json".into(),
        _ if json => format!("is not a marker; for a value, write {{.{inside}}}"),
        _ => format!("is a cell only with --csv; for JSON, write {{.{inside}}} with --json"),
    };
    Err(Exit::Usage
        .because(format!("{{{inside}}} {cause}. To keep such braces as text, add `-I {{}}`")))
}

/// Catches `-- 'echo {}'`, which is how GNU parallel is called.
fn refuse_quoted_command(name: &OsStr, word: &Word) -> Result<()> {
    let has_blank = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(&b' '));
    if word.has_marker() && word.pieces.iter().any(has_blank) {
        let (name, hint) = (quoted_name(name), program::QUOTES_HINT);
        return Err(Exit::Usage.because(format!("cannot run {name}: {hint}")));
    }
    Ok(())
}

/// Only the first copy of a script would run, and all the records would count as done.
fn refuse_repeated_code(command: &[OsString], words: &[Word]) -> Result<()> {
    let inline = guards::inline_code(command).into_iter().filter(|&(_, program)| program != "ssh");
    let mut code = shell::scripts(command).chain(inline.map(|(index, _)| index));
    if words[0].has_marker() || code.any(|index| words.get(index).is_some_and(Word::is_repeated)) {
        return Err(Exit::Usage.because(
            "--batch cannot put several records into a script or a program's name; pass them as \
             arguments, as in: sh -c '... \"$@\"' _ {}",
        ));
    }
    Ok(())
}

/// The second copy of an option's value would be a host. Copies of `?ids={}` would be a request for
/// each record, all in one turn.
fn refuse_repeated_for_curl(command: &[OsString], words: &[Word]) -> Result<()> {
    for (index, word) in words.iter().enumerate().filter(|(_, word)| word.is_repeated()) {
        let is_query = matches!(&word.pieces[0], Piece::Text(text) if text.contains(&b'?'));
        if curl::is_option_value(command, index)
            || (is_query && curl::arguments_of_curl(command).is_some())
        {
            let word = command.get(index).map_or("the last argument".into(), quoted_name);
            return Err(Exit::Usage.because(format!(
                "--batch would repeat {word} for each record, and curl would make a request of \
                 each copy; write {{:url}} for a list with commas, or [{{:json}}] for an array"
            )));
        }
    }
    Ok(())
}

fn refuse_record_as_script(command: &[OsString], words: &[Word], syntax: Syntax) -> Result<()> {
    let has_marker = |&index: &usize| words.get(index).is_some_and(Word::has_marker);
    let Some(index) = shell::scripts(command).chain([0]).find(has_marker) else { return Ok(()) };
    let place = command
        .get(index)
        .map_or("as the script".into(), |word| format!("in {}", quoted_name(word)));
    let marker = match syntax {
        Syntax::Only(marker) => escaped(marker),
        Syntax::Braces(_) => "{}".into(),
    };
    let other_way = match words[index].markers().find_map(Marker::field) {
        Some(Field::Name(name)) => {
            let name = escaped(name.as_bytes());
            format!("If {{{name}}} is not a column, a blank keeps it as text: {{ {name}}}")
        }
        _ => "If the records are commands of your own, give --trusted".into(),
    };
    Err(Exit::Usage.because(format!(
        "a record {place} would be run as code. Pass it as an argument: sh -c '... \"$1\"' _ {marker}\n\
         {other_way}"
    )))
}
