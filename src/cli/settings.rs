//! Combines the parsed groups of options into [`Settings`], and rejects options that conflict.

use std::path::PathBuf;

use anyhow::Result;

use super::args::{Cli, Throttle};
use super::invocation::Invocation;
use super::units::Amount;
use super::{bucket, generated, jobs, keys, limits, named, records};
use crate::bucket::BucketSettings;
use crate::input::{Content, Framing, InputSettings, Measure, QuotaRule, Source};
use crate::jobs::FieldSyntax;
use crate::output::{Mark, StreamSettings};
use crate::pace::{Pacer, Rate, Unit};
use crate::report::{StatsFormat, Total};
use crate::run::{Destination, ReportSettings, Settings};

/// Converts the arguments that clap has parsed to an [`Invocation`].
pub fn resolve(Cli { subcommand, throttle: args }: Cli) -> Result<Invocation> {
    Ok(match (subcommand, args.generate, args.rate) {
        (Some(command), ..) => named::resolve(command)?,
        (None, Some(document), _) => Invocation::Print(generated::text(document).into()),
        (None, None, rate) => {
            Invocation::Throttle(Box::new(settings(rate.expect("clap requires it"), args)?))
        }
    })
}

/// Builds the settings of the main form, `leaky RATE`.
fn settings(rate: Rate, args: Throttle) -> Result<Settings> {
    // `unlimited` has no unit of its own, so it takes the unit of another rate or of `--burst`.
    let other_unit = args.keys.unit().or(args.limits.burst.map(|Amount(_, unit)| unit));
    let rate = other_unit.map_or(rate, |unit| rate.preferring(unit));
    let columns = records::columns(&args.records)?;
    let fields = FieldSyntax { columns: &columns, json: args.records.json };
    let key_rule = keys::key_rule(&args.keys, &columns)?;
    let overflow = bucket::overflow(&args.bucket)?;
    let is_dry_run = args.time.dry_run;
    let has_jobs = !args.command.is_empty();
    let (quotas, costs) = limits::quotas(&args.limits, &columns)?;
    let needs_records = rate.unit() == Unit::Records
        || overflow.drops()
        || !args.reports.timestamp.is_empty()
        || key_rule.is_some()
        || quotas.iter().any(|rule| rule.measure != Measure::Bytes)
        || args.logs.needs_records()
        || args.time.replay.is_some()
        || has_jobs;
    let pacer = limits::pacer(rate, args.limits.burst)?;
    let (overall, per_key) = match key_rule {
        Some(_) => {
            (Pacer::new(keys::total(rate, &args.keys, args.limits.name.is_some())?, 1), Some(pacer))
        }
        None => (pacer, None),
    };
    let jobs = jobs::settings(&args.command, &args.jobs, fields, &quotas, pacer, is_dry_run)?;
    let marked = jobs.iter().flat_map(|jobs| jobs.command.fields());
    let fields_in_use = marked
        .chain(args.keys.key_field.clone())
        .chain(args.time.time_field.clone())
        .chain(quotas.iter().filter_map(QuotaRule::field))
        .collect();
    let framing = records::framing(&args.records, args.bucket.max_memory, needs_records)?;
    let record_start = args.logs.record_start()?;
    let default_mark = Mark::default_text(args.records.json, key_rule.is_some());
    let mark = args.logs.mark(framing, overflow, has_jobs, default_mark)?;
    let records = &args.records;
    // Find out whether any option says how the input divides into records. If none does, as in
    // `leaky 1MB/s -d`, leaky assumes lines, and must check that the input is not binary.
    let is_record_stated = framing != Framing::Lines
        || records.lines
        || records.json
        || records.delimiter.is_some()
        || record_start.is_some();
    let content = if has_jobs {
        Content::JobList
    } else if records.csv {
        Content::Csv
    } else if args.time.replay.is_some() {
        Content::Log
    } else if overflow.drops() && rate.unit() == Unit::Bytes && !is_record_stated {
        Content::PresumedLines
    } else {
        Content::Stream
    };
    let input = InputSettings {
        csv: records::csv(&args.records, fields_in_use, args.bucket.max_memory, has_jobs)?,
        content,
        costs,
        keeps_layout: has_jobs
            || mark.is_some()
            || args.bucket.dropped.is_some()
            || args.time.time_field.is_some(),
        replay: args.time.replay(&columns)?,
        ignores_pauses: is_dry_run,
        max_memory: args.bucket.max_memory,
        framing,
        sources: sources(&args.files),
        key_rule: match record_start {
            Some(_) => key_rule.map(|rule| rule.multiline(framing)),
            None => key_rule,
        },
        record_start,
        pass: args.logs.pass()?,
    };
    let name = args.limits.name.as_deref().map(named::location).transpose()?;
    Ok(Settings {
        input,
        bucket: BucketSettings {
            overall,
            per_key,
            key_rates: keys::key_rates(rate, &args.keys)?,
            quotas,
            adapts: !is_dry_run && jobs.as_ref().is_some_and(|jobs| jobs.detector.is_some()),
            is_replay: args.time.replay.is_some(),
            overflow,
            capacity: args.bucket.capacity,
            max_memory: args.bucket.max_memory,
            input_is_complete: false,
        },
        name: name.filter(|_| !is_dry_run),
        destination: match jobs {
            Some(jobs) => Destination::Jobs(jobs.into()),
            None => Destination::Stdout(StreamSettings {
                hold_for: bucket::hold_for(&args.bucket),
                mark,
                has_exempt: !args.logs.pass.is_empty(),
            }),
        },
        reports: ReportSettings {
            stamps: args.reports.timestamp.concat(),
            dropped: args.bucket.dropped.filter(|_| !is_dry_run),
            stats: args.reports.stats.or(is_dry_run.then_some(StatsFormat::Text)),
            progress: args.reports.progress && !is_dry_run,
            size: args.reports.size.map(|Amount(amount, unit)| Total::Given(unit, amount)),
            quiet: args.reports.quiet,
        },
        drain: args.bucket.drain,
        max_wait: args.bucket.max_wait,
        is_dry_run,
    })
}

/// Returns the inputs to read, in order. `-` and an empty list both mean stdin.
fn sources(files: &[PathBuf]) -> Vec<Source> {
    let source = |path: &PathBuf| {
        if path.as_os_str() == "-" { Source::Stdin } else { Source::File(path.clone()) }
    };
    if files.is_empty() { vec![Source::Stdin] } else { files.iter().map(source).collect() }
}
