//! Reading, writing and inspecting file descriptors.
//!
//! Reads and writes block even on a non-blocking descriptor, and retry after `EINTR`. They fail
//! with `Interrupted` only in a thread that has been told to stop.

use std::fs::File;
use std::io::{self, IoSlice};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};
use rustix::fs::{Access, FileType, Mode, OFlags};
use rustix::io::Errno;
pub use rustix::stdio::{stderr, stdin, stdout};

use super::threads::is_interrupted;

/// The type of a file. An `id` is the file's device number and inode number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File { id: (u64, u64), length: u64 },
    Pipe { id: (u64, u64) },
    Directory,
    Other,
}

impl Kind {
    pub fn of(fd: impl AsFd) -> Self {
        rustix::fs::fstat(fd).map_or(Self::Other, Self::from)
    }

    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(rustix::fs::stat(path)?.into())
    }

    /// Returns whether both values describe the same regular file or pipe. Devices such as
    /// /dev/null never count as the same, because sharing a device is harmless.
    pub fn is_same_as(self, other: Self) -> bool {
        let id = |kind| match kind {
            Self::File { id, .. } | Self::Pipe { id } => Some(id),
            Self::Directory | Self::Other => None,
        };
        id(self).is_some() && id(self) == id(other)
    }
}

impl From<rustix::fs::Stat> for Kind {
    #[allow(clippy::unnecessary_cast, reason = "the types differ between platforms")]
    fn from(stat: rustix::fs::Stat) -> Self {
        let id = (stat.st_dev as u64, stat.st_ino as u64);
        match FileType::from_raw_mode(stat.st_mode) {
            FileType::RegularFile => Self::File { id, length: stat.st_size as u64 },
            FileType::Fifo => Self::Pipe { id },
            FileType::Directory => Self::Directory,
            _ => Self::Other,
        }
    }
}

/// Returns whether `fd` is a regular file that is not in append mode, as after the shell's `>`.
pub fn is_overwritten_file(fd: BorrowedFd) -> bool {
    matches!(Kind::of(fd), Kind::File { .. })
        && rustix::fs::fcntl_getfl(fd).is_ok_and(|flags| !flags.contains(OFlags::APPEND))
}

/// Checks the read permission of `path` without opening it. Opening and closing a FIFO would
/// disturb the process that writes to the FIFO.
pub fn check_readable(path: &Path) -> io::Result<()> {
    Ok(rustix::fs::access(path, Access::READ_OK)?)
}

/// Opens `path` for reading. If `path` is a FIFO, this blocks until the FIFO has a writer.
pub fn open_for_reading(path: &Path) -> io::Result<File> {
    let open = || rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty());
    Ok(retry_interrupted(open)?.into())
}

/// Opens or creates a file that only its owner can access. Fails if `path` is a symbolic link,
/// which another user may have planted in a shared directory.
pub fn create_without_following(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDWR | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    Ok(rustix::fs::open(path, flags, Mode::RUSR | Mode::WUSR)?.into())
}

/// Reads up to `limit` bytes into the spare capacity of `buffer`. Returns the number of bytes read,
/// which is 0 at the end of the input.
pub fn read(fd: BorrowedFd, buffer: &mut Vec<u8>, limit: usize) -> io::Result<usize> {
    let spare = buffer.spare_capacity_mut();
    let limit = limit.min(spare.len());
    let read = || rustix::io::read(fd, &mut spare[..limit]).map(|(filled, _)| filled.len());
    let count = when_ready(fd, PollFlags::IN, read)?;
    // SAFETY: the read initialised the first `count` bytes of the buffer's spare capacity.
    unsafe { buffer.set_len(buffer.len() + count) };
    Ok(count)
}

/// Seeks back by `bytes`, so that those bytes can be read again. It has no effect on a pipe.
pub fn unread(fd: BorrowedFd, bytes: usize) {
    let _ = rustix::fs::seek(fd, rustix::fs::SeekFrom::Current(-(bytes as i64)));
}

/// Writes all of `pieces` to `fd`. The number of bytes written is added to `written` after each
/// system call, so the count is exact even if a later call fails.
pub fn write_counted(
    fd: BorrowedFd,
    mut pieces: &mut [IoSlice],
    written: &mut usize,
) -> io::Result<()> {
    IoSlice::advance_slices(&mut pieces, 0);
    while !pieces.is_empty() {
        let count = when_ready(fd, PollFlags::OUT, || match &*pieces {
            [only] => rustix::io::write(fd, only),
            several => rustix::io::writev(fd, several),
        })?;
        if count == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        *written += count;
        IoSlice::advance_slices(&mut pieces, count);
        if !pieces.is_empty() && is_interrupted() {
            return Err(io::ErrorKind::Interrupted.into());
        }
    }
    Ok(())
}

pub fn write_all(fd: BorrowedFd, bytes: &[u8]) -> io::Result<()> {
    write_counted(fd, &mut [IoSlice::new(bytes)], &mut 0)
}

/// Returns the last byte of `file`, or `None` if the file is empty, unreadable or not a regular
/// file.
pub fn last_byte(file: &File) -> Option<u8> {
    let mut last = [0];
    file.read_exact_at(&mut last, file.metadata().ok()?.len().checked_sub(1)?).ok()?;
    Some(last[0])
}

