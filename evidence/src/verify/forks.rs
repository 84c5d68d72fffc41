//! Confirming an accusation that a log forked, with nothing but the log's key. The accuser need not be trusted.

use onlooker_tlog::{ForkError, KeyError, Note, PublishedKey, SignedCheckpoint, VerifierKey};

use crate::documents::report::Accusation;
use crate::json::Json;

/// Why an accusation proves nothing.
#[derive(Debug, thiserror::Error)]
pub enum NotProved {
    /// The notes differ in size, and no consistency proof comes with them.
    #[error("it is not two notes of one size, and has no proof that they disagree")]
    NoProof,
    /// There is no key to check it with.
    #[error("no given key signed it")]
    NoKey,
    /// The first note cannot be read.
    #[error(transparent)]
    Note(#[from] onlooker_tlog::NoteError),
    /// The accused origin cannot be the name of a key.
    #[error(transparent)]
    Key(#[from] KeyError),
    /// The evidence against this origin does not hold.
    #[error("{0:.255}: {1}")]
    Evidence(String, ForkError),
}

/// Two checkpoints that one log signed, and that cannot both be true.
#[derive(Debug, Clone)]
pub struct ProvedFork {
    /// The name of the key that signed both.
    pub signer: String,
    /// The checkpoints, the smaller first, each with the cosignatures that verified.
    pub sides: [SignedCheckpoint; 2],
}

/// Each object that cites two signed notes, wherever a report, a statement or a witness's export keeps them.
pub fn accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let conflicts = document.get("report").get("conflicts").items();
    let findings = document
        .get("statement")
        .get("findings")
        .items()
        .map(|finding| finding.get("fork"));
    let all = conflicts
        .chain(findings)
        .chain(document.items())
        .chain([document]);
    all.filter(|evidence| evidence.get("notes").items().count() == 2)
}

/// Each object that cites signed records, as the forks of a log with no Merkle tree do.
pub fn record_accusations(document: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    let published = document
        .get("statement")
        .get("details")
        .get("forks")
        .members()
        .map(|(_, fork)| fork);
    published
        .chain([document])
        .filter(|evidence| evidence.get("records").is_array())
}

/// Checks one of [`accusations`] under `log_keys`, and finds the cosignatures of `witnesses` on each side.
///
/// `is_registry_of(origin, log)` says whether `origin` is a tree that `log` signs with its own keys, renamed.
pub fn confirm(
    evidence: Json<'_>,
    log_keys: &[PublishedKey],
    witnesses: &[VerifierKey],
    is_registry_of: impl Fn(&str, &str) -> bool,
) -> Result<ProvedFork, NotProved> {
    let accusation = serde_json::from_slice(evidence.as_bytes()).ok();
    let fork = accusation
        .and_then(Accusation::into_fork)
        .ok_or(NotProved::NoProof)?;
    let origin = fork.origin()?;
    let log_keys = named_keys(log_keys, &Note::parse(fork.notes[0].as_bytes())?, &origin);
    // Both notes must be by keys of one name, or one log could frame another by signing under its origin.
    let under_name = |signer: &str| {
        let name = if is_registry_of(&origin, signer) {
            &origin
        } else {
            signer
        };
        let own = log_keys.iter().filter(|key| key.name() == signer);
        let keys = own
            .map(|key| key.renamed(name))
            .collect::<Result<Vec<_>, _>>()?;
        let mut sides = fork
            .verify(&origin, &keys, &[])
            .map_err(|error| NotProved::Evidence(origin.clone(), error))?;
        // A witness's line that does not verify is no cosignature, and takes nothing from the proof.
        for (side, note) in sides.iter_mut().zip(&fork.notes) {
            let cosigned =
                |witness| SignedCheckpoint::open(note.as_bytes(), &origin, &keys, [witness]);
            witnesses
                .iter()
                .flat_map(cosigned)
                .for_each(|cosigned| side.merge(&cosigned));
        }
        Ok(ProvedFork {
            signer: signer.into(),
            sides,
        })
    };
    let mut attempts = log_keys.iter().map(VerifierKey::name).map(under_name);
    let first = attempts.next().ok_or(NotProved::NoKey)?;
    first.or_else(|error| attempts.find_map(Result::ok).ok_or(error))
}

/// A key with no name takes that of each line of `note` that claims to be by it, or else `origin`.
fn named_keys(keys: &[PublishedKey], note: &Note<'_>, origin: &str) -> Vec<VerifierKey> {
    let mut named = Vec::new();
    for key in keys {
        let claimed = note.signatures.iter().flat_map(|line| {
            let readings = key.readings(line.name).unwrap_or_default();
            readings.into_iter().filter(|reading| reading.matches(line))
        });
        for reading in claimed.chain(key.readings(origin).unwrap_or_default()) {
            if !named.contains(&reading) {
                named.push(reading);
            }
        }
    }
    named
}

impl ProvedFork {
    /// The names of the witnesses that cosigned both sides, with the same key or with two of their own.
    pub fn cosigned_both(&self) -> Vec<&str> {
        let [first, second] = self.sides.each_ref().map(SignedCheckpoint::cosignatures);
        let on_both = first.iter().filter(|line| {
            second
                .iter()
                .any(|other| other.key.is_same_witness(&line.key))
        });
        let mut names: Vec<_> = on_both.map(|line| line.key.name()).collect();
        names.sort_unstable();
        names.dedup();
        names
    }
}
