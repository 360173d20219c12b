//! `--keep-order`: buffers each result until the results of all earlier records have been written.
//!
//! A record is *settled* when no further result can come for it: its job has had its last try, or
//! the record was skipped or dropped. A result is due once all records before it are settled.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;
use crossbeam_channel::Sender;
use rangemap::RangeSet;

use super::outbox::{JobResult, Receipt, Report};
use super::output::{Extent, Output};
use super::pool::{Claim, Pool};

/// The estimated bytes of memory for one entry in [`ReorderBuffer::waiting`]. The entry stays in
/// memory even if its result has moved to a temporary file.
const ENTRY_MEMORY: u64 = 64;
/// The estimated bytes of bookkeeping for each result that `--keep-order` holds in memory.
const RESULT_MEMORY: usize = size_of::<JobResult>() + 128;
/// Buffered results share a temporary file until it holds at least this many bytes. A file's disk
/// space is freed only when all of its results have been written to stdout.
const SHORTEST_FILE: u64 = 64 << 20;

/// The numbers of the *settled* records: those that were skipped or dropped, or whose job has
/// finished. `--keep-order` writes a result once all earlier records are settled. The numbers are
/// stored as ranges, so that millions of consecutive drops take almost no memory.
#[derive(Clone)]
pub struct Settled {
    numbers: Arc<Mutex<RangeSet<u64>>>,
    results_thread: Sender<Report>,
}

impl Settled {
    pub fn new(results_thread: Sender<Report>) -> Self {
        Self { numbers: Arc::default(), results_thread }
    }

    pub fn insert(&self, numbers: Range<u64>) {
        self.numbers.lock().expect("a panic ends the process").insert(numbers);
    }

    /// Notes that the records in `ranges` were skipped or dropped. Wakes the results thread,
    /// because later results may have been waiting for those records.
    pub fn skip(&self, ranges: Vec<Range<u64>>) {
        for numbers in ranges {
            self.insert(numbers);
        }
        // The results thread looks for writable results after every message, so it needs no wake-up
        // if a message is already queued. Skipping the wake-up keeps a flood of dropped records
        // from filling the channel.
        if self.results_thread.is_empty() {
            let _ = self.results_thread.send(Report::Settled);
        }
    }

    /// Returns the number of the earliest record that may still produce a result. Numbers start at
    /// 1.
    pub fn first_unsettled(&self) -> u64 {
        let numbers = self.numbers.lock().expect("a panic ends the process");
        numbers.get(&1).map_or(1, |range| range.end)
    }
}

/// The results that `--keep-order` holds back, because an earlier job has not finished yet.
pub struct ReorderBuffer {
    pub settled: Settled,
    /// The buffered results, by the number of their job's first record.
    waiting: BTreeMap<u64, Waiting>,
    entry_memory: Claim,
    output_memory: Pool,
    /// The temporary file to which results are being appended. Results share files, because there
    /// may be more waiting results than file descriptors.
    file: Weak<File>,
    file_length: u64,
    /// The total size of the results that are waiting in temporary files.
    bytes_in_files: u64,
}

enum Waiting {
    Memory(Box<(JobResult, Claim)>),
    /// A result in a temporary file. The stored bytes are, in order:
    /// - three `u64` values: the record count, the name's length and the `--done` entries' length,
    /// - the job's name, its `--done` entries, and its output.
    File(Extent),
}

impl ReorderBuffer {
    pub fn new(settled: Settled, memory: &Pool, output_memory: &Pool) -> Self {
        Self {
            settled,
            waiting: BTreeMap::new(),
            entry_memory: memory.claim(0),
            output_memory: output_memory.clone(),
            file: Weak::new(),
            file_length: 0,
            bytes_in_files: 0,
        }
    }

