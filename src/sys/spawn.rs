//! Starts each job in a new process group, with the resource limits that leaky was started with.
//!
//! leaky changes its own open-file limit and timer slack, and `posix_spawn` cannot restore them in
//! the child. `fork` could, but its cost grows with the memory that the bucket holds. So on Linux
//! this module calls `clone` as `posix_spawn` does internally: the child shares the parent's memory
//! until it calls `execve`.

use std::ffi::CStr;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::{env, fs, io, iter, ptr};

use libc::{c_char, c_int};
use rustix::process::{Pid, Resource, Rlimit, getrlimit, setrlimit};

use super::process::Child;
use super::signals::{self, Signal};

/// The number of file descriptors reserved for files that leaky opens later: inputs, a temporary
/// file or a named bucket.
const SPARE_FILES: u64 = 16;

/// The maximum length of one command-line argument on Linux, in bytes, without its final NUL.
pub const LONGEST_ARGUMENT: usize = (128 << 10) - 1;

/// The program, arguments, environment and streams of one process to start.
pub struct Launch<'a> {
    pub program: &'a CStr,
    /// The arguments, concatenated. Each argument ends in a NUL byte.
    pub arguments: &'a [u8],
    /// Variables to add to the inherited environment. Each is `NAME=value` followed by a NUL byte.
    pub variables: &'a [u8],
    /// The descriptors that become the child's stdin, stdout and stderr.
    pub streams: [BorrowedFd<'a>; 3],
    /// An extra open file for the child, and the descriptor number that the file gets in the child.
    /// The number must be above 2, because 0 to 2 are the standard streams.
    pub extra_file: Option<(BorrowedFd<'a>, RawFd)>,
}

pub struct Spawner {
    /// The inherited environment, as `NAME=value` strings that each end in a NUL byte.
    environment: Vec<u8>,
    /// The signals that leaky catches or ignores. Each child resets them to their default action.
    handled: Vec<Signal>,
    /// The original limit on open files, which each child restores. `None` if leaky has not raised
    /// it.
    file_limit: Option<Rlimit>,
    #[cfg(target_os = "linux")]
    timer_slack: Option<std::num::NonZeroU64>,
    #[cfg(target_os = "linux")]
    terminal: Option<std::os::fd::OwnedFd>,
}

/// Everything that the child needs for `execve`. The parent prepares it, because the child shares
/// the parent's memory and must not allocate.
struct ExecPlan<'a> {
    spawner: &'a Spawner,
    launch: &'a Launch<'a>,
    argv: Vec<*const c_char>,
    envp: Vec<*const c_char>,
}

impl Spawner {
    /// Records the environment and process settings that each child should start with. The recorded
    /// environment omits `job_variables`, because each [`Launch`] sets those variables itself.
    ///
    /// Call `Spawner::new` on the main thread. Children must get the original timer slack (how late
    /// Linux may end a sleep), and leaky's other threads lower theirs.
    pub fn new(job_variables: &[&str]) -> Self {
        let inherited =
            env::vars_os().filter(|(name, _)| !job_variables.iter().any(|it| name == it));
        let entries = inherited
            .flat_map(|(name, value)| [name.as_bytes(), b"=", value.as_bytes(), b"\0"].concat());
        Self {
            environment: entries.collect(),
            handled: signals::handled(),
            file_limit: None,
            #[cfg(target_os = "linux")]
            timer_slack: rustix::thread::current_timer_slack()
                .ok()
                .and_then(std::num::NonZero::new),
            #[cfg(target_os = "linux")]
            terminal: {
                use rustix::fs::{Mode, OFlags};
                let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
                rustix::fs::open("/dev/tty", flags, Mode::empty()).ok()
            },
        }
    }

