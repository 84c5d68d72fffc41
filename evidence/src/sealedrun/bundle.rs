//! A bundle: a zip of runs, delegations, receipts and bodies under a signed manifest.

use std::io::{Read, Seek};
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::{Check, Delegation, Delegations, Manifest, Record, RunEntry, SignedRecord, Violation};
use crate::json;
use crate::zip::{Archive, Limits};

/// Those of SealedRun's own verifier.
pub(super) const LIMITS: Limits = Limits {
    entries: 10_000,
    entry_bytes: 64 << 20,
    total_bytes: 4 << 30,
};
const BATCH: usize = 256;
const MANIFEST: &str = "manifest.json";
const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// Of all in a bundle, which are held before anything is known to be signed. One takes about 12 KB.
const MAX_DELEGATION_BYTES: u64 = 16 << 20;

/// An exporter reads a run, packs it, and only then dates the manifest. It is given this long, and this rate.
const PACKING: SignedDuration = SignedDuration::from_secs(5);
const PACKED_BYTES_PER_SECOND: u64 = 1 << 20;

/// A bundle whose manifest and delegations verified. Anyone can make one, so compare its principal with a pin.
pub struct Bundle<R> {
    /// The signed list of its runs and files.
    pub manifest: Manifest,
    /// The delegations that it holds, all of the manifest's principal.
    pub delegations: Delegations,
    pub(super) archive: Archive<R>,
}

/// Whether the zip's manifest is one of SealedRun's. A bundle past the limits is one too, to be refused as such.
pub fn recognise(source: impl Read + Seek) -> Result<(), Violation> {
    let limits = Limits {
        entries: u16::MAX.into(),
        entry_bytes: u64::MAX,
        total_bytes: u64::MAX,
    };
    let mut archive = Archive::open(source, limits).map_err(|error| Check::Bundle.fails(error))?;
    let manifest = read(&mut archive, MANIFEST, MAX_MANIFEST_BYTES)?;
    let [version, format] = json::view(&manifest)
        .unwrap_or_default()
        .pick(["spec_version", "format"]);
    Check::Bundle.requires(
        version.exists() && !format.exists(),
        "its manifest is not one of SealedRun's",
    )
}

impl<R: Read + Seek> Bundle<R> {
    /// Reads a zip, and verifies its manifest and delegations. It reads no run yet.
    pub fn open(source: R) -> Result<Self, Violation> {
        let mut archive =
            Archive::open(source, LIMITS).map_err(|error| Check::Bundle.fails(error))?;
        let manifest = Manifest::parse(&read(&mut archive, MANIFEST, MAX_MANIFEST_BYTES)?)?;
        let is_folder = |name: &str| name.ends_with('/') && archive.size(name) == Some(0);
        let files = archive
            .names()
            .filter(|name| *name != MANIFEST && !is_folder(name));
        let is_listed = files.eq(manifest.files.keys().map(String::as_str));
        Check::Bundle.requires(
            is_listed,
            "the zip's files are not those that the manifest lists",
        )?;

        let paths: Vec<_> = manifest.paths_in("delegations/").cloned().collect();
        let bytes: u64 = paths.iter().filter_map(|path| archive.size(path)).sum();
        Check::Bundle.requires(
            bytes <= MAX_DELEGATION_BYTES,
            "the delegations are larger than 16 MiB in all",
        )?;
        let mut bundle = Self {
            manifest,
            delegations: Delegations::default(),
            archive,
        };
        for path in paths {
            let delegation = Delegation::verify(&bundle.read_listed(&path, MAX_DELEGATION_BYTES)?)?;
            bundle.delegations.insert(Arc::new(delegation));
        }
        bundle.manifest.verify(&bundle.delegations)?;
        Ok(bundle)
    }

    /// Each run of the bundle was whole at this time, on the exporter's word: a record from before it that the bundle
    /// lacks was cut off.
    pub fn whole_at(&self) -> Timestamp {
        let bytes: u64 = self
            .archive
            .names()
            .filter_map(|name| self.archive.size(name))
            .sum();
        let packing =
            PACKING + SignedDuration::from_secs((bytes / PACKED_BYTES_PER_SECOND).cast_signed());
        self.manifest
            .created_at
            .checked_sub(packing)
            .unwrap_or(Timestamp::MIN)
    }

    /// Reads one run's file, and finds its delegation.
    pub fn read_run(&mut self, run: &RunEntry) -> Result<RunText, Violation> {
        let text = self.read_listed(&run.path(), LIMITS.entry_bytes)?;
        let first = Record::parse(lines(&text).next().unwrap_or_default())
            .map_err(|own| own.at(run.first_seq))?;
        let delegation = self.delegations.for_run(&first).cloned();
        let delegation = delegation
            .ok_or_else(|| Check::Delegation.fails("the run's delegation is not in the bundle"))?;
        Ok(RunText {
            text,
            first_seq: run.first_seq,
            delegation,
        })
    }

    pub(super) fn read_listed(&mut self, path: &str, limit: u64) -> Result<Vec<u8>, Violation> {
        let content = read(&mut self.archive, path, limit)?;
        if self.manifest.files.get(path) != Some(&self.manifest.digest(&content)) {
            return Err(Check::Bundle.fails("a file is not the one that the manifest lists"));
        }
        Ok(content)
    }
}

/// A run's file, with the delegation that its records must be signed under.
pub struct RunText {
    text: Vec<u8>,
    first_seq: u64,
    delegation: Arc<Delegation>,
}

impl RunText {
    /// The signed records, a few at a time, and last whatever is wrong with the first one that is not.
    pub fn batches(&self) -> impl Iterator<Item = Result<Vec<SignedRecord>, Violation>> {
        let mut lines = Some(lines(&self.text));
        let mut seq = self.first_seq;
        let batches = std::iter::from_fn(move || {
            let texts: Vec<_> = lines.as_mut()?.take(BATCH).collect();
            let (records, violation) = SignedRecord::verify_all(&texts, &self.delegation);
            seq = seq.saturating_add(records.len() as u64);
            lines.take_if(|_| records.len() < BATCH);
            Some(
                std::iter::once(Ok(records))
                    .chain(violation.map(|violation| Err(violation.at(seq)))),
            )
        });
        batches.flatten()
    }
}

fn lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
}

fn read(
    archive: &mut Archive<impl Read + Seek>,
    path: &str,
    limit: u64,
) -> Result<Vec<u8>, Violation> {
    if archive.size(path).is_some_and(|size| size > limit) {
        return Err(Check::Bundle.fails(format_args!(
            "a file is larger than its limit of {} MiB",
            limit >> 20
        )));
    }
    archive
        .read(path)
        .map_err(|error| Check::Bundle.fails(error))
}
