//! A store that keeps the ledger in a file, which is locked with `flock` during each update.
//!
//! The store's clock is the wall clock. No other clock counts the time that the machine was
//! switched off, or reads the same in every container.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown,
};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use super::clock::{ClockReading, StoreTime};
use super::error::StoreError;
use super::format;
use super::ledger::{Ledger, Request};
use super::store::{RoundTrip, Store};
use crate::sys::{self, Kind};

/// How long to wait for the file lock. An update takes microseconds, so a process that holds the
/// lock for this long is assumed to be suspended, for example by Ctrl-Z.
const LOCK_TIMEOUT: Duration = Duration::from_secs(1);
const SHORTEST_LOCK_POLL: Duration = Duration::from_micros(20);
/// The size in bytes of the smallest memory page on any supported system.
const PAGE: usize = 4096;
/// leaky stops reading a bucket's file once it has read more than this many bytes. No real ledger
/// is this large.
const MAX_FILE_SIZE: usize = 1 << 20;
const GROUP_READ: u32 = 0o040;
const GROUP_WRITE: u32 = 0o020;

pub struct FileStore {
    path: PathBuf,
    /// Whether the file is in leaky's own state directory, where every file is known to be a
    /// bucket.
    is_private: bool,
    /// The open file, which is kept between round trips and is unlocked in between.
    file: Option<File>,
}

impl Store for FileStore {
    fn round_trip(&mut self, request: Option<&Request>) -> Result<RoundTrip, StoreError> {
        loop {
            let kept = self.file.take().filter(|file| self.is_current(file));
            let file = match kept.map_or_else(|| self.open(), Ok) {
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let trip = serve(Ledger::new(), request);
                    if trip.ledger.is_unused() {
                        return Ok(trip);
                    }
                    match self.create()? {
                        Some(file) => file,
                        None => continue,
                    }
                }
                opened => opened?,
            };
            if lock_with_timeout(&file)? {
                return self.serve_and_unlock(file, request);
            }
            self.take_over(&file).map_err(|error| {
                StoreError::Outage(format!(
                    "a stopped process has it locked, and it cannot be replaced: {error}"
                ))
            })?;
        }
    }
}

impl FileStore {
    pub fn new(path: PathBuf, is_private: bool) -> Self {
        Self { path, is_private, file: None }
    }

    /// Applies `request` to the locked `file`, and then unlocks the file and keeps it open for
    /// reuse.
    fn serve_and_unlock(
        &mut self,
        file: File,
        request: Option<&Request>,
    ) -> Result<RoundTrip, StoreError> {
        let result = self.serve_locked(&file, request);
        // If this process was suspended while it held the lock, another process may have replaced
        // the file with a copy. It is then unknown whether the copy includes this request.
        if !self.is_current(&file) {
            return Err(StoreError::Unconfirmed);
        }
        file.unlock()?;
        self.file = Some(file);
        result
    }

    fn serve_locked(
        &self,
        file: &File,
        request: Option<&Request>,
    ) -> Result<RoundTrip, StoreError> {
        let (content, modified) =
            (FileContent::read(file)?, wall_time(file.metadata()?.modified()?));
        if !self.is_private && !content.looks_like_ledger() {
            return Err(StoreError::Permanent(
                "this file is not a bucket; remove it to start afresh".into(),
            ));
        } else if request.is_none() {
            // A poll writes nothing, so release the lock before parsing and let other runs proceed.
            file.unlock()?;
        }
        let ledger = format::decode(content.current(), Some(modified))
            .or_else(|error| format::reset_if_damaged(error, request))?;
        let (serial, trip) = (ledger.serial, serve(ledger, request));
        if trip.ledger.serial != serial {
            content.replace(file, &format::encode(&trip.ledger))?;
        }
        Ok(trip)
    }

    fn open(&self) -> io::Result<File> {
        let file = File::options().read(true).write(true).open(&self.path)?;
        match Kind::of(&file) {
            Kind::File { .. } => Ok(file),
            _ => Err(io::Error::new(ErrorKind::InvalidInput, "it is not a regular file")),
        }
    }

