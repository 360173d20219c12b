//! Separates the unusual part of a delay from the part that every record has.

use std::time::Duration;

/// Measures how much longer than usual a repeated operation took, such as a write or the start of a
/// process.
///
/// A delay that is the same for every record shifts the output but keeps it evenly spaced, so only
/// the time beyond the usual duration counts as lateness.
pub struct Lateness {
    /// The estimate of the usual duration, or `None` before the first measurement.
    usual: Option<Duration>,
    /// The longest duration that can count as usual. An operation that takes longer is always late.
    longest_usual: Duration,
}

impl Lateness {
    pub fn new(longest_usual: Duration) -> Self {
        Self { usual: None, longest_usual }
    }

    /// Notes that the operation took `taken`, and returns how much longer than usual that was.
    pub fn of(&mut self, taken: Duration) -> Duration {
        // The estimate of the usual duration rises by at most an eighth per call, but falls at
        // once, so that several slow operations in a row are all reported as late.
        let ceiling = self
            .usual
            .map_or(self.longest_usual, |usual| usual + usual / 8 + Duration::from_micros(1));
        let usual = taken.min(ceiling).min(self.longest_usual);
        self.usual = Some(usual);
        taken - usual
    }
}
