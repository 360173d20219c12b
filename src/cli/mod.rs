//! The command line: turns the program's arguments into an [`Invocation`] with checked settings.
//!
//! `args.rs` is the top of the clap definition. Each group of options has its own file, which also
//! validates the group. `settings.rs` combines the groups.

mod args;
mod bucket;
mod generated;
mod help;
mod invocation;
mod jobs;
mod keys;
mod limits;
mod logs;
mod mistakes;
mod named;
mod records;
mod replay;
mod reports;
mod settings;
mod units;
mod usage;

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use clap::error::ErrorKind;

use self::args::Cli;
pub use self::invocation::Invocation;
use self::mistakes::own_words;
use self::usage::{safe_to_show, usage};
use crate::exit::Exit;

/// Parses the program's arguments. `words[0]` is the program's name.
pub fn parse(words: Vec<OsString>) -> Result<Invocation> {
    let has_subcommand = matches!(own_words(&words).next(), Some("wait" | "ctl"));
    let invocation = match Cli::try_parse_from(&words) {
        Ok(cli) => match mistakes::find_in_accepted(&cli.throttle, &words) {
            Some(mistake) => Err(usage(mistake)),
            None => settings::resolve(cli),
        },
        Err(error) if error.kind() == ErrorKind::DisplayHelp && !has_subcommand => {
            let is_long = own_words(&words).any(|word| word == "--help");
            Ok(Invocation::Print(if is_long { help::long() } else { help::short() }))
        }
        Err(error) if !error.use_stderr() => Ok(Invocation::Print(error.to_string())),
        Err(error) => Err(usage(mistakes::explain_rejection(error))),
    };
    invocation.map_err(|error| match Exit::of(&error) {
        Exit::Usage => usage(safe_to_show(error.to_string(), &words)),
        _ => error,
    })
}
