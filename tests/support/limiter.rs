//! An HTTP server with a rate limit, which listens on loopback until it is dropped.
//!
//! A request for `/ID` costs 1, and one for `/ID?cost=N` costs N. A request for `/status/N/...` is
//! answered with status N. All times are in seconds since the server started.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

#[derive(Clone, Copy, Debug)]
pub enum Algorithm {
    FixedWindow,
    SlidingWindow,
    TokenBucket,
}

pub const ALGORITHMS: [Algorithm; 3] =
    [Algorithm::FixedWindow, Algorithm::SlidingWindow, Algorithm::TokenBucket];

/// How the server refuses requests, and what its headers say about the limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Style {
    /// Refuses with 429 and a Retry-After of one second.
    RetryAfter,
    /// Refuses with 429 and no header.
    Bare,
    /// Refuses with 403, and reports what remains and the Unix time of the reset, as GitHub does.
    GitHub,
    /// Refuses with 429, and reports what remains and the whole seconds until the reset.
    Ietf,
    /// Treats costs as tokens, also limits the number of requests per window, and reports both
    /// limits as OpenAI does.
    Llm { requests: f64 },
}

#[derive(Clone, Debug)]
pub struct Config {
    pub algorithm: Algorithm,
    /// The total cost that the server accepts in one window.
    pub amount: f64,
    pub window: f64,
    pub style: Style,
    /// The cost that other clients have already used when the server starts.
    pub used_by_others: f64,
    /// The time between counting a request and answering it.
    pub latency: f64,
    /// The share of requests that get a random error, and that error's status.
    pub random_errors: (f64, u16),
    /// A period in which the server accepts only a quarter of `amount`.
    pub lowered_during: Range<f64>,
}

impl Config {
    pub fn new(algorithm: Algorithm, amount: u32, window: f64, style: Style) -> Self {
        Self {
            algorithm,
            amount: amount.into(),
            window,
            style,
            used_by_others: 0.0,
            latency: 0.0,
            random_errors: (0.0, 503),
            lowered_during: 0.0..0.0,
        }
    }
}

/// A request that the server has answered.
#[derive(Clone, Debug)]
pub struct Hit {
    pub time: f64,
    pub path: String,
    pub cost: f64,
    pub status: u16,
}

pub struct Limiter {
    address: SocketAddr,
    state: Arc<Mutex<State>>,
}

struct State {
    config: Config,
    hits: Vec<Hit>,
    random: fastrand::Rng,
}

/// The state of one limit at some moment.
struct Level {
    remaining: f64,
    /// The seconds until the limit's whole amount is available again.
    reset: f64,
}

impl Limiter {
    /// Accepts `amount` in `window` seconds, and answers the rest with 429 and a Retry-After.
    pub fn start(algorithm: Algorithm, amount: u32, window: f64) -> Self {
        Self::with(Config::new(algorithm, amount, window, Style::RetryAfter))
    }

    pub fn with(config: Config) -> Self {
        Self::on_host(Ipv4Addr::LOCALHOST, config)
    }

    /// Starts a server on `host`, which is a loopback address.
    pub fn on_host(host: Ipv4Addr, config: Config) -> Self {
        let listener = TcpListener::bind((host, 0)).unwrap();
        let address = listener.local_addr().unwrap();
        let state = State { config, hits: Vec::new(), random: fastrand::Rng::with_seed(1) };
        let state = Arc::new(Mutex::new(state));
        let shared = Arc::downgrade(&state);
        thread::spawn(move || serve(&listener, &shared));
        Self { address, state }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Returns the requests that were answered with `status`, in order.
    pub fn answered(&self, status: u16) -> Vec<Hit> {
        self.state.lock().unwrap().hits.iter().filter(|hit| hit.status == status).cloned().collect()
    }
}

impl Drop for Limiter {
    fn drop(&mut self) {
        // An empty request ends the server's thread.
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(listener: &TcpListener, state: &Weak<Mutex<State>>) -> io::Result<()> {
    let started = Instant::now();
    loop {
        let (mut connection, _) = listener.accept()?;
        let lines = BufReader::new(&connection).lines().map_while(Result::ok);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1));
        let (Some(target), Some(state)) = (target, state.upgrade()) else { return Ok(()) };
        let (mut state, now) = (state.lock().unwrap(), started.elapsed().as_secs_f64());
        let status = state.answer(target, now);
        let headers = state.headers(status, now) + "Content-Length: 0\r\nConnection: close\r\n";
        // There is no reason phrase, as in HTTP/2, so that a client has only the number to report.
        let reply = format!("HTTP/1.1 {status} \r\n{headers}\r\n");
        let latency = Duration::from_secs_f64(state.config.latency);
        thread::spawn(move || {
            thread::sleep(latency);
            connection.write_all(reply.as_bytes())
        });
    }
}

impl State {
    /// Records a request for `target`, and returns the status to answer it with.
    fn answer(&mut self, target: &str, time: f64) -> u16 {
        let (path, cost) = target.split_once("?cost=").unwrap_or((target, "1"));
        let cost: f64 = cost.parse().unwrap();
        let fits = self.cost_level(time).remaining >= cost
            && self.request_level(time).is_none_or(|level| level.remaining >= 1.0);
        let (error_share, error_status) = self.config.random_errors;
        let status = match path.strip_prefix("/status/") {
            Some(rest) => rest[..3].parse().unwrap(),
            None if self.random.f64() < error_share => error_status,
            None if fits => 200,
            None if self.config.style == Style::GitHub => 403,
            None => 429,
        };
        self.hits.push(Hit { time, path: path[1..].into(), cost, status });
        status
    }

