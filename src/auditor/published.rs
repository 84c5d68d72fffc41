//! Reading what one monitor published, from a file, a folder or a server, and saving a copy of what was read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use onlooker_evidence::documents::PUBLIC_FOLDER;
use onlooker_evidence::verify::monitors::{Access, ReadError, Source};
use onlooker_host::client::{Client, FetchError, Url, redact};
use onlooker_host::files;
use onlooker_host::http::Bytes;
use tokio::runtime::Handle;

/// The saved copy of a document that was named by itself, which must not read as a folder that lacks the others.
const NAMED_DOCUMENT: &str = "document.json";

const RETRY_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(1)];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(5);

#[derive(Clone)]
enum Place {
    Disk(PathBuf),
    Web(Url, Client),
}

#[derive(Clone)]
pub struct Published {
    /// The folder, with a last slash if it is a URL, or the one document that was named.
    place: Place,
    is_document: bool,
    access: Access,
}

impl Published {
    /// A monitor's state folder stands for the public folder inside it.
    pub fn on_disk(path: &Path) -> Self {
        let public = path.join(PUBLIC_FOLDER);
        let (path, access) = if public.is_dir() {
            (public, Access::Live)
        } else {
            (path.into(), Access::Files)
        };
        Self {
            is_document: !path.is_dir(),
            place: Place::Disk(path),
            access,
        }
    }

    /// What a [`Reader`] saved.
    pub fn saved_in(folder: &Path) -> Self {
        let document = folder.join(NAMED_DOCUMENT);
        let is_document = document.is_file();
        Self {
            place: Place::Disk(if is_document { document } else { folder.into() }),
            is_document,
            access: Access::Saved,
        }
    }

    pub fn on_web(mut url: Url, client: Client) -> Self {
        let is_document = url.path().ends_with(".json");
        if !is_document && !url.path().ends_with('/') {
            url.set_path(&format!("{}/", url.path()));
        }
        Self {
            place: Place::Web(url, client),
            is_document,
            access: Access::Live,
        }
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
                files::read(&folder.join(file_name(name)), limit as u64)
            }
            Place::Web(url, client) => {
                let url = url.join(name)?;
                let body = Handle::current().block_on(fetch(client, &url, limit));
                Ok(body
                    .with_context(|| format!("cannot fetch {}", redact(&url)))?
                    .into())
            }
        }
    }
}

/// Tries again after a broken connection or a busy server, unless that asks for a long wait.
async fn fetch(client: &Client, url: &Url, limit: usize) -> Result<Bytes, FetchError> {
    for pause in RETRY_PAUSES {
        match client.get(url, limit).await {
            Err(error)
                if error.is_transient() && error.retry_after() <= Some(LONGEST_RETRY_AFTER) =>
            {
                tokio::time::sleep(error.retry_after().unwrap_or(pause)).await;
            }
            outcome => return outcome,
        }
    }
    client.get(url, limit).await
}

impl fmt::Display for Published {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Disk(path) => path.display().fmt(formatter),
            Place::Web(url, _) => redact(url).fmt(formatter),
        }
    }
}

/// What a file of a monitor is called on disk. Only a running monitor answers a query.
fn file_name(name: &str) -> String {
    if name.is_empty() {
        NAMED_DOCUMENT.into()
    } else {
        name.replace("?size=", ".size-")
    }
}

/// One reading of a monitor. If it saves a copy, it asks for each file once and reads the copy from then on, so the
/// copy gives the same verdicts later.
pub struct Reader {
    published: Published,
    /// A folder that gets the layout of the monitor's public folder.
    copy: Option<PathBuf>,
    failures: HashMap<String, ReadError>,
    /// Why the copy is not whole.
    unsaved: Option<anyhow::Error>,
}

impl Reader {
    pub fn new(published: Published, copy: Option<PathBuf>) -> Self {
        Self {
            published,
            copy,
            failures: HashMap::new(),
            unsaved: None,
        }
    }

    /// Fails if something that was read is not in the copy.
    pub fn finish(self) -> Result<()> {
        self.unsaved
            .map_or(Ok(()), Err)
            .context("cannot save what the monitors gave")
    }

    fn read_and_save(&mut self, name: &str, limit: usize) -> Result<Vec<u8>> {
        let Some(saved) = self.copy.as_ref().map(|copy| copy.join(file_name(name))) else {
            return self.published.read(name, limit);
        };
        if saved.is_file() {
            return files::read(&saved, limit as u64);
        }
        let content = self.published.read(name, limit)?;
        let written =
            fs::create_dir_all(files::parent(&saved)).and_then(|()| fs::write(&saved, &content));
        if let Err(error) = written.with_context(|| format!("cannot write {}", saved.display())) {
            self.unsaved.get_or_insert(error);
        }
        Ok(content)
    }
}

impl Source for Reader {
    fn read(&mut self, name: &str, limit: usize) -> Result<Vec<u8>, ReadError> {
        if let Some(failure) = self.failures.get(name) {
            return Err(failure.clone());
        }
        self.read_and_save(name, limit).map_err(|error| {
            let failure = ReadError {
                is_absent: is_absent(&error),
                cause: crate::secrets::describe(&error),
            };
            self.failures.insert(name.into(), failure.clone());
            failure
        })
    }

    fn is_one_document(&self) -> bool {
        self.published.is_document
    }

    fn access(&self) -> Access {
        self.published.access
    }
}

impl fmt::Display for Reader {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.published.fmt(formatter)
    }
}

/// A bucket that may not be listed answers 403 for a file that it lacks.
fn is_absent(error: &anyhow::Error) -> bool {
    let status = error
        .downcast_ref::<FetchError>()
        .and_then(FetchError::status);
    status.is_some_and(|status| matches!(status.as_u16(), 403 | 404))
        || error
            .downcast_ref::<io::Error>()
            .is_some_and(|error| error.kind() == io::ErrorKind::NotFound)
}
