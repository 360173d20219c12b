//! `--csv`, on files as people save them.

use predicates::prelude::*;
use predicates::str::contains;

use crate::harness::*;

const SHOW: &str = "-- printf '<%s:%s>' {id} {city}";
const CLEAN: &str = "id,city\n1,\"Rome, \"\"IT\"\"\"\n2,\"Zü\nrich\"\n";
const SHOWN: &str = "<1:Rome, \"IT\"><2:Zü\nrich>";
/// Fails for every row but the one with id 2.
const ONLY_2: &str = r#"-- sh -c '[ "$1" = 2 ] && echo "$2"' _ {id} {city}"#;

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_file_gives_the_same_jobs_however_it_was_saved() {
    for input in [
        CLEAN.into(),
        CLEAN.trim_end().into(),
        "\u{feff}id,city\r\n1,\"Rome, \"\"IT\"\"\"\r\n2,\"Zü\nrich\"\r\n".into(),
        "Cities;;\n\n City ;ID;\nRome, \"IT\";1;\n;;\n\"Zü\nrich\";2;\n".into(),
        utf16("id\tcity\r\n1\t\"Rome, \"\"IT\"\"\"\r\n2\t\"Zü\nrich\"\r\n"),
        CLEAN.replace('\n', "\r").into(),
    ] {
        leaky(&format!("unlimited --csv {SHOW}"), input).success().stdout(SHOWN).stderr("");
    }
}

#[test]
fn each_file_has_its_own_header_and_separator() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "id,city\n1,Rome").write("empty", "");
    sandbox.write("b", utf16("Title\r\nzip;city;id\r\n0150;Oslo;2\r\n"));
    for options in ["", "-j3 -k", "--key-field city --total 1000/s"] {
        let run = sandbox.run(&format!("1000/s --csv {options} a empty b {SHOW}"), "");
        run.success().stdout("<1:Rome><2:Oslo>");
    }
}

#[test]
fn numbers_need_no_header_and_an_unclear_separator_is_asked_for() {
    leaky("unlimited --csv -- echo {2} {#}", "a;b\n;\nc;d\n").success().stdout("b 1\nd 2\n");
    leaky("unlimited --csv --header -- echo {2} {#}", "a;b\nc;d\n").success().stdout("d 1\n");
    leaky("unlimited --csv -- echo {2}", "1,5;b\n").code(2).stdout("").stderr(contains("-F"));
    leaky("unlimited --csv -F ';' -- echo {2}", "1,5;b\n").success().stdout("b\n");
    leaky("unlimited --csv -F :: -- echo {2}", "").code(2).stderr(contains("one character"));
}

#[test]
fn a_name_that_no_header_has_starts_nothing_and_lists_the_columns() {
    let names_columns = || contains("'ctiy'").and(contains("'id', 'city'"));
    leaky("unlimited --csv -- echo {ctiy}", CLEAN).code(1).stdout("").stderr(names_columns());
    leaky("unlimited --csv --key-field ctiy", CLEAN).code(1).stdout("").stderr(names_columns());
}

#[test]
fn braces_that_hold_a_program_or_a_json_body_are_text() {
    let command = r#"echo '{ print $1 }' '{"id":{.id}}' '{"n": 1}' '${id}'"#;
    let run = leaky(&format!("unlimited --csv -- {command}"), ".id,x\n7,8\n");
    run.success().stdout("{ print $1 } {\"id\":7} {\"n\": 1} ${id}\n");
}

#[test]
fn with_no_command_rows_pass_whole_and_unchanged() {
    let input = format!("\u{feff}Title\r\n{CLEAN},\n3,x");
    for options in ["1000/s --header", "1MB/s"] {
        leaky(&format!("{options} --csv"), &*input).success().stdout(input.clone());
    }
    let run = leaky("1000/s --csv --stats=json", CLEAN).success();
    assert_eq!(stats(&stderr(&run))["sent"], 3);
}

#[test]
fn rows_that_end_in_cr_pass_unchanged() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "a,b\r1,2\r");
    sandbox.run("99/s --csv a", "").success().stdout("a,b\r1,2\r");
    sandbox.run("99/s --csv --header a a", "").success().stdout("a,b\r1,2\r".repeat(2));
}

#[test]
fn titles_and_the_header_come_first_take_no_turn_and_are_never_dropped() {
    let input = "Title\nid,city\n1,\"a\nb\"\n2,\"a\nb\"\n";
    for options in ["", "--total 1/h"] {
        let run = leaky(&format!("1/h -c 0 -d -q --csv --key-field city {options}"), input);
        run.success().stdout("Title\nid,city\n1,\"a\nb\"\n");
    }
    leaky("1/h -c 0 -d -q --csv --header", "id\n1\n2\n").success().stdout("id\n1\n");
}

#[test]
fn with_keys_no_row_ends_up_under_another_files_header() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "k,n\nx,1\nx,2\nx,3\n").write("b", "n,k\n4,y\n");
    let run = sandbox.run("50/s --csv --key-field k a b", "");
    run.success().stdout("k,n\nx,1\nx,2\nx,3\nn,k\n4,y\n");
}

