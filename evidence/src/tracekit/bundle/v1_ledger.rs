//! A ledger of format v1: JSON lines, each signed by one key and chained to the line before.

use std::collections::BTreeSet;
use std::io::{self, BufRead, Read};

use onlooker_tlog::Hash;
use onlooker_tlog::ed25519::PublicKey;
use onlooker_tlog::encoding::from_base64;
use rayon::prelude::*;

use super::schema;
use crate::json::{self, Fault, Json};
use crate::tracekit::keys::RecordKey;
use crate::tracekit::{Claim, ZERO_HASH, spelling};
use crate::verify::verdict::Problems;

/// Format v1 has no limit of its own.
const MAX_LINE: usize = 16 << 20;
const BATCH_BYTES: usize = 1 << 20;
const SIGNATURES_AT_ONCE: usize = 32;

/// Why a v1 ledger could not be checked. None of these says that the ledger is bad.
#[derive(Debug, thiserror::Error)]
pub enum V1LedgerError {
    /// The key file holds no usable key.
    #[error("the v1 key is not an Ed25519 public key of 32 raw bytes, or their base64")]
    Key,
    /// The ledger could not be read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The file is empty, or is not JSON lines at all.
    #[error("it holds no v1 record; a ledger has one JSON object on each line")]
    NoRecord,
    /// The line of this number is past our limit.
    #[error("line {0} is longer than 16 MiB")]
    LongLine(u64),
    /// The line of this number is JSON that languages read differently.
    #[error("line {0} is not strict JSON: {1}")]
    Json(u64, json::Error),
}

/// A v1 ledger that has been read and checked, ready to be compared with the bridge of any number of bundles.
#[derive(Debug)]
pub struct V1Ledger {
    pub(super) kid: String,
    /// The first few, each with the seq of its record if that has one.
    pub(super) faults: Vec<(Option<u64>, String)>,
    /// The highest few seqs.
    pub(super) highest_seqs: BTreeSet<u64>,
    /// The seq, hash and reason of each record that retires a key.
    pub(super) retirements: BTreeSet<(u64, String, String)>,
    next_seq: u64,
    head: String,
}

/// One record, with what is wrong with it taken alone.
struct Entry {
    seq: Option<u64>,
    hash: String,
    prev_hash: String,
    faults: Vec<String>,
    is_signed: bool,
    /// Its reason, if it retires a key.
    retirement: Option<String>,
}

impl V1Ledger {
    /// Reads a `ledger.jsonl` under the key in a `signer.pub`, in bounded memory.
    pub fn read(mut ledger: impl BufRead + Send, key_file: &[u8]) -> Result<Self, V1LedgerError> {
        let key = RecordKey::new(read_key(key_file).ok_or(V1LedgerError::Key)?);
        let mut checked = Self {
            kid: format!("ed25519:{:.16}", Hash::of(key.public().as_bytes()).to_hex()),
            faults: Vec::new(),
            highest_seqs: BTreeSet::new(),
            retirements: BTreeSet::new(),
            next_seq: 0,
            head: ZERO_HASH.to_hex(),
        };
        let mut line_count = 0;
        let mut batch = read_batch(&mut ledger, &mut line_count)?;
        while !batch.is_empty() {
            let check = |lines| check_lines(lines, &key, &checked.kid);
            let (chunks, next): (Vec<_>, _) = rayon::join(
                || batch.par_chunks(SIGNATURES_AT_ONCE).map(check).collect(),
                || read_batch(&mut ledger, &mut line_count),
            );
            for entries in chunks {
                entries?.into_iter().for_each(|entry| checked.take(entry));
            }
            batch = next?;
        }
        if checked.highest_seqs.is_empty() {
            return Err(V1LedgerError::NoRecord);
        }
        Ok(checked)
    }

