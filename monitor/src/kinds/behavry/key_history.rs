//! Getting the tenant's key history, from the operator's file or from the server.

use std::path::PathBuf;

use anyhow::Result;
use onlooker_evidence::behavry::Keys;
use onlooker_evidence::{json, trust};
use serde_json::Value;

use super::options::read_key_history;
use super::rules::keys;
use crate::fetch::{Remote, Unreadable};
use crate::poll::Poll;

pub struct KeyHistory {
    pub pinned: Keys,
    /// In place of the server's.
    pub file: Option<PathBuf>,
}

pub struct CurrentKeys {
    pub keys: Keys,
    /// Why a key that we do not know may only be one that we could not learn of.
    pub outage: Option<Unreadable>,
}

impl KeyHistory {
    pub async fn read(&self, poll: &Poll<'_>, server: &Remote) -> Result<CurrentKeys> {
        let document = match &self.file {
            Some(path) => Ok(read_key_history(path)?),
            None => self.fetch(server).await,
        };
        let offered = document.as_ref().unwrap_or(&Value::Null);
        Ok(CurrentKeys {
            keys: poll.write(|tx| keys::current_keys(tx, &self.pinned, offered))?,
            outage: document.err(),
        })
    }

    async fn fetch(&self, server: &Remote) -> Result<Value, Unreadable> {
        let path = format!(
            "api/v1/public/tenants/{}/signing-keys",
            self.pinned.tenant()
        );
        match server.get(&path, trust::MAX_BYTES).await {
            Ok(body) => Ok(json::parse(&body).unwrap_or_default()),
            // Whether every deployment serves it, and to whom, is not known.
            Err(Unreadable::Fetch { error, .. })
                if error.status().is_some() && !error.is_transient() =>
            {
                Ok(Value::Null)
            }
            Err(problem) => Err(problem),
        }
    }
}
