//! A bearer token, which `Debug` and errors never show.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use http::HeaderValue;
use zeroize::Zeroizing;

use crate::files;
use crate::reloading::Reloading;

#[derive(Debug, Clone)]
pub(super) enum Token {
    Fixed(HeaderValue),
    File(Arc<Reloading<HeaderValue>>),
}

impl Token {
    pub fn from_env(name: &str) -> Result<Self> {
        let token = std::env::var(name)
            .ok()
            .with_context(|| format!("the environment variable {name} is not set"))?;
        bearer(&token)
            .map(Self::Fixed)
            .with_context(|| format!("cannot use the environment variable {name}"))
    }

    pub fn from_file(path: &Path) -> Result<Self> {
        let path = path.to_owned();
        let token = Reloading::new(move || {
            bearer(&Zeroizing::new(files::read_text(&path)?))
                .with_context(|| format!("cannot use {}", path.display()))
        })?;
        Ok(Self::File(Arc::new(token)))
    }

    pub fn header(&self) -> HeaderValue {
        match self {
            Self::Fixed(header) => header.clone(),
            Self::File(header) => header.get(),
        }
    }
}

fn bearer(token: &str) -> Result<HeaderValue> {
    let token = token.trim();
    ensure!(!token.is_empty(), "the token is empty");
    ensure!(
        token.bytes().all(|byte| byte.is_ascii_graphic()),
        "a token is one word of printable ASCII"
    );
    let mut header = HeaderValue::try_from(format!("Bearer {token}"))?;
    header.set_sensitive(true);
    Ok(header)
}
