//! The monitors' folders in a node's `state`: which table each belongs to, and which belong to none.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use onlooker_host::files;
use onlooker_monitor::is_monitors_folder;
use onlooker_monitor::status::Status;
use serde::{Deserialize, Serialize};

use super::board::State;
use super::config::{Role, RoleOptions};
use super::shards::{Coverage, is_folder_of_list};

const FILE_NAME: &str = "node.json";
const MAX_BYTES: u64 = 16 << 20;

/// What a node last wrote of itself, for `onlooker status`.
#[derive(Default, Serialize, Deserialize)]
pub struct Roster {
    /// Each monitor's name and folder. The folder is relative to the node's own if it lies in it.
    monitors: BTreeMap<String, PathBuf>,
    pub has_witness: bool,
    /// The table of each role that is down, and why.
    pub failed: BTreeMap<String, String>,
    #[serde(default)]
    pub lists: BTreeMap<String, Coverage>,
}

impl Roster {
    pub fn new<'a>(folder: &Path, roles: impl Iterator<Item = &'a Role>, state: &State) -> Self {
        let place = |role: &Role| match role.state.strip_prefix(folder) {
            Ok(inside) => inside.into(),
            Err(_) => resolved(&role.state),
        };
        let monitors = roles.filter_map(|role| Some((role.monitor_name()?.into(), place(role))));
        let failed = state.failed.iter();
        Self {
            monitors: monitors.collect(),
            has_witness: state.witness.is_some(),
            lists: state.lists.clone(),
            failed: failed
                .map(|(table, failure)| (table.clone(), failure.cause.clone()))
                .collect(),
        }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        files::create_dir(folder)?;
        files::write_atomic(&folder.join(FILE_NAME), &serde_json::to_vec(self)?)
    }

    /// If the node has written none, it is made from the folders that are there. `None` if `folder` is no node's.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(FILE_NAME);
        if path.exists() {
            return serde_json::from_slice(&files::read(&path, MAX_BYTES)?)
                .with_context(|| format!("{} is damaged", path.display()));
        }
        let monitors: BTreeMap<_, _> = default_folders(folder).collect();
        Ok((!monitors.is_empty()).then(|| Self {
            monitors,
            has_witness: folder.join("witness").exists(),
            ..Self::default()
        }))
    }

    /// Each monitor's name and folder, for the node whose state is `folder`.
    pub fn monitors(&self, folder: &Path) -> impl Iterator<Item = (&String, PathBuf)> {
        let monitors = self.monitors.iter();
        monitors.map(move |(name, place)| (name, folder.join(place)))
    }

    /// The folders of [`Self::monitors`], and of the shards that their lists no longer have.
    pub fn folders_with_former_shards(&self, folder: &Path) -> BTreeSet<PathBuf> {
        let mut folders: BTreeSet<_> = self.monitors(folder).map(|(_, place)| place).collect();
        let of_tables: BTreeSet<_> = folders
            .iter()
            .map(|place| files::parent(place).to_owned())
            .chain(children(&folder.join("monitor")))
            .collect();
        for table in of_tables.iter().filter(|table| is_folder_of_list(table)) {
            folders.extend(children(table).filter(|shard| is_monitors_folder(shard)));
        }
        folders
    }
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path())
}

/// The name and the relative path of each `monitor/NAME` in `folder` that a monitor has used.
fn default_folders(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    children(&folder.join("monitor"))
        .filter(|path| is_monitors_folder(path))
        .filter_map(|path| {
            let name = path.file_name()?;
            let place = Path::new("monitor").join(name);
            Some((name.to_string_lossy().into_owned(), place))
        })
}

/// One spelling for each folder, whatever links lead to it.
fn resolved(path: &Path) -> PathBuf {
    let resolved = path.canonicalize().or_else(|_| std::path::absolute(path));
    resolved.unwrap_or_else(|_| path.into())
}

/// Refuses a table that would start afresh while a folder that no table uses holds the watch of the same log. A new key
/// in a new folder would sign clean reports on a log that the old one had caught.
pub fn check_for_orphans(folder: Option<&Path>, roles: &[Role]) -> Result<()> {
    let Some(folder) = folder else {
        return Ok(());
    };
    let orphans = orphans(folder, roles);
    for role in roles.iter().filter(|_| !orphans.is_empty()) {
        let RoleOptions::Monitor(options) = &role.options else {
            continue;
        };
        let origin = options.origin()?;
        let is_fresh = !is_monitors_folder(&role.state);
        for Orphan { path, origins } in &orphans {
            let holds = match origins {
                Some(origins) if origins.contains(&origin) => "holds the findings on the same log",
                None if is_fresh => "may hold the findings on the same log",
                _ => continue,
            };
            let table = &role.table;
            let old = path.display();
            if is_fresh {
                bail!(
                    "[{table}] would start afresh under a new key, while {old}, which no table uses, {holds}. If the \
                     table was renamed, stop the node and move that folder to {}, or give the table `state = {:?}`. To \
                     start afresh on purpose, move that folder somewhere else",
                    resolved(&role.state).display(),
                    old.to_string()
                );
            }
            tracing::warn!(
                "no table uses {old}, which {holds} as [{table}]; `onlooker status` on that folder lists them"
            );
        }
    }
    Ok(())
}

/// A folder that a monitor has used, and that no table names.
struct Orphan {
    path: PathBuf,
    /// Every origin that its log has had. `None` if its status cannot be read.
    origins: Option<Vec<String>>,
}

fn orphans(folder: &Path, roles: &[Role]) -> Vec<Orphan> {
    let earlier = Roster::read(folder).ok().flatten().unwrap_or_default();
    let mut seen: HashSet<_> = roles.iter().map(|role| resolved(&role.state)).collect();
    default_folders(folder)
        .chain(earlier.monitors)
        .map(|(_, place)| resolved(&folder.join(place)))
        .filter(|path| seen.insert(path.clone()) && is_monitors_folder(path))
        .map(|path| {
            let origins = Status::read(&path).ok().map(|Status { statement, .. }| {
                [vec![statement.origin], statement.former_origins].concat()
            });
            Orphan { path, origins }
        })
        .collect()
}
