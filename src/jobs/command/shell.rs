//! Finds the scripts in a command: the words that a shell runs as code, as in `sh -c SCRIPT`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::wrappers::possible_programs;

/// The shells in which `SHELL -c SCRIPT a b` sets `$0` to `a` and `$1` to `b`, separated by spaces.
const POSIX_SHELLS: &str = "sh ash bash rbash dash ksh lksh mksh oksh pdksh rksh posh yash zsh";

/// The shells that do not pass a script's arguments as POSIX `sh -c` does, separated by spaces.
const OTHER_SHELLS: &str = "fish csh tcsh";

/// A command-line argument that a shell runs as code, such as SCRIPT in `sh -c SCRIPT`.
pub struct Script {
    /// The script's index among the command's arguments. The index is out of bounds if the script
    /// is missing, as in a command that ends with `sh -c`.
    pub index: usize,
    /// Whether the arguments after the script become its `$0`, `$1` and so on.
    pub is_posix: bool,
}

/// Returns the scripts in `words`, including those behind a wrapper such as `env` or `timeout 5`.
pub fn scripts(words: &[OsString]) -> impl Iterator<Item = Script> {
    let mut scripts = Vec::new();
    for (program, name) in possible_programs(words) {
        let is_posix = POSIX_SHELLS.split(' ').any(|shell| shell == name);
        if is_posix || OTHER_SHELLS.split(' ').any(|shell| shell == name) {
            let indexes = scripts_of_shell(words, program, name == "fish");
            scripts.extend(indexes.into_iter().map(|index| Script { index, is_posix }));
        }
    }
    scripts.into_iter()
}

/// Parses the options of the shell at `words[shell]`, and returns the indexes of its scripts.
fn scripts_of_shell(words: &[OsString], shell: usize, is_fish: bool) -> Vec<usize> {
    let (mut scripts, mut index, mut wants_script) = (Vec::new(), shell + 1, false);
    while let Some(word) = words.get(index).map(|word| word.as_bytes()) {
        match word {
            b"--" | b"-" => {
                index += 1;
                break;
            }
            // In fish, a script is the value of `--command` or `--init-command`, which may be
            // abbreviated and repeated.
            [b'-', b'-', long @ ..]
                if is_fish && (long.starts_with(b"com") || long.starts_with(b"ini")) =>
            {
                index += usize::from(!long.contains(&b'='));
                scripts.push(index);
            }
            b"--rcfile" | b"--init-file" => index += 1,
            [b'-', b'-', ..] => {}
            [b'-', letters @ ..] if is_fish => {
                if let Some(at) = letters.iter().position(|letter| b"cC".contains(letter)) {
                    index += usize::from(at + 1 == letters.len());
                    scripts.push(index);
                }
            }
            [b'-' | b'+', letters @ ..] if letters.iter().all(u8::is_ascii_alphabetic) => {
                // In every shell but fish, `-c` takes no value, and the script is the first
                // argument after the options. Each `-o` or `-O` takes a value, as in `-o pipefail`.
                wants_script |= letters.contains(&b'c');
                index += letters.iter().filter(|letter| b"oO".contains(letter)).count();
            }
            _ => break,
        }
        index += 1;
    }
    scripts.extend(wants_script.then_some(index));
    scripts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scripts_are_found_however_the_shell_is_called() {
        for (command, expected) in [
            ("sh -c X _ {}", &[2][..]),
            ("/bin/bash -lc X", &[2]),
            ("bash -euo pipefail -c X", &[4]),
            ("bash --norc -c -e -- X", &[5]),
            ("timeout 5 env A=1 dash -c X", &[6]),
            ("fish -C X --command=X -cX --command X", &[2, 3, 4, 6]),
            ("sh -c", &[2]),
            ("ksh93 -c X", &[2]),
            ("/opt/bash-5.2 -c X", &[2]),
            ("sh script.sh -c {}", &[]),
            ("grep -c {}", &[]),
            ("grep bash -c {}", &[]),
        ] {
            let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
            assert_eq!(
                scripts(&words).map(|script| script.index).collect::<Vec<_>>(),
                expected,
                "{command}"
            );
        }
    }
}
