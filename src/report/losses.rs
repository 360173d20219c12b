//! What becomes of records that are not sent: the `--dropped` file, and whose they were.

use std::cmp::Reverse;
use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock};

use anyhow::{Context, Result};
use foldhash::HashMap;

use super::dropped_file::DroppedFile;
use crate::input::{Framing, Key, Segment};
use crate::quote::{quoted, quoted_name};
use crate::sys::MainWaker;

const KEYS_NAMED: usize = 3;
/// With more keys than this, the half that have lost least are forgotten.
const KEYS_COUNTED: usize = 4096;
const LONGEST_KEY: usize = 100;

pub struct Losses {
    /// With its name, for messages. The main thread never locks it, as a write may block.
    file: Option<(Mutex<DroppedFile>, String)>,
    has_given_up: AtomicBool,
    news: AtomicBool,
    waker: MainWaker,
    keys: Mutex<HashMap<Key, KeyLosses>>,
    /// What there is to say of a record that was read only in part.
    fragment: OnceLock<String>,
}

struct KeyLosses {
    name: Vec<u8>,
    in_all: u64,
    /// Since the last notice.
    lately: u64,
}

impl Losses {
    pub fn new(file: Option<(File, &Path)>, framing: Framing, waker: MainWaker) -> Result<Self> {
        let open = |(file, path): (File, &Path)| {
            let name = quoted_name(path);
            let file =
                DroppedFile::new(file, path, framing).with_context(|| cannot_write(&name))?;
            anyhow::Ok((Mutex::new(file), name))
        };
        Ok(Self {
            file: file.map(open).transpose()?,
            has_given_up: false.into(),
            news: false.into(),
            waker,
            keys: Mutex::default(),
            fragment: OnceLock::new(),
        })
    }

    pub fn are_saved(&self) -> bool {
        self.file().is_some()
    }

    /// Writes no more to the file, and no longer says that records are saved there.
    pub fn give_up(&self) {
        self.has_given_up.store(true, Ordering::Relaxed);
    }

    pub fn save(&self, segments: Vec<Segment>) -> Result<()> {
        self.write(|file| file.save(segments))
    }

    /// Saves `segments`, after which no more will come.
    pub fn save_last(&self, segments: impl Iterator<Item = Segment>) -> Result<()> {
        self.write(|file| file.save(segments).and_then(|()| file.finish()))
    }

    /// Notes the start of a record that was read and cannot be saved.
    pub fn note_fragment(&self, start: &[u8]) {
        let (length, start) = (start.len(), quoted(start));
        let text = format!(" but for the last, which was cut off after {length} bytes: {start}");
        self.fragment.get_or_init(|| text);
    }

    /// Counts `dropped` against their keys. `name` gives the key of a segment as text.
    pub fn count_by_key(&self, dropped: &[Segment], mut name: impl FnMut(&Segment) -> Vec<u8>) {
        let mut keys = self.keys();
        for segment in dropped {
            if keys.len() > KEYS_COUNTED {
                let mut counts: Vec<u64> = keys.values().map(|key| key.in_all).collect();
                let median = *counts.select_nth_unstable(KEYS_COUNTED / 2).1;
                keys.retain(|_, key| key.in_all > median);
            }
            let key = keys.entry(segment.key).or_insert_with(|| {
                let mut name = name(segment);
                name.truncate(LONGEST_KEY);
                name.shrink_to_fit();
                KeyLosses { name, in_all: 0, lately: 0 }
            });
            key.in_all += segment.size().records;
            key.lately += segment.size().records;
        }
    }

    /// Lets the main thread know that there are drops to report.
    pub fn announce(&self) {
        if !self.news.swap(true, Ordering::AcqRel) {
            self.waker.wake();
        }
    }

    pub(super) fn has_news(&self) -> bool {
        self.news.load(Ordering::Acquire)
    }

    /// Returns the end of a notice: the keys that lost most since the last one.
    pub(super) fn take_news(&self) -> String {
        self.news.store(false, Ordering::Release);
        worst(self.keys().values_mut().map(|key| (std::mem::take(&mut key.lately), &*key.name)))
    }

    pub(super) fn worst_keys_of_all(&self) -> String {
        worst(self.keys().values().map(|key| (key.in_all, &*key.name)))
    }

    pub(super) fn where_saved(&self) -> String {
        self.file().map_or_else(String::new, |(_, name)| format!(", saved in {name}"))
    }

    /// What has to follow that, if a record is missing there.
    pub(super) fn fragment(&self) -> String {
        self.fragment.get().filter(|_| self.are_saved()).cloned().unwrap_or_default()
    }

    fn write(&self, write: impl FnOnce(&mut DroppedFile) -> io::Result<()>) -> Result<()> {
        let Some((file, name)) = self.file() else { return Ok(()) };
        let written = write(&mut file.lock().expect("a panic ends the process"));
        written.inspect_err(|_| self.give_up()).with_context(|| cannot_write(name))
    }

    fn file(&self) -> Option<&(Mutex<DroppedFile>, String)> {
        self.file.as_ref().filter(|_| !self.has_given_up.load(Ordering::Relaxed))
    }

    fn keys(&self) -> MutexGuard<'_, HashMap<Key, KeyLosses>> {
        self.keys.lock().expect("a panic ends the process")
    }
}

fn cannot_write(name: &str) -> String {
    format!("cannot write to --dropped file {name}")
}

/// Names the few keys that have the highest counts.
fn worst<'a>(counts: impl Iterator<Item = (u64, &'a [u8])>) -> String {
    let mut counts: Vec<_> = counts.filter(|&(count, _)| count > 0).collect();
    counts.sort_unstable_by_key(|&(count, key)| (Reverse(count), key));
    // No key stands out among many that have each lost one.
    if counts.len() > KEYS_NAMED && counts[0].0 == 1 {
        return String::new();
    }
    let mut named = Vec::new();
    for (count, key) in counts.into_iter().take(KEYS_NAMED) {
        let name = if key.is_empty() { "no key".into() } else { quoted(key) };
        named.push(format!("{name} ({count})"));
    }
    if named.is_empty() { String::new() } else { format!("; most from {}", named.join(", ")) }
}
