//! When the next turn comes after an order from `leaky ctl`.

use super::*;

for_both_stores!(
    a_reset_lets_a_name_change_its_unit_at_once,
    a_slower_rate_applies_from_now,
    a_standing_rate_comes_back,
    a_paused_bucket_promises_no_next_turn,
);

fn a_reset_lets_a_name_change_its_unit_at_once(bucket: &Bucket) {
    bucket.run("1MB/s", &"x".repeat(30_000)).success();
    bucket.ctl("reset").success();
    bucket.wait("1/h --timeout 0").success();
    bucket.ctl("reset").success();
    bucket.run("1B/h", "x").success().stdout("x");
}

fn a_slower_rate_applies_from_now(bucket: &Bucket) {
    for fast in ["100MB/s", "unlimited"] {
        let mut run =
            bucket.sandbox.start(&format!("100MB/s --name {} /dev/zero >/dev/null", bucket.name));
        eventually(|| !stdout(&bucket.ctl("status")).is_empty());
        bucket.ctl(&format!("rate {fast}")).success();
        run.await_message("set to");
        pause(200);
        run.signal(Signal::TERM).finish();
        bucket.ctl("rate 1kB/s").success();
        assert!(bucket.status()["next_turn_s"].as_f64() < Some(1.0));
        bucket.run("1MB/s", "abc").success().stdout("abc");
    }
}

fn a_standing_rate_comes_back(bucket: &Bucket) {
    bucket.run("1kB/s", "x").success();
    bucket.ctl("rate 50kB/s").success();
    bucket.ctl("rate 1MB/s --for 200ms").success();
    eventually(|| bucket.status()["rate"] == "50kB/s");
}

fn a_paused_bucket_promises_no_next_turn(bucket: &Bucket) {
    bucket.wait("1/s").success();
    assert!(stdout(&bucket.ctl("status")).contains("next turn"));
    bucket.ctl("pause").success();
    assert!(!stdout(&bucket.ctl("status")).contains("next turn"));
}