    fn take(&mut self, mut entry: Entry) {
        let Some(seq) = entry.seq else {
            return self.add_fault(None, "a v1 record has no seq".into());
        };
        if seq != self.next_seq || entry.prev_hash != self.head {
            entry.faults.push("does not continue the chain".into());
        }
        if !entry.is_signed {
            entry.faults.push("signature invalid".into());
        }
        for fault in entry.faults {
            self.add_fault(Some(seq), format!("v1 seq {seq}: {fault}"));
        }
        if let Some(reason) = entry.retirement
            && (entry.is_signed || self.retirements.len() < Problems::SHOWN)
        {
            self.retirements.insert((seq, entry.hash.clone(), reason));
        }
        self.highest_seqs.insert(seq);
        if self.highest_seqs.len() > Problems::SHOWN {
            self.highest_seqs.pop_first();
        }
        self.next_seq = seq + 1;
        self.head = entry.hash;
    }

    fn add_fault(&mut self, seq: Option<u64>, fault: String) {
        if self.faults.len() < Problems::SHOWN {
            self.faults.push((seq, fault));
        }
    }
}

/// A raw key may begin or end with a byte that looks like white space, so its length is tried first.
fn read_key(file: &[u8]) -> Option<PublicKey> {
    if file.len() == 32 {
        return PublicKey::from_bytes(file);
    }
    let trimmed = without_bom(file).trim_ascii();
    PublicKey::from_bytes(trimmed)
        .or_else(|| PublicKey::from_bytes(&from_base64(str::from_utf8(trimmed).ok()?)?))
}

