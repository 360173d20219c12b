//! The file behind `{:headers}`, to which one try writes the HTTP headers of the server's reply.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use super::refusals::Response;

/// leaky reads at most this many bytes of a `{:headers}` file. They are taken from the end, because
/// only the last response matters.
const LONGEST_HEADERS: u64 = 64 << 10;

/// The anonymous temporary file to which a try writes HTTP headers. A file is used because, unlike
/// a pipe, it cannot fill up, so leaky need not read it until the try has ended.
pub struct HeaderFile(File);

impl HeaderFile {
    #[cfg(target_os = "linux")]
    pub fn new() -> io::Result<Self> {
        let flags = rustix::fs::MemfdFlags::CLOEXEC;
        Ok(Self(rustix::fs::memfd_create("leaky-headers", flags)?.into()))
    }

    #[cfg(not(target_os = "linux"))]
    pub fn new() -> io::Result<Self> {
        tempfile::tempfile().map(Self)
    }

    /// Returns the last response in the file, or `None` if there is none or it cannot be read.
    pub fn read_response(self, now: SystemTime) -> Option<Response> {
        let length = self.0.metadata().ok()?.len();
        let start = length.saturating_sub(LONGEST_HEADERS);
        let mut text = vec![0; (length - start) as usize];
        self.0.read_exact_at(&mut text, start).ok()?;
        Response::parse(&text, now)
    }
}

impl AsFd for HeaderFile {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
