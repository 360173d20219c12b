//! `leaky`, a pipe throttler. docs/architecture.md describes how the modules fit together.
#![deny(unsafe_code)]
#![cfg_attr(not(test), no_main)]

mod bucket;
mod cli;
mod console;
mod exit;
mod input;
mod jobs;
mod named;
mod output;
mod pace;
mod quote;
mod reader;
mod report;
mod run;
mod screen;
mod sys;
mod wake;
mod writer;

use cli::Invocation;
use exit::Exit;

sys::start_with!(leaky);

/// Runs the command line `words`, and ends the process. `sys::start_with!` makes this function the
/// entry point, in place of `main`.
fn leaky(words: Vec<std::ffi::OsString>) -> ! {
    let outcome = cli::parse(words).and_then(|invocation| match invocation {
        Invocation::Throttle(settings) => run::throttle(*settings),
        Invocation::Wait(settings) => run::wait(settings),
        Invocation::Control(location, order) => run::control(&location, order),
        Invocation::Print(text) => console::print(&text).map(|()| Exit::Success),
    });
    let exit = outcome.unwrap_or_else(|error| {
        console::Console::default().failure(&error);
        Exit::of(&error)
    });
    exit.end()
}
