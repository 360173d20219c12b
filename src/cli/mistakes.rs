//! What is wrong with a command line, where clap does not see it or does not say why.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;
use clap::error::{ContextKind, ErrorKind};

use super::args::Throttle;
use crate::jobs::find_program;
use crate::output::Stamp;
use crate::quote::{quoted_name, shell_word};
use crate::report::StatsFormat;

/// An option that is given again overrides itself, so that an alias can hold defaults. But whoever
/// gives two of these expects both to count.
const SINGLE_OPTIONS: [&str; 8] = [
    "--name",
    "--dropped",
    "--done",
    "--joblog",
    "--key-field",
    "--key-regex",
    "--record-start",
    "--refused",
];

/// Returns leaky's own arguments: the `words` after the program's name and before `--`.
pub fn own_words(words: &[OsString]) -> impl Iterator<Item = &str> {
    words.iter().skip(1).filter_map(|word| word.to_str()).take_while(|&word| word != "--")
}

/// A mistake in a command line that clap has accepted.
pub fn in_accepted(args: &Throttle, words: &[OsString]) -> Option<String> {
    for option in SINGLE_OPTIONS {
        if own_words(words).filter(|word| word.split('=').next() == Some(option)).count() > 1 {
            return Some(format!("{option} is given more than once, and only one can count"));
        }
    }
    if args.command.is_empty() && words.last().is_some_and(|last| last == "--") {
        return Some("a command has to follow --".into());
    }
    let missing = args.files.iter().find(|path| path.as_os_str() != "-" && !path.exists())?;
    let name = quoted_name(missing);
    if let Some(option) = option_with_value(args, &missing.to_string_lossy()) {
        let value = shell_word(missing.as_os_str().as_bytes());
        Some(format!("there is no file {name}; for the option, write {option}={value}"))
    } else if args.command.is_empty() && find_program(missing.as_os_str()).is_ok() {
        Some(format!("there is no file {name}; a command needs -- before it"))
    } else {
        None
    }
}

/// The option that `word` was meant for. An optional value that lacks its `=` is taken for a FILE.
fn option_with_value(args: &Throttle, word: &str) -> Option<&'static str> {
    if !args.reports.timestamp.is_empty() && Stamp::parse_list(word).is_ok() {
        Some("--timestamp")
    } else if args.reports.stats.is_some() && StatsFormat::from_str(word, false).is_ok() {
        Some("--stats")
    } else if args.time.replay.is_some() && word.parse::<f64>().is_ok() {
        Some("--replay")
    } else if args.logs.mark.is_some() && word.contains("{count}") {
        Some("--mark")
    } else if args.jobs.tag == Some(None) && word.contains('{') {
        Some("--tag")
    } else {
        None
    }
}

/// Why clap has refused a command line. Its guesses at what was meant are often wrong, and are
/// left out. The usage stays where it shows the cause: a word is missing or out of place.
pub fn in_refused(mut error: clap::Error) -> String {
    let subject = error.get(ContextKind::InvalidArg).map(ToString::to_string).unwrap_or_default();
    let shows_usage = match error.kind() {
        ErrorKind::MissingRequiredArgument => {
            subject.contains("<RATE>") || subject.contains("<COMMAND>")
        }
        ErrorKind::UnknownArgument => !subject.starts_with('-'),
        ErrorKind::MissingSubcommand | ErrorKind::InvalidSubcommand => true,
        _ => false,
    };
    if !shows_usage {
        error.remove(ContextKind::Usage);
    }
    for guess in [
        ContextKind::Suggested,
        ContextKind::SuggestedArg,
        ContextKind::SuggestedSubcommand,
        ContextKind::SuggestedValue,
    ] {
        error.remove(guess);
    }
    let text = error.to_string();
    let lines = text.trim_start_matches("error: ").lines();
    let kept: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with("For more")).collect();
    kept.join("\n")
}
