//! A record line: `{"v": 2, "event", "hash", "alg", "kid", "sig"}`.
//!
//! Fields are read from the event's canonical form, so two spellings of one record can never be judged differently.

use jiff::Timestamp;
use onlooker_tlog::Hash;

use super::keys::Epoch;
use super::{ALGORITHM, LeafType, SIGNER_RUN_ID, SIGNER_TENANT, spelling};
use crate::json::{self, Canonical, Json};
use crate::time;

/// The random id that a log puts in each of its records.
pub type LogId = [u8; 16];

/// Why a line is not a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    /// The line is not strict JSON.
    #[error("not strict JSON: {0}")]
    Json(#[from] json::Error),
    /// The line lacks the six members, version 2 or a well-formed `hash`.
    #[error("not a v2 record")]
    Shape,
}

/// What the rules need of a record. It holds no name and no content. A field that is missing or of the wrong type is
/// `None`, which equals nothing that a rule expects.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The hash that the line claims. The tree commits to this alone.
    pub hash: Hash,
    /// Whether that is the event's hash. If not, nothing vouches for the fields below.
    pub hash_matches: bool,
    /// Whether `event` is a JSON object.
    pub event_is_object: bool,
    /// The position in the log that the record claims.
    pub seq: Option<u64>,
    /// The hash of the log's record before it.
    pub prev_hash: Option<Hash>,
    /// The log that it claims to be in.
    pub log_id: Option<LogId>,
    /// See [`tenant_digest`].
    pub tenant: Hash,
    /// Identifies the pair (`tenant`, `run_id`); see [`run_digest`].
    pub run: Hash,
    /// Whether `run_id` is the signer's own, in any tenant.
    pub in_signer_run: bool,
    /// Its position in its run.
    pub run_seq: Option<u64>,
    /// The hash of the run's record before it.
    pub run_prev_hash: Option<Hash>,
    /// When the signer wrote it, by the signer's clock.
    pub ts: Option<Timestamp>,
    /// Its type, and what it says if it is a lifecycle record.
    pub kind: Kind,
    /// The registries that must hold a leaf for it, if any.
    pub owed: Option<Owed>,
}

/// What a lifecycle record says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `run.registered`, which begins a run.
    RunRegistered,
    /// `run.final`, which ends a run.
    RunFinal {
        /// The `run_seq` of the record before it.
        head_run_seq: Option<u64>,
        /// The hash of the record before it.
        head_hash: Option<Hash>,
    },
    /// `signer.epoch`, which declares record keys.
    Epoch(Epoch),
    /// `key.retire`, which ends a record key.
    KeyRetire {
        /// The key that is retired.
        kid: Option<Hash>,
        /// The last record that the key may sign.
        last_seq: Option<u64>,
    },
    /// `log.closed`, which ends the log.
    LogClosed {
        /// The log's last seq, which should be this record's own.
        final_seq: Option<u64>,
    },
    /// `capture.gap`: something went unrecorded.
    Gap {
        /// Whether it concerns every tenant, and not one run.
        tenant_level: bool,
        /// Its `kind`, if that is one plain word and so is safe to publish.
        kind: Option<Box<str>>,
    },
    /// `trace.tamper`: the signer found something changed.
    Tamper {
        /// Whether it concerns every tenant, and not one run.
        tenant_level: bool,
        /// Its `kind`, if that is one plain word and so is safe to publish.
        kind: Option<Box<str>>,
    },
    /// Any other type, whether or not this release knows it.
    Other,
}

/// Which registries must hold a leaf for a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owed {
    /// That of the record's tenant, which begins with its first such leaf.
    OwnTenant(LeafType),
    /// That of every tenant whose registry has begun.
    EveryTenant(LeafType),
}

/// A record's signature, ready to be checked later or on another thread. The tree does not cover it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The key that the record names.
    pub kid: Option<Hash>,
    /// Whether `alg` is `ed25519`.
    pub alg_is_ed25519: bool,
    /// `sig`, if it is 64 bytes of base64.
    pub signature: Option<[u8; 64]>,
    /// What the key must have signed.
    pub message: Vec<u8>,
}

