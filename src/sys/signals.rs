//! What the main thread waits for: signals, a closed stdout, and word from other threads.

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

/// Sent to a thread to break its system call. Nothing else uses it, and by default it is ignored.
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

    /// The usual ways to end a program.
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

/// Every signal that would end the process and can be caught. Those that report a fault, such as
/// SIGSEGV, are left out: after the handler the faulty instruction would only run again.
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

/// Ends the process as if it had never caught `signal`.
pub fn end_by(signal: Signal) -> ! {
    set_handler(signal.0, libc::SIG_DFL);
    let _ = signal_hook::low_level::raise(signal.0);
    // Process 1 of a container outlives its own signals.
    std::process::exit(128 + signal.0)
}

/// Stops the process as if it had never caught SIGTSTP, and returns once it is continued.
pub fn stop_self() {
    // SAFETY: all zeros is the default action, and the handler that was there is put back.
    unsafe {
        let (default, mut caught): (libc::sigaction, libc::sigaction) = mem::zeroed();
        libc::sigaction(libc::SIGTSTP, &default, &mut caught);
        libc::raise(libc::SIGTSTP);
        libc::sigaction(libc::SIGTSTP, &caught, ptr::null_mut());
    }
}

/// The signals that a job would otherwise find caught or ignored through our doing.
///
/// The forty rarer ones of [`fatal_signals`] are left to `execve`, which resets every handler, as
/// each would cost every job two system calls. Until then the child can only get one that is sent
/// to our whole group, and its handler tells us what we have heard already.
pub(super) fn handled() -> Vec<Signal> {
    let always =
        [libc::SIGPIPE, libc::SIGUSR1, libc::SIGXFSZ, libc::SIGCHLD, INTERRUPT].map(Signal);
    let unless_ignored = Signal::ENDING.into_iter().chain([Signal::TSTP]);
    unless_ignored.filter(|signal| !is_ignored(signal.0)).chain(always).collect()
}

/// For a child that is about to become a job. It also unblocks all signals.
pub(super) fn restore_defaults(signals: &[Signal]) {
    for signal in signals {
        // This discards a Ctrl-C that came while the child was still in our process group.
        set_handler(signal.0, libc::SIG_IGN);
        set_handler(signal.0, libc::SIG_DFL);
    }
    set_mask(libc::SIG_SETMASK, &set_of(&[]));
}

pub(super) fn with_all_blocked<T>(work: impl FnOnce() -> T) -> T {
    let mut all = set_of(&[]);
    // SAFETY: it only fills in the set.
    unsafe { libc::sigfillset(&mut all) };
    let before = set_mask(libc::SIG_SETMASK, &all);
    let result = work();
    set_mask(libc::SIG_SETMASK, &before);
    result
}

/// Makes a write to a closed pipe an error, so that there is time to account for the records.
pub(super) fn ignore_sigpipe() {
    SIGPIPE_WAS_IGNORED.store(is_ignored(libc::SIGPIPE), Ordering::Relaxed);
    set_handler(libc::SIGPIPE, libc::SIG_IGN);
}

/// Whether the process was started with SIGPIPE ignored, as under systemd.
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
        // If the socket is full, the thread has been woken already.
        let _ = rustix::io::write(&self.0, b"!");
    }
}

pub struct Signals {
    delivery: SignalDelivery<UnixStream, SignalOnly>,
    waker: MainWaker,
}

impl Signals {
    /// Catches SIGUSR1, and the signals that end a run unless they are ignored, as under `nohup`.
    pub fn catch() -> io::Result<Self> {
        extern "C" fn do_nothing(_: c_int) {}
        let do_nothing = do_nothing as extern "C" fn(c_int) as libc::sighandler_t;
        set_handler(INTERRUPT, do_nothing);
        // A file size limit becomes a write error, which can be reported.
        set_handler(libc::SIGXFSZ, do_nothing);
        // If our parent ignores it, the statuses of our jobs would be thrown away.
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

    /// Also catches Ctrl-Z, unless it is ignored. It is then up to the caller to stop.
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

    /// Waits for a signal or the waker. If `watch_stdout`, returns whether its reader has gone.
    pub fn wait(&self, watch_stdout: bool, timeout: Option<Duration>) -> bool {
        let stdout = rustix::stdio::stdout();
        let mut watched = [
            PollFd::from_borrowed_fd(self.delivery.get_read().as_fd(), PollFlags::IN),
            PollFd::from_borrowed_fd(stdout, PollFlags::empty()),
        ];
        let timeout = timeout.and_then(|timeout| timeout.try_into().ok());
        // It fails when a signal arrives, and the caller looks for those next.
        let _ = rustix::event::poll(&mut watched[..=usize::from(watch_stdout)], timeout.as_ref());
        watched[1].revents().intersects(PollFlags::ERR | PollFlags::HUP)
    }

    /// The signals that have arrived. This also resets the waker.
    pub fn pending(&mut self) -> impl Iterator<Item = Signal> + use<> {
        self.delivery.pending().map(Signal)
    }
}

/// Unlike with `signal`, a handler set here makes a blocked system call fail with `EINTR`.
fn set_handler(signal: c_int, handler: libc::sighandler_t) {
    // SAFETY: all zeros is a valid `sigaction`, and our only handler does nothing.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        action.sa_sigaction = handler;
        libc::sigaction(signal, &action, ptr::null_mut());
    }
}

fn is_ignored(signal: c_int) -> bool {
    // SAFETY: with no new action, this only fills in the `sigaction` that it is given.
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

/// Changes which signals this thread blocks, and returns which it did before.
fn set_mask(how: c_int, set: &libc::sigset_t) -> libc::sigset_t {
    let mut before = set_of(&[]);
    // SAFETY: both sets are initialised.
    unsafe { libc::pthread_sigmask(how, set, &mut before) };
    before
}

fn set_of(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: `sigemptyset` initialises the set before it is used.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
