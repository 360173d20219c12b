//! Runs the `console` examples of the manual, and compares what they print, stderr included.
//!
//! The examples of a page share a directory. `$ cat FILE` makes FILE from the text shown, if no
//! earlier example has. A block that follows `<!-- varies -->` depends on real time, and is left out.

use std::fs;
use std::path::Path;

use crate::harness::{Sandbox, stdout};

struct Example {
    command: String,
    output: String,
}

fn examples(page: &str) -> Vec<Example> {
    let mut examples: Vec<Example> = Vec::new();
    let mut is_in_block = false;
    let mut previous = "";
    for line in page.lines() {
        if line.starts_with("```") {
            is_in_block = line == "```console" && previous != "<!-- varies -->";
        } else if is_in_block && let Some(command) = line.strip_prefix("$ ") {
            examples.push(Example { command: command.into(), output: String::new() });
        } else if is_in_block {
            let example = examples.last_mut().expect("a block starts with a command");
            if example.command.ends_with(['\\', '|']) {
                example.command += &format!("\n{line}");
            } else {
                example.output += &format!("{line}\n");
            }
        }
        previous = line;
    }
    examples
}

/// Returns how many examples it ran.
fn check(page: &Path) -> usize {
    let sandbox = Sandbox::new();
    let examples = examples(&fs::read_to_string(page).unwrap());
    for Example { command, output } in &examples {
        if let Some(file) = command.strip_prefix("cat ")
            && !file.contains(' ')
            && !sandbox.path(file).exists()
        {
            sandbox.write(file, output);
        }
        let printed = stdout(&sandbox.script(&format!("exec 2>&1; export TZ=UTC0\n{command}")));
        assert!(
            printed == *output,
            "{}:\n$ {command}\n{printed}but it shows\n{output}",
            page.display()
        );
    }
    examples.len()
}

#[test]
fn the_manual_shows_what_leaky_prints() {
    let mut count = 0;
    for entry in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/docs")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|extension| extension == "md") {
            count += check(&path);
        }
    }
    assert!(count > 0, "found no examples");
}

#[test]
fn the_readme_shows_what_leaky_prints() {
    let count = check(Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/README.md")));
    assert!(count >= 3, "found only {count} examples");
}
