//! What a running monitor last published. Pages, metrics and reports read this and never the store, so they cannot hold
//! up a poll, nor wait for one.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use onlooker_evidence::documents::statement::Statement;
use onlooker_tlog::Signer;
use parking_lot::RwLock;
use tokio::sync::watch;

use super::Status;
use crate::clock::WallClock;
use crate::poll::Progress;
use crate::publish::Signed;
use crate::publish::reports::{self, SizedError};

pub struct Live {
    pub(crate) signed: watch::Sender<Arc<Signed>>,
    pub(crate) status: RwLock<Status>,
    pub(crate) progress: Progress,
    pub(crate) signer: Signer,
    pub(crate) public_folder: PathBuf,
    pub(crate) clock: Arc<dyn WallClock>,
}

impl Live {
    /// With the progress of a catch-up that is under way.
    pub fn status(&self) -> Status {
        let mut status = self.status.read().clone();
        if let Some((read, size)) = self.progress.get() {
            status.read_size = read;
            status.log_size = size;
        }
        status
    }

    pub fn statement(&self) -> Arc<Statement> {
        Arc::clone(&self.signed().statement)
    }

    pub fn public_folder(&self) -> &Path {
        &self.public_folder
    }

    pub(crate) fn signed(&self) -> Arc<Signed> {
        Arc::clone(&self.signed.borrow())
    }

    pub(crate) fn sized_report(&self, size: u64) -> Result<Vec<u8>, SizedError> {
        reports::sized(&self.statement(), &self.public_folder, &self.signer, size)
    }
}
