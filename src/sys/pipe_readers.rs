//! Finds out which programs read a pipe.

use std::ffi::OsString;
use std::fs;
use std::os::unix::ffi::OsStringExt;

use super::io::Kind;

/// Returns the command line of each process whose stdin is `pipe`. Processes that /proc does not
/// show are omitted, so the result is empty on a system without /proc.
pub fn readers_of(pipe: Kind) -> impl Iterator<Item = Vec<OsString>> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten().map(|entry| entry.path());
    processes
        .filter(move |process| Kind::at(&process.join("fd/0")).is_ok_and(|it| it.is_same_as(pipe)))
        .filter_map(|process| fs::read(process.join("cmdline")).ok())
        .map(|line| line.split(|&byte| byte == 0).map(|it| OsString::from_vec(it.into())).collect())
}
