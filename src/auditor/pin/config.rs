//! A trust config that is being edited. Members that a change does not concern keep their values.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_evidence::sealedrun;
use onlooker_evidence::trust::{self, Class, DEFAULT_ALGORITHM, Issuer, Trust};
use onlooker_host::files;
use onlooker_tlog::{Policy, VerifierKey};
use serde_json::{Map, Value, json};

/// For how long a poll of a newly pinned monitor vouches for the log, unless the auditor says otherwise.
const DEFAULT_MAX_AGE_SECONDS: u64 = 3600;
const REQUIRED: &str = "witnesses_required";

pub struct Config {
    path: PathBuf,
    members: Map<String, Value>,
}

impl Config {
    /// A file that does not exist yet is an empty config.
    pub fn open(path: &Path) -> Result<Self> {
        if !path.exists() {
            return Ok(Self {
                path: path.into(),
                members: Map::new(),
            });
        }
        let text = files::read(path, trust::MAX_CONFIG_BYTES as u64)?;
        Ok(Self {
            members: trust::from_file(&text)
                .with_context(|| format!("the trust config {}", path.display()))?,
            // A link stays a link.
            path: path.canonicalize()?,
        })
    }

    fn list(&mut self, name: &str) -> Result<&mut Vec<Value>> {
        let list = self.members.entry(name).or_insert(json!([]));
        list.as_array_mut()
            .with_context(|| format!("`{name}` in the trust config is not a list"))
    }

    pub fn add_log(&mut self, key: &VerifierKey) -> Result<()> {
        let logs = self.list("logs")?;
        if !logs
            .iter()
            .any(|pinned| key_of(pinned).as_ref() == Some(key))
        {
            logs.push(json!(key));
        }
        self.members
            .entry("algs")
            .or_insert(json!([DEFAULT_ALGORITHM]));
        Ok(())
    }

    /// A witness has one class, so its other keys take this class too.
    pub fn add_witness(&mut self, key: &VerifierKey, class: Class) -> Result<()> {
        let pins = self.list("witnesses")?;
        let is_first = pins.is_empty();
        pin_of(pins, key);
        for pin in pins
            .iter_mut()
            .filter(|pin| key_of(&pin["vkey"]).is_some_and(|own| own.name() == key.name()))
        {
            pin["class"] = class.to_string().into();
        }
        if is_first && self.required() == 0 {
            self.members.insert(REQUIRED.into(), 1.into());
        }
        Ok(())
    }

    pub fn add_monitor(
        &mut self,
        key: &VerifierKey,
        class: Class,
        max_age_seconds: Option<u64>,
    ) -> Result<()> {
        let pin = pin_of(self.list("monitors")?, key);
        pin["class"] = class.to_string().into();
        pin["max_age_s"] = max_age_seconds
            .or(pin["max_age_s"].as_u64())
            .unwrap_or(DEFAULT_MAX_AGE_SECONDS)
            .into();
        Ok(())
    }

    pub fn add_issuer(&mut self, issuer: &Issuer) -> Result<()> {
        pin_of(self.list("issuers")?, &issuer.vkey)["issuance_log_vkey"] =
            json!(issuer.issuance_log_vkey);
        Ok(())
    }

    /// Sets the quorum, which the pinned witnesses must be able to meet.
    pub fn require(&mut self, count: usize) -> Result<()> {
        let pinned = self.witness_count();
        ensure!(
            count <= pinned,
            "--required {count} cannot be met: {pinned} witness(es) are pinned, and keys with one name count once"
        );
        self.members.insert(REQUIRED.into(), count.into());
        Ok(())
    }

    pub fn required(&self) -> u64 {
        self.members
            .get(REQUIRED)
            .and_then(Value::as_u64)
            .unwrap_or(0)
    }

    pub fn witness_count(&self) -> usize {
        let keys = self
            .items("witnesses")
            .iter()
            .filter_map(|pin| key_of(&pin["vkey"]));
        keys.map(|key| key.name().to_owned())
            .collect::<HashSet<_>>()
            .len()
    }

    /// The items of one of the config's lists.
    pub fn items(&self, name: &str) -> &[Value] {
        self.members
            .get(name)
            .and_then(Value::as_array)
            .map_or(&[], Vec::as_slice)
    }

    pub fn is_for_sealedrun(&self) -> bool {
        self.members.contains_key("principals")
    }

    /// Writes the file, unless `verify` would refuse what it pins. It may still lack a log.
    pub fn save(&self) -> Result<()> {
        let text = format!("{}\n", serde_json::to_string_pretty(&self.members)?);
        let readable = if self.is_for_sealedrun() {
            sealedrun::Trust::parse(text.as_bytes()).map(drop)
        } else {
            Trust::with_policy(Some(text.as_bytes()), Policy::default()).map(drop)
        };
        readable.context("nothing was pinned")?;
        let permissions = self.path.metadata().map(|metadata| metadata.permissions());
        files::write_atomic(&self.path, text.as_bytes())?;
        if let Ok(permissions) = permissions {
            fs::set_permissions(&self.path, permissions)
                .with_context(|| format!("cannot restore the mode of {}", self.path.display()))?;
        }
        Ok(())
    }
}

fn key_of(vkey: &Value) -> Option<VerifierKey> {
    vkey.as_str()?.parse().ok()
}

/// The object in `pins` for this key, which is added if there is none.
fn pin_of<'a>(pins: &'a mut Vec<Value>, key: &VerifierKey) -> &'a mut Value {
    let found = pins
        .iter()
        .position(|pin| key_of(&pin["vkey"]).as_ref() == Some(key));
    let index = found.unwrap_or_else(|| {
        pins.push(json!({ "vkey": key }));
        pins.len() - 1
    });
    &mut pins[index]
}
