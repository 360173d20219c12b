//! Finds the arguments that a program runs as *inline code*, such as the argument after
//! `python -c`, and every argument of `ssh`. The scripts of local shells are found in `shell.rs`.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::wrappers;

/// Describes the command line of an interpreter such as Python, so that leaky can find the
/// arguments that hold code. Each set of short options is a string of their letters.
struct Interpreter {
    /// The names that the program is installed under. Messages use the first.
    names: &'static [&'static str],
    /// The short options that take code as their value, such as `c` for `python -c CODE`.
    code: &'static [u8],
    /// The long options whose value is code, without their dashes.
    long_code: &'static [&'static str],
    /// The short options that take a value that is not code. The value is either attached, as in
    /// `-Ilib`, or the next argument, as in `-I lib`.
    with_value: &'static [u8],
    /// The short options whose value is optional and must be attached, as in Perl's `-i.bak`.
    with_suffix: &'static [u8],
    /// The short options that name a file or module to run, as in `python -m MODULE`. The arguments
    /// after such an option are not code.
    script_file: &'static [u8],
}

const INTERPRETERS: [Interpreter; 6] = [
    Interpreter {
        names: &["python", "pypy"],
        code: b"c",
        long_code: &[],
        with_value: b"WX",
        with_suffix: b"",
        script_file: b"m",
    },
    Interpreter {
        names: &["perl"],
        code: b"eEMm",
        long_code: &[],
        with_value: b"I",
        with_suffix: b"CDFVix",
        script_file: b"",
    },
    Interpreter {
        names: &["ruby"],
        code: b"e",
        long_code: &[],
        with_value: b"CEIXr",
        with_suffix: b"Fix",
        script_file: b"",
    },
    Interpreter {
        names: &["node", "nodejs"],
        code: b"ep",
        long_code: &["eval", "print"],
        with_value: b"Cr",
        with_suffix: b"",
        script_file: b"",
    },
    Interpreter {
        names: &["php"],
        code: b"rBRE",
        long_code: &["run", "process-begin", "process-code", "process-end"],
        with_value: b"cdz",
        with_suffix: b"",
        script_file: b"fF",
    },
    Interpreter {
        names: &["awk", "gawk", "mawk", "nawk"],
        code: b"e",
        long_code: &["source"],
        with_value: b"FvilW",
        with_suffix: b"DLdop",
        script_file: b"fE",
    },
];

/// Finds the arguments in `words` that an interpreter or `ssh` runs as code, even behind a wrapper
/// such as `env`. Returns each argument's index and the program's name. An index is out of bounds
/// if the code is missing, as in a command that ends with `python -c`.
pub fn inline_code(words: &[OsString]) -> Vec<(usize, &'static str)> {
    let mut found = Vec::new();
    for (index, name) in wrappers::possible_programs(words) {
        if name == "ssh" {
            // ssh joins all of its arguments into one line, which the remote shell runs.
            found.extend((index + 1..words.len()).map(|index| (index, "ssh")));
        } else if let Some(known) = INTERPRETERS.iter().find(|known| known.names.contains(&name)) {
            let code = known.code_in(&words[index + 1..]);
            found.extend(code.into_iter().map(|offset| (index + 1 + offset, known.names[0])));
        }
    }
    found
}

impl Interpreter {
    /// Parses the interpreter's `arguments`, and returns the indexes of those that are code.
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
                        // leaky does not know whether this long option takes a value, so the next
                        // argument may already be the first operand. Remember that argument's
                        // index, because awk runs its first operand as code.
                        index += 1;
                        first_operand.get_or_insert(index);
                    }
                }
                [b'-', letters @ ..] => {
                    let next_is_option = matches!(word_at(index + 1), Some([b'-', ..]));
                    for (at, letter) in letters.iter().enumerate() {
                        if self.script_file.contains(letter) {
                            return code;
                        }
                        // The rest of this argument is an attached value and not more options, as
                        // in Perl's `-i.bak` and `-d:Module`.
                        if self.with_suffix.contains(letter) || !letter.is_ascii_alphanumeric() {
                            break;
                        }
                        let is_code = self.code.contains(letter);
                        if is_code || self.with_value.contains(letter) {
                            // In `node -p CODE`, `-p` takes the code. In `node -pe CODE` and `node
                            // -p -e CODE`, `-p` is only a flag, and `-e` takes the code.
                            let is_flag = *letter == b'p' && next_is_option;
                            let is_last = at + 1 == letters.len() || letters[at..] == *b"pe";
                            index += usize::from(is_last && !is_flag);
                            code.extend(is_code.then_some(index));
                            break;
                        }
                    }
                }
                _ => break,
            }
            index += 1;
        }
        // Unless an option supplies the program, awk runs its first operand as code.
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
            ("perl -i.save -pe X {}", &[3]),
            ("perl -pisave -CE -Fe -d:Timer -e X {}", &[6]),
            ("ruby -i.ORIG -W:no-deprecated -pe X {}", &[4]),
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
            ("timeout 5 ssh host ls", &[3, 4]),
            ("env ssh host", &[2]),
            ("sudo ssh host", &[2]),
            ("sudo -u cat ssh host", &[4]),
            ("sudo --user http ssh host", &[4]),
            ("./unknown-wrapper cat ssh host", &[3]),
            ("ssh grep {}", &[1, 2]),
            ("sshpass -e ssh host", &[3]),
            ("rsync -e ssh {} dir/", &[]),
            ("sshpass -f file rsync -ae ssh {} dir/", &[]),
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
