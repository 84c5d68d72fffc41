//! A small Tracekit log in memory, for the demo and for tests. It writes what a signer would, unless told to misbehave.
//!
//! To fork a log, clone it and write something else to each. Its keys follow from its origin, so they are no secret.

mod served;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};

use onlooker_tlog::ed25519::SPKI_PREFIX;
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, KeyError, Signer, VerifierKey};
use serde_json::{Value, json};

pub use self::served::Tree;
use super::{ALGORITHM, Leaf, Owed, Record, SIGNER_RUN_ID, SIGNER_TENANT, ZERO_HASH};
use super::{registry_origin, run_hash, spell_hash};
use crate::documents::report::utc;
use crate::json;

/// A record log with its registries.
#[derive(Clone, Debug)]
pub struct Log {
    /// The record log.
    pub records: Tree,
    /// By tenant.
    pub registries: BTreeMap<String, Tree>,
    /// Signs the next record.
    pub record_key: Signer,
    /// The `ts` of the next record, in Unix seconds.
    pub time: u64,
    /// As `metrics.serve_records`.
    pub serves_records: bool,
    head: Hash,
    /// The `run_seq` and hash of each run's last record.
    runs: HashMap<(String, String), (u64, Hash)>,
}

/// A record key, the same for the same `label`.
pub fn record_key(label: &str) -> Result<Signer, KeyError> {
    Signer::new(
        "record-key",
        &Hash::of_parts(&[b"sample record key ", label.as_bytes()]).0,
    )
}

fn spki(key: &Signer) -> Vec<u8> {
    [SPKI_PREFIX, key.vkey().public()].concat()
}

/// As records and `--allow` spell it.
pub fn kid(key: &Signer) -> String {
    spell_hash(&Hash::of(spki(key)))
}

impl Log {
    /// A log of one record, the `signer.epoch` of its first key, dated `time`.
    pub fn new(origin: &str, time: u64) -> Result<Self, KeyError> {
        let mut log = Self::empty(origin, time)?;
        log.declare_key();
        Ok(log)
    }

    /// The same, for a log that continues a format v1 ledger.
    pub fn bridged(origin: &str, time: u64, bridge: Value) -> Result<Self, KeyError> {
        let mut log = Self::empty(origin, time)?;
        log.write_own(
            "signer.epoch",
            json!({ "keys": [log.declaration()], "bridge": bridge }),
        );
        Ok(log)
    }

    fn empty(origin: &str, time: u64) -> Result<Self, KeyError> {
        Ok(Self {
            records: Tree::new(origin, origin)?,
            registries: BTreeMap::new(),
            record_key: record_key(origin)?,
            time,
            serves_records: true,
            head: ZERO_HASH,
            runs: HashMap::new(),
        })
    }

    /// The record log's origin.
    pub fn origin(&self) -> &str {
        self.vkey().name()
    }

    /// The key that signs the record log's notes.
    pub fn vkey(&self) -> &VerifierKey {
        self.records.signer.vkey()
    }

    /// The number of records.
    pub fn size(&self) -> u64 {
        self.records.size()
    }

    /// Writes a whole run, of `calls` + 2 records.
    pub fn run(&mut self, tenant: &str, run_id: &str, calls: u64) {
        self.register(tenant, run_id);
        for call in 0..calls {
            self.write(
                tenant,
                run_id,
                "tool.call",
                json!({ "tool_use_id": call.to_string(), "name": "sample-tool", "input": {} }),
            );
        }
        self.finish(tenant, run_id);
    }

    /// Writes a run's `run.registered`. Like each method that writes one record, it gives that record's seq.
    pub fn register(&mut self, tenant: &str, run_id: &str) -> u64 {
        let identity = json!({ "scheme": "uid", "subject": "1000", "attested": true });
        self.write(
            tenant,
            run_id,
            "run.registered",
            json!({ "agent": { "name": "sample" }, "identity": identity }),
        )
    }

    /// Writes a run's `run.final`.
    pub fn finish(&mut self, tenant: &str, run_id: &str) -> u64 {
        let (run_seq, hash) = self
            .runs
            .get(&(tenant.into(), run_id.into()))
            .copied()
            .unwrap_or_default();
        self.write(
            tenant,
            run_id,
            "run.final",
            json!({ "head_run_seq": run_seq, "head_hash": spell_hash(&hash) }),
        )
    }

    /// A gap that concerns every tenant.
    pub fn gap(&mut self) -> u64 {
        self.write_own(
            "capture.gap",
            json!({ "tenant_level": true, "kind": "witness_failed", "reason": "no answer" }),
        )
    }

    /// Writes `log.closed`.
    pub fn close(&mut self) -> u64 {
        self.write_own("log.closed", json!({ "final_seq": self.size() }))
    }

