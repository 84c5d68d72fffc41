//! The flags that name the entry of a C2SP tlog-proof or of a Sigsum proof.

use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::monitors::Examined;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_evidence::verify::{sigsum_proof, tlog_proof};
use onlooker_host::files;
use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::{Hash, ed25519};

use crate::auditor::evidence_file;

const MAX_ENTRY_BYTES: u64 = 64 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "For a proof")]
pub struct LeafArgs {
    /// The file whose exact bytes are the log entry, or that a Sigsum proof is of
    #[arg(long, value_name = "FILE")]
    entry: Option<PathBuf>,
    /// The entry's RFC 6962 leaf hash, in hex or base64, in place of --entry
    #[arg(long, value_name = "HASH", value_parser = parse_hash, conflicts_with = "entry")]
    leaf_hash: Option<Hash>,
    /// The origin of the tlog-proof's log, if that is not the name of its key in the policy
    #[arg(long)]
    origin: Option<String>,
    /// A public key, or its file, that may have signed the file of a Sigsum proof (repeatable)
    #[arg(long, value_name = "KEY", value_parser = parse_signer)]
    signer: Vec<ed25519::PublicKey>,
}

fn parse_signer(text: &str) -> Result<ed25519::PublicKey, String> {
    let key = crate::cmd::vkey::parse_key(text)?;
    Ok(key
        .ed25519()
        .ok_or("a Sigsum signer has an Ed25519 key")?
        .clone())
}

fn parse_hash(text: &str) -> Result<Hash, &'static str> {
    let text = text.trim();
    Hash::from_hex(&text.to_ascii_lowercase())
        .or_else(|| Hash::from_base64(text))
        .ok_or("not 32 bytes in hex or base64")
}

impl LeafArgs {
    pub fn is_given(&self) -> bool {
        self.entry.is_some()
            || self.leaf_hash.is_some()
            || self.origin.is_some()
            || !self.signer.is_empty()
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

pub fn examine(path: &Path, args: &LeafArgs, trust: &Trust) -> Result<Examined> {
    let file = match files::read(path, tlog_proof::MAX_BYTES as u64) {
        Ok(file) => file,
        Err(error) => return Ok(Verdict::unusable("bundle readable", format!("{error:#}")).into()),
    };
    if !evidence_file::is_sigsum_proof(path) {
        ensure!(
            args.signer.is_empty(),
            "--signer is for a Sigsum proof, and this file is a tlog-proof"
        );
        return Ok(tlog_proof::examine(
            &file,
            &args.hash()?,
            args.origin.as_deref(),
            trust,
        ));
    }
    let entry = args
        .entry
        .as_ref()
        .filter(|_| !args.signer.is_empty() && args.origin.is_none());
    let entry = entry
        .context("a Sigsum proof needs --entry FILE and --signer KEY, and takes no --origin")?;
    let message = File::open(entry).and_then(sigsum_proof::message_of);
    let message = message.with_context(|| format!("cannot read {}", entry.display()))?;
    Ok(sigsum_proof::examine(&file, &message, &args.signer, trust))
}
