//! What the auditor brings to a Tracekit bundle: the pinned keys, the known revocations and a v1 ledger.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onlooker_evidence::tracekit::bundle::{self, Extras, V1Ledger};
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::monitors::Examined;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::files;
use onlooker_tlog::Hash;

use super::evidence_file::claimed_checkpoints;

pub struct Inputs {
    pub trust: Trust,
    /// The SHA-256 of the trust config, as it was read.
    pub trust_hash: Option<Hash>,
    /// The same of the C2SP policy.
    pub policy_hash: Option<Hash>,
    extras: Extras,
}

impl Inputs {
    pub fn read(config: Option<&Path>, policy: Option<&Path>) -> Result<Self> {
        let mut trust_hash = None;
        let mut policy_hash = None;
        let trust = Trust::from_files(config, policy, |path, limit| {
            let text = files::read(path, limit)?;
            let hash = if Some(path) == policy {
                &mut policy_hash
            } else {
                &mut trust_hash
            };
            *hash = Some(Hash::of(&text));
            anyhow::Ok(text)
        })?;
        Ok(Self {
            trust,
            trust_hash,
            policy_hash,
            extras: Extras::default(),
        })
    }

    pub fn add_revocations(&mut self, paths: &[PathBuf]) -> Result<()> {
        for path in paths {
            let text = files::read_text(path).map_err(|error| format!("{error:#}"));
            self.extras
                .revocations
                .add_file(&path.display().to_string(), text, &self.trust);
        }
        Ok(())
    }

    pub fn add_v1_ledger(&mut self, path: &Path, key: &Path) -> Result<()> {
        let key = files::read(key, 1 << 10)?;
        let ledger = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
        let ledger = V1Ledger::read(BufReader::new(ledger), &key)
            .with_context(|| format!("cannot check {}", path.display()))?;
        self.extras.v1_ledger = Some(ledger);
        Ok(())
    }

    /// Checks everything but the monitors.
    pub fn examine(&self, path: &Path) -> Examined {
        let examined = match File::open(path) {
            Ok(file) => bundle::verify(file, &self.trust, &self.extras),
            Err(error) => {
                let problem = format!("cannot read {}: {error}", path.display());
                return Verdict::unusable("bundle readable", problem).into();
            }
        };
        // Under a trust config alone such a bundle fails, as it does in `tracekit verify`.
        if self.policy_hash.is_some()
            && examined.subject.is_none()
            && let Some(origin) = self.unknown_log(path)
        {
            let problem = format!("the policy names no log with the origin '{origin:.200}'");
            return Verdict::unusable("trust config", problem).into();
        }
        examined
    }

    pub fn pins_log(&self, origin: &str) -> bool {
        self.trust.logs.iter().any(|key| key.name() == origin)
    }

    /// The origin of a bundle that has no checkpoint of any pinned log. Its registries' origins are longer.
    fn unknown_log(&self, path: &Path) -> Option<String> {
        let origins: Vec<_> = claimed_checkpoints(path)
            .into_iter()
            .map(|checkpoint| checkpoint.origin)
            .collect();
        let is_known = origins.iter().any(|origin| self.pins_log(origin));
        origins
            .into_iter()
            .min_by_key(String::len)
            .filter(|_| !is_known)
    }
}
