//! The options that start a command for each record.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueHint};
use regex::bytes::{Regex, RegexBuilder};

use super::units;
use super::usage::usage;
use crate::input::QuotaRule;
use crate::jobs::{
    Command, CommandOptions, FieldSyntax, JobSettings, NoRetry, RefusalDetector, RetryPolicy,
    Syntax, why_curl_hides_refusals,
};
use crate::pace::Pacer;

#[derive(Args)]
#[command(next_help_heading = "Jobs")]
pub struct JobArgs {
    /// How many jobs run at once [default: 1]
    ///
    /// Above 1, each job's stdout is written in one piece when it ends.
    #[arg(short, long, value_name = "N", value_parser = units::ordinal, requires = "command")]
    pub jobs: Option<NonZeroUsize>,

    /// Give up to N records to one job
    ///
    /// An argument with a marker is repeated for each record, but :url and :json values are joined
    /// with commas. A batch fills for a second, or until RATE lets it start. RATE, -j and retries
    /// count jobs.
    #[arg(short = 'n', long, value_name = "N", value_parser = units::ordinal, requires = "command")]
    #[arg(conflicts_with_all = ["key_field", "key_regex", "tag"])]
    pub batch: Option<NonZeroUsize>,

    /// How many jobs of one key run at once
    ///
    /// A key that is at its limit delays no other.
    #[arg(long, value_name = "N", value_parser = units::ordinal, requires = "command", requires = "key")]
    #[arg(hide_short_help = true)]
    pub jobs_per_key: Option<NonZeroUsize>,

    /// The marker to use in place of {}
    #[arg(short = 'I', long, value_name = "TEXT", requires = "command", hide_short_help = true)]
    pub replace: Option<OsString>,

    /// Write the outputs in input order
    ///
    /// A slow job does not stop the others. Their output waits for it, in memory or in $TMPDIR.
    /// With --done, the jobs whose output was waiting for an interrupted one run again on a resume,
    /// to keep the order. A job that failed gets its place at the end.
    #[arg(short, long, requires = "command")]
    pub keep_order: bool,

    /// Start each line of output with its record
    ///
    /// That is the record and a tab, or TEMPLATE, which takes markers and \t: --tag='{},' adds the
    /// answer to a CSV row. It applies to stdout and stderr.
    #[arg(long, value_name = "TEMPLATE", num_args = 0..=1, require_equals = true, requires = "command")]
    pub tag: Option<Option<OsString>>,

    /// Pass on each line of stdout as it comes
    ///
    /// Lines of different jobs then take turns, so it does not go with the options that promise
    /// each result once or in order.
    #[arg(long, requires = "command", conflicts_with_all = ["keep_order", "done", "retries", "adapt"])]
    #[arg(hide_short_help = true)]
    pub line_buffer: bool,

    /// Give the record to the job as its stdin
    ///
    /// It comes with its ending, may be of any size, and is not appended as an argument.
    #[arg(long, requires = "command")]
    pub stdin: bool,

    /// End a try that runs longer than this
    ///
    /// Its process group gets SIGTERM, and SIGKILL a second later. It has failed, and may be retried.
    #[arg(long, value_name = "DURATION", value_parser = timeout, requires = "command")]
    pub timeout: Option<Duration>,

    /// Start a failed job again, up to N times
    ///
    /// Each try takes a turn, and finds its number in LEAKY_TRY. The stdout of a try that is
    /// retried goes to stderr.
    #[arg(long, value_name = "N", requires = "command")]
    pub retries: Option<u16>,

    /// The wait before the first retry [default: 1s]
    ///
    /// It doubles with each retry, up to a minute. 0 means none. A waiting retry holds no slot.
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    #[arg(requires = "command", hide_short_help = true)]
    pub retry_delay: Option<Duration>,

    /// Never retry a failure whose stderr matches
    ///
    /// Nor is it a refusal. The default matches an exhausted account, and a request that is too
    /// large for the limit.
    #[arg(long, value_name = "RE", value_parser = pattern, requires = "command", hide_short_help = true)]
    pub no_retry: Option<Regex>,

    /// Find the rate that the server allows, up to RATE
    ///
    /// A try is refused if it exits 75, or fails and its stderr has a Retry-After, status 429, 503
    /// or 529, or words such as "rate limit". Then only single probes start until one succeeds,
    /// and the rate is cut to what the server has accepted. A refused record is tried again and
    /// uses none of --retries. With keys, each key adapts by itself.
    ///
    /// Call curl with -fsS. It reports a Retry-After with
    /// -w '%{onerror}%{stderr}Retry-After: %header{retry-after}\n'.
    #[arg(long, requires = "command")]
    pub adapt: bool,

