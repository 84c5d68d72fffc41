//! The end of a log that the signer no longer serves. Tracekit writes `log.closed` after its port has shut, so that record
//! and its leaves can only come from the operator: in exported bundles, or in the stopped signer's store.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use onlooker_evidence::json;
use onlooker_evidence::tracekit::{bundle, parse_registry_origin};
use onlooker_host::files;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Checkpoint, Hash, note};

use crate::tree::Entries;

const MAX_LINE_BYTES: u64 = 6 << 20;
/// Of the entries that are kept in memory. A store's records are not.
const MAX_KEPT_BYTES: usize = 256 << 20;
const RECORD_NOTE: &str = "checkpoint.note";

/// What some files hold of a log past what has been read.
#[derive(Default)]
pub struct Tail {
    /// By [`tree_id`], the largest note of each tree, with nothing verified.
    pub notes: HashMap<String, (u64, String)>,
    /// By [`tree_id`] and position.
    entries: HashMap<String, BTreeMap<u64, Vec<u8>>>,
    kept_bytes: usize,
    /// A store's file of all the records.
    records_file: Option<PathBuf>,
}

/// How many entries have been read of the tree with this [`tree_id`].
pub type ReadSoFar<'a> = &'a dyn Fn(&str) -> Result<u64>;

/// A registry's id, or nothing for the record log.
pub fn tree_id(origin: &str) -> &str {
    parse_registry_origin(origin).map_or("", |(_, id)| id)
}

/// The folder of a signer's file store, given that or the signer's `data_dir`.
fn store_folder(path: &Path) -> Result<PathBuf> {
    let found = [path.to_owned(), path.join("store")]
        .into_iter()
        .find(|folder| folder.join(RECORD_NOTE).exists());
    found.with_context(|| {
        format!(
            "{} is not a signer's store: it has no {RECORD_NOTE}",
            path.display()
        )
    })
}

/// Whether `path` is a Tracekit signer's file store, or its `data_dir`.
pub fn is_signers_store(path: &Path) -> bool {
    store_folder(path).is_ok()
}

/// The latest note of the record log in the signer's store at `path`.
pub fn note_of_store(path: &Path) -> Result<String> {
    files::read_text_up_to(
        &store_folder(path)?.join(RECORD_NOTE),
        note::MAX_BYTES as u64,
    )
}

fn lines(source: impl Read) -> impl Iterator<Item = Result<Vec<u8>>> {
    let mut reader = BufReader::new(source);
    std::iter::from_fn(move || {
        let mut line = Vec::new();
        match reader
            .by_ref()
            .take(MAX_LINE_BYTES + 1)
            .read_until(b'\n', &mut line)
        {
            Ok(0) => None,
            Ok(_) if line.pop_if(|end| *end == b'\n').is_some() => Some(Ok(line)),
            Ok(_) => Some(Err(anyhow::anyhow!(
                "a line is cut short, or longer than {MAX_LINE_BYTES} bytes"
            ))),
            Err(error) => Some(Err(error.into())),
        }
    })
}

fn open(path: &Path) -> Result<File> {
    File::open(path).with_context(|| format!("cannot read {}", path.display()))
}

impl Tail {
    /// Takes what the bundle or store at `path` has that is new, and says whether it has any.
    pub fn add(&mut self, path: &Path, read: ReadSoFar<'_>) -> Result<bool> {
        if path.is_dir() {
            self.add_store(&store_folder(path)?, read)
        } else {
            self.add_bundle(path, read)
        }
    }

    /// Gives the note's [`tree_id`] if it is past what has been read.
    fn add_note(&mut self, note: String, read: ReadSoFar<'_>) -> Result<Option<String>> {
        let Checkpoint { origin, size, .. } = Checkpoint::unverified(note.as_bytes())?;
        let id = tree_id(&origin);
        if size <= read(id)? {
            return Ok(None);
        }
        if self
            .notes
            .get(id)
            .is_none_or(|&(largest, _)| largest <= size)
        {
            self.notes.insert(id.into(), (size, note));
        }
        Ok(Some(id.into()))
    }

    fn add_entry(&mut self, id: &str, position: u64, entry: Vec<u8>) -> Result<()> {
        let bytes = entry.len();
        if self
            .entries
            .entry(id.into())
            .or_default()
            .insert(position, entry)
            .is_none()
        {
            self.kept_bytes += bytes;
        }
        ensure!(
            self.kept_bytes <= MAX_KEPT_BYTES,
            "there are more than {} MiB of new entries",
            MAX_KEPT_BYTES >> 20
        );
        Ok(())
    }

