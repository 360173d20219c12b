//! `--adapt` beside GNU parallel's `--delay auto`, with curl against nginx's `limit_req`.
//! The same runs are drawn in a picture under target/, of which docs/adapt.svg is a copy.

use std::fmt::Write;
use std::path::Path;
use std::time::Duration;

use tempfile::TempDir;

use crate::run::{heading, output, row};
use crate::servers::{Access, Proxy, Server};

/// The limit of nginx, in requests per second. Both tools start at five times that rate.
const LIMIT: u32 = 20;
const BURST: u32 = 5;
const RECORDS: usize = 1_000;
const TOOLS: [(&str, &str); 2] = [
    ("leaky --adapt", "leaky 100/s -j16 -q --adapt --"),
    ("parallel --delay auto", "parallel -j16 --delay 0.01auto --retries 100"),
];

const LEFT: f64 = 50.0;
const WIDTH: f64 = 720.0;
const PANEL_HEIGHT: f64 = 170.0;
const BAR_HEIGHT: f64 = 125.0;
const ACCEPTED: &str = "#0969da";
const REFUSED: &str = "#cf222e";

struct Run {
    tool: &'static str,
    /// The accepted requests. All times are in seconds since the run's first request.
    accepted: Vec<Access>,
    refused: Vec<Access>,
}

pub fn against_nginx() {
    heading(&["Tool", "Done once", "Seconds", "Goodput %", "Refusals", "Refused %"]);
    let runs = TOOLS.map(|(tool, command)| Run::of(tool, command, 1));
    for run in &runs {
        row(run.tool, run.cells());
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("adapt.svg");
    std::fs::write(&path, picture(&runs)).unwrap();
    println!("\n{}", path.display());
}

/// Measures three runs that share a name, each with a third of the records.
pub fn under_one_name() {
    heading(&["Store", "Done once", "Seconds", "Goodput %", "Refusals", "Refused %"]);
    let (home, redis) = (TempDir::new().unwrap(), Server::redis(&[]));
    let far = Proxy::to(redis.port, Duration::from_millis(30));
    for (store, name) in [
        ("file", format!("{}/bucket", home.path().display())),
        ("Redis at 30 ms", format!("redis://127.0.0.1:{}#adapt", far.port)),
    ] {
        let run = Run::of(store, &format!("leaky 100/s -j16 -q --adapt --name '{name}' --"), 3);
        row(store, run.cells());
    }
}

impl Run {
    fn of(tool: &'static str, command: &str, processes: usize) -> Self {
        let nginx = Server::nginx(&format!("{LIMIT}r/s"), &format!("burst={BURST} nodelay"));
        let url = format!("http://127.0.0.1:{}/limited?{{}}", nginx.port);
        output(&format!(
            "for first in $(seq {processes}); do seq $first {processes} {RECORDS} | \
             {command} curl -fsS -o /dev/null '{url}' 2>/dev/null & done; wait"
        ));
        let mut log = nginx.access_log();
        let first = log[0].time;
        log.iter_mut().for_each(|access| access.time -= first);
        let (accepted, refused) = log.into_iter().partition(|access| access.status == 200);
        Self { tool, accepted, refused }
    }

    fn cells(&self) -> [String; 5] {
        let times_done =
            |id: usize| self.accepted.iter().filter(|it| it.query == id.to_string()).count();
        let allowed = self.seconds() * f64::from(LIMIT) + f64::from(BURST + 1);
        let (accepted, refused) = (self.accepted.len() as f64, self.refused.len() as f64);
        [
            format!("{} of {RECORDS}", (1..=RECORDS).filter(|&id| times_done(id) == 1).count()),
            format!("{:.1}", self.seconds()),
            format!("{:.1}", 100.0 * accepted / allowed),
            refused.to_string(),
            format!("{:.1}", 100.0 * refused / (accepted + refused)),
        ]
    }

    fn seconds(&self) -> f64 {
        self.accepted[self.accepted.len() - 1].time
    }

    /// Returns the numbers of accepted and refused requests in each second.
    fn each_second(&self) -> impl Iterator<Item = [f64; 2]> {
        (0..=self.seconds() as u32).map(|second| {
            let count = |log: &[Access]| log.iter().filter(|it| it.time as u32 == second).count();
            [count(&self.accepted) as f64, count(&self.refused) as f64]
        })
    }
}

/// Draws an SVG picture with a panel for each run and a bar for each second.
fn picture(runs: &[Run]) -> String {
    let seconds = runs.iter().map(Run::seconds).fold(0.0, f64::max).ceil();
    let bars = runs.iter().flat_map(Run::each_second);
    let tallest = bars.map(|[accepted, refused]| accepted + refused).fold(0.0, f64::max);
    let (step, scale) = (WIDTH / seconds, BAR_HEIGHT / tallest);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 790 400' font-family='sans-serif' font-size='14'>\n\
         <title>Requests a second that nginx accepts and refuses, from leaky and GNU parallel</title>\n\
         <rect width='790' height='400' fill='white'/>\n\
         <text x='{LEFT}' y='22' fill='#57606a'>Requests in each second. The limit is {LIMIT}/s, and neither tool is told.</text>\n\
         <text x='630' y='22' fill='{ACCEPTED}'>accepted</text><text x='712' y='22' fill='{REFUSED}'>refused</text>\n"
    );
    let mut baseline = 30.0;
    for run in runs {
        baseline += PANEL_HEIGHT;
        let (top, refusals) = (baseline - BAR_HEIGHT - 12.0, run.refused.len());
        let title =
            format!("{}: {RECORDS} done in {:.0} s, {refusals} refused", run.tool, run.seconds());
        writeln!(svg, "<text x='{LEFT}' y='{top}' font-weight='bold'>{title}</text>").unwrap();
        for (second, counts) in (0..).zip(run.each_second()) {
            let (x, width, mut y) = (LEFT + f64::from(second) * step, step - 2.0, baseline);
            for (height, colour) in
                counts.map(|count| count * scale).into_iter().zip([ACCEPTED, REFUSED])
            {
                y -= height;
                writeln!(svg, "<rect x='{x:.1}' y='{y:.1}' width='{width:.1}' height='{height:.1}' fill='{colour}'/>").unwrap();
            }
        }
        let y = baseline - f64::from(LIMIT) * scale;
        writeln!(svg, "<path d='M{LEFT} {y:.1}h{WIDTH}' stroke='#24292f' stroke-dasharray='4 3'/>")
            .unwrap();
        writeln!(svg, "<text x='12' y='{:.1}' fill='#57606a'>{LIMIT}/s</text>", y + 5.0).unwrap();
    }
    for second in (0..seconds as u32).step_by(10) {
        let x = LEFT + f64::from(second) * step;
        writeln!(
            svg,
            "<text x='{x:.1}' y='390' text-anchor='middle' fill='#57606a'>{second} s</text>"
        )
        .unwrap();
    }
    svg + "</svg>\n"
}
