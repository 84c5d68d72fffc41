//! The bundle's checkpoint: the proofs against it, and its anchor.

use std::ops::Range;

use onlooker_tlog::encoding::decimal;
use onlooker_tlog::merkle::verify_inclusion;
use onlooker_tlog::{Checkpoint, Hash, KeyType, Note, note};

use super::{Basis, Source, Stop, malformed, view};
use crate::anchor::rekor2;
use crate::documents::report::utc;
use crate::json;
use crate::tracekit::{Record, spelling};
use crate::trust::RekorPin;
use crate::verify::assurance::Anchor;
use crate::verify::verdict::{Check, Verdict};
use crate::zip::{Archive, ZipError};

const PROOFS: &str = "proofs/records.json";
/// A real entry has a few kilobytes.
const MAX_ANCHOR_BYTES: usize = 1 << 20;

pub(super) fn is_note(name: &str) -> bool {
    name.starts_with("checkpoints/") && name.ends_with(".note")
}

/// Reads just enough of a file that is past `limit` for it to be refused as such.
fn read_capped<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
    limit: usize,
) -> Result<Vec<u8>, ZipError> {
    let mut text = Vec::new();
    archive.reader(name)?.append_to(&mut text, limit + 1)?;
    Ok(text)
}

pub(super) fn read_note<R: Source>(
    archive: &mut Archive<R>,
    name: &str,
) -> Result<Vec<u8>, ZipError> {
    read_capped(archive, name, note::MAX_BYTES)
}

/// The paths are decoded once, since any number of lines can ask for the same one.
pub(super) struct Proofs {
    pub note_name: String,
    tree_size: Option<f64>,
    /// By seq, in order: where its path is in `hashes`.
    paths: Vec<(u64, Range<usize>)>,
    hashes: Vec<Hash>,
}

impl Proofs {
    pub(super) fn read<R: Source>(archive: &mut Archive<R>) -> Result<Self, Stop> {
        let text = archive.read(PROOFS)?;
        let [name, tree_size, inclusion] =
            view(PROOFS, &text)?.pick(["checkpoint", "tree_size", "inclusion"]);
        let name = name.as_str().filter(|name| is_note(name));
        let note_name = name
            .ok_or_else(|| malformed("proofs name no checkpoint note"))?
            .into_owned();
        let mut paths = Vec::new();
        let mut hashes = Vec::new();
        for (seq, path) in inclusion.members() {
            if let Some((seq, path)) = seq
                .as_str()
                .and_then(|seq| decimal(&seq))
                .zip(spelling::proof(path))
            {
                paths.push((seq, hashes.len()..hashes.len() + path.len()));
                hashes.extend(path);
            }
        }
        paths.sort_unstable_by_key(|(seq, _)| *seq);
        Ok(Self {
            note_name,
            tree_size: tree_size.as_f64(),
            paths,
            hashes,
        })
    }

    fn path(&self, seq: u64) -> Option<&[Hash]> {
        let index = self
            .paths
            .binary_search_by_key(&seq, |(seq, _)| *seq)
            .ok()?;
        self.hashes.get(self.paths.get(index)?.1.clone())
    }
}

/// The line for a checkpoint that has opened.
pub(super) fn signed_check(checkpoint: &Checkpoint) -> Check {
    let Checkpoint { origin, size, .. } = checkpoint;
    Check::pass(
        "checkpoint",
        format!("{origin} at tree size {size}, signed by its pinned log key"),
    )
}

impl Basis<'_> {
    pub(super) fn checkpoint_check(&self) -> Check {
        let origin = &self.checkpoint.origin;
        let size = self.checkpoint.size;
        let stated = self.proofs.tree_size;
        if stated == Some(size as f64) && size <= json::MAX_SAFE_INTEGER {
            signed_check(self.checkpoint)
        } else {
            let stated = stated.map_or("no size".into(), |stated| format!("size {stated}"));
            Check::fail(
                "checkpoint",
                format!("{origin} at tree size {size}, but the proofs are for {stated}"),
            )
        }
    }

    pub(super) fn includes(&self, record: &Record) -> bool {
        let Some((seq, path)) = record
            .seq
            .and_then(|seq| Some((seq, self.proofs.path(seq)?)))
        else {
            return false;
        };
        verify_inclusion(
            seq,
            &record.leaf_hash(),
            self.checkpoint.size,
            &self.checkpoint.root,
            path,
        )
        .is_ok()
    }

    /// An anchor is checked if the bundle has one and the trust config pins Rekor.
    pub(super) fn check_anchor<R: Source>(
        &self,
        archive: &mut Archive<R>,
        verdict: &mut Verdict,
    ) -> Result<Option<Anchor>, Stop> {
        let [entry, token] = [("rekor", "json"), ("tsa", "tsr")]
            .map(|(folder, extension)| format!("{folder}/{}.{extension}", self.checkpoint.size));
        let Some(pin) = self
            .trust
            .rekor
            .as_ref()
            .filter(|_| archive.contains(&entry))
        else {
            return Ok(None);
        };
        let token = if archive.contains(&token) {
            read_capped(archive, &token, MAX_ANCHOR_BYTES)?
        } else {
            Vec::new()
        };
        let entry = read_capped(archive, &entry, MAX_ANCHOR_BYTES)?;
        let parsed = json::parse(&entry);
        if entry.len().max(token.len()) > MAX_ANCHOR_BYTES
            || parsed.as_ref().is_err_and(|error| error.fault.is_limit())
        {
            let limit = "the Rekor entry or its timestamp has more than 1 MiB, or 20,000 arrays and objects";
            return Err(Stop::PastOurLimit(limit.into()));
        }
        let anchor = parsed
            .map_err(Box::from)
            .and_then(|entry| self.verify_anchor(&entry, &token, pin));
        verdict.push(match &anchor {
            Ok(Anchor { log, time, .. }) => Check::pass(
                "rekor anchor",
                format!(
                    "checkpoint in {log}, timestamped {} by a pinned TSA",
                    utc(*time)
                ),
            ),
            Err(error) => Check::fail("rekor anchor", error),
        });
        Ok(anchor.ok())
    }

    fn verify_anchor(
        &self,
        entry: &serde_json::Value,
        token: &[u8],
        pin: &RekorPin,
    ) -> Result<Anchor, Box<dyn std::error::Error>> {
        let note = Note::parse(self.note)?;
        let keys = self
            .trust
            .logs
            .iter()
            .filter(|key| key.kind() == KeyType::Ed25519);
        let mut keys = keys.filter(|key| key.name() == self.checkpoint.origin);
        let line = keys.find_map(|key| note.signatures.iter().find(|line| key.matches(line)));
        let anchored = format!("{}\n{}", note.text, line.map_or("", |line| line.line));
        let pins = rekor2::Pins::new(&pin.trusted_root, &pin.publishing_key)?;
        let verified = rekor2::verify(entry, token, anchored.as_bytes(), &pins)?;
        Ok(Anchor {
            log: verified.shard.origin,
            class: pin.class,
            time: verified.time.as_second().try_into()?,
        })
    }
}
