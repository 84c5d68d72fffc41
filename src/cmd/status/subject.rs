//! Finding out whether a folder or a URL is a monitor's or a node's, and reading its status.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use onlooker_evidence::documents::VKEY_FILE;
use onlooker_evidence::documents::statement::{self, Statement};
use onlooker_host::client::{Client, ClientOptions, Url, parse_url, redact};
use onlooker_monitor::is_monitors_folder;
use onlooker_monitor::status::Status;
use onlooker_monitor::status::http::STATUS_PATH;
use onlooker_monitor::status::page::SOME_FOLDER;
use serde_json::Value;

use crate::node::folders::Roster;
use crate::node::status::NodeStatus;

pub enum Subject {
    /// With the folder for commands to name.
    Monitor(Box<Status>, PathBuf),
    Node(NodeStatus, Folders),
}

/// The folders of a node's roles. None is known from a URL.
#[derive(Default)]
pub struct Folders {
    monitors: HashMap<String, PathBuf>,
    pub has_witness: bool,
}

impl Folders {
    pub fn of(&self, name: &str) -> &Path {
        let folder = self.monitors.get(name);
        folder.map_or(Path::new(SOME_FOLDER), PathBuf::as_path)
    }
}

impl Subject {
    pub async fn at(place: &Path, client: &ClientOptions) -> Result<Self> {
        let Some(url) = place.to_str().filter(|place| place.contains("://")) else {
            return Self::in_folder(place);
        };
        let mut url = parse_url(url).map_err(anyhow::Error::msg)?;
        // A link to a finding, as the page gives it, leads to that page.
        url.set_query(None);
        url.set_fragment(None);
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Self::fetch(&url, &Client::new(client)?)
            .await
            .with_context(|| format!("no monitor's or node's status is at {}", redact(&url)))
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        if !is_monitors_folder(folder)
            && let Some(roster) = Roster::read(folder)?
        {
            let monitors = roster.monitors(folder);
            let folders = Folders {
                monitors: monitors.map(|(name, path)| (name.clone(), path)).collect(),
                has_witness: roster.has_witness,
            };
            return Ok(Self::Node(NodeStatus::of_folder(folder, &roster), folders));
        }
        let status = Status::read(folder)
            .with_context(|| format!("no monitor's status is in {}", folder.display()))?;
        Ok(Self::Monitor(status.into(), folder.into()))
    }

    async fn fetch(url: &Url, client: &Client) -> Result<Self> {
        let get = async |name| anyhow::Ok(client.get(&url.join(name)?, statement::MAX_BYTES).await);
        let body = match get(STATUS_PATH).await? {
            // A bucket answers 403 for what it does not have.
            Err(error)
                if error
                    .status()
                    .is_some_and(|status| [403, 404].contains(&status.as_u16())) =>
            {
                let monitor = std::str::from_utf8(&get(VKEY_FILE).await??)?.parse()?;
                let signed = get(statement::FILE_NAME).await??;
                let status =
                    Status::of_copy(Statement::open_without_details(&signed, &monitor)?, monitor);
                return Ok(Self::Monitor(status.into(), SOME_FOLDER.into()));
            }
            body => body?,
        };
        let json: Value = serde_json::from_slice(&body).context("the answer is not JSON")?;
        Ok(if json.get("logs").is_some() {
            Self::Node(serde_json::from_value(json)?, Folders::default())
        } else {
            Self::Monitor(serde_json::from_value(json)?, SOME_FOLDER.into())
        })
    }
}
