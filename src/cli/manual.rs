//! The notes that end the help, and the documents that are made from the clap definition.

use clap::{Command, CommandFactory, ValueEnum};
use clap_complete::Shell;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, roman};

use super::args::Cli;

/// Part of the man page's header. A fixed one keeps the page the same from build to build.
const MAN_DATE: &str = "2027-01-02";

pub const USAGE: &str = "\
leaky [OPTIONS] RATE [FILE]...
       leaky [OPTIONS] RATE [FILE]... -- COMMAND [ARG]...
       leaky wait RATE --name NAME [--timeout DURATION]
       leaky ctl NAME status|pause|resume|reset|rate RATE";

pub const SHORT_NOTES: &str = "Try `seq 5 | leaky 2/s -t`. For more examples, see --help.";

pub const LONG_NOTES: &str = r"Rates:
  Records   10/s  0.5/s  100/min  5000/hour  1/3s  5/15s  1e6/s
  Bytes     960B/s  64kB/s (1000)  1.5MiB/s (1024)  10Mbit/s  10Mbps
  With no period, a rate is per second. 1M and 1Mb are refused, as
  each has two readings.

Examples:
  See the even spacing:
    seq 5 | leaky 2/s -t
  Pace xargs:
    leaky 100/min urls.txt | xargs -n1 -P8 curl -O
  Keep a flooding log readable and live:
    tail -F app.log | leaky 20/s --overflow drop-oldest
  Cap bandwidth:
    tar c data | leaky 5MiB/s | ssh backup 'tar x'
  Run jobs against a quota, and resume where they stopped:
    leaky 18/s -j8 --done ok.txt ids.txt -- curl -fsS 'https://api.example/{}'
  Crawl, host by host:
    leaky 2/s --key-regex '//([^/]+)' --total 50/s -j16 urls.txt -- curl -O
  Share one quota between scripts, and change it while they run:
    leaky wait 10/s --name github && gh api user
    leaky ctl github rate 2/s

Exit status:
  0     All input was dealt with, also if some was dropped as asked
  1     A read, a write or a named bucket failed
  2     Bad usage
  3     Overflow with --overflow fail, or no turn within --timeout
  123   A job failed
  126   COMMAND cannot be run
  127   COMMAND was not found

Signals:
  SIGINT, SIGTERM   Stop, say how many records are unsent, and end by that
                    signal. Running jobs may finish; a second signal ends them.
  SIGHUP, SIGQUIT   The same, but running jobs are ended at once.
  SIGUSR1           Print the summary of --stats, and go on.
  SIGPIPE           When the reader of stdout has gone, leaky ends quietly by
                    this signal, as cat does.

Environment:
  HOME                   Named buckets are in $HOME/.local/state/leaky
  LEAKY_REDIS_PASSWORD   The password for a Redis URL that has none
  TMPDIR                 Where large output of jobs waits for them to end";

#[derive(Clone, Copy, ValueEnum)]
pub enum Document {
    Man,
    Bash,
    Zsh,
    Fish,
}

impl Document {
    pub fn render(self) -> String {
        let shell = match self {
            Self::Man => return man_page(),
            Self::Bash => Shell::Bash,
            Self::Zsh => Shell::Zsh,
            Self::Fish => Shell::Fish,
        };
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut Cli::command(), "leaky", &mut script);
        String::from_utf8_lossy(&script).into()
    }
}

type Section = fn(&Man, &mut dyn std::io::Write) -> std::io::Result<()>;

fn man_page() -> String {
    let mut command = Cli::command();
    command.build();
    let mut page = sections(&command, &[Man::render_title, Man::render_name_section]);
    page += &verbatim("SYNOPSIS", USAGE.lines().map(str::trim));
    page += &sections(&command, &[Man::render_description_section, Man::render_options_section]);
    for subcommand in command.get_subcommands() {
        let mut roff = Roff::new();
        roff.control("SH", [&*format!("LEAKY {}", subcommand.get_name().to_uppercase())]);
        roff.text([roman(format!("{}.", about(subcommand)))]);
        page += &roff.to_roff();
        page += &sections(subcommand, &[Man::render_options_section]).replace(".SH OPTIONS\n", "");
        for action in subcommand.get_subcommands() {
            let words = action.clone().render_usage().to_string();
            let words = words.split_once("<NAME> ").map_or(&*words, |(_, words)| words);
            page += &Roff::new()
                .control("TP", [])
                .text([roman(words)])
                .text([roman(about(action))])
                .to_roff();
        }
    }
    for note in LONG_NOTES.split("\n\n") {
        let (heading, body) = note.split_once(":\n").expect("each note has a heading");
        page += &verbatim(&heading.to_uppercase(), body.lines().map(|line| &line[2..]));
    }
    tidy(&page)
}

fn about(command: &Command) -> String {
    command.get_about().map(ToString::to_string).unwrap_or_default()
}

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

fn verbatim<'a>(heading: &str, lines: impl Iterator<Item = &'a str>) -> String {
    let mut roff = Roff::new();
    roff.control("SH", [heading]).control("nf", []);
    for line in lines {
        roff.text([roman(line)]);
    }
    roff.control("fi", []).render()
}

/// Removes what `mandoc -Tlint` objects to: repeated preambles, blank lines and long lines.
fn tidy(page: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    let mut verbatim = false;
    for line in page.lines().map(str::trim_end) {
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
