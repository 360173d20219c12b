//! The command line: from words to checked settings.

mod args;
mod generated;
mod help;
mod jobs;
mod limits;
mod logs;
mod mistakes;
mod named;
mod records;
mod replay;
mod reports;
mod settings;
mod units;

use std::ffi::OsString;

use anyhow::Result;
use clap::Parser;
use clap::error::ErrorKind;

use self::args::Cli;
use crate::exit::Exit;
use crate::named::Location;
use crate::run::{Control, Settings, WaitSettings};

pub enum Invocation {
    Throttle(Box<Settings>),
    Wait(WaitSettings),
    Control(Location, Control),
    Print(String),
}

pub fn parse(words: Vec<OsString>) -> Result<Invocation> {
    let has_subcommand = matches!(own_words(&words).next(), Some("wait" | "ctl"));
    let invocation = match Cli::try_parse_from(&words) {
        Ok(cli) => match mistakes::in_accepted(&cli.throttle, &words) {
            Some(mistake) => Err(usage(mistake)),
            None => settings::resolve(cli),
        },
        Err(error) if error.kind() == ErrorKind::DisplayHelp && !has_subcommand => {
            let is_long = own_words(&words).any(|word| word == "--help");
            Ok(Invocation::Print(if is_long { help::long() } else { help::short() }))
        }
        Err(error) if !error.use_stderr() => Ok(Invocation::Print(error.to_string())),
        Err(error) => Err(usage(mistakes::in_refused(error))),
    };
    invocation.map_err(|error| match Exit::of(&error) {
        Exit::Usage => usage(mistakes::safe_to_show(error.to_string(), &words)),
        _ => error,
    })
}

/// The words that are meant for leaky: those between its own name and `--`.
fn own_words(words: &[OsString]) -> impl Iterator<Item = &str> {
    words.iter().skip(1).filter_map(|word| word.to_str()).take_while(|&word| word != "--")
}

fn usage(message: impl std::fmt::Display) -> anyhow::Error {
    Exit::Usage.because(message)
}
