//! `--adapt` beside GNU parallel's `--delay auto`, with curl against servers that report their
//! limit, return random errors, or change their limit. Each run has its own server and endless
//! input, and is stopped after a fixed time.

use std::thread;

use crate::limiter::{Algorithm, Config, Limiter, Style};
use crate::run::{heading, output, row};
use crate::servers::Server;

/// The number of scenarios that run side by side, each with both tools. Two cores carry that many.
const SCENARIOS_AT_ONCE: usize = 3;
/// The statuses with which the scenarios' rate limits refuse a request.
const REFUSALS: [u16; 2] = [403, 429];

struct Scenario {
    name: String,
    /// The requests per second that both tools start at.
    ceiling: u32,
    /// The mean requests per second that the server allows, or `ceiling` if it has no limit.
    allowed: f64,
    /// The test server's settings. `None` stands for nginx's `limit_req`, answering 503.
    server: Option<Config>,
}

/// The arrival times of one run's requests, in seconds.
struct Requests {
    accepted: Vec<f64>,
    /// The requests that the limit refused. Random errors are not included.
    refused: Vec<f64>,
}

pub fn for_a_minute() {
    let mut scenarios = Vec::new();
    for (kind, algorithm, style) in [
        ("fixed window", Algorithm::FixedWindow, Style::GitHub),
        ("token bucket", Algorithm::TokenBucket, Style::Ietf),
    ] {
        for (reply_time, latency) in [("10 ms", 0.01), ("1 s", 1.0)] {
            let name = format!("reports 50 in 10 s, {kind}, replies in {reply_time}");
            let server = Some(Config { latency, ..Config::new(algorithm, 50, 10.0, style) });
            scenarios.push(Scenario { name, ceiling: 25, allowed: 5.0, server });
        }
    }
    let bucket = |amount| Config::new(Algorithm::TokenBucket, amount, 1.0, Style::Bare);
    scenarios.extend([
        without_limit(3),
        without_limit(8),
        Scenario { name: "nginx, 10/s, 503s".into(), ceiling: 50, allowed: 10.0, server: None },
        Scenario {
            name: "10/s with 429s, 3% random 503s".into(),
            ceiling: 50,
            allowed: 10.0,
            server: Some(Config { random_errors: (0.03, 503), ..bucket(10) }),
        },
        Scenario {
            name: "16/s with 429s, 4/s for the middle 20 s".into(),
            ceiling: 50,
            allowed: 12.0,
            server: Some(Config { lowered_during: 20.0..40.0, ..bucket(16) }),
        },
    ]);
    compare(&scenarios, 60);
}

pub fn for_ten_minutes() {
    compare(&[without_limit(3)], 600);
}

fn without_limit(percent: u8) -> Scenario {
    let endless = Config::new(Algorithm::FixedWindow, u32::MAX, 1.0, Style::Bare);
    Scenario {
        name: format!("no limit, 10/s asked, {percent}% random 503s"),
        ceiling: 10,
        allowed: 10.0,
        server: Some(Config { random_errors: (f64::from(percent) / 100.0, 503), ..endless }),
    }
}

/// Runs both tools for `seconds` in each scenario, and prints a table.
fn compare(scenarios: &[Scenario], seconds: u32) {
    heading(&["Server", "Tool", "Goodput %", "Refused %", "Refused after the first reply"]);
    for group in scenarios.chunks(SCENARIOS_AT_ONCE) {
        thread::scope(|scope| {
            let mut runs = Vec::new();
            for scenario in group {
                let (rate, delay) = (scenario.ceiling, 1.0 / f64::from(scenario.ceiling));
                for (tool, command) in [
                    ("leaky", format!("leaky {rate}/s -j16 -q --adapt -- curl -D {{:headers}}")),
                    ("parallel", format!("parallel -j16 --delay {delay}auto --retries 100 curl")),
                ] {
                    runs.push((
                        scenario,
                        tool,
                        scope.spawn(move || scenario.run(&command, seconds)),
                    ));
                }
            }
            for (scenario, tool, run) in runs {
                let cells = scenario.cells(&run.join().unwrap(), seconds.into());
                row(&scenario.name, [tool.into()].into_iter().chain(cells));
            }
        });
    }
}

impl Scenario {
    /// Returns the table's figures for the `requests` of a run of `seconds`.
    fn cells(&self, requests: &Requests, seconds: f64) -> [String; 3] {
        let count = |times: &[f64], from: f64| {
            times.iter().filter(|time| (from..seconds).contains(time)).count() as f64
        };
        let (accepted, refused) = (count(&requests.accepted, 0.0), count(&requests.refused, 0.0));
        let latency = self.server.as_ref().map_or(0.0, |config| config.latency);
        let first_reply = requests.accepted[0] + latency;
        [
            format!("{:.0}", 100.0 * accepted / (self.allowed * seconds)),
            format!("{:.1}", 100.0 * refused / (accepted + refused)),
            count(&requests.refused, first_reply).to_string(),
        ]
    }

    /// Starts this scenario's server, and runs `command`, which ends with a curl that lacks its URL.
    fn run(&self, command: &str, seconds: u32) -> Requests {
        let fetch = |url: String| {
            let curl = format!("{command} -fsS -o /dev/null '{url}{{}}'");
            output(&format!("seq 1000000 | timeout {seconds} {curl} 2>/dev/null; true"));
        };
        if let Some(config) = &self.server {
            let server = Limiter::with(config.clone());
            fetch(server.url() + "/");
            let times = |status| server.answered(status).into_iter().map(|hit| hit.time);
            let refused = REFUSALS.into_iter().flat_map(times).collect();
            return Requests { accepted: times(200).collect(), refused };
        }
        let rate = format!("{}r/s", self.allowed);
        let nginx = Server::nginx(&rate, "burst=5 nodelay; limit_req_status 503");
        fetch(format!("http://127.0.0.1:{}/limited?", nginx.port));
        let log = nginx.access_log();
        let times = |status| {
            let answered = log.iter().filter(|access| access.status == status);
            answered.map(|access| access.time - log[0].time).collect()
        };
        Requests { accepted: times(200), refused: times(503) }
    }
}
