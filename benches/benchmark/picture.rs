//! Draws when lines arrive and leave, for leaky and pv on the same bursty input.

use std::fmt::Write;
use std::path::Path;

use crate::drip::Departure;
use crate::run::observe;

/// Three clumps of eight-byte lines, with quiet time between them.
const PRODUCER: &str = "(seq -f %07g 8; sleep 2; seq -f %07g 20; sleep 3; seq -f %07g 12)";
const SECONDS: f64 = 6.5;
const LEFT: f64 = 130.0;
const WIDTH: f64 = 640.0;
/// The dots of lines that come within this many seconds of the first of them are stacked.
const TOGETHER: f64 = 0.02;

pub fn draw() {
    let rows = [
        ("arrivals", "cat", "#6e7781", 110.0),
        ("pv -l -L 10", "pv -ql -L 10", "#cf222e", 210.0),
        ("leaky 10/s", "leaky 10/s", "#0969da", 260.0),
    ];
    let mut svg = String::from(
        "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 790 300' font-family='sans-serif' font-size='14'>\n\
         <title>When lines arrive, and when they leave pv and leaky</title>\n\
         <rect width='790' height='300' fill='white'/>\n",
    );
    for second in 0..=SECONDS as u32 {
        let x = x(second.into());
        writeln!(svg, "<path d='M{x:.1} 10V272' stroke='#eaeef2'/>").unwrap();
        writeln!(
            svg,
            "<text x='{x:.1}' y='290' text-anchor='middle' fill='#57606a'>{second} s</text>"
        )
        .unwrap();
    }
    for (label, tool, colour, y) in rows {
        let seen = observe(&format!("{PRODUCER} | {tool}"), 8, |_| {});
        writeln!(svg, "<g fill='{colour}'><text x='12' y='{}'>{label}</text>", y + 4.0).unwrap();
        dots(&mut svg, &seen.arrivals, y);
        svg += "</g>\n";
    }
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("pacing.svg");
    std::fs::write(&path, svg + "</svg>\n").unwrap();
    println!("\n{}", path.display());
}

fn x(time: f64) -> f64 {
    LEFT + time / SECONDS * WIDTH
}

fn dots(svg: &mut String, departures: &[Departure], baseline: f64) {
    let (mut stack_time, mut height) = (f64::MIN, 0.0);
    for &(time, lines) in departures {
        if time - stack_time > TOGETHER {
            (stack_time, height) = (time, 0.0);
        }
        for _ in 0..lines {
            writeln!(svg, "<circle cx='{:.1}' cy='{}' r='2.3'/>", x(time), baseline - height)
                .unwrap();
            height += 5.0;
        }
    }
}
