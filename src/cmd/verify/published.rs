//! Reading what one monitor published, from a file, a folder or a server, and keeping a copy of what was read.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use onlooker_evidence::documents::statement::{self, Tree};
use onlooker_host::client::{Client, Url, redact};
use onlooker_host::files;
use onlooker_tlog::tile::Tile;
use tokio::runtime::Handle;

/// The saved copy of a document that was named by itself, which must not read as a folder that lacks the others.
const NAMED_DOCUMENT: &str = "document.json";

enum Place {
    Disk(PathBuf),
    Web(Url, Client),
}

pub struct Published {
    /// The folder, with a last slash if it is a URL, or the one document that was named.
    place: Place,
    is_document: bool,
    /// By their paths in a monitor's public folder. `None` unless they will be saved.
    kept: Option<BTreeMap<String, Vec<u8>>>,
}

impl Published {
    /// A monitor's state folder stands for the public folder inside it.
    pub fn on_disk(path: &Path) -> Self {
        let public = path.join(onlooker_evidence::documents::PUBLIC_FOLDER);
        let path = if public.is_dir() { public } else { path.into() };
        Self {
            is_document: !path.is_dir(),
            place: Place::Disk(path),
            kept: None,
        }
    }

    /// What [`Self::save`] wrote.
    pub fn saved_in(folder: &Path) -> Self {
        let document = folder.join(NAMED_DOCUMENT);
        Self::on_disk(if document.is_file() {
            &document
        } else {
            folder
        })
    }

    pub fn on_web(mut url: Url, client: Client) -> Self {
        let is_document = url.path().ends_with(".json");
        if !is_document && !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        Self {
            place: Place::Web(url, client),
            is_document,
            kept: None,
        }
    }

    /// The document that the auditor named, if they named one and not a folder.
    pub fn named_document(&self) -> Option<Result<Vec<u8>>> {
        self.is_document
            .then(|| self.read("", statement::MAX_BYTES))
    }

    /// A file of the folder. `name` may have a query, which only a running monitor heeds.
    pub fn document(&self, name: &str) -> Result<Vec<u8>> {
        self.read(name, statement::MAX_BYTES)
    }

    /// Tiles lie beside the statement.
    pub fn tile(&mut self, tree: &Tree, tile: Tile) -> Result<Vec<u8>> {
        let plain = tree
            .path
            .bytes()
            .all(|byte| byte.is_ascii_alphanumeric() || b"/_-".contains(&byte));
        ensure!(
            plain && !tree.path.starts_with('/'),
            "the statement gives a path outside the monitor's folder"
        );
        let name = |tile: Tile| format!("{}{}", tree.path, tile.path());
        let hashes = tile.read(|served| self.read(&name(served), served.byte_len()))?;
        self.keep(&name(tile), &hashes);
        Ok(hashes)
    }

    /// An empty name is the place itself.
    fn read(&self, name: &str, limit: usize) -> Result<Vec<u8>> {
        match &self.place {
            Place::Disk(path) if name.is_empty() => files::read(path, limit as u64),
            Place::Disk(path) => {
                let folder = if self.is_document {
                    files::parent(path)
                } else {
                    path
                };
                files::read(
                    &folder.join(name.split('?').next().unwrap_or(name)),
                    limit as u64,
                )
            }
            Place::Web(url, client) => {
                let url = url.join(name)?;
                let body = Handle::current().block_on(client.get(&url, limit));
                Ok(body
                    .map_err(|error| {
                        anyhow::Error::new(error).context(format!("cannot fetch {}", redact(&url)))
                    })?
                    .into())
            }
        }
    }

    pub fn start_keeping(&mut self) {
        self.kept = Some(BTreeMap::new());
    }

    pub fn keep_document(&mut self, name: &str, content: &[u8]) {
        self.keep(
            if self.is_document {
                NAMED_DOCUMENT
            } else {
                name
            },
            content,
        );
    }

    fn keep(&mut self, name: &str, content: &[u8]) {
        if let Some(kept) = &mut self.kept {
            kept.insert(name.into(), content.into());
        }
    }

    /// Writes what was kept in the layout of a public folder, so that the copy reads like the original.
    pub fn save(&self, folder: &Path) -> Result<()> {
        files::create_dir(folder)?;
        self.kept.iter().flatten().try_for_each(|(name, content)| {
            let path = folder.join(name);
            files::create_dir(files::parent(&path))?;
            files::write_atomic(&path, content)
        })
    }
}

impl fmt::Display for Published {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Disk(path) => path.display().fmt(formatter),
            Place::Web(url, _) => redact(url).fmt(formatter),
        }
    }
}
