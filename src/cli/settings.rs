//! Turns arguments into settings, refusing those that contradict each other.

use std::ffi::{OsStr, OsString};
use std::num::NonZeroUsize;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::ValueEnum;
use memchr::memmem;
use regex::bytes::Regex;

use super::args::{Action, Cli, Document, OverflowMode, Shared, Throttle};
use super::units::Amount;
use super::{Invocation, completions, manual, shell, usage};
use crate::bucket::{Framing, Overflow, Rules, Scope};
use crate::console::{escaped, quoted_name};
use crate::intake::{KeyRule, Source};
use crate::outlet::{Command, JobSettings, Stamp};
use crate::pace::{Pacer, Rate, Unit};
use crate::report::StatsFormat;
use crate::run::{Destination, Settings, WaitSettings};
use crate::store::{Location, Order};

pub fn resolve(Cli { subcommand, throttle: args }: Cli) -> Result<Invocation> {
    Ok(match (subcommand, args.generate, args.rate) {
        (Some(Shared::Wait { rate, name, timeout, burst, quiet }), ..) => {
            if rate.unit() == Unit::Bytes {
                return Err(usage(format!(
                    "a turn has no size, so `wait` cannot take the byte rate {rate}"
                )));
            }
            Invocation::Wait(WaitSettings {
                name: location(&name)?,
                pacer: pacer(rate, burst)?,
                timeout,
                quiet,
            })
        }
        (Some(Shared::Ctl { name, action }), ..) => {
            Invocation::Control(location(&name)?, order(action))
        }
        (None, Some(document), _) => Invocation::Print(render(document)),
        (None, None, rate) => {
            Invocation::Throttle(Box::new(settings(rate.expect("clap requires it"), args)?))
        }
    })
}

fn settings(rate: Rate, args: Throttle) -> Result<Settings> {
    refuse_value_as_file(&args)?;
    let key_rule = key_rule(&args)?;
    let overflow = overflow(&args)?;
    let has_jobs = !args.command.is_empty();
    let needs_records =
        overflow.drops() || !args.timestamp.is_empty() || key_rule.is_some() || has_jobs;
    let rules = Rules {
        pacer: pacer(rate, args.burst)?,
        scope: if key_rule.is_some() { key_scope(rate, &args)? } else { Scope::Everything },
        framing: framing(&args, needs_records || rate.unit() == Unit::Records)?,
        overflow,
        room: args.capacity,
        max_memory: args.max_memory,
        job_slots: has_jobs.then(|| args.jobs.unwrap_or(NonZeroUsize::MIN)),
        input_is_complete: false,
    };
    let source = |path: &PathBuf| {
        if path.as_os_str() == "-" { Source::Stdin } else { Source::File(path.clone()) }
    };
    Ok(Settings {
        rules,
        sources: if args.files.is_empty() {
            vec![Source::Stdin]
        } else {
            args.files.iter().map(source).collect()
        },
        key_rule,
        name: args.name.as_deref().map(location).transpose()?,
        destination: destination(&args)?,
        stamps: args.timestamp,
        dropped: args.dropped,
        stats: args.stats,
        progress: args.progress,
        quiet: args.quiet,
    })
}

/// The values of `-t` and `--stats` are optional, so without `=` they are taken for FILEs.
fn refuse_value_as_file(args: &Throttle) -> Result<()> {
    for word in args.files.iter().filter_map(|path| path.to_str()) {
        let option = if !args.timestamp.is_empty()
            && word.split(',').all(|kind| Stamp::from_str(kind, false).is_ok())
        {
            "--timestamp"
        } else if args.stats.is_some() && StatsFormat::from_str(word, false).is_ok() {
            "--stats"
        } else {
            continue;
        };
        if !Path::new(word).exists() {
            return Err(usage(format!(
                "there is no file '{word}'; for the option, write {option}={word}"
            )));
        }
    }
    Ok(())
}

fn pacer(rate: Rate, burst: Option<Amount>) -> Result<Pacer> {
    match (rate.unit(), burst) {
        (_, None) => Ok(Pacer::new(rate, 1)),
        (unit, Some(Amount(amount, given))) if unit == given => Ok(Pacer::new(rate, amount)),
        (Unit::Records, Some(Amount(bytes, _))) => Err(usage(format!(
            "{rate} counts records and --burst {bytes}B counts bytes; give a count, as in `--burst 5`"
        ))),
        (Unit::Bytes, Some(Amount(count, _))) => Err(usage(format!(
            "{rate} counts bytes and --burst {count} counts records; give a size, as in `--burst 64kB`"
        ))),
    }
}

