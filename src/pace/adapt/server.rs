//! Simulated servers with rate limits, on virtual time. All times are in seconds.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use super::Reply;

#[derive(Clone, Copy, Debug)]
pub enum Limiter {
    /// A token bucket that holds this many seconds' worth of tokens, and at least one token.
    Bucket(f64),
    /// A fixed window of this many seconds.
    Fixed(f64),
    /// A sliding window of this many seconds.
    Sliding(f64),
}

#[derive(Clone, Copy, Debug)]
pub enum Trouble {
    None,
    /// The limit falls to a quarter for the middle third of the run.
    Quarter,
    /// Every request is refused for 30 s, starting about a quarter of the way into the run.
    Outage,
    /// This share of all requests is answered with 429, whatever the rate.
    Flaky(f64),
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub limiter: Limiter,
    /// The server's limit, in requests per second.
    pub limit: f64,
    /// The seconds that a try takes if the server accepts it.
    pub latency: f64,
    /// The seconds that a try takes if the server refuses it.
    pub refusal_latency: f64,
    pub trouble: Trouble,
    pub retry_after: bool,
    /// Whether requests over the limit are answered with 503, and not 429.
    pub limits_with_503: bool,
    /// The share of all requests that are answered with 503, whatever the rate. If `retry_after`
    /// is set, these answers ask for a wait of one second.
    pub random_503s: f64,
}

pub struct Server {
    scenario: Scenario,
    /// When the server's limit is lowered, in seconds into the run, and the factor by which the
    /// limit is multiplied during that time.
    lowered: (Range<f64>, f64),
    /// How many seconds into a fixed window the run starts. The simulation assumes that other
    /// clients have already used a proportional part of that window's requests.
    phase: f64,
    tokens: f64,
    last_request: f64,
    accepted: VecDeque<f64>,
    random: fastrand::Rng,
    /// The number of requests refused so far, apart from random 503s.
    pub refused: u64,
}

impl Server {
    pub fn new(scenario: Scenario, seconds: f64, mut random: fastrand::Rng) -> Self {
        let lowered = match scenario.trouble {
            Trouble::Quarter => (seconds / 3.0..seconds * 2.0 / 3.0, 0.25),
            Trouble::Outage => {
                let start = seconds * (0.2 + 0.1 * random.f64());
                (start..start + 30.0, 0.0)
            }
            Trouble::None | Trouble::Flaky(_) => (0.0..0.0, 1.0),
        };
        let (phase, tokens) = match scenario.limiter {
            Limiter::Fixed(window) => {
                let phase = window * random.f64();
                (phase, scenario.limit * (window - phase))
            }
            _ => (0.0, f64::INFINITY),
        };
        let accepted = VecDeque::new();
        Self { scenario, lowered, phase, tokens, last_request: 0.0, accepted, random, refused: 0 }
    }

    /// Returns the number of requests that the limit allows in a run of `seconds`.
    pub fn allowed(&self, seconds: f64) -> f64 {
        let (during, share) = &self.lowered;
        self.scenario.limit * (seconds - (during.end - during.start) * (1.0 - share))
    }

    /// Answers a request that arrives at `now`.
    pub fn reply(&mut self, now: f64) -> Reply {
        let Scenario { retry_after, limits_with_503, random_503s, .. } = self.scenario;
        if random_503s > 0.0 && self.random.f64() < random_503s {
            return Reply::Unavailable {
                retry_after: retry_after.then_some(Duration::from_secs(1)),
            };
        }
        let Err(wait) = self.admit(now) else { return Reply::Success };
        self.refused += 1;
        let retry_after = retry_after.then(|| Duration::from_secs(wait.ceil() as u64));
        if limits_with_503 {
            Reply::Unavailable { retry_after }
        } else {
            Reply::Refusal { retry_after }
        }
    }

    /// Counts a request against the limit, or returns how long it is until one would fit.
    fn admit(&mut self, now: f64) -> Result<(), f64> {
        let (during, share) = &self.lowered;
        let limit = self.scenario.limit * if during.contains(&now) { *share } else { 1.0 };
        if limit == 0.0 {
            return Err(during.end - now);
        } else if matches!(self.scenario.trouble, Trouble::Flaky(share) if self.random.f64() < share)
        {
            return Err(1.0);
        }
        let before = std::mem::replace(&mut self.last_request, now);
        let wait = match self.scenario.limiter {
            Limiter::Bucket(depth) => {
                self.tokens = (self.tokens + (now - before) * limit).min((depth * limit).max(1.0));
                (1.0 - self.tokens) / limit
            }
            Limiter::Fixed(window) => {
                let end_of = |time: f64| (((time + self.phase) / window).floor() + 1.0) * window;
                if end_of(now) > end_of(before) {
                    self.tokens = (limit * window).round();
                }
                end_of(now) - self.phase - now
            }
            Limiter::Sliding(window) => {
                while self.accepted.front().is_some_and(|time| time + window <= now) {
                    self.accepted.pop_front();
                }
                self.tokens = (limit * window).round() - self.accepted.len() as f64;
                self.accepted.front().map_or(0.0, |oldest| oldest + window - now)
            }
        };
        if self.tokens < 1.0 {
            return Err(wait);
        }
        self.tokens -= 1.0;
        self.accepted.push_back(now);
        Ok(())
    }
}
