//! The text of `-h` and `--help`. Each option is described once, in its doc comment:
//!
//! - `-h` shows the first paragraph, unless the option has `hide_short_help`.
//! - `--help` shows the first paragraph of every option.
//! - The man page shows all paragraphs.

use clap::CommandFactory;

use super::args::Cli;

/// The glossary that precedes the options in `--help` and the man page.
pub const TERMS: &str = "Terms:
  record   One line of input, unless an option under Records says otherwise
  bucket   The queue in which records wait; --name shares its limits among runs
  key      A part of a record, such as a host; each key gets its own RATE
  turn     A moment at which the limits let a record leave or a job start
  job      COMMAND, run for one record or for one batch of records
  try      One run of a job's command; a job that is retried has several
  refusal  A try that a server rejects for coming too fast, as with a 429
  RE       A regular expression";

/// The last line of `-h`.
const SHORT_NOTES: &str =
    "RATE is like 10/s, 100/min or 5MB/s. Try `seq 5 | leaky 2/s -t`, or see --help.";

/// The sections after the options, in `--help` and the man page. Blank lines separate the sections.
/// Each has a heading that ends in a colon, and a body indented by two spaces.
pub const NOTES: &str = r#"Rates and times:
  Records   10/s  0.5/s  100/min  5000/hour  1/3s  5/15s  1e6/s
  Bytes     960B/s  64kB/s (1000)  1.5MiB/s (1024)  10Mbit/s  10Mbps
  No limit  unlimited
  DURATION  500ms  30s  1h30m  2day; a bare 5 is 5s, except in -c

Markers:
  {}          The record            {#}          Its number, from 1
  {.}         Without extension     {/}  {/.}    Its file name
  {//}        Its directory         {3}          A column, with -F or --csv
  {city}      A cell, with --csv    {.user.id}   A value, with --json
  Add :url to percent-encode, or :json for a JSON string with its quotes:
  {:url}  {city:json}. Without braces, 3, city and .user.id are FIELDs.
  With -n, an argument with a marker is repeated for each record, but the
  values of :url and :json markers are joined with commas.
  {:headers}  With --adapt, a path for the reply's headers: curl -D {:headers}

Examples:
  Keep to a server's "5 a second". That needs --quota 5/s: RATE spaces the
  starts, but uneven network delays can bring six requests into one second.
    leaky 5/s --quota 5/s -j4 ids.txt \
      -- curl -fsSL 'https://api.example/{:url}' >> out
  Find an API's limit, survive hangs, and resume when run again. The
  list is locked while in use, so --done keeps out a second run.
    leaky 50/s -j16 --adapt --timeout 30s --retries 2 --done ok ids.txt \
      -- curl -fsSL -D {:headers} 'https://api.example/{:url}' >> out
  Tame a log whose entries start with a date. Keep errors and their traces:
    app | leaky 5/s -d -b 20 --mark --record-start '^\d{4}-' --pass ERROR
  Cap a backup, and change the cap while it runs:
    tar c data | leaky 5MiB/s --name backup > /mnt/data.tar
    leaky ctl backup rate 20MiB/s

Exit status:
  0     Success, including when records were dropped as requested
  1     Reading, writing or using a named bucket failed
  2     Bad usage
  3     --overflow fail stopped the run, or no turn came within --max-wait
        or the --timeout of `leaky wait`
  123   A job failed, or the server refused everything for an hour
  126   COMMAND cannot be run
  127   COMMAND was not found"#;

/// Returns the text of `-h`, which lists the common options in at most 48 lines.
pub fn short() -> String {
    let mut command = Cli::command()
        .help_template("{about}\n{usage-heading} {usage}\n\n{all-args}{after-help}")
        .after_help(SHORT_NOTES)
        .disable_help_flag(true)
        .disable_version_flag(true)
        .mut_subcommands(|subcommand| subcommand.hide(true))
        .mut_args(|arg| {
            let is_hidden = arg.is_positional() || arg.is_hide_short_help_set();
            let takes_values = arg.get_action().takes_values();
            arg.hide_short_help(is_hidden).hide_possible_values(takes_values)
        });
    command.render_help().to_string()
}

/// Returns the text of `--help`, which lists every option.
pub fn long() -> String {
    let mut command = Cli::command()
        .help_template(format!(
            "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{TERMS}\n\n{{all-args}}{{after-help}}"
        ))
        .after_help(format!("{NOTES}\n\n`man leaky` describes each option in detail."))
        .disable_help_flag(true)
        .mut_args(|arg| arg.hide_short_help(false));
    command.render_help().to_string()
}
