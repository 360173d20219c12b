//! Markers, and the guards that keep a record from being code or an option.

use predicates::str::contains;

use super::SHOW;
use crate::harness::*;

#[test]
fn markers_take_a_path_apart() {
    leaky(&format!("1e3/s {SHOW} {{.}}.png {{/}} {{//}} {{/.}} '{{#}}'"), "a/b c.tar.gz\nd\n")
        .success()
        .stdout("<a/b c.tar.png><b c.tar.gz><a><b c.tar><1><d.png><d><.><d><2>");
}

#[test]
fn a_value_can_be_encoded_for_a_url_or_as_json() {
    let run = leaky("1e3/s -- printf '%s %s' q={:url} '{\"q\":{/:json}}'", "a/\"é\" &\\\t~\n");
    run.success().stdout(r#"q=a%2F%22%C3%A9%22%20%26%5C%09~ {"q":"\"é\" &\\\t~"}"#);
    leaky("1e3/s -- echo {:url}", b"\xe9\n").success().stdout("%E9\n");
    leaky("1e3/s -- echo {:json}", b"\xe9\n").code(123).stderr(contains("not UTF-8"));
}

#[test]
fn the_braces_of_other_programs_are_text() {
    let foreign = "{{.}} ${#} %{/} {print} [0-9]{3}";
    leaky(&format!("1e3/s -- echo '{foreign}'"), "x\n").success().stdout(format!("{foreign} x\n"));
    leaky("1e3/s -I @ -- echo {.} {1} @", "x.y\n").success().stdout("{.} {1} x.y\n");
}

#[test]
fn a_field_marker_with_no_way_to_split_is_refused() {
    for marker in ["a={1}", "{city:url}"] {
        leaky(&format!("1e3/s -- echo {marker}"), "x\n")
            .code(2)
            .stderr(contains("only with --csv"));
    }
    leaky("1e3/s -- echo a{1} {}", "x\n").success().stdout("a{1} x\n");
}

#[test]
fn braces_in_a_script_that_look_like_a_column_can_be_kept_as_text() {
    let run = |braces| {
        leaky(&format!(r#"9/s --csv -- sh -c 'echo "{braces}" $1' _ {{city}}"#), "city\nBonn\n")
    };
    run("{lat,lon}").code(2).stderr(contains("as text: { lat,lon}"));
    run("{ lat,lon}").success().stdout("{ lat,lon} Bonn\n");
}

#[test]
fn a_quoted_command_is_pointed_out() {
    leaky("5/s -- 'echo {}'", "a\n").code(2).stderr(contains("quotes"));
    leaky("5/s -- 'echo hi'", "a\n").code(127).stderr(contains("quotes"));
}

#[test]
fn a_file_of_commands_takes_trusted() {
    leaky("1e3/s -- sh -c {}", "echo a\n").code(2).stderr(contains("--trusted"));
    leaky("1e3/s --trusted -- sh -c {}", "echo a; echo b\n").success().stdout("a\nb\n");
    leaky("1e3/s --trusted -- {} hi", "no-such-command\necho\n")
        .code(123)
        .stdout("hi\n")
        .stderr(contains("not found"));
}

#[test]
fn only_plain_records_go_into_inline_programs() {
    let sandbox = Sandbox::new();
    // Stand-ins, which show their last argument.
    sandbox.write("show", "#!/bin/sh\nfor last; do :; done; echo \"$last\"\n");
    sandbox
        .script("chmod +x show; for p in python3 perl awk ssh; do ln -s show $p; done")
        .success();
    let list = "café@1.example/a_b\n\"); x(\"\n";
    for command in ["./python3 -c {}", "env ./perl -le {}", "./awk -F, {}", "./ssh host ls"] {
        sandbox
            .run(&format!("1e3/s -- {command}"), list)
            .code(123)
            .stdout("café@1.example/a_b\n")
            .stderr(contains("as code"));
        sandbox.run(&format!("1e3/s --trusted -- {command}"), list).success().stdout(list);
    }
    sandbox.run("1e3/s -- ./python3 -c pass", list).success().stdout(list);
    sandbox.run("1e3/s -- ./python3 -c {:url}", "a b\n").success().stdout("a%20b\n");
}

#[test]
fn a_record_is_not_taken_as_an_option() {
    let list = "--version\n-K\n-5\n";
    leaky(&format!("1e3/s {SHOW}"), list).code(123).stdout("<-5>").stderr(contains("an option"));
    leaky(&format!("1e3/s {SHOW} {{/}}"), "a/-K\n").code(123).stdout("");
    leaky(&format!("1e3/s {SHOW} --"), "-K\n").success().stdout("<--><-K>");
    leaky(&format!("1e3/s {SHOW} ./{{}}"), "-K\n").success().stdout("<./-K>");
    leaky(&format!("1e3/s --trusted {SHOW}"), "-K\n").success().stdout("<-K>");
}

#[test]
fn dots_do_not_lead_a_url_elsewhere() {
    leaky("1e3/s -- echo 'http://host/items/{:url}?at={:url}'", "..\n.\n.a\n")
        .code(123)
        .stdout("http://host/items/.a?at=.a\n")
        .stderr(contains("another address"));
}

/// Returns a sandbox with a stand-in for each of `programs`, which prints its arguments.
fn with_stand_ins(programs: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("show", "#!/bin/sh\nprintf '%s\\n' \"$*\"\n");
    sandbox
        .script(&format!("chmod +x show; for p in {programs}; do ln -s show $p; done"))
        .success();
    sandbox
}

#[test]
fn a_record_that_would_be_lost_as_dollar_zero_is_refused_with_a_command_that_works() {
    for wrong in [
        "sh -c 'echo $1'",
        r#"sh -c 'echo "${1}"' {}"#,
        r#"env bash -ec 'echo "$@"' {/}"#,
        "sh -c 'echo $*'",
        r#"sh -c 'echo $1 | awk "{print \$0}"'"#,
        "sh -c 'for x; do\necho $x; done'",
    ] {
        let message = stderr(&leaky(&format!("9/s -- {wrong}"), "a\n").code(2).stdout(""));
        let corrected = message.lines().last().unwrap();
        leaky(&format!("9/s -- {corrected}"), "a\n").success().stdout("a\n");
        leaky(&format!("9/s --trusted -- {wrong}"), "a\n").success();
    }
    for right in [
        "-- sh -c 'echo $0$1'",
        "-- sh -c 'echo a'",
        "--stdin -- sh -c 'cat $1'",
        r#"-- sh -c "echo a b | awk '{print \$1}'""#,
        "-- sh -c 'f() { echo $1; }; f a'",
    ] {
        leaky(&format!("9/s {right}"), "a\n").success().stdout("a\n");
    }
}

#[test]
fn curl_needs_its_fail_option_when_leaky_acts_on_success() {
    let sandbox = with_stand_ins("curl");
    for option in ["--done ok", "--retries 1", "--done ok --adapt --refused x"] {
        let run = |curl: &str| sandbox.run(&format!("9/s {option} -- {curl} URL/{{}}"), "");
        for wrong in ["./curl -sS", "timeout -k 1 5 ./curl", "./curl -d -f", "./curl --fail-early"]
        {
            run(wrong).code(2).stderr(contains("curl -f, or curl --no-fail"));
        }
        run("./curl -f URL --next").code(2).stderr(contains("after each --next"));
        for flags in
            ["-f URL --next -f", "-f", "-sSLf", "--fail-with-body", "--no-fail", "-K options"]
        {
            run(&format!("./curl {flags}")).success();
        }
    }
    sandbox.run("9/s --retries 0 -- ./curl URL/{}", "a\n").success().stdout("URL/a\n");
}

#[test]
fn a_record_does_not_make_curl_read_a_local_file() {
    let sandbox = with_stand_ins("curl");
    let run = |options: &str, arguments: &str, record: &str| {
        sandbox.run(&format!("9/s {options} -- ./curl URL {arguments}"), format!("{record}\n"))
    };
    for (arguments, record) in [
        ("-d {}", "@note"),
        ("-d", "@note"),
        ("-fsSd{}", "@note"),
        ("--data-bin {}", "@note"),
        ("--json={}", "@note"),
        ("--expand-data {}", "@note"),
        ("-H {}", "@note"),
        ("-w {}", "@note"),
        ("--url {}", "@note"),
        ("--data-urlencode {}", "me@note"),
        ("-F text={}", "<note"),
        ("--form text={}", "@note"),
        ("-F {}", "text=@note"),
        ("-F text={}", "hi; headers=@note"),
        ("-F text={}", "hi;headers= @note"),
    ] {
        run("", arguments, record).code(123).stdout("").stderr(contains("a local file"));
        run("", arguments, "plain").success();
        run("--trusted", arguments, record).success();
    }
    for safe in [
        "--data-raw {}",
        "--form-string text={}",
        "--data-urlencode q={}",
        "-d user={}",
        "-d {:url}",
        "--json {:json}",
        "-H 'X-User: {}'",
        "--data-binary @{}",
        "-F file=@{}",
    ] {
        run("", safe, "@note").success();
    }
}

#[test]
fn guards_follow_the_program_whatever_its_version_or_options() {
    let sandbox = with_stand_ins("perl ksh93 rsync");
    sandbox.run("9/s -- ./perl -i.save -pe s/{}/x/ f", "a;b\n").code(123).stderr(contains("code"));
    sandbox.run("9/s -- ./ksh93 -c {}", "a;b\n").code(2).stderr(contains("as code"));
    sandbox.run("9/s -- ./rsync -e ssh {} dir/", "my file\n").success().stdout(contains("my file"));
}
