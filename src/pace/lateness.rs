use std::time::Duration;

/// Tells a step that was held up from one that is always slow. A delay that every record
/// shares, such as starting a process, does not make them uneven.
pub struct Lateness {
    usual: Option<Duration>,
    longest_usual: Duration,
}

impl Lateness {
    pub fn new(longest_usual: Duration) -> Self {
        Self { usual: None, longest_usual }
    }

    /// By how much `taken` was longer than usual.
    pub fn of(&mut self, taken: Duration) -> Duration {
        // It rises slowly and falls at once, so that a few slow steps in a row still stand out.
        let ceiling = self
            .usual
            .map_or(self.longest_usual, |usual| usual + usual / 8 + Duration::from_micros(1));
        let usual = taken.min(ceiling).min(self.longest_usual);
        self.usual = Some(usual);
        taken - usual
    }
}
