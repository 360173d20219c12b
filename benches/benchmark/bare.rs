//! The machine's limit: a loop that only reads, sleeps and writes, by the same rules as leaky.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::thread;
use std::time::{Duration, Instant};

pub fn pace(rate: f64, unit_length: usize, files: &[String]) {
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1)).unwrap();
    let empty: Box<dyn Read> = Box::new(io::empty());
    let files =
        files.iter().fold(empty, |all, path| Box::new(all.chain(File::open(path).unwrap())));
    let mut input = BufReader::with_capacity(64 << 10, files);
    let mut output = File::from(io::stdout().as_fd().try_clone_to_owned().unwrap());
    let quantum = (rate / 1000.0).ceil() as usize;
    let peak_interval = Duration::from_secs_f64(quantum as f64 / rate / 1.05);
    let mut piece = vec![0; quantum * unit_length];
    let (mut start, mut sent, mut peak) = (None, 0, Instant::now());
    loop {
        let units = if sent == 0 { 1 } else { quantum };
        if input.read_exact(&mut piece[..units * unit_length]).is_err() {
            return;
        }
        sent += units;
        let due = *start.get_or_insert_with(Instant::now)
            + Duration::from_secs_f64((sent - 1) as f64 / rate);
        thread::sleep(due.max(peak).saturating_duration_since(Instant::now()));
        peak = peak.max(Instant::now() - Duration::from_micros(150)) + peak_interval;
        output.write_all(&piece[..units * unit_length]).unwrap();
    }
}
