//! Against the real thing that people pace their requests for.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use crate::drip::stamped;
use crate::harness::*;
use crate::servers::Server;

/// These tests need the machine to keep time, so they do not run beside each other.
static ALONE: Mutex<()> = Mutex::new(());

/// How many of 90 requests are refused, when all eight slots stall until one moment midway.
fn refusals(pipeline: &str) -> usize {
    let _alone = ALONE.lock();
    let (nginx, sandbox) = (Server::nginx("20r/s", "burst=2 nodelay"), Sandbox::new());
    let job = format!(
        "curl -s -o /dev/null -w '%{{http_code}}\\n' http://127.0.0.1:{}/limited
         if [ $1 -ge 30 ] && [ $1 -lt 38 ]; then touch stalled$1; read _ < gate; fi; true",
        nginx.port
    );
    sandbox.write("job", job).write("list", seq(0..90)).script("mkfifo gate").success();
    let mut run = sandbox.start_script(&format!("leaky 18/s list {pipeline} sh job"));
    eventually(|| (30..38).all(|job| sandbox.path(&format!("stalled{job}")).exists()));
    pause(2000);
    sandbox.write("gate", "");
    let statuses = run.finish().stdout;
    assert_eq!(statuses.matches("200").count() + statuses.matches("429").count(), 90, "{statuses}");
    statuses.matches("429").count()
}

#[test]
#[ignore = "needs nginx and curl"]
fn no_request_is_refused_through_xargs() {
    assert_eq!(refusals("| xargs -n1 -P8"), 0);
}

#[test]
#[ignore = "needs nginx and curl"]
fn no_request_is_refused_when_leaky_starts_the_jobs() {
    assert_eq!(refusals("-j8 --"), 0);
}

#[test]
#[ignore = "needs nginx and curl"]
fn some_are_refused_without_holding() {
    assert!(refusals("--write-ahead | xargs -n1 -P8") > 0);
}

/// Milliseconds and arrivals. Each wave comes well away from a moment when a record leaves.
const WAVES: [(u64, u32); 3] = [(0, 10), (1250, 4), (6000, 8)];

fn in_waves(mut arrive: impl FnMut(u32, Instant)) {
    let started = Instant::now();
    for (at, count) in WAVES {
        thread::sleep(Duration::from_millis(at).saturating_sub(started.elapsed()));
        arrive(count, started);
    }
}

fn passed_by_nginx(limit: &str) -> Vec<f64> {
    let (nginx, mut requests) = (Server::nginx("2r/s", limit), Vec::new());
    in_waves(|count, started| {
        for _ in 0..count {
            let mut connection = TcpStream::connect(("127.0.0.1", nginx.port)).unwrap();
            connection.write_all(b"GET /limited HTTP/1.0\r\n\r\n").unwrap();
            requests.push(thread::spawn(move || {
                let mut status = [0; 12];
                connection.read_exact(&mut status).unwrap();
                status.ends_with(b"200").then(|| started.elapsed().as_secs_f64())
            }));
        }
    });
    let mut times: Vec<_> =
        requests.into_iter().filter_map(|request| request.join().unwrap()).collect();
    times.sort_by(f64::total_cmp);
    times
}

fn passed_by_leaky(options: &str) -> Vec<f64> {
    let mut run = Sandbox::new().start(&format!("2r/s -t --write-ahead {options}"));
    pause(200);
    in_waves(|count, _| _ = run.feed(seq(0..count)));
    stamped(&run.end_input().finish().stdout).into_iter().map(|(time, _)| time).collect()
}

#[test]
#[ignore = "needs nginx"]
fn the_same_requests_pass_at_the_same_times_in_each_mode() {
    let _alone = ALONE.lock();
    let modes = [
        ("", "-d -c 0"),
        ("burst=5", "-d -c 5"),
        ("burst=5 nodelay", "-d -c 0 -b 6"),
        ("burst=5 delay=2", "-d -c 3 -b 3"),
    ];
    thread::scope(|scope| {
        for (limit, options) in modes {
            let nginx = scope.spawn(move || passed_by_nginx(limit));
            scope.spawn(move || {
                let (ours, theirs) = (passed_by_leaky(options), nginx.join().unwrap());
                let agree = ours.len() == theirs.len()
                    && ours.iter().zip(&theirs).all(|(a, b)| (a - b).abs() < 0.2);
                assert!(agree, "{limit}: nginx {theirs:.2?}, leaky {ours:.2?}");
            });
        }
    });
}