    /// Tries to raise leaky's limit on open files so that `wanted` more files can be opened.
    /// Returns the number of additional files that the limit now allows.
    pub fn allow_files(&mut self, wanted: u64) -> u64 {
        let in_use = fs::read_dir("/dev/fd").map_or(0, Iterator::count) as u64 + SPARE_FILES;
        let limit = getrlimit(Resource::Nofile);
        let mut allowed = limit.current.unwrap_or(u64::MAX);
        let needed = wanted.saturating_add(in_use).min(limit.maximum.unwrap_or(u64::MAX));
        if needed > allowed
            && setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit }).is_ok()
        {
            (allowed, self.file_limit) = (needed, Some(limit));
        }
        allowed.saturating_sub(in_use)
    }

    /// Starts a process. Returns after its `execve` has succeeded or failed.
    pub fn spawn(&self, launch: &Launch) -> io::Result<Child> {
        let (argv, envp) =
            (pointers(launch.arguments, &[]), pointers(&self.environment, launch.variables));
        let plan = ExecPlan { spawner: self, launch, argv, envp };
        // The child shares leaky's memory until `execve`. Block all signals, so that none of
        // leaky's handlers runs in the child while it is being set up.
        let pid = signals::with_all_blocked(|| plan.start())?;
        Ok(Child(Pid::from_raw(pid).expect("a started process has an id")))
    }
}

/// Builds an `argv` or `envp` array: a pointer to each NUL-terminated string in `first` and
/// `second`, followed by a null pointer.
fn pointers(first: &[u8], second: &[u8]) -> Vec<*const c_char> {
    let mut pointers = Vec::new();
    for texts in [first, second] {
        let mut start = 0;
        for end in memchr::memchr_iter(0, texts) {
            pointers.push(texts[start..].as_ptr().cast());
            start = end + 1;
        }
    }
    pointers.push(ptr::null());
    pointers
}

