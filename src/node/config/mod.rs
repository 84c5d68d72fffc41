//! The configuration file of `onlooker run`: keys of the node, a `[witness]` table, and a `[monitor.NAME]` table for each
//! log, with `[monitor-defaults]` under them.

mod lists;
mod ports;
mod table;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow};
use onlooker_host::alert::{AlertOptions, Alerter};
use onlooker_host::client::{Client, ClientOptions};
use onlooker_host::{files, listen};
use toml::Spanned;
use toml::de::{DeTable, DeValue};

pub use self::lists::ListTable;
use self::ports::Ports;
use self::table::{Flags, Mistake, Setting, arguments, spelling};

const MAX_FILE_BYTES: u64 = 16 << 20;
const TABLES: &[&str] = &["witness", "monitor", "monitor-defaults"];
/// Keys of the node that each role takes unless it has its own.
const INHERITED: &[&str] = &["alert-webhook", "alert-command"];
/// Keys that belong to one log. A shared token would let each log read the others, and a shared heartbeat would go on
/// while any one monitor lived.
const NEVER_SHARED: &[&str] = &[
    "log",
    "state",
    "listen",
    "publish",
    "token-file",
    "token-env",
    "heartbeat-url",
];

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct NodeOptions {
    /// Folder that holds `witness` and `monitor/NAME`, the state of each role that names no folder of its own
    #[arg(long)]
    pub state: Option<PathBuf>,
    /// Address for the status page, the metrics, the health checks and what the monitors publish
    #[arg(long, value_parser = listen::parse_address)]
    pub listen: Option<SocketAddr>,
    #[command(flatten)]
    pub alerts: AlertOptions,
}

impl NodeOptions {
    pub fn alerter(&self) -> Result<Alerter> {
        Alerter::new(&self.alerts, &Client::new(&ClientOptions::default())?)
    }
}

#[derive(Clone)]
pub enum RoleOptions {
    Witness(Box<onlooker_witness::Options>),
    Monitor(Box<onlooker_monitor::Options>),
}

/// One table: the witness, or one monitor.
#[derive(Clone)]
pub struct Role {
    /// `witness`, or `monitor.NAME`.
    pub table: String,
    pub options: RoleOptions,
    pub state: PathBuf,
    line: usize,
    arguments: Vec<String>,
    /// When each file that a value names was last changed.
    files: Vec<SystemTime>,
}

impl Role {
    fn new(table: String, options: RoleOptions, settings: &[Setting], line: usize) -> Self {
        let values = settings
            .iter()
            .flat_map(|setting| setting.values.iter().flatten());
        let changed = |value: &String| {
            let file = std::fs::metadata(value.trim_start_matches('@'))
                .ok()
                .filter(std::fs::Metadata::is_file)?;
            file.modified().ok()
        };
        let state = settings
            .iter()
            .filter(|setting| setting.key == "state")
            .flat_map(|state| &state.values)
            .flatten();
        Self {
            table,
            options,
            line,
            state: state.collect(),
            arguments: arguments(settings).collect(),
            files: values.filter_map(changed).collect(),
        }
    }

    /// Whether a reload can leave this role running.
    pub fn is_same_as(&self, other: &Self) -> bool {
        (&self.table, &self.arguments, &self.files)
            == (&other.table, &other.arguments, &other.files)
    }

    pub fn monitor_name(&self) -> Option<&str> {
        self.table.strip_prefix("monitor.")
    }

    fn check(&self) -> Result<()> {
        match &self.options {
            RoleOptions::Witness(options) => options.check(),
            RoleOptions::Monitor(options) => options.check(),
        }
    }
}

pub struct Config {
    pub node: NodeOptions,
    /// The witness comes first.
    pub roles: Vec<Role>,
    /// The tables that stand for the monitors of a whole list.
    pub lists: Vec<ListTable>,
}

/// The file's place, with its folder made the working directory so that paths in it are relative to it.
pub struct ConfigFile(PathBuf);

impl ConfigFile {
    pub fn enter(path: &Path) -> Result<Self> {
        let enter = || -> std::io::Result<Self> {
            let path = std::path::absolute(path)?;
            std::env::set_current_dir(files::parent(&path))?;
            Ok(Self(path))
        };
        enter().with_context(|| format!("cannot read {}", path.display()))
    }

    /// Reads the file and the files that it names. It writes nothing and asks nobody.
    pub fn load(&self) -> Result<Config> {
        let path = self.0.display();
        let text = files::read_text_up_to(&self.0, MAX_FILE_BYTES)?;
        let config = Config::parse(&text).map_err(|error| anyhow!("{path}:{error}"))?;
        config.node.alerter().with_context(|| path.to_string())?;
        for role in config
            .roles
            .iter()
            .chain(config.lists.iter().map(|list| &list.template))
        {
            role.check()
                .with_context(|| format!("{path}:{}: [{}]", role.line, role.table))?;
        }
        Ok(config)
    }
}

