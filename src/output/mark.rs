//! The line that `--mark` puts where records were dropped.

use std::io::Write;

use crate::input::Gap;
use crate::quote::escaped;

#[derive(Clone, Debug)]
enum Token {
    Text(Vec<u8>),
    Count,
    Key,
    JsonKey,
    /// Expands to ` from KEY`, or to nothing if the dropped records had no key.
    KeyIfAny,
}

const MARKERS: [(&[u8], Token); 3] =
    [(b"{count}", Token::Count), (b"{key}", Token::Key), (b"{key:json}", Token::JsonKey)];

#[derive(Clone, Debug)]
pub struct Mark {
    tokens: Vec<Token>,
    /// The byte that terminates each mark. It is the same byte that terminates a record.
    ending: u8,
}

impl Mark {
    /// Returns the template to use when `--mark` is given without a value. For input other than
    /// JSON this is the empty string, which [`Self::new`] turns into `[leaky: 3 dropped from KEY]`.
    pub fn default_text(is_json: bool, has_keys: bool) -> &'static str {
        match (is_json, has_keys) {
            (false, _) => "",
            (true, false) => r#"{"leaky":"dropped","count":{count}}"#,
            (true, true) => r#"{"leaky":"dropped","count":{count},"key":{key:json}}"#,
        }
    }

    /// Parses `template`, in which `{count}`, `{key}` and `{key:json}` are placeholders.
    pub fn new(mut template: &[u8], ending: u8) -> Self {
        let text = |text: &str| Token::Text(text.into());
        let mut tokens = Vec::new();
        if template.is_empty() {
            tokens =
                vec![text("[leaky: "), Token::Count, text(" dropped"), Token::KeyIfAny, text("]")];
        }
        while let [first, rest @ ..] = template {
            let marker = MARKERS.iter().find(|(marker, _)| template.starts_with(marker));
            match (marker, tokens.last_mut()) {
                (Some((_, token)), _) => tokens.push(token.clone()),
                (None, Some(Token::Text(text))) => text.push(*first),
                (None, _) => tokens.push(Token::Text(vec![*first])),
            }
            template = marker.map_or(rest, |(marker, _)| &template[marker.len()..]);
        }
        Self { tokens, ending }
    }

    /// Appends the mark for `gap` to `out`. The key comes from the input, so it is escaped to keep
    /// line breaks and terminal control codes out of the mark.
    pub fn write(&self, gap: &Gap, out: &mut Vec<u8>) {
        let key = || escaped(&gap.key);
        for token in &self.tokens {
            let written = match token {
                Token::Text(text) => out.write_all(text),
                Token::Count => write!(out, "{}", gap.count),
                Token::Key => write!(out, "{}", key()),
                Token::JsonKey => {
                    write!(out, "{}", serde_json::Value::from(String::from_utf8_lossy(&gap.key)))
                }
                Token::KeyIfAny if gap.key.is_empty() => Ok(()),
                Token::KeyIfAny => write!(out, " from {}", key()),
            };
            written.expect("writing to memory does not fail");
        }
        out.push(self.ending);
    }
}
