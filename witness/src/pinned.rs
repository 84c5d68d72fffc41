//! The value of `--log`: a log's key as that log publishes it.

use std::str::FromStr;

use onlooker_host::files::value_or_file;
use onlooker_tlog::{PublishedKey, VerifierKey};

/// The verifier keys that one published key stands for. They are named after the log's origin.
#[derive(Debug, Clone)]
pub struct PinnedLog(pub Vec<VerifierKey>);

impl FromStr for PinnedLog {
    type Err = String;

    /// Reads `KEY` or `ORIGIN=KEY`. Base64 has `=` too, so the whole is tried first.
    fn from_str(text: &str) -> Result<Self, String> {
        let read = |key| value_or_file(key, PublishedKey::from_file);
        let (origin, key) = match (read(text), text.split_once('=')) {
            (Ok(key), _) => (key.default_origin(), key),
            (Err(error), None) => return Err(error),
            (Err(error), Some((origin, key))) => {
                (Some(origin.trim().into()), read(key).or(Err(error))?)
            }
        };
        let origin = origin.ok_or("this key has no name, so give it as ORIGIN=KEY")?;
        let keys = key.readings(&origin).map_err(|error| error.to_string())?;
        if keys.iter().any(|key| key.name() != origin) {
            return Err("a vkey needs no ORIGIN=; for a log of another origin, use `onlooker witness logs add --origin`".into());
        }
        Ok(Self(keys))
    }
}

#[cfg(test)]
mod tests {
    use onlooker_tlog::Signer;
    use onlooker_tlog::encoding::to_base64;

    use super::*;

    #[test]
    fn a_key_without_a_name_needs_an_origin_unless_it_is_sigsums() {
        let signer = Signer::new("log.example/a", &[1; 32]).unwrap();
        let vkey = signer.vkey();
        let keys = |text: String| text.parse().map(|PinnedLog(keys)| keys);
        assert_eq!(keys(vkey.to_string()), Ok(vec![vkey.clone()]));
        assert_eq!(
            keys(format!("log.example/a={}", to_base64(vkey.public()))),
            Ok(vec![vkey.clone()])
        );
        assert!(
            keys(to_base64(vkey.public()))
                .unwrap_err()
                .contains("ORIGIN=KEY")
        );
        assert!(keys(format!("other={vkey}")).is_err());
        assert!(
            keys(hex::encode(vkey.public())).unwrap()[0]
                .name()
                .starts_with("sigsum.org/v1/tree/")
        );
    }
}
