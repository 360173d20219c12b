//! A bucket in a small file, which is locked for the few microseconds of each update.
//!
//! It goes by the wall clock: no other counts the time that the machine was off, or reads the same
//! in every container.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{
    DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown,
};
use std::path::{Path, PathBuf};
use std::thread;
use std::time::{Duration, SystemTime};

use super::{Ledger, Request, RoundTrip, Store, StoreError};
use crate::pace::Time;
use crate::sys::{self, Kind};

/// Whoever has held the lock for this long has been stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);
const SHORTEST_LOCK_POLL: Duration = Duration::from_micros(20);
const PAGE: usize = 4096;
/// Far more than any ledger, so a longer file is something else.
const LONGEST: usize = 1 << 20;
const GROUP_READ: u32 = 0o040;
const GROUP_WRITE: u32 = 0o020;

pub struct FileStore {
    path: PathBuf,
    /// Whether it is in our own directory, where nothing but buckets is kept.
    private: bool,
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
            if lock_patiently(&file)? {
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
    pub fn new(path: PathBuf, private: bool) -> Self {
        Self { path, private, file: None }
    }

    fn serve_and_unlock(
        &mut self,
        file: File,
        request: Option<&Request>,
    ) -> Result<RoundTrip, StoreError> {
        let result = self.serve_locked(&file, request);
        // If the file was taken over meanwhile, the copy may or may not have this update.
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
        if !self.private && !content.looks_like_ledger() {
            return Err(StoreError::Lasting(
                "this file is not a bucket; remove it to start afresh".into(),
            ));
        } else if request.is_none() {
            // Most round trips of waiting runs are reads, and nobody need wait while those are decoded.
            file.unlock()?;
        }
        let ledger = Ledger::decode(content.current(), Some(modified))
            .or_else(|error| Ledger::mend(error, request))?;
        let (serial, trip) = (ledger.serial, serve(ledger, request));
        if trip.ledger.serial != serial {
            content.replace(file, &trip.ledger.encode())?;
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
    /// The file is never created through a symbolic link. Anyone who can write to the directory
    /// could otherwise make leaky create a group-writable file in a place of their choice.
    fn create(&self) -> io::Result<Option<File>> {
        let path = Path::new(".").join(&self.path);
        let directory = path.parent().unwrap_or(&path);
        if self.private {
            DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        }
        let mode = if self.private { 0o600 } else { 0o666 };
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
        if !self.private && directory.mode() & GROUP_WRITE != 0 {
            // The usual umask would shut the group out. This fails if another user was quicker.
            let mode = file.metadata()?.mode() | GROUP_READ | GROUP_WRITE;
            let _ = fchown(&file, None, Some(directory.gid()))
                .and_then(|()| file.set_permissions(Permissions::from_mode(mode)));
        }
        Ok(Some(file))
    }

    fn is_current(&self, file: &File) -> bool {
        Kind::at(&self.path).is_ok_and(|at_path| at_path.is_same_as(Kind::of(file)))
    }

    /// A lock cannot be broken, so this puts a copy in the place of the file that is locked.
    fn take_over(&self, stuck: &File) -> io::Result<()> {
        let path = fs::canonicalize(&self.path)?;
        let heir_path = path.with_added_extension("takeover");
        let heir = sys::create_without_following(&heir_path)?;
        // Of several who try, the first does it. The others find that it has been done.
        if !lock_patiently(&heir)? || !self.is_current(stuck) {
            let _ = fs::remove_file(&heir_path);
            return Ok(());
        }
        let old = stuck.metadata()?;
        // Only root can keep the owner.
        let _ = fchown(&heir, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&heir, None, Some(old.gid())));
        heir.set_permissions(old.permissions())?;
        let copy = || FileContent::read(&heir)?.replace(&heir, FileContent::read(stuck)?.current());
        copy()?;
        fs::rename(&heir_path, &path)?;
        // The holder may have woken, and finished its update, just before the rename.
        copy()
    }
}

/// Polls, as a blocking lock has no time limit.
fn lock_patiently(file: &File) -> io::Result<bool> {
    let started = sys::now();
    loop {
        let waited = sys::now().since(started);
        match file.try_lock() {
            Ok(()) => return Ok(true),
            Err(TryLockError::Error(error)) => return Err(error),
            Err(TryLockError::WouldBlock) if waited > LOCK_PATIENCE => return Ok(false),
            Err(TryLockError::WouldBlock) => thread::sleep((waited / 8).max(SHORTEST_LOCK_POLL)),
        }
    }
}

/// Applies `request` at the present time. Reading the clock is the whole of a file's round trip.
fn serve(mut ledger: Ledger, request: Option<&Request>) -> RoundTrip {
    let (asked_at, now, answered_at) = (sys::now(), wall_time(SystemTime::now()), sys::now());
    let answer = request.and_then(|request| ledger.apply(request, now));
    RoundTrip { ledger, answer, now, asked_at, answered_at }
}

fn wall_time(time: SystemTime) -> Time {
    Time(0) + time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
}

/// All that is in the file. It is replaced so that a kill at any moment leaves the old or the new.
///
/// A write within one page is never cut short, and most ledgers fit in one. A longer one is first
/// added as a last line, then written at the start, and then the file is cut to it. So in a file
/// that is longer than a page, the last whole line counts.
struct FileContent(Vec<u8>);

impl FileContent {
    fn read(file: &File) -> io::Result<Self> {
        let mut bytes = vec![0; PAGE + 1];
        loop {
            let length = file.read_at(&mut bytes, 0)?;
            if length < bytes.len() || length > LONGEST {
                bytes.truncate(length);
                return Ok(Self(bytes));
            }
            bytes.resize(4 * length, 0);
        }
    }

    /// Whether it is a ledger of any version or a piece of one, and not somebody's other file.
    fn looks_like_ledger(&self) -> bool {
        let start = b"{\"leaky\":";
        self.0.starts_with(start) || start.starts_with(&self.0)
    }

    /// The part that counts.
    fn current(&self) -> &[u8] {
        let lines = self.0[..self.whole_lines()].split_inclusive(|&byte| byte == b'\n');
        let mut lines = lines.filter(|line| self.0.len() > PAGE && !line.trim_ascii().is_empty());
        lines.next_back().unwrap_or(&self.0)
    }

    /// Puts `line`, which has its ending, in the place of this content.
    fn replace(&self, file: &File, line: &[u8]) -> io::Result<()> {
        let writes = self.writes(line);
        for (offset, bytes) in &writes {
            file.write_all_at(bytes, *offset as u64)?;
        }
        if writes.len() > 1 { file.set_len(line.len() as u64) } else { Ok(()) }
    }

    /// What to write where, in order.
    fn writes(&self, line: &[u8]) -> Vec<(usize, Vec<u8>)> {
        let blanks = |count: usize| vec![b' '; count];
        if self.0.len().max(line.len()) <= PAGE {
            // Blanks cover the old end, as truncating would be a second step to be killed before.
            return vec![(0, [line, &blanks(self.0.len().saturating_sub(line.len()))].concat())];
        }
        // The copy starts beyond the first page, and beyond what the second write covers.
        let end = self.whole_lines();
        let gap = blanks(line.len().max(PAGE).saturating_sub(end));
        vec![(end, [&gap, &b"\n"[..], line].concat()), (0, line.to_vec())]
    }

    fn whole_lines(&self) -> usize {
        memchr::memrchr(b'\n', &self.0).map_or(0, |ending| ending + 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::named::Order;

    /// Each content that a kill could leave while `line` replaces `old`.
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

    /// Had it been stopped just after its write, the copy would have the update already.
    #[test]
    fn a_request_is_not_repeated_on_a_file_that_was_taken_over() {
        let directory = tempfile::tempdir().unwrap();
        let (path, copy) = (directory.path().join("bucket"), directory.path().join("copy"));
        let content = Ledger { serial: 1, ..Ledger::new() }.encode();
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
