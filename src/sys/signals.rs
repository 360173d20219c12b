//! Signal handling: catching signals for the main thread, and resetting them for child processes.
//!
//! The main thread sleeps in [`Signals::wait`] until a signal arrives, another thread wakes it, or
//! the consumer closes stdout.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{io, mem, ptr};

use libc::c_int;
use rustix::event::{PollFd, PollFlags};
use signal_hook::iterator::backend::SignalDelivery;
use signal_hook::iterator::exfiltrator::SignalOnly;

/// The signal that is sent to a thread to interrupt its system call. SIGURG is chosen because it is
/// rarely used and is ignored by default.
pub(super) const INTERRUPT: c_int = libc::SIGURG;

static SIGPIPE_WAS_IGNORED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(pub(super) c_int);

impl Signal {
    pub const INT: Self = Self(libc::SIGINT);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const QUIT: Self = Self(libc::SIGQUIT);
    pub const USR1: Self = Self(libc::SIGUSR1);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const TSTP: Self = Self(libc::SIGTSTP);
    pub const STOP: Self = Self(libc::SIGSTOP);

    /// The signals that are commonly sent to terminate a program.
    const ENDING: [Self; 4] = [Self::INT, Self::TERM, Self::HUP, Self::QUIT];

    pub fn number(self) -> i32 {
        self.0
    }

    pub fn name(self) -> String {
        match signal_hook::low_level::signal_name(self.0) {
            Some(name) => name.into(),
            None => format!("signal {}", self.0),
        }
    }
}

/// Returns every catchable signal whose default action terminates the process. Fault signals such
/// as SIGSEGV are excluded, because the faulty instruction would run again after the handler.
fn fatal_signals() -> Vec<c_int> {
    let mut signals = Signal::ENDING.map(Signal::number).to_vec();
    signals.extend([libc::SIGABRT, libc::SIGALRM, libc::SIGUSR2]);
    signals.extend([libc::SIGPROF, libc::SIGVTALRM, libc::SIGXCPU]);
    #[cfg(target_os = "linux")]
    {
        signals.extend([libc::SIGIO, libc::SIGPWR, libc::SIGSTKFLT]);
        signals.extend(libc::SIGRTMIN()..=libc::SIGRTMAX());
    }
    signals
}

/// Terminates the process with the default action of `signal`, so that the parent sees that signal
/// as the cause of death.
pub fn end_by(signal: Signal) -> ! {
    set_handler(signal.0, libc::SIG_DFL);
    let _ = signal_hook::low_level::raise(signal.0);
    // The process survives the signal if it is PID 1, as in a container. Exit with the status that
    // a shell reports for death by that signal.
    std::process::exit(128 + signal.0)
}

/// Suspends the process with the default action of SIGTSTP. Returns when the process is continued.
pub fn stop_self() {
    // SAFETY: an all-zero `sigaction` is valid and means `SIG_DFL`. The pointers refer to locals,
    // and the last call reinstalls exactly the action that the first call removed.
    unsafe {
        let (default, mut caught): (libc::sigaction, libc::sigaction) = mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &default, &mut caught);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &caught, ptr::null_mut());
    }
}

/// Returns the signals that leaky catches or ignores, and that a child must reset before `execve`.
///
/// The list omits about forty rare signals that leaky catches, such as SIGALRM, because resetting
/// each would cost two system calls per job. The omission is harmless. `execve` removes all
/// handlers, so a child keeps them only briefly. In that time, a rare signal reaches the child only
/// if it was sent to leaky's whole process group, so leaky has received that signal too.
pub(super) fn handled() -> Vec<Signal> {
    let always =
        [libc::SIGPIPE, libc::SIGUSR1, libc::SIGXFSZ, libc::SIGCHLD, INTERRUPT].map(Signal);
    let unless_ignored = Signal::ENDING.into_iter().chain([Signal::TSTP]);
    unless_ignored.filter(|signal| !is_ignored(signal.0)).chain(always).collect()
}

/// Restores the default action of `signals`, and unblocks all signals. A child calls this just
/// before `execve`.
pub(super) fn restore_defaults(signals: &[Signal]) {
    for signal in signals {
        // Ignore the signal first, which discards it if it is pending. Otherwise a Ctrl-C that
        // arrived while the child was still in leaky's process group would kill the job.
        set_handler(signal.0, libc::SIG_IGN);
        set_handler(signal.0, libc::SIG_DFL);
    }
    set_mask(libc::SIG_SETMASK, &set_of(&[]));
}

/// Runs `work` with all signals blocked in the calling thread.
pub(super) fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = set_of(&[]);
    // SAFETY: `all` is a valid signal set, and `sigfillset` writes only to that set.
    unsafe { libc::sigfillset(&mut all) };
    let before = set_mask(libc::SIG_SETMASK, &all);
    let result = work();
    set_mask(libc::SIG_SETMASK, &before);
    result
}

