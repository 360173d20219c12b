//! Groups lines into multi-line records for `--record-start`.
//!
//! A record is a line that matches the pattern, plus the following lines up to the next match. The
//! *pending record* is the last record read so far, which may still get more lines.

use std::time::Duration;

use super::csv::{Row, RowKind};
use super::cut::Cut;
use super::source::Reached;
use crate::input::{Framing, Matcher};
use crate::pace::Time;

/// A multi-line record is considered complete after this long without input. Otherwise the last
/// record of a burst would wait until the next record started.
const QUIET_TIMEOUT: Duration = Duration::from_millis(100);
/// Once a multi-line record has been collecting lines for this long, even the shortest pause in the
/// input completes it. This keeps a log flowing if its lines stop matching `--record-start`.
const MAX_RECORD_WAIT: Duration = Duration::from_secs(5);

pub struct MultilineSplitter {
    start: Matcher,
    framing: Framing,
    /// The size limit for a record, in bytes. A record that exceeds it ends after the current line.
    max_length: usize,
    /// Whether any line of the input has matched the `start` pattern yet.
    has_matched: bool,
    /// The time at which the reader began to wait for more lines of the unfinished last record.
    waiting_since: Option<Time>,
    /// The total length in bytes of the complete lines in the unfinished last record. These lines
    /// have already been tested against the `start` pattern, and are not tested again.
    complete_lines: usize,
    /// The number of bytes of the incomplete last line that have been searched for a line ending.
    searched: usize,
}

impl MultilineSplitter {
    pub fn new(start: Matcher, framing: Framing, max_memory: u64) -> Self {
        let max_length = (max_memory / 4).try_into().unwrap_or(usize::MAX);
        Self {
            start,
            framing,
            max_length,
            has_matched: false,
            waiting_since: None,
            complete_lines: 0,
            searched: 0,
        }
    }

    /// Returns how long to wait for more lines, from `now`, before treating the unfinished last
    /// record as complete. Returns `None` if there is no unfinished record.
    pub fn quiet_timeout(&mut self, now: Time) -> Option<Duration> {
        let since = (self.complete_lines > 0).then(|| *self.waiting_since.get_or_insert(now))?;
        Some(QUIET_TIMEOUT.min((since + MAX_RECORD_WAIT).since(now)))
    }

    /// Returns the complete records at the start of `bytes`.
    ///
    /// Until a line first matches `--record-start`, each line is a record of its own. If a pause in
    /// the input ends a record and more of its lines arrive later, the late lines form one new
    /// record.
    pub fn split(&mut self, bytes: &[u8], reached: Reached) -> Cut {
        let (mut rows, mut length, mut line_start) = (Vec::new(), 0, self.complete_lines);
        while line_start < bytes.len() {
            let from = line_start + std::mem::take(&mut self.searched);
            let end = self.framing.end_of_record(&bytes[from..], 0).map(|end| from + end);
            let Some(end) = end.or(reached.is_end().then_some(bytes.len())) else { break };
            if self.start.is_match(self.framing.text(&bytes[line_start..end])) {
                self.has_matched = true;
                end_record_at(line_start, &mut length, &mut rows);
            }
            if !self.has_matched || end - length > self.max_length {
                end_record_at(end, &mut length, &mut rows);
            }
            line_start = end;
        }
        if reached != Reached::Middle {
            end_record_at(line_start, &mut length, &mut rows);
        }
        self.waiting_since.take_if(|_| length > 0);
        (self.complete_lines, self.searched) = (line_start - length, bytes.len() - line_start);
        Cut::of_rows(rows, bytes)
    }
}

/// Ends the current record at the offset `end`, and appends it to `rows` unless it is empty.
/// `length` is the total length of `rows`, and so the offset at which the record starts. It is
/// advanced to `end`.
fn end_record_at(end: usize, length: &mut usize, rows: &mut Vec<Row>) {
    if end > *length {
        rows.push(Row { length: end - *length, kind: RowKind::Data });
        *length = end;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pace::tests::{ms, seeded};

    fn splitter() -> MultilineSplitter {
        MultilineSplitter::new(Matcher::new(r"^\S", false).unwrap(), Framing::Lines, 4000)
    }

    /// Feeds `reads` to a splitter one at a time, and returns the records that it produces.
    fn records(reads: &[(&str, Reached)]) -> Vec<String> {
        let mut splitter = splitter();
        let (mut buffer, mut records) = (String::new(), Vec::new());
        for &(text, reached) in reads {
            buffer += text;
            for row in splitter.split(buffer.as_bytes(), reached).rows.unwrap() {
                records.push(buffer.drain(..row.length).collect());
            }
        }
        records
    }

    #[test]
    fn quiet_completes_a_record_but_not_a_line() {
        let reads = [
            (" x\na\n 1\n 2", Reached::Middle),
            ("", Reached::Quiet),
            ("\nb", Reached::EndOfInput),
        ];
        assert_eq!(records(&reads), [" x\n", "a\n 1\n", " 2\n", "b"]);
    }

    #[test]
    fn lines_that_never_match_do_not_pile_up() {
        assert_eq!(records(&[(" x\n y\n", Reached::Middle)]), [" x\n", " y\n"]);
        assert_eq!(records(&[(&format!("a\n{}", " \n".repeat(1100)), Reached::Middle)]).len(), 2);
        let mut trickle = splitter();
        trickle.split(b"a\n", Reached::Middle);
        let patience =
            [0, 4950, 6000].map(|now| trickle.quiet_timeout(ms(now)).unwrap().as_millis());
        assert_eq!(patience, [100, 50, 0]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_records_do_not_depend_on_the_split_into_reads(reads in prop::collection::vec("(a| |\r\n|\n|a\r){0,6}", 0..12)) {
            let whole = reads.concat();
            let split = reads.iter().map(|text| (&**text, Reached::Middle));
            let split: Vec<_> = split.chain([("", Reached::EndOfInput)]).collect();
            let expected = records(&[(&whole, Reached::EndOfInput)]);
            prop_assert_eq!(&expected.concat(), &whole);
            prop_assert!(expected.iter().map(|record| record.starts_with('a')).is_sorted());
            prop_assert!(expected.iter().all(|record| !record.contains("\na")));
            prop_assert_eq!(records(&split), expected);
        }
    }
}