    /// Creates the bucket's file. Returns `None` if another process has just created the file.
    ///
    /// A bucket's file is never created through a symbolic link. Otherwise anyone who can write to
    /// the directory could plant a link, and make leaky create a group-writable file wherever the
    /// link points.
    fn create(&self) -> io::Result<Option<File>> {
        let path = Path::new(".").join(&self.path);
        let directory = path.parent().unwrap_or(&path);
        if self.is_private {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        }
        let mode = if self.is_private { 0o600 } else { 0o666 };
        let file =
            match File::options().read(true).write(true).create_new(true).mode(mode).open(&path) {
                Err(_) if path.is_symlink() => {
                    let cause = "it is a symbolic link to a file that does not exist; \
                             create that file, or remove the link";
                    return Err(io::Error::new(ErrorKind::InvalidInput, cause));
                }
                Err(error) if error.kind() == ErrorKind::AlreadyExists => return Ok(None),
                created => created?,
            };
        let directory = directory.metadata()?;
        if !self.is_private && directory.mode() & GROUP_WRITE != 0 {
            // The directory is shared with a group, but the usual umask would deny that group write
            // access to the file. Failure is ignored, because the file still works for this user.
            let mode = file.metadata()?.mode() | GROUP_READ | GROUP_WRITE;
            let _ = fchown(&file, None, Some(directory.gid()))
                .and_then(|()| file.set_permissions(Permissions::from_mode(mode)));
        }
        Ok(Some(file))
    }

    /// Returns whether `file` is still the file at the bucket's path, and has not been removed or
    /// replaced.
    fn is_current(&self, file: &File) -> bool {
        Kind::at(&self.path).is_ok_and(|at_path| at_path.is_same_as(Kind::of(file)))
    }

    /// Replaces the file `stuck`, which a suspended process has locked, with an unlocked copy.
    /// There is no way to break another process's `flock`.
    fn take_over(&self, stuck: &File) -> io::Result<()> {
        let path = fs::canonicalize(&self.path)?;
        let replacement_path = path.with_added_extension("takeover");
        let replacement = sys::create_without_following(&replacement_path)?;
        // Several runs may try to replace the stuck file at once. The run that locks the
        // replacement file first does the work. The other runs then find that `stuck` has already
        // been replaced, and give up.
        if !lock_with_timeout(&replacement)? || !self.is_current(stuck) {
            let _ = fs::remove_file(&replacement_path);
            return Ok(());
        }
        let old = stuck.metadata()?;
        // Only root may give a file to another owner. Other users preserve at least the file's
        // group.
        let _ = fchown(&replacement, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&replacement, None, Some(old.gid())));
        replacement.set_permissions(old.permissions())?;
        let copy = || {
            FileContent::read(&replacement)?
                .replace(&replacement, FileContent::read(stuck)?.current())
        };
        copy()?;
        fs::rename(&replacement_path, &path)?;
        // The suspended process may have resumed and finished its update between the first copy and
        // the rename, so copy the content once more.
        copy()
    }
}

/// Locks `file`, or returns `false` if that takes longer than `LOCK_TIMEOUT`. The function polls,
/// because a blocking `flock` has no timeout.
fn lock_with_timeout(file: &File) -> io::Result<bool> {
    let started = sys::now();
    loop {
        let waited = sys::now().since(started);
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if waited > LOCK_TIMEOUT => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep((waited / 8).max(SHORTEST_LOCK_POLL)),
        }
    }
}

/// Applies `request` to `ledger` at the current time. The wall clock and the local clock are read
/// together here, after the file has been locked, so that a wait for the lock does not distort the
/// offset between the clocks.
fn serve(mut ledger: Ledger, request: Option<&Request>) -> RoundTrip {
    let (asked_at, now, answered_at) = (sys::now(), wall_time(SystemTime::now()), sys::now());
    let answer = request.and_then(|request| ledger.apply(request, now));
    RoundTrip { ledger, answer, clock: ClockReading { store_time: now, asked_at, answered_at } }
}

