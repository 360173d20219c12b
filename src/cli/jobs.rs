//! The options for jobs, which apply when a command follows `--`.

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
#[command(next_help_heading = "Jobs (with -- COMMAND)")]
pub struct JobArgs {
    /// How many jobs run at once [default: 1]
    ///
    /// If N is above 1, leaky collects each job's stdout and writes it in one piece when the job
    /// ends.
    #[arg(short, long, value_name = "N", value_parser = units::positive_count, requires = "command")]
    pub jobs: Option<NonZeroUsize>,

    /// Give up to N records to one job
    ///
    /// An argument with a marker is repeated for each record, but the values of :url and :json
    /// markers are joined with commas. leaky refuses to repeat an argument of curl, or one that
    /// contains :// or =. A batch that is not full waits one second for more records, or longer if
    /// RATE does not let it start yet. RATE, -j and --retries count jobs, not records.
    #[arg(short = 'n', long, value_name = "N", value_parser = units::positive_count, requires = "command")]
    #[arg(conflicts_with_all = ["key_field", "key_regex", "tag"])]
    pub batch: Option<NonZeroUsize>,

    /// How many jobs of one key run at once
    ///
    /// A key that has reached this limit does not delay other keys.
    #[arg(long, value_name = "N", value_parser = units::positive_count, requires = "command", requires = "key")]
    #[arg(hide_short_help = true)]
    pub jobs_per_key: Option<NonZeroUsize>,

    /// Use TEXT in place of {}
    ///
    /// Other markers, such as {.} and {#}, are then passed to the command unchanged. Only
    /// {:headers} still works.
    #[arg(short = 'I', long, value_name = "TEXT", requires = "command", hide_short_help = true)]
    pub replace: Option<OsString>,

    /// Write the results in input order
    ///
    /// A slow job does not stop later jobs. Their output waits in memory or in $TMPDIR. With
    /// --done, if a job is interrupted, the later jobs whose output was waiting also run again when
    /// you resume. If a job fails and then succeeds when you resume, its output comes at the end.
    #[arg(short, long, requires = "command")]
    pub keep_order: bool,

    /// Start each line of output with its record
    ///
    /// The default tag is the record and a tab. TEMPLATE may contain markers and \t, as in
    /// --tag='{id}\t'. Both stdout and stderr are tagged.
    #[arg(long, value_name = "TEMPLATE", num_args = 0..=1, require_equals = true, requires = "command")]
    pub tag: Option<Option<OsString>>,

    /// Write each line of a job's stdout as it comes
    ///
    /// The lines of different jobs are then interleaved. This cannot be combined with -k, --done,
    /// --retries or --adapt, which hold output back until a job has ended.
    #[arg(long, requires = "command", conflicts_with_all = ["keep_order", "done", "retries", "adapt"])]
    #[arg(hide_short_help = true)]
    pub line_buffer: bool,

    /// Give the record to the job as its stdin
    ///
    /// The record includes its line ending and may be of any size. It is not appended as an
    /// argument.
    #[arg(long, requires = "command")]
    pub stdin: bool,

    /// End a command that runs longer than this
    ///
    /// The command's process group gets SIGTERM, and SIGKILL a second later. The try counts as
    /// failed, so --retries applies.
    #[arg(long, value_name = "DURATION", value_parser = timeout, requires = "command")]
    pub timeout: Option<Duration>,

    /// Start a failed job again, up to N times
    ///
    /// Each try takes a turn. LEAKY_TRY tells the command the number of the try. If a try is
    /// retried, its stdout goes to stderr. A curl command must have -f, so that an HTTP error fails
    /// the try, or else --no-fail.
    #[arg(long, value_name = "N", requires = "command")]
    pub retries: Option<u16>,

    /// The delay before the first retry [default: 1s]
    ///
    /// The delay doubles with each retry, up to a minute. 0 means no delay. A job that is waiting
    /// for its retry does not count toward -j.
    #[arg(long, value_name = "DURATION", value_parser = units::duration)]
    #[arg(requires = "command", hide_short_help = true)]
    pub retry_delay: Option<Duration>,

