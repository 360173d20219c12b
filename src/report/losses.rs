//! Keeps track of the records that are not sent. It saves them to the `--dropped` file, and
//! collects the facts that the main thread reports about them.
//!
//! If the file cannot be written, leaky behaves like `tee`: it reports the error once, saves no
//! more records, keeps the stream flowing, and exits with status 1.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};

use anyhow::{Context, Result};

use super::dropped_file::DroppedFile;
use super::drops_by_key::DropsByKey;
use crate::input::{Framing, Segment};
use crate::quote::{quoted, quoted_name};
use crate::sys::MainWaker;

pub struct Losses {
    /// The `--dropped` file, if one was given. The main thread never locks this mutex, because
    /// another thread may hold it while blocked in a write.
    file: Option<Mutex<DroppedFile>>,
    /// The quoted name of the `--dropped` file, for messages.
    file_name: String,
    /// The number of records written to the file. Dropped records come first, then unsent ones.
    saved_records: Arc<AtomicU64>,
    /// The error message that says why records are no longer saved to the file.
    failure: OnceLock<String>,
    /// Whether records have been dropped since the last drop notice.
    has_new_drops: AtomicBool,
    waker: MainWaker,
    by_key: Mutex<DropsByKey>,
    /// A description of the last record, if the run stopped when only part of it had been read.
    fragment: OnceLock<String>,
}

impl Losses {
    /// `file` is the open `--dropped` file and its path, if that option was given.
    pub fn new(file: Option<(File, &Path)>, framing: Framing, waker: MainWaker) -> Result<Self> {
        let file_name = file.as_ref().map(|(_, path)| quoted_name(path)).unwrap_or_default();
        let saved_records = Arc::<AtomicU64>::default();
        let file = file
            .map(|(file, path)| DroppedFile::new(file, path, framing, saved_records.clone()))
            .transpose()
            .with_context(|| cannot_write(&file_name))?;
        Ok(Self {
            file: file.map(Mutex::new),
            file_name,
            saved_records,
            failure: OnceLock::new(),
            has_new_drops: false.into(),
            waker,
            by_key: Mutex::default(),
            fragment: OnceLock::new(),
        })
    }

    /// Whether there is a `--dropped` file and all writes to it have succeeded so far.
    pub fn are_saved(&self) -> bool {
        self.file.is_some() && self.failure().is_none()
    }

    /// The error message that says why records are no longer saved to the `--dropped` file.
    pub fn failure(&self) -> Option<&str> {
        self.failure.get().map(String::as_str)
    }

    /// Stops saving to the `--dropped` file, and wakes the main thread to report `cause`.
    pub fn give_up(&self, cause: &str) {
        if self.are_saved() {
            self.failure.get_or_init(|| format!("{}: {cause}", cannot_write(&self.file_name)));
            self.waker.wake();
        }
    }

    /// Appends dropped records to the `--dropped` file. This blocks while the file is a full pipe.
    pub fn save(&self, segments: Vec<Segment>) {
        self.write(|file| file.save(segments));
    }

    /// Appends the records that are unsent at the end of the run, and completes the file.
    pub fn save_unsent(&self, segments: impl Iterator<Item = Segment>) {
        self.write(|file| file.save(segments).and_then(|()| file.finish()));
    }

    /// Notes that the run stopped partway through reading a record, which is therefore not saved.
    /// `start` is the part that was read.
    pub fn note_fragment(&self, start: &[u8]) {
        let (length, start) = (start.len(), quoted(start));
        let text = format!(" but for the last, which was cut off after {length} bytes: {start}");
        self.fragment.get_or_init(|| text);
    }

    /// Counts the `dropped` records by key. `name` returns the key of a segment as text.
    pub fn count_by_key(&self, dropped: &[Segment], mut name: impl FnMut(&Segment) -> Vec<u8>) {
        let mut by_key = self.by_key();
        for segment in dropped {
            by_key.add(segment, || name(segment));
        }
    }

    /// Tells the main thread that there are new drops to report.
    pub fn announce(&self) {
        if !self.has_new_drops.swap(true, Ordering::AcqRel) {
            self.waker.wake();
        }
    }

    pub(super) fn has_new_drops(&self) -> bool {
        self.has_new_drops.load(Ordering::Acquire)
    }

    /// Marks the new drops as reported. Returns text to append to their notice, which names the
    /// keys that lost the most records.
    pub(super) fn take_new_drops(&self) -> String {
        self.has_new_drops.store(false, Ordering::Release);
        self.by_key().take_recent_worst()
    }

    /// Returns text to append to the final drop notice, which names the keys that lost the most
    /// records.
    pub(super) fn worst_keys(&self) -> String {
        self.by_key().overall_worst()
    }

    /// Returns how many of the run's `dropped` records are missing from the `--dropped` file
    /// because saving failed.
    pub(super) fn unsaved_drops(&self, dropped: u64) -> u64 {
        let saved = self.saved_records.load(Ordering::Relaxed);
        if self.failure().is_some() { dropped.saturating_sub(saved) } else { 0 }
    }

    /// Returns ", saved in FILE" for use in a message, or "" if the records are not all saved.
    pub(super) fn where_saved(&self) -> String {
        if self.are_saved() { format!(", saved in {}", self.file_name) } else { String::new() }
    }

    /// Returns a remark for the final message: that the last record was only partly read, and is
    /// not in the `--dropped` file. Returns "" if no record was partly read, or records are not
    /// being saved.
    pub(super) fn fragment(&self) -> &str {
        self.fragment.get().filter(|_| self.are_saved()).map_or("", String::as_str)
    }

    fn write(&self, write: impl FnOnce(&mut DroppedFile) -> io::Result<()>) {
        if let Some(file) = self.file.as_ref().filter(|_| self.are_saved())
            && let Err(error) = write(&mut file.lock().expect("a panic ends the process"))
        {
            self.give_up(&error.to_string());
        }
    }

    fn by_key(&self) -> MutexGuard<'_, DropsByKey> {
        self.by_key.lock().expect("a panic ends the process")
    }
}

fn cannot_write(file_name: &str) -> String {
    format!("cannot write to --dropped file {file_name}")
}
