//! Checks that reject a command as bad usage, before any job starts. Each error shows a form of
//! the command that works. The further checks for `--batch` are in `batch_checks.rs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::argument::Argument;
use super::template::{self, FieldSyntax, Marker, Piece, Syntax};
use super::{program, shell};
use crate::exit::Exit;
use crate::input::Field;
use crate::quote::{escaped, quoted_name};

pub fn refuse_field_lookalike(command: &[OsString], syntax: Syntax) -> Result<()> {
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
pub fn refuse_quoted_command(name: &OsStr, word: &Argument) -> Result<()> {
    let has_blank = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(&b' '));
    if word.has_marker() && word.pieces.iter().any(has_blank) {
        let (name, hint) = (quoted_name(name), program::QUOTES_HINT);
        return Err(Exit::Usage.because(format!("cannot run {name}: {hint}")));
    }
    Ok(())
}

pub fn refuse_record_as_script(
    command: &[OsString],
    words: &[Argument],
    syntax: Syntax,
) -> Result<()> {
    let has_marker = |&index: &usize| words.get(index).is_some_and(Argument::has_marker);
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
