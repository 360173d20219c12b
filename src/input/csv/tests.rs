use proptest::prelude::*;

use super::*;
use crate::console::Console;
use crate::input::{Columns, Field, FieldReader, Framing, NoValue};
use crate::pace::tests::seeded;

fn options(fields: &[&str]) -> CsvOptions {
    let fields = fields.iter().map(|field| field.parse().unwrap()).collect();
    CsvOptions { separator: None, header: false, fields, longest_cell: 40, starts_jobs: false }
}

/// Reads `input` in pieces of `step` bytes. Returns a string for each data row: its fields joined
/// by `/`, or `!` and the reason why a field could not be read.
fn read(options: &CsvOptions, input: &str, step: usize) -> Result<Vec<String>, String> {
    let mut splitter = RowSplitter::new(options.clone(), Console::new(true, None));
    let new_reader = |field: &Field| FieldReader::new(field.clone(), &Columns::Csv).unwrap();
    let mut readers: Vec<_> = options.fields.iter().map(new_reader).collect();
    let (input, mut start, mut end, mut rows) = (input.as_bytes(), 0, 0, Vec::new());
    loop {
        let is_last = end == input.len();
        let row =
            splitter.next_row(&input[start..end], is_last).map_err(|error| error.to_string())?;
        let Some(Row { length, kind }) = row else {
            if is_last {
                assert_eq!(start, end, "every byte is in a row");
                return Ok(rows);
            }
            end = input.len().min(end + step);
            continue;
        };
        let (text, layout) =
            (Framing::Lines.text(&input[start..][..length]), splitter.layout().unwrap());
        start += length;
        if kind == RowKind::Data {
            let values = readers.iter_mut().map(|reader| {
                reader.use_layout(layout);
                reader.value(text).map(|value| String::from_utf8_lossy(value).into_owned())
            });
            rows.push(match values.collect::<Result<Vec<_>, _>>() {
                Ok(values) => values.join("/"),
                Err(NoValue(cause)) => format!("!{cause}"),
            });
        }
    }
}

fn rows(fields: &[&str], input: &str) -> Vec<String> {
    read(&options(fields), input, 1).unwrap()
}

fn refusal(fields: &[&str], input: &str) -> String {
    read(&options(fields), input, 1).unwrap_err()
}

#[test]
fn a_file_gives_the_same_rows_however_it_was_saved() {
    for input in [
        "id,home town\n1,\"Rome, \"\"IT\"\"\"\n2,Oslo\n",
        "\u{feff}\"id\",\"home town\"\r\n\"1\",\"Rome, \"\"IT\"\"\"\r\n\"2\",\"Oslo\"",
        "ID; Home  Town ;note\r1;Rome, \"IT\";\"a\nb\"\r2;Oslo\r",
        "\"Home\nTown\"\tid\nRome, \"IT\"\t1\n\n\t\nOslo\t2\t\t\n",
        "sep=|\nid|home town\n1|Rome, \"IT\"\n2|Oslo\n",
        "\"Towns; by id\n\nid,,\nid, home town\n1, \"Rome, \"\"IT\"\"\" \n\"\",\"\"\n2 , Oslo \n",
        "id,home town\n1,\"Rome, \"\"IT\"\"\"\nHome Town,id\nOslo,2\n",
        "id,home town\n1,\"Rome, \"\"IT\"\"\"\n\u{feff}x;id;home town\n;2;Oslo\n",
    ] {
        assert_eq!(rows(&["id", "home town"], input), ["1/Rome, \"IT\"", "2/Oslo"], "{input}");
    }
}

#[test]
fn a_cell_that_equals_a_name_is_data() {
    assert_eq!(rows(&["word"], "word\nword\nWashington, DC\n"), ["word", "Washington, DC"]);
    assert_eq!(rows(&["id"], "id,state\n7,ID\n"), ["7"]);
}

#[test]
fn at_most_one_row_as_wide_as_the_header_comes_before_it() {
    for input in [
        "id,kind\n1,town\n2,city\n3,village\n",
        "Places\nid;kind;note\n1;town;x\n2;City;\n",
        "id,kind\n1,town\ncity,city\n",
    ] {
        let message = refusal(&["city"], input);
        assert!(message.contains("column 'city'") && message.contains("'id', 'kind'"), "{message}");
    }
    assert!(refusal(&["city"], "kind\ntown\ncity\nvillage\n").contains("'kind'"));
    assert_eq!(rows(&["city"], "Export,\nBy me,\n\nKey,Place\nid,city\n1,Oslo\n"), ["Oslo"]);
}

