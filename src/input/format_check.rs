//! Refuses input that is read as lines although its first bytes show that it is something else.

use anyhow::{Result, bail};
use memchr::memchr;

use super::Framing;
use crate::exit::Exit;

/// How many bytes at the start of a file leaky searches for a newline. If these bytes contain CR or
/// NUL but no newline, leaky assumes that the file's records end in CR or NUL.
pub const LONGEST_FIRST_LINE: usize = 64 << 10;

/// How the run uses its input. This decides whether the input is decoded, and which checks apply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Content {
    /// The input is copied to stdout byte for byte.
    Stream,
    /// The input is copied to stdout under a byte rate, and may be dropped, as in `leaky 1MB/s -d`.
    /// Only whole records can be dropped, so leaky assumes that the input is lines. The user did
    /// not say so, and leaky therefore checks that the input is not binary.
    PresumedLines,
    /// The input is CSV that is copied to stdout. UTF-16 is converted to UTF-8 so that the header
    /// can be found; any other encoding is left unchanged.
    Csv,
    /// The input is a log for `--replay`. UTF-16 and CR line endings are converted, so that the
    /// log's lines and timestamps can be found.
    Log,
    /// Each record of the input starts a job.
    JobList,
}

/// Inspects the start of one file, and fails if the file is binary, NUL-separated or in an
/// unsupported encoding.
pub struct FormatCheck {
    /// The bytes of the first line that have been read so far. `None` once the check is complete,
    /// or if the records are not lines.
    seen: Option<Vec<u8>>,
    content: Content,
}

impl FormatCheck {
    pub fn new(framing: Framing, content: Content) -> Self {
        Self { seen: framing.is_lines().then(Vec::new), content }
    }

    /// Inspects `read`, the next bytes of the file, and fails if they show that the file is not
    /// lines of text. An empty `read` means that the file has ended.
    pub fn check(&mut self, read: &[u8]) -> Result<()> {
        let Some(mut seen) = self.seen.take() else { return Ok(()) };
        // `tar -I 'leaky 2MB/s' -x` appends `-d`, meaning "decompress". leaky would take that as
        // "drop" and damage the archive, so binary input is refused here.
        if self.content == Content::PresumedLines && read.contains(&0) {
            return Err(Exit::Usage.because(
                "this has NUL bytes, so it is not lines, and dropping parts of it would damage it. \
                 Leave out -d, or say what a record is with --lines, -0 or --chunk. \
                 With tar, use a pipe and not -I, which adds -d",
            ));
        }
        let fresh = &read[..read.len().min(LONGEST_FIRST_LINE - seen.len())];
        let newline = memchr(b'\n', fresh);
        // Keep one byte after the newline too, because a UTF-16 newline is two bytes long.
        seen.extend_from_slice(&fresh[..newline.map_or(fresh.len(), |at| fresh.len().min(at + 2))]);
        if newline.is_none() && seen.len() < LONGEST_FIRST_LINE && !read.is_empty() {
            self.seen = Some(seen);
            return Ok(());
        }
        if self.content == Content::JobList && newline.is_some() && is_utf16(&seen) {
            bail!("this job list is UTF-32, or UTF-16 with no byte-order mark. Save it as UTF-8");
        } else if newline.is_some() {
            return Ok(());
        } else if seen.windows(2).any(|pair| pair[0] != 0 && pair[1] == 0) {
            return Err(Exit::Usage.because(
                "this has NUL bytes and no newline, so it would pass as one unpaced line. \
                 For records that end in NUL, add -0, as in `find . -print0 | leaky 5/s -0`",
            ));
        }
        Ok(())
    }
}

/// Returns whether every second byte of `start` is NUL, as it is for ASCII text in UTF-16 or
/// UTF-32.
fn is_utf16(start: &[u8]) -> bool {
    let every_other_is_nul = |from| start.iter().skip(from).step_by(2).all(|&byte| byte == 0);
    start.len() >= 4 && (every_other_is_nul(0) || every_other_is_nul(1))
}
