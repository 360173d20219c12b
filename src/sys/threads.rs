//! Threads that another thread can interrupt, even while they are blocked in a system call.
//!
//! Interrupting sets a flag and sends the thread a signal. The signal makes the system call fail
//! with `EINTR`, and the flag tells the wrappers in `sys` not to retry the call.

use std::cell::OnceCell;
use std::os::unix::thread::JoinHandleExt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::{io, thread};

use super::signals::INTERRUPT;

thread_local! {
    static INTERRUPTED: OnceCell<Arc<AtomicBool>> = const { OnceCell::new() };
}

/// Returns whether the calling thread has been told to stop by [`Threads::interrupt`].
pub fn is_interrupted() -> bool {
    INTERRUPTED.with(|flag| flag.get().is_some_and(|flag| flag.load(Ordering::Relaxed)))
}

/// A group of threads that are interrupted together.
#[derive(Default)]
pub struct Threads {
    interrupted: Arc<AtomicBool>,
    threads: Mutex<Vec<thread::JoinHandle<()>>>,
}

impl Threads {
    pub fn spawn(&self, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
        let interrupted = Arc::clone(&self.interrupted);
        let thread = thread::Builder::new().spawn(move || {
            INTERRUPTED.with(|flag| drop(flag.set(interrupted)));
            work();
        })?;
        self.threads.lock().expect("a panic ends the process").push(thread);
        Ok(())
    }

    /// Interrupts every thread of the group with a signal, so that its blocking calls in `sys` fail
    /// with `Interrupted`. A thread that is just about to block can miss the signal, so call this
    /// repeatedly until the threads have stopped.
    pub fn interrupt(&self) {
        self.interrupted.store(true, Ordering::Relaxed);
        for thread in self.threads.lock().expect("a panic ends the process").iter() {
            // The standard library returns the thread ID as an integer, but musl's `pthread_t` is a
            // pointer.
            let id = thread.as_pthread_t() as libc::pthread_t;
            // SAFETY: a thread ID is valid until the thread is joined or detached. Neither has
            // happened, because `self.threads` still holds the thread's only handle.
            unsafe { libc::pthread_kill(id, INTERRUPT) };
        }
    }
}