/// Makes an append to `fd` all-or-nothing: if the closure `write` fails, this function truncates
/// the file to its previous length. `write` does the appending, and must count the bytes that it
/// writes in its `&mut usize` argument.
///
/// A failed append is not undone if `fd` is not a regular file, or if another process has appended
/// to the file in the meantime.
pub fn whole_or_not_at_all<E>(
    fd: BorrowedFd,
    write: impl FnOnce(&mut usize) -> Result<(), E>,
) -> Result<(), E> {
    let (before, mut written) = (Kind::of(fd), 0);
    write(&mut written).inspect_err(|_| {
        if let Kind::File { id, length } = before
            && Kind::of(fd) == (Kind::File { id, length: length + written as u64 })
            && rustix::fs::ftruncate(fd, length).is_ok()
        {
            let _ = rustix::fs::seek(fd, rustix::fs::SeekFrom::End(0));
        }
    })
}

/// Waits up to `timeout` for `fd` to become writable. Returns true if a write would now not block.
pub fn is_writable(fd: BorrowedFd, timeout: Duration) -> bool {
    !events(fd, PollFlags::OUT, timeout).is_empty()
}

/// Returns whether the other end of the pipe or socket `fd` has been closed. It never blocks.
pub fn reader_has_gone(fd: BorrowedFd) -> bool {
    !events(fd, PollFlags::empty(), Duration::ZERO).is_empty()
}

pub fn await_writable(fd: BorrowedFd) -> io::Result<()> {
    await_event(fd, PollFlags::OUT)
}

/// Waits up to `timeout` for `fd` to become readable. Returns true if a read would now not block.
pub fn is_readable(fd: BorrowedFd, timeout: Duration) -> bool {
    !events(fd, PollFlags::IN, timeout).is_empty()
}

/// Returns the number of bytes that can be read from `fd` now, or 0 if the system cannot tell.
pub fn unread_bytes(fd: BorrowedFd) -> u64 {
    match Kind::of(fd) {
        Kind::File { length, .. } => length.saturating_sub(rustix::fs::tell(fd).unwrap_or(length)),
        _ => rustix::io::ioctl_fionread(fd).unwrap_or(0),
    }
}

/// Returns the number of unread bytes in the pipe that `fd` writes to. Only Linux reports this at
/// the writing end; on other systems the result is 0.
pub fn unread_in_pipe(fd: BorrowedFd) -> u64 {
    if cfg!(target_os = "linux") { rustix::io::ioctl_fionread(fd).unwrap_or(0) } else { 0 }
}

/// Grows a pipe's kernel buffer to suit the data rate. The `u64` is the largest buffer size
/// requested so far, in bytes.
///
/// A fast stream needs a large pipe buffer. With the default buffer, the processes at both ends
/// sleep every 64 KiB, which costs three times as much as copying the data. A slow stream keeps the
/// small buffer, because a large buffer would let records pile up and reach the consumer in a
/// burst.
#[derive(Default)]
pub struct PipeSize(u64);

impl PipeSize {
    /// Grows the buffer of `fd` to at least `bytes`, if `fd` is a pipe. Failures are ignored,
    /// because the size affects only speed.
    pub fn fit(&mut self, fd: BorrowedFd, bytes: u64) {
        // By default, Linux limits an unprivileged process's pipe buffer to 1 MiB.
        let bytes = bytes.min(1 << 20);
        if bytes > self.0 {
            self.0 = bytes.next_power_of_two();
            #[cfg(target_os = "linux")]
            if rustix::pipe::fcntl_getpipe_size(fd).is_ok_and(|size| (size as u64) < bytes) {
                let _ = rustix::pipe::fcntl_setpipe_size(fd, bytes as usize);
            }
            #[cfg(not(target_os = "linux"))]
            let _ = fd;
        }
    }
}

/// Runs `call`, a read or a write, as if `fd` were a blocking descriptor. After each `EAGAIN`,
/// waits for `event` and runs `call` again. leaky cannot simply clear `O_NONBLOCK` on an inherited
/// descriptor, because other processes share that flag.
fn when_ready<T>(
    fd: BorrowedFd,
    event: PollFlags,
    mut call: impl FnMut() -> rustix::io::Result<T>,
) -> io::Result<T> {
    loop {
        match retry_interrupted(&mut call) {
            Err(Errno::AGAIN) => await_event(fd, event)?,
            result => return Ok(result?),
        }
    }
}

/// Waits up to `timeout` for the `wanted` events, an error or a hang-up, and returns the events
/// seen.
fn events(fd: BorrowedFd, wanted: PollFlags, timeout: Duration) -> PollFlags {
    let mut watched = [PollFd::new(&fd, wanted)];
    // If a signal interrupts `poll`, `revents` stays empty, which the caller treats as a timeout.
    let _ = rustix::event::poll(&mut watched, Some(&timeout.try_into().unwrap_or_default()));
    watched[0].revents()
}

fn await_event(fd: BorrowedFd, event: PollFlags) -> io::Result<()> {
    retry_interrupted(|| rustix::event::poll(&mut [PollFd::new(&fd, event)], None))?;
    Ok(())
}

/// Repeats `call` after `EINTR`, unless this thread has been told to stop.
fn retry_interrupted<T>(mut call: impl FnMut() -> rustix::io::Result<T>) -> rustix::io::Result<T> {
    loop {
        match call() {
            Err(Errno::INTR) if !is_interrupted() => {}
            result => return result,
        }
    }
}
