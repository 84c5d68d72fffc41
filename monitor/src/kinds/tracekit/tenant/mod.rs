//! The monitor of one tenant, who may not read records. It follows the record tree by hashes, and one registry.

mod expected_runs;
mod run_list;
mod sql;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use onlooker_evidence::documents::statement::TENANT_REGISTRY;
use onlooker_evidence::tracekit::{bundle, registry_origin};
use onlooker_host::files;
use onlooker_tlog::Hash;
use onlooker_tlog::encoding::from_base64;

use self::expected_runs::{EXPECTED_RUNS, WATCH};
pub use self::sql::{MIGRATION, MissingRun};
use super::TracekitOptions;
use super::sql::registry_id;
use crate::kinds::watching;
use crate::poll::{Poll, Transaction};
use crate::store::files::{STORE, is_monitors_folder};
use crate::store::{Db, Store};
use crate::tree::stored::{self, StoredTree};

/// The fact that names the registry whose salt the stored run hashes were made with.
const LIST_IS_OF: &str = "expected runs are of";

/// It has no `Debug`, and no part of it is stored, since the salt is a secret.
pub struct Tenant {
    salt: Vec<u8>,
    /// The origin of the tenant's registry.
    pub registry: String,
    /// `--expect-runs`.
    list: Option<PathBuf>,
    leaf_window: Duration,
}

impl Tenant {
    /// `None` unless the flags name a tenant.
    pub fn new(options: &TracekitOptions, log_origin: &str) -> Result<Option<Self>> {
        let salt = match (&options.run_set, &options.tenant_salt) {
            // The value is not quoted, since it may be the salt on the wrong flag.
            (Some(path), _) => salt_of_run_set(path).context("--run-set")?,
            (None, Some(value)) => files::value_or_file(value, parse_salt)
                .map_err(|problem| anyhow!("--tenant-salt: {problem}"))?,
            (None, None) => {
                ensure!(
                    options.expect_runs.is_none(),
                    "--expect-runs needs --run-set or --tenant-salt, to tell which leaf is which run's"
                );
                return Ok(None);
            }
        };
        if let Some(path) = &options.expect_runs {
            ensure!(
                path.is_file(),
                "--expect-runs: {} is not a file; make an empty one if no run has started yet",
                path.display()
            );
        }
        Ok(Some(Self {
            registry: registry_origin(log_origin, &salt),
            salt,
            list: options.expect_runs.clone(),
            leaf_window: options.leaf_window(),
        }))
    }

    pub fn rules(&self) -> impl Iterator<Item = &'static str> {
        let expected_runs = self.list.as_ref().map(|_| EXPECTED_RUNS);
        [TENANT_REGISTRY].into_iter().chain(expected_runs)
    }

    /// A statement names every registry in the store, so one that is no longer followed would be vouched for falsely.
    fn check_folder(&self, tx: &Transaction<'_>) -> Result<()> {
        let followed = stored::side_origins(tx)?;
        ensure!(
            followed.iter().all(|origin| *origin == self.registry),
            "this folder follows another tenant's registry; check --run-set or --tenant-salt, or give this tenant a \
             --state of its own"
        );
        // Until a registry is found, a wrong salt can be corrected.
        let id = registry_id(&self.registry);
        if tx.db.fact::<String>(LIST_IS_OF)?.as_deref() != Some(id) {
            sql::forget_list(tx.db)?;
            run_list::read_from_start(tx.db)?;
            tx.db.set_fact(LIST_IS_OF, &id)?;
        }
        Ok(())
    }

    /// Reads the list of runs, has `read_log` read the log, and holds the two against each other. The list comes first,
    /// so that it is taken in even while the log is down.
    pub async fn poll(
        &self,
        poll: &Poll<'_>,
        read_log: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let list = self
            .list
            .as_ref()
            .map(|path| poll.write(|tx| run_list::take_in(tx, path, &self.salt)))
            .transpose()?;
        read_log.await?;
        poll.write(|tx| {
            // A wrong salt must give neither a clean report nor a conflict about every run.
            if poll.has_read_everything() && StoredTree::find(tx, &self.registry)?.is_none() {
                poll.unfinished(
                    "the log serves no registry of this tenant: check that --run-set or --tenant-salt is of this log, \
                     and that the tenant has had a run",
                );
            }
            let Some(list) = list else { return Ok(()) };
            if poll.has_read_everything() {
                expected_runs::judge(tx, &self.registry, &list, self.leaf_window)?;
            }
            if let Some(problem) = list.problem {
                poll.unfinished(format!("--expect-runs: {problem}"));
            }
            Ok(())
        })
    }
}

/// Runs at each start of any Tracekit monitor, since the last start may have had other flags.
pub fn start(tx: &Transaction<'_>, tenant: Option<&Tenant>) -> Result<()> {
    tenant.map_or(Ok(()), |tenant| tenant.check_folder(tx))?;
    if tenant.is_some_and(|tenant| tenant.list.is_some()) {
        watching::set_only_watch(tx.db, Some(WATCH))
    } else {
        // Their conflict ends with its rule, so they are reported anew if the list is given again.
        sql::mark_all_unreported(tx.db)?;
        watching::set_only_watch(tx.db, None)
    }
}

/// The expected runs that have no leaf, oldest first, from a monitor's folder whether or not it is running.
pub fn missing_runs(folder: &Path) -> Result<Vec<MissingRun>> {
    ensure!(
        is_monitors_folder(folder),
        "{} is not a monitor's folder; in a node's, give monitor/NAME",
        folder.display()
    );
    let connection = Store::inspect(&folder.join(STORE))?;
    let db = Db(&connection);
    ensure!(
        run_list::was_read(db)?,
        "no monitor with --expect-runs has polled in {}",
        folder.display()
    );
    sql::missing_runs(db)
}

fn salt_of_run_set(path: &Path) -> Result<Vec<u8>> {
    bundle::tenant_salt(File::open(path)?)
        .context("it cannot be read as a bundle")?
        .context(
            "it holds no tenant salt; ask for a bundle made with `tracekit export --v2 --run-set`",
        )
}

fn parse_salt(text: &[u8]) -> Result<Vec<u8>, &'static str> {
    let text = String::from_utf8_lossy(text);
    let text = text.trim_start_matches('\u{feff}').trim();
    let mut spellings = hex::decode(text).into_iter().chain(from_base64(text));
    spellings
        .find(|salt| salt.len() == size_of::<Hash>())
        .ok_or("expected 32 bytes in base64 or hex, or a file of that; a bundle goes to --run-set")
}
