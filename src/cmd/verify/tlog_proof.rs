//! The flags that name the entry of a C2SP tlog-proof.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use onlooker_evidence::trust::Trust;
use onlooker_evidence::verify::monitors::Examined;
use onlooker_evidence::verify::tlog_proof;
use onlooker_evidence::verify::verdict::Verdict;
use onlooker_host::files;
use onlooker_tlog::Hash;
use onlooker_tlog::merkle::leaf_hash;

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

pub fn examine(path: &Path, leaf: &LeafArgs, trust: &Trust) -> Result<Examined> {
    let leaf = leaf.hash()?;
    Ok(match files::read(path, tlog_proof::MAX_BYTES as u64) {
        Ok(file) => tlog_proof::examine(&file, &leaf, trust),
        Err(error) => Verdict::unusable("bundle readable", format!("{error:#}")).into(),
    })
}
