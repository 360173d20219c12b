//! Builds the man page, in roff, from the clap definition and the notes of `--help`.

use clap::{Command, CommandFactory};
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use crate::cli::args::{Cli, USAGE};
use crate::cli::help::{NOTES, TERMS};

/// The sections that the man page has and `--help` lacks. Each is a heading that ends in a colon,
/// followed by an indented body.
const MAN_NOTES: &str = r#"More examples:
  Pace xargs:
    leaky 100/min urls.txt | xargs -d '\n' -n1 -P8 curl -gfsSL
  Look up a cell of each CSV row, and put the row's id before the answer:
    leaky 28/s -j10 -k --csv --tag='{id}\t' export.csv \
      -- ./geocode {city} >> answers.txt
  Ask for a hundred ids at a time:
    leaky 5/s -n 100 ids.txt \
      -- curl -fsSL 'https://api.example/bulk?ids={:url}' >> out
  Keep to a limit on requests and one on tokens:
    leaky 500/min --quota 200k/min:.tokens -j32 --stdin prompts.jsonl \
      -- ./ask >> answers.jsonl
  Crawl, host by host:
    leaky 2/s --key-regex '//([^/]+)' --jobs-per-key 2 -j16 urls.txt \
      -- curl -gfsSL -o 'page-{#}.html' --url {}
  Share one limit between scripts:
    leaky wait 10/s --quota 5000/h --name github && gh api user

Signals:
  SIGINT, SIGTERM   leaky reports how many records are unsent, and ends by that
                    signal. Running jobs may finish; a second signal ends them.
                    --drain delays the effect of SIGTERM.
  SIGHUP, SIGQUIT   The same, but running jobs are ended at once. This applies
                    to any other signal that would end leaky, such as SIGALRM.
  SIGTSTP           Ctrl-Z suspends the running jobs too.
  SIGKILL           Running jobs continue, and --timeout no longer applies.
  SIGUSR1           leaky prints the summary of --stats, and continues.
  SIGPIPE           When the consumer of stdout exits, leaky ends quietly by
                    this signal, as cat does. If SIGPIPE is ignored, as under
                    systemd, leaky reports a write error.

Environment:
  HOME                   Named buckets are in $HOME/.local/state/leaky
  LEAKY_REDIS_PASSWORD   The password for a Redis URL that has none
  LEAKY_REDIS_CERT       A client certificate for rediss://, as a PEM file
  LEAKY_REDIS_KEY        The private key of that certificate
  TMPDIR                 Where large output is kept until its job ends
  LEAKY_TRY              Set for a job: the number of its try, from 1
  LEAKY_DROPPED          Set for a job: how many records of its key were
                         dropped since the previous job of that key"#;

/// The date in the man page's header. It is fixed, so that generating the page is reproducible.
const MAN_DATE: &str = "2027-01-04";

/// A method of [`Man`] that renders one section.
type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

/// Returns the whole man page.
pub fn page() -> String {
    // Clear `hide_short_help` on every option. Otherwise clap_mangen would omit the description of
    // any hidden option whose help is a single paragraph.
    let mut command = Cli::command().mut_args(|arg| arg.hide_short_help(false));
    command.build();
    let mut page = sections(&command, &[Man::render_title, Man::render_name_section]);
    page += &verbatim("SYNOPSIS", USAGE.lines().map(str::trim));
    page += &sections(&command, &[Man::render_description_section]);
    page += &notes(TERMS);
    page += &sections(&command, &[Man::render_options_section]);
    for subcommand in command.get_subcommands() {
        page += &subcommand_section(
            "SH",
            &format!("LEAKY {}", subcommand.get_name()).to_uppercase(),
            subcommand,
        );
        for verb in subcommand.get_subcommands() {
            page += &subcommand_section("SS", verb.get_name(), verb);
        }
    }
    page += &notes(NOTES);
    page += &notes(MAN_NOTES);
    tidy(&page)
}

/// Converts `text` to man page sections in roff. In `text`, blank lines separate the sections, and
/// each section is a heading that ends in a colon, followed by an indented body.
fn notes(text: &str) -> String {
    let mut roff = String::new();
    for note in text.split("\n\n") {
        let (heading, body) = note.split_once(":\n").expect("each note has a heading");
        roff += &verbatim(&heading.to_uppercase(), body.lines().map(|line| &line[2..]));
    }
    roff
}