    fn add_bundle(&mut self, path: &Path, read: ReadSoFar<'_>) -> Result<bool> {
        let mut new_trees = Vec::new();
        for note in bundle::notes(open(path)?)? {
            new_trees.extend(self.add_note(String::from_utf8(note)?, read)?);
        }
        if new_trees.is_empty() {
            return Ok(false);
        }
        let mut archive = bundle::archive(open(path)?)?;
        let records_read = read("")?;
        let names: Vec<String> = archive
            .names()
            .filter(|name| name.ends_with(".jsonl"))
            .map(Into::into)
            .collect();
        for name in names {
            for line in archive.read(&name)?.split(|&byte| byte == b'\n') {
                let seq = json::view(line)
                    .ok()
                    .and_then(|record| record.get("event").get("seq").as_u64());
                if let Some(seq) = seq.filter(|&seq| seq >= records_read) {
                    self.add_entry("", seq, line.into())?;
                }
            }
        }
        if let Some(id) = new_trees.iter().find(|id| !id.is_empty()) {
            let text = archive.read("registry/run-set.json")?;
            let run_set = json::view(&text)?;
            let first = run_set
                .get("from")
                .as_u64()
                .context("its run-set has no `from`")?;
            let leaves_read = read(id)?;
            for (position, leaf) in (first..)
                .zip(run_set.get("leaves").items())
                .filter(|&(at, _)| at >= leaves_read)
            {
                let leaf = leaf
                    .get("leaf")
                    .as_str()
                    .and_then(|leaf| from_base64(leaf.as_bytes()));
                self.add_entry(id, position, leaf.context("a leaf is not base64")?)?;
            }
        }
        Ok(true)
    }

    fn add_store(&mut self, folder: &Path, read: ReadSoFar<'_>) -> Result<bool> {
        let mut has_news = self.add_note(note_of_store(folder)?, read)?.is_some();
        self.records_file = Some(folder.join("records.jsonl"));

        // The store names a tenant's tree by a hash of the tenant, and keeps every note that it ever had.
        let mut latest_notes = HashMap::new();
        for line in lines(open(&folder.join("registry-notes.jsonl"))?) {
            let line = line?;
            let [tree, note] = json::view(&line)?
                .pick(["tree", "note"])
                .map(|member| member.as_str());
            let (tree, note) = tree
                .zip(note)
                .context("a line of registry-notes.jsonl has no tree or note")?;
            latest_notes.insert(tree.into_owned(), note.into_owned());
        }
        let mut registries = HashMap::new();
        for (tree, note) in latest_notes {
            if let Some(id) = self.add_note(note, read)? {
                registries.insert(
                    tree,
                    StoredRegistry {
                        read: read(&id)?,
                        id,
                        count: 0,
                    },
                );
                has_news = true;
            }
        }
        for line in lines(open(&folder.join("registry.jsonl"))?) {
            let line = line?;
            let [tenant, leaf] = json::view(&line)?
                .pick(["tenant", "leaf"])
                .map(|member| member.as_str());
            let (tenant, leaf) = tenant
                .zip(leaf)
                .context("a line of registry.jsonl has no tenant or leaf")?;
            let tree = format!(
                "registry-{}",
                hex::encode(&Hash::of(tenant.as_bytes()).0[..16])
            );
            let Some(registry) = registries.get_mut(&tree) else {
                continue;
            };
            if registry.count >= registry.read {
                self.add_entry(&registry.id, registry.count, hex::decode(&*leaf)?)?;
            }
            registry.count += 1;
        }
        Ok(has_news)
    }

    /// The entries of the tree `id` from position `first` on, up to the first that no file has.
    pub fn entries_from(&self, id: &str, first: u64) -> Result<Entries<'_>> {
        if let Some(path) = self.records_file.as_ref().filter(|_| id.is_empty()) {
            return Ok(Box::new(lines(open(path)?).skip(first.try_into()?)));
        }
        let entries = self.entries.get(id);
        Ok(Box::new((first..).map_while(move |position| {
            entries?.get(&position).cloned().map(Ok)
        })))
    }
}

struct StoredRegistry {
    id: String,
    /// How many of its leaves the monitor has read, and how many the file has given so far.
    read: u64,
    count: u64,
}
