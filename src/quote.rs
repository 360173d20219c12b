//! Quoting of records, file names and other text from the user, for messages and for shells.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// The number of bytes of a record or name that a message shows before it cuts the text short.
const LONGEST_QUOTE: usize = 300;

/// The reserved words of POSIX shells, and those that bash adds.
const SHELL_KEYWORDS: [&str; 17] = [
    "case", "coproc", "do", "done", "elif", "else", "esac", "fi", "for", "function", "if", "in",
    "select", "then", "time", "until", "while",
];

/// Returns whether `character` has no special meaning to a shell or inside a quoted string, and so
/// needs no quoting.
pub fn is_harmless(character: char) -> bool {
    character.is_alphanumeric() || "@%+=:,./_-".contains(character)
}

/// Returns whether a terminal displays `character`, as opposed to hiding it or acting on it.
fn is_printable(character: char) -> bool {
    // A character is printable if `str::escape_debug` leaves it unchanged. A space is put in front,
    // because that function also escapes a combining accent at the start of a string.
    matches!(character, ' '..='~') || format!(" {character}").escape_debug().count() == 2
}

/// Returns `text` with control characters and invalid UTF-8 written as escape sequences, so that
/// printing it cannot send commands to a terminal.
pub fn escaped(text: &[u8]) -> String {
    let mut shown = String::new();
    for chunk in text.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_printable(character) {
                shown.push(character);
            } else {
                shown.extend(character.escape_debug());
            }
        }
        shown.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    shown
}

/// Returns a line that makes a POSIX shell run the program and arguments in `words`.
pub fn shell_command<'a>(words: impl IntoIterator<Item = &'a [u8]>) -> String {
    let mut words: Vec<_> = words.into_iter().map(shell_word).collect();
    // Quote the program's name if the shell would take it for a keyword, such as `if`, or for an
    // assignment, such as `a=b`.
    if let Some(program) = words.first_mut()
        && !program.starts_with(['\'', '"'])
        && (program.contains('=') || SHELL_KEYWORDS.contains(&program.as_str()))
    {
        *program = format!("'{program}'");
    }
    words.join(" ")
}

/// Quotes `text` as one word for a POSIX shell. The result is a single line of printable
/// characters. Other bytes are produced by `printf`, because not every `sh` understands `$'...'`.
pub fn shell_word(text: &[u8]) -> String {
    match str::from_utf8(text) {
        Ok(word) if !word.is_empty() && word.chars().all(is_harmless) => word.into(),
        Ok(word) if escaped(text) == word => format!("'{}'", word.replace('\'', r"'\''")),
        _ => match text.iter().rposition(|&byte| byte != b'\n') {
            Some(last) if last + 1 == text.len() => format!("\"$({})\"", printf_command(text)),
            // `$(printf ...)` strips trailing newlines, so they are appended separately. Each is
            // written as `${IFS#??}`: `IFS` holds a space, a tab and a newline, and `#??` removes
            // the first two.
            last => {
                let (start, newlines) = text.split_at(last.map_or(0, |last| last + 1));
                shell_word(start) + &r#""${IFS#??}""#.repeat(newlines.len())
            }
        },
    }
}

/// Returns a shell command that prints exactly `bytes`, which may include NUL.
pub fn printf_command(bytes: &[u8]) -> String {
    let octal =
        |bytes: &[u8]| bytes.iter().map(|byte| format!(r"\0{byte:03o}")).collect::<String>();
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '\\' => text += r"\\",
                '\n' => text += r"\n",
                '\t' => text += r"\t",
                _ if is_printable(character) => text.push(character),
                _ => text += &octal(character.to_string().as_bytes()),
            }
        }
        text += &octal(chunk.invalid());
    }
    format!("printf %b {}", shell_word(text.as_bytes()))
}

/// Returns `text` in single quotes for a message, [`escaped`] and cut to `LONGEST_QUOTE` bytes.
pub fn quoted(text: &[u8]) -> String {
    match text.split_at_checked(LONGEST_QUOTE) {
        Some((start, rest)) if !rest.is_empty() => format!("'{}...'", escaped(start)),
        _ => format!("'{}'", escaped(text)),
    }
}

/// Returns a command-line argument in quotes, for a message. Any password is masked, because the
/// argument may be a Redis URL that was given in the wrong place.
pub fn quoted_name(name: impl AsRef<OsStr>) -> String {
    let name = name.as_ref();
    let lossy = name.to_string_lossy();
    let masked = without_password(lossy.to_string(), name);
    quoted(if masked == lossy { name.as_bytes() } else { masked.as_bytes() })
}

/// Returns `message` with any credentials of the URL in the argument `word` replaced by `***`.
/// Credentials are the part before an `@`, and a `pass` or `password` query parameter.
pub fn without_password(mut message: String, word: &OsStr) -> String {
    let word = word.to_string_lossy();
    // A password may contain any character, even `&`, so everything after its parameter name is
    // masked.
    let parameters = ["?pass=", "&pass=", "?password=", "&password="];
    let in_query = parameters.iter().filter_map(|name| Some((word.find(name)?, name))).min();
    if let Some((at, name)) = in_query {
        message = message.replace(&word[at..], &format!("{name}***"));
    }
    let before_query = &word[..in_query.map_or(word.len(), |(at, _)| at)];
    match before_query.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
        Some((credentials, _)) => message.replace(&format!("{credentials}@"), "***@"),
        None => message,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_letters_are_not() {
        assert_eq!(quoted(b"\x1b[2J\r\xff"), r"'\u{1b}[2J\r\xff'");
        assert_eq!(quoted("\u{9b}\u{202e}".as_bytes()), r"'\u{9b}\u{202e}'");
        assert_eq!(quoted("it's cafe\u{301} 東京".as_bytes()), "'it's cafe\u{301} 東京'");
    }
}
