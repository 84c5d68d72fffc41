//! Finding the entries of a public log that are in someone's name. Each kind of log has its own
//! entry format, and its own [`Watchlist`].
//!
//! ```
//! use onlooker_evidence::watch::{Known, Watchlist, sumdb};
//!
//! let mut modules = sumdb::Modules::default();
//! modules.add("example.com/app").unwrap();
//! let record = b"example.com/app/v2 v2.0.1 h1:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=\n";
//! let matches = modules.matches(record, &Known::default()).unwrap();
//! assert_eq!(matches[0].watch, "example.com/app");
//! ```

mod known;
pub mod rekor;
pub mod shards;
pub mod sigsum;
pub mod static_ct;
pub mod sumdb;
mod x509;

pub use known::Known;

/// The watches on one kind of log. The time to test an entry does not grow with their number.
pub trait Watchlist: Send + Sync {
    /// Adds a watch as a person typed it, and gives the one spelling that its matches carry.
    fn add(&mut self, watch: &str) -> Result<String, BadWatch>;

    /// One match for each watch that `entry` is in the name of, unless the entry is `known`.
    fn matches(&self, entry: &[u8], known: &Known) -> Result<Vec<Match>, Unparsable>;
}

/// An entry that a watch found.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Match {
    /// The watch, as [`Watchlist::add`] spelt it.
    pub watch: String,
    /// What the entry is. It quotes the entry, so escape it before it is shown.
    pub description: String,
}

/// Why a text is not a watch of this kind.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadWatch(String);

/// Why an entry cannot be read. It could be in anyone's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Unparsable(&'static str);

/// One match for each distinct watch. Nearly every entry has none, and is never described.
fn to_matches(mut watches: Vec<&str>, describe: impl Fn() -> String) -> Vec<Match> {
    watches.sort_unstable();
    watches.dedup();
    watches
        .into_iter()
        .map(|watch| Match {
            watch: watch.into(),
            description: describe(),
        })
        .collect()
}

/// The start of a text from an entry, whose author chose its length.
fn excerpt(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(300)]).into()
}

#[cfg(test)]
mod tests;
