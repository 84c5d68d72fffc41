//! Outside proof that a digest existed at some time: RFC 3161 tokens and Rekor entries, checked offline.

mod certificate;
mod key;
mod log;
pub mod rekor1;
pub mod rekor2;
mod timestamp;
mod trusted_root;

use jiff::Timestamp;
use onlooker_tlog::encoding::from_base64;
use serde_json::Value;

pub use certificate::Certificate;
pub use key::PublicKey;
pub use log::Log;
pub use timestamp::Token;
pub use trusted_root::TrustedRoot;

/// Why a token, a receipt or a key is not accepted. No variant quotes its input, so each is safe to
/// publish.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The named part cannot be read.
    #[error("{0} is missing or malformed")]
    Malformed(&'static str),
    /// Neither good nor bad: the check could not run.
    #[error("{0}")]
    Unchecked(&'static str),
    /// The check ran, and failed.
    #[error("{0}")]
    Invalid(&'static str),
    /// No path of certificates leads from a timestamp's signer to a trusted root.
    #[error("the timestamp's signer does not chain to a trusted root ({0})")]
    Chain(String),
}

pub(crate) fn ensure(holds: bool, otherwise: &'static str) -> Result<(), Error> {
    if holds {
        Ok(())
    } else {
        Err(Error::Invalid(otherwise))
    }
}

/// When a key or an authority may be relied on, both ends included.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    /// The first moment of validity.
    pub start: Timestamp,
    /// The last moment of validity.
    pub end: Timestamp,
}

impl Validity {
    /// No limit at either end.
    pub const ALWAYS: Self = Self {
        start: Timestamp::MIN,
        end: Timestamp::MAX,
    };

    /// Reads `{"start": …, "end": …}`, where the end may be left out.
    pub fn parse(span: &Value) -> Result<Self, Error> {
        let time = |value: &Value| value.as_str()?.parse().ok();
        let end = if span["end"].is_null() {
            Some(Timestamp::MAX)
        } else {
            time(&span["end"])
        };
        let (start, end) = time(&span["start"])
            .zip(end)
            .ok_or(Error::Malformed("the period of validity"))?;
        Ok(Self { start, end })
    }

    /// Whether `time` lies in the period.
    pub fn covers(&self, time: Timestamp) -> bool {
        (self.start..=self.end).contains(&time)
    }
}

/// Reads the member at a JSON pointer, and names it if that fails.
pub(crate) fn member<'a, T>(
    object: &'a Value,
    pointer: &'static str,
    read: impl FnOnce(&'a Value) -> Option<T>,
) -> Result<T, Error> {
    object
        .pointer(pointer)
        .and_then(read)
        .ok_or(Error::Malformed(pointer.trim_start_matches('/')))
}

pub(crate) fn base64(value: &Value) -> Option<Vec<u8>> {
    from_base64(value.as_str()?)
}
