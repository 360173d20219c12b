//! Finds the programs that a command may start, and the words that a shell would run as code.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::wrappers::programs;

const SHELLS: [&str; 10] =
    ["sh", "bash", "dash", "zsh", "ksh", "fish", "ash", "mksh", "csh", "tcsh"];

/// The index of each script, also behind a wrapper such as `env` or `timeout 5`.
/// It is one past the end if the script is yet to be appended.
pub fn scripts(command: &[OsString]) -> impl Iterator<Item = usize> {
    let shells = programs(command).filter(|(_, name)| SHELLS.contains(name));
    shells.flat_map(|(index, _)| scripts_of_shell(command, index))
}

fn scripts_of_shell(command: &[OsString], shell: usize) -> Vec<usize> {
    let is_fish = command[shell].as_bytes().ends_with(b"fish");
    let (mut scripts, mut index, mut wants_script) = (Vec::new(), shell + 1, false);
    while let Some(word) = command.get(index).map(|word| word.as_bytes()) {
        match word {
            b"--" | b"-" => {
                index += 1;
                break;
            }
            // In fish the script is the option's value, and there may be several.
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
            ("sh script.sh -c {}", &[]),
            ("grep -c {}", &[]),
            ("grep bash -c {}", &[]),
        ] {
            let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
            assert_eq!(scripts(&words).collect::<Vec<_>>(), expected, "{command}");
        }
    }
}
