//! Behaviour, through the real binary. Times are only checked to be not too early, or against
//! limits that are many times what is needed.
#![cfg_attr(not(all(feature = "redis", target_os = "linux")), allow(unused))]

mod adapt;
mod csv;
#[path = "../support/drip.rs"]
mod drip;
mod dry_run;
mod ending;
mod fields;
mod guide;
mod harness;
mod headers;
mod http;
mod jobs;
mod key_rates;
mod keys;
#[path = "../support/limiter.rs"]
mod limiter;
mod log_formats;
mod logs;
mod max_wait;
mod named;
mod nginx;
mod overflow;
mod pacing;
mod quotas;
mod recipes;
mod records;
mod replay;
mod reports;
#[path = "../support/servers.rs"]
mod servers;
mod stress;
mod usage;
