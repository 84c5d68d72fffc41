//! Why a request failed, in words that hold no URL, no secret and nothing of the reply's body.

use std::error::Error;
use std::time::Duration;

use http::StatusCode;

use super::retry_after;
use crate::text;

#[derive(Debug, Clone, thiserror::Error)]
pub enum FetchError {
    #[error("the server answered {status}{}", advice(*status, *lacks_contact))]
    Status {
        status: StatusCode,
        retry_after: Option<Duration>,
        lacks_contact: bool,
    },
    #[error("the reply is larger than the limit of {0} bytes")]
    TooLarge(usize),
    #[error("no answer within {0:?}")]
    Silent(Duration),
    #[error("the reply stalled, or came slower than 8 KiB a second")]
    Slow,
    #[error("{0}")]
    Network(String),
    #[error("credentials are sent only over HTTPS or to loopback")]
    Insecure,
    #[error("{0}")]
    Setup(String),
}

fn advice(status: StatusCode, lacks_contact: bool) -> &'static str {
    if status.is_redirection() {
        ", and redirects are not followed"
    } else if status == StatusCode::TOO_MANY_REQUESTS && lacks_contact {
        "; some servers allow more to a client that gives an email address with --contact"
    } else {
        ""
    }
}

impl FetchError {
    pub(super) fn refused(response: &reqwest::Response) -> Self {
        Self::Status {
            status: response.status(),
            retry_after: retry_after(response.headers()),
            lacks_contact: false,
        }
    }

    pub(super) fn suggesting_contact(mut self, is_lacking: bool) -> Self {
        if let Self::Status { lacks_contact, .. } = &mut self {
            *lacks_contact = is_lacking;
        }
        self
    }

    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Status { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// How long the server asked us to wait, up to an hour.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::Status { retry_after, .. } => *retry_after,
            _ => None,
        }
    }

    /// Whether trying again at once is worth it. It is not after a server has timed out.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { status, .. } => {
                status.is_server_error() || matches!(status.as_u16(), 408 | 425 | 429)
            }
            Self::Network(_) => true,
            Self::TooLarge(_) | Self::Silent(_) | Self::Slow | Self::Insecure | Self::Setup(_) => {
                false
            }
        }
    }
}

impl From<reqwest::Error> for FetchError {
    fn from(error: reqwest::Error) -> Self {
        let stage = if error.is_connect() {
            "cannot connect"
        } else {
            "the exchange broke off"
        };
        let error = error.without_url();
        let cause =
            std::iter::successors(Some(&error as &dyn Error), |&error| error.source()).last();
        let cause = cause.map(ToString::to_string).unwrap_or_default();
        // A certificate's names, which are the server's text, can be part of the cause.
        Self::Network(format!(
            "{stage}: {}",
            text::printable(&text::shorten(&cause, 300))
        ))
    }
}