#[test]
fn with_numbers_only_there_is_no_header_unless_one_is_announced() {
    assert_eq!(rows(&["2"], "\n\"a,b\";c\nd;e,f\n"), ["c", "e,f"]);
    let with_header = CsvOptions { header: true, ..options(&["2"]) };
    assert_eq!(read(&with_header, "a,b\nc,d\n", 1).unwrap(), ["d"]);
    assert_eq!(read(&with_header, "Title\nBy me;;\n;b\nc;d\n", 1).unwrap(), ["d"]);
    assert!(read(&with_header, "a\nb\n", 1).unwrap_err().contains("column 2"));
    assert!(refusal(&["2"], "a,b;c\n").contains("-F"));
    let with_separator = CsvOptions { separator: Some(b';'), ..options(&["2"]) };
    assert_eq!(read(&with_separator, "a,b;c\n", 1).unwrap(), ["c"]);
}

#[test]
fn a_missing_or_double_column_is_named() {
    let message = refusal(&["id", "ctiy"], "Export\nid;city\n1;Rome;x\n");
    assert!(message.contains("column 'ctiy'") && message.contains("'id', 'city'"), "{message}");
    assert!(refusal(&["id"], &"a,b\n".repeat(200)).contains("'a', 'b'"));
    assert!(read(&options(&["id"]), &",".repeat(2 << 20), 1 << 16).unwrap_err().contains("1 MiB"));
    assert!(refusal(&["id"], "id,x,id\n").contains("columns 1 and 3"));
    assert_eq!(rows(&["ID"], "id,ID\n1,2\n"), ["2"]);
    assert_eq!(rows(&["id", "2024", "2"], "id,x,2024,2\n1,a,b,c\n"), ["1/b/a"]);
    assert!(rows(&["id"], "").is_empty() && rows(&["id"], "\n").is_empty());
}

#[test]
fn a_bad_row_takes_no_other_with_it() {
    for (bad, cause) in [
        ("1,\"Rome", "quote"),
        ("1,\"Ro\"me", "quote"),
        ("1,\"say \"x\"\nmore\"", "quote"),
        ("1,\"say \"x\", then\nmore\nand (\"y\")\nmore\"", "quote"),
        ("1,\"5\" disk\nmore\"", "quote"),
        ("1,\"say \"x\"", "quote"),
        ("1,Rome, IT", "3 cells"),
        ("1", "no field 'city'"),
    ] {
        for later in ["2,Oslo\n", "2,\"Oslo\"\n", &"2,Oslo\n".repeat(9)] {
            let rows = rows(&["city"], &format!("id,city\n{bad}\n{later}"));
            assert!(rows[0].starts_with('!') && rows[0].contains(cause), "{rows:?}");
            assert_eq!(rows[1..], vec!["Oslo"; later.lines().count()]);
        }
    }
}

#[test]
fn a_quoted_header_needs_no_row_after_it() {
    let mut splitter = RowSplitter::new(options(&["id"]), Console::default());
    let row = splitter.next_row(b"\"id\";\"city\"\n", false).unwrap();
    assert_eq!(row, Some(Row { length: 12, kind: RowKind::Preamble }));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..seeded() })]

    #[test]
    fn what_was_quoted_reads_back(
        table in prop::collection::vec(["[a,; \"\r\n]{0,6}", "x[a,;\"\n]{0,6}"], 1..5),
        step in 1..20usize,
    ) {
        let quoted = |cell: &String| format!("\"{}\"", cell.replace('"', "\"\""));
        let lines = table.iter().map(|[a, b]| format!("{},{}\r\n", quoted(a), quoted(b)));
        let input = format!("p,q\n{}", lines.collect::<String>());
        let expected = table.iter().map(|cells| cells.join("/")).collect();
        prop_assert_eq!(read(&options(&["p", "q"]), &input, step), Ok(expected));
    }

    #[test]
    fn no_result_depends_on_how_the_input_is_split_into_reads(
        input in "(a|b|a,b\n|[,; \r\n\"\u{feff}]|\"|x{30}){0,30}",
        field in "[a2]",
        step in 1..9usize,
    ) {
        let options = options(&[&field]);
        prop_assert_eq!(read(&options, &input, step), read(&options, &input, input.len()));
    }
}
