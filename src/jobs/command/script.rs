//! Works out which positional parameters (`$0`, `$1`, `$@`) a shell script reads.
//!
//! The script is searched as plain text, without regard to quoting. A wrong result only rejects a
//! command, and `--trusted` overrides that.

use regex::bytes::Regex;

/// Matches a numbered parameter, such as `$1`, `${12}` or `${1%.png}`, and captures its number.
const NUMBERED: &str = r"(?-u)\$(?:(\d)|\{#?(\d+))";

/// Matches the ways to read any number of parameters: `$@`, `$*`, bash's `${!i}`, zsh's `$argv`,
/// `shift`, and a `for` loop without `in`.
const ALL: &str = r"(?-u)\$\{?[@*]|\$\{!|\$\{?argv|\bshift\b|\bfor\s+\w+\s*(?:;|\sdo\b)";

/// The positional parameters that a script reads.
#[derive(Debug, PartialEq)]
pub struct Parameters {
    /// Whether the script reads `$0`.
    pub reads_zero: bool,
    /// The largest N for which the script reads `$N`, or `None` if it reads no numbered parameter.
    pub highest: Option<usize>,
    /// Whether the script can read all parameters from `$1` on, however many there are.
    pub reads_all: bool,
}

impl Parameters {
    pub fn of(script: &[u8]) -> Self {
        let [numbered, all] = [NUMBERED, ALL].map(|text| Regex::new(text).expect("a valid regex"));
        let mut numbers = Vec::new();
        for found in numbered.captures_iter(script) {
            let (_, [digits]) = found.extract();
            numbers.extend(String::from_utf8_lossy(digits).parse::<usize>());
        }
        Self {
            reads_zero: numbers.contains(&0),
            highest: numbers.into_iter().max(),
            reads_all: all.is_match(script),
        }
    }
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
        ] {
            let expected = Parameters { reads_zero, highest, reads_all };
            assert_eq!(Parameters::of(script.as_bytes()), expected, "{script}");
        }
    }
}
