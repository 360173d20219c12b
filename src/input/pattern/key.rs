//! Extracts a record's key with the regular expression of `--key-regex`.

use std::ops::Range;

use regex::bytes::{CaptureLocations, Regex};
use regex_automata::{Anchored, Input, meta};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Repetition};

use super::latin1::Latin1;

/// A compiled `--key-regex` pattern.
#[derive(Clone, Debug)]
pub struct KeyPattern {
    regex: Regex,
    groups: CaptureLocations,
    fast_capture: Option<FastCapture>,
    latin1: Latin1,
}

impl KeyPattern {
    pub fn new(pattern: &str) -> anyhow::Result<Self> {
        let regex = Regex::new(pattern)?;
        let syntax = ParserBuilder::new().utf8(false).build().parse(pattern)?;
        Ok(Self {
            groups: regex.capture_locations(),
            regex,
            fast_capture: FastCapture::new(&syntax),
            latin1: Latin1::new(&syntax),
        })
    }

    /// Returns the first capture group that took part in the match, or the whole match if no group
    /// did. Returns an empty slice if `text` does not match.
    pub fn key<'a>(&'a mut self, text: &'a [u8]) -> &'a [u8] {
        let text = self.latin1.decode(text);
        if let Some(key) =
            self.fast_capture.as_ref().and_then(|fast_capture| fast_capture.key(text))
        {
            return &text[key];
        }
        let groups = &mut self.groups;
        let key = if groups.len() == 1 {
            self.regex.find(text).map(|all| all.range())
        } else {
            self.regex.captures_read(groups, text).map(|all| {
                let group = (1..groups.len()).find_map(|index| groups.get(index));
                group.map_or(all.range(), |(start, end)| start..end)
            })
        };
        &text[key.unwrap_or_default()]
    }
}

/// A fast path for patterns of the form `BEFORE(CLASS+)AFTER`, where `CLASS` is a character class.
/// An example is `//([^/]+)`.
///
/// The regex engine is slow at tracking capture groups, so `FastCapture` finds the key without
/// them. For `user=(\w+);`, it finds the first `user=`, takes all the `\w` characters that follow,
/// and checks that `;` comes next. If that check fails, the caller falls back to the regex engine.
#[derive(Clone, Debug)]
struct FastCapture {
    before: meta::Regex,
    /// For each byte value, whether it is an ASCII character in the captured character class, such
    /// as `[^/]` in `//([^/]+)`.
    class: [bool; 256],
    /// The minimum number of characters in the capture group: 1 for `([^/]+)`, and 0 for `([^/]*)`.
    min_length: usize,
    after: Option<meta::Regex>,
}

impl FastCapture {
    /// Builds the fast path for the parsed pattern `syntax`. Returns `None` unless the first
    /// capture group is a greedily repeated character class, as in `//([^/]+)`.
    fn new(syntax: &Hir) -> Option<Self> {
        let HirKind::Concat(parts) = syntax.kind() else { return None };
        let at = parts.iter().position(|part| part.properties().explicit_captures_len() > 0)?;
        let HirKind::Capture(group) = parts[at].kind() else { return None };
        let HirKind::Repetition(Repetition { min, max: None, greedy: true, sub }) =
            group.sub.kind()
        else {
            return None;
        };
        let HirKind::Class(Class::Unicode(members)) = sub.kind() else { return None };
        let mut class = [false; 256];
        for range in members.ranges() {
            for member in range.start()..=range.end().min('\x7f') {
                class[member as usize] = true;
            }
        }
        let compile = |parts: &[Hir]| {
            let config = meta::Config::new().utf8_empty(false);
            meta::Builder::new().configure(config).build_from_hir(&Hir::concat(parts.into())).ok()
        };
        let after = match &parts[at + 1..] {
            [] => None,
            after => Some(compile(after)?),
        };
        Some(Self { before: compile(&parts[..at])?, class, min_length: *min as usize, after })
    }

    /// Returns the range of the key in `text`, which is empty if the pattern cannot match. Returns
    /// `None` if the full regex engine has to decide.
    #[inline]
    fn key(&self, text: &[u8]) -> Option<Range<usize>> {
        let Some(before) = self.before.search_half(&Input::new(text)) else { return Some(0..0) };
        let start = before.offset();
        let length =
            text[start..].iter().take_while(|&&byte| self.class[usize::from(byte)]).count();
        let end = start + length;
        let rest = || Input::new(text).range(end..).anchored(Anchored::Yes);
        // `self.class` covers only ASCII. If the key stopped at a non-ASCII character, that
        // character might belong to the key too, so the full regex engine has to decide.
        let is_match = length >= self.min_length
            && text.get(end).is_none_or(u8::is_ascii)
            && self.after.as_ref().is_none_or(|after| after.is_match(rest()));
        is_match.then_some(start..end)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::pace::tests::seeded;

    #[test]
    fn the_key_is_the_group_that_matched_or_else_the_match() {
        for (pattern, text, key) in [
            ("//([^/]+)", &b"https://host/path"[..], "host"),
            (r"\d+", b"id 42 7", "42"),
            ("x(a)|x(b)", b"xb", "b"),
            ("x(y)?", b"axb", "x"),
            ("x", b"none", ""),
            ("^([^ ]+)", b"caf\xe9s x", "cafés"),
            (r"^(\w+)", b"\xc3\xa9t\xe9 x", "été"),
            ("^(.{2})", "東京都".as_bytes(), "東京"),
            (r"(?-u)\xff(\w+)", b"a\xffbc", "bc"),
        ] {
            assert_eq!(KeyPattern::new(pattern).unwrap().key(text), key.as_bytes(), "{pattern}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

        #[test]
        fn the_fast_capture_agrees_with_the_engine(
            pattern in r"(a|/|\^|a\?|a\*\?|\.\*|\(\?:a\|ab\)|\\b){0,2}\((\[\^/\]|\[ab\]|\.)[+*]\)(a|/|\$|\\b|b\+){0,2}",
            texts in prop::collection::vec("[ab/é ]{0,8}", 20),
        ) {
            let mut quick = KeyPattern::new(&pattern).unwrap();
            let mut plain = KeyPattern { fast_capture: None, ..quick.clone() };
            for text in texts {
                prop_assert_eq!(quick.key(text.as_bytes()), plain.key(text.as_bytes()), "{}", text);
            }
        }
    }
}
