//! The public folder, its copies at `--publish`, and the guard that keeps a monitor from going back.

mod bucket;
mod copy;
mod credentials;
pub mod folder;
pub mod guard;
mod mend;
mod options;
pub mod reports;
mod target;
mod transport;
pub mod writing;

use std::sync::Arc;

use bytes::Bytes;
use onlooker_evidence::documents::statement::Statement;
use parking_lot::Mutex;

pub use self::bucket::NoConditionalWrites;
pub use self::copy::{Copier, Visit};
pub use self::mend::{mend, mend_after_restart};
pub use self::options::{BucketOptions, PublishConfig, PublishOptions};
pub use self::target::Target;

/// A statement with the two files that go with it, so that whoever serves or copies them gets a matching pair.
pub struct Signed {
    /// Without its details, which can be large.
    pub statement: Arc<Statement>,
    pub statement_json: Bytes,
    pub report_json: Option<Bytes>,
    /// Made for its first reader over HTTP.
    pub encoded: Mutex<Option<Encoded>>,
}

/// A statement as it is served.
#[derive(Clone)]
pub struct Encoded {
    /// Its ETag, in quotes.
    pub tag: String,
    pub plain: Bytes,
    pub gzipped: Bytes,
}