    /// Returns the header lines about the limit, for a reply with `status`.
    fn headers(&self, status: u16, now: f64) -> String {
        let Level { remaining, reset } = self.cost_level(now);
        let remaining = remaining.floor();
        match self.config.style {
            Style::Bare => String::new(),
            Style::RetryAfter => {
                // The second header is there to show that its name is not taken for a refusal.
                let wait = if status == 429 { "Retry-After: 1\r\n" } else { "" };
                format!("{wait}X-RateLimit-Remaining: 0\r\n")
            }
            Style::GitHub => {
                let reset = (UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + reset).ceil();
                format!("x-ratelimit-remaining: {remaining}\r\nx-ratelimit-reset: {reset}\r\n")
            }
            Style::Ietf => format!("RateLimit: \"default\";r={remaining};t={}\r\n", reset.ceil()),
            Style::Llm { .. } => {
                let levels =
                    [("tokens", Some(self.cost_level(now))), ("requests", self.request_level(now))];
                let lines = levels.map(|(unit, level)| {
                    let Level { remaining, reset } = level.unwrap();
                    let (remaining, reset) = (remaining.floor(), (reset * 1e3).ceil());
                    format!(
                        "x-ratelimit-remaining-{unit}: {remaining}\r\n\
                         x-ratelimit-reset-{unit}: {reset}ms\r\n"
                    )
                });
                lines.concat()
            }
        }
    }

    fn cost_level(&self, now: f64) -> Level {
        self.level(self.config.amount, |hit| hit.cost, now)
    }

    /// Returns the level of the separate limit on requests, if the server has one.
    fn request_level(&self, now: f64) -> Option<Level> {
        let Style::Llm { requests } = self.config.style else { return None };
        Some(self.level(requests, |_| 1.0, now))
    }

    /// Returns the level at `now` of a limit of `amount`, of which each hit uses `cost_of(hit)`.
    fn level(&self, amount: f64, cost_of: fn(&Hit) -> f64, now: f64) -> Level {
        let Config { algorithm, window, used_by_others, ref lowered_during, .. } = self.config;
        let amount_at = |time| if lowered_during.contains(&time) { amount / 4.0 } else { amount };
        let own = self.hits.iter().filter(|hit| hit.status == 200);
        let uses = [(0.0, used_by_others)].into_iter().chain(own.map(|it| (it.time, cost_of(it))));
        let (start, reset) = match algorithm {
            Algorithm::FixedWindow => (now - now % window, window - now % window),
            Algorithm::SlidingWindow => (now - window, window),
            Algorithm::TokenBucket => {
                let refill = |full_at: f64, (time, cost)| {
                    full_at.max(time) + cost * window / amount_at(time)
                };
                let reset = (uses.fold(0.0, refill) - now).max(0.0);
                return Level { remaining: amount_at(now) * (1.0 - reset / window), reset };
            }
        };
        let used: f64 = uses.filter(|&(time, _)| time >= start).map(|(_, cost)| cost).sum();
        Level { remaining: amount_at(now) - used, reset }
    }
}
