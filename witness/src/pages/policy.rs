//! Policy files (c2sp.org/tlog-policy) that trust some logs and this witness, to be pasted as they are.

use std::collections::HashSet;

use onlooker_host::text::printable;
use onlooker_tlog::{Hash, KeyType, VerifierKey};

use crate::Witness;
use crate::log::Log;

pub(super) struct Policies {
    /// With verifier keys.
    pub standard: String,
    /// Whether that one has a `log` line.
    pub names_a_log: bool,
    /// With the bare hex keys that Sigsum's tools read, and only Sigsum's logs. It takes an Ed25519 witness.
    pub sigsum: Option<String>,
    pub names_a_sigsum_log: bool,
}

impl Witness {
    /// The key that a newcomer should pin: Ed25519 if there is one, as every verifier knows it, and in a rotation the newest.
    pub(super) fn key_to_pin(&self) -> Option<&VerifierKey> {
        let keys = self.verifier_keys();
        keys.iter()
            .rfind(|key| key.kind() == KeyType::Cosignature)
            .or(keys.last())
    }

    pub(super) fn policies(&self, logs: &[Log], url: Option<&String>) -> Policies {
        // A policy takes a log's origin from its key's name, and refuses a public key twice.
        let mut seen = HashSet::new();
        let log_keys: Vec<_> = logs
            .iter()
            .filter(|log| printable(&log.origin) == log.origin)
            .flat_map(|log| log.keys.iter().filter(|key| key.name() == log.origin))
            .filter(|key| seen.insert(key.public()))
            .collect();
        let sigsum_keys: Vec<_> = log_keys
            .iter()
            .copied()
            .filter(|key| is_sigsum(key))
            .collect();

        let name = self.keyring.name();
        let url = url.map(|url| format!(" {url}")).unwrap_or_default();
        let policy =
            |logs: &[&VerifierKey], own: &VerifierKey, spell: fn(&VerifierKey) -> String| {
                let logs: String = logs
                    .iter()
                    .map(|key| format!("log {}\n", spell(key)))
                    .collect();
                format!("{logs}witness {name} {}{url}\nquorum {name}\n", spell(own))
            };
        let own = self.key_to_pin();
        Policies {
            standard: own
                .map(|own| policy(&log_keys, own, ToString::to_string))
                .unwrap_or_default(),
            names_a_log: !log_keys.is_empty(),
            sigsum: own
                .filter(|own| own.kind() == KeyType::Cosignature)
                .map(|own| policy(&sigsum_keys, own, |key| hex::encode(key.public()))),
            names_a_sigsum_log: !sigsum_keys.is_empty(),
        }
    }
}

fn is_sigsum(key: &VerifierKey) -> bool {
    key.name().strip_prefix("sigsum.org/v1/tree/") == Some(&Hash::of(key.public()).to_hex())
}