impl Config {
    pub fn summary(&self) -> String {
        let logs = self.roles.iter().filter_map(Role::monitor_name).count();
        let monitors = if logs == 1 {
            "1 monitor".into()
        } else {
            format!("{logs} monitors")
        };
        let parts = [
            (logs < self.roles.len(), "a witness".into()),
            (logs > 0, monitors),
            (
                !self.lists.is_empty(),
                match self.lists.len() {
                    1 => "the shards of 1 list".into(),
                    lists => format!("the shards of {lists} lists"),
                },
            ),
        ];
        let parts = parts
            .into_iter()
            .filter_map(|(is_there, part)| is_there.then_some(part));
        parts.collect::<Vec<String>>().join(" and ")
    }

    /// An error starts with its line number.
    pub fn parse(text: &str) -> Result<Self> {
        let reader = Reader {
            line_ends: text.match_indices('\n').map(|(at, _)| at).collect(),
        };
        let config = DeTable::parse(text)
            .map_err(|error| syntax_mistake(text, &error))
            .and_then(|document| reader.config(document.get_ref()));
        config.map_err(|Mistake { at, message }| anyhow!("{}: {message}", reader.line(at)))
    }
}

/// The parser's own rendering would quote the line, which may hold a secret.
fn syntax_mistake(text: &str, error: &toml::de::Error) -> Mistake {
    let at = error.span().unwrap_or_default().start;
    let line_start = text
        .get(..at)
        .and_then(|before| before.rfind('\n'))
        .map_or(0, |end| end + 1);
    let line = text
        .get(line_start..)
        .and_then(|rest| rest.lines().next())
        .unwrap_or_default();
    let hint = if line.contains(['\u{a0}', '“', '”', '‘', '’']) {
        " (it has a no-break space or curly quotes)"
    } else {
        ""
    };
    Mistake::new(at, format!("{}{hint}", error.message()))
}

struct Reader {
    line_ends: Vec<usize>,
}

impl Reader {
    fn line(&self, at: usize) -> usize {
        self.line_ends.partition_point(|&end| end < at) + 1
    }

    fn config(&self, document: &DeTable) -> Result<Config, Mistake> {
        let mut node_flags = Flags::<NodeOptions>::new(TABLES);
        let shared = node_flags.read(
            document
                .iter()
                .filter(|(key, _)| !TABLES.contains(&&*spelling(key.get_ref()))),
        )?;
        let node = node_flags.parse(&shared, 0)?;
        let mut ports = Ports::default();
        ports.claim("the node", &shared)?;
        let inherited: Vec<_> = shared
            .into_iter()
            .filter(|setting| INHERITED.contains(&&*setting.key))
            .collect();
        let place = |folder: &str| node.state.as_ref().map(|state| state.join(folder));
        let mut roles = Vec::new();
        let mut lists = Vec::new();

        if let Some((at, table)) = section(document, "witness")? {
            let mut flags = Flags::new(&[]);
            let settings = complete(flags.read(table)?, &inherited, place("witness"), at);
            let options = RoleOptions::Witness(Box::new(flags.parse(&settings, at)?));
            ports.claim("[witness]", &settings)?;
            roles.push(Role::new(
                "witness".into(),
                options,
                &settings,
                self.line(at),
            ));
        }

        let mut flags = Flags::new(lists::KEYS);
        let defaults = section(document, "monitor-defaults")?
            .map(|(_, table)| flags.read(table))
            .transpose()?;
        let defaults = complete(defaults.unwrap_or_default(), &inherited, None, 0);
        if let Some(Setting { key, at, .. }) = defaults
            .iter()
            .find(|setting| NEVER_SHARED.contains(&&*setting.key))
        {
            return Err(Mistake::new(
                *at,
                format!("`{key}` belongs to one log, so set it in that log's table"),
            ));
        }
        for (name, value) in section(document, "monitor")?
            .into_iter()
            .flat_map(|(_, monitors)| monitors)
        {
            let (at, table) = monitor_table(name, value)?;
            let (of_list, of_monitor): (Vec<_>, Vec<_>) = table
                .iter()
                .partition(|(key, _)| lists::KEYS.contains(&&*spelling(key.get_ref())));
            let mut own = flags.read(of_monitor)?;
            let mut list = None;
            if !of_list.is_empty() {
                let mut list_flags = Flags::new(&[]);
                list = Some(list_flags.parse(&list_flags.read(of_list)?, at)?);
                own = lists::with_stand_in(own, at)?;
            }
            let folder = place(&format!("monitor/{}", name.get_ref()));
            let (settings, options) = monitor_options(&mut flags, own, &defaults, folder, at)?;
            let options = RoleOptions::Monitor(Box::new(options));
            ports.claim(&format!("[monitor.{}]", name.get_ref()), &settings)?;
            let role = Role::new(
                format!("monitor.{}", name.get_ref()),
                options,
                &settings,
                self.line(at),
            );
            match list {
                Some(list) => lists.push(ListTable::new(list, role, settings)),
                None => roles.push(role),
            }
        }

        let templates = lists.iter().map(|list| &list.template);
        self.check_apart(&roles.iter().chain(templates).collect::<Vec<_>>())?;
        Ok(Config { node, roles, lists })
    }

