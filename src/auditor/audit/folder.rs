//! The folder of an audit: what goes where, and the list of hashes that shows any later change.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_host::files;
use onlooker_tlog::Hash;
use sha2::{Digest, Sha256};

use super::page;
use super::result::{AuditResult, Recorded};

const BUNDLES: &str = "bundles/";
const MONITORS: &str = "monitors/";
const REVOCATIONS: &str = "revocations/";
const RESULT: &str = "result.json";
const PAGE: &str = "index.html";
/// In the format of `sha256sum`. It is written last, so a folder without it is no finished audit.
const SUMS: &str = "SHA256SUMS";
/// Room for over a million bundles.
const MAX_SUMS_BYTES: u64 = 256 << 20;

pub struct Folder(PathBuf);

/// The hash of each of an audit's files, by its path in the folder.
pub struct Sums(BTreeMap<String, Hash>);

impl Folder {
    pub fn at(path: &Path) -> Self {
        Self(path.into())
    }

    pub fn bundle(&self, name: &str) -> PathBuf {
        self.0.join(BUNDLES).join(name)
    }

    pub fn monitors(&self) -> PathBuf {
        self.0.join(MONITORS)
    }

    pub fn revocations(&self, sums: &Sums) -> Vec<PathBuf> {
        let names = sums.0.keys().filter(|name| name.starts_with(REVOCATIONS));
        names.map(|name| self.0.join(name)).collect()
    }

    /// Whether `file` is in the folder, or is a link that lies in it or leads into it.
    pub fn holds(&self, file: &Path) -> bool {
        let Ok(folder) = self.0.canonicalize() else {
            return false;
        };
        [file, files::parent(file)].iter().any(|path| {
            path.canonicalize()
                .is_ok_and(|real| real.starts_with(&folder))
        })
    }

    /// Copies a bundle in, and gives the hash of the copy.
    pub fn add_bundle(&self, name: &str, source: &Path) -> Result<Hash> {
        let copy = self.bundle(name);
        copy_file(source, &copy)?;
        hash_file(&copy)
    }

    pub fn add_revocations(&self, sources: &[PathBuf]) -> Result<()> {
        for (source, number) in sources.iter().zip(1..) {
            ensure!(
                source.is_file(),
                "an audit keeps a copy of {}, so it must be a plain file",
                source.display()
            );
            copy_file(source, &self.0.join(format!("{REVOCATIONS}{number}.jsonl")))?;
        }
        Ok(())
    }

    /// Writes the result, the page and then the list of hashes. Gives the hash of that list.
    pub fn seal(&self, result: &AuditResult) -> Result<Hash> {
        self.write(RESULT, |file| {
            serde_json::to_writer_pretty(&mut *file, result)?;
            file.write_all(b"\n")
        })?;
        self.write(PAGE, |file| page::write(result, file))?;
        let sums = self.hash_all()?;
        files::write_atomic(&self.0.join(SUMS), sums.text().as_bytes())?;
        Ok(sums.fingerprint())
    }