/// Ignores SIGPIPE, so that a write to a closed pipe returns an error instead of killing the
/// process. leaky can then report the records that were not sent.
pub(super) fn ignore_sigpipe() {
    SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    set_handler(libc::SIGPIPE, libc::SIG_IGN);
}

/// Returns whether the process was started with SIGPIPE ignored, as it is under systemd.
pub fn sigpipe_was_ignored() -> bool {
    SIGPIPE_WAS_IGNORED.load(Ordering::Relaxed)
}

/// Wakes the thread that is in [`Signals::wait`].
#[derive(Clone)]
pub struct MainWaker(Arc<UnixStream>);

impl MainWaker {
    /// Returns a waker that no thread listens to.
    #[cfg(test)]
    pub fn unconnected() -> Self {
        Self(Arc::new(UnixStream::pair().expect("a socket pair can be made").0))
    }

    pub fn wake(&self) {
        // The write fails only if the socket is full, in which case a wake-up is already pending.
        let _ = rustix::io::write(&self.0, b"!");
    }
}

/// Delivers signals to the main thread. The signal handlers and each [`MainWaker`] write to the
/// same socket, so the main thread can wait for all of them with one `poll`.
pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    waker: MainWaker,
}

impl Signals {
    /// Installs handlers for SIGUSR1 and for the signals that end a run. A signal that the parent
    /// process set to be ignored, as `nohup` does with SIGHUP, stays ignored.
    pub fn catch() -> io::Result<Self> {
        extern "C" fn do_nothing(_: c_int) {}
        let do_nothing = do_nothing as extern "C" fn(c_int) as libc::sighandler_t;
        set_handler(INTERRUPT, do_nothing);
        // By default, SIGXFSZ kills a process that exceeds its file size limit. With a handler
        // installed, the write fails instead, and leaky can report the error.
        set_handler(libc::SIGXFSZ, do_nothing);
        // If SIGCHLD were inherited as ignored, the kernel would discard the exit statuses of jobs.
        set_handler(libc::SIGCHLD, libc::SIG_DFL);
        unblock(INTERRUPT);

        let (receiver, sender) = UnixStream::pair()?;
        sender.set_nonblocking(true)?;
        let ending = fatal_signals().into_iter();
        let wanted = ending.filter(|&signal| !is_ignored(signal)).chain([libc::SIGUSR1]);
        let delivery =
            SignalDelivery::with_pipe(receiver, sender.try_clone()?, SignalOnly, wanted)?;
        Ok(Self { delivery, waker: MainWaker(Arc::new(sender)) })
    }

    /// Catches SIGTSTP (Ctrl-Z), unless that signal is ignored. When the signal arrives, the caller
    /// must suspend the process itself, with [`stop_self`].
    pub fn catch_suspend(&self) -> io::Result<()> {
        if is_ignored(libc::SIGTSTP) {
            Ok(())
        } else {
            self.delivery.handle().add_signal(libc::SIGTSTP)
        }
    }

    pub fn waker(&self) -> MainWaker {
        self.waker.clone()
    }

    /// Sleeps until a signal arrives, another thread calls [`MainWaker::wake`], or `timeout`
    /// passes. If `watch_stdout` is true, the sleep also ends when the consumer closes stdout.
    /// Returns true only if stdout was found closed.
    pub fn wait(&self, watch_stdout: bool, timeout: Option<Duration>) -> bool {
        let stdout = rustix::stdio::stdout();
        let mut watched = [
            PollFd::from_borrowed_fd(self.delivery.get_read().as_fd(), PollFlags::IN),
            PollFd::from_borrowed_fd(stdout, PollFlags::empty()),
        ];
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // The error is ignored. `poll` fails with `EINTR` when a signal arrives, and the caller
        // checks for signals after every wait.
        let _ = rustix::event::poll(&mut watched[..=usize::from(watch_stdout)], timeout.as_ref());
        watched[1].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }

    /// Returns the signals that have arrived since the last call, and clears any pending wake-up.
    pub fn pending(&mut self) -> impl Iterator<Item = Signal> + use<> {
        self.delivery.pending().map(Signal)
    }
}

/// Sets the action for `signal`. `SA_RESTART` is not set, so a handler makes a blocked system call
/// fail with `EINTR`.
fn set_handler(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: an all-zero `sigaction` is valid. Callers pass `SIG_DFL`, `SIG_IGN` or an empty
    // function, which is async-signal-safe.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: an all-zero `sigaction` is valid. The new action is null, so the call only writes the
    // current action to `action`.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

pub(super) fn block(signal: c_int) {
    set_mask(libc::SIG_BLOCK, &set_of(&[signal]));
}

pub(super) fn unblock(signal: c_int) {
    set_mask(libc::SIG_UNBLOCK, &set_of(&[signal]));
}

/// Changes the calling thread's signal mask, and returns the previous mask.
fn set_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both pointers refer to initialised signal sets that outlive the call.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: a `sigset_t` is plain integers, so all zeros is valid. `sigemptyset` initialises the
    // set before `sigaddset` uses it.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
