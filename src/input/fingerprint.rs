//! Fixed-size hashes that are stored in place of records and keys, so that memory use does not
//! depend on the length of the text.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128_with_seed};

/// The hash seed. It is random for each run, so input cannot be crafted to cause collisions.
static SEED: LazyLock<u64> = LazyLock::new(|| RandomState::new().hash_one(()));

/// A 128-bit hash of a text. Accidental collisions are negligible at this size, so equal
/// fingerprints are treated as equal texts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Fingerprint(pub [u64; 2]);

impl Fingerprint {
    #[inline]
    pub fn of(text: &[u8]) -> Self {
        let hash = xxh3_128_with_seed(text, *SEED);
        Self([(hash >> 64) as u64, hash as u64])
    }
}

/// A 64-bit hash of a record's key. With two million distinct keys, the chance of any collision in
/// a run is about one in ten million.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key(pub u64);

impl Key {
    /// The key given to CSV headers, and to every record in a run that uses no keys.
    pub const NONE: Self = Self(0);

    #[inline]
    pub fn of(text: &[u8]) -> Self {
        Self(xxh3_64_with_seed(text, *SEED))
    }
}
