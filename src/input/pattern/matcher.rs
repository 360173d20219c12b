//! Tests records against the regular expression of `--pass` or `--record-start`.

use memchr::memchr2;
use regex::bytes::{Regex, RegexBuilder};
use regex_automata::MatchKind;
use regex_automata::util::prefilter::Prefilter;
use regex_syntax::ParserBuilder;
use regex_syntax::hir::Hir;
use regex_syntax::hir::literal::Extractor;

use super::latin1::Latin1;

/// A compiled `--pass` or `--record-start` pattern.
#[derive(Clone, Debug)]
pub struct Matcher {
    regex: Regex,
    /// A fast search for the literal text that every match must start with, such as `ERROR` for
    /// `ERROR \d+`. One such search of the read buffer rules out most records, which is much
    /// cheaper than running `regex` on each record.
    prefilter: Option<Prefilter>,
    latin1: Latin1,
}

impl Matcher {
    /// Compiles `pattern`. Set `is_multiline` if records may have several lines, so that `^` and
    /// `$` match at the start and end of each line.
    pub fn new(pattern: &str, is_multiline: bool) -> anyhow::Result<Self> {
        let regex =
            RegexBuilder::new(pattern).multi_line(is_multiline).crlf(is_multiline).build()?;
        let syntax = ParserBuilder::new().utf8(false).build().parse(pattern)?;
        Ok(Self { regex, prefilter: prefilter(&syntax), latin1: Latin1::new(&syntax) })
    }

    #[inline]
    pub fn is_match(&mut self, text: &[u8]) -> bool {
        self.regex.is_match(self.latin1.decode(text))
    }

    /// Returns the first offset in `bytes`, from `start` on, at which a match could begin. Records
    /// that end before that offset need not be tested.
    #[inline]
    pub fn next_candidate(&self, bytes: &[u8], start: usize) -> usize {
        let Some(prefilter) = &self.prefilter else { return start };
        prefilter.find(bytes, (start..bytes.len()).into()).map_or(bytes.len(), |it| it.start)
    }
}

/// Builds a prefilter for the pattern `syntax`, or returns `None` if no fast and correct prefilter
/// exists.
fn prefilter(syntax: &Hir) -> Option<Prefilter> {
    let mut starts = Extractor::new().extract(syntax);
    starts.optimize_for_prefix_by_preference();
    let starts = starts.literals()?;
    // Use no prefilter for a pattern with a letter such as `é`. The prefilter would search the raw
    // input for the letter's UTF-8 bytes, and miss the letter in Latin-1 input. In UTF-8, every
    // non-ASCII character of Latin-1 starts with the byte 0xC2 or 0xC3.
    if starts.iter().any(|start| memchr2(0xc2, 0xc3, start.as_bytes()).is_some()) {
        return None;
    }
    Prefilter::new(MatchKind::LeftmostFirst, starts).filter(Prefilter::is_fast)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_match_lies_before_the_next_candidate() {
        for (pattern, text) in [
            ("ERROR|FATAL", &b"a FATAL b"[..]),
            ("(?i)error", b"an Error"),
            ("^at .*c$", b"trace\r\nat b c\r\nend"),
            (r"\d{3}", b"status 503"),
            ("caf.s", b"caf\xe9s"),
            ("échec", b"un \xe9chec"),
            (r"\xe9chec", b"un \xe9chec"),
            (r"(?i)\u{c9}chec|fatal", b"un \xe9chec"),
            (r"re[\xe7c]u", b"re\xe7u"),
            (r"(?-u)\xe9chec", b"un \xe9chec"),
            ("失敗", "a 失敗".as_bytes()),
        ] {
            let mut matcher = Matcher::new(pattern, true).unwrap();
            assert!(matcher.is_match(text) && !matcher.is_match(b"other"), "{pattern}");
            assert!(matcher.next_candidate(text, 0) < text.len(), "{pattern}");
        }
    }
}
