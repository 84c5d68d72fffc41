//! A monitor of one log, and how it is opened.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use anyhow::{Context, Result, ensure};
use onlooker_evidence::documents::statement::{Standing, Statement};
use onlooker_host::alert::Alerter;
use onlooker_host::files::DirLock;
use onlooker_tlog::VerifierKey;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::config::Config;
use super::signing::{Occasion, Signing};
use super::{facts, identity, inbox, key, take_back};
use crate::clock::WallClock;
use crate::fetch::Pace;
use crate::findings::Alerts;
use crate::kinds::Source;
use crate::poll::{Progress, Writer};
use crate::publish::writing::remove_leftovers;
use crate::publish::{Copier, NoConditionalWrites, Target, guard, mend_after_restart};
use crate::status::{Live, Polls, Status};
use crate::store::files;
use crate::threads::blocking;

/// All that a monitor is made of, before its folder is touched.
pub struct Parts {
    pub config: Config,
    pub source: Source,
    pub alerter: Alerter,
    pub copier: Option<Copier>,
    pub clock: Arc<dyn WallClock>,
    /// Of the log's server.
    pub pace: Arc<Pace>,
}

pub struct Monitor {
    pub(super) config: Config,
    pub(super) source: Source,
    pub(super) writer: Writer,
    pub(super) live: Arc<Live>,
    pub(super) copier: Option<Arc<Copier>>,
    pub(super) pace: Arc<Pace>,
    /// The monitor's key, then those that it had before.
    pub(super) vkeys: Vec<VerifierKey>,
    /// Set by a command that should not wait for the next poll's time.
    pub(super) wants_poll: AtomicBool,
    /// Set until a poll has looked at what the operator submitted.
    pub(super) has_unread_submission: AtomicBool,
    pub(super) last_poll_began: Mutex<Option<Instant>>,
    /// Told whenever a heartbeat is due.
    pub(super) alive: Notify,
    pub(super) opened: Instant,
    _folder_lock: DirLock,
}

impl Monitor {
    pub(crate) async fn open(
        Parts {
            config,
            source,
            alerter,
            copier,
            clock,
            pace,
        }: Parts,
    ) -> Result<Self> {
        let folder_lock = DirLock::acquire(&config.folder)?;
        let kind = source.kind();
        let is_new = !config.folder.join(files::STORE).try_exists()?;
        let (store, signer, identity) =
            blocking(|| identity::open_store(&config, &source, clock.now()))?;
        let vkeys = identity.vkeys();
        let writer = Writer::new(store, Alerts::new(kind.origin(), alerter), clock.clone());
        identity::bind(&writer, &config, &source, identity).await?;
        let store_path = config.folder.join(files::STORE);
        writer
            .store
            .migrate_kind(kind.migrations())
            .with_context(|| format!("cannot use the store {}", store_path.display()))?;
        writer.write(|tx| {
            if tx.db.fact::<Polls>(facts::POLLS)?.is_none() {
                tx.db.set_fact(
                    facts::POLLS,
                    &Polls {
                        watched_since: tx.now,
                        ..Polls::default()
                    },
                )?;
            }
            if copier.is_none() {
                tx.db.forget_fact(facts::PUBLISH_FAILURE)?;
            }
            kind.start(tx)
        })?;
        writer.store.sync()?;
        kind.started()?;
        key::write_vkey(&config.folder, signer.vkey())?;
        inbox::create(&config.folder)?;
        remove_leftovers(&config.folder);
        remove_leftovers(&config.public_folder());

        let public = config.public_folder();
        let local = take_back_local(&writer, kind.origin(), &config, &vkeys, is_new);
        let last_statement = local
            .await
            .with_context(|| format!("cannot go on from what is in {}", public.display()))?;
        if let Some(copier) = &copier {
            take_back_published(&writer, kind.origin(), copier, &vkeys)
                .await
                .with_context(|| copier.cannot_publish())?;
        }

        writer.write(|tx| mend_after_restart(tx, &public))?;
        // A crash may have come between a finding and its publication.
        let signing = Signing {
            config: &config,
            source: &source,
            writer: &writer,
            signer: &signer,
        };
        let draft = signing.draft(last_statement.as_ref())?;
        drop(last_statement);
        let (signed, status) = signing.publish(draft, Occasion::Other, signing.last_report())?;
        let live = Arc::new(Live {
            signed: watch::Sender::new(signed.into()),
            status: status.into(),
            progress: Progress::default(),
            signer,
            public_folder: public,
            clock,
        });
        Ok(Self {
            config,
            source,
            writer,
            live,
            copier: copier.map(Arc::new),
            pace,
            vkeys,
            wants_poll: false.into(),
            has_unread_submission: false.into(),
            last_poll_began: Mutex::default(),
            alive: Notify::new(),
            opened: Instant::now(),
            _folder_lock: folder_lock,
        })
    }

