//! The `--done` file, a plain list of the records whose jobs succeeded, and the `--joblog` file.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::job::Job;
use super::settings::JobSettings;
use crate::input::{Fingerprint, Framing, Record};
use crate::quote::quoted_name;
use crate::sys::AppendFile;

/// What stands between a record and its number.
const NUMBER_SIGN: &[u8] = b"\t#";

#[derive(Default)]
pub struct JobFiles {
    pub(super) done: Option<EntryFile>,
    pub(super) listed: Listed,
    pub(super) log: Option<EntryFile>,
}

pub struct EntryFile {
    file: AppendFile,
    /// Such as "--done file 'ok.txt'".
    name: String,
    ending: u8,
    is_locked: bool,
}

/// Finds the records that have to be listed with their number, if the command uses `{#}`.
///
/// A plain entry stands for the first equal record that has no entry of its own. So it is right
/// for a record unless an equal one before it also got a job in this run, which may yet fail.
pub struct Repeats {
    seen: HashSet<u64>,
    most: usize,
}

/// What earlier runs have listed as done.
#[derive(Default)]
pub struct Listed {
    /// In order, once for each time that it is listed. The lowest bit of each is set until it is
    /// crossed off. Clearing that in the first of equal entries keeps the order.
    entries: Vec<Fingerprint>,
    has_numbers: bool,
}

impl JobFiles {
    /// `open` opens the file of an option for appending. The list may take up to `memory`.
    pub fn open(
        settings: &JobSettings,
        records: Framing,
        memory: u64,
        mut open: impl FnMut(&'static str, &Path) -> Result<File>,
    ) -> Result<Self> {
        let mut files = Self::default();
        if let Some(path) = &settings.done {
            let file = open("--done", path)?;
            let name = format!("--done file {}", quoted_name(path));
            if file.metadata()?.is_file() {
                let listed = lock(&file).and_then(|()| Listed::read(&file, records, memory));
                files.listed = listed.with_context(|| format!("cannot use {name}"))?;
            }
            let file = AppendFile::new(file, path);
            let done = EntryFile { file, name, ending: ending(records), is_locked: true };
            files.done = Some(done.ended()?);
        }
        if let Some(path) = &settings.log {
            let file = AppendFile::new(open("--joblog", path)?, path);
            let name = format!("--joblog file {}", quoted_name(path));
            files.log = Some(EntryFile { file, name, ending: b'\n', is_locked: false }.ended()?);
        }
        Ok(files)
    }

    /// What the entries of the `--done` list take.
    pub fn memory(&self) -> u64 {
        self.listed.memory()
    }
}

impl EntryFile {
    pub fn append(&mut self, entries: &[u8]) -> Result<()> {
        let mut append = || {
            if self.file.follow()? {
                if self.is_locked {
                    // If a second run has got in meanwhile, the entries are still true.
                    let _ = lock(self.file.file());
                }
                self.file.end_last_entry(self.ending)?;
            }
            self.file.append(entries)
        };
        append().with_context(|| format!("cannot write to {}", self.name))
    }

    fn ended(self) -> Result<Self> {
        let ended = self.file.end_last_entry(self.ending);
        ended.with_context(|| format!("cannot write to {}", self.name))?;
        Ok(self)
    }
}

impl Listed {
    /// Reads a list of such `records`.
    pub fn read(file: &File, records: Framing, memory: u64) -> Result<Self> {
        let ending = ending(records);
        let framing = if ending == b'\n' { Framing::Lines } else { Framing::Delimited(ending) };
        let mut reader = BufReader::with_capacity(64 << 10, file);
        let (mut listed, mut entry) = (Self::default(), Vec::new());
        while reader.by_ref().take(memory + 1).read_until(ending, &mut entry)? > 0 {
            if entry.len() as u64 > memory {
                bail!("it has an entry of more than half of --max-memory");
            } else if listed.entries.is_empty() {
                check_first(&entry, framing)?;
            } else if listed.memory() >= memory {
                bail!("its entries need more than half of --max-memory, at 16 bytes each");
            }
            listed.has_numbers |= has_number_sign(&entry);
            listed.entries.push(unused(framing.text(&entry)));
            entry.clear();
        }
        listed.entries.sort_unstable();
        Ok(listed)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether there was an entry left for `record`.
    pub fn cross_off(&mut self, record: Record) -> bool {
        (self.has_numbers && self.cross_off_entry(&numbered_entry(record)))
            || (!self.entries.is_empty() && self.cross_off_entry(&plain_entry(record)))
    }

    fn cross_off_entry(&mut self, entry: &[u8]) -> bool {
        let wanted = unused(entry);
        let at = self.entries.partition_point(|&entry| entry < wanted);
        let is_there = self.entries.get(at) == Some(&wanted);
        if is_there {
            self.entries[at].0[1] &= !1;
        }
        is_there
    }

    fn memory(&self) -> u64 {
        size_of_val(&self.entries[..]) as u64
    }
}

impl Repeats {
    pub fn new(memory: u64) -> Self {
        // A table that grows takes up to this much for each.
        Self { seen: HashSet::new(), most: (memory / 32) as usize }
    }

    /// A number is never wrong, so with its memory used up it says so of every record.
    pub fn is_repeat(&mut self, text: &[u8]) -> bool {
        self.seen.len() >= self.most
            || !self.seen.insert(Fingerprint::of(text).0[0])
            || has_number_sign(text)
    }
}

/// What the list gets when `job` has succeeded.
pub fn entries(job: &Job) -> Vec<u8> {
    let mut entries = Vec::new();
    for record in job.records() {
        if record.is_repeat {
            entries.append(&mut numbered_entry(record));
        } else {
            entries.extend_from_slice(&plain_entry(record));
        }
        entries.push(ending(record.framing));
    }
    entries
}

/// A CSV row may hold newlines, which are written as `\n`.
fn plain_entry(record: Record<'_>) -> Cow<'_, [u8]> {
    let text = record.text;
    if record.framing.is_lines() && text.contains(&b'\n') {
        text.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&br"\n"[..]).into()
    } else {
        text.into()
    }
}

fn numbered_entry(record: Record) -> Vec<u8> {
    [&plain_entry(record), NUMBER_SIGN, record.number.to_string().as_bytes()].concat()
}

fn has_number_sign(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\t', text).any(|at| text[at..].starts_with(NUMBER_SIGN))
}

/// Lines for lines. Other records may hold a newline, but no argument holds a NUL.
fn ending(records: Framing) -> u8 {
    if records.is_lines() { b'\n' } else { 0 }
}

fn unused(entry: &[u8]) -> Fingerprint {
    let Fingerprint([high, low]) = Fingerprint::of(entry);
    Fingerprint([high, low | 1])
}

fn lock(file: &File) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is using it"),
        other => Ok(other?),
    }
}

/// Read with the wrong delimiter, a whole list would look like one entry.
fn check_first(entry: &[u8], framing: Framing) -> Result<()> {
    let has_ending = entry.last().copied() == framing.delimiter();
    if framing.is_lines() {
        if entry.contains(&0) || entry.starts_with(b"\xff\xfe") {
            bail!("it is not UTF-8 lines: either UTF-16, or from a run with -0");
        } else if !has_ending && framing.text(entry).contains(&b'\r') {
            bail!(r"its lines end in CR alone; convert it with `tr '\r' '\n'`");
        }
    } else if !has_ending && entry.contains(&b'\n') {
        bail!("it holds lines, and this run's entries end in NUL");
    }
    Ok(())
}
