//! Finds the programs that a command may start. A *wrapper* is a program that runs the rest of
//! its command line as another command, like `timeout` in `timeout 5 curl URL`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The known *wrappers*: programs that run their arguments as another command. Each is listed with
/// the letters of its short options that take a value.
const WRAPPERS: [(&str, &[u8]); 17] = [
    ("chronic", b""),
    ("chrt", b""),
    ("doas", b"Cu"),
    ("env", b"Cu"),
    ("ionice", b"cn"),
    ("nice", b"n"),
    ("nohup", b""),
    ("proxychains", b"f"),
    ("setsid", b""),
    ("sshpass", b"Pdfp"),
    ("stdbuf", b"eio"),
    ("sudo", b"CDRTUgprtu"),
    ("taskset", b""),
    ("time", b"fo"),
    ("timeout", b"ks"),
    ("torsocks", b"Papu"),
    ("xargs", b"EILPadns"),
];

/// The long options that take a value in wrappers such as `sudo` and `env`, separated by spaces.
/// leaky skips the value, so that it does not mistake `bob` in `sudo --user bob curl` for the
/// program.
const LONG_WITH_VALUE: &str = "--chdir --class --format --group --output --signal --unset --user";

/// Programs that are known not to run their arguments as a command, separated by spaces. leaky does
/// not look for a shell or an interpreter among those arguments. For example, `ssh` in `grep ssh
/// FILE` is only a search pattern.
const NOT_WRAPPERS: &str = "echo printf grep egrep fgrep zgrep rg ag sed jq cat head tail wc \
    ls stat cp mv ln rm mkdir touch chmod chown diff tar curl wget http rsync scp sftp rclone \
    logger man pgrep which systemctl journalctl";

/// Returns the file name of the program `path`, without a trailing version number: `ksh` for
/// `/bin/ksh93`, and `python` for `python3.12`.
pub fn program_name(path: &OsStr) -> &str {
    let name = Path::new(path).file_name().and_then(OsStr::to_str).unwrap_or_default();
    name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.' || c == '-')
}

/// Returns the index of the program that does the command's real work, skipping wrappers such as
/// `timeout` and `env` and their options. That is `curl` in `timeout -k 1 5 env A=1 curl URL`.
pub fn main_program(words: &[OsString]) -> Option<usize> {
    let mut options_with_value = None;
    let mut index = 0;
    while let Some(word) = words.get(index) {
        let wrapper = WRAPPERS.iter().find(|(name, _)| *name == program_name(word));
        match (word.as_bytes(), options_with_value) {
            ([b'-', b'-', ..], Some(_)) => {
                index += usize::from(LONG_WITH_VALUE.split(' ').any(|option| word == option));
            }
            ([b'-', letters @ ..], Some(with_value)) => {
                index += usize::from(value_is_next_word(letters, with_value));
            }
            // The wrapper's own operands: a duration for `timeout`, or an assignment for `env`.
            ([b'0'..=b'9', ..], Some(_)) => {}
            (bytes, Some(_)) if bytes.contains(&b'=') => {}
            _ => match wrapper {
                Some(&(_, with_value)) => options_with_value = Some(with_value),
                None => return Some(index),
            },
        }
        index += 1;
    }
    None
}

/// Returns whether the short options in `letters` take the next argument as a value. `with_value`
/// lists the options that have a value. For sudo, `-Eu` takes the next argument, but `-Eubob`
/// already contains its value.
fn value_is_next_word(letters: &[u8], with_value: &[u8]) -> bool {
    let first_with_value = letters.iter().position(|letter| with_value.contains(letter));
    first_with_value.is_some_and(|at| at + 1 == letters.len())
}

/// Returns the index and [`program_name`] of each argument that might be run as a program. An
/// unknown program might run any of its arguments, as `sudo` does, so they are all included.
pub fn possible_programs(words: &[OsString]) -> impl Iterator<Item = (usize, &str)> {
    let is_known =
        |&index: &usize| NOT_WRAPPERS.split(' ').any(|known| known == program_name(&words[index]));
    let end = main_program(words).filter(is_known).map_or(words.len(), |index| index + 1);
    words[..end].iter().map(|word| program_name(word)).enumerate()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_main_program_is_found_behind_wrappers_and_their_options() {
        for (command, expected) in [
            ("curl URL", Some(0)),
            ("timeout -k 1 -s KILL 5s env -i A=1 curl URL", Some(9)),
            ("sudo -Eu cat -- nice -n5 curl", Some(6)),
            ("stdbuf -oL proxychains4 -q curl", Some(4)),
            ("timeout --signal KILL --foreground 5 xargs -I % curl", Some(8)),
            ("./unknown curl", Some(0)),
            ("env", None),
        ] {
            let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
            assert_eq!(main_program(&words), expected, "{command}");
        }
    }
}
