//! The bundle's checkpoint: the proofs against it, and its anchor.

use onlooker_tlog::encoding::decimal;
use onlooker_tlog::merkle::verify_inclusion;
use onlooker_tlog::{KeyType, Note, note};

use super::{Basis, Source, Stop, malformed, view};
use crate::anchor::rekor2;
use crate::assurance::Anchor;
use crate::json::{self, Json};
use crate::report::utc;
use crate::tracekit::{Record, spelling};
use crate::trust::RekorPin;
use crate::verdict::{Check, Status, Verdict};
use crate::zip::{Archive, ZipError};

pub(super) const PROOFS: &str = "proofs/records.json";
/// A real entry has a few kilobytes.
const MAX_ANCHOR_BYTES: usize = 1 << 20;

pub(super) fn is_note(name: &str) -> bool {
    name.starts_with("checkpoints/") && name.ends_with(".note")
}

/// Reads just enough of a note that is too large for it to be refused as such.
pub(super) fn read_note<R: Source>(archive: &mut Archive<R>, name: &str) -> Result<Vec<u8>, ZipError> {
    let mut text = Vec::new();
    archive.reader(name)?.append_to(&mut text, note::MAX_BYTES + 1)?;
    Ok(text)
}

pub(super) struct Proofs<'a> {
    pub note_name: String,
    tree_size: Json<'a>,
    /// By seq, in order.
    inclusion: Vec<(u64, Json<'a>)>,
}

impl<'a> Proofs<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Result<Self, Stop> {
        let [name, tree_size, paths] = view(PROOFS, text)?.pick(["checkpoint", "tree_size", "inclusion"]);
        let name = name.as_str().filter(|name| is_note(name));
        let note_name = name.ok_or_else(|| malformed("proofs name no checkpoint note"))?.into_owned();
        // Only the one record of a tree of one has an empty path. Dropping the others keeps this smaller than the file.
        let plausible = |(seq, path): &(u64, Json<'_>)| *seq == 0 || path.as_bytes().len() > 44;
        let paths = paths.members().filter_map(|(seq, path)| Some((decimal(&seq.as_str()?)?, path)));
        let mut inclusion: Vec<_> = paths.filter(plausible).collect();
        inclusion.sort_unstable_by_key(|(seq, _)| *seq);
        Ok(Self { note_name, tree_size, inclusion })
    }

    fn path(&self, seq: u64) -> Option<Vec<onlooker_tlog::Hash>> {
        let index = self.inclusion.binary_search_by_key(&seq, |(seq, _)| *seq).ok()?;
        spelling::proof(self.inclusion.get(index)?.1)
    }
}

impl Basis<'_> {
    pub(super) fn checkpoint_check(&self) -> Check {
        let (origin, size) = (&self.checkpoint.origin, self.checkpoint.size);
        let stated = self.proofs.tree_size;
        if stated.as_f64() == Some(size as f64) && size <= json::MAX_SAFE_INTEGER {
            Check::pass("checkpoint", format!("{origin} at tree size {size}, signed by its pinned log key"))
        } else {
            Check::fail("checkpoint", format!("{origin} at tree size {size}, but the proofs are for size {stated:.40}"))
        }
    }

    pub(super) fn includes(&self, record: &Record) -> bool {
        let Some((seq, path)) = record.seq.and_then(|seq| Some((seq, self.proofs.path(seq)?))) else { return false };
        verify_inclusion(seq, &record.leaf_hash(), self.checkpoint.size, &self.checkpoint.root, &path).is_ok()
    }

    /// An anchor is checked if the bundle has one and the trust config pins Rekor.
    pub(super) fn check_anchor<R: Source>(
        &self,
        archive: &mut Archive<R>,
        note: &[u8],
        verdict: &mut Verdict,
    ) -> Result<Option<Anchor>, Stop> {
        let [entry, token] = [("rekor", "json"), ("tsa", "tsr")]
            .map(|(folder, extension)| format!("{folder}/{}.{extension}", self.checkpoint.size));
        let Some(pin) = self.trust.rekor.as_ref().filter(|_| archive.contains(&entry)) else { return Ok(None) };
        let token = if archive.contains(&token) { archive.read(&token)? } else { Vec::new() };
        let anchor = self.verify_anchor(&archive.read(&entry)?, &token, note, pin);
        verdict.push(match &anchor {
            Ok(Anchor { log, time, .. }) => {
                Check::pass("rekor anchor", format!("checkpoint in {log}, timestamped {} by a pinned TSA", utc(*time)))
            }
            Err(error) => Check::new(Status::Fail, "rekor anchor", error),
        });
        Ok(anchor.ok())
    }

    fn verify_anchor(
        &self,
        entry: &[u8],
        token: &[u8],
        note: &[u8],
        pin: &RekorPin,
    ) -> Result<Anchor, Box<dyn std::error::Error>> {
        if entry.len().max(token.len()) > MAX_ANCHOR_BYTES {
            return Err("the entry or the timestamp is larger than 1 MiB".into());
        }
        let note = Note::parse(note)?;
        let keys = self.trust.logs.iter().filter(|key| key.kind() == KeyType::Ed25519);
        let mut keys = keys.filter(|key| key.name() == self.checkpoint.origin);
        let line = keys.find_map(|key| note.signatures.iter().find(|line| key.matches(line)));
        let anchored = format!("{}\n{}", note.text, line.map_or("", |line| line.line));
        let pins = rekor2::Pins::new(&pin.trusted_root, &pin.publishing_key)?;
        let verified = rekor2::verify(&json::parse(entry)?, token, anchored.as_bytes(), &pins)?;
        Ok(Anchor { log: verified.shard.origin, class: pin.class, time: verified.time.as_second().try_into()? })
    }
}
