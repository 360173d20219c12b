//! Explains mistakes on the command line that clap either accepts or describes poorly.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::ValueEnum;
use clap::error::{ContextKind, ErrorKind};

use super::args::Throttle;
use crate::jobs::find_program;
use crate::output::Stamp;
use crate::quote::{quoted_name, shell_word};
use crate::report::StatsFormat;

/// Options that are an error to repeat. A user who gives one of these twice expects both values to
/// apply, so leaky must not silently ignore the first. Other single-valued options may be repeated
/// and the last value wins, so that a shell alias can hold defaults.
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

/// Looks for mistakes that clap does not catch, such as a repeated `--name` or a command without
/// `--` before it. Returns a message for the first mistake found.
pub fn find_in_accepted(args: &Throttle, words: &[OsString]) -> Option<String> {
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

/// Returns the option for which `word` was probably meant as a value. clap has taken `word` for a
/// FILE, but no such file exists. For example, a user may type `--stats json` instead of
/// `--stats=json`. For `json`, this function then returns `--stats`.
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

/// Returns the message for a command line that clap has rejected. clap's suggestions are removed,
/// because they are often wrong. The usage lines are kept only if an argument is missing or
/// misplaced.
pub fn explain_rejection(mut error: clap::Error) -> String {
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
    let mut kept: Vec<_> =
        lines.filter(|line| !line.is_empty() && !line.starts_with("For more")).collect();
    if error.kind() == ErrorKind::MissingRequiredArgument && subject.contains("<RATE>") {
        kept.push("RATE is like 10/s, 100/min or 5MB/s. For no limit, write `unlimited`.");
    }
    kept.join("\n")
}