fn wall_time(time: SystemTime) -> StoreTime {
    StoreTime::UNIX_EPOCH + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// The bytes of a bucket's file. If a process is killed at any moment during an update, the file
/// still holds either the old or the new ledger.
///
/// A kill never interrupts a write within one memory page, and most ledgers fit in a page. A longer
/// ledger is written in three steps: append it as a last line, write it at the start, and truncate
/// the file. In a file that is longer than a page, the last complete line is therefore the valid
/// ledger.
struct FileContent(Vec<u8>);

impl FileContent {
    fn read(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; PAGE + 1];
        loop {
            let length = file.read_at(&mut bytes, 0)?;
            if length < bytes.len() || length > MAX_FILE_SIZE {
                bytes.truncate(length);
                return Ok(Self(bytes));
            }
            bytes.resize(4 * length, 0);
        }
    }

    /// Returns whether the content starts like a ledger of any version, even a truncated one. Any
    /// other content is an unrelated file, which must not be overwritten.
    fn looks_like_ledger(&self) -> bool {
        let start = b"{\"leaky\":";
        self.0.starts_with(start) || start.starts_with(&self.0)
    }

    /// Returns the bytes of the valid ledger: the whole content if it fits in a page, and otherwise
    /// the last complete line that is not blank.
    fn current(&self) -> &[u8] {
        let lines = self.0[..self.complete_length()].split_inclusive(|&byte| byte == b'\n');
        let mut lines = lines.filter(|line| self.0.len() > PAGE && !line.trim_ascii().is_empty());
        lines.next_back().unwrap_or(&self.0)
    }

    /// Replaces this content in `file` with `line`, which must end in a newline.
    fn replace(&self, file: &File, line: &[u8]) -> io::Result<()> {
        let writes = self.writes(line);
        for (offset, bytes) in &writes {
            file.write_all_at(bytes, *offset as u64)?;
        }
        if writes.len() > 1 { file.set_len(line.len() as u64) } else { Ok(()) }
    }

    /// Returns the writes that replace this content with `line`, as offsets and bytes, in the order
    /// in which they must be made.
    fn writes(&self, line: &[u8]) -> Vec<(usize, Vec<u8>)> {
        let blanks = |count: usize| vec![b' '; count];
        if self.0.len().max(line.len()) <= PAGE {
            // Spaces overwrite the rest of a longer old ledger. Truncating the file would be a
            // second system call, and the process could be killed between the two.
            return vec![(0, [line, &blanks(self.0.len().saturating_sub(line.len()))].concat())];
        }
        // To survive a kill, the new ledger is first appended as a backup, and then written at
        // offset 0. The backup must start after the first page, because `current` looks for a
        // backup only in a file longer than a page. The backup must also start after `line.len()`,
        // or the write at offset 0 would damage it.
        let end = self.complete_length();
        let gap = blanks(line.len().max(PAGE).saturating_sub(end));
        vec![(end, [&gap, &b"\n"[..], line].concat()), (0, line.to_vec())]
    }

    /// Returns the length of the content up to and including its last newline.
    fn complete_length(&self) -> usize {
        memchr::memrchr(b'\n', &self.0).map_or(0, |ending| ending + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::named::orders::Order;

    /// Returns every content that a kill could leave in the file while `line` replaces `old`.
    fn interrupted(old: &FileContent, line: &[u8]) -> Vec<FileContent> {
        let (mut bytes, mut states) = (old.0.clone(), Vec::new());
        for (start, written) in old.writes(line) {
            for (offset, &byte) in (start..).zip(&written) {
                bytes.resize(bytes.len().max(offset + 1), 0);
                bytes[offset] = byte;
                if (offset + 1) % PAGE == 0 || offset + 1 == start + written.len() {
                    states.push(FileContent(bytes.clone()));
                }
            }
        }
        states
    }

    /// Another process has replaced the locked file with a copy, which may already include the
    /// request. Applying the request to the copy could therefore apply it twice.
    #[test]
    fn a_request_is_not_repeated_on_a_file_that_was_taken_over() {
        let directory = tempfile::tempdir().unwrap();
        let (path, copy) = (directory.path().join("bucket"), directory.path().join("copy"));
        let content = format::encode(&Ledger { serial: 1, ..Ledger::new() });
        fs::write(&path, &content).unwrap();
        fs::write(&copy, &content).unwrap();
        let mut store = FileStore::new(path.clone(), false);
        let (file, request) = (store.open().unwrap(), Request::Order(Order::Pause(None)));
        fs::rename(&copy, &path).unwrap();
        assert!(matches!(
            store.serve_and_unlock(file, Some(&request)),
            Err(StoreError::Unconfirmed)
        ));
        assert_eq!(fs::read(&path).unwrap(), content);
    }

    #[test]
    fn two_kills_in_a_row_leave_one_of_the_three_contents() {
        let lengths = [10, PAGE - 1, PAGE, 3 * PAGE];
        let lines = |letter| lengths.map(|length| [vec![letter; length], vec![b'\n']].concat());
        let holds = |content: &FileContent, lines: [&[u8]; 2]| {
            lines.map(<[u8]>::trim_ascii).contains(&content.current().trim_ascii())
        };
        for (old, new) in lines(b'a').iter().flat_map(|old| lines(b'b').map(|new| (old, new))) {
            for torn in interrupted(&FileContent(old.clone()), &new) {
                assert!(holds(&torn, [old, &new]));
                for newer in lines(b'c') {
                    let states = interrupted(&torn, &newer);
                    assert!(states.iter().all(|state| holds(state, [torn.current(), &newer])));
                }
            }
        }
    }
}