/// A record's event in canonical form, for a reader that wants more than the summary.
#[derive(Clone, Copy, Debug, Default)]
pub struct Event<'a> {
    /// The whole event. Each other field is the member of that name, which may be absent.
    pub whole: Json<'a>,
    /// How the signer got a call's arguments.
    pub args_source: Json<'a>,
    /// The body, whose shape depends on the type.
    pub data: Json<'a>,
    /// Additions that a verifier need not understand, by name.
    pub ext: Json<'a>,
    /// The log's id.
    pub log_id: Json<'a>,
    /// The hash of the log's record before it.
    pub prev_hash: Json<'a>,
    /// The run's name within its tenant.
    pub run_id: Json<'a>,
    /// The hash of the run's record before it.
    pub run_prev_hash: Json<'a>,
    /// The position in the run.
    pub run_seq: Json<'a>,
    /// The position in the log.
    pub seq: Json<'a>,
    /// What captured the event, such as `hook` or `gateway`.
    pub source: Json<'a>,
    /// The tenant's name.
    pub tenant: Json<'a>,
    /// How strong the evidence of a tool call is.
    pub tier: Json<'a>,
    /// The tool call that the event concerns.
    pub tool_call_id: Json<'a>,
    /// The time.
    pub ts: Json<'a>,
    /// The record type, such as `run.final`.
    pub r#type: Json<'a>,
}

impl Record {
    /// Fails only if the line is not strict JSON, or not a six-key v2 record with a well-formed `hash`.
    pub fn parse(line: &[u8]) -> Result<(Self, Claim), RecordError> {
        Self::read(&Canonical::parse(line)?).map(|(record, claim, _)| (record, claim))
    }

    /// Like [`Record::parse`], and also lends the event.
    pub fn read(line: &Canonical) -> Result<(Self, Claim, Event<'_>), RecordError> {
        let [alg, event, spelt_hash, kid, sig] = envelope(line.json()).ok_or(RecordError::Shape)?;
        let hash = spelling::hash(spelt_hash).ok_or(RecordError::Shape)?;
        let event = Event::read(event);
        let claim = Claim {
            kid: spelling::hash(kid),
            alg_is_ed25519: alg.unquoted() == Some(ALGORITHM.as_bytes()),
            signature: spelling::bytes(sig).and_then(|bytes| bytes.try_into().ok()),
            message: event.signature_message(alg, spelt_hash, kid),
        };
        let kind = event.kind();
        let in_signer_run = event.run_id.unquoted() == Some(SIGNER_RUN_ID.as_bytes());
        let record = Self {
            hash,
            hash_matches: Hash::of(event.whole.as_bytes()) == hash,
            event_is_object: event.whole.is_object(),
            seq: event.seq.as_u64(),
            prev_hash: spelling::hash(event.prev_hash),
            log_id: event.log_id.unquoted().and_then(spelling::lower_hex),
            tenant: Hash::of(event.tenant.as_bytes()),
            run: pair_digest(event.tenant.as_bytes(), event.run_id.as_bytes()),
            in_signer_run,
            run_seq: event.run_seq.as_u64(),
            run_prev_hash: spelling::hash(event.run_prev_hash),
            ts: event.ts.as_str().and_then(|ts| time::parse(&ts)),
            owed: kind.owed(in_signer_run && !event.tenant.is(SIGNER_TENANT)),
            kind,
        };
        Ok((record, claim, event))
    }

    /// The record's leaf hash in the record tree.
    pub fn leaf_hash(&self) -> Hash {
        onlooker_tlog::merkle::leaf_hash(&self.hash.0)
    }

    /// `ts` in whole Unix seconds; a time before 1970 is 0.
    pub fn unix_time(&self) -> Option<u64> {
        self.ts.map(time::unix_seconds)
    }
}

/// `[a-z_]{1,40}`
fn plain_word(value: Json<'_>) -> Option<Box<str>> {
    let word = value.as_str()?;
    let is_plain = word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'_'));
    (is_plain && (1..=40).contains(&word.len())).then(|| word.into())
}

/// Canonical keys are sorted, so the six can come in one order only.
fn envelope(line: Json<'_>) -> Option<[Json<'_>; 5]> {
    let mut members = line.members();
    let mut next = |wanted: &[u8]| {
        members
            .next()
            .filter(|(key, _)| key.unquoted() == Some(wanted))
            .map(|found| found.1)
    };
    let fields = [
        next(b"alg")?,
        next(b"event")?,
        next(b"hash")?,
        next(b"kid")?,
        next(b"sig")?,
    ];
    (next(b"v")?.as_bytes() == b"2" && members.next().is_none()).then_some(fields)
}

