//! A Tracekit signer with its issuer: what it writes, and what it has published.

use std::collections::BTreeSet;

use onlooker_evidence::tracekit::sample::{Log, Tree, kid, record_key};
use onlooker_tlog::{Signer, VerifierKey};
use serde_json::Value;

use crate::export;
use crate::support::issuer;
use crate::support::monitor::{ORIGIN, witness};

/// The auditor checks the bundles of the first.
pub const TENANTS: [&str; 3] = [export::TENANT, "globex", "initech"];
pub fn the_witness() -> Signer {
    witness("a")
}

/// The log's one key, under any of its trees' names.
fn log_key_named(name: &str) -> Signer {
    Tree::new(ORIGIN, name).unwrap().signer
}

/// Where a registry is served, such as `registry/0123…`. It does not change with the log's origin.
pub fn path_of(registry: &Tree) -> &str {
    let name = registry.signer.vkey().name();
    &name[name.rfind("registry/").unwrap()..]
}

#[derive(Clone)]
pub struct TracekitSigner {
    /// Always under the first origin, from which its id follows.
    pub log: Log,
    /// The same under the origins that its notes bear, and with their cosignatures.
    pub published: Log,
    pub origin: String,
    /// Whether an issuer certifies its keys.
    pub has_issuer: bool,
    /// The keys that its owner has told the monitor's operator about.
    pub announced: BTreeSet<String>,
    /// A tenant that has been erased, registry and all.
    pub erased: Option<&'static str>,
    /// Goes into run ids and keys, so that two histories differ.
    pub history: &'static str,
}

impl TracekitSigner {
    pub fn new(now: u64, has_issuer: bool) -> Self {
        let log = Log::new(ORIGIN, now).unwrap();
        let mut signer = Self {
            has_issuer,
            published: log.clone(),
            log,
            origin: ORIGIN.into(),
            announced: BTreeSet::new(),
            erased: None,
            history: "first",
        };
        if has_issuer {
            signer.certify_first_key();
        }
        signer
    }

    /// Writes the log's one record again, with a certificate.
    fn certify_first_key(&mut self) {
        let mut line: Value = serde_json::from_slice(&self.log.records.entries[0]).unwrap();
        line["event"]["data"] = issuer::certified(&self.log, &self.log.record_key, &TENANTS);
        self.log.records = Tree::new(ORIGIN, ORIGIN).unwrap();
        self.log.append(&self.log.seal(&line["event"]));
    }

    pub fn vkey(&self) -> VerifierKey {
        self.log.vkey().renamed(&self.origin).unwrap()
    }

    /// Writes a whole run, and gives its id.
    pub fn run(&mut self, tenant: &str, calls: u64) -> String {
        let run_id = format!("run-id-{}-{}", self.history, self.log.size());
        self.log.run(tenant, &run_id, calls);
        run_id
    }

    fn new_key(&self) -> Signer {
        record_key(&format!("{} {}", self.history, self.log.size())).unwrap()
    }

    pub fn rotate_key_unannounced(&mut self) {
        self.log.rotate_key(self.new_key());
    }

    pub fn rotate_key(&mut self) {
        self.announced.insert(kid(&self.log.record_key));
        self.rotate_key_unannounced();
        self.announced.insert(kid(&self.log.record_key));
    }

    pub fn renew_key(&mut self) {
        let key = self.new_key();
        issuer::renew_key(&mut self.log, key, &TENANTS);
    }

    /// Signs a note for each tree that has changed. An idle registry keeps its note, and so its origin.
    pub fn publish(&mut self, cosigned_at: Option<u64>) {
        let Self {
            log,
            published,
            origin,
            ..
        } = self;
        let renamed = |tree: &Tree, name: &str| Tree {
            signer: log_key_named(name),
            ..tree.clone()
        };
        if published.records.entries != log.records.entries || published.origin() != origin {
            published.records = renamed(&log.records, origin);
        }
        for (tenant, registry) in &log.registries {
            let old = published.registries.get(tenant);
            if old.is_none_or(|old| old.entries != registry.entries) {
                let name = format!("{origin}/{}", path_of(registry));
                let registry = renamed(registry, &name);
                published.registries.insert(tenant.clone(), registry);
            }
        }
        if let Some(tenant) = self.erased {
            published.registries.remove(tenant);
        }
        let Some(time) = cosigned_at else { return };
        let registries = published.registries.values_mut();
        for tree in registries.chain([&mut published.records]) {
            if tree.cosignatures.is_empty() {
                tree.cosign(&the_witness(), time);
            }
        }
    }
}

/// The record log first.
pub fn trees(log: &Log) -> impl Iterator<Item = &Tree> {
    [&log.records].into_iter().chain(log.registries.values())
}

/// The body that the signer gives for `path` once it has `published` this.
pub fn served(published: &Log, path: &str) -> Option<Vec<u8>> {
    if path == "logs/v0" {
        let mut list = format!("logs/v0\n\nvkey {}\n", published.vkey());
        for registry in published.registries.values() {
            let name = format!("{}/{}", published.origin(), path_of(registry));
            let vkey = published.vkey().renamed(&name).unwrap();
            list += &format!("qpd 86400\ncontact sample\n\nvkey {vkey}\n");
        }
        return Some((list + "qpd 86400\ncontact sample\n").into());
    }
    for registry in published.registries.values() {
        if let Some(rest) = path.strip_prefix(path_of(registry)) {
            return registry.get(rest.strip_prefix('/')?);
        }
    }
    published.records.get(path)
}
