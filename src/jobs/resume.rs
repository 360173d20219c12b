//! The `--done` list of the records whose jobs have succeeded, and the `--joblog` file.
//!
//! The list has one *entry* for each record. A *plain* entry is the record's text, and makes a
//! later run skip the first equal record that no other entry has matched. A *numbered* entry is the
//! text, a tab, `#` and the record's number, and matches only the record with that number. Users
//! keep these lists, so both formats must stay readable.

use std::borrow::Cow;
use std::collections::HashSet;
use std::fs::{File, TryLockError};
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail};

use super::job::{Job, Record};
use super::settings::JobSettings;
use crate::input::{Fingerprint, Framing};
use crate::quote::quoted_name;
use crate::sys::AppendFile;

/// Separates a record's text from its number in a `--done` entry, as in `apple<TAB>#7`.
const NUMBER_SEPARATOR: &[u8] = b"\t#";

/// The opened `--done` and `--joblog` files, and the entries that the `--done` list already had.
#[derive(Default)]
pub struct JobFiles {
    pub(super) done: Option<EntryFile>,
    pub(super) listed: Listed,
    pub(super) log: Option<EntryFile>,
}

/// A file to which entries are appended: the `--done` list or the job log.
pub struct EntryFile {
    file: AppendFile,
    /// The file's name in messages, such as "--done file 'ok.txt'".
    name: String,
    /// The byte that ends each entry.
    ending: u8,
    /// Whether the run holds an exclusive lock on the file, as it does on the `--done` list.
    is_locked: bool,
}

/// Detects a record whose text has occurred before, so that its `--done` entry can include the
/// record's number. This is needed only if the command uses `{#}`, which gives equal records
/// different command lines.
///
/// Suppose that records 1 and 2 are both `a`, and only job 2 succeeds. The `--done` entry `a` would
/// make a resumed run skip record 1, the first match. The entry `a<TAB>#2` skips record 2.
pub struct Repeats {
    /// A hash of each distinct record that has been given a job in this run.
    seen: HashSet<u64>,
    /// The maximum number of hashes in `seen`.
    most: usize,
}

/// The entries that earlier runs wrote to the `--done` list.
#[derive(Default)]
pub struct Listed {
    /// A 128-bit hash of each entry, including duplicates, sorted for binary search.
    ///
    /// Each `--done` entry may skip only one input record. The lowest bit of the entry's hash is
    /// therefore a flag, which starts as 1 and is cleared when a record matches. Among equal hashes
    /// the first is cleared first, so the list stays sorted.
    entries: Vec<Fingerprint>,
    /// Whether any entry may end in a record number, as in `apple<TAB>#7`. If none does, a lookup
    /// needs to search only for the record's text.
    has_numbers: bool,
}

impl JobFiles {
    /// Opens the files and reads the `--done` list, whose entries may use up to `memory` bytes. The
    /// callback `open` is given an option's name and path, and opens that file for appending.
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
            files.done = Some(done.with_last_entry_ended()?);
        }
        if let Some(path) = &settings.log {
            let file = AppendFile::new(open("--joblog", path)?, path);
            let name = format!("--joblog file {}", quoted_name(path));
            files.log = Some(
                EntryFile { file, name, ending: b'\n', is_locked: false }
                    .with_last_entry_ended()?,
            );
        }
        Ok(files)
    }

    /// Returns the bytes of memory that the entries of the `--done` list use.
    pub fn memory(&self) -> u64 {
        self.listed.memory()
    }
}

impl EntryFile {
    /// Appends `entries` to the file. If the file has been renamed or removed, as by log rotation,
    /// its path is opened again first.
    pub fn append(&mut self, entries: &[u8]) -> Result<()> {
        let mut append = || {
            if self.file.follow()? {
                if self.is_locked {
                    // The file was replaced, so lock the new file. Another run may hold that lock
                    // already. The error is ignored, because this run's entries are correct even
                    // without the lock.
                    let _ = lock(self.file.file());
                }
                self.file.end_last_entry(self.ending)?;
            }
            self.file.append(entries)
        };
        append().with_context(|| format!("cannot write to {}", self.name))
    }

