//! Finds the arguments that a program runs as *inline code*, such as the argument after
//! `python -c`, and every argument of `ssh`. The scripts of local shells are found in `shell.rs`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::wrappers;

/// A program that takes code as the value of an option.
struct Interpreter {
    names: &'static [&'static str],
    /// The short options whose value is code.
    code: &'static [u8],
    long_code: &'static [&'static str],
    /// The other short options that take a value, which may be the next word.
    valued: &'static [u8],
    /// The short options after which no code follows: they name a script or a module.
    script: &'static [u8],
}

const INTERPRETERS: [Interpreter; 6] = [
    Interpreter {
        names: &["python", "pypy"],
        code: b"c",
        long_code: &[],
        valued: b"WX",
        script: b"m",
    },
    Interpreter { names: &["perl"], code: b"eEMm", long_code: &[], valued: b"I", script: b"" },
    Interpreter { names: &["ruby"], code: b"e", long_code: &[], valued: b"CEIr", script: b"" },
    Interpreter {
        names: &["node", "nodejs"],
        code: b"ep",
        long_code: &["eval", "print"],
        valued: b"Cr",
        script: b"",
    },
    Interpreter {
        names: &["php"],
        code: b"rBRE",
        long_code: &["run", "process-begin", "process-code", "process-end"],
        valued: b"cdz",
        script: b"fF",
    },
    Interpreter {
        names: &["awk", "gawk", "mawk", "nawk"],
        code: b"e",
        long_code: &["source"],
        valued: b"FvilW",
        script: b"fE",
    },
];

/// Each word of `command` that is code, by its index, and the program that would run it.
/// That may be behind a wrapper such as `env`. The word to be appended is one past the end.
pub fn inline_code(command: &[OsString]) -> Vec<(usize, &'static str)> {
    let mut found = Vec::new();
    for (index, name) in wrappers::programs(command) {
        let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
        if name == "ssh" {
            // It joins its arguments into a line for the remote shell.
            found.extend((index + 1..=command.len()).map(|index| (index, "ssh")));
        } else if let Some(known) = INTERPRETERS.iter().find(|known| known.names.contains(&name)) {
            let code = known.code_in(&command[index + 1..]);
            found.extend(code.into_iter().map(|offset| (index + 1 + offset, known.names[0])));
        }
    }
    found
}

impl Interpreter {
    /// The indexes of the `arguments` that are code.
    fn code_in(&self, arguments: &[OsString]) -> Vec<usize> {
        let word_at = |index: usize| arguments.get(index).map(|word| word.as_bytes());
        let (mut code, mut index) = (Vec::new(), 0);
        let mut first_operand = None;
        while let Some(word) = word_at(index) {
            match word {
                b"--" => {
                    index += 1;
                    break;
                }
                [b'-', b'-', long @ ..] => {
                    let name = long.split(|&byte| byte == b'=').next().unwrap_or_default();
                    let has_value = name.len() < long.len();
                    let next_is_option = matches!(word_at(index + 1), Some([b'-', ..]));
                    if name == b"file" {
                        return code;
                    } else if self.long_code.iter().any(|known| known.as_bytes() == name) {
                        index += usize::from(!has_value && !next_is_option);
                        code.push(index);
                    } else if !has_value && !next_is_option {
                        // The next word may be its value or an operand, so allow for both.
                        index += 1;
                        first_operand.get_or_insert(index);
                    }
                }
                [b'-', letters @ ..] => {
                    let kinds = [self.code, self.valued, self.script].concat();
                    if let Some(at) = letters.iter().position(|letter| kinds.contains(letter)) {
                        if self.script.contains(&letters[at]) {
                            return code;
                        }
                        // In node, `-p` may stand alone, as in `-pe` and `-p -e`.
                        let is_flag =
                            letters[at] == b'p' && matches!(word_at(index + 1), Some([b'-', ..]));
                        let is_last = at + 1 == letters.len() || letters[at..] == *b"pe";
                        index += usize::from(is_last && !is_flag);
                        code.extend(self.code.contains(&letters[at]).then_some(index));
                    }
                }
                _ => break,
            }
            index += 1;
        }
        // With no option that gives it, awk's program is its first operand.
        if self.names[0] == "awk" && code.is_empty() {
            code.extend(first_operand.into_iter().chain([index]));
        }
        code
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inline_code_is_found_however_it_is_given() {
        for (command, expected) in [
            ("python3.12 -u -W ignore -c X {}", &[5][..]),
            ("env A=1 /usr/bin/python -BcX", &[3]),
            ("python3 -c", &[2]),
            ("python3 script.py -c {}", &[]),
            ("python3 -m tool -c {}", &[]),
            ("perl -I lib -lne X -E X {}", &[4, 6]),
            ("perl -i.bak -pe X {}", &[3]),
            ("perl -Mfeature=say -e X {}", &[1, 3]),
            ("ruby -r json -e X {}", &[4]),
            ("node -pe X {}", &[2]),
            ("node -p -e X {}", &[1, 3]),
            ("node --input-type module --eval X", &[4]),
            ("node --print=X {}", &[1]),
            ("php -d a=1 -r X {}", &[4]),
            ("awk -F , -v a={} X {}", &[5]),
            ("gawk --posix X", &[2, 3]),
            ("awk -f script {}", &[]),
            ("timeout 5 ssh host ls", &[3, 4, 5]),
            ("env ssh host", &[2, 3]),
            ("sudo ssh host", &[2, 3]),
            ("sudo -u cat ssh host", &[4, 5]),
            ("./unknown-wrapper cat ssh host", &[3, 4]),
            ("ssh grep {}", &[1, 2, 3]),
            ("grep -e {}", &[]),
            ("grep -c ssh {}", &[]),
            ("timeout 5s env A=1 /bin/grep -c ssh {}", &[]),
            ("echo awk {}", &[]),
            ("env", &[]),
        ] {
            let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
            let found: Vec<_> = inline_code(&words).into_iter().map(|(index, _)| index).collect();
            assert_eq!(found, expected, "{command}");
        }
    }
}
