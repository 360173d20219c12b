//! The start of the process. Rust's own turns a closed stdout into /dev/null, where records would
//! vanish unreported, and what it sets up for each thread is a tenth of a short run.

use std::ffi::{CStr, OsStr, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;

use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;

use super::signals::ignore_sigpipe;
use super::{stderr, stdin, stdout};

/// Defines the `main` that the C library calls, which calls `$main` with the command line.
macro_rules! start_with {
    ($main:path) => {
        // SAFETY: the crate is `no_main`, so nothing else has this name, and the C library
        // passes what `start` asks for.
        #[allow(unsafe_code, dead_code)]
        #[cfg_attr(not(test), unsafe(export_name = "main"))]
        extern "C" fn start(count: std::ffi::c_int, words: *const *const std::ffi::c_char) -> ! {
            $main(unsafe { $crate::sys::start(count, words) })
        }
    };
}
pub(crate) use start_with;

/// Prepares the process, and returns its command line.
///
/// # Safety
/// `words` points to `count` C strings.
pub unsafe fn start(count: c_int, words: *const *const c_char) -> Vec<OsString> {
    prepare();
    // SAFETY: as the caller promises.
    let word = |index| unsafe { CStr::from_ptr(*words.add(index)) };
    (0..count as usize).map(|index| OsStr::from_bytes(word(index).to_bytes()).into()).collect()
}

fn prepare() {
    ignore_sigpipe();
    tune_allocator();
    // A file of ours must not get the number of a closed stream. These stand-ins fail on use.
    for (stream, wrong_way) in
        [(stdin(), OFlags::WRONLY), (stdout(), OFlags::RDONLY), (stderr(), OFlags::RDONLY)]
    {
        if rustix::io::fcntl_getfd(stream) == Err(Errno::BADF) {
            std::mem::forget(rustix::fs::open("/dev/null", wrong_way, Mode::empty()));
        }
    }
}

/// The reader allocates what the writer frees. With one heap, that memory is used again and a
/// thread costs no 64 MiB of address space. Long records stay in it, as mapping fresh memory for
/// each would cost more than copying it.
fn tune_allocator() {
    // SAFETY: these only set numbers, and no other thread is running yet.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 2 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 8 << 20);
    }
}
