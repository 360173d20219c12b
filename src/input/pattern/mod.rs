//! The regular expressions that users give to select records or to extract their keys.

mod key;
mod latin1;
mod matcher;

pub use self::key::KeyPattern;
pub use self::matcher::Matcher;
