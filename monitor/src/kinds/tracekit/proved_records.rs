//! The records that `--on-entries` hands over. The tree covers only the hash that a line claims, so a line that is
//! fetched a second time could have any event in it.

use onlooker_evidence::tracekit::Record;

use super::records::HASH_MISMATCH;
use crate::tree::{Entry, Format, Framing};

pub struct ProvedRecords;

impl Format for ProvedRecords {
    type Item = ();
    const FRAMING: Framing = Framing::Lines;

    fn decode(&self, lines: &[&[u8]]) -> (Vec<Entry<()>>, Option<String>) {
        let mut entries = Vec::new();
        for line in lines {
            match Record::parse(line) {
                Ok((record, _)) if record.hash_matches => entries.push(Entry {
                    leaf: record.leaf_hash(),
                    item: (),
                    kept_bytes: 0,
                }),
                Ok(_) => return (entries, Some(HASH_MISMATCH.into())),
                Err(error) => return (entries, Some(error.to_string())),
            }
        }
        (entries, None)
    }
}