    /// Buffers the result of the job with this `number`, in memory or in a temporary file. If
    /// writing the file fails, this keeps the result in memory and returns the error.
    pub fn push(&mut self, number: u64, result: JobResult) -> Result<()> {
        self.entry_memory.grow(ENTRY_MEMORY);
        let size = RESULT_MEMORY + result.receipt.name.len() + result.receipt.entries.len();
        let claim = self.output_memory.claim(size as u64);
        // Buffered results may use half of the output memory. The other half is for running jobs.
        let fits = self.output_memory.used() < self.output_memory.limit / 2;
        let mut outcome = Ok(());
        if !fits || !result.output.is_in_memory() {
            match self.store(&result) {
                Ok(extent) => {
                    self.waiting.insert(number, Waiting::File(extent));
                    return Ok(());
                }
                Err(error) => outcome = Err(error),
            }
        }
        self.waiting.insert(number, Waiting::Memory(Box::new((result, claim))));
        outcome
    }

    /// Removes and returns the earliest buffered result, unless an earlier record may still produce
    /// a result.
    pub fn pop_due(&mut self) -> Option<Result<JobResult>> {
        let (&first, _) = self.waiting.first_key_value()?;
        if first < self.settled.first_unsettled() { self.pop_first() } else { None }
    }

    /// Removes and returns the earliest buffered result, even if earlier jobs have not finished.
    /// Returns an error if the result's temporary file cannot be read.
    pub fn pop_first(&mut self) -> Option<Result<JobResult>> {
        let (_, waiting) = self.waiting.pop_first()?;
        self.entry_memory.shrink(ENTRY_MEMORY);
        Some(match waiting {
            Waiting::Memory(held) => Ok(held.0),
            Waiting::File(extent) => self.load(extent),
        })
    }

    fn store(&mut self, JobResult { receipt, output }: &JobResult) -> Result<Extent> {
        // Keep the number of open files small by letting files grow with the backlog. For example,
        // with 1 GiB of results on disk, a new file starts only when the current file holds 512
        // MiB.
        let has_room = self.file_length < SHORTEST_FILE.max(self.bytes_in_files / 2);
        let mut extent = match self.file.upgrade() {
            Some(file) if has_room => {
                Extent { file, start: self.file_length, end: self.file_length }
            }
            _ => Extent::in_new_file()?,
        };
        let Receipt { records, name, entries } = receipt;
        let numbers = [*records, name.len() as u64, entries.len() as u64].map(u64::to_ne_bytes);
        extent.append(&[numbers.as_flattened(), name.as_bytes(), entries].concat())?;
        output.read(|piece| extent.append(piece))?;
        self.file = Arc::downgrade(&extent.file);
        self.file_length = extent.end;
        self.bytes_in_files += extent.end - extent.start;
        Ok(extent)
    }

    fn load(&mut self, mut extent: Extent) -> Result<JobResult> {
        self.bytes_in_files -= extent.end - extent.start;
        let mut numbers = [[0; 8]; 3];
        extent.take_front(numbers.as_flattened_mut())?;
        let [records, name_length, entries_length] = numbers.map(u64::from_ne_bytes);
        let mut name = vec![0; (name_length + entries_length) as usize];
        extent.take_front(&mut name)?;
        let entries = name.split_off(name_length as usize);
        Ok(JobResult {
            receipt: Receipt { records, name: String::from_utf8(name)?, entries },
            output: Output::in_file(extent, &self.output_memory),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_come_out_in_order_from_memory_and_from_the_file() {
        for limit in [0, 1200, 1 << 20] {
            let memory = Pool::new(limit);
            let settled = Settled::new(crossbeam_channel::unbounded().0);
            let mut buffer = ReorderBuffer::new(settled.clone(), &memory, &memory);
            let receipt = |number: u8| Receipt {
                records: number.into(),
                name: number.to_string(),
                entries: vec![number; 2],
            };
            for number in [7, 3, 2, 6] {
                let mut output = Output::new(None, &memory);
                output.append(&[number; 9]).unwrap();
                buffer.push(number.into(), JobResult { receipt: receipt(number), output }).unwrap();
            }
            for (numbers, due) in [(2..4, &[][..]), (1..2, &[2, 3]), (4..8, &[6, 7])] {
                settled.insert(numbers);
                for &number in due {
                    let result = buffer.pop_due().unwrap().unwrap();
                    assert_eq!(result.receipt, receipt(number));
                    assert_eq!(result.output.contents(), [number; 9]);
                }
                assert!(buffer.pop_due().is_none());
            }
            assert_eq!(memory.used(), 0);
        }
    }
}
