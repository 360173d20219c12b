//! Lets regular expressions match log lines that are not valid UTF-8.

use regex_syntax::hir::Hir;

/// Converts invalid UTF-8 to valid UTF-8 before matching, by reading each invalid byte as a Latin-1
/// character. Character classes never match invalid bytes, so `[^ ]+` would otherwise stop at the
/// first accented letter of a Latin-1 line.
#[derive(Clone, Debug)]
pub struct Latin1 {
    /// Whether to convert at all. This is false for a pattern such as `(?-u)\xff`, which is written
    /// to match raw bytes.
    is_enabled: bool,
    decoded: String,
}

impl Latin1 {
    pub fn new(pattern: &Hir) -> Self {
        Self { is_enabled: pattern.properties().is_utf8(), decoded: String::new() }
    }

    /// Returns `text` with each byte that is invalid UTF-8 replaced by the Latin-1 character of
    /// that value.
    #[inline]
    pub fn decode<'a>(&'a mut self, text: &'a [u8]) -> &'a [u8] {
        if !self.is_enabled || text.is_ascii() || str::from_utf8(text).is_ok() {
            return text;
        }
        self.decoded.clear();
        for chunk in text.utf8_chunks() {
            self.decoded.push_str(chunk.valid());
            self.decoded.extend(chunk.invalid().iter().copied().map(char::from));
        }
        self.decoded.as_bytes()
    }
}
