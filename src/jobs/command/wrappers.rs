//! Finds the programs that a command may start. A *wrapper* is a program that runs the rest of
//! its command line as another command, like `timeout` in `timeout 5 curl URL`.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// They run the rest of their command line.
const WRAPPERS: [&str; 7] = ["env", "sudo", "doas", "timeout", "nice", "nohup", "time"];

/// They take none of their arguments as a program. Any other might, as `sshpass` does.
const NOT_WRAPPERS: &str = "echo printf grep egrep fgrep zgrep rg ag sed jq cat head tail wc \
    ls stat cp mv ln rm mkdir touch curl wget http logger pgrep which systemctl journalctl";

/// `command` from its real program on, past wrappers as in `timeout 5 env A=1 curl`. It stops at
/// a wrapper's option, as the next word could be that option's value.
pub fn unwrapped(command: &[OsString]) -> &[OsString] {
    let mut rest = command;
    while let [first, after @ ..] = rest
        && WRAPPERS.contains(&program_name(first))
    {
        let is_setting = |word: &&OsString| {
            let word = word.as_bytes();
            word.first().is_some_and(u8::is_ascii_digit)
                || (word.contains(&b'=') && word[0] != b'-')
        };
        rest = &after[after.iter().take_while(is_setting).count()..];
    }
    rest
}

/// The last part of the path `word`.
pub fn program_name(word: &OsStr) -> &str {
    Path::new(word).file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// Each word that may be started as a program, by its index and its name.
pub fn programs(command: &[OsString]) -> impl Iterator<Item = (usize, &str)> {
    let rest = unwrapped(command);
    let name = rest.first().map_or("", |word| program_name(word));
    let arguments_are_data = NOT_WRAPPERS.split(' ').any(|known| known == name);
    let end = if arguments_are_data { command.len() - rest.len() + 1 } else { command.len() };
    command[..end].iter().map(|word| program_name(word)).enumerate()
}
