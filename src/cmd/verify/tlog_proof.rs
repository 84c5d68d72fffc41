//! Verifying a C2SP tlog-proof: one entry, in a checkpoint that a policy accepts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::assurance::{Assurance, quorum_check};
use onlooker_evidence::verify::monitors::{Examined, Subject};
use onlooker_evidence::verify::verdict::{Check, Integrity, Verdict};
use onlooker_host::files;
use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::tlog_proof::{TlogProof, TlogProofError};
use onlooker_tlog::{Hash, note};

const MAX_PROOF_BYTES: u64 = 2 * note::MAX_BYTES as u64;
const MAX_ENTRY_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "For a tlog-proof")]
pub struct LeafArgs {
    /// The file whose exact bytes are the log entry
    #[arg(long, value_name = "FILE")]
    entry: Option<PathBuf>,
    /// The entry's RFC 6962 leaf hash, in hex or base64, in place of --entry
    #[arg(long, value_name = "HASH", value_parser = parse_hash, conflicts_with = "entry")]
    leaf_hash: Option<Hash>,
}

fn parse_hash(text: &str) -> Result<Hash, &'static str> {
    let text = text.trim();
    Hash::from_hex(&text.to_ascii_lowercase())
        .or_else(|| Hash::from_base64(text))
        .ok_or("not 32 bytes in hex or base64")
}

impl LeafArgs {
    pub fn is_given(&self) -> bool {
        self.entry.is_some() || self.leaf_hash.is_some()
    }

    fn hash(&self) -> Result<Hash> {
        match (&self.entry, self.leaf_hash) {
            (Some(path), _) => Ok(leaf_hash(&files::read(path, MAX_ENTRY_BYTES)?)),
            (None, Some(hash)) => Ok(hash),
            (None, None) => {
                bail!("a tlog-proof does not hold its entry: give --entry FILE or --leaf-hash HASH")
            }
        }
    }
}

pub fn is_one(path: &Path) -> bool {
    let named = path
        .extension()
        .is_some_and(|extension| extension == "tlog-proof");
    named || super::starts_with(path, b"c2sp.org/tlog-proof")
}

fn read(path: &Path) -> Result<String> {
    let text = String::from_utf8(files::read(path, MAX_PROOF_BYTES)?)
        .context("the tlog-proof is not UTF-8")?;
    if text.contains('\r') || text.starts_with('\u{feff}') {
        bail!(
            "the tlog-proof has CRLF line ends or a byte order mark; it is signed, so it must be kept byte for byte"
        );
    }
    Ok(text)
}

pub fn note(path: &Path) -> Result<String> {
    Ok(TlogProof::parse(&read(path)?)?.note.into())
}

pub fn examine(path: &Path, leaf: &LeafArgs, trust: &Trust) -> Result<Examined> {
    let leaf = leaf.hash()?;
    let examined = read(path).and_then(|text| Ok(check(&TlogProof::parse(&text)?, &leaf, trust)));
    Ok(examined
        .unwrap_or_else(|error| Verdict::unusable("bundle readable", format!("{error:#}")).into()))
}

fn check(proof: &TlogProof<'_>, leaf: &Hash, trust: &Trust) -> Examined {
    let checkpoint = match proof.verify(leaf, &trust.witnesses) {
        Ok(checkpoint) => checkpoint,
        Err(error) => {
            let check = match error {
                TlogProofError::Quorum => "witness quorum",
                TlogProofError::Inclusion(_) => "inclusion",
                TlogProofError::Malformed(_)
                | TlogProofError::Note(_)
                | TlogProofError::UnknownLog(_) => "checkpoint",
            };
            return Verdict {
                checks: vec![Check::fail(check, error)],
                ..Verdict::default()
            }
            .into();
        }
    };
    let (origin, size, index) = (&checkpoint.origin, checkpoint.size, proof.index);
    let verdict = Verdict {
        checks: vec![
            Check::pass(
                "checkpoint",
                format!("{origin} at tree size {size}, signed by its pinned log key"),
            ),
            quorum_check(&checkpoint, trust),
            Check::pass(
                "inclusion",
                format!("the entry with leaf hash {leaf} is at index {index}"),
            ),
        ],
        integrity: Integrity::Verified(String::new()),
        notes: proof
            .extra
            .iter()
            .map(|_| "the proof's extra data is not authenticated, and was not read".into())
            .collect(),
        ..Verdict::default()
    };
    Examined {
        monitor_line: verdict.checks.len(),
        verdict,
        assurance: Some(Assurance::new(
            format!("checkpoint of {origin}"),
            &checkpoint,
            proof.note,
            None,
            trust,
        )),
        subject: Some(Subject {
            checkpoint: (*checkpoint).clone(),
            registries: Vec::new(),
            kind: None,
            first_entry: index,
        }),
        ..Examined::default()
    }
}
