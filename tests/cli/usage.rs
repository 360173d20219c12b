use std::fs;
use std::path::Path;

use predicates::prelude::*;
use predicates::str::contains;

use crate::harness::*;

#[test]
fn bad_usage_exits_2_and_names_the_cause() {
    for (arguments, named) in [
        ("", "RATE"),
        ("-t", "unlimited"),
        ("10k/s", "10k/s"),
        ("-5/s", "'-5'"),
        ("5/s --key-field 1 -F=", "-F ="),
        ("5/s -d --mark 'lost {count}'", "--mark='lost {count}'"),
        ("5/s -- echo http://x/{city}", "--csv"),
        ("5/s --json -- echo {id}", "{.id}"),
        ("5/s --json -- echo {.t[-1]}", "not a path"),
        ("5/s -c 1M", "1M"),
        ("5/s -b 0", "'0'"),
        ("5/s -b 1kB", "--burst 1000B"),
        ("5kB/s -b 7", "--burst 7"),
        ("5/s -d --overflow fail", "--drop"),
        ("5/s --overflow spill", "drop-oldest"),
        ("5/s -0 --chunk 5", "--chunk"),
        ("5/s --chunk 1GiB", "--max-memory"),
        ("5/s -t=late", "late"),
        ("5/s -t iso,wait", "--timestamp=iso,wait"),
        ("5/s --stats json", "--stats=json"),
        ("5/s -j0 -- true", "'0'"),
        ("5/s --", "command"),
        ("5/s -j4", "-- COMMAND"),
        ("5/s --done ok", "-- COMMAND"),
        ("5/s --total 20/s", "--key-field"),
        ("5/s --key-field 0", "'0'"),
        ("5/s --key-regex '(a'", "unclosed group"),
        ("5/s -F,", "--key-field"),
        ("5/s -F, -- echo {city}", "--csv"),
        ("5/s --key-field city", "--csv"),
        ("5/s --key-field 1 --total 1kB/s", "1kB/s"),
        ("5/s --key-field 1 --name x", "--total"),
        ("5/s --name ''", "''"),
        ("wait 5/s", "--name"),
        ("wait 5kB/s --name x", "5kB/s"),
        ("wait 5/s --name x --timeout 1m5", "no unit"),
        ("ctl x", "subcommand"),
        ("ctl x rate 0", "zero"),
    ] {
        leaky(arguments, "").code(2).stdout("").stderr(contains(named));
    }
}

#[test]
fn an_error_is_its_cause_alone_with_no_guess_and_no_example() {
    for (arguments, message) in [
        ("5/s --resume", "unexpected argument '--resume' found"),
        ("5/s --unique", "unexpected argument '--unique' found"),
        ("5/s --metrics -- true", "unexpected argument '--metrics' found"),
        ("5/s echo hi", "there is no file 'echo'; a command needs -- before it"),
        ("5/s -b 0", "invalid value '0' for '--burst <N|SIZE>': it must be at least 1"),
    ] {
        leaky(arguments, "").code(2).stdout("").stderr(format!("leaky: {message}\n"));
    }
}

#[test]
fn a_word_that_is_missing_or_out_of_place_is_shown_the_usage() {
    for (arguments, usage) in [
        ("", "leaky [OPTIONS] RATE [FILE]..."),
        ("wait --name x", "leaky wait "),
        ("ctl x", "leaky ctl <NAME>"),
        ("ctl x stop", "leaky ctl <NAME>"),
    ] {
        leaky(arguments, "").code(2).stderr(contains(format!("Usage: {usage}")));
    }
}

#[test]
fn a_second_name_file_or_key_is_refused_and_other_options_override() {
    for arguments in [
        "5/s --name a --name b",
        "wait 5/s --name=a --name b",
        "5/s --dropped a --dropped=b",
        "5/s --key-field 1 --key-field 2",
    ] {
        leaky(arguments, "").code(2).stderr(contains("more than once"));
    }
    leaky("5/s -b 1 -b 2 -- echo --name a --name", "b").success().stdout("--name a --name b\n");
}