    /// Draws a bar on the terminal during a long catch-up.
    pub fn show_progress_bar(&self) {
        self.live.progress.show_bar();
    }

    pub fn vkey(&self) -> &VerifierKey {
        self.live.signer.vkey()
    }

    /// What it last published.
    pub fn live(&self) -> &Arc<Live> {
        &self.live
    }

    pub(super) fn origin(&self) -> &str {
        self.source.kind().origin()
    }

    pub(super) fn publish(&self, occasion: Occasion) -> Result<()> {
        let Self {
            config,
            source,
            writer,
            live,
            ..
        } = self;
        let signing = Signing {
            config,
            source,
            writer,
            signer: &live.signer,
        };
        let last = live.signed();
        // A report with a conflict must not outlive it.
        let had_conflict = last
            .statement
            .findings_that_are(Standing::Conflict)
            .next()
            .is_some();
        let draft = signing.draft(Some(&last.statement))?;
        if occasion == Occasion::ReadEverything && !draft.has_news {
            return Ok(());
        }
        let last_report = last.report_json.clone().filter(|_| !had_conflict);
        let (signed, status) = signing.publish(draft, occasion, last_report)?;
        *live.status.write() = status;
        live.signed.send_replace(signed.into());
        Ok(())
    }

    pub(super) fn publish_news(&self) -> Result<()> {
        if self.writer.take_news() {
            self.publish(Occasion::Other)
        } else {
            Ok(())
        }
    }

    /// For what changes between two statements.
    pub(super) fn amend_status(&self, status: Status) -> Result<()> {
        blocking(|| status.write(&self.config.folder))?;
        *self.live.status.write() = status;
        Ok(())
    }
}

/// Gives the statement in the public folder. One that is damaged is simply written again.
async fn take_back_local(
    writer: &Writer,
    origin: &str,
    config: &Config,
    vkeys: &[VerifierKey],
    is_new: bool,
) -> Result<Option<Statement>> {
    let public = Target::Folder(config.public_folder());
    let Ok(Some(document)) = guard::statement_at(&public).await else {
        return Ok(None);
    };
    if let Ok(signed) = blocking(|| guard::open_own(&document, vkeys)) {
        take_back::everything(writer, origin, &signed, &public).await?;
        return Ok(Some(signed));
    }
    let other_key = key::read_vkey(&config.public_folder())
        .ok()
        .filter(|key| !is_new && !vkeys.contains(key));
    ensure!(
        other_key.is_none_or(|key| guard::open_own(&document, &[key]).is_err()),
        "its statement is signed by a key that this store does not know. If the store is from before a rotation, move it \
         away and run `onlooker monitor recover` with the new key"
    );
    Ok(None)
}

/// A destination that is out of reach, or not ours, does not keep the monitor from starting. Each copy says what is wrong.
async fn take_back_published(
    writer: &Writer,
    origin: &str,
    copier: &Copier,
    vkeys: &[VerifierKey],
) -> Result<()> {
    let signed = match copier.visit(vkeys).await {
        Err(error) if error.is::<NoConditionalWrites>() => return Err(error),
        visit => visit.ok().and_then(|visit| visit.statement),
    };
    match signed {
        Some(signed)
            if writer
                .write(|tx| take_back::is_of_this_log(tx, origin, &signed))
                .is_ok() =>
        {
            take_back::everything(writer, origin, &signed, copier.target()).await
        }
        _ => Ok(()),
    }
}