    /// Appends the entry terminator if the file does not end with one, as after editing by hand.
    fn with_last_entry_ended(self) -> Result<Self> {
        let ended = self.file.end_last_entry(self.ending);
        ended.with_context(|| format!("cannot write to {}", self.name))?;
        Ok(self)
    }
}

impl Listed {
    /// Reads a `--done` list that was written for input with the framing `records`. Fails if the
    /// entries need more than `memory` bytes.
    pub fn read(file: &File, records: Framing, memory: u64) -> Result<Self> {
        let ending = ending(records);
        let framing = if ending == b'\n' { Framing::Lines } else { Framing::Delimited(ending) };
        let mut reader = BufReader::with_capacity(64 << 10, file);
        let (mut listed, mut entry) = (Self::default(), Vec::new());
        while reader.by_ref().take(memory + 1).read_until(ending, &mut entry)? > 0 {
            if entry.len() as u64 > memory {
                bail!("it has an entry of more than half of --max-memory");
            } else if listed.entries.is_empty() {
                check_first_entry(&entry, framing)?;
            } else if listed.memory() >= memory {
                bail!("its entries need more than half of --max-memory, at 16 bytes each");
            }
            listed.has_numbers |= has_number_separator(&entry);
            listed.entries.push(unused_fingerprint(framing.text(&entry)));
            entry.clear();
        }
        listed.entries.sort_unstable();
        Ok(listed)
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Returns whether the list has an unused entry for `record`, and marks that entry as used. A
    /// line that is listed once but occurs twice in the input is therefore skipped only once.
    pub fn cross_off(&mut self, record: Record) -> bool {
        (self.has_numbers && self.cross_off_entry(&numbered_entry(record)))
            || (!self.entries.is_empty() && self.cross_off_entry(&plain_entry(record)))
    }

    fn cross_off_entry(&mut self, entry: &[u8]) -> bool {
        let wanted = unused_fingerprint(entry);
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
        // A hash table briefly needs up to 32 bytes for each element while it grows.
        Self { seen: HashSet::new(), most: (memory / 32) as usize }
    }

    /// Returns whether the `--done` entry for the record `text` must include the record's number,
    /// because the same text has occurred before. Including the number is always safe, so this also
    /// returns true if `seen` is full, or if `text` contains [`NUMBER_SEPARATOR`].
    pub fn is_repeat(&mut self, text: &[u8]) -> bool {
        self.seen.len() >= self.most
            || !self.seen.insert(Fingerprint::of(text).0[0])
            || has_number_separator(text)
    }
}

/// Returns the bytes to append to the `--done` list when `job` has succeeded.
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

/// Returns the `--done` entry for `record`, without a record number. A newline inside a CSV row is
/// written as the two characters `\n`, so that the entry stays on one line.
fn plain_entry(record: Record<'_>) -> Cow<'_, [u8]> {
    let text = record.text;
    if record.framing.is_lines() && text.contains(&b'\n') {
        text.split(|&byte| byte == b'\n').collect::<Vec<_>>().join(&br"\n"[..]).into()
    } else {
        text.into()
    }
}

fn numbered_entry(record: Record) -> Vec<u8> {
    [&plain_entry(record), NUMBER_SEPARATOR, record.number.to_string().as_bytes()].concat()
}

fn has_number_separator(text: &[u8]) -> bool {
    memchr::memchr_iter(b'\t', text).any(|at| text[at..].starts_with(NUMBER_SEPARATOR))
}

/// Returns the byte that ends each `--done` entry: a newline if the records are lines, and
/// otherwise NUL. NUL is safe because a record that contains NUL is never listed.
fn ending(records: Framing) -> u8 {
    if records.is_lines() { b'\n' } else { 0 }
}

/// Returns the hash of a `--done` entry, with the lowest bit set to mark the entry as unused.
fn unused_fingerprint(entry: &[u8]) -> Fingerprint {
    let Fingerprint([high, low]) = Fingerprint::of(entry);
    Fingerprint([high, low | 1])
}

fn lock(file: &File) -> Result<()> {
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!("another run is using it"),
        other => Ok(other?),
    }
}

/// Checks the first `entry` of a `--done` list for signs of a wrong delimiter or encoding, such as
/// UTF-16. No entry of such a list would match, so every job would run again.
fn check_first_entry(entry: &[u8], framing: Framing) -> Result<()> {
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