fn key_scope(rate: Rate, args: &Throttle) -> Result<Scope> {
    match args.total {
        Some(total) if total.unit() != rate.unit() => Err(usage(format!(
            "{rate} counts {} and --total {total} counts {}; they must agree, as in `leaky 2/s --key-field 1 --total 50/s`",
            rate.unit(),
            total.unit()
        ))),
        None if args.name.is_some() => Err(usage(
            "with keys, --name shares the --total rate, so give one, as in `leaky 2/s --key-field 1 --total 50/s --name api`",
        )),
        total => Ok(Scope::EachKey { total }),
    }
}

fn key_rule(args: &Throttle) -> Result<Option<KeyRule>> {
    if let Some(pattern) = &args.key_regex {
        let regex = Regex::new(pattern).map_err(|error| {
            let pattern = quoted_name(pattern);
            usage(format!(
                "invalid --key-regex {pattern}: {error}\nFor the host of a URL, use '//([^/]+)'"
            ))
        })?;
        return Ok(Some(KeyRule::pattern(regex)));
    }
    let separator = match args.field_separator.as_deref().map(OsStr::as_bytes) {
        Some(b"") => {
            return Err(usage(
                "--field-separator '' is empty; give the text between fields, as in `-F ,`",
            ));
        }
        Some(br"\t") => Some(&b"\t"[..]),
        other => other,
    };
    Ok(args.key_field.map(|field| KeyRule::field(field, separator)))
}

fn overflow(args: &Throttle) -> Result<Overflow> {
    Ok(match (args.overflow, args.drop) {
        (Some(OverflowMode::DropNewest), _) | (None, true) => Overflow::DropNewest,
        (Some(_), true) => {
            return Err(usage("--drop means `--overflow drop-newest`; give only one of them"));
        }
        (None | Some(OverflowMode::Block), false) => Overflow::Block,
        (Some(OverflowMode::DropOldest), false) => Overflow::DropOldest,
        (Some(OverflowMode::Fail), false) => Overflow::Fail,
    })
}

fn framing(args: &Throttle, needs_records: bool) -> Result<Framing> {
    Ok(match args.chunk {
        Some(size) => {
            let fits = usize::try_from(size)
                .ok()
                .and_then(NonZeroUsize::new)
                .filter(|_| size <= args.max_memory);
            let too_large =
                || usage(format!("--chunk {size}B is more than --max-memory; try `--chunk 64KiB`"));
            Framing::Chunks(fits.ok_or_else(too_large)?)
        }
        None if args.null => Framing::Null,
        None if args.lines || needs_records => Framing::Lines,
        None => Framing::Stream,
    })
}

fn destination(args: &Throttle) -> Result<Destination> {
    let Some((program, arguments)) = args.command.split_first() else {
        return Ok(Destination::Stdout { write_ahead: args.write_ahead });
    };
    let marker = args.replace.as_deref().map_or(&b"{}"[..], OsStr::as_bytes);
    if marker.is_empty() {
        return Err(usage("--replace '' is empty; give a marker, as in `-I %`"));
    }
    refuse_record_as_code(&args.command, marker)?;
    Ok(Destination::Jobs(JobSettings {
        command: Command::new(program, arguments, marker)?,
        retries: args.retries.unwrap_or(0).into(),
        done: args.done.clone(),
    }))
}

fn refuse_record_as_code(command: &[OsString], marker: &[u8]) -> Result<()> {
    let has_marker = |word: &OsString| memmem::find(word.as_bytes(), marker).is_some();
    let appended = !command.iter().any(has_marker);
    let is_record = |index: usize| command.get(index).map_or(appended, has_marker);
    if let Some(index) = shell::scripts(command).chain([0]).find(|&index| is_record(index)) {
        let place = command
            .get(index)
            .map_or("as the script".into(), |word| format!("in {}", quoted_name(word)));
        let marker = escaped(marker);
        return Err(usage(format!(
            "a record {place} would be run as code. Pass it as an argument: sh -c '... \"$1\"' _ {marker}"
        )));
    }
    Ok(())
}

fn location(name: &OsStr) -> Result<Location> {
    Location::parse(name).map_err(usage)
}

fn render(document: Document) -> String {
    match document {
        Document::Man => manual::man_page(),
        Document::Bash => completions::bash(),
        Document::Zsh => completions::zsh(),
        Document::Fish => completions::fish(),
    }
}

fn order(action: Action) -> Order {
    match action {
        Action::Status { json } => Order::Status { json },
        Action::Pause => Order::Pause,
        Action::Resume => Order::Resume,
        Action::Reset => Order::Reset,
        Action::Rate { rate } => Order::Rate(rate),
    }
}