/// Renders the description and options of the subcommand `command`. `level` is the roff request for
/// the `heading`: `SH` for a section, or `SS` for a subsection.
fn subcommand_section(level: &str, heading: &str, command: &Command) -> String {
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    let start = Roff::new().control(level, [heading]).text([roman(about + ".")]).to_roff();
    let arguments = command.get_arguments().filter(|arg| arg.get_id() != "help");
    let options = sections(
        &Command::new("leaky").disable_help_flag(true).args(arguments),
        &[Man::render_options_section],
    );
    start + &options.replace(".SH OPTIONS\n", "")
}

/// Renders the given `sections` of the man page of `command`.
fn sections(command: &Command, sections: &[Section]) -> String {
    let (man, mut text) = (
        Man::new(command.clone()).title("LEAKY").date(MAN_DATE).manual("User Commands"),
        Vec::new(),
    );
    for section in sections {
        section(&man, &mut text).expect("writing to memory does not fail");
    }
    String::from_utf8_lossy(&text).into()
}

/// Renders a man page section that keeps the line breaks and spacing of `lines`.
fn verbatim<'a>(heading: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let mut roff = Roff::new();
    roff.control("SH", [heading]).control("nf", []);
    for line in lines {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).render()
}

/// Returns `page` without the faults that `mandoc -Tlint` finds in the output of `clap_mangen`:
/// repeated preambles, blank lines, long lines, and `\\` in place of `\e` for a backslash.
fn tidy(page: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    let mut verbatim = false;
    for line in page.replace(r"\\", r"\e").lines().map(str::trim_end) {
        verbatim = line == ".nf" || (verbatim && line != ".fi");
        let previous = lines.last().map_or("", String::as_str);
        match line {
            _ if line.contains(".ds Aq") && lines.iter().any(|earlier| earlier == line) => {}
            "" | ".br" if matches!(previous, ".sp" | ".TP" | ".PP") => {}
            "" if previous == ".br" => {
                *lines.last_mut().expect("there is a previous line") = ".sp".into()
            }
            "" => lines.push(".sp".into()),
            _ if verbatim || line.starts_with('.') || previous == ".TP" => lines.push(line.into()),
            _ => wrap(line, &mut lines),
        }
    }
    lines.join("\n") + "\n"
}

/// Appends `text` to `lines`, wrapped at 78 columns. No line may start with `.` or `'`, because
/// roff would read it as a request.
fn wrap(text: &str, lines: &mut Vec<String>) {
    let mut words = text.split(' ');
    let mut line = words.next().unwrap_or_default().to_owned();
    for word in words {
        if line.len() + word.len() < 78 || word.starts_with(['.', '\'']) {
            line = line + " " + word;
        } else {
            lines.push(std::mem::replace(&mut line, word.into()));
        }
    }
    lines.push(line);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::help;

    /// Returns only the letters and digits of `text`, so that line breaks and roff's escapes for
    /// punctuation do not affect a comparison.
    fn letters(text: &str) -> String {
        let text = text.replace(r"\*(Aq", "").replace(r"\e", "").replace("\n.sp\n", "");
        text.chars().filter(char::is_ascii_alphanumeric).collect()
    }

    /// Checks that `help` and `page` describe each argument of `command` and of its subcommands.
    /// `page` is the man page from the heading of `command` on.
    fn check_descriptions(command: &Command, help: &str, page: &str) {
        // The command's own options end where the section of the next subcommand begins.
        let next = ["\n.SH \"LEAKY ", "\n.SS "].iter().filter_map(|start| page.find(start)).min();
        let own_section = letters(&page[..next.unwrap_or(page.len())]);
        for arg in command.get_arguments().filter(|arg| arg.get_id() != "help") {
            let name = format!("{} of {}", arg.get_id(), command.get_name());
            let summary = letters(&arg.get_help().map(ToString::to_string).unwrap_or_default());
            assert!(!summary.is_empty(), "{name} has no description");
            assert!(letters(help).contains(&summary), "--help does not describe {name}");
            let detail = arg.get_long_help().map_or(summary, |text| letters(&text.to_string()));
            assert!(own_section.contains(&detail), "the man page does not describe {name}");
        }
        for subcommand in command.get_subcommands() {
            let name = subcommand.get_name();
            assert!(subcommand.get_about().is_some(), "{name} has no description");
            let headings =
                [format!(".SH \"LEAKY {}\"", name.to_uppercase()), format!(".SS {name}")];
            let start = headings.iter().find_map(|heading| page.find(heading));
            let section = &page[start.unwrap_or_else(|| panic!("the man page lacks {name}"))..];
            let help = subcommand.clone().render_long_help().to_string();
            check_descriptions(subcommand, &help, section);
        }
    }

    #[test]
    fn every_option_is_described_in_the_help_and_the_man_page() {
        let mut command = Cli::command();
        command.build();
        check_descriptions(&command, &help::long(), &page());
    }
}
