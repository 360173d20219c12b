//! The event loop's poller: waits until a pipe is ready, a waker is used, or a deadline passes.
//!
//! A *token* is a number that the caller chooses to identify a descriptor. Events are
//! edge-triggered.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::task::{Wake, Waker};
use std::time::Duration;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

use super::clock::now;
use super::io::is_readable;
use crate::pace::Time;

/// The mio token that identifies a wake-up from another thread. `Poller::wait` filters this token
/// out, because it stands for no descriptor.
const WOKEN: Token = Token(usize::MAX - 1);

pub struct Poller {
    poll: Poll,
    events: Events,
    waker: Waker,
}

struct PollWaker(mio::Waker);

impl Wake for PollWaker {
    fn wake(self: Arc<Self>) {
        // Waking can fail only if a wake-up is already pending, so the error is ignored.
        let _ = self.0.wake();
    }
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let waker = Arc::new(PollWaker(mio::Waker::new(poll.registry(), WOKEN)?)).into();
        Ok(Self { poll, events: Events::with_capacity(1024), waker })
    }

    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Makes `fd` non-blocking and watches it until it is closed. `wait` returns `token` whenever
    /// new data arrives on `fd`.
    pub fn watch_input(&self, fd: impl AsFd, token: usize) -> io::Result<()> {
        self.watch(fd.as_fd(), token, Interest::READABLE)
    }

    /// Makes `fd` non-blocking and watches it until it is closed. `wait` returns `token` whenever
    /// `fd` becomes writable.
    pub fn watch_output(&self, fd: impl AsFd, token: usize) -> io::Result<()> {
        self.watch(fd.as_fd(), token, Interest::WRITABLE)
    }

    /// Waits for an event or the deadline `until`, and returns the tokens of the descriptors that
    /// are ready. It may return before the deadline with no tokens.
    pub fn wait(&mut self, until: Option<Time>) -> impl Iterator<Item = usize> {
        let timeout = until.map(|until| until.since(now()));
        // mio's timeouts are in whole milliseconds, which is too coarse for pacing. So the thread
        // sleeps in a precise `poll` on mio's own descriptor, and then collects the events without
        // waiting.
        if let Some(timeout) = timeout.filter(|timeout| !timeout.is_zero()) {
            // SAFETY: `self.poll` owns the descriptor, and keeps it open for longer than this
            // borrow.
            let fd = unsafe { BorrowedFd::borrow_raw(self.poll.as_raw_fd()) };
            // Avoid waking late: Linux may let `poll` oversleep by up to 1/200 of its timeout. A
            // long timeout is therefore shortened by 1/128, and the caller of `wait` sleeps again
            // for the remainder.
            let is_long = timeout > Duration::from_millis(10);
            is_readable(fd, if is_long { timeout - timeout / 128 } else { timeout });
        }
        if self.poll.poll(&mut self.events, timeout.and(Some(Duration::ZERO))).is_err() {
            // A signal interrupted the poll, so report no events. If the signal's handler made a
            // descriptor ready, the next call to `wait` reports that descriptor.
            self.events.clear();
        }
        self.events
            .iter()
            .map(|event| event.token())
            .filter(|&token| token != WOKEN)
            .map(|token| token.0)
    }

    fn watch(&self, fd: BorrowedFd, token: usize, interest: Interest) -> io::Result<()> {
        rustix::io::ioctl_fionbio(fd, true)?;
        self.poll.registry().register(&mut SourceFd(&fd.as_raw_fd()), Token(token), interest)
    }
}
