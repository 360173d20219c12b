//! Guards that fail a job whose record would be taken as code, as an option, or as a step in a
//! URL's path. Each returns an error message for the user. `--trusted` turns off the first two.

use std::ops::Range;

use crate::quote::{is_harmless, quoted};

/// Rejects a `value` that contains a special character, such as a quote or `$`. The value is about
/// to be inserted into code that `program` runs, where such a character could inject commands.
pub fn check_not_code(value: &[u8], program: &str) -> Result<(), String> {
    match String::from_utf8_lossy(value).chars().find(|&c| !is_harmless(c)) {
        None => Ok(()),
        Some(c) => Err(format!(
            "it has {}, so {program} could run it as code; pass it with --stdin, or give --trusted",
            quoted(c.to_string().as_bytes())
        )),
    }
}

/// Rejects a record's `value` if the command would take it for an option, as with `-rf`. `argument`
/// is the whole command-line argument, which starts with `value`.
pub fn check_not_option(value: &[u8], argument: &[u8]) -> Result<(), String> {
    // The value `-` is harmless alone, but `{}rf` would turn it into the option `-rf`. For that
    // value, check the whole argument.
    let start = if value == b"-" { argument } else { value };
    let is_option = match start {
        [b'-'] | [b'-', b' ', ..] => false,
        // Allow negative numbers such as `-5e3`, and lists of them such as `-33.9,151.2`. Reject
        // other text with letters: curl reads `-4o` as two options.
        [b'-', b'0'..=b'9' | b'.', rest @ ..] => {
            let is_number = str::from_utf8(start).is_ok_and(|text| text.parse::<f64>().is_ok());
            !is_number && rest.iter().any(u8::is_ascii_alphabetic)
        }
        _ => start.starts_with(b"-"),
    };
    if is_option {
        Err("it would be taken as an option; put -- before it (in place of a script's _), or give \
             --trusted"
            .into())
    } else {
        Ok(())
    }
}

/// Rejects a `:url` value that would make a component of a URL's path empty, `.` or `..`. `value`
/// is the value's byte range within `argument`.
///
/// A record of `..` would turn `DELETE /projects/9/items/{:url}` into `DELETE /projects/9/`,
/// because percent-encoding leaves dots unchanged. An empty record would address all items.
pub fn check_path_segment(argument: &[u8], value: Range<usize>) -> Result<(), String> {
    let path = argument.split(|byte| b"?#".contains(byte)).next().unwrap_or_default();
    if value.end > path.len() || !path.contains(&b'/') {
        return Ok(());
    }
    let is_slash = |byte: &u8| *byte == b'/';
    let start = path[..value.start].iter().rposition(is_slash).map_or(0, |slash| slash + 1);
    match path[start..].split(is_slash).next() {
        Some(segment @ (b"" | b"." | b"..")) => {
            Err(format!("as a part of a path, {} would lead to another address", quoted(segment)))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dots_and_nothing_may_not_fill_a_segment_of_a_path() {
        for (before, value, after, passes) in [
            ("http://host/items/", "..", "", false),
            ("http://host/items/", ".", "/tags", false),
            ("http://host/items/", "..", "?force=1", false),
            ("http://host/items/.", ".", "#top", false),
            ("", "..", "/items", false),
            ("http://host/items/", "", "", false),
            ("http://host/items/", "", "/tags?all", false),
            ("http://host/items", "", "/tags", true),
            ("http://host/?name=", "", "", true),
            ("http://host/items/", "...", "", true),
            ("http://host/items/", "..", ".json", true),
            ("http://host/items/v", ".", "", true),
            ("http://host/?path=/", "..", "", true),
            ("http://host/../", "a", "/..", true),
            ("", "..", "", true),
        ] {
            let argument = [before, value, after].concat();
            let place = before.len()..before.len() + value.len();
            assert_eq!(
                check_path_segment(argument.as_bytes(), place).is_ok(),
                passes,
                "{argument}"
            );
        }
    }

    #[test]
    fn numbers_are_not_options() {
        let passes = |value: &str| check_not_option(value.as_bytes(), value.as_bytes()).is_ok();
        assert!(["-5", "-.5", "-1e3", "-33.9,151.2", "-", "- item", "a-b"].into_iter().all(passes));
        assert!(!["-K", "--output=x", "--", "-4ofile", "-#", "-inf"].into_iter().any(passes));
        assert!(check_not_option(b"-", b"-rf").is_err());
    }
}
