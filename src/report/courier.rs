//! Writes to stderr on behalf of the main thread, which must stay free for signals
//! even while stderr is blocked. A run that says nothing starts no thread for it.

use std::thread;

use crossbeam_channel::Sender;

use crate::console::Console;

type Errand = Box<dyn FnOnce(&Console) + Send>;

pub struct Courier {
    console: Console,
    errands: Option<Sender<Errand>>,
}

impl Courier {
    pub fn new(console: Console) -> Self {
        Self { console, errands: None }
    }

    pub fn send(&mut self, errand: impl FnOnce(&Console) + Send + 'static) {
        let errands = self.errands.get_or_insert_with(|| {
            let (sender, receiver) = crossbeam_channel::unbounded::<Errand>();
            let console = self.console.clone();
            let _ = thread::Builder::new()
                .spawn(move || receiver.iter().for_each(|errand| errand(&console)));
            sender
        });
        // Only if no thread could be started, which may be the very thing to report.
        if let Err(unsent) = errands.send(Box::new(errand)) {
            unsent.into_inner()(&self.console);
        }
    }

    /// Whether no message is queued behind a blocked one.
    pub fn is_idle(&self) -> bool {
        self.errands.as_ref().is_none_or(Sender::is_empty)
    }

    /// Calls `then` once everything has been written. Returns false if nothing ever was to be.
    pub fn when_done(&mut self, then: impl FnOnce() + Send + 'static) -> bool {
        let has_started = self.errands.is_some();
        if has_started {
            self.send(|_| then());
        }
        has_started
    }
}
