//! Checks that reject a command that would mishandle a batch.

use std::ffi::OsString;

use anyhow::Result;

use super::argument::Argument;
use super::template::Piece;
use super::{curl, interpreters, shell};
use crate::exit::Exit;
use crate::quote::quoted_name;

/// Only the first copy of a script would run, and all the records would count as done.
pub fn refuse_repeated_code(command: &[OsString], words: &[Argument]) -> Result<()> {
    let inline =
        interpreters::inline_code(command).into_iter().filter(|&(_, program)| program != "ssh");
    let mut code = shell::scripts(command).chain(inline.map(|(index, _)| index));
    if words[0].has_marker()
        || code.any(|index| words.get(index).is_some_and(Argument::is_repeated))
    {
        return Err(Exit::Usage.because(
            "--batch cannot put several records into a script or a program's name; pass them as \
             arguments, as in: sh -c '... \"$@\"' _ {}",
        ));
    }
    Ok(())
}

/// The second copy of an option's value would be a host. Copies of `?ids={}` would be a request for
/// each record, all in one turn.
pub fn refuse_repeated_for_curl(command: &[OsString], words: &[Argument]) -> Result<()> {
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
