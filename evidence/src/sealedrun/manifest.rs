//! A bundle's signed list of its files and runs.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest;
use jiff::Timestamp;

use super::keys::{Pair, to_base64url};
use super::seal::{self, Seal, hex_digest, required, text_where, time};
use super::{Check, Delegations, Violation, is_key_id, is_uuid};
use crate::json::Json;

const DOMAIN: &str = "sealedrun/manifest/v1";

/// A bundle's `manifest.json`.
#[derive(Debug, Clone)]
pub struct Manifest {
    /// The bundle's UUID.
    pub bundle_id: String,
    /// When the bundle was exported, by the exporter's clock.
    pub created_at: Timestamp,
    /// The principal of every delegation in the bundle.
    pub principal_id: String,
    /// The runs that the bundle holds.
    pub runs: Vec<RunEntry>,
    /// Whether the exporter left out the bodies of requests and responses.
    pub payloads_omitted: bool,
    /// Paths and their digests.
    pub(super) files: BTreeMap<String, String>,
    delegations: BTreeSet<String>,
    exporter: String,
    seal: Seal,
    countersignatures: Option<Pair>,
}

/// What a manifest says of one run.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RunEntry {
    /// The run's UUID.
    pub run_id: String,
    /// The seq of the first record in the bundle.
    pub first_seq: u64,
    /// The seq of the last record in the bundle.
    pub last_seq: u64,
    /// The first record's `prev_hash`.
    pub first_hash: String,
    /// The last record's hash.
    pub last_hash: String,
    /// Whether the last record is `run_end`.
    pub complete: bool,
}

impl Manifest {
    pub(super) fn parse(text: &[u8]) -> Result<Self, Violation> {
        let canonical = seal::parse(text)?;
        let seal = Seal::read(canonical.json())?;
        Check::Manifest.requires(
            seal.is_intact(),
            "the manifest's hash is not of its content",
        )?;
        let [
            bundle_id,
            created_at,
            principal_id,
            runs,
            payloads,
            files,
            delegations,
            exporter,
            countersignatures,
        ] = canonical.json().pick([
            "bundle_id",
            "created_at",
            "principal_id",
            "runs",
            "payloads",
            "files",
            "delegations",
            "exporter",
            "principal_signatures",
        ]);
        let runs = runs
            .items()
            .map(|entry| RunEntry::read(entry, seal.algorithm))
            .collect();
        let files = files
            .members()
            .map(|(path, digest)| Some((text_where(path, is_path)?, digest.as_str()?.into())));
        let countersignatures = countersignatures
            .exists()
            .then(|| required("principal_signatures", Pair::read(countersignatures)));
        Ok(Self {
            bundle_id: required("bundle_id", text_where(bundle_id, is_uuid))?,
            created_at: required("created_at", time(created_at))?,
            principal_id: required("principal_id", text_where(principal_id, is_key_id))?,
            runs: required("runs", runs)?,
            payloads_omitted: payloads.is("omitted"),
            files: required("files", files.collect())?,
            delegations: required(
                "delegations",
                delegations
                    .items()
                    .map(|id| text_where(id, is_uuid))
                    .collect(),
            )?,
            exporter: required("exporter", text_where(exporter.get("agent_id"), is_key_id))?,
            countersignatures: countersignatures.transpose()?,
            seal,
        })
    }

    /// Checks the signatures, and that the lists are those of the files. `delegations` are the bundle's own.
    pub(super) fn verify(&self, delegations: &Delegations) -> Result<(), Violation> {
        let check = Check::Manifest;
        let one_principal = delegations
            .iter()
            .all(|delegation| delegation.principal_id() == self.principal_id);
        check.requires(
            one_principal,
            "a delegation is of another principal than the manifest",
        )?;
        let exporter = delegations
            .iter()
            .find(|delegation| delegation.agent_id() == self.exporter);
        let exporter =
            exporter.ok_or_else(|| check.fails("the exporter has no delegation in the bundle"))?;
        check.requires(
            self.seal.is_signed_by(DOMAIN, &exporter.agent),
            "the exporter's signatures do not verify",
        )?;
        let by_principal = |signatures| {
            self.seal
                .is_countersigned_by(DOMAIN, &exporter.principal, signatures)
        };
        check.requires(
            self.countersignatures.iter().all(by_principal),
            "the principal's signatures do not verify",
        )?;

        let held: BTreeSet<_> = delegations
            .iter()
            .map(|delegation| delegation.id.clone())
            .collect();
        check.requires(
            held == self.delegations,
            "the list of delegations is not that of the files",
        )?;
        let mut runs: Vec<_> = self.runs.iter().map(RunEntry::path).collect();
        runs.sort();
        check.requires(
            runs.iter().eq(self.paths_in("runs/")),
            "the list of runs is not that of the files",
        )
    }

    pub(super) fn paths_in<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = &'a String> {
        self.files
            .keys()
            .filter(move |path| path.starts_with(folder))
    }

    pub(super) fn digest(&self, content: &[u8]) -> String {
        to_base64url(digest::digest(self.seal.algorithm, content))
    }

    pub(super) fn payload_path(&self, digest: &str) -> String {
        format!(
            "payloads/sha-{}/{digest}",
            8 * self.seal.algorithm.output_len()
        )
    }
}

impl RunEntry {
    fn read(entry: Json<'_>, algorithm: &digest::Algorithm) -> Option<Self> {
        let [run_id, first_seq, count, first_hash, last_hash, complete] = entry.pick([
            "run_id",
            "first_seq",
            "record_count",
            "first_hash",
            "last_hash",
            "complete",
        ]);
        let first_seq = first_seq.as_u64()?;
        Some(Self {
            run_id: text_where(run_id, is_uuid)?,
            first_seq,
            last_seq: first_seq.checked_add(count.as_u64()?.checked_sub(1)?)?,
            first_hash: hex_digest(first_hash, algorithm)?,
            last_hash: hex_digest(last_hash, algorithm)?,
            complete: complete.as_bool()?,
        })
    }

    pub(super) fn path(&self) -> String {
        format!("runs/{}.jsonl", self.run_id)
    }
}

fn is_path(path: &str) -> bool {
    path.len() <= 256
        && path.bytes().all(|byte| byte.is_ascii_graphic())
        && ["delegations/", "runs/", "payloads/", "anchors/"]
            .iter()
            .any(|folder| path.starts_with(folder))
}
