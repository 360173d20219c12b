//! Works out the total size of the input, from which `--progress` derives the percentage done and
//! the time left.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use memchr::memchr_iter;

use crate::input::{Size, Source};
use crate::pace::Unit;
use crate::report::tally::Counts;
use crate::sys;

/// `--progress` counts the input's lines in a second pass only if the run reads fewer bytes per
/// second than this. The count gives an exact percentage, and is cheap compared with so slow a run.
const SLOW_READING: f64 = 20e6;
/// For input of more bytes than this, `--progress` estimates the number of lines instead of
/// counting them.
const LARGEST_COUNTED: u64 = 4 << 30;
/// How long the run's reading speed is measured before deciding whether to count the input's lines.
const FIRST_LOOK: Duration = Duration::from_millis(100);

pub enum Total {
    /// The total that the user gave with `--size`.
    Given(Unit, u64),
    Files(InputFiles),
    /// The input is a stream, whose total is known only once it has ended.
    Unknown,
}

/// Input that consists of regular files, whose length is known and whose records can be counted.
pub struct InputFiles {
    /// The combined length of the files, in bytes.
    length: u64,
    /// The files and their record delimiter. This is `None` once the counting has started, or if
    /// the records cannot be counted.
    to_count: Option<(Vec<Source>, u8)>,
    /// The number of records in the files, once the counting thread has finished.
    records: Arc<OnceLock<u64>>,
}

impl Total {
    pub fn of_files(sources: Vec<Source>, length: u64, delimiter: Option<u8>) -> Self {
        let to_count = delimiter.filter(|_| length <= LARGEST_COUNTED).map(|end| (sources, end));
        Self::Files(InputFiles { length, to_count, records: Arc::default() })
    }

    /// Returns the total and its unit, if the total is known. The unit is `wanted`, unless `--size`
    /// was given in the other unit. `elapsed` is the time since the run started.
    pub fn get(&mut self, wanted: Unit, counts: &Counts, elapsed: Duration) -> Option<(Unit, u64)> {
        match self {
            Self::Given(unit, amount) => Some((*unit, *amount)),
            _ if counts.input_has_ended => Some((wanted, counts.read.get(wanted))),
            Self::Files(files) if wanted == Unit::Bytes => Some((wanted, files.length)),
            Self::Files(files) => Some((wanted, files.records(counts.read, elapsed)?)),
            Self::Unknown => None,
        }
    }
}

impl InputFiles {
    /// Returns the number of records in the files, and starts a thread to count them if that is
    /// worthwhile. Until the count is ready, the number is estimated from the part that was `read`.
    fn records(&mut self, read: Size, elapsed: Duration) -> Option<u64> {
        let is_slow = (read.bytes as f64) < SLOW_READING * elapsed.as_secs_f64();
        if let Some((sources, delimiter)) =
            self.to_count.take_if(|_| elapsed > FIRST_LOOK && is_slow && read.records > 0)
        {
            let records = self.records.clone();
            // If the thread cannot start or cannot read the files, the estimate remains in use.
            let _ = thread::Builder::new().spawn(move || {
                let (seen, all) = count(&sources, delimiter, read.bytes).ok()?;
                // A record may span several lines. Assume that the rest of the input has as many
                // lines per record as the part that has been read.
                records.set(scale(read.records, all, seen)?).ok()
            });
        }
        self.records.get().copied().or(scale(read.records, self.length, read.bytes))
    }
}

/// Returns `amount * to / from`, or `None` if `from` is zero or the result is too large.
fn scale(amount: u64, to: u64, from: u64) -> Option<u64> {
    (u128::from(amount) * u128::from(to)).checked_div(from.into())?.try_into().ok()
}

/// Returns the number of delimiters in the first `seen` bytes of `sources`, and the number in all
/// of `sources`.
fn count(sources: &[Source], delimiter: u8, mut seen: u64) -> io::Result<(u64, u64)> {
    let (mut buffer, mut among_seen, mut all) = (vec![0; 128 << 10], 0, 0);
    let count = |bytes: &[u8]| memchr_iter(delimiter, bytes).count() as u64;
    for source in sources {
        let file = match source {
            Source::Stdin => File::from(sys::stdin().try_clone_to_owned()?),
            Source::File(path) => File::open(path)?,
        };
        // `read_at` does not move the file offset, which stdin shares with the reader thread.
        let mut offset = 0;
        while let length @ 1.. = file.read_at(&mut buffer, offset)? {
            let early = seen.min(length as u64);
            among_seen += count(&buffer[..early as usize]);
            all += count(&buffer[..length]);
            (offset, seen) = (offset + length as u64, seen - early);
        }
    }
    Ok((among_seen, all))
}