fn without_bom(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

/// The next lines, each with its number.
fn read_batch(
    ledger: &mut impl BufRead,
    line_count: &mut u64,
) -> Result<Vec<(u64, Vec<u8>)>, V1LedgerError> {
    let mut lines = Vec::new();
    let mut bytes = 0;
    while bytes < BATCH_BYTES {
        let mut line = Vec::new();
        let mut limited = ledger.by_ref().take(MAX_LINE as u64 + 1);
        if limited.read_until(b'\n', &mut line)? == 0 {
            break;
        }
        *line_count += 1;
        if line.len() > MAX_LINE {
            return Err(V1LedgerError::LongLine(*line_count));
        }
        bytes += line.len() + size_of::<Entry>();
        lines.push((*line_count, line));
    }
    Ok(lines)
}

fn check_lines(
    lines: &[(u64, Vec<u8>)],
    key: &RecordKey,
    kid: &str,
) -> Result<Vec<Entry>, V1LedgerError> {
    let mut entries = Vec::new();
    let mut claims = Vec::new();
    for (number, line) in lines {
        match json::view(without_bom(line)) {
            Ok(record) if record.is_object() => {
                let (entry, claim) = read_record(record, kid);
                entries.push(entry);
                claims.push(claim);
            }
            // A v1 signer leaves the line that a crash tore, and goes on after it.
            Ok(_) => {}
            Err(error) if error.fault == Fault::Syntax => {}
            Err(error) => return Err(V1LedgerError::Json(*number, error)),
        }
    }
    for (entry, is_good) in entries.iter_mut().zip(key.verify_each(&claims)) {
        entry.is_signed &= is_good;
    }
    Ok(entries)
}

fn read_record(record: Json<'_>, kid: &str) -> (Entry, Claim) {
    let [event, elided, hash, own_kid, signature] =
        record.pick(["event", "elided", "hash", "kid", "sig"]);
    // An elided record keeps its place in the chain and its signature, but not its event.
    let is_elided = elided.is_true();
    let [seq, prev_hash, data] =
        if is_elided { record } else { event }.pick(["seq", "prev_hash", "data"]);
    let mut faults = Vec::new();
    if !is_elided {
        if !hash.is(&Hash::of(canonical(event)).to_hex()) {
            faults.push("hash mismatch".into());
        }
        faults.extend(schema::v1::faults(event));
    }
    let retirement = data
        .exactly(["kind", "reason"])
        .filter(|[kind, _]| kind.is("key_retire"))
        .map(|[_, reason]| format!("{reason:.100}"));
    let entry = Entry {
        seq: seq.as_u64(),
        hash: format!("{hash:.65}"),
        prev_hash: format!("{prev_hash:.65}"),
        faults,
        is_signed: own_kid.is(kid),
        retirement,
    };
    // Hashes are hex, which needs no escapes.
    let signed = format!(
        r#"{{"hash":"{}","prev_hash":"{}","seq":{}}}"#,
        entry.hash,
        entry.prev_hash,
        entry.seq.unwrap_or_default()
    );
    let claim = Claim {
        kid: None,
        alg_is_ed25519: true,
        signature: spelling::bytes(signature).and_then(|bytes| bytes.try_into().ok()),
        message: signed.into(),
    };
    (entry, claim)
}

/// What format v1 hashes. It is JCS but for two things: keys are in code-point order, and a whole float keeps its
/// `.0` unless something in the text looks like a number with an exponent.
fn canonical(event: Json<'_>) -> Vec<u8> {
    let mut writer = Writer {
        text: Vec::with_capacity(event.as_bytes().len()),
        marks_floats: true,
        has_floats: false,
        needs_exponent: false,
    };
    writer.write(event);
    if writer.has_floats && (writer.needs_exponent || has_exponent(&writer.text)) {
        writer.text.clear();
        writer.marks_floats = false;
        writer.write(event);
    }
    writer.text
}

fn has_exponent(text: &[u8]) -> bool {
    memchr::memchr2_iter(b'e', b'E', text).any(|at| {
        let (before, from_letter) = text.split_at(at);
        before.last().is_some_and(u8::is_ascii_digit)
            && matches!(
                from_letter,
                [_, b'0'..=b'9', ..] | [_, b'+' | b'-', b'0'..=b'9', ..]
            )
    })
}

struct Writer {
    text: Vec<u8>,
    marks_floats: bool,
    has_floats: bool,
    /// Whether Python would have written some float with an exponent.
    needs_exponent: bool,
}

impl Writer {
    fn write(&mut self, value: Json<'_>) {
        if value.is_object() {
            let mut members: Vec<_> = value.members().collect();
            members.sort_by_cached_key(|(key, _)| key.as_str());
            self.text.push(b'{');
            for (index, (key, member)) in members.into_iter().enumerate() {
                self.text.extend((index > 0).then_some(b','));
                self.write(key);
                self.text.push(b':');
                self.write(member);
            }
            self.text.push(b'}');
        } else if value.is_array() {
            self.text.push(b'[');
            for (index, item) in value.items().enumerate() {
                self.text.extend((index > 0).then_some(b','));
                self.write(item);
            }
            self.text.push(b']');
        } else if value.is_string() && !value.as_bytes().contains(&b'\\') {
            self.text.extend_from_slice(value.as_bytes());
        } else if let Some(float) = value.as_f64().filter(|_| value.as_i64().is_none())
            && self.marks_floats
        {
            self.has_floats = true;
            self.needs_exponent |= float != 0.0 && !(1e-4..1e16).contains(&float.abs());
            self.text.extend(format!("{float:?}").bytes());
        } else {
            self.text.extend(json::canonical(&value.to_value()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_and_keys_are_written_as_a_v1_signer_writes_them() {
        for (text, written) in [
            (
                r#"{"b": 2.0, "a": [0.5, -0.0, 1]}"#,
                r#"{"a":[0.5,-0.0,1],"b":2.0}"#,
            ),
            (r#"{"b": 2.0, "a": "3e4"}"#, r#"{"a":"3e4","b":2}"#),
            (r#"[2.0, 0.00001]"#, "[2,0.00001]"),
            (
                r#"{"\ud83d\ude00": 1, "\uffff": "\n"}"#,
                "{\"\u{ffff}\":\"\\n\",\"😀\":1}",
            ),
        ] {
            assert_eq!(
                canonical(json::view(text.as_bytes()).unwrap()),
                written.as_bytes()
            );
        }
    }
}
