//! The settings of a run, as `cli/` hands them over after checking the command line.

use std::path::PathBuf;
use std::time::Duration;

use crate::bucket::BucketSettings;
use crate::input::InputSettings;
use crate::jobs::JobSettings;
use crate::named::Location;
use crate::output::{Stamp, StreamSettings};
use crate::report::{StatsFormat, Total};

pub struct Settings {
    pub input: InputSettings,
    pub bucket: BucketSettings,
    /// `--name`: where the named bucket is stored.
    pub name: Option<Location>,
    pub destination: Destination,
    pub reports: ReportSettings,
    /// `--drain`: how long the run may continue after a SIGTERM.
    pub drain: Option<Duration>,
    /// `--max-wait`: the longest time that the run waits for a turn before it stops.
    pub max_wait: Option<Duration>,
    pub is_dry_run: bool,
}

/// Where records go when they leave the bucket.
pub enum Destination {
    Stdout(StreamSettings),
    Jobs(Box<JobSettings>),
}

pub struct ReportSettings {
    /// The columns that `-t` puts before each record.
    pub stamps: Vec<Stamp>,
    /// The path of the `--dropped` file.
    pub dropped: Option<PathBuf>,
    pub stats: Option<StatsFormat>,
    pub progress: bool,
    /// `--size`: the total for the progress line.
    pub size: Option<Total>,
    pub quiet: bool,
}