#[test]
fn a_bad_row_fails_alone() {
    for (row, cause) in [
        (&b"1,\"Rome"[..], "quote"),
        (b"1,Rome, IT", "3 cells"),
        (b"1", "no field 'city'"),
        (b"1,Z\xfcrich", "UTF-8"),
    ] {
        let input = [b"id,city\n", row, b"\n2,Oslo\n3,\"Bern\"\n"].concat();
        let run = leaky(&format!("unlimited --csv {SHOW}"), input);
        run.code(123).stdout("<2:Oslo><3:Bern>").stderr(contains(cause));
    }
}

#[test]
fn a_row_of_units_or_totals_is_pointed_out() {
    let run = leaky(&format!("unlimited --csv {SHOW}"), "id,city,size\n,,km\n1,,5\nTotal,,5\n");
    let run = run.success().stdout("<:><1:><Total:>");
    run.stderr(contains("',,km' has nothing").and(contains("a total")).and(contains("'1,").not()));
}

#[test]
fn an_open_quote_in_a_long_file_is_pointed_out_and_needs_little_memory() {
    let input = format!("1,\"Rome\n{}", "2,Oslo\n".repeat(300_000));
    let run = leaky("unlimited --csv --max-memory 1MiB --stats=json", input.clone()).success();
    assert!(stdout(&run) == input && stderr(&run).contains("quote"));
    assert_eq!(stats(&stderr(&run))["sent"], 300_001);
}

#[test]
fn done_rows_are_skipped_although_they_hold_newlines() {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("unlimited --csv --done ok {ONLY_2}"), CLEAN).code(123);
    assert_eq!(sandbox.read("ok"), "2,\"Zü\\nrich\"\n");
    let run = sandbox.run(&format!("unlimited --csv --done ok {SHOW}"), CLEAN);
    run.success().stdout("<1:Rome, \"IT\">");
}

#[test]
fn dropped_rows_can_be_fed_back() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "Title\nid,city\n0,x\n1,\"Rome, \"\"IT\"\"\"");
    sandbox.write("b", "city;zip;id\n\"Zü\nrich\";8000;2\n");
    let flood =
        |files| sandbox.run(&format!("1/h -c 0 -d --dropped rest --csv {files} {SHOW}"), "");
    flood("a b").success().stdout("<0:x>");
    assert!(sandbox.read("rest").starts_with("id,city\n1,"));
    sandbox.run(&format!("unlimited --csv rest {SHOW}"), "").success().stdout(SHOWN);
    flood("a").success();
    let run = sandbox.run(&format!("unlimited --csv rest {SHOW}"), "");
    run.success().stdout(format!("{SHOWN}<1:Rome, \"IT\">"));
}

#[test]
fn a_cost_may_be_a_named_column() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "id,Cost\n1,2\n2,99\n").write("b", "cost;id\n3;4\n");
    let run = sandbox.run("unlimited --csv --quota 10/h:cost a b -- echo {id}", "");
    run.code(123).stdout("1\n4\n");
}

#[test]
fn a_cost_whose_point_may_separate_thousands_is_refused() {
    let arguments = "unlimited --csv --quota 9999/h:n -- echo {id}";
    let run = leaky(arguments, "id;n\n1;1.200\n2;0.125\n3;1.25\n4;1200\n");
    run.code(123).stdout("2\n3\n4\n").stderr(contains("'1.200'").and(contains("thousands")));
    leaky(arguments, "id,n\n1,1.200\n").success().stdout("1\n");
}

#[test]
fn a_row_of_quoted_empty_cells_costs_a_quota_nothing() {
    let input = "a,n\n\"\",\"\"\nx,1\n";
    leaky("100/s --csv --quota 9/min:n", input).success().stdout(input);
}

#[test]
fn a_header_that_was_not_sent_is_saved_once() {
    let sandbox = Sandbox::new();
    sandbox.write("a", "x,y\n1,2\n3,4\n").write("b", "y,x\n5,6\n7,8\n");
    let mut run = sandbox.start("1/h -c 2 --overflow fail --csv --header --dropped rest a b");
    run.await_message("overflowed").signal(rustix::process::Signal::TERM).finish();
    assert_eq!(sandbox.read("rest"), "x,y\n3,4\n\u{feff}y,x\n5,6\n7,8\n");
}

#[test]
fn a_joined_file_may_have_its_header_in_another_form() {
    for second in [
        "id,city\r\n2,Rome\r\n",
        "\"city\",\"id\"\n\"Rome\",\"2\"\n",
        "id;city\n2;Rome\n",
        "\"CITY\"\t\"ID\"\n\"Rome\"\t2\n",
        "city, id,,\nRome, 2,,\n",
        "sep=|\nid|zip|city\n2|00100|Rome\n",
    ] {
        let run = leaky(&format!("unlimited --csv {SHOW}"), format!("id,city\n1,Oslo\n{second}"));
        run.success().stdout("<1:Oslo><2:Rome>").stderr("");
    }
    let run = leaky(&format!("unlimited --csv {SHOW}"), "id,city\nit,dicy\n");
    run.success().stdout("<it:dicy>");
}

#[test]
fn the_lines_of_a_cell_with_stray_quotes_fail_together() {
    let input = "id|note\n\"2\"|\"say \"x\"\nmore\"\n\"3\"|\"ok\"\n";
    leaky("unlimited --csv -- echo {id}", input).code(123).stdout("3\n").stderr(contains("twice"));
}
