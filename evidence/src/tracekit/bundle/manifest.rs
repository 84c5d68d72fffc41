//! The manifest is an index and is never trusted: the bundle must hold what it lists, and nothing else.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Source;
use crate::json::{self, Json};
use crate::verdict::{Check, Status, Verdict};
use crate::zip::{Archive, ZipError};

pub(super) const NAME: &str = "manifest.json";
const FORMAT: &str = "tracekit.bundle.v2";
/// The release of Tracekit whose format this verifier implements.
const IMPLEMENTED: [u32; 3] = [1, 4, 2];
const DIFFERENCES_SHOWN: usize = 5;

pub(super) struct Manifest<'a> {
    min_version: Json<'a>,
    version: Json<'a>,
    files: Json<'a>,
}

fn version_numbers(version: Json<'_>) -> Option<Vec<u32>> {
    let number = |part: &str| part.parse().ok().filter(|_| part.len() <= 9 && !part.starts_with('+'));
    version.as_str()?.splitn(3, '.').map(number).collect()
}

fn if_newer(version: Json<'_>) -> Option<Cow<'_, str>> {
    version.as_str().filter(|_| version_numbers(version).is_some_and(|numbers| numbers[..] > IMPLEMENTED[..]))
}

impl<'a> Manifest<'a> {
    pub(super) fn parse(text: &'a [u8]) -> Result<Self, ZipError> {
        let refuse = |problem: String| ZipError::Entry { name: NAME.into(), problem };
        let manifest = json::view(text).map_err(|error| refuse(format!("is not strict JSON: {error}")))?;
        let [format, min_version, version, files] =
            manifest.pick(["format", "verifier_min_version", "verifier_version", "files"]);
        if !format.is(FORMAT) {
            return Err(refuse(format!("has a format that is not {FORMAT}")));
        }
        version_numbers(min_version).ok_or_else(|| refuse("has no version number as verifier_min_version".into()))?;
        Ok(Self { min_version, version, files })
    }

    pub(super) fn needs_newer_verifier(&self) -> Option<Cow<'a, str>> {
        if_newer(self.min_version)
    }

    /// A later version that, by the manifest's word, would interpret more of the bundle.
    pub(super) fn advised_version(&self) -> Option<Cow<'a, str>> {
        if_newer(self.version)
    }

    /// Reads whatever has not been read yet, so a damaged entry makes the bundle unusable even if nothing needs it.
    pub(super) fn check<R: Source>(&self, archive: &mut Archive<R>) -> Result<Check, ZipError> {
        let mut unlisted: BTreeSet<_> = archive.names().filter(|name| *name != NAME).map(str::to_owned).collect();
        let (mut shown, mut count) = (BTreeSet::new(), 0);
        let mut differs = |name: &str, how: &str| {
            count += 1;
            shown.insert(format!("{name:.200} ({how})"));
            if shown.len() > DIFFERENCES_SHOWN {
                shown.pop_last();
            }
        };
        for (name, listed) in self.files.members() {
            let name = name.as_str().unwrap_or_default();
            if !unlisted.remove(&*name) {
                differs(&name, "missing");
            } else if !listed.is(&archive.digest(&name)?.to_hex()) {
                differs(&name, "changed");
            }
        }
        for name in unlisted {
            archive.digest(&name)?;
            differs(&name, "not listed");
        }
        let more = if count > shown.len() { format!(" and {} more", count - shown.len()) } else { String::new() };
        Ok(if !self.files.is_object() {
            Check::fail("manifest", "the manifest lists no files")
        } else if count > 0 {
            Check::fail(
                "manifest",
                format!("files differ from the manifest: {}{more}", Vec::from_iter(shown).join(", ")),
            )
        } else {
            Check::pass("manifest", "every file is listed with its SHA-256 and nothing else is in the bundle")
        })
    }
}

/// Each policy snapshot is named by its own hash.
pub(super) fn check_policy_names<R: Source>(archive: &mut Archive<R>, verdict: &mut Verdict) -> Result<(), ZipError> {
    let names: Vec<_> = archive.names().filter(|name| name.starts_with("policies/")).map(str::to_owned).collect();
    for name in names {
        let expected = format!("policies/{}.json", archive.digest(&name)?.to_hex());
        verdict.push(Check::pass("policy snapshot", &name).unless(name == expected, Status::Fail));
    }
    Ok(())
}
