//! The manifest is an index and is never trusted: the bundle must hold what it lists, and nothing else.

use std::collections::{BTreeMap, BTreeSet};

use onlooker_tlog::Hash;

use super::Source;
use super::version::{IMPLEMENTED, Version};
use crate::json::{self, Json};
use crate::tracekit::spelling::lower_hex;
use crate::verify::verdict::{Check, Status, Verdict};
use crate::zip::{Archive, ZipError};

const NAME: &str = "manifest.json";
const FORMAT: &str = "tracekit.bundle.v2";
const DIFFERENCES_SHOWN: usize = 5;

pub(super) struct Manifest {
    /// The version that it says the bundle needs.
    pub stated_version: Version,
    /// A later version than ours, without which the bundle cannot be verified.
    pub needed_version: Option<String>,
    /// A later version that, by the manifest's word, would interpret more of the bundle.
    pub advised_version: Option<String>,
    /// The hash given for each listed file that the zip has. `None` if there is no list.
    listed: Option<BTreeMap<String, Option<Hash>>>,
    differences: Differences,
}

#[derive(Default)]
struct Differences {
    /// The first few by name.
    shown: BTreeSet<String>,
    count: usize,
}

impl Differences {
    fn add(&mut self, name: &str, how: &str) {
        self.count += 1;
        self.shown.insert(format!("{name:.200} ({how})"));
        if self.shown.len() > DIFFERENCES_SHOWN {
            self.shown.pop_last();
        }
    }
}

fn read_version(text: Json<'_>) -> Option<Version> {
    let mut version = Version::default();
    for (number, part) in version.iter_mut().zip(text.as_str()?.splitn(3, '.')) {
        *number = part
            .parse()
            .ok()
            .filter(|_| part.len() <= 9 && is_number(part))?;
    }
    Some(version)
}

fn if_newer(version: Json<'_>) -> Option<String> {
    (read_version(version)? > IMPLEMENTED).then(|| version.to_string())
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit())
}

/// Whether the format has a place for a file of this name. It has none for code or for a trust config.
fn is_in_layout(name: &str) -> bool {
    let (folder, file) = name.split_once('/').unwrap_or_default();
    let is_run = |id: &str| lower_hex::<16>(id.as_bytes()).is_some();
    match (folder, file.rsplit_once('.').unwrap_or_default()) {
        ("keys" | "registry", ("records", "jsonl"))
        | ("proofs", ("records", "json"))
        | ("registry", ("run-set", "json")) => true,
        ("runs", (run, "jsonl")) => match run.split_once(".part-") {
            Some((run, part)) => is_run(run) && is_number(part),
            None => is_run(run),
        },
        ("checkpoints", (size, "note")) => {
            is_number(size.strip_prefix("registry-").unwrap_or(size))
        }
        ("rekor", (size, "json")) | ("tsa", (size, "tsr")) => is_number(size),
        // A misnamed snapshot fails a line of its own.
        _ => folder == "policies",
    }
}

impl Manifest {
    pub(super) fn read<R: Source>(archive: &mut Archive<R>) -> Result<Self, ZipError> {
        let refuse = |problem: String| ZipError::Entry {
            name: NAME.into(),
            problem,
        };
        let text = archive.read(NAME)?;
        let manifest =
            json::view(&text).map_err(|error| refuse(format!("is not strict JSON: {error}")))?;
        let [format, min_version, version, files] = manifest.pick([
            "format",
            "verifier_min_version",
            "verifier_version",
            "files",
        ]);
        if !format.is(FORMAT) {
            return Err(refuse(format!("has a format that is not {FORMAT}")));
        }
        let stated_version = read_version(min_version)
            .ok_or_else(|| refuse("has no version number as verifier_min_version".into()))?;
        let mut listed = BTreeMap::new();
        let mut differences = Differences::default();
        for (name, hash) in files.members() {
            match name.as_str().unwrap_or_default() {
                name if name == NAME || !archive.contains(&name) => {
                    differences.add(&name, "missing")
                }
                name => {
                    _ = listed.insert(
                        name.into(),
                        hash.as_str()
                            .and_then(|hex| lower_hex(hex.as_bytes()))
                            .map(Hash),
                    )
                }
            }
        }
        let listed = files.is_object().then_some(listed);
        Ok(Self {
            stated_version,
            needed_version: if_newer(min_version),
            advised_version: if_newer(version),
            listed,
            differences,
        })
    }

    /// Reads whatever has not been read yet, so a damaged entry makes the bundle unusable even if nothing needs it.
    pub(super) fn check<R: Source>(mut self, archive: &mut Archive<R>) -> Result<Check, ZipError> {
        for name in archive
            .names()
            .filter(|name| *name != NAME)
            .map(str::to_owned)
            .collect::<Vec<_>>()
        {
            let digest = archive.digest(&name)?;
            match self.listed.as_ref().and_then(|listed| listed.get(&name)) {
                None => self.differences.add(&name, "not listed"),
                Some(listed) if *listed != Some(digest) => self.differences.add(&name, "changed"),
                Some(_) if !is_in_layout(&name) => {
                    self.differences.add(&name, "no bundle holds such a file")
                }
                Some(_) => {}
            }
        }
        let Differences { shown, count } = self.differences;
        let more = if count > shown.len() {
            format!(" and {} more", count - shown.len())
        } else {
            String::new()
        };
        Ok(match (self.listed, Vec::from_iter(shown).join(", ")) {
            (None, _) => Check::fail("manifest", "the manifest lists no files"),
            (_, shown) if count > 0 => Check::fail(
                "manifest",
                format!("files differ from the manifest: {shown}{more}"),
            ),
            _ => Check::pass(
                "manifest",
                "every file is listed with its SHA-256 and nothing else is in the bundle",
            ),
        })
    }
}

/// Each policy snapshot is named by its own hash.
pub(super) fn check_policy_names<R: Source>(
    archive: &mut Archive<R>,
    verdict: &mut Verdict,
) -> Result<(), ZipError> {
    let names: Vec<_> = archive
        .names()
        .filter(|name| name.starts_with("policies/"))
        .map(str::to_owned)
        .collect();
    for name in names {
        let expected = format!("policies/{}.json", archive.digest(&name)?.to_hex());
        verdict.push(Check::pass("policy snapshot", &name).unless(name == expected, Status::Fail));
    }
    Ok(())
}
