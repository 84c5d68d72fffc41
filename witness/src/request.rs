//! The bodies of `add-checkpoint` and `sign-subtree` (c2sp.org/tlog-witness), and of Tracekit's `register`.

use std::ops::Range;

use onlooker_tlog::encoding::decimal;
use onlooker_tlog::merkle::is_subtree;
use onlooker_tlog::{Checkpoint, Hash, KeyType, Note, SignedCheckpoint, VerifierKey};
use serde::Deserialize;

use crate::refusal::Refusal;

const MAX_PROOF_LINES: usize = 63;
/// The text is stored, so this bounds a row. Real checkpoints have under 200 bytes.
const MAX_TEXT_BYTES: usize = 4096;
const MAX_REGISTERED_ORIGIN_BYTES: usize = 255;

/// A well-formed request, of which nothing is verified yet.
pub struct AddCheckpoint<'a> {
    pub old_size: u64,
    pub proof: Vec<Hash>,
    pub note: Note<'a>,
}

/// The same, for a subtree of the checkpoint's `tree`.
pub struct SignSubtree<'a> {
    pub range: Range<u64>,
    pub hash: Hash,
    pub proof: Vec<Hash>,
    pub note: Note<'a>,
    pub tree: Checkpoint,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Registration {
    pub origin: String,
    pub vkey: VerifierKey,
    checkpoint: String,
}

/// The shape of tlog-witness's requests: `N` lines, a proof, an empty line and a note.
fn split<const N: usize>(body: &[u8]) -> Result<([&str; N], Vec<Hash>, Note<'_>), Refusal> {
    let body = str::from_utf8(body).map_err(|_| Refusal::malformed("the request is not UTF-8"))?;
    let (head, note) = body
        .split_once("\n\n")
        .ok_or_else(|| Refusal::malformed("no empty line comes before the checkpoint"))?;
    let mut lines = head.split('\n');
    let first = std::array::from_fn(|_| lines.next().unwrap_or_default());
    let proof: Option<Vec<Hash>> = lines
        .take(MAX_PROOF_LINES + 1)
        .map(Hash::from_base64)
        .collect();
    let proof = proof
        .ok_or_else(|| Refusal::malformed("a proof line is not 32 bytes in canonical base64"))?;
    if proof.len() > MAX_PROOF_LINES {
        return Err(Refusal::malformed(format!(
            "the proof has more than {MAX_PROOF_LINES} lines"
        )));
    }
    Ok((first, proof, Note::parse(note.as_bytes())?))
}

/// The origin that such a request names, even if it is malformed in other ways.
pub fn claimed_origin(body: &[u8]) -> Option<&str> {
    let (_, note) = str::from_utf8(body).ok()?.split_once("\n\n")?;
    note.split('\n').next()
}

impl<'a> AddCheckpoint<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        let ([old], proof, note) = split(body)?;
        let old_size = old.strip_prefix("old ").and_then(decimal);
        let old_size =
            old_size.ok_or_else(|| Refusal::malformed("the first line is not `old <size>`"))?;
        if note.text.len() > MAX_TEXT_BYTES {
            return Err(Refusal::malformed(format!(
                "the checkpoint's text is over {MAX_TEXT_BYTES} bytes"
            )));
        }
        Ok(Self {
            old_size,
            proof,
            note,
        })
    }

    pub fn origin(&self) -> &'a str {
        self.note.text.split('\n').next().unwrap_or_default()
    }
}

impl<'a> SignSubtree<'a> {
    pub fn parse(body: &'a [u8]) -> Result<Self, Refusal> {
        let ([range, hash], proof, note) = split(body)?;
        let range = range
            .strip_prefix("subtree ")
            .and_then(|range| range.split_once(' '));
        let range = range.and_then(|(start, end)| Some(decimal(start)?..decimal(end)?));
        let range = range
            .ok_or_else(|| Refusal::malformed("the first line is not `subtree <start> <end>`"))?;
        let hash = Hash::from_base64(hash)
            .ok_or_else(|| Refusal::malformed("the second line is not a hash"))?;
        let tree = Checkpoint::parse(note.text)?;
        if note.signatures.len() != 1 {
            return Err(Refusal::malformed(
                "the checkpoint must have exactly one signature line: that of the key which is to sign",
            ));
        }
        if !(is_subtree(&range) || range.start == range.end) || range.end > tree.size {
            return Err(Refusal::malformed(
                "the range is not a subtree of the checkpoint's tree",
            ));
        }
        Ok(Self {
            range,
            hash,
            proof,
            note,
            tree,
        })
    }
}

impl Registration {
    /// The origin that a registration names, even if it is malformed in other ways.
    pub fn claimed_origin(body: &[u8]) -> Option<String> {
        #[derive(Deserialize)]
        struct Named {
            origin: String,
        }
        serde_json::from_slice(body)
            .ok()
            .map(|Named { origin }| origin)
    }

    /// Checks that the key signed a checkpoint of the origin.
    pub fn open(body: &[u8]) -> Result<Self, Refusal> {
        let request: Self = serde_json::from_slice(body).map_err(|_| {
            Refusal::malformed("the body is not JSON with an origin, a valid vkey and a checkpoint")
        })?;
        if request.origin.len() > MAX_REGISTERED_ORIGIN_BYTES {
            return Err(Refusal::malformed(format!(
                "the origin is over {MAX_REGISTERED_ORIGIN_BYTES} bytes"
            )));
        }
        if request.vkey.kind() != KeyType::Ed25519 || request.vkey.name() != request.origin {
            return Err(Refusal::malformed(
                "the vkey is not an Ed25519 key named after the origin",
            ));
        }
        SignedCheckpoint::open(
            request.checkpoint.as_bytes(),
            &request.origin,
            [&request.vkey],
            [],
        )?;
        Ok(request)
    }
}
