//! Safe wrappers around system calls. This is the only module that may use `unsafe`.
//!
//! A thread is *interrupted* when the main thread tells it to stop (see [`Threads`]). The blocking
//! calls in this module retry after `EINTR`, except in an interrupted thread, where they fail.
#![allow(unsafe_code)]

mod append;
mod clock;
mod heap;
mod io;
mod pipe_readers;
mod poller;
mod process;
mod signals;
mod spawn;
mod start;
mod threads;

pub use self::append::AppendFile;
pub use self::clock::{now, sharpen_timers};
pub use self::heap::release_free_memory;
pub use self::io::*;
pub use self::pipe_readers::readers_of;
pub use self::poller::Poller;
pub use self::process::{Child, Reaper, Status, can_execute};
pub use self::signals::{MainWaker, Signal, Signals, end_by, sigpipe_was_ignored, stop_self};
pub use self::spawn::{LONGEST_ARGUMENT, Launch, Spawner, argument_space, is_shortage};
pub use self::start::start;
pub(crate) use self::start::start_with;
pub use self::threads::{Threads, is_interrupted};
