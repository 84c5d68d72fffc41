//! Logs as this process last saw them. An entry is only a guess: a swap confirms it, or else the store is read.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::log::Log;
use crate::store::{Damaged, Digest, LogId, Row};

const GENERATION_BYTES: usize = 16 << 20;
/// What an entry takes beyond the text of its row, mostly for the decompressed key.
const ENTRY_BYTES: usize = 500;

/// A log, with the digest that a swap must name to replace it.
#[derive(Debug)]
pub struct Known {
    pub log: Log,
    pub digest: Digest,
    bytes: usize,
}

impl Known {
    pub fn new(log: Log, row: &Row) -> Arc<Self> {
        Arc::new(Self {
            log,
            digest: row.digest,
            bytes: row.record.len() + ENTRY_BYTES,
        })
    }

    pub fn open(row: &Row) -> Result<Arc<Self>, Damaged> {
        Ok(Self::new(row.open()?, row))
    }
}

#[derive(Default)]
pub struct Cache(Mutex<Generations>);

/// When the young generation is full, the old one is dropped: what stays is what was written lately.
#[derive(Default)]
struct Generations {
    young: HashMap<LogId, Arc<Known>>,
    young_bytes: usize,
    old: HashMap<LogId, Arc<Known>>,
}

impl Cache {
    pub fn get(&self, id: &LogId) -> Option<Arc<Known>> {
        let cache = self.0.lock();
        cache.young.get(id).or_else(|| cache.old.get(id)).cloned()
    }

    pub fn put(&self, id: LogId, known: Arc<Known>) {
        let mut cache = self.0.lock();
        cache.young_bytes += known.bytes;
        cache.young_bytes -= cache
            .young
            .insert(id, known)
            .map_or(0, |replaced| replaced.bytes);
        if cache.young_bytes > GENERATION_BYTES {
            let full = Generations {
                old: mem::take(&mut cache.young),
                ..Generations::default()
            };
            let evicted = mem::replace(&mut *cache, full);
            drop(cache);
            drop(evicted);
        }
    }
}
