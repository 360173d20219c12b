//! Parses the NAME of a bucket, which says where the bucket is stored, and names the bucket in
//! messages.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{env, fmt};

use super::error::StoreError;
use super::file::FileStore;
use super::store::Store;
use crate::exit::Exit;
use crate::quote::{escaped, quoted_name, shell_word};

#[derive(Clone)]
pub struct Location {
    /// The bucket's name as it is shown in messages. Any password has been removed.
    name: OsString,
    kind: StoreKind,
}

#[derive(Clone)]
enum StoreKind {
    /// The name is a plain word, and the bucket is this file in `~/.local/state/leaky`.
    Private(PathBuf),
    /// The name contains a slash, and is itself the path of the bucket's file.
    Path,
    #[cfg(feature = "redis")]
    Redis(Box<super::redis::RedisAddress>),
}

/// Returns the `HOST:PORT` in `name` if the name looks like a Redis URL without `redis://`. Redis
/// does not listen on ports below 1024, so `shard:3` and `example.com:443` are ordinary names.
fn server_in(name: &str) -> Option<&str> {
    let server = name.split(['/', '#']).next()?.rsplit('@').next()?;
    let port: u16 = server.rsplit_once(':')?.1.parse().ok()?;
    (port >= 1024).then_some(server)
}

impl Location {
    /// Parses the argument of `--name`. An error message never quotes a URL, because the URL may
    /// contain a password.
    pub fn parse(name: &OsStr) -> Result<Self, String> {
        let shown = quoted_name(name);
        let bytes = name.as_bytes();
        let kind =
            if bytes.contains(&b':') && (bytes.starts_with(b"redis:") || shown.contains("://")) {
                return Self::parse_url(&name.to_string_lossy());
            } else if bytes.contains(&b'/') {
                StoreKind::Path
            } else if matches!(bytes, b"" | b"." | b"..") {
                return Err(format!("{shown} cannot name a bucket; use a word, such as 'github'"));
            } else {
                // The XDG variables are ignored on purpose. A login shell often sets them and cron
                // does not, so the same name would refer to two different buckets.
                let home = env::home_dir()
                    .ok_or("there is no home directory for the bucket; name it by a path")?;
                StoreKind::Private(home.join(".local/state/leaky").join(name))
            };
        let is_present = || match &kind {
            StoreKind::Private(path) => path.exists(),
            _ => Path::new(name).parent().is_some_and(Path::exists),
        };
        if let Some(server) = server_in(&name.to_string_lossy()).filter(|_| !is_present()) {
            let server = escaped(server.as_bytes());
            return Err(format!(
                "{server} looks like a server; for Redis, write redis://{server}#NAME. \
                 For a bucket on this machine, leave out the colon"
            ));
        }
        Ok(Self { name: name.into(), kind })
    }

    #[cfg(feature = "redis")]
    fn parse_url(url: &str) -> Result<Self, String> {
        let address = super::redis::RedisAddress::parse(url)?;
        Ok(Self { name: address.to_string().into(), kind: StoreKind::Redis(Box::new(address)) })
    }

    #[cfg(not(feature = "redis"))]
    fn parse_url(_: &str) -> Result<Self, String> {
        Err("this leaky was built without its redis feature".into())
    }

    /// Returns the `leaky ctl` command that performs `action` on this bucket, quoted for a shell
    /// and enclosed in backticks for use in a message.
    pub(super) fn ctl(&self, action: &str) -> String {
        format!("`leaky ctl {} {action}`", shell_word(self.name.as_bytes()))
    }

    /// Returns the message for the user that explains `error` and names this bucket.
    pub(super) fn describe(&self, error: &StoreError) -> String {
        let reset = self.ctl("reset");
        match error {
            StoreError::Unconfirmed => format!("{self}: the answer was lost"),
            StoreError::Outage(cause) | StoreError::Permanent(cause) => format!("{self}: {cause}"),
            StoreError::Damaged => {
                format!("{self}: its state is damaged ({reset} starts it afresh)")
            }
            StoreError::UnitMismatch { known, asked } => format!(
                "{self}: it counts {}, as in {known}, and {asked} counts {}. \
                 Use another name, or {reset}",
                known.unit(),
                asked.unit()
            ),
        }
    }

    /// Converts `error` to an error that ends the process with the appropriate exit status.
    pub(super) fn fatal(&self, error: &StoreError) -> anyhow::Error {
        let is_misuse = matches!(error, StoreError::UnitMismatch { .. });
        let exit = if is_misuse { Exit::Usage } else { Exit::Failure };
        exit.because(self.describe(error))
    }

    /// Returns the store for this bucket. No file or connection is opened until its first use.
    pub(super) fn store(&self) -> Box<dyn Store> {
        match &self.kind {
            StoreKind::Private(path) => Box::new(FileStore::new(path.clone(), true)),
            StoreKind::Path => Box::new(FileStore::new(self.name.clone().into(), false)),
            #[cfg(feature = "redis")]
            StoreKind::Redis(address) => {
                Box::new(super::redis::RedisStore::new((**address).clone()))
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "bucket {}", quoted_name(&self.name))
    }
}
