//! What a user says is their own: certificates, public keys and checksums, in one text.

use std::collections::{HashMap, HashSet};

use onlooker_tlog::encoding::{LineError, from_base64};
use onlooker_tlog::{Hash, PublishedKey};

use super::x509::Certificate;

/// The user's own certificates, keys and checksums. An entry of one of them is no match.
#[derive(Debug, Clone, Default)]
pub struct Known {
    /// The checksums, and the SHA-256 of each key and of each certificate's identity.
    digests: HashSet<Vec<u8>>,
    /// What Sigsum logs for each of the checksums.
    hashed_again: HashSet<Hash>,
    /// The hash of each `go.sum` line, by its module and version.
    go_sums: HashMap<String, String>,
}

impl Known {
    /// Adds PEM certificates and public keys, and lines that each hold a public key, a checksum in
    /// hex (as `sha256sum` prints it), or a line of a `go.sum` file. `#` starts a comment line.
    pub fn add(&mut self, text: &str) -> Result<(), LineError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let mut lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
        while let Some((line, number)) = lines.next() {
            let added = match line.strip_prefix("-----BEGIN ") {
                Some(label) => {
                    let body = lines.by_ref().map(|(line, _)| line);
                    let body: String = body
                        .take_while(|line| !line.starts_with("-----END "))
                        .collect();
                    self.add_pem(label.trim_end_matches('-'), &body)
                }
                None if line.is_empty() || line.starts_with('#') => Ok(()),
                None => self.add_line(line),
            };
            added.map_err(|problem| LineError {
                line: number,
                problem: problem.into(),
            })?;
        }
        Ok(())
    }

    fn add_pem(&mut self, label: &str, body: &str) -> Result<(), &'static str> {
        let der = from_base64(body).ok_or("the PEM block is not base64")?;
        match label {
            "CERTIFICATE" => {
                let certificate =
                    Certificate::parse(&der).map_err(|_| "the certificate is malformed")?;
                self.digests.insert(certificate.identity().0.into());
                Ok(())
            }
            "PUBLIC KEY" => self
                .add_key(PublishedKey::from_bytes(&der).ok())
                .ok_or("the public key is malformed"),
            _ => Err("the PEM block is neither a CERTIFICATE nor a PUBLIC KEY"),
        }
    }

    fn add_line(&mut self, line: &str) -> Result<(), &'static str> {
        let words: Vec<_> = line.split_whitespace().collect();
        if let [module, version, hash] = words[..]
            && hash.starts_with("h1:")
        {
            self.go_sums
                .insert(format!("{module} {version}"), hash.into());
            return Ok(());
        }
        let first = words
            .first()
            .copied()
            .unwrap_or_default()
            .to_ascii_lowercase();
        match hex::decode(first.trim_start_matches("sha256:").replace(':', "")) {
            Ok(digest) if matches!(digest.len(), 32 | 48 | 64) => {
                self.hashed_again.insert(Hash::of(&digest));
                self.digests.insert(digest);
                Ok(())
            }
            _ => self.add_key(line.parse().ok()).ok_or(
                "expected a checksum in hex, a public key, a go.sum line, or a PEM certificate",
            ),
        }
    }

    fn add_key(&mut self, key: Option<PublishedKey>) -> Option<()> {
        self.digests.insert(Hash::of(key?.spki()?).0.into());
        Some(())
    }

    pub(super) fn has_digest(&self, digest: impl AsRef<[u8]>) -> bool {
        self.digests.contains(digest.as_ref())
    }

    pub(super) fn has_key(&self, spki: &[u8]) -> bool {
        self.has_digest(Hash::of(spki))
    }

    pub(super) fn has_certificate(&self, certificate: &Certificate<'_>) -> bool {
        self.has_key(certificate.key) || self.has_digest(certificate.identity())
    }

    /// A Sigsum checksum is the hash of a message, which is itself the hash of a file.
    pub(super) fn has_sigsum_checksum(&self, checksum: &Hash) -> bool {
        self.has_digest(checksum) || self.hashed_again.contains(checksum)
    }

    pub(super) fn go_sum(&self, module_and_version: &str) -> Option<&str> {
        self.go_sums.get(module_and_version).map(String::as_str)
    }
}
