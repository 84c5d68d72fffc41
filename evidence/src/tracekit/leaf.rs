//! A tenant's registry: one 89-byte leaf for each lifecycle record.
//!
//! `type u8 ‖ SHA-256(tenant salt ‖ run_id) ‖ log_id 16 B ‖ seq u64 big-endian ‖ record hash`

use onlooker_tlog::Hash;
use onlooker_tlog::merkle::leaf_hash;

use super::{LogId, Record, spelling};

/// The kind of record that a leaf points to. Its number is the leaf's first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum LeafType {
    /// A `run.registered`.
    RunRegistered = 1,
    /// A `run.final`.
    RunFinal = 2,
    /// A `log.closed`.
    LogClosed = 3,
    /// A `key.retire`.
    KeyRetire = 4,
    /// A `capture.gap` that concerns the whole tenant.
    Gap = 5,
    /// A `trace.tamper` that concerns the whole tenant.
    Tamper = 6,
}

impl LeafType {
    fn from_byte(byte: u8) -> Option<Self> {
        let all = [
            Self::RunRegistered,
            Self::RunFinal,
            Self::LogClosed,
            Self::KeyRetire,
            Self::Gap,
            Self::Tamper,
        ];
        all.into_iter().find(|leaf_type| *leaf_type as u8 == byte)
    }

    /// The `type` of the record that such a leaf points to.
    pub fn name(self) -> &'static str {
        match self {
            Self::RunRegistered => "run.registered",
            Self::RunFinal => "run.final",
            Self::LogClosed => "log.closed",
            Self::KeyRetire => "key.retire",
            Self::Gap => "capture.gap",
            Self::Tamper => "trace.tamper",
        }
    }
}

/// One entry of a registry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leaf {
    /// The kind of record that it points to.
    pub leaf_type: LeafType,
    /// See [`run_hash`].
    pub run_hash: Hash,
    /// The log that holds the record.
    pub log_id: LogId,
    /// The record's position in that log.
    pub seq: u64,
    /// The record's `hash`.
    pub record_hash: Hash,
}

impl Leaf {
    /// The length of every leaf, in bytes.
    pub const SIZE: usize = 89;

    /// `None` for another length or an unknown type.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (leaf_type, rest) = bytes.split_first()?;
        let (run_hash, rest) = rest.split_first_chunk()?;
        let (log_id, rest) = rest.split_first_chunk()?;
        let (seq, record_hash) = rest.split_first_chunk()?;
        Some(Self {
            leaf_type: LeafType::from_byte(*leaf_type)?,
            run_hash: Hash(*run_hash),
            log_id: *log_id,
            seq: u64::from_be_bytes(*seq),
            record_hash: Hash::from_slice(record_hash)?,
        })
    }

    /// The leaf as a registry holds it.
    pub fn encode(&self) -> Vec<u8> {
        [
            &[self.leaf_type as u8][..],
            &self.run_hash.0,
            &self.log_id,
            &self.seq.to_be_bytes(),
            &self.record_hash.0,
        ]
        .concat()
    }

    /// The leaf for `record`, if it is of a type that has leaves and says where it is.
    pub fn of(record: &Record, run_hash: Hash) -> Option<Self> {
        let leaf_type = record.kind.leaf_type()?;
        Some(Self {
            leaf_type,
            run_hash,
            log_id: record.log_id?,
            seq: record.seq?,
            record_hash: record.hash,
        })
    }

    /// Whether type, log id, seq and hash are the record's. The run hash takes the tenant's salt to check.
    pub fn points_to(&self, record: &Record) -> bool {
        Self::of(record, self.run_hash) == Some(*self)
    }
}

/// How a leaf names a run without giving its id away.
pub fn run_hash(tenant_salt: &[u8], run_id: &str) -> Hash {
    Hash::of_parts(&[tenant_salt, run_id.as_bytes()])
}

/// The hash under which a registry holds the leaf `unsalted`, once that names its run.
pub fn salted_leaf_hash(unsalted: &[u8], tenant_salt: &[u8], run_id: &str) -> Option<Hash> {
    let leaf = Leaf {
        run_hash: run_hash(tenant_salt, run_id),
        ..Leaf::parse(unsalted)?
    };
    Some(leaf_hash(&leaf.encode()))
}

const REGISTRY_INFIX: &str = "/registry/";

/// The origin of a tenant's registry: `<log_origin>/registry/<32 hex>`.
pub fn registry_origin(log_origin: &str, tenant_salt: &[u8]) -> String {
    let Hash(id) = Hash::of_parts(&[b"registry ", tenant_salt]);
    format!("{log_origin}{REGISTRY_INFIX}{}", hex::encode(&id[..16]))
}

/// Splits a registry's origin into its log's origin and its id of 32 hex digits. `None` for any other origin.
pub fn parse_registry_origin(origin: &str) -> Option<(&str, &str)> {
    origin
        .rsplit_once(REGISTRY_INFIX)
        .filter(|(_, id)| spelling::lower_hex::<16>(id.as_bytes()).is_some())
}

/// Whether `origin` is that of a registry of the log `log_origin`.
pub fn is_registry_origin(origin: &str, log_origin: &str) -> bool {
    parse_registry_origin(origin).is_some_and(|(log, _)| log == log_origin)
}
