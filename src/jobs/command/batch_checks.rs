//! Checks that reject a command under `--batch`, before any job starts.
//!
//! A batch succeeds or fails as a whole. If a command acts on only one record of its batch and
//! exits 0, the other records are lost without notice. Each check here rejects one such form of
//! command, and shows a form that works.

use std::ffi::OsString;

use anyhow::Result;

use super::argument::Argument;
use super::script::Parameters;
use super::template::{Piece, Syntax};
use super::{curl, interpreters, shell};
use crate::exit::Exit;
use crate::quote::quoted_name;

const CURL_PROBLEM: &str = "--batch would give curl an argument for each record. curl would send \
    those requests unpaced, and report only the last one's status.";

/// Runs the checks that apply even with `--trusted`. `arguments` are the parsed `words`.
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
                "{CURL_PROBLEM}\nLeave out --batch, or send a batch as one request: \
                 curl -f 'URL?ids={{:url}}', or curl -f --json '[{{:json}}]' URL"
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

/// Rejects a repeated script or program name. Only its first copy would run. `ssh` is exempt,
/// because it joins all of its arguments into one command.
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

/// Returns whether two markers of `argument` become lists with no `&` or `]` between them. Those
/// characters end a list in a query string and in JSON.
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

/// Rejects a shell script that gets an argument for each record, but reads no further than the
/// arguments of a batch of one record, as in `sh -c 'wc "$1"' _ {}`.
pub fn reject_script_for_one_record(words: &[OsString], arguments: &[Argument]) -> Result<()> {
    for script in shell::scripts(words).filter(|script| script.is_posix) {
        // `passed[N]` is the script's `$N` when the batch has one record.
        let passed = arguments.get(script.index + 1..).unwrap_or_default();
        if !passed.iter().any(Argument::is_repeated) {
            continue;
        }
        let parameters = Parameters::of(words[script.index].as_encoded_bytes());
        if parameters.passes_all_to_curl {
            return Err(Exit::Usage.because(format!(
                "{CURL_PROBLEM}\nLeave out --batch, or send a batch as one request: \
                 sh -c 'curl -f \"$1\"' _ 'URL?ids={{:url}}'"
            )));
        }
        // A script that reads only a fixed `$0` does not use its records at all.
        let highest = parameters.highest.filter(|&number| number > 0 || passed[0].is_repeated());
        // If the record would become `$0`, the script's author still means `$1` to be the record.
        let last_of_first_record = (passed.len() - 1).max(1);
        if !parameters.reads_all && highest.is_some_and(|number| number <= last_of_first_record) {
            return Err(Exit::Usage.because(
                "--batch gives the script an argument for each record, but the script reads only \
                 the first record.\nLeave out --batch, or read them all, as in: sh -c '... \"$@\"' \
                 _ {}\nIf the script is right as it is, give --trusted",
            ));
        }
    }
    Ok(())
}