    /// Declares `key` and retires the one before it. A monitor wants the [`kid`] of both in `--allow`.
    pub fn rotate_key(&mut self, key: Signer) {
        let old = std::mem::replace(&mut self.record_key, key);
        let last_seq = self.declare_key().saturating_sub(1);
        self.write_own(
            "key.retire",
            json!({ "kid": kid(&old), "last_seq": last_seq }),
        );
    }

    fn declaration(&self) -> Value {
        json!({ "kid": kid(&self.record_key), "alg": ALGORITHM, "spki": to_base64(spki(&self.record_key)) })
    }

    fn declare_key(&mut self) -> u64 {
        self.write_own("signer.epoch", json!({ "keys": [self.declaration()] }))
    }

    /// A record of the signer's own run.
    pub fn write_own(&mut self, kind: &str, data: Value) -> u64 {
        self.write(SIGNER_TENANT, SIGNER_RUN_ID, kind, data)
    }

    /// Writes the next record of a run, of type `kind`.
    pub fn write(&mut self, tenant: &str, run_id: &str, kind: &str, data: Value) -> u64 {
        self.append(&self.seal(&self.event(tenant, run_id, kind, data)))
    }

    /// The event that would come next. To write a record wrongly, change this, [`seal`](Self::seal) it, perhaps change
    /// that, and [`append`](Self::append) it.
    pub fn event(&self, tenant: &str, run_id: &str, kind: &str, data: Value) -> Value {
        let last = self.runs.get(&(tenant.into(), run_id.into()));
        json!({
            "schema_version": "tracekit.event.v2",
            "id": format!("{:032x}", self.size()),
            "agent_id": "main",
            "parent_id": null,
            "source": "signer",
            "seq": self.size(),
            "prev_hash": spell_hash(&self.head),
            "log_id": hex::encode(&Hash::of(self.origin()).0[..16]),
            "ts": utc(self.time).replace('Z', ".000000Z"),
            "tenant": tenant,
            "run_id": run_id,
            "run_seq": last.map_or(0, |(run_seq, _)| run_seq.saturating_add(1)),
            "run_prev_hash": spell_hash(last.map_or(&ZERO_HASH, |(_, hash)| hash)),
            "type": kind,
            "data": data,
        })
    }

    /// The signed record line for `event`.
    pub fn seal(&self, event: &Value) -> Value {
        let hash = spell_hash(&Hash::of(json::canonical(event)));
        let kid = kid(&self.record_key);
        let mut line = json!({ "v": 2, "event": event, "hash": hash, "alg": ALGORITHM, "kid": kid, "sig": null });
        if let Ok((_, claim)) = Record::parse(line.to_string().as_bytes()) {
            line["sig"] = to_base64(self.record_key.sign(&claim.message)).into();
        }
        line
    }

    /// Adds a record line, right or wrong, and the leaves that it is owed.
    pub fn append(&mut self, line: &Value) -> u64 {
        let seq = self.size();
        let text = line.to_string().into_bytes();
        let record = Record::parse(&text).map(|(record, _)| record);
        self.head = record.as_ref().map_or(ZERO_HASH, |record| record.hash);
        self.records.push(&self.head.0, [&text[..], b"\n"].concat());
        if let Ok(record) = record {
            let [tenant, run_id] =
                ["tenant", "run_id"].map(|name| line["event"][name].as_str().unwrap_or_default());
            self.runs.insert(
                (tenant.into(), run_id.into()),
                (record.run_seq.unwrap_or_default(), record.hash),
            );
            let tenants = match record.owed {
                Some(Owed::OwnTenant(_)) => vec![tenant.into()],
                Some(Owed::EveryTenant(_)) => self.registries.keys().cloned().collect(),
                None => Vec::new(),
            };
            for tenant in tenants {
                if let Some(leaf) = Leaf::of(&record, run_hash(&salt(&tenant), run_id)) {
                    self.add_leaf(&tenant, &leaf.encode());
                }
            }
        }
        seq
    }

    /// Adds any bytes to a tenant's registry, and begins that if need be.
    pub fn add_leaf(&mut self, tenant: &str, leaf: &[u8]) {
        if !self.registries.contains_key(tenant) {
            let registry = Tree::new(
                self.origin(),
                &registry_origin(self.origin(), &salt(tenant)),
            );
            self.registries
                .extend(registry.map(|registry| (tenant.into(), registry)));
        }
        if let Some(registry) = self.registries.get_mut(tenant) {
            registry.add_entry(leaf);
        }
    }

    /// Takes the last leaf out of a tenant's registry. If a monitor had seen it, that is a fork.
    pub fn drop_leaf(&mut self, tenant: &str) -> Option<Leaf> {
        Leaf::parse(self.registries.get_mut(tenant)?.pop()?.get(2..)?)
    }
}

/// A tenant's salt, from which its registry's origin and its run hashes follow.
pub fn salt(tenant: &str) -> [u8; 32] {
    Hash::of_parts(&[b"sample salt ", tenant.as_bytes()]).0
}
