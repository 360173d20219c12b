//! The entry point of the process, which replaces Rust's own start-up code.
//!
//! Rust's start-up reopens a closed stdout as /dev/null, where records would vanish without an
//! error. Its set-up for each thread also takes about a tenth of a short run's time.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::heap::tune_allocator;
use super::io::{stderr, stdin, stdout};
use super::signals::ignore_sigpipe;

/// Defines the C `main` function. It prepares the process, and passes the command line to `$main`.
macro_rules! start_with {
    ($main:path) => {
        // SAFETY: the crate is `no_main`, so no other symbol is named `main`. The C library passes
        // `argc` and `argv`, which meet the safety requirement of `sys::start`.
        #[allow(unsafe_code, dead_code)]
        #[cfg_attr(not(test), unsafe(export_name = "main"))]
        extern "C" fn start(argc: std::ffi::c_int, argv: *const *const std::ffi::c_char) -> ! {
            $main(unsafe { $crate::sys::start(argc, argv) })
        }
    };
}
pub(crate) use start_with;

/// Prepares the process, and returns its command line.
///
/// # Safety
/// `argv` must point to an array of `argc` pointers to NUL-terminated strings.
pub unsafe fn start(argc: c_int, argv: *const *const c_char) -> Vec<OsString> {
    prepare();
    // SAFETY: `index` is below `argc`, and the caller guarantees that `argv` points to `argc`
    // valid C strings.
    let argument = |index| unsafe { CStr::from_ptr(*argv.add(index)) };
    (0..argc as usize).map(|index| OsStr::from_bytes(argument(index).to_bytes()).into()).collect()
}

fn prepare() {
    ignore_sigpipe();
    tune_allocator();
    // If a standard stream is closed, the next file that leaky opens would take its descriptor
    // number. To prevent that, open /dev/null in its place: write-only for stdin, and read-only for
    // stdout and stderr, so that using the stream still fails.
    for (stream, wrong_direction) in
        [(stdin(), OFlags::WRONLY), (stdout(), OFlags::RDONLY), (stderr(), OFlags::RDONLY)]
    {
        if rustix::io::fcntl_getfd(stream) == Err(Errno::BADF) {
            std::mem::forget(rustix::fs::open("/dev/null", wrong_direction, Mode::empty()));
        }
    }
}
