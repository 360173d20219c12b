//! The clock of a run, which is real or virtual, and a way for a thread to sleep until a deadline
//! or a wake-up.

use std::sync::atomic::{AtomicBool, AtomicI64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Wake, Waker};

use crossbeam_utils::sync::{Parker, Unparker};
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
    /// In a dry run of `--replay`, converts this clock's readings to the dates of the replayed log,
    /// so that stamps show the log's dates.
    log_clock: OnceLock<LogClock>,
    /// The real date and time at which this clock was created. Outside a replay, the clock's date
    /// is `started + now`.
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
        let nanos = match time.log_clock.get() {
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
            time.log_clock.get_or_init(|| log);
        }
    }
}

impl VirtualTime {
    /// Creates a virtual clock that reads zero.
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            now: AtomicI64::new(0),
            log_clock: OnceLock::new(),
            started: Timestamp::now(),
        })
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

/// Returns `nanos * factor`. A factor of 1 is handled exactly, because `f64` loses nanoseconds in
/// spans of more than about 100 days.
fn scaled(nanos: i64, factor: f64) -> i64 {
    if factor == 1.0 { nanos } else { (nanos as f64 * factor).round() as i64 }
}

/// Lets a thread sleep until it is woken or a deadline passes. A wake-up that comes before the
/// sleep is not lost: it ends that sleep at once.
#[derive(Default)]
pub struct Sleeper(Parker);

impl Sleeper {
    /// Returns a handle with which another thread can end the sleep.
    pub fn waker(&self) -> Waker {
        Arc::new(Unpark(self.0.unparker().clone())).into()
    }

    /// Sleeps until a wake-up, or until the real clock reaches `deadline` if there is one.
    pub fn sleep(&self, deadline: Option<Time>) {
        match deadline {
            Some(deadline) => self.0.park_timeout(deadline.since(sys::now())),
            None => self.0.park(),
        }
    }
}

struct Unpark(Unparker);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// A flag that records a wake-up. Dry runs and tests use it in place of a [`Sleeper`], because no
/// thread really sleeps on a virtual clock.
#[derive(Default)]
pub struct WakeFlag(AtomicBool);

impl WakeFlag {
    /// Returns whether there has been a wake-up since the previous call.
    #[inline]
    pub fn take(&self) -> bool {
        // The flag is usually clear, and a load is much cheaper than a swap.
        self.0.load(Ordering::Relaxed) && self.0.swap(false, Ordering::Relaxed)
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}
