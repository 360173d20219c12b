//! Works out which positional parameters (`$0`, `$1`, `$@`) a shell script reads.
//!
//! The script is searched, not parsed. The search leaves out the text in which `$1` is not the
//! script's own parameter: single quotes as in `awk '{print $1}'`, comments, and functions.

use memchr::memchr;
use regex::bytes::Regex;

/// Matches a numbered parameter, such as `$1`, `${12}` or `${1%.png}`, and captures its number.
const NUMBERED_PARAMETER: &str = r"\$(?:(\d)|\{#?(\d+))";

/// Matches the shell syntax that can read all of a script's arguments: `$@`, `$*`, bash's `${!i}`,
/// zsh's `$argv`, and a `for` loop without `in`.
const ALL_PARAMETERS: &str = r"\$\{?[@*]|\$\{!|\$\{?argv|\bfor\s+\w+\s*(?:;|\sdo\b)";

/// Matches the definition of a shell function, such as `f() { echo "$1"; }`.
const FUNCTION: &str = r"(?s)(?:\(\)|\bfunction\s+\w+)\s*\{.*?[;&\n]\s*\}";

/// Matches the constructs that expand a `$1` even inside single quotes: a here-document, `eval`
/// and `trap`.
const EXPANDS_QUOTED_TEXT: &str = r"[^<]<<-?\s*\w|\beval\b|\btrap\b";

/// The positional parameters that a script reads.
#[derive(Debug)]
pub struct Parameters {
    /// Whether the script reads `$0`.
    pub reads_zero: bool,
    /// The largest N for which the script reads `$N`, or `None` if it reads no numbered parameter.
    pub highest: Option<usize>,
    /// Whether the script can read all parameters from `$1` on, however many there are.
    pub reads_all: bool,
    /// Whether the script passes all parameters to one curl, as in `curl -f "$@"`.
    pub passes_all_to_curl: bool,
}

impl Parameters {
    pub fn of(script: &[u8]) -> Self {
        let expands_all = regex(EXPANDS_QUOTED_TEXT).is_match(script);
        let script = if expands_all { script.to_vec() } else { without_literal_text(script) };
        // Inside a shell function, `$1` is the function's own argument, but `$0` is still the
        // script's. So search for `$0` first, and then remove the functions.
        let reads_zero = regex(r"\$\{?0").is_match(&script);
        let script = regex(FUNCTION).replace_all(&script, b";");
        let mut highest = reads_zero.then_some(0);
        for found in regex(NUMBERED_PARAMETER).captures_iter(&script) {
            let (_, [digits]) = found.extract();
            highest = highest.max(String::from_utf8_lossy(digits).parse().ok());
        }
        let shifts = highest.is_some() && regex(r"\bshift\b").is_match(&script);
        Self {
            reads_zero,
            highest,
            reads_all: shifts || regex(ALL_PARAMETERS).is_match(&script),
            passes_all_to_curl: regex(r"\bcurl\s[^;&|(`\n]*\$\{?@").is_match(&script),
        }
    }
}

/// Compiles `pattern` to match bytes, because a script need not be UTF-8.
fn regex(pattern: &str) -> Regex {
    Regex::new(&format!("(?-u){pattern}")).expect("a valid regex")
}

/// Returns `script` without the text that the shell does not expand: the inside of single quotes,
/// the byte after a backslash, and comments.
fn without_literal_text(script: &[u8]) -> Vec<u8> {
    let mut kept = Vec::new();
    // A stack of the unclosed `"` and `(` characters. A single quote is an ordinary character
    // inside `"..."`, but starts a quotation again inside `"$(...)"`.
    let mut open = Vec::new();
    let mut rest = script;
    while let Some((&byte, after)) = rest.split_first() {
        let in_double_quotes = open.last() == Some(&b'"');
        let starts_word = kept.last().is_none_or(u8::is_ascii_whitespace);
        let mut skipped = 0;
        match (byte, in_double_quotes) {
            (b'\\', _) => skipped = after.len().min(1),
            (b'\'', false) => skipped = memchr(b'\'', after).map_or(0, |end| end + 1),
            (b'#', false) if starts_word => skipped = memchr(b'\n', after).unwrap_or(after.len()),
            (b'"' | b'(', false) => open.push(byte),
            (b'(', true) if kept.ends_with(b"$") => open.push(byte),
            (b'"', true) | (b')', false) => _ = open.pop(),
            _ => {}
        }
        kept.push(byte);
        rest = &after[skipped..];
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_are_found_in_each_form() {
        for (script, reads_zero, highest, reads_all) in [
            ("echo $HOME $# $! $$", false, None, false),
            ("echo $0 ${1%.png}", true, Some(1), false),
            ("echo $10", false, Some(1), false),
            ("echo ${10} ${#2}", false, Some(10), false),
            ("echo \"${@:2}\"", false, None, true),
            ("echo $*", false, None, true),
            ("while [ $1 ]; do shift; done", false, Some(1), true),
            ("for x do :; done", false, None, true),
            ("for x\ndo :; done", false, None, true),
            ("for x in a b; do echo waiting for $1; done", false, Some(1), false),
            ("echo night shift", false, None, false),
            ("echo $1 | awk '{print $0, $2}'", false, Some(1), false),
            (r#"echo "$(awk '{print $2}' <<< "$1")" \$3"#, false, Some(1), false),
            (r#"echo "it's $1 (isn't it)""#, false, Some(1), false),
            ("# it's not $3\necho $# $1 'a'", false, Some(1), false),
            ("f() { echo ${2} $@; shift; }; f $1", false, Some(1), false),
            ("function f {\n echo $0 $1\n}\nf a", true, Some(0), false),
            ("cat <<END\nselect '$1'\nEND", false, Some(1), false),
            ("trap 'rm $1' EXIT", false, Some(1), false),
        ] {
            let found = Parameters::of(script.as_bytes());
            let found = (found.reads_zero, found.highest, found.reads_all);
            assert_eq!(found, (reads_zero, highest, reads_all), "{script}");
        }
    }
}
