//! Parses curl's options, and checks that curl will report HTTP errors in a way that leaky can see.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use super::headers_marker;
use super::wrappers::{main_program, program_name};

/// The letters of all of curl's short options that take a value.
const SHORT_WITH_VALUE: &[u8] = b"ACDEFHKPQTUXYbcdemortuwxyz";

/// The long names of the short curl options that leaky needs to recognise, such as `fail` for `-f`.
const SHORT_NAMES: [(u8, &str); 11] = [
    (b':', "next"),
    (b'D', "dump-header"),
    (b'F', "form"),
    (b'H', "header"),
    (b'K', "config"),
    (b'S', "show-error"),
    (b'd', "data"),
    (b'f', "fail"),
    (b's', "silent"),
    (b'v', "verbose"),
    (b'w', "write-out"),
];

/// Some of curl's long options that take a value, separated by spaces. The list has the options
/// that leaky needs to recognise. It also has those whose value may start with a dash, so that
/// leaky does not mistake the value for an option.
const LONG_WITH_VALUE: &str = "config cookie data data-ascii data-binary data-raw data-urlencode \
    dump-header form form-string header json oauth2-bearer output pass proxy proxy-header quote \
    range referer stderr time-cond upload-file url url-query user user-agent variable write-out";

/// The long curl options without a value that leaky recognises, separated by spaces. `head` is
/// listed only so that it is not mistaken for an abbreviation of `header`.
const LONG_FLAGS: &str = "fail fail-with-body head next no-fail no-fail-with-body no-show-error \
    no-silent show-error silent verbose";

/// One option on curl's command line. A URL counts as the option `url`.
pub struct CurlOption<'a> {
    /// The long name without its dashes. It is empty for an option that leaky does not know.
    pub name: &'static str,
    /// The option's value. It is empty for an option that takes none.
    pub value: &'a [u8],
    /// The index of the command-line argument that contains `value`.
    pub word: usize,
    /// The byte offset of `value` within its command-line argument: 2 in `-dx`, and 0 in `-d x`.
    pub value_start: usize,
}

/// Returns the index of `curl` in `words`, if curl is the command's main program.
pub fn position(words: &[OsString]) -> Option<usize> {
    main_program(words).filter(|&index| program_name(&words[index]) == "curl")
}

/// Returns the curl options in the command `words`, or `None` if the command does not run curl.
/// Also returns `None` if curl has a `--config` file, because that file may hold more options and
/// leaky does not read it.
fn complete_options(words: &[OsString]) -> Option<Vec<CurlOption<'_>>> {
    let options = parse_options(words, position(words)?);
    options.iter().all(|option| option.name != "config").then_some(options)
}

/// Yields one item for each request in a curl command, where `--next` separates requests. The item
/// is `Some(true)` for `--fail`, `Some(false)` for `--no-fail`, and `None` if the request has
/// neither. If a request has both, the last one wins.
fn fail_settings(options: &[CurlOption]) -> impl Iterator<Item = Option<bool>> {
    options.split(|option| option.name == "next").map(|request| {
        request.iter().rev().find_map(|option| match option.name {
            "fail" | "fail-with-body" => Some(true),
            "no-fail" | "no-fail-with-body" => Some(false),
            _ => None,
        })
    })
}

/// Returns whether the command runs curl, and any of its requests lacks both `-f` and `--no-fail`.
pub fn lacks_fail_option(words: &[OsString]) -> bool {
    complete_options(words).is_some_and(|options| fail_settings(&options).any(|it| it.is_none()))
}

/// Checks whether curl's options would hide an HTTP 429 from `--adapt`, as `-s` without `-S` does.
/// If so, returns a message with the cause and the fix. Returns `None` for other programs.
pub fn why_curl_hides_refusals(words: &[OsString]) -> Option<&'static str> {
    let options = complete_options(words)?;
    // With `-D {:headers}`, leaky finds a refusal in the response headers, so no other option can
    // hide it. Look only at the last `-D`, because curl ignores the earlier ones.
    let header_file = options.iter().rfind(|option| option.name == "dump-header");
    if header_file.is_some_and(|option| option.value == headers_marker::MARKER) {
        return None;
    }
    let mut is_silent = false;
    let mut shows_errors = false;
    let mut shows_status = false;
    let mut is_redirected = false;
    for option in &options {
        let value = String::from_utf8_lossy(option.value);
        match option.name {
            "silent" => is_silent = true,
            "no-silent" => is_silent = false,
            "show-error" => shows_errors = true,
            "no-show-error" => shows_errors = false,
            "verbose" => shows_status = true,
            "dump-header" => shows_status |= value == "/dev/stderr",
            "write-out" => {
                let to_stderr = value.split_once("%{stderr}").unwrap_or_default().1;
                shows_status |= to_stderr.contains("_code}") || to_stderr.contains("%{errormsg}");
            }
            "stderr" => is_redirected = value != "/dev/stderr",
            _ => {}
        }
    }
    if fail_settings(&options).any(|fails| fails != Some(true)) {
        Some("without -f in each request, curl exits 0 on a 429, and the job is done; add -f")
    } else if is_silent && !shows_errors && !shows_status {
        Some("with -s alone, curl does not say that a failure was a 429; add -S")
    } else if is_redirected {
        Some("with --stderr, curl reports a 429 where leaky does not see it; leave that out")
    } else {
        None
    }
}

