//! Runs the binary in a directory of its own, which is also its home.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{env, fs};

use assert_cmd::assert::Assert;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use serde_json::Value;
use signal_hook::consts::{SIGHUP, SIGINT};
use signal_hook::flag::register_conditional_default;
use tempfile::TempDir;

const BINARY: &str = env!("CARGO_BIN_EXE_leaky");
/// Far longer than anything should take.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Sandbox(Arc<TempDir>);

impl Sandbox {
    pub fn new() -> Self {
        // A background job ignores these, and so would leaky. What we catch, a child does not.
        static HEARD: Once = Once::new();
        HEARD.call_once(|| {
            for signal in [SIGINT, SIGHUP] {
                register_conditional_default(signal, Arc::new(true.into())).unwrap();
            }
        });
        Self(TempDir::new().unwrap().into())
    }

    /// `script` is for `sh`, and finds the binary as `leaky`.
    pub fn shell(&self, script: &str) -> Command {
        let inherited = env::var_os("PATH").unwrap();
        let path = [Path::new(BINARY).parent().unwrap().into()]
            .into_iter()
            .chain(env::split_paths(&inherited));
        let mut command = Command::new("sh");
        command.args(["-c", script]).current_dir(self.0.path()).env_clear();
        command.env("HOME", self.0.path()).env("PATH", env::join_paths(path).unwrap());
        command
    }

    /// Runs `leaky ARGUMENTS` to its end.
    pub fn run(&self, arguments: &str, input: impl Into<Vec<u8>>) -> Assert {
        let command = self.shell(&format!("exec leaky {arguments}"));
        assert_cmd::Command::from_std(command).write_stdin(input).timeout(PATIENCE).assert()
    }

    pub fn script(&self, script: &str) -> Assert {
        assert_cmd::Command::from_std(self.shell(script)).timeout(PATIENCE).assert()
    }

    pub fn start(&self, arguments: &str) -> Running {
        self.start_script(&format!("exec leaky {arguments}"))
    }

    pub fn start_script(&self, script: &str) -> Running {
        Running::start(self.shell(script), self.clone())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// Empty if there is no such file yet.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }
}

pub fn leaky(arguments: &str, input: impl Into<Vec<u8>>) -> Assert {
    Sandbox::new().run(arguments, input)
}

pub fn seq(numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|number| format!("{number}\n")).collect()
}

pub fn stdout(run: &Assert) -> String {
    String::from_utf8_lossy(&run.get_output().stdout).into()
}

pub fn stderr(run: &Assert) -> String {
    String::from_utf8_lossy(&run.get_output().stderr).into()
}

/// The last line of `--stats=json`, having checked that it adds up.
pub fn stats(stderr: &str) -> Value {
    let line = stderr
        .lines()
        .rfind(|line| line.starts_with('{'))
        .unwrap_or_else(|| panic!("no stats in {stderr}"));
    let stats: Value = serde_json::from_str(line).unwrap();
    let parts = ["sent", "dropped", "unsent", "skipped"].map(|key| stats[key].as_u64().unwrap());
    assert_eq!(stats["read"], parts.iter().sum::<u64>(), "{stats}");
    stats
}

pub fn sorted(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

pub fn pause(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

#[track_caller]
pub fn eventually(mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "it never happened");
        pause(2);
    }
}

/// A process in a group of its own, as a shell would start it. Its stdout is only read on request.
pub struct Running {
    pub child: Child,
    stdout: Option<BufReader<PipeReader>>,
    stderr: Arc<Mutex<Vec<u8>>>,
    collector: Option<JoinHandle<()>>,
    _sandbox: Sandbox,
}

pub struct Ended {
    pub status: ExitStatus,
    /// What had not been read before.
    pub stdout: String,
    pub stderr: String,
}

impl Ended {
    pub fn by(&self, signal: Signal) -> bool {
        self.status.signal() == Some(signal.as_raw())
    }
}

impl Running {
    fn start(mut command: Command, _sandbox: Sandbox) -> Self {
        let (stdout, into_stdout) = io::pipe().unwrap();
        command.stdin(Stdio::piped()).stdout(into_stdout).stderr(Stdio::piped()).process_group(0);
        let mut child = command.spawn().unwrap();
        let (mut pipe, stderr) = (child.stderr.take().unwrap(), Arc::new(Mutex::new(Vec::new())));
        let collected = stderr.clone();
        let collector = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = pipe.read(&mut buffer) {
                collected.lock().unwrap().extend(&buffer[..count]);
            }
        });
        Self {
            child,
            stdout: Some(BufReader::new(stdout)),
            stderr,
            collector: Some(collector),
            _sandbox,
        }
    }

    pub fn feed(&mut self, input: impl AsRef<[u8]>) -> &mut Self {
        self.child.stdin.as_mut().unwrap().write_all(input.as_ref()).unwrap();
        self
    }

    pub fn end_input(&mut self) -> &mut Self {
        self.child.stdin = None;
        self
    }

    pub fn line(&mut self) -> String {
        let mut line = String::new();
        self.stdout.as_mut().unwrap().read_line(&mut line).unwrap();
        line
    }

    pub fn unread(&self) -> u64 {
        rustix::io::ioctl_fionread(self.stdout.as_ref().unwrap().get_ref()).unwrap()
    }

    pub fn close_stdout(&mut self) -> &mut Self {
        self.stdout = None;
        self
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.lock().unwrap()).into()
    }

    #[track_caller]
    pub fn await_message(&mut self, text: &str) -> &mut Self {
        eventually(|| self.stderr().contains(text));
        self
    }

    pub fn signal(&mut self, signal: Signal) -> &mut Self {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        self
    }

    pub fn ctrl_c(&mut self) -> &mut Self {
        kill_process_group(Pid::from_child(&self.child), Signal::INT).unwrap();
        self
    }

    pub fn has_ended(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    /// A figure of /proc/PID/status, summed over the threads if `per_thread`.
    #[cfg(target_os = "linux")]
    pub fn figure(&self, name: &str, per_thread: bool) -> u64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap();
        let figures = threads.map(|thread| {
            let status = fs::read_to_string(thread.unwrap().path().join("status")).unwrap();
            let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
            line.trim_matches(|c: char| !c.is_ascii_digit()).parse::<u64>().unwrap()
        });
        figures.take(if per_thread { usize::MAX } else { 1 }).sum()
    }

    /// Reads stdout to its end, and waits for the process.
    #[track_caller]
    pub fn finish(&mut self) -> Ended {
        let pipe = self.stdout.take();
        let reader = thread::spawn(|| pipe.map(|pipe| io::read_to_string(pipe).unwrap()));
        eventually(|| self.has_ended());
        self.collector.take().unwrap().join().unwrap();
        let stdout = reader.join().unwrap().unwrap_or_default();
        Ended { status: self.child.wait().unwrap(), stdout, stderr: self.stderr() }
    }

    /// The process has to end while nobody reads its stdout.
    #[track_caller]
    pub fn finish_unread(&mut self) -> Ended {
        eventually(|| self.has_ended());
        self.finish()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
