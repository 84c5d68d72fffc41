//! The public folder, its copies at `--publish`, and the guard that keeps a copy from going back.

mod bucket;
mod copy;
mod credentials;
pub mod folder;
mod guard;
mod options;
pub mod reports;
mod target;
mod transport;

use std::sync::Arc;

use bytes::Bytes;
use onlooker_evidence::documents::statement::Statement;

pub use self::copy::Copier;
pub use self::options::{PublishConfig, PublishOptions};

/// A statement with the two files that go with it, so that whoever serves or copies them gets a matching pair.
pub struct Signed {
    /// Without its details, which can be large.
    pub statement: Arc<Statement>,
    pub statement_json: Bytes,
    pub report_json: Option<Bytes>,
}
