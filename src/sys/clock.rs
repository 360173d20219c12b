//! The system's monotonic clock, and the precision of its timers.

use rustix::time::{ClockId, clock_gettime};

use crate::pace::Time;

/// Reads the monotonic clock, which all processes on this machine share.
pub fn now() -> Time {
    let now = clock_gettime(ClockId::Monotonic);
    Time(now.tv_sec * 1_000_000_000 + now.tv_nsec)
}

/// Makes this thread's sleeps end as punctually as possible. By default, Linux may end a sleep up
/// to 50 µs late, a margin that it calls timer slack.
pub fn sharpen_timers() {
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}
