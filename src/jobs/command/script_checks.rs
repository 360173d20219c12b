//! Rejects a shell script that would not read all of its records, before any job starts. The words
//! after the script in `sh -c SCRIPT` become its `$0`, `$1` and so on. A script that overlooks a
//! record still exits 0, so the record would count as done.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;

use super::argument::Argument;
use super::batch_checks::CURL_PROBLEM;
use super::script::Parameters;
use super::shell;
use crate::exit::Exit;
use crate::quote::shell_command;

/// Rejects a `sh -c` script that would ignore some of its records, such as a script that reads only
/// `$1` under `--batch`. `words` is the command as typed, and `arguments` is its parsed form.
/// `batch` is the most records that one job gets.
pub fn reject_unread_records(
    words: &[OsString],
    arguments: &[Argument],
    batch: usize,
) -> Result<()> {
    for script in shell::scripts(words).filter(|script| script.is_posix) {
        let zero = script.index + 1;
        let Some(passed @ [first, ..]) = arguments.get(zero..) else { continue };
        let reads = Parameters::of(words[script.index].as_bytes());
        let record_is_zero = first.markers().any(|marker| !marker.is_number());
        let skips_zero = !reads.reads_zero && (reads.highest.is_some() || reads.reads_all);
        // Count the extra arguments that the script gets for a full batch. An argument such as `{}`
        // is passed once for each record, which adds `batch - 1` copies.
        let repeated = passed.iter().filter(|argument| argument.is_repeated()).count();
        let added = repeated.saturating_mul(batch - 1);
        let lacks_underscore = record_is_zero && skips_zero;
        // Find the parameter, such as `$5`, that holds the last record of a full batch. If the user
        // forgot the placeholder `_` for `$0`, count as if it were there.
        let position = passed.iter().rposition(Argument::is_repeated).unwrap_or(0);
        let last = added.saturating_add(position + usize::from(lacks_underscore));
        // A script that reads only `$0` usually reads the placeholder `_`. Count that as reading a
        // parameter only if `$0` holds a record.
        let highest = reads.highest.filter(|&number| number > 0 || record_is_zero);

        let problem = if added > 0 && reads.passes_all_to_curl {
            format!("{CURL_PROBLEM} sh -c 'curl -f \"$1\"' _ 'URL?ids={{:url}}'")
        } else if let Some(highest) = highest
            && added > 0
            && highest < last
            && !reads.reads_all
        {
            format!(
                "--batch gives the script an argument for each record, but the script reads none \
                 after ${highest}.\nLeave out --batch, or read them all, as in: \
                 sh -c '... \"$@\"' _ {{}}\nIf the script is right as it is, give --trusted"
            )
        } else if lacks_underscore {
            let mut corrected = words.to_vec();
            corrected.insert(zero, "_".into());
            format!(
                "the record would become the script's $0, which the script does not read. Put a _ \
                 before it:\n{}",
                shell_command(corrected.iter().map(|word| word.as_bytes()))
            )
        } else {
            continue;
        };
        return Err(Exit::Usage.because(problem));
    }
    Ok(())
}
