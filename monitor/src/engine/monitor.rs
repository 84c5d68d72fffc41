//! A monitor of one log, and how it is opened.

use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::documents::report;
use onlooker_host::alert::Alerter;
use onlooker_host::files::DirLock;
use onlooker_tlog::VerifierKey;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::config::Config;
use super::signing::Signing;
use super::{facts, identity, inbox};
use crate::clock::WallClock;
use crate::findings::Alerts;
use crate::kinds::Source;
use crate::poll::{Progress, Writer};
use crate::publish::{Copier, folder};
use crate::status::{Live, Polls, Status};
use crate::threads::blocking;

/// All that a monitor is made of, before its folder is touched.
pub struct Parts {
    pub config: Config,
    pub source: Source,
    pub alerter: Alerter,
    pub copier: Option<Copier>,
    pub clock: Arc<dyn WallClock>,
}

pub struct Monitor {
    pub(super) config: Config,
    pub(super) source: Source,
    pub(super) writer: Writer,
    pub(super) live: Arc<Live>,
    pub(super) copier: Option<Arc<Copier>>,
    /// Told whenever a heartbeat is due.
    pub(super) alive: Notify,
    pub(super) opened: Instant,
    _folder_lock: DirLock,
}

impl Monitor {
    pub(crate) async fn open(parts: Parts) -> Result<Self> {
        blocking(|| Self::open_folder(parts))
    }

    fn open_folder(
        Parts {
            config,
            source,
            alerter,
            copier,
            clock,
        }: Parts,
    ) -> Result<Self> {
        let folder_lock = DirLock::acquire(&config.folder)?;
        let kind = source.kind();
        let (store, signer) = identity::open_store(&config, &source, clock.now())?;
        let writer = Writer::new(store, Alerts::new(kind.origin(), alerter), clock.clone());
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
            kind.start(tx)?;
            let change = kind
                .pins()
                .with("rule", kind.rules())
                .put_in_force(tx.db, facts::PINS)?;
            change.map_or(Ok(()), |change| kind.judge_again(tx, &change))
        })?;
        writer.store.sync()?;
        kind.started()?;
        inbox::create(&config.folder)?;

        // A crash may have come between a finding and its publication.
        let last_report = folder::read(&config.public_folder(), report::FILE_NAME)?.map(Into::into);
        let signing = Signing {
            config: &config,
            source: &source,
            writer: &writer,
            signer: &signer,
        };
        let (signed, status) = signing.publish(false, last_report)?;
        let live = Arc::new(Live {
            signed: watch::Sender::new(signed.into()),
            status: status.into(),
            progress: Progress::default(),
            signer,
            public_folder: config.public_folder(),
            clock,
        });
        Ok(Self {
            config,
            source,
            writer,
            live,
            copier: copier.map(Arc::new),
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

    /// `finished` says that a poll has just read everything.
    pub(super) fn publish(&self, finished: bool) -> Result<()> {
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
        let (signed, status) = signing.publish(finished, live.signed().report_json.clone())?;
        *live.status.write() = status;
        live.signed.send_replace(signed.into());
        Ok(())
    }

    pub(super) fn publish_news(&self) -> Result<()> {
        if self.writer.take_news() {
            self.publish(false)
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
