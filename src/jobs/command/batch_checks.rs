//! Checks that reject a command under `--batch`, before any job starts.
//!
//! A batch succeeds or fails as a whole. If a command acts on only one record of its batch and
//! exits 0, the other records are lost without notice. Each check here rejects one such form of
//! command, and shows a form that works.

use std::ffi::OsString;

use anyhow::Result;

use super::argument::Argument;
use super::template::{Piece, Syntax};
use super::{curl, interpreters, shell};
use crate::exit::Exit;
use crate::quote::quoted_name;

/// The error message for a `--batch` command that would pass each record to curl as a separate
/// argument. The caller appends an example of a correct command.
pub const CURL_PROBLEM: &str = "--batch would give curl an argument for each record. curl would \
    send those requests unpaced, and report only the last one's status.\n\
    Leave out --batch, or send a batch as one request:";

/// Rejects a command that would mishandle some records of a batch. `--trusted` does not turn this
/// check off. `words` is the command as typed, and `arguments` is its parsed form.
pub fn reject_unsuitable_arguments(
    words: &[OsString],
    arguments: &[Argument],
    syntax: Syntax,
) -> Result<()> {
    reject_repeated_code(words, arguments)?;
    let is_curl = curl::position(words).is_some();
    for (word, argument) in words.iter().zip(arguments) {
        let word = quoted_name(word);
        let problem = if !argument.is_repeated() {
            if !has_adjacent_lists(argument) {
                continue;
            }
            format!(
                "--batch makes a list of each marker in {word}, so the values of one record would \
                 not stay together.\nSeparate the lists, as in '?x={{x:url}}&y={{y:url}}', or pass \
                 whole records with --stdin"
            )
        } else if is_curl {
            format!(
                "{CURL_PROBLEM} curl -f 'URL?ids={{:url}}', or curl -f --json '[{{:json}}]' URL"
            )
        } else if is_url_or_assignment(argument) {
            format!(
                "--batch would repeat {word} for each record, and the command might use only one \
                 copy.\nFor one list with commas, write {{:url}}, as in 'ids={{:url}}'. For an \
                 argument per record, put the prefix into the input, and write {{}} alone"
            )
        } else {
            continue;
        };
        let note = if let Syntax::Only(_) = syntax { ". Leave out -I to use {:url}" } else { "" };
        return Err(Exit::Usage.because(problem + note));
    }
    Ok(())
}

/// Rejects a `--batch` command that has a marker in a script or in the program's name. `--batch`
/// would repeat that argument for each record, and only the first copy would run. A marker in the
/// command of `ssh` is allowed, because `ssh` joins all the copies into one command.
fn reject_repeated_code(words: &[OsString], arguments: &[Argument]) -> Result<()> {
    let inline = interpreters::inline_code(words).into_iter().filter(|&(_, name)| name != "ssh");
    let scripts = shell::scripts(words).map(|script| script.index);
    let mut code = scripts.chain(inline.map(|(index, _)| index));
    let is_repeated = |index: usize| arguments.get(index).is_some_and(Argument::is_repeated);
    if arguments[0].has_marker() || code.any(is_repeated) {
        return Err(Exit::Usage.because(
            "--batch cannot put several records into a script or a program's name; pass them as \
             arguments, as in: sh -c '... \"$@\"' _ {}",
        ));
    }
    Ok(())
}

/// Returns whether the fixed text of `argument` contains `://` or `=`.
fn is_url_or_assignment(argument: &Argument) -> bool {
    let mut texts = argument.pieces.iter().filter_map(Piece::text);
    texts.any(|text| text.contains(&b'=') || memchr::memmem::find(text, b"://").is_some())
}

/// Returns whether `--batch` would expand two markers of `argument` into lists that run together.
/// For example, `{x:url},{y:url}` would become `x1,x2,y1,y2`. An `&` or `]` between the markers
/// keeps the lists apart.
fn has_adjacent_lists(argument: &Argument) -> bool {
    let mut list_is_open = false;
    for piece in &argument.pieces {
        match piece {
            Piece::Text(text) if text.contains(&b'&') || text.contains(&b']') => {
                list_is_open = false;
            }
            Piece::Marker(marker) if marker.becomes_list() => {
                if list_is_open {
                    return true;
                }
                list_is_open = true;
            }
            _ => {}
        }
    }
    false
}
