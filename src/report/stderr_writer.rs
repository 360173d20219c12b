//! Writes to stderr on a background thread, for callers that must not block when stderr is a full
//! pipe. The thread is started by the first message, so a silent run has none.

use std::thread;

use crossbeam_channel::Sender;

use crate::console::Console;

type Message = Box<dyn FnOnce(&Console) + Send>;

pub struct StderrWriter {
    console: Console,
    /// The queue of the background thread, or `None` before the first message.
    messages: Option<Sender<Message>>,
}

impl StderrWriter {
    pub fn new(console: Console) -> Self {
        Self { console, messages: None }
    }

    /// Queues `message`, a function that writes to the console. Messages run in the order sent.
    pub fn send(&mut self, message: impl FnOnce(&Console) + Send + 'static) {
        let messages = self.messages.get_or_insert_with(|| {
            let (sender, receiver) = crossbeam_channel::unbounded::<Message>();
            let console = self.console.clone();
            let _ = thread::Builder::new()
                .spawn(move || receiver.iter().for_each(|message| message(&console)));
            sender
        });
        // Sending fails only if the background thread could not be started. Write the message
        // directly then, because it may be the error that says that threads cannot be started.
        if let Err(unsent) = messages.send(Box::new(message)) {
            unsent.into_inner()(&self.console);
        }
    }

    /// Whether no message is waiting in the queue. Periodic reports are skipped when one is, so
    /// that they do not pile up behind a blocked stderr.
    pub fn is_idle(&self) -> bool {
        self.messages.as_ref().is_none_or(Sender::is_empty)
    }

    /// Calls `then` once all the messages that were sent earlier have been written.
    pub fn when_done(&mut self, then: impl FnOnce() + Send + 'static) {
        match self.messages {
            Some(_) => self.send(|_| then()),
            None => then(),
        }
    }
}
