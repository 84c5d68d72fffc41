//! Why a request got no cosignature, and the status that says so.

use std::time::Duration;

use onlooker_host::http::StatusCode;
use onlooker_tlog::NoteError;
use onlooker_tlog::merkle::ProofError;

use crate::keys::SignError;

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("{0}")]
    Malformed(String),
    #[error("this witness does not know the log")]
    UnknownLog,
    #[error("{0}")]
    Forbidden(String),
    #[error("the operator of this witness has paused the log")]
    Paused,
    /// The text is the size that the witness holds, as tlog-witness lays down.
    #[error("{0}")]
    Conflict(u64),
    #[error("the origin is known under another key")]
    OriginTaken,
    #[error("the checkpoint does not extend the one that this witness cosigned: {0}")]
    Inconsistent(#[from] ProofError),
    #[error("the subtree is not in the checkpoint's tree: {0}")]
    NotInTree(ProofError),
    #[error("over quota")]
    OverQuota(Duration),
    /// The cause is for the operator's log alone.
    #[error("the witness cannot sign at the moment")]
    Signer(#[from] SignError),
    #[error("the witness cannot use its store at the moment")]
    Store(#[from] anyhow::Error),
}

impl Refusal {
    pub fn malformed(why: impl Into<String>) -> Self {
        Self::Malformed(why.into())
    }

    pub fn forbidden(why: impl Into<String>) -> Self {
        Self::Forbidden(why.into())
    }

    pub fn status(&self) -> StatusCode {
        match self {
            Self::Malformed(_) => StatusCode::BAD_REQUEST,
            Self::UnknownLog => StatusCode::NOT_FOUND,
            Self::Forbidden(_) | Self::Paused => StatusCode::FORBIDDEN,
            Self::Conflict(_) | Self::OriginTaken => StatusCode::CONFLICT,
            Self::Inconsistent(_) | Self::NotInTree(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OverQuota(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Signer(_) | Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

impl From<NoteError> for Refusal {
    fn from(error: NoteError) -> Self {
        match error {
            NoteError::Malformed(_) | NoteError::Origin(_) => Self::Malformed(error.to_string()),
            NoteError::Unsigned | NoteError::BadSignature(_) | NoteError::SignedTwice(_) => {
                Self::Forbidden(error.to_string())
            }
        }
    }
}