impl ExecPlan<'_> {
    #[cfg(target_os = "linux")]
    fn start(&self) -> io::Result<c_int> {
        use std::mem::MaybeUninit;
        use std::sync::atomic::{AtomicI32, Ordering};

        type Shared<'a> = (&'a ExecPlan<'a>, AtomicI32);
        extern "C" fn child(shared: *mut libc::c_void) -> c_int {
            // SAFETY: the argument points to the parent's local `shared`, which stays alive and
            // unchanged because the parent thread is suspended.
            let (plan, errno) = unsafe { &*shared.cast::<Shared>() };
            errno.store(plan.exec().raw_os_error().unwrap_or(libc::EINVAL), Ordering::Relaxed);
            127
        }

        let shared: Shared = (self, AtomicI32::new(0));
        // The child's stack is 64 KiB. The element type `u128` gives it the required 16-byte
        // alignment.
        let mut stack = [MaybeUninit::<u128>::uninit(); 4096];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: CLONE_VFORK suspends this thread until the child has called `execve` or exited,
        // so `stack` and `shared` outlive the child's use of them. The child only makes system
        // calls: it does not allocate or take a lock.
        let pid = unsafe {
            let top = stack.as_mut_ptr_range().end.cast();
            libc::clone(child, top, flags, ptr::from_ref(&shared).cast_mut().cast())
        };
        match shared.1.into_inner() {
            _ if pid < 0 => Err(io::Error::last_os_error()),
            0 => Ok(pid),
            // The child failed to execute the program and has exited. The `Reaper` collects its
            // status.
            errno => Err(io::Error::from_raw_os_error(errno)),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn start(&self) -> io::Result<c_int> {
        use std::os::unix::process::CommandExt;

        // `Command` is used only to fork and to report errors. The `pre_exec` hook calls `execve`
        // itself, and returns only if that fails.
        let (mut command, plan) = (std::process::Command::new(""), ptr::from_ref(self) as usize);
        // SAFETY: after the fork, the child has a copy of `self` at the same address. The hook only
        // makes async-signal-safe system calls.
        unsafe { command.pre_exec(move || Err((*(plan as *const ExecPlan)).exec())) };
        command.spawn().map(|child| child.id() as c_int)
    }

    /// Sets up the child process and executes the program. Returns only on failure, with the error.
    fn exec(&self) -> io::Error {
        if let Err(error) = self.prepare() {
            return error;
        }
        // SAFETY: `argv` and `envp` end in a null pointer, and point to NUL-terminated strings that
        // outlive the call.
        unsafe {
            libc::execve(self.launch.program.as_ptr(), self.argv.as_ptr(), self.envp.as_ptr())
        };
        io::Error::last_os_error()
    }

    /// Moves the child into a new process group, and detaches it from the controlling terminal.
    /// Ctrl-C then does not reach the job, and a password prompt fails instead of hanging.
    ///
    /// `setsid` is not used to detach the child, because `nice leaky` would then not lower the
    /// priority of the jobs. `setsid` starts a new session, and Linux can give each session an
    /// equal share of the CPU, whatever its nice value (autogroup scheduling).
    #[cfg(target_os = "linux")]
    fn leave_terminal(&self) -> io::Result<()> {
        rustix::process::setpgid(None, None)?;
        if let Some(terminal) = &self.spawner.terminal {
            // SAFETY: `TIOCNOTTY` takes no argument, and `terminal` is an open descriptor. The call
            // fails only if the terminal is already gone.
            unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
        }
        Ok(())
    }

    #[cfg(not(target_os = "linux"))]
    fn leave_terminal(&self) -> io::Result<()> {
        rustix::process::setsid()?;
        Ok(())
    }

    fn prepare(&self) -> io::Result<()> {
        self.leave_terminal()?;
        let streams = self.launch.streams.map(|stream| stream.as_raw_fd());
        for (from, to) in iter::zip(streams, 0..).filter(|(from, to)| from != to) {
            // SAFETY: the child has its own descriptor table, so replacing descriptors 0 to 2
            // closes nothing that the parent owns.
            if unsafe { libc::dup2(from, to) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some((file, to)) = self.launch.extra_file {
            // If `file` already has the number `to`, `dup2` leaves its close-on-exec flag set, so
            // the flag is cleared separately.
            // SAFETY: the child has its own descriptor table, and does not use `to` before `execve`.
            if unsafe {
                libc::dup2(file.as_raw_fd(), to) < 0 || libc::fcntl(to, libc::F_SETFD, 0) < 0
            } {
                return Err(io::Error::last_os_error());
            }
        }
        if let Some(limit) = self.spawner.file_limit {
            setrlimit(Resource::Nofile, limit)?;
        }
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::set_current_timer_slack(self.spawner.timer_slack);
        signals::restore_defaults(&self.spawner.handled);
        Ok(())
    }
}

/// Returns whether `error` means that the system has run out of descriptors, processes, memory or
/// disk space.
pub fn is_shortage(error: &io::Error) -> bool {
    let shortages = [libc::EAGAIN, libc::ENOMEM, libc::EMFILE, libc::ENFILE, libc::ENOSPC];
    error.raw_os_error().is_some_and(|errno| shortages.contains(&errno))
}

/// Returns the number of bytes available for a job's arguments and the pointers to them.
pub fn argument_space() -> usize {
    // The bytes kept free for the environment variables that leaky sets for a job, and for
    // arguments that a wrapper script may add.
    const SPARE: usize = 16 << 10;
    // SAFETY: `sysconf` takes no pointers and has no side effects.
    let limit = unsafe { libc::sysconf(libc::_SC_ARG_MAX) };
    // Linux caps the arguments at 6 MiB, even if `sysconf` reports more because the stack limit is
    // large.
    let limit = usize::try_from(limit).unwrap_or(0).clamp(128 << 10, 6 << 20);
    let environment = env::vars_os().map(|(name, value)| name.len() + value.len() + 10);
    limit.saturating_sub(environment.sum::<usize>() + SPARE)
}
