//! The clock of a run, which is real or virtual, and a way for a thread to sleep until a deadline
//! or a wake-up.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Condvar, Mutex, OnceLock};
use std::task::{Wake, Waker};
use std::time::Duration;

use jiff::Timestamp;

use crate::pace::Time;
use crate::sys;

#[derive(Clone)]
pub enum Clock {
    Real,
    /// A clock that moves only when it is set. Dry runs and tests use it.
    Virtual(Arc<VirtualTime>),
}

pub struct VirtualTime {
    /// The current reading, in nanoseconds.
    now: AtomicI64,
    /// In a replay, the mapping from this clock to the dates in the log.
    log: OnceLock<LogClock>,
    /// The real date at which the clock read zero. Dates count from it unless `log` is set.
    started: Timestamp,
}

/// The linear mapping between the run's clock and the timestamps of a replayed log:
/// `timestamp = start_ns + (time - start) * speed`.
#[derive(Clone, Copy)]
pub struct LogClock {
    /// The time on the run's clock at which the first record arrives.
    pub start: Time,
    /// The timestamp of the first record, in nanoseconds since 1970.
    pub start_ns: i64,
    /// How many seconds of the log pass in one second of the run.
    pub speed: f64,
}

impl Clock {
    #[inline]
    pub fn now(&self) -> Time {
        match self {
            Self::Real => sys::now(),
            Self::Virtual(time) => time.now(),
        }
    }

    /// Returns the current calendar date and time, as `-t` writes it.
    pub fn date(&self) -> Timestamp {
        let Self::Virtual(time) = self else { return Timestamp::now() };
        let nanos = match time.log.get() {
            Some(log) => {
                log.start_ns.saturating_add(scaled(time.now().0 - log.start.0, log.speed)).into()
            }
            None => time.started.as_nanosecond() + i128::from(time.now().0),
        };
        Timestamp::from_nanosecond(nanos).unwrap_or(Timestamp::MAX)
    }

    /// Makes a virtual clock report the dates of a replayed log. The real clock ignores the call.
    pub fn follow(&self, log: LogClock) {
        if let Self::Virtual(time) = self {
            time.log.get_or_init(|| log);
        }
    }
}

impl VirtualTime {
    /// Creates a virtual clock that reads zero.
    pub fn new() -> Arc<Self> {
        Arc::new(Self { now: AtomicI64::new(0), log: OnceLock::new(), started: Timestamp::now() })
    }

    #[inline]
    pub fn now(&self) -> Time {
        Time(self.now.load(Ordering::Relaxed))
    }

    pub fn set(&self, now: Time) {
        self.now.store(now.0, Ordering::Relaxed);
    }
}

impl LogClock {
    /// Returns the time on the run's clock at which a record with this timestamp arrives.
    pub fn time_of(self, timestamp_ns: i64) -> Time {
        let since_start = scaled(timestamp_ns.saturating_sub(self.start_ns), 1.0 / self.speed);
        Time(self.start.0.saturating_add(since_start))
    }
}

/// Returns `nanos * factor`. A factor of 1 skips the conversion to `f64`, which cannot hold a span
/// of more than about 100 days to the nanosecond.
fn scaled(nanos: i64, factor: f64) -> i64 {
    if factor == 1.0 { nanos } else { (nanos as f64 * factor).round() as i64 }
}

/// Lets a thread sleep until it is woken or a deadline passes. A wake-up that comes before the
/// sleep is not lost: it ends that sleep at once.
#[derive(Default)]
pub struct Sleeper(Arc<Alarm>);

#[derive(Default)]
struct Alarm {
    has_rung: Mutex<bool>,
    ringing: Condvar,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        if !std::mem::replace(&mut *self.has_rung.lock().expect("a panic ends the process"), true) {
            self.ringing.notify_one();
        }
    }
}

impl Sleeper {
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// Returns whether it was woken.
    pub fn sleep(&self, until: Option<Time>) -> bool {
        let timeout = until.map_or(Duration::MAX, |time| time.since(sys::now()));
        let has_rung = self.0.has_rung.lock().expect("a panic ends the process");
        let waited = self.0.ringing.wait_timeout_while(has_rung, timeout, |has_rung| !*has_rung);
        std::mem::take(&mut *waited.expect("a panic ends the process").0)
    }
}
