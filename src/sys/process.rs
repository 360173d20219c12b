//! Starts jobs in sessions of their own. `std::process` can do that only through `fork`,
//! which is slow in proportion to how much the bucket holds.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::{io, iter, ptr};

use libc::{c_char, c_int};
use rustix::process::{Pid, WaitOptions};

use super::signals::{Signal, set_of};

/// Keeps the terminal's Ctrl-C from the job. A process group does too, but there a prompt hangs.
#[cfg(target_os = "linux")]
const DETACH: c_int = libc::POSIX_SPAWN_SETSID as c_int;
#[cfg(not(target_os = "linux"))]
const DETACH: c_int = libc::POSIX_SPAWN_SETPGROUP as c_int;

unsafe extern "C" {
    static environ: *const *mut c_char;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Child(Pid);

impl Child {
    /// Returns the status, or the signal that ended it.
    pub fn wait(self) -> io::Result<Result<i32, Signal>> {
        let wait = || rustix::process::waitpid(Some(self.0), WaitOptions::empty());
        let (_, status) = rustix::io::retry_on_intr(wait)?.expect("a blocking wait has a status");
        let status = ExitStatus::from_raw(status.as_raw());
        Ok(status.code().ok_or(Signal(status.signal().unwrap_or_default())))
    }

    /// Signals the job and all that it has started.
    pub fn signal(self, signal: Signal) {
        if let Some(signal) = rustix::process::Signal::from_named_raw(signal.0) {
            // It may have ended already.
            let _ = rustix::process::kill_process_group(self.0, signal);
        }
    }
}

pub fn can_execute(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

/// Runs `program` with `streams` as its stdin, stdout and stderr.
pub fn spawn(program: &CStr, arguments: &[CString], streams: [BorrowedFd; 3]) -> io::Result<Child> {
    let pointers = arguments.iter().map(|argument| argument.as_ptr().cast_mut());
    let argv: Vec<_> = pointers.chain(iter::once(ptr::null_mut())).collect();
    let (mut actions, mut attributes) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (actions, attributes) = (actions.as_mut_ptr(), attributes.as_mut_ptr());
    let check = |code| if code == 0 { Ok(()) } else { Err(io::Error::from_raw_os_error(code)) };
    let mut pid = 0;
    // SAFETY: both structures are initialised before use and destroyed once. `argv` ends in null
    // and its strings outlive the call. Nothing in this program changes the environment.
    unsafe {
        check(libc::posix_spawnattr_init(attributes))?;
        // We ignore SIGPIPE, and a job would inherit that.
        libc::posix_spawnattr_setsigdefault(attributes, &set_of(libc::SIGPIPE));
        libc::posix_spawnattr_setflags(
            attributes,
            (DETACH | libc::POSIX_SPAWN_SETSIGDEF as c_int) as _,
        );
        let spawned = check(libc::posix_spawn_file_actions_init(actions)).and_then(|()| {
            let spawned = iter::zip(streams.map(|stream| stream.as_raw_fd()), 0..)
                .filter(|(from, to)| from != to)
                .try_for_each(|(from, to)| {
                    check(libc::posix_spawn_file_actions_adddup2(actions, from, to))
                })
                .and_then(|()| {
                    check(libc::posix_spawn(
                        &mut pid,
                        program.as_ptr(),
                        actions,
                        attributes,
                        argv.as_ptr(),
                        environ,
                    ))
                });
            libc::posix_spawn_file_actions_destroy(actions);
            spawned
        });
        libc::posix_spawnattr_destroy(attributes);
        spawned?;
    }
    Ok(Child(Pid::from_raw(pid).expect("a started process has an id")))
}