/// Parses the arguments of the curl at `words[program]`. A group such as `-fsS` gives an entry for
/// each letter.
pub fn parse_options(words: &[OsString], program: usize) -> Vec<CurlOption<'_>> {
    let bytes_of = |word: usize| words.get(word).map_or(&[][..], |word| word.as_bytes());
    let flag = |name, word| CurlOption { name, value: &[], word, value_start: 0 };
    let with_value = |name, word, value_start| {
        let value = &bytes_of(word)[value_start..];
        CurlOption { name, value, word, value_start }
    };
    let mut options = Vec::new();
    let mut only_urls_follow = false;
    let mut index = program + 1;
    while index < words.len() {
        let word = bytes_of(index);
        match word {
            _ if only_urls_follow => options.push(with_value("url", index, 0)),
            b"--" => only_urls_follow = true,
            [b'-', b'-', long @ ..] => {
                let equals = memchr::memchr(b'=', long);
                let name = long_name(&long[..equals.unwrap_or(long.len())]);
                if let Some(equals) = equals {
                    options.push(with_value(name, index, "--=".len() + equals));
                } else if LONG_WITH_VALUE.split(' ').any(|known| known == name) {
                    index += 1;
                    options.push(with_value(name, index, 0));
                } else {
                    options.push(flag(name, index));
                }
            }
            [b'-', ..] => {
                for (at, letter) in word.iter().enumerate().skip(1) {
                    let known = SHORT_NAMES.iter().find(|(short, _)| short == letter);
                    let name = known.map_or("", |&(_, name)| name);
                    if !SHORT_WITH_VALUE.contains(letter) {
                        options.push(flag(name, index));
                    } else if at + 1 < word.len() {
                        options.push(with_value(name, index, at + 1));
                        break;
                    } else {
                        index += 1;
                        options.push(with_value(name, index, 0));
                    }
                }
            }
            _ => options.push(with_value("url", index, 0)),
        }
        index += 1;
    }
    options
}

/// Returns the full name of the long option `written`, or an empty string if leaky does not know
/// it. curl accepts an unambiguous abbreviation, and the prefix `expand-` on any name.
fn long_name(written: &[u8]) -> &'static str {
    let written = written.strip_prefix(b"expand-").unwrap_or(written);
    let known = LONG_WITH_VALUE.split(' ').chain(LONG_FLAGS.split(' '));
    let candidates = known.filter(|name| name.as_bytes().starts_with(written));
    // Prefer the shortest match, so that `data` means `--data` and not `--data-raw`.
    candidates.min_by_key(|name| name.len()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_curl_has_to_fail_and_to_say_why() {
        for (command, advice) in [
            ("curl -fsS URL", None),
            ("curl URL -gSLsf", None),
            ("curl --fail URL", None),
            ("curl --silent --show-e --fail-with-body URL", None),
            ("curl -sK options URL", None),
            ("curl --config options URL", None),
            ("curl -fsv URL", None),
            ("curl -fsw %{stderr}%{http_code} URL", None),
            ("curl -f -d -s --header -s -os URL", None),
            ("curl -s -D {:headers} URL", None),
            ("curl -fsD{:headers} -D file URL", Some("add -S")),
            ("wget -q curl", None),
            ("sh -c curl", None),
            ("curl -sS URL", Some("add -f")),
            ("timeout 5 /usr/bin/curl URL", Some("add -f")),
            ("nice -n 5 curl --head URL", Some("add -f")),
            ("curl --head --fail URL", None),
            ("curl --fail-early URL", Some("add -f")),
            ("curl -f --no-fail URL", Some("add -f")),
            ("curl -ofile -Hf:K -d -f --data-raw --fail URL", Some("add -f")),
            ("curl -f URL --next URL", Some("add -f")),
            ("curl -f URL -: -f URL", None),
            ("curl -- -f", Some("add -f")),
            ("curl -fs URL", Some("add -S")),
            ("curl -fsXPOST -w %{http_code} URL", Some("add -S")),
            ("curl -fsS --stderr - URL", Some("leave that out")),
        ] {
            let words: Vec<OsString> = command.split(' ').map(Into::into).collect();
            let cause = why_curl_hides_refusals(&words);
            assert_eq!(cause.and_then(|cause| cause.rsplit("; ").next()), advice, "{command}");
        }
    }
}
