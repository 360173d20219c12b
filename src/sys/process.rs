//! Sends signals to the processes of jobs, and collects their exit statuses.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;

use rustix::process::{Pid, WaitOptions};

use super::signals::{self, Signal};

/// The process that leaky started for a job. It leads a process group that includes its
/// descendants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Child(pub(super) Pid);

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Exited(i32),
    Signalled(Signal),
}

impl Child {
    /// Sends `signal` to every process in the child's process group.
    pub fn signal(self, signal: Signal) {
        if let Some(signal) = rustix::process::Signal::from_named_raw(signal.0) {
            // The error is ignored because the group may have exited already.
            let _ = rustix::process::kill_process_group(self.0, signal);
        }
    }

    /// Returns whether any process is left in the child's process group.
    pub fn group_exists(self) -> bool {
        rustix::process::test_kill_process_group(self.0).is_ok()
    }
}

/// Collects the exit statuses of child processes. The SIGCHLD handler writes to a socket, so an
/// event loop can poll the `Reaper` to learn that a child has exited. One socket serves all
/// children, which is cheaper than a pidfd or a thread for each child.
pub struct Reaper(UnixStream);

impl Reaper {
    /// Installs the SIGCHLD handler, and blocks SIGCHLD in this thread and in the threads that it
    /// starts later. The signal then interrupts only the thread that calls [`Self::attach`].
    pub fn new() -> io::Result<Self> {
        let (receiver, sender) = UnixStream::pair()?;
        receiver.set_nonblocking(true)?;
        signal_hook::low_level::pipe::register(libc::SIGCHLD, sender)?;
        signals::block(libc::SIGCHLD);
        Ok(Self(receiver))
    }

    /// Unblocks SIGCHLD in the calling thread, which becomes the thread that handles the signal.
    pub fn attach(&self) {
        signals::unblock(libc::SIGCHLD);
    }

    /// Returns each child that has exited since the last call, with its status. It never blocks.
    pub fn reap(&self) -> impl Iterator<Item = (Child, Status)> + use<> {
        let mut signals = [0; 256];
        while rustix::io::read(&self.0, &mut signals) == Ok(signals.len()) {}
        std::iter::from_fn(|| {
            let (pid, status) = rustix::process::wait(WaitOptions::NOHANG).ok()??;
            let signal = Signal(status.terminating_signal().unwrap_or_default());
            Some((
                Child(pid),
                status.exit_status().map_or(Status::Signalled(signal), Status::Exited),
            ))
        })
    }
}

impl AsFd for Reaper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn can_execute(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}
