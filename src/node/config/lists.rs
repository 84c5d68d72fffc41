//! A monitor's table with `log-list` in place of `log`: one monitor for each shard of that list.

use std::time::Duration;

use anyhow::{Result, anyhow};
use onlooker_host::time::parse_duration;

use super::table::{Flags, Mistake, Setting};
use super::{Role, RoleOptions};

/// The keys of [`ListOptions`].
pub const KEYS: &[&str] = &["log-list", "log-list-every"];
/// The list gives these for each shard, or no two shards could share them.
const NOT_SHARED: &[&str] = &[
    "log",
    "log-key",
    "origin",
    "listen",
    "bastion",
    "publish",
    "heartbeat-url",
];
/// Any valid key will do to check the rest of the table: this is Ed25519's base point.
const STAND_IN_KEY: &str = "5866666666666666666666666666666666666666666666666666666666666666";

#[derive(Debug, Clone, clap::Args)]
pub struct ListOptions {
    /// The file or the URL of a Sigstore trusted_root.json, or of a CT log list
    #[arg(long)]
    pub log_list: String,
    /// How often it is read again
    #[arg(long, default_value = "1h", value_parser = parse_duration)]
    pub log_list_every: Duration,
}

#[derive(Clone)]
pub struct ListTable {
    pub list: ListOptions,
    /// The table as the monitor of a log that does not exist. Its folder holds those of the shards.
    pub template: Role,
    settings: Vec<Setting>,
}

fn setting(key: &str, value: &str, at: usize) -> Setting {
    Setting {
        key: key.into(),
        values: vec![Some(value.into())],
        at,
    }
}

/// `own` with a stand-in for the log, so that it can be read as one monitor's table.
pub fn with_stand_in(mut own: Vec<Setting>, at: usize) -> Result<Vec<Setting>, Mistake> {
    if let Some(Setting { key, at, .. }) = own
        .iter()
        .find(|setting| NOT_SHARED.contains(&&*setting.key))
    {
        return Err(Mistake::new(
            *at,
            format!("`{key}` belongs to one log, so it cannot be used with `log-list`"),
        ));
    }
    own.push(setting("log", "https://shard.invalid", at));
    own.push(setting("log-key", STAND_IN_KEY, at));
    Ok(own)
}

impl ListTable {
    pub(super) fn new(list: ListOptions, template: Role, mut settings: Vec<Setting>) -> Self {
        settings.retain(|setting| !NOT_SHARED.contains(&&*setting.key) && setting.key != "state");
        Self {
            list,
            template,
            settings,
        }
    }

    /// The monitor of one shard, whose folder and table take their names from `name`. If `from_start`, it reads every
    /// entry, whatever `start-at` says.
    pub fn role(&self, name: &str, url: &str, vkey: &str, from_start: bool) -> Result<Role> {
        let folder = self.template.state.join(name);
        let mut settings = self.settings.clone();
        settings.retain(|setting| !(from_start && setting.key == "start-at"));
        for (key, value) in [
            ("log", url),
            ("log-key", vkey),
            ("state", &folder.to_string_lossy()),
        ] {
            settings.push(setting(key, value, 0));
        }
        let options = Flags::new(&[])
            .parse(&settings, 0)
            .map_err(|mistake| anyhow!(mistake.message))?;
        let table = format!("{}-{name}", self.template.table);
        Ok(Role::new(
            table,
            RoleOptions::Monitor(Box::new(options)),
            &settings,
            self.template.line,
        ))
    }
}
