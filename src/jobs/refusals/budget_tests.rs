use std::collections::BTreeMap;

use super::*;
use crate::pace::tests::{SECOND, ms};

const KEY: Key = Key(0);

fn response(name: &str, remaining: u64, reset: Duration) -> Response {
    let limit = ReportedLimit { name: name.into(), remaining, reset: Some(reset) };
    Response { status: 200, retry_after: None, limits: vec![limit] }
}

/// Returns budgets in which tries have started at these milliseconds.
fn started_at(starts: &[u64]) -> Budgets {
    let mut budgets = Budgets::default();
    for &start in starts {
        assert_eq!(budgets.start_try(KEY, ms(start)), None);
    }
    budgets
}

/// Ends a try at 100 ms, with `remaining` requests until a reset at 10,100 ms.
fn end(budgets: &mut Budgets, started: u64, remaining: u64) -> Option<Time> {
    budgets.end_try(KEY, ms(started), Some(&response("requests", remaining, SECOND * 10)), ms(100))
}

#[test]
fn running_tries_count_against_what_remains_for_their_own_key() {
    let mut budgets = started_at(&[0, 1]);
    assert_eq!(end(&mut budgets, 0, 2), None);
    assert_eq!(budgets.start_try(Key(1), ms(100)), None);
    assert_eq!(budgets.start_try(KEY, ms(100)), Some(ms(10_100)));
    assert_eq!(end(&mut budgets, 1, 50), Some(ms(100)), "a later reply lifts the deferral");
}

#[test]
fn tries_that_reach_the_server_out_of_order_are_all_counted() {
    for replies in [[(0, 0), (1, 1)], [(1, 1), (0, 0)], [(1, 0), (0, 1)]] {
        let mut budgets = started_at(&[0, 1]);
        for (started, remaining) in replies {
            end(&mut budgets, started, remaining);
        }
        assert_eq!(budgets.by_key[&KEY].deferred_until, Some(ms(10_100)), "{replies:?}");
    }
}

#[test]
fn a_try_without_a_report_uses_the_budget_unless_it_succeeds() {
    for (status, deferral) in [(502, Some(ms(10_100))), (200, None)] {
        let mut budgets = started_at(&[0, 1]);
        end(&mut budgets, 0, 1);
        let bare = Response { status, retry_after: None, limits: Vec::new() };
        budgets.end_try(KEY, ms(1), Some(&bare), ms(200));
        assert_eq!(budgets.by_key[&KEY].deferred_until, deferral);
    }
}

#[test]
fn a_try_is_assumed_to_use_as_many_tokens_as_those_before_it() {
    let mut budgets = started_at(&[0, 1, 2]);
    let mut end = |started, remaining| {
        budgets.end_try(KEY, ms(started), Some(&response("tokens", remaining, SECOND)), ms(100))
    };
    assert_eq!(end(0, 1_400), None);
    assert_eq!(end(1, 900), Some(ms(1_100)));
}

#[test]
fn keys_whose_limits_are_out_of_date_are_forgotten() {
    let mut budgets = Budgets::default();
    for number in 0..1_000 {
        let (key, now) = (Key(number), ms(number * 10_000));
        budgets.start_try(key, now);
        budgets.end_try(key, now, Some(&response("requests", 5, SECOND)), now);
    }
    assert!(budgets.by_key.len() < 20);
}

/// A server that allows `amount` requests in each `window` seconds, and reports whole seconds.
struct Server {
    is_bucket: bool,
    amount: f64,
    window: f64,
    remaining: f64,
    last_request: f64,
}

