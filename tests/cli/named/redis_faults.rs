//! Faults and features that are specific to a bucket in Redis.

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, kill_process};

use super::*;
use crate::servers::free_port;

fn signal(bucket: &Bucket, signal: Signal) {
    kill_process(Pid::from_child(&bucket.server().process), signal).unwrap();
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_freezes_or_restarts_empty_only_delays() {
    let mut bucket = Bucket::in_redis();
    let mut runs = [(); 2].map(|()| bucket.start("20/s -t=unix --write-ahead", &seq(0..30)));
    let mut outputs = runs.each_mut().map(Running::line).to_vec();
    signal(&bucket, Signal::STOP);
    runs[0].await_message("did not answer");
    signal(&bucket, Signal::CONT);
    runs[0].await_message("is back");
    bucket.redis.as_mut().unwrap().stop();
    runs[0].await_message("refused");
    bucket.redis.as_mut().unwrap().start_again();
    outputs.extend(runs.iter_mut().map(|run| run.finish().stdout));
    assert_eq!(assert_paced(&outputs, 20.0).len(), 60);
}

#[test]
#[ignore = "needs redis-server"]
fn a_signal_is_heard_while_the_server_is_frozen() {
    let bucket = Bucket::in_redis();
    let mut run = bucket.start("1/h", "a\nb\n");
    run.line();
    signal(&bucket, Signal::STOP);
    pause(300);
    assert!(run.signal(Signal::TERM).finish().stderr.contains("1 line unsent"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_server_that_stays_away_ends_the_run_with_all_records_counted() {
    let mut bucket = Bucket::in_redis();
    let mut run = bucket.start("1/h -c 9 --dropped lost", &seq(0..5));
    run.line();
    let started = Instant::now();
    bucket.redis.as_mut().unwrap().stop();
    let ended = run.finish();
    assert!(started.elapsed() >= Duration::from_secs(30) && ended.status.code() == Some(1));
    assert_eq!((ended.stdout, bucket.sandbox.read("lost")), (String::new(), seq(1..5)));
}

#[test]
#[ignore = "needs redis-server"]
fn a_password_is_used_and_never_shown() {
    let (redis, sandbox) = (Server::redis(&["--requirepass", "right-secret"]), Sandbox::new());
    let wait = |variable: &str, credentials: &str| {
        let url = format!("redis://{credentials}127.0.0.1:{}/2#q", redis.port);
        sandbox.script(&format!("LEAKY_REDIS_PASSWORD={variable} leaky wait 1e3/s --name {url}"))
    };
    wait("right-secret", "").success();
    wait("", ":right-secret@").success();
    for (variable, credentials) in [("wrong-secret", ""), ("", ":wrong-secret@"), ("", "")] {
        wait(variable, credentials)
            .code(1)
            .stderr(contains("password").and(contains("secret").not()));
    }
}

const FOR_LOOPBACK: &str = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

/// Makes a self-signed `cert` and its `key`, which serve a client too.
fn certificate(extensions: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key -out cert -subj /CN=test";
    sandbox.script(&format!("{make} {extensions}")).success();
    sandbox
}

fn redis_with_certificate(sandbox: &Sandbox, options: &str) -> Server {
    let [key, cert] = ["key", "cert"].map(|name| sandbox.path(name).display().to_string());
    let files = ["--tls-key-file", &key, "--tls-cert-file", &cert, "--tls-ca-cert-file", &cert];
    Server::redis(&options.split(' ').chain(files).collect::<Vec<_>>())
}

/// A server that takes only TLS.
fn tls_server(extensions: &str, checks_clients: &str) -> (Sandbox, Server) {
    let sandbox = certificate(extensions);
    let options = format!("--port 0 --tls-port {{port}} --tls-auth-clients {checks_clients}");
    let server = redis_with_certificate(&sandbox, &options);
    (sandbox, server)
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn tls_works_and_checks_the_certificate() {
    let (sandbox, redis) = tls_server(FOR_LOOPBACK, "no");
    let wait = format!("leaky wait 1e3/s --timeout 1s --name rediss://127.0.0.1:{}#q", redis.port);
    sandbox.script(&format!("SSL_CERT_FILE=cert {wait}")).success();
    sandbox.script(&wait).code(1).stderr(contains("SSL_CERT_FILE").and(contains("retrying").not()));
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn the_wrong_scheme_for_a_port_is_pointed_out() {
    let ((sandbox, tls), plain) = (tls_server(FOR_LOOPBACK, "no"), Server::redis(&[]));
    for (scheme, port, hint) in [
        ("rediss", plain.port, "does that port speak TLS?"),
        ("redis", tls.port, "write rediss://"),
    ] {
        let status = format!("ctl {scheme}://127.0.0.1:{port}#q status");
        sandbox.run(&status, "").code(1).stderr(contains(hint));
    }
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_client_certificate_comes_from_the_environment() {
    let (sandbox, redis) = tls_server(FOR_LOOPBACK, "yes");
    let wait = |variables: &str| {
        let name = format!("rediss://127.0.0.1:{}#q", redis.port);
        sandbox.script(&format!("SSL_CERT_FILE=cert {variables} leaky wait 1e3/s --name {name}"))
    };
    wait("LEAKY_REDIS_CERT=cert LEAKY_REDIS_KEY=key").success();
    wait("").code(1).stderr(contains("LEAKY_REDIS_CERT").and(contains("gave up").not()));
    wait("LEAKY_REDIS_CERT=cert").code(2).stderr(contains("LEAKY_REDIS_KEY"));
    wait("LEAKY_REDIS_CERT=key LEAKY_REDIS_KEY=cert").code(2).stderr(contains("PEM"));

    let request = "openssl req -newkey rsa:2048 -nodes -keyout key2 -out request -subj /CN=client";
    let sign = "openssl x509 -req -in request -CA cert -CAkey key -set_serial 2 -out cert2";
    sandbox.script(&format!("{request} && {sign}")).success();
    wait("LEAKY_REDIS_CERT=cert LEAKY_REDIS_KEY=key2").code(2).stderr(contains("does not belong"));
    // Newer releases of OpenSSL write version 3 even without an extension.
    if stdout(&sandbox.script("openssl x509 -in cert2 -text")).contains("Version: 1") {
        wait("LEAKY_REDIS_CERT=cert2 LEAKY_REDIS_KEY=key2").code(2).stderr(contains("version 1"));
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_restart_from_before_a_pause_leaves_runs_paused() {
    let mut bucket = Bucket::in_redis();
    let mut run = bucket.start("20/s", &seq(0..999));
    run.line();
    bucket.server().cli("save");
    bucket.ctl("pause").success();
    run.await_message("is paused");
    let unread = run.unread();
    bucket.redis.as_mut().unwrap().stop();
    bucket.redis.as_mut().unwrap().start_again();
    eventually(|| bucket.server().cli("ping") == "PONG" && bucket.status()["paused"] == true);
    pause(300);
    assert_eq!(run.unread(), unread);
}

#[test]
#[ignore = "needs redis-server"]
fn what_retrying_cannot_mend_ends_the_run_at_once() {
    let (redis, sandbox) = (Server::redis(&[]), Sandbox::new());
    let run = |user: &str, place: &str| {
        let name = format!("redis://{user}127.0.0.1:{}/{place}", redis.port);
        sandbox.run(&format!("100/s --name {name}"), "a\n")
    };
    let fails = |run: assert_cmd::assert::Assert, cause: &str| {
        run.code(1).stdout("").stderr(contains(cause).and(contains("retrying").not()));
    };
    let allow = |rules: &str| redis.cli(&format!("acl setuser u reset on >secret {rules}"));
    // These are the permissions that docs/named-buckets.md lists.
    let needed = "~leaky:q +eval +get +set +time +select";
    allow(needed);
    run("u:secret@", "1#q").success().stdout("a\n").stderr("");
    for less in ["-eval", "-get", "-set", "-time", "-select", "resetkeys"] {
        allow(&format!("{needed} {less}"));
        fails(run("u:secret@", "1#q"), "allowed EVAL, GET, SET and TIME on the key 'leaky:q'");
    }
    fails(run("", "99#q"), "no database 99");
    redis.cli("lpush leaky:list x");
    fails(run("", "0#list"), "other than a bucket");
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_is_an_outage() {
    let redis = Server::redis(&["--maxclients", "1", "--requirepass", "secret"]);
    let other = loop {
        let mut stream = TcpStream::connect(("127.0.0.1", redis.port)).unwrap();
        let mut answer = [0; 3];
        let asked =
            stream.write_all(b"AUTH secret\r\n").and_then(|()| stream.read_exact(&mut answer));
        if asked.is_ok() && &answer == b"+OK" {
            break stream;
        }
    };
    let name = format!("redis://:secret@127.0.0.1:{}#q", redis.port);
    let mut run = Bucket { name, ..Bucket::in_file() }.start("100/s", "a\n");
    run.await_message("retrying");
    drop(other);
    let ended = run.finish();
    assert!(ended.stdout == "a\n" && !ended.stderr.contains("password"), "{}", ended.stderr);
}

#[test]
#[ignore = "needs redis-server"]
fn a_key_expires_a_week_after_it_last_owed_anything_unless_it_has_an_order() {
    let bucket = Bucket::in_redis();
    let days =
        || (bucket.server().cli("ttl leaky:quota").parse::<f64>().unwrap() / 86_400.0).floor();
    bucket.wait("1/30day").success();
    assert_eq!(days(), 37.0);
    bucket.ctl("pause").success();
    bucket.wait("1/s --timeout 0").code(3);
    assert_eq!(days(), -1.0);
    bucket.ctl("pause --for 100day").success();
    assert_eq!(days(), 107.0);
}

#[test]
#[ignore = "needs redis-server"]
fn the_journal_stays_short() {
    let bucket = Bucket::in_redis();
    let lines = || bucket.server().cli("get leaky:quota").lines().count();
    for _ in 0..30 {
        bucket.wait("1000/s").success();
    }
    eventually(|| lines() <= 4);
    bucket.run("1000/s", &seq(0..100)).success();
    eventually(|| lines() <= 4);
}

#[test]
#[ignore = "needs redis-server"]
fn a_quota_outlasts_a_restart_while_a_run_knows_of_it() {
    for other_has_more in [0, 5] {
        let mut bucket = Bucket::in_redis();
        let arguments = format!("1000/s --quota 20/min --write-ahead --name {}", bucket.name);
        let [mut idle, mut other] = [(); 2].map(|()| bucket.sandbox.start(&arguments));
        other.feed(seq(0..20 + other_has_more));
        assert_eq!((0..20).map(|_| other.line()).collect::<String>(), seq(0..20));
        bucket.redis.as_mut().unwrap().stop();
        bucket.redis.as_mut().unwrap().start_again();
        idle.feed(seq(0..20));
        bucket.wait("1000/s --quota 20/min --timeout 5s").code(3);
        idle.await_message("the quota 20/min is used up");
        assert_eq!(idle.unread() + other.unread(), 0);
    }
}

#[test]
#[ignore = "needs redis-server"]
fn a_full_server_does_not_evict_a_quota() {
    let bucket = Bucket::in_redis();
    for _ in 0..3 {
        bucket.wait("1000/s --quota 3/day").success();
    }
    bucket.wait("1000/s").success();
    let redis = bucket.server();
    redis.cli("config set maxmemory-policy volatile-lru");
    redis.cli("config set maxmemory 1");
    redis.cli("set filler x ex 99");
    redis.cli("config set maxmemory 0");
    bucket.wait("1000/s --quota 3/day --timeout 5s").code(3);
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_cluster_node_that_announces_its_address_is_checked_against_the_host_in_the_url() {
    let sandbox =
        certificate("-addext subjectAltName=DNS:localhost -addext basicConstraints=CA:FALSE");
    let [(entry, entry_port, _), (owner, owner_port, owner_bus)] = [(); 2].map(|()| {
        let (port, bus) = (free_port(), free_port());
        let options = format!(
            "--tls-port {port} --cluster-port {bus} --cluster-enabled yes --tls-cluster yes \
             --tls-auth-clients no --cluster-announce-ip 127.0.0.1"
        );
        (redis_with_certificate(&sandbox, &options), port, bus)
    });
    owner.cli("cluster addslotsrange 0 16383");
    entry.cli(&format!("cluster meet 127.0.0.1 {owner_port} {owner_bus}"));
    eventually(|| [&entry, &owner].iter().all(|it| it.cli("cluster info").contains("state:ok")));
    let wait = |host: &str| {
        let name = format!("rediss://{host}:{entry_port}#q");
        sandbox.script(&format!("SSL_CERT_FILE=cert leaky wait 1e3/s --name {name}"))
    };
    wait("localhost").success().stderr("");
    assert_eq!(owner.cli("dbsize"), "1");
    wait("127.0.0.1").code(1).stderr(contains("not valid for name"));
}

#[test]
#[ignore = "needs redis-server"]
fn the_manuals_user_works_and_hints_keep_its_name() {
    let (redis, sandbox) = (Server::redis(&["--requirepass", "other"]), Sandbox::new());
    let manual = include_str!("../../../docs/named-buckets.md");
    let rule = manual.lines().find(|line| line.starts_with("ACL SETUSER")).unwrap();
    assert_eq!(redis.cli(&format!("-a other {rule}")), "OK");
    let leaky = |arguments: &str| {
        let arguments = arguments.replace("HOST", &format!("127.0.0.1:{}", redis.port));
        sandbox.script(&format!("LEAKY_REDIS_PASSWORD=secret leaky {arguments}"))
    };
    leaky("wait 9/s --name redis://HOST#q").code(1).stderr(contains("redis://USER@HOST"));
    leaky("wait 9/s --name redis://leaky@HOST#q").success();
    leaky("ctl redis://leaky@HOST#q pause").success();
    let message = stderr(&leaky("wait 9/s --timeout 0 --name redis://leaky@HOST#q").code(3));
    leaky(message.split('`').nth(1).unwrap().strip_prefix("leaky ").unwrap()).success();
    leaky("wait 9/s --name redis://leaky@HOST#q").success().stderr("");
}

#[test]
#[ignore = "needs redis-server"]
fn a_sentinel_is_called_by_its_name() {
    let sentinel = Server::sentinel();
    for database in [0, 1] {
        let name = format!("redis://127.0.0.1:{}/{database}#q", sentinel.port);
        leaky(&format!("wait 9/s --name {name}"), "").code(1).stderr(contains("Sentinel"));
    }
}

#[test]
#[ignore = "needs redis-server and openssl"]
fn a_self_signed_certificate_is_explained() {
    let (sandbox, redis) = tls_server("-addext subjectAltName=IP:127.0.0.1", "no");
    let wait = format!("leaky wait 9/s --name rediss://127.0.0.1:{}#q", redis.port);
    sandbox.script(&format!("SSL_CERT_FILE=cert {wait}")).code(1).stderr(contains("CA:FALSE"));
}

#[test]
#[ignore = "needs redis-server"]
fn a_read_only_server_is_an_outage() {
    let (bucket, primary) = (Bucket::in_redis(), Server::redis(&[]));
    bucket.server().cli(&format!("replicaof 127.0.0.1 {}", primary.port));
    let mut run = bucket.start("100/s", "a\n");
    run.await_message("retrying");
    pause(300);
    assert!(run.unread() == 0 && !run.stderr().contains("is back"));
    bucket.server().cli("replicaof no one");
    assert_eq!(run.finish().stdout, "a\n");
}
