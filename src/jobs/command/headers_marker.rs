//! The marker `{:headers}`, which stands for the path to which a try writes its HTTP headers.
//!
//! The path is the same for every try, because each try gets its own file under the same file
//! descriptor. So the marker is replaced once, as plain text, before the other markers are parsed.

use std::ffi::{OsStr, OsString};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use memchr::memmem;

pub const MARKER: &[u8] = b"{:headers}";
/// The lowest file descriptor that leaky may choose for a job's `{:headers}` file. Shell scripts
/// use 0 to 9 for their own redirections.
const FIRST_DESCRIPTOR: RawFd = 10;

pub fn is_in(words: &[OsString]) -> bool {
    words.iter().any(|word| memmem::find(word.as_bytes(), MARKER).is_some())
}

/// Chooses the file descriptor for `{:headers}`, skipping those that are open in leaky. The user
/// may have opened one for the jobs to inherit, as with `10>log`.
pub fn unused_descriptor() -> RawFd {
    let is_unused = |&descriptor: &RawFd| !Path::new(&path(Some(descriptor))).exists();
    (FIRST_DESCRIPTOR..RawFd::MAX).find(is_unused).expect("not every descriptor is open")
}

/// Returns the argument `word` with each `{:headers}` replaced by a path such as `/dev/fd/10`.
pub fn replace(word: &OsStr, descriptor: Option<RawFd>) -> Vec<u8> {
    let mut word = word.as_bytes().to_vec();
    while let Some(at) = memmem::find(&word, MARKER) {
        word.splice(at..at + MARKER.len(), path(descriptor).into_bytes());
    }
    word
}

/// Returns the path that replaces `{:headers}`. A dry run has no `descriptor` and uses `/dev/null`,
/// so that the commands that it prints can be run in a shell.
fn path(descriptor: Option<RawFd>) -> String {
    descriptor.map_or("/dev/null".into(), |descriptor| format!("/dev/fd/{descriptor}"))
}