    fn write(
        &self,
        name: &str,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<()> {
        let path = self.0.join(name);
        let write = || {
            let mut file = BufWriter::new(File::create(&path)?);
            fill(&mut file)?;
            file.flush()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    /// Compares the files with the list. Gives the list if they agree, and otherwise a line for each difference.
    pub fn check(&self) -> Result<Result<Sums, Vec<String>>> {
        let is_audit = [SUMS, RESULT].iter().any(|name| self.0.join(name).exists());
        ensure!(
            is_audit,
            "{} is not the folder of a finished audit: it has no {SUMS} and no {RESULT}",
            self.0.display()
        );
        let list = self.0.join(SUMS);
        if !list.is_file() {
            return Ok(Err(vec![format!("{SUMS} is missing")]));
        }
        let listed = files::read(&list, MAX_SUMS_BYTES)?;
        let found = self.hash_all()?;
        if listed == found.text().as_bytes() {
            return Ok(Ok(found));
        }
        let mut faults = Sums::parse(&String::from_utf8_lossy(&listed)).differences(&found);
        if faults.is_empty() {
            faults.push(format!("{SUMS} was changed"));
        }
        Ok(Err(faults))
    }

    pub fn read_result(&self) -> Result<Recorded> {
        let path = self.0.join(RESULT);
        let read = || anyhow::Ok(serde_json::from_reader(BufReader::new(File::open(&path)?))?);
        read().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Hashes all that an audit writes or a repeat reads. Other files beside those, such as a cover letter, may come and go.
    fn hash_all(&self) -> Result<Sums> {
        let mut sums = BTreeMap::new();
        for inner in files_under(&self.0)? {
            let name = inner.to_string_lossy().into_owned();
            let is_in_part =
                |part: &&str| name.starts_with(part) || name == part.trim_end_matches('/');
            if name == RESULT
                || name == PAGE
                || [BUNDLES, MONITORS, REVOCATIONS].iter().any(is_in_part)
            {
                let path = self.0.join(inner);
                // A link or a device could lead anywhere, and is never what an audit wrote.
                let is_plain = path
                    .symlink_metadata()
                    .is_ok_and(|metadata| metadata.is_file());
                ensure!(is_plain, "{} is not a plain file", path.display());
                sums.insert(name, hash_file(&path)?);
            }
        }
        Ok(Sums(sums))
    }
}

impl Sums {
    /// Lines that cannot be read are dropped, so their files count as not listed.
    fn parse(text: &str) -> Self {
        let entry = |line: &str| {
            let (hash, name) = line.split_once("  ")?;
            Some((name.to_owned(), Hash::from_hex(hash)?))
        };
        Self(text.lines().filter_map(entry).collect())
    }

    fn text(&self) -> String {
        self.0
            .iter()
            .map(|(name, hash)| format!("{}  {name}\n", hash.to_hex()))
            .collect()
    }

    pub fn fingerprint(&self) -> Hash {
        Hash::of(self.text())
    }

    pub fn bundle(&self, name: &str) -> Option<Hash> {
        self.0.get(&format!("{BUNDLES}{name}")).copied()
    }

    /// In the order of their names.
    pub fn bundles(&self) -> impl Iterator<Item = (&str, &Hash)> {
        self.0
            .iter()
            .filter_map(|(name, hash)| Some((name.strip_prefix(BUNDLES)?, hash)))
    }

    fn differences(&self, found: &Self) -> Vec<String> {
        let listed = self
            .0
            .iter()
            .filter_map(|(name, hash)| match found.0.get(name) {
                None => Some(format!("{name} is missing")),
                Some(own) if own != hash => Some(format!("{name} was changed")),
                Some(_) => None,
            });
        let added = found.0.keys().filter(|name| !self.0.contains_key(*name));
        listed
            .chain(added.map(|name| format!("{name} is not listed in {SUMS}")))
            .collect()
    }
}

/// All that is not a folder under `root`, as sorted paths relative to it. Links are not followed.
pub fn files_under(root: &Path) -> Result<Vec<PathBuf>> {
    let mut found = Vec::new();
    let mut folders = vec![PathBuf::new()];
    while let Some(inner) = folders.pop() {
        let folder = root.join(&inner);
        let unreadable = || format!("cannot list {}", folder.display());
        for entry in fs::read_dir(&folder).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let name = entry.file_name();
            if is_clutter(&name.to_string_lossy()) {
                continue;
            }
            if entry.file_type().with_context(unreadable)?.is_dir() {
                folders.push(inner.join(name));
            } else {
                found.push(inner.join(name));
            }
        }
    }
    found.sort_unstable();
    Ok(found)
}

/// What file managers and version control leave in a folder.
pub fn is_clutter(name: &str) -> bool {
    name.starts_with("._") || [".DS_Store", ".git", "Thumbs.db", "desktop.ini"].contains(&name)
}

fn copy_file(source: &Path, copy: &Path) -> Result<()> {
    let copied = fs::create_dir_all(files::parent(copy)).and_then(|()| fs::copy(source, copy));
    copied
        .map(drop)
        .with_context(|| format!("cannot copy {} to {}", source.display(), copy.display()))
}

fn hash_file(path: &Path) -> Result<Hash> {
    let hash = || -> io::Result<Hash> {
        let mut file = BufReader::new(File::open(path)?);
        let mut hasher = Sha256::new();
        while let piece @ [_, ..] = file.fill_buf()? {
            hasher.update(piece);
            let length = piece.len();
            file.consume(length);
        }
        Ok(Hash(hasher.finalize().into()))
    };
    hash().with_context(|| format!("cannot read {}", path.display()))
}