    fn check_apart(&self, roles: &[&Role]) -> Result<(), Mistake> {
        if roles.is_empty() {
            return Err(Mistake::new(
                0,
                "there is nothing to run: add a [witness] or a [monitor.NAME] table",
            ));
        }
        let mut owners = HashMap::new();
        for role in roles {
            if let Some(owner) = owners.insert(std::path::absolute(&role.state).ok(), &role.table) {
                let at = self
                    .line_ends
                    .get(role.line - 1)
                    .copied()
                    .unwrap_or(usize::MAX);
                return Err(Mistake::new(
                    at,
                    format!("[{}] has the same state folder as [{owner}]", role.table),
                ));
            }
        }
        Ok(())
    }
}

/// The top-level table `name`, and where it starts.
fn section<'a>(
    document: &'a DeTable,
    name: &str,
) -> Result<Option<(usize, &'a DeTable<'a>)>, Mistake> {
    let mut found = document
        .iter()
        .filter(|(key, _)| spelling(key.get_ref()) == name);
    let Some((key, value)) = found.next() else {
        return Ok(None);
    };
    if let Some((again, _)) = found.next() {
        return Err(Mistake::new(
            again.span().start,
            format!("[{name}] is spelt in two ways"),
        ));
    }
    let header = if name == "monitor" {
        "monitor.NAME"
    } else {
        name
    };
    let table = value.get_ref().as_table().ok_or(Mistake::new(
        key.span().start,
        format!("expected a [{header}] table"),
    ));
    Ok(Some((key.span().start, table?)))
}

fn monitor_table<'a>(
    name: &Spanned<toml::de::DeString>,
    value: &'a Spanned<DeValue>,
) -> Result<(usize, &'a DeTable<'a>), Mistake> {
    let at = name.span().start;
    let name = name.get_ref();
    let table = value.get_ref().as_table().ok_or(Mistake::new(
        at,
        "each log needs a name, as in [monitor.NAME]",
    ))?;
    // The name becomes a folder and part of a URL.
    let plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    if !plain
        || !(1..=100).contains(&name.len())
        || table.values().any(|value| value.get_ref().is_table())
    {
        return Err(Mistake::new(
            at,
            "a monitor's name is 1 to 100 letters, digits, - and _, with no dot",
        ));
    }
    Ok((at, table))
}

/// A monitor's settings, and the options that they spell. A default that its kind has no use for is skipped, as it is
/// meant for the other tables. The same key in its own table is a mistake.
fn monitor_options(
    flags: &mut Flags<onlooker_monitor::Options>,
    own: Vec<Setting>,
    defaults: &[Setting],
    state: Option<PathBuf>,
    at: usize,
) -> Result<(Vec<Setting>, onlooker_monitor::Options), Mistake> {
    let mut settings = complete(own.clone(), defaults, state, at);
    let watched = flags.parse(&settings, at)?.watched;
    let ignored = watched.ignored_flags();
    let is_ignored = |setting: &Setting| ignored.contains(&&*setting.key);
    if let Some(Setting { key, at, .. }) = own.iter().find(|setting| is_ignored(setting)) {
        let kind = watched.kind_name();
        return Err(Mistake::new(
            *at,
            format!("`{key}` does not apply to a log of kind {kind}"),
        ));
    }
    settings.retain(|setting| !is_ignored(setting));
    let options = flags.parse(&settings, at)?;
    Ok((settings, options))
}

/// `own`, then the `defaults` and the `state` folder that it does not set.
fn complete(
    mut own: Vec<Setting>,
    defaults: &[Setting],
    state: Option<PathBuf>,
    at: usize,
) -> Vec<Setting> {
    let state = state.map(|dir| Setting {
        key: "state".into(),
        values: vec![Some(dir.display().to_string())],
        at,
    });
    for default in defaults.iter().chain(&state) {
        if !own.iter().any(|setting| setting.key == default.key) {
            own.push(default.clone());
        }
    }
    own.sort_by(|a, b| a.key.cmp(&b.key));
    own
}
