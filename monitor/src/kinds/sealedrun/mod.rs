//! A SealedRun recorder, or a folder of its bundles. Each run is a signed chain of its own, and nothing signs the list
//! of runs, so only an outside memory can tell that one was cut short or signed again.

mod folder;
mod options;
mod recorder;
mod rejudge;
mod rules;
mod sql;

use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures_util::future::BoxFuture;
use onlooker_evidence::json::Canonical;
use onlooker_evidence::sealedrun::Delegation;
use serde::ser::{SerializeMap, Serializer};

use self::folder::Folder;
pub use self::options::SealedRunOptions;
use self::recorder::Recorder;
use self::rules::history::{self, History};
use self::rules::{anchors, coverage, identity, retention};
use super::interface::{ChainKind, Kind, Source};
use super::pins::{PinChange, Pins};
use super::setup::Setup;
use crate::findings::{AVAILABILITY, WITNESSING};
use crate::poll::{Poll, Transaction};

pub const FLAGS: &[&[&str]] = &[
    &["availability-window", "witness-since", "reread-every"],
    &["principal", "delegation", "publish-evidence"],
];
const DEFAULT_REREAD_EVERY: Duration = Duration::from_secs(86_400);
const TOKEN_VARIABLE: &str = "SEALEDRUN_API_TOKEN";
const MAX_PUBLISHED_FORK_BYTES: usize = 4 << 20;
const ANCHOR_PINS: &str = "anchor rules";

struct SealedRun {
    principal: String,
    place: Place,
    history: Arc<History>,
    pins: Pins,
    given_delegations: Vec<Delegation>,
    publishes_evidence: bool,
}

enum Place {
    Recorder(Recorder),
    Folder(Folder),
}

pub fn open(setup: &Setup<'_>, own: &SealedRunOptions) -> Result<Source> {
    let options = setup.options;
    let principal = own
        .principal
        .clone()
        .context("--kind sealedrun needs --principal")?;
    let (anchors, anchor_pins) = options::read_anchor_rules(options, &principal)?.unzip();
    let history = Arc::new(History {
        anchors,
        evidence_dir: setup.folder.join("evidence"),
    });
    let place = if options.log.contains("://") {
        Place::Recorder(Recorder {
            server: setup.log_server(Some(TOKEN_VARIABLE))?,
            principal: principal.clone(),
            history: history.clone(),
            availability_window: options.availability_window(),
            reread_every: options.reread_every.unwrap_or(DEFAULT_REREAD_EVERY),
        })
    } else {
        let path = PathBuf::from(&options.log);
        ensure!(
            path.is_dir(),
            "--log is neither a folder nor a URL that starts with https:// or http://"
        );
        Place::Folder(Folder {
            path,
            principal: principal.clone(),
            history: history.clone(),
            availability_window: options.availability_window(),
        })
    };
    Ok(Source::Chains(Box::new(SealedRun {
        given_delegations: own.read_delegations(&principal)?,
        principal,
        place,
        history,
        pins: Pins::default().with(ANCHOR_PINS, anchor_pins),
        publishes_evidence: own.publish_evidence,
    })))
}

impl SealedRun {
    async fn read_runs(&self, poll: &Poll<'_>) -> Result<()> {
        rejudge::finish(poll, &self.history).await?;
        match &self.place {
            Place::Recorder(recorder) => recorder.read(poll).await?,
            Place::Folder(folder) => folder.read(poll).await?,
        }
        poll.write(|tx| {
            identity::report_changes(tx)?;
            if poll.has_read_everything() {
                history::report_unchecked(tx)?;
                if let Some(anchors) = &self.history.anchors {
                    anchors.report_uncovered(tx)?;
                }
                tx.findings.end_unseen(coverage::WITHHELD)?;
            }
            Ok(())
        })
    }
}

impl Kind for SealedRun {
    fn origin(&self) -> &str {
        &self.principal
    }

    fn rules(&self) -> Vec<&'static str> {
        let mut rules = vec![
            identity::IDENTITY,
            history::SIGNATURES,
            history::CHAIN,
            history::CONSISTENCY,
            retention::RETENTION,
            AVAILABILITY,
        ];
        if self.history.anchors.is_some() {
            rules.extend(anchors::RULES);
        }
        rules
    }

    fn migrations(&self) -> &'static [&'static str] {
        sql::MIGRATIONS
    }

    fn pins(&self) -> Pins {
        self.pins.clone()
    }

    fn judge_again(&self, tx: &Transaction<'_>, change: &PinChange) -> Result<()> {
        if change.touches(ANCHOR_PINS) {
            rejudge::begin(tx)?;
            tx.findings.reconsider(anchors::RECEIPTS)?;
        }
        if change.replaces(ANCHOR_PINS) {
            tx.findings.reconsider(WITNESSING)?;
        }
        sql::forget_unchecked_readings(tx.db)
    }

    fn start(&self, tx: &Transaction<'_>) -> Result<()> {
        for delegation in &self.given_delegations {
            sql::add_delegation(tx.db, delegation)?;
        }
        Ok(())
    }

    fn read<'a>(&'a self, poll: &'a Poll<'a>) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.read_runs(poll))
    }
}

impl ChainKind for SealedRun {
    fn size(&self, tx: &Transaction<'_>) -> Result<u64> {
        sql::record_count(tx.db)
    }

    /// The runs and the forks, written straight from the store: as values they would take ten times the memory.
    fn details(&self, tx: &Transaction<'_>) -> Result<Canonical> {
        let mut text = b"{".to_vec();
        if self.publishes_evidence {
            let forks = sql::oldest_forks(tx.db, MAX_PUBLISHED_FORK_BYTES)?;
            write!(text, r#""forks":{},"#, serde_json::to_string(&forks)?)?;
        }
        text.extend(br#""runs":"#);
        let mut serializer = serde_json::Serializer::new(&mut text);
        let mut runs = serializer.serialize_map(None)?;
        sql::for_each_run(
            tx.db,
            |run_id, run| Ok(runs.serialize_entry(&run_id, &run)?),
        )?;
        runs.end()?;
        text.push(b'}');
        Ok(Canonical::parse(&text)?)
    }
}