    /// What a refused try has on its stderr
    ///
    /// It replaces the pattern of --adapt. Exit status 75 still counts.
    #[arg(long, value_name = "RE", value_parser = pattern, requires = "adapt", hide_short_help = true)]
    pub refused: Option<Regex>,

    /// Stop after N records have failed in a row
    ///
    /// Nothing new starts, running jobs finish, and the exit status is 123. While N records in a
    /// row wait for a retry, only those retries start.
    #[arg(long, value_name = "N", value_parser = units::ordinal, requires = "command")]
    #[arg(hide_short_help = true)]
    pub halt_after: Option<NonZeroUsize>,

    /// List jobs that succeed, and skip those listed
    ///
    /// The same command then resumes a run; send stdout to a file with >>. The stdout of a job
    /// that fails goes to stderr, since it will run again.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "command")]
    pub done: Option<PathBuf>,

    /// Append a line of JSON for each try
    ///
    /// Its keys are seq, record, try, start, seconds, outcome, exit, signal and stderr.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "command", hide_short_help = true)]
    pub joblog: Option<PathBuf>,

    /// Let records be code or options
    ///
    /// Without this, a marker in a shell's -c script is refused, and a job fails if its record
    /// could be run as code by ssh or an inline program, or be taken as an option.
    #[arg(long, requires = "command", hide_short_help = true)]
    pub trusted: bool,
}

/// `None` if there is no command.
pub fn settings(
    command: &[OsString],
    args: &JobArgs,
    fields: FieldSyntax,
    quotas: &[QuotaRule],
    pacer: Pacer,
) -> Result<Option<JobSettings>> {
    if command.is_empty() {
        return Ok(None);
    }
    let syntax = match args.replace.as_deref().map(OsStr::as_bytes) {
        Some(b"") => return Err(usage("--replace '' is empty; give a marker, as in `-I %`")),
        Some(marker) => Syntax::Only(marker),
        None => Syntax::Braces(fields),
    };
    if args.no_retry.is_some() && args.retries.is_none() && !args.adapt {
        return Err(usage("--no-retry has no effect without --retries or --adapt"));
    }
    if let Some(cause) =
        why_curl_hides_refusals(command).filter(|_| args.adapt && args.refused.is_none())
    {
        return Err(usage(format!("--adapt would miss refusals: {cause}")));
    }
    let batch = args.batch.map_or(1, NonZeroUsize::get);
    let tag = args.tag.as_ref().map(Option::as_deref);
    let relies_on_exit_status = match (&args.done, args.retries) {
        (Some(_), _) => Some("--done"),
        (None, Some(1..)) => Some("--retries"),
        _ => None,
    };
    let options = CommandOptions {
        syntax,
        appends_record: !args.stdin,
        trusted: args.trusted,
        takes_batches: batch > 1,
        relies_on_exit_status,
        tag,
    };
    Ok(Some(JobSettings {
        command: Command::new(command, options)?.into(),
        batch,
        quotas: quotas.into(),
        pacer,
        slots: args.jobs.map_or(1, NonZeroUsize::get),
        slots_per_key: args.jobs_per_key,
        stdin: args.stdin,
        keep_order: args.keep_order,
        line_buffer: args.line_buffer,
        timeout: args.timeout,
        retry: RetryPolicy {
            retries: args.retries.unwrap_or(0).into(),
            delay: args.retry_delay.unwrap_or(Duration::from_secs(1)),
        },
        detector: args.adapt.then(|| RefusalDetector { custom: args.refused.clone() }),
        no_retry: NoRetry { custom: args.no_retry.clone() },
        halt_after: args.halt_after,
        done: args.done.clone(),
        log: args.joblog.clone(),
    }))
}

/// `^` and `$` match at each line, as stderr may have several.
fn pattern(text: &str) -> Result<Regex, String> {
    let pattern = RegexBuilder::new(text).multi_line(true).crlf(true).build();
    pattern.map_err(|error| error.to_string())
}

fn timeout(text: &str) -> Result<Duration, String> {
    match units::duration(text)? {
        Duration::ZERO => {
            Err("every job would time out; for no limit, leave the option out".into())
        }
        time => Ok(time),
    }
}
