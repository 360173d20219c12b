//! The time that a run goes by, and sleeping on it.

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
    /// It moves only when it is told to.
    Virtual(Arc<VirtualTime>),
}

pub struct VirtualTime {
    now: AtomicI64,
    /// The dates go by the log that is replayed, or else from the real one at the start.
    log: OnceLock<LogClock>,
    started: Timestamp,
}

/// How the time in a log that is replayed runs against ours.
#[derive(Clone, Copy)]
pub struct LogClock {
    /// When its first record arrives, and the stamp of that in nanoseconds since 1970.
    pub start: Time,
    pub start_ns: i64,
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

    /// Lets a virtual clock show the dates of `log`.
    pub fn follow(&self, log: LogClock) {
        if let Self::Virtual(time) = self {
            time.log.get_or_init(|| log);
        }
    }
}

impl VirtualTime {
    /// It starts at zero.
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
    /// When a record with this stamp arrives.
    pub fn time_of(self, stamp_ns: i64) -> Time {
        let since_start = scaled(stamp_ns.saturating_sub(self.start_ns), 1.0 / self.speed);
        Time(self.start.0.saturating_add(since_start))
    }
}

/// Over a few months, a float would lose the last nanoseconds even at a factor of 1.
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
