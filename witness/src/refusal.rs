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
    #[error("{0}")]
    Signature(NoteError),
    #[error(
        "the checkpoint has extension lines, which the log's ML-DSA-44 signature does not cover"
    )]
    UnsignedText,
    #[error("ML-DSA-44 cannot sign an origin of over 255 bytes")]
    OriginTooLong,
    #[error("the old size is above the checkpoint's size")]
    OldSizeTooLarge,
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
            Self::Malformed(_) | Self::OriginTooLong | Self::OldSizeTooLarge => {
                StatusCode::BAD_REQUEST
            }
            Self::UnknownLog => StatusCode::NOT_FOUND,
            Self::Forbidden(_) | Self::Signature(_) | Self::UnsignedText | Self::Paused => {
                StatusCode::FORBIDDEN
            }
            Self::Conflict(_) | Self::OriginTaken => StatusCode::CONFLICT,
            Self::Inconsistent(_) | Self::NotInTree(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Self::OverQuota(_) => StatusCode::TOO_MANY_REQUESTS,
            Self::Signer(_) | Self::Store(_) => StatusCode::SERVICE_UNAVAILABLE,
        }
    }

    /// The cause in one word, for tables and programs.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Malformed(_) => "malformed",
            Self::UnknownLog => "unknown-log",
            Self::Forbidden(_) | Self::OriginTaken => "forbidden",
            Self::Signature(_) => "bad-signature",
            Self::UnsignedText => "unsigned-text",
            Self::OriginTooLong => "long-origin",
            Self::Paused => "paused",
            Self::OldSizeTooLarge | Self::Conflict(_) => "wrong-old-size",
            Self::Inconsistent(_) | Self::NotInTree(_) => "bad-proof",
            Self::OverQuota(_) => "over-quota",
            Self::Signer(_) | Self::Store(_) => "witness-outage",
        }
    }

    /// The cause for people. It holds none of the request's text, so it can be shown in public.
    pub fn cause(&self) -> String {
        match self {
            Self::Conflict(size) => {
                format!("the request's old size is not {size}, the size that the witness holds")
            }
            Self::OverQuota(_) => "the quota is used up".into(),
            _ => self.to_string(),
        }
    }

    /// Whether a checkpoint gets this refusal only after the log's signature on it has verified.
    pub fn follows_verification(&self) -> bool {
        matches!(
            self,
            Self::OriginTooLong
                | Self::OldSizeTooLarge
                | Self::Paused
                | Self::Conflict(_)
                | Self::Inconsistent(_)
                | Self::OverQuota(_)
                | Self::Signer(_)
        )
    }
}

impl From<NoteError> for Refusal {
    fn from(error: NoteError) -> Self {
        match error {
            NoteError::Malformed(_) | NoteError::Origin(_) => Self::Malformed(error.to_string()),
            NoteError::Unsigned | NoteError::BadSignature(_) | NoteError::SignedTwice(_) => {
                Self::Signature(error)
            }
        }
    }
}
