//! Checks that reject a command as bad usage, before any job starts. Each error shows a form of
//! the command that works. Further checks are in `batch_checks.rs` and `script_checks.rs`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::argument::Argument;
use super::template::{self, FieldSyntax, Marker, Piece, Syntax};
use super::{curl, program, shell};
use crate::exit::Exit;
use crate::input::Field;
use crate::quote::{escaped, quoted_name};

/// Rejects text in braces that looks like a mistaken marker, such as `{city}` in a URL without
/// `--csv`. Call this only if the command `words` has no valid marker.
pub fn reject_field_lookalike(words: &[OsString], syntax: Syntax) -> Result<()> {
    let Syntax::Braces(FieldSyntax { json, .. }) = syntax else { return Ok(()) };
    let mut lookalikes =
        words.iter().filter_map(|word| template::field_lookalike(word.as_bytes(), json));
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

/// Rejects a whole command given as one quoted argument, as in `-- 'echo {}'`. GNU parallel accepts
/// that form because it runs a shell, but leaky does not.
pub fn reject_quoted_command(name: &OsStr, word: &Argument) -> Result<()> {
    let has_blank = |piece: &Piece| matches!(piece, Piece::Text(text) if text.contains(&b' '));
    if word.has_marker() && word.pieces.iter().any(has_blank) {
        let (name, hint) = (quoted_name(name), program::QUOTES_HINT);
        return Err(Exit::Usage.because(format!("cannot run {name}: {hint}")));
    }
    Ok(())
}

/// Rejects a command that would run a record as code, such as `sh -c 'echo {}'`, or `{}` as the
/// program's name. `words` is the command as typed, and `arguments` is its parsed form.
pub fn reject_record_as_script(
    words: &[OsString],
    arguments: &[Argument],
    syntax: Syntax,
) -> Result<()> {
    let has_marker = |&index: &usize| arguments.get(index).is_some_and(Argument::has_marker);
    let mut code = shell::scripts(words).map(|script| script.index).chain([0]);
    let Some(index) = code.find(has_marker) else { return Ok(()) };
    let other_way = match arguments[index].markers().find_map(Marker::field) {
        Some(Field::Name(name)) => {
            let name = escaped(name.as_bytes());
            format!("If {{{name}}} is not a column, a blank keeps it as text: {{ {name}}}")
        }
        _ => "If the records are commands of your own, give --trusted".into(),
    };
    let (word, marker) = (quoted_name(&words[index]), escaped(syntax.record_marker()));
    Err(Exit::Usage.because(format!(
        "a record in {word} would be run as code. Pass it as an argument: \
         sh -c '... \"$1\"' _ {marker}\n{other_way}"
    )))
}

/// Rejects a curl command without `-f`, because curl then exits 0 on an HTTP error. `option` is the
/// leaky option that must know whether a job failed, such as `--done`. The error message names that
/// option.
pub fn reject_curl_that_never_fails(words: &[OsString], option: &str) -> Result<()> {
    if curl::lacks_fail_option(words) {
        return Err(Exit::Usage.because(format!(
            "without -f, curl exits 0 on an error page, so {option} would count a 404 or a 429 as \
             a success.\nWrite curl -f, or curl --no-fail if any reply should count as a success. \
             Repeat it after each --next"
        )));
    }
    Ok(())
}
