//! Reads a `curl` command, to catch the mistakes that would give a wrong result in silence.

use std::ffi::OsString;

use super::wrappers::{program_name, unwrapped};

/// curl's short options that take a value: the rest of their word, or else the next word.
const SHORT_WITH_VALUE: &str = "ACDEFHKPQTUXYbcdemortuwxyz";
/// Of its long options that take one, those whose value might start with a dash.
const LONG_WITH_VALUE: &str = "cookie data data-ascii data-binary data-raw data-urlencode \
    dump-header form form-string header json oauth2-bearer output pass quote range referer stderr \
    time-cond upload-file url-query user user-agent write-out";

/// If `command` is a curl whose refusals would go unseen, says why, and what to add.
pub fn why_curl_hides_refusals(command: &[OsString]) -> Option<&'static str> {
    let arguments = arguments_of_curl(command)?;
    let mut fails = false;
    let mut is_silent = false;
    let mut shows_errors = false;
    let mut shows_status = false;
    let mut is_redirected = false;
    for (option, value) in curl_options(arguments) {
        // Long options may be cut short.
        let is = |whole: &str, least: &str| whole.starts_with(&option) && option.starts_with(least);
        match option.as_str() {
            _ if option == "-K" || is("--config", "--conf") => return None,
            _ if is("--fail-with-body", "--fail-w") => fails = true,
            _ if is("--show-error", "--show-e") => shows_errors = true,
            "-f" | "--fail" => fails = true,
            "--no-fail" | "--no-fail-with-body" => fails = false,
            "-s" | "--silent" => is_silent = true,
            "--no-silent" => is_silent = false,
            "-S" => shows_errors = true,
            "--no-show-error" => shows_errors = false,
            "-v" | "--verbose" => shows_status = true,
            "-D" | "--dump-header" => shows_status |= value == "/dev/stderr",
            "-w" | "--write-out" => {
                let to_stderr = value.split_once("%{stderr}").unwrap_or_default().1;
                shows_status |= to_stderr.contains("_code}") || to_stderr.contains("%{errormsg}");
            }
            "--stderr" => is_redirected = value != "/dev/stderr",
            _ => {}
        }
    }
    if !fails {
        Some("without -f, curl exits 0 on a 429, and the job would count as done; add -f")
    } else if is_silent && !shows_errors && !shows_status {
        Some("with -s alone, curl does not say that a failure was a 429; add -S")
    } else if is_redirected {
        Some("with --stderr, curl reports a 429 where leaky does not see it; leave that out")
    } else {
        None
    }
}

/// Whether `command` is a curl whose word at `index` is the value of an option.
pub fn is_option_value(command: &[OsString], index: usize) -> bool {
    let Some(before) = command.get(..index).and_then(arguments_of_curl) else { return false };
    // An option that lacks its value would swallow one more.
    let with_flag = [before, &["-f".into()]].concat();
    curl_options(&with_flag).last().is_some_and(|(_, value)| value == "-f")
}

/// `None` if `command` is no curl.
pub fn arguments_of_curl(command: &[OsString]) -> Option<&[OsString]> {
    let (program, arguments) = unwrapped(command).split_first()?;
    (program_name(program) == "curl").then_some(arguments)
}

/// Each option by itself, such as `-f` out of `-fsS`, with its value or an empty one.
fn curl_options(arguments: &[OsString]) -> Vec<(String, String)> {
    let mut options = Vec::new();
    let mut words = arguments.iter().map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = words.next().filter(|word| word != "--") {
        if let Some(name) = word.strip_prefix("--") {
            if let Some((option, value)) = word.split_once('=') {
                options.push((option.into(), value.into()));
            } else if LONG_WITH_VALUE.split(' ').any(|known| known == name) {
                options.push((word, words.next().unwrap_or_default()));
            } else {
                options.push((word, String::new()));
            }
        } else if let Some(letters) = word.strip_prefix('-') {
            for (at, letter) in letters.char_indices() {
                if !SHORT_WITH_VALUE.contains(letter) {
                    options.push((format!("-{letter}"), String::new()));
                    continue;
                }
                let value = match &letters[at + 1..] {
                    "" => words.next().unwrap_or_default(),
                    attached => attached.into(),
                };
                options.push((format!("-{letter}"), value));
                break;
            }
        }
    }
    options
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
            ("wget -q curl", None),
            ("sh -c curl", None),
            ("curl -sS URL", Some("add -f")),
            ("timeout 5 /usr/bin/curl URL", Some("add -f")),
            ("curl --fail-early URL", Some("add -f")),
            ("curl -f --no-fail URL", Some("add -f")),
            ("curl -ofile -Hf:K -d -f --data-raw --fail URL", Some("add -f")),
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