impl Server {
    fn answer(&mut self, now: f64) -> Response {
        let window_end = |time: f64| ((time / self.window).floor() + 1.0) * self.window;
        let rate = self.amount / self.window;
        if self.is_bucket {
            self.remaining = (self.remaining + (now - self.last_request) * rate).min(self.amount);
        } else if window_end(now) > window_end(self.last_request) {
            self.remaining = self.amount;
        }
        self.last_request = now;
        let status = if self.remaining >= 1.0 { 200 } else { 429 };
        self.remaining -= f64::from(status == 200);
        let full_in = (self.amount - self.remaining) / rate;
        let reset = if self.is_bucket { full_in } else { window_end(now) - now };
        let reset = Duration::from_secs_f64(reset.ceil());
        Response { status, ..response("requests", self.remaining as u64, reset) }
    }
}

/// Runs tries at up to 100 a second, 16 at once, for `seconds`. Returns the number accepted, and the
/// number refused among those that started after the first reply.
fn simulate(mut server: Server, latency: f64, seconds: u32, seed: u64) -> (u32, u32) {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut budgets = Budgets::default();
    // By the time of its next event: each try's start, and its response once the server has seen it.
    let mut running: BTreeMap<Time, (Time, Option<Response>)> = BTreeMap::new();
    let (mut now, mut next_turn, mut deferred_until) = (ms(0), ms(0), ms(0));
    let (mut first_reply, mut accepted, mut refused) = (Time::NEVER, 0, 0);
    while now < ms(0) + SECOND * seconds {
        let turn = next_turn.max(deferred_until).max(now);
        if running.len() < 16 && running.keys().all(|&event| turn < event) {
            now = turn;
            next_turn = now + SECOND / 100;
            deferred_until = budgets.start_try(KEY, now).unwrap_or(deferred_until);
            // Tries take up to 30 ms to reach the server, so they overtake one another.
            running.insert(now + SECOND.mul_f64(0.03 * random.f64()), (now, None));
            continue;
        }
        let (time, (started, response)) = running.pop_first().unwrap();
        now = time;
        if let Some(response) = response {
            first_reply = first_reply.min(now);
            deferred_until =
                budgets.end_try(KEY, started, Some(&response), now).unwrap_or(deferred_until);
        } else {
            let response = server.answer(now.since(ms(0)).as_secs_f64());
            accepted += u32::from(response.status == 200);
            refused += u32::from(response.status != 200 && started > first_reply);
            let reply_time = SECOND.mul_f64(latency * (0.8 + 0.4 * random.f64()));
            running.insert(now + reply_time, (started, Some(response)));
        }
    }
    (accepted, refused)
}

#[test]
fn nearly_all_of_a_limit_is_used_and_no_try_is_refused_after_the_first_reply() {
    for (is_bucket, latency) in [(false, 0.01), (false, 1.0), (true, 0.01), (true, 1.0)] {
        for (amount, window) in [(10.0, 5.0), (50.0, 10.0), (300.0, 60.0)] {
            for seed in 0..3 {
                let server =
                    Server { is_bucket, amount, window, remaining: 3.0, last_request: 0.0 };
                let (accepted, refused) = simulate(server, latency, 600, seed);
                let allowed = 3.0 + amount / window * (600.0 - window);
                let case = format!("bucket: {is_bucket}, {latency} s, {amount} in {window} s");
                assert_eq!(refused, 0, "{case}");
                assert!(f64::from(accepted) >= 0.95 * allowed, "{case}: {accepted} of {allowed}");
            }
        }
    }
}

#[test]
fn a_limit_whose_window_is_no_longer_than_a_reply_refuses_nothing_either() {
    for is_bucket in [false, true] {
        for (amount, window) in [(1.0, 0.25), (4.0, 1.0), (10.0, 1.0)] {
            let server = Server { is_bucket, amount, window, remaining: 1.0, last_request: 0.0 };
            let (accepted, refused) = simulate(server, 1.0, 300, 0);
            let case = format!("bucket: {is_bucket}, {amount} in {window} s");
            assert_eq!(refused, 0, "{case}");
            // Each round of `amount` tries takes a reply of 1 s and then a reset of 1 s.
            assert!(f64::from(accepted) >= 0.95 * amount * 150.0, "{case}: {accepted}");
        }
    }
}