    /// Never retry a failed job whose stderr matches RE
    ///
    /// --adapt does not treat such a failure as a refusal either. The default pattern matches two
    /// kinds of error: the account has no credit left, or a single request exceeds the server's
    /// rate limit.
    #[arg(long, value_name = "RE", value_parser = pattern, requires = "command", hide_short_help = true)]
    pub no_retry: Option<Regex>,

    /// Find the rate that the server allows, up to RATE
    ///
    /// Call curl with -fsS -D {:headers}. leaky then reads each reply's headers. A try counts as
    /// refused if its status is 429, 503 or 529, or a 403 about a rate limit. If the headers show
    /// that the server's limit is used up, leaky waits until that limit resets.
    ///
    /// Without {:headers}, a failed try counts as refused if its stderr shows one of those
    /// statuses, a Retry-After, or words such as "rate limit". Exit status 75 always counts as a
    /// refusal.
    ///
    /// After a refusal, leaky runs one try at a time until one succeeds. It then continues at a
    /// lower rate, based on what the server has accepted. Sporadic 503s and 529s do not lower the
    /// rate. A refused job is tried again without using up --retries. With keys, each key adapts
    /// separately.
    #[arg(long, requires = "command")]
    pub adapt: bool,

    /// For --adapt, the text on stderr that means a refusal
    ///
    /// leaky searches for RE instead of words such as "rate limit". Exit status 75 still counts as
    /// a refusal.
    #[arg(long, value_name = "RE", value_parser = pattern, requires = "adapt", hide_short_help = true)]
    pub refused: Option<Regex>,

    /// Stop after N jobs in a row have failed
    ///
    /// No new job starts, running jobs finish, and the exit status is 123. If N jobs in a row have
    /// failed but may still be retried, leaky runs their retries before it starts any new job.
    #[arg(long, value_name = "N", value_parser = units::positive_count, requires = "command")]
    #[arg(hide_short_help = true)]
    pub halt_after: Option<NonZeroUsize>,

    /// List jobs that succeed, and skip those listed
    ///
    /// To resume a run, give the same command line again, and append stdout to a file with >>. The
    /// stdout of a failed job goes to stderr, because that job will run again. A curl command must
    /// have -f, so that an HTTP error fails the job, or else --no-fail.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "command")]
    pub done: Option<PathBuf>,

    /// Append a line of JSON to FILE for each try
    ///
    /// Its keys are seq, record, try, start, seconds, outcome, exit, signal and stderr.
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, requires = "command", hide_short_help = true)]
    pub joblog: Option<PathBuf>,

    /// Allow records to be code, options or curl's @FILE
    ///
    /// Without this option, leaky rejects a shell script that contains a marker or that would
    /// ignore a record. It also fails a job whose record could act as code (as in ssh or python
    /// -c), act as an option, or make curl read a local file.
    #[arg(long, requires = "command", hide_short_help = true)]
    pub trusted: bool,
}

/// Validates the job options and parses `command`. Returns `None` if there is no command.
pub fn settings(
    command: &[OsString],
    args: &JobArgs,
    fields: FieldSyntax,
    quotas: &[QuotaRule],
    pacer: Pacer,
    is_dry_run: bool,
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
        batch,
        relies_on_exit_status,
        adapts: args.adapt,
        is_dry_run,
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

/// Compiles a pattern for a job's stderr. `^` and `$` match at the start and end of every line.
fn pattern(text: &str) -> Result<Regex, String> {
    let pattern = RegexBuilder::new(text).multi_line(true).crlf(true).build();
    pattern.map_err(|error| error.to_string())
}

/// Parses the value of `--timeout`, which must not be zero.
fn timeout(text: &str) -> Result<Duration, String> {
    match units::duration(text)? {
        Duration::ZERO => {
            Err("every job would time out; for no limit, leave the option out".into())
        }
        time => Ok(time),
    }
}