#[test]
fn a_message_passes_on_no_control_character_and_no_password() {
    for arguments in ["\"$(printf '\\033[2J')\"", "5/s \"$(printf 'no\\033[2J')\""] {
        leaky(arguments, "").failure().stderr(contains("\x1b").not());
    }
    for url in [
        "redis://:hunter2@127.0.0.1:x#a",
        "redis://:hun#ter2@127.0.0.1",
        "redis://u:hunter2@127.0.0.1",
        "redis://u:hun\tter2@127.0.0.1",
        "redis+unix:///no/socket?pass=hunter2",
        "redis+unix:///no/socket?db=1&pass=h@un&ter2&user=me",
    ] {
        for arguments in [
            format!("5/s --name '{url}'"),
            format!("'{url}'"),
            format!("ctl x '{url}'"),
            format!("5/s '{url}'"),
            format!("5/s --nmae='{url}'"),
            format!("5/s -c '{url}'"),
            format!("5/s -- '{url}'"),
        ] {
            leaky(&arguments, "").failure().stderr(contains("ter2").not());
        }
    }
}

#[test]
fn unlimited_agrees_with_either_unit() {
    for arguments in [
        "unlimited",
        "unlimited -b 5",
        "unlimited -b 5kB",
        "unlimited --key-field 1 --total 1000/s",
        "unlimited --key-field 1 --total 1MB/s -b 1kB",
        "1MB/s --key-field 1 --total unlimited",
    ] {
        leaky(arguments, "a 1\na 2\n").success().stdout("a 1\na 2\n");
    }
}

#[test]
fn the_short_help_fits_two_screens() {
    let short = stdout(&leaky("-h", "").success().stdout(contains("--capacity")));
    assert!(short.lines().count() <= 48 && short.lines().all(|line| line.len() <= 80), "{short}");
    leaky("wait -h", "").success().stdout(contains("--timeout").and(contains("--capacity").not()));
}

#[test]
fn the_long_help_has_every_option_and_the_man_page_has_the_detail() {
    let long = stdout(&leaky("--help", "").success());
    for part in
        ["--max-memory", "needs --quota 5/s", "--done keeps out a second run", "Exit status"]
    {
        assert!(long.contains(part), "{part}");
    }
    let detail = "A single record that is larger is an error";
    assert!(!long.contains(detail) && long.lines().count() <= 144, "{long}");
    assert!(stdout(&leaky("--generate man", "")).replace('\n', " ").contains(detail));
}

#[test]
fn generate_prints_the_committed_man_page_and_completions() {
    for (what, path) in [
        ("man", "man/leaky.1"),
        ("bash", "completions/leaky.bash"),
        ("zsh", "completions/_leaky"),
        ("fish", "completions/leaky.fish"),
    ] {
        let committed =
            fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).unwrap();
        let generated = stdout(&leaky(&format!("--generate {what}"), "").success());
        assert!(committed == generated, "{what} differs from {path}");
    }
}

/// `complete` is a script that prints the offers for the command line in `$line`.
fn check_offers_after_ctl(complete: &str) {
    let sandbox = Sandbox::new();
    sandbox.write("a-file", "");
    sandbox.script("leaky wait 1/s --name github && leaky wait 1/s --name backup").success();
    let offers = |line: &str| stdout(&sandbox.script(&format!("export line='{line}'; {complete}")));
    assert_eq!(offers("leaky ctl "), "backup\ngithub\n");
    assert_eq!(offers("leaky wait 1/s --name g"), "github\n");
    let verbs = offers("leaky ctl github ");
    assert!(verbs.contains("pause") && !verbs.contains("backup") && !verbs.contains("a-file"));
}

#[test]
fn bash_offers_buckets_and_then_verbs() {
    check_offers_after_ctl(
        r#"bash -c 'eval "$(leaky --generate bash)"
            read -ra COMP_WORDS <<<"$line"; [[ $line = *" " ]] && COMP_WORDS+=("")
            COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            _leaky_with_buckets leaky "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD-1]}"
            printf "%s\n" "${COMPREPLY[@]}"'"#,
    );
}

#[test]
#[ignore = "needs fish"]
fn fish_offers_buckets_and_then_verbs() {
    check_offers_after_ctl(
        "fish -Nc 'leaky --generate fish | source; complete -C $line' | cut -f1",
    );
}