impl<'a> Event<'a> {
    fn read(whole: Json<'a>) -> Self {
        let mut event = Self {
            whole,
            ..Self::default()
        };
        for (key, value) in whole.members() {
            *match key.unquoted().unwrap_or_default() {
                b"args_source" => &mut event.args_source,
                b"data" => &mut event.data,
                b"ext" => &mut event.ext,
                b"log_id" => &mut event.log_id,
                b"prev_hash" => &mut event.prev_hash,
                b"run_id" => &mut event.run_id,
                b"run_prev_hash" => &mut event.run_prev_hash,
                b"run_seq" => &mut event.run_seq,
                b"seq" => &mut event.seq,
                b"source" => &mut event.source,
                b"tenant" => &mut event.tenant,
                b"tier" => &mut event.tier,
                b"tool_call_id" => &mut event.tool_call_id,
                b"ts" => &mut event.ts,
                b"type" => &mut event.r#type,
                _ => continue,
            } = value;
        }
        event
    }

    fn kind(&self) -> Kind {
        let field = |name| self.data.get(name);
        match self.r#type.unquoted().unwrap_or_default() {
            b"run.registered" => Kind::RunRegistered,
            b"run.final" => Kind::RunFinal {
                head_run_seq: field("head_run_seq").as_u64(),
                head_hash: spelling::hash(field("head_hash")),
            },
            b"signer.epoch" => Kind::Epoch(Epoch::new(self.data)),
            b"key.retire" => Kind::KeyRetire {
                kid: spelling::hash(field("kid")),
                last_seq: field("last_seq").as_u64(),
            },
            b"log.closed" => Kind::LogClosed {
                final_seq: field("final_seq").as_u64(),
            },
            b"capture.gap" => Kind::Gap {
                tenant_level: field("tenant_level").is_true(),
                kind: plain_word(field("kind")),
            },
            b"trace.tamper" => Kind::Tamper {
                tenant_level: field("tenant_level").is_true(),
                kind: plain_word(field("kind")),
            },
            _ => Kind::Other,
        }
    }

    /// The values are canonical and the keys in order, so joining them gives JCS.
    fn signature_message(&self, alg: Json<'_>, hash: Json<'_>, kid: Json<'_>) -> Vec<u8> {
        let mut message = Vec::with_capacity(640);
        for (key, value) in [
            (r#"{"alg":"#, alg),
            (r#","hash":"#, hash),
            (r#","kid":"#, kid),
            (r#","log_id":"#, self.log_id),
            (r#","prev_hash":"#, self.prev_hash),
            (r#","run_id":"#, self.run_id),
            (r#","run_prev_hash":"#, self.run_prev_hash),
            (r#","run_seq":"#, self.run_seq),
            (r#","seq":"#, self.seq),
            (r#","t":"tracekit.record.v2","tenant":"#, self.tenant),
        ] {
            message.extend_from_slice(key.as_bytes());
            message.extend_from_slice(if value.exists() {
                value.as_bytes()
            } else {
                b"null"
            });
        }
        message.push(b'}');
        message
    }
}

impl Kind {
    /// The type of a leaf that points to a record of this kind.
    pub fn leaf_type(&self) -> Option<LeafType> {
        match self {
            Self::RunRegistered => Some(LeafType::RunRegistered),
            Self::RunFinal { .. } => Some(LeafType::RunFinal),
            Self::LogClosed { .. } => Some(LeafType::LogClosed),
            Self::KeyRetire { .. } => Some(LeafType::KeyRetire),
            Self::Gap { .. } => Some(LeafType::Gap),
            Self::Tamper { .. } => Some(LeafType::Tamper),
            Self::Epoch(_) | Self::Other => None,
        }
    }

    fn owed(&self, in_a_tenants_signer_run: bool) -> Option<Owed> {
        let leaf_type = self.leaf_type()?;
        match self {
            Self::RunRegistered | Self::RunFinal { .. } => Some(Owed::OwnTenant(leaf_type)),
            Self::Gap { .. } if in_a_tenants_signer_run => Some(Owed::OwnTenant(leaf_type)),
            Self::Gap {
                tenant_level: false,
                ..
            }
            | Self::Tamper {
                tenant_level: false,
                ..
            } => None,
            _ => Some(Owed::EveryTenant(leaf_type)),
        }
    }
}

/// The [`Record::tenant`] of a tenant's records.
pub fn tenant_digest(tenant: &str) -> Hash {
    Hash::of(json::canonical(&tenant.into()))
}

/// The [`Record::run`] of a run's records.
pub fn run_digest(tenant: &str, run_id: &str) -> Hash {
    pair_digest(
        &json::canonical(&tenant.into()),
        &json::canonical(&run_id.into()),
    )
}

/// Canonical JSON holds no newline, so no two pairs join to the same bytes.
fn pair_digest(tenant: &[u8], run_id: &[u8]) -> Hash {
    Hash::of_parts(&[tenant, b"\n", run_id])
}
