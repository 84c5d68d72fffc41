//! Everything in a bundle under its manifest: runs, receipts and bodies.

use std::collections::HashSet;
use std::io::{Read, Seek};

use rayon::prelude::*;

use super::{Bundle, Check, Kind, LIMITS, RunEntry, SignedRecord, Tip, Violation, Witnesses, seal};
use crate::anchor::Error;

const UNLISTED: Error = Error::Unchecked("its witness is not in the list");
const MAX_RECEIPT_BYTES: u64 = 1 << 20;

/// A run of a bundle that passed every check.
#[derive(Debug, Clone)]
pub(super) struct VerifiedRun {
    pub entry: RunEntry,
    pub anchors: usize,
    /// The anchors whose receipts a listed witness signed.
    pub witnessed: usize,
    /// Why the first of the others was not checked.
    pub unchecked: Option<&'static str>,
    hashes: Vec<String>,
}

impl VerifiedRun {
    /// The hash that the run has at `seq`, if the bundle shows it.
    pub fn hash_at(&self, seq: u64) -> Option<&str> {
        let is_just_before = self.entry.first_seq.checked_sub(1) == Some(seq);
        if is_just_before {
            Some(&self.entry.first_hash)
        } else {
            self.own_hash_at(seq)
        }
    }

    fn own_hash_at(&self, seq: u64) -> Option<&str> {
        self.hashes
            .get(usize::try_from(seq.checked_sub(self.entry.first_seq)?).ok()?)
            .map(String::as_str)
    }
}

/// What the runs read so far account for.
#[derive(Default)]
struct Seen {
    record_ids: HashSet<String>,
    receipt_paths: HashSet<String>,
}

impl<R: Read + Seek> Bundle<R> {
    /// Stops at the first failed check, and names the run if it is in one.
    pub(super) fn verify(&mut self, witnesses: &Witnesses) -> Result<Vec<VerifiedRun>, Violation> {
        for path in self
            .manifest
            .paths_in("payloads/")
            .cloned()
            .collect::<Vec<_>>()
        {
            Check::Bundle.requires(
                !self.manifest.payloads_omitted,
                "it holds bodies, but says that it omits them",
            )?;
            let is_named = self
                .manifest
                .files
                .get(&path)
                .is_some_and(|own| path == self.manifest.payload_path(own));
            Check::Bundle.requires(is_named, "a body is not named by its digest")?;
            self.read_listed(&path, LIMITS.entry_bytes)?;
        }
        let mut runs = Vec::new();
        let mut seen = Seen::default();
        for entry in self.manifest.runs.clone() {
            runs.push(
                self.verify_run(&entry, witnesses, &mut seen)
                    .map_err(|own| own.in_run(&entry.run_id))?,
            );
        }
        let accounted = self
            .manifest
            .paths_in("anchors/")
            .all(|path| seen.receipt_paths.contains(path));
        Check::Anchor.requires(accounted, "a receipt file is of no anchor record")?;
        Ok(runs)
    }

    fn verify_run(
        &mut self,
        entry: &RunEntry,
        list: &Witnesses,
        seen: &mut Seen,
    ) -> Result<VerifiedRun, Violation> {
        let mut run = VerifiedRun {
            entry: entry.clone(),
            anchors: 0,
            witnessed: 0,
            unchecked: None,
            hashes: Vec::new(),
        };
        let mut tip = entry.tip();
        let mut policy_set = None;
        for records in self.read_run(entry)?.batches() {
            let records = records?;
            let receipts: Vec<_> = records
                .par_iter()
                .map(|record| {
                    Some(
                        list.verify(record.anchor.as_ref()?)
                            .unwrap_or(Err(UNLISTED)),
                    )
                })
                .collect();
            for (record, receipt) in records.iter().zip(receipts) {
                tip.advance(record)?;
                run.hashes.push(record.hash().into());
                record.check_anchor(
                    record
                        .anchor
                        .as_ref()
                        .and_then(|anchor| run.own_hash_at(anchor.seq)),
                )?;
                self.verify_attachments(record, seen, &mut policy_set)
                    .map_err(|own| own.at(record.seq))?;
                run.anchors += usize::from(receipt.is_some());
                match receipt {
                    None => {}
                    Some(Err(Error::Unchecked(why))) => run.unchecked = run.unchecked.or(Some(why)),
                    Some(Ok(_)) => run.witnessed += 1,
                    Some(Err(error)) => return Err(Check::Witness.fails(error).at(record.seq)),
                }
            }
        }
        entry.check_end(&tip).map(|()| run)
    }

    /// Checks a record against what lies outside its chain: other records' IDs, its files and the run's policy set.
    fn verify_attachments(
        &mut self,
        record: &SignedRecord,
        seen: &mut Seen,
        policy_set: &mut Option<String>,
    ) -> Result<(), Violation> {
        Check::RecordId.requires(
            seen.record_ids.insert(record.record_id.clone()),
            "the record_id is used twice",
        )?;
        let attachments = &record.attachments;
        for (digest, size) in attachments
            .bodies
            .iter()
            .filter(|_| !self.manifest.payloads_omitted)
        {
            let is_held = self
                .archive
                .size(&self.manifest.payload_path(digest))
                .is_some_and(|own| Some(own) == *size);
            Check::Payload.requires(
                is_held,
                "a body is missing, or not of the size that the record gives",
            )?;
        }

        if let Some(context) = &attachments.context {
            Check::Context.requires(
                record.kind == Kind::RunStart,
                "sealedrun.context is on another record than run_start",
            )?;
            policy_set.clone_from(context);
        }
        let agrees = policy_set
            .as_ref()
            .zip(attachments.policy_set.as_ref())
            .is_none_or(|(run, own)| run == own);
        Check::Context.requires(agrees, "the record's policy set is not the run's")?;

        let path = format!("anchors/{}.json", record.record_id);
        if let Some(anchor) = record
            .anchor
            .as_ref()
            .filter(|_| self.archive.contains(&path))
        {
            let filed = seal::parse(&self.read_listed(&path, MAX_RECEIPT_BYTES)?)?;
            Check::Anchor.requires(
                filed == anchor.receipt,
                "the receipt file is not the anchor's receipt",
            )?;
            seen.receipt_paths.insert(path);
        }
        Ok(())
    }
}

impl RunEntry {
    /// Where the manifest says that the run's records begin.
    pub fn tip(&self) -> Tip {
        Tip::before(&self.run_id, self.first_seq, &self.first_hash)
    }

    /// Checks that the run's records led where the manifest says.
    pub fn check_end(&self, tip: &Tip) -> Result<(), Violation> {
        let agrees = tip.next_seq.checked_sub(1) == Some(self.last_seq)
            && tip.hash == self.last_hash
            && tip.ended == self.complete;
        Check::Manifest.requires(
            agrees,
            "the run's records are not those that the manifest describes",
        )
    }
}
