//! `rekor anchors`: each anchor that the signer serves verifies and is of our history, and Rekor holds no other entry
//! under the signer's publishing key.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use onlooker_evidence::anchor::rekor2::{self, Pins};
use onlooker_evidence::{json, trust};
use onlooker_host::files;
use onlooker_tlog::encoding::from_base64;
use onlooker_tlog::{Hash, Policy, SignedCheckpoint};

use super::options::TracekitOptions;
use super::sql;
use crate::fetch::{Network, Remote, Unreadable};
use crate::findings::{Fault, Topic};
use crate::poll::{Poll, Transaction};
use crate::tree::stored::StoredTree;
use crate::tree::third_parties::{self, Outcome, TroubleKind};
use crate::tree::{Entry, Format, Framing, Reader, Start, Stop, Tree};

pub(super) const ANCHORS: &str = "rekor anchors";
const PATH: &str = "anchors";
/// Twenty years of hourly anchors.
const MAX_ANCHORS: usize = 200_000;
const MAX_LIST_BYTES: usize = 2 << 30;
const MAX_ANCHOR_BYTES: usize = 1 << 20;
const MAX_BAD_ANCHORS: usize = 100;
/// A long shard is read over many polls, so that the log's own reports stay fresh.
const SCAN_TIME: Duration = Duration::from_secs(20);
const BAD_ANCHOR: Topic = Topic("anchor");
const IN_REKOR: Topic = Topic("rekor");
const ANCHORED_FORK: Topic = Topic("anchored fork");

pub(super) struct Rekor {
    pins: Arc<Published>,
    /// Changes with the trusted root and the publishing key.
    pub fingerprint: Hash,
    start: Option<Start>,
    /// What the shards' trees take over from the log's.
    template: Tree,
    network: Arc<dyn Network>,
}

impl Rekor {
    pub fn new(
        options: &TracekitOptions,
        log: &Tree,
        network: Arc<dyn Network>,
    ) -> Result<Option<Self>> {
        let Some(path) = &options.rekor else {
            return Ok(None);
        };
        let root = trust::from_file(&files::read(path, trust::MAX_BYTES as u64)?)
            .with_context(|| path.display().to_string())?;
        let key = options
            .publishing_key
            .as_deref()
            .and_then(|key| from_base64(key.trim()));
        let key = key.context("--publishing-key is not base64")?;
        let pins = Published(Pins::new(&root, &key).context("--publishing-key")?).into();
        let template = Tree {
            path: None,
            policy: Policy::default().into(),
            witnesses: Arc::default(),
            open_served: Tree::open_plain,
            ..log.clone()
        };
        let fingerprint = Hash::of_parts(&[root.to_string().as_bytes(), &key]);
        Ok(Some(Self {
            pins,
            fingerprint,
            start: options.rekor_start_at,
            template,
            network,
        }))
    }

    /// The list is unsigned, so an anchor that does not verify is a lapse: it may have been damaged on the way.
    pub async fn check_anchors(&self, poll: &Poll<'_>, log: &Tree) -> Result<()> {
        let lapse = |tx: &Transaction<'_>, which: &str, problem: String| {
            let fault = Fault::new(ANCHORS, BAD_ANCHOR.key(which), problem);
            if !tx.findings.is_acknowledged(&fault)? {
                poll.unfinished(&fault.detail);
            }
            tx.findings.lapse(fault, log.availability_window)
        };
        let mut number = 0;
        let mut bad = 0;
        let mut met = HashSet::new();
        let checked = log
            .remote
            .for_each_line(PATH, MAX_LIST_BYTES, MAX_ANCHOR_BYTES, |line| {
                number += 1;
                match poll.write(|tx| self.check_anchor(tx, log, line))? {
                    Ok(digest) if met.insert(digest) => poll.advanced(),
                    Ok(_) => {}
                    Err(problem) => {
                        bad += 1;
                        let problem = format!("anchor {number} of the list {problem}");
                        poll.write(|tx| lapse(tx, &number.to_string(), problem))?;
                    }
                }
                let excess = match (number, bad) {
                    (MAX_ANCHORS.., _) => format!("it serves {MAX_ANCHORS} or more"),
                    (_, MAX_BAD_ANCHORS..) => format!("{MAX_BAD_ANCHORS} of them do not verify"),
                    _ => return Ok(()),
                };
                Err(Stop::from(Unreadable::Wrong(excess)))
            });
        match checked.await {
            Err(Stop::Unreadable(problem)) => {
                poll.unfinished(format!("the anchors cannot be read: {problem}"));
                poll.write(|tx| {
                    lapse(
                        tx,
                        "list",
                        format!("the anchors cannot be read: {}", problem.public()),
                    )
                })
            }
            Err(stop) => log.give_up(poll, stop, false),
            Ok(()) => poll.write(|tx| tx.findings.end_unseen(BAD_ANCHOR)),
        }
    }

    /// Gives the digest that one line of the list anchors, or what is wrong with the line.
    fn check_anchor(
        &self,
        tx: &Transaction<'_>,
        log: &Tree,
        line: &[u8],
    ) -> Result<Result<Hash, &'static str>> {
        let line_hash = Hash::of(line);
        if let Some(digest) = sql::anchored_digest(tx.db, &line_hash)? {
            return Ok(Ok(digest));
        }
        let anchor = json::parse(line).unwrap_or_default();
        let open = |note: &str| {
            SignedCheckpoint::open(note.as_bytes(), &log.origin, log.keys.first(), []).ok()
        };
        let Some(checkpoint) = anchor["note"].as_str().and_then(open) else {
            return Ok(Err("holds no note of this log"));
        };
        let note = checkpoint.log_note();
        let response = anchor["tsa"]
            .as_str()
            .and_then(from_base64)
            .unwrap_or_default();
        let stored = StoredTree::find(tx, &log.origin)?
            .filter(|stored| stored.has_tiles_for(checkpoint.size));
        let ours = stored
            .map(|stored| stored.root_at(tx, checkpoint.size))
            .transpose()?;
        if ours != Some(checkpoint.root) {
            // That is where the fork's evidence is made, and where a note ahead of ours waits.
            log.keep_pending(tx, &checkpoint, "its anchors")?;
        }
        if ours.is_some_and(|root| root != checkpoint.root) {
            let detail = format!(
                "the signer anchored a tree of size {} that is not the log's",
                checkpoint.size
            );
            tx.findings.proof(Fault::new(
                ANCHORS,
                ANCHORED_FORK.key(checkpoint.size),
                detail,
            ))?;
        }
        let Ok(anchored) =
            rekor2::verify(&anchor["rekor"], &response, note.as_bytes(), &self.pins.0)
        else {
            return Ok(Err(
                "does not verify under the trusted root and the publishing key",
            ));
        };
        let digest = Hash::of(note);
        let shard = sql::Shard {
            origin: anchored.shard.origin.to_string(),
            id: anchored.shard.id(),
            first_anchor: anchored.index,
        };
        sql::add_anchor(tx.db, &line_hash, &digest, &shard)?;
        Ok(Ok(digest))
    }

    /// All that this finds is a warning. Rekor sees only a digest, and anyone can make an ECDSA signature that verifies
    /// for some digest. Rekor's outage is no finding at all.
    pub async fn scan(&self, poll: &Poll<'_>) -> Result<()> {
        for sql::Shard {
            origin,
            id,
            first_anchor,
        } in poll.write(|tx| sql::shards(tx.db))?
        {
            let Some(shard) = self.shard(id, &origin)? else {
                continue;
            };
            let read = async {
                let mut view = shard
                    .advance(
                        poll,
                        shard.fetch_note().await?,
                        self.start.unwrap_or(Start::Entry(first_anchor)),
                    )
                    .await?;
                shard
                    .read(
                        poll,
                        &mut view,
                        &mut Scan {
                            pins: &self.pins,
                            origin: &origin,
                        },
                    )
                    .await
            };
            let outcome = match tokio::time::timeout(SCAN_TIME, read).await {
                Ok(Ok(())) => Outcome::Answered(None),
                Ok(Err(stop)) => Outcome::Failed(TroubleKind::GivesNothing, stop.describe()?),
                Err(_) => Outcome::Failed(
                    TroubleKind::FallsBehind,
                    "reading it takes more than one poll".into(),
                ),
            };
            poll.write(|tx| {
                third_parties::standing(tx, &origin)?
                    .named("Rekor shard", &origin)
                    .record(tx, &origin, outcome, 0)
            })?;
        }
        poll.write(|tx| {
            // An entry gets one poll for its anchor to be served.
            for place in sql::entries_without_anchor(tx.db, tx.clock.poll)? {
                let detail = format!(
                    "{place} is under the publishing key, but the signer serves no anchor for it"
                );
                tx.findings.warning(
                    Fault::new(ANCHORS, IN_REKOR.key(format!("entry/{place}")), detail),
                    None,
                )?;
            }
            tx.findings.end_unseen(IN_REKOR)
        })
    }

    /// Its key and URL come from today's trusted root.
    fn shard(&self, id: Hash, origin: &str) -> Result<Option<Tree>> {
        let Some(shard) = self.pins.0.shard(id, origin.into()) else {
            return Ok(None);
        };
        let log = &self.template.remote;
        let url = shard
            .base_url
            .parse()
            .with_context(|| format!("the trusted root's URL for {origin}"))?;
        let remote = Remote::new(self.network.clone(), url, log.width()).under("api/v2");
        Ok(Some(Tree {
            origin: origin.into(),
            keys: vec![shard.verifier_key()?],
            remote,
            ..self.template.clone()
        }))
    }
}

/// Picks out the digests of the entries that name the publishing key.
struct Published(Pins);

impl Format for Published {
    type Item = Option<[u8; 32]>;
    const FRAMING: Framing = Framing::LengthPrefixed;

    fn decode(&self, entries: &[&[u8]]) -> (Vec<Entry<Self::Item>>, Option<String>) {
        (
            Entry::of_leaves(entries, |body| self.0.published_digest(body)),
            None,
        )
    }
}

struct Scan<'a> {
    pins: &'a Arc<Published>,
    origin: &'a str,
}

impl Reader for Scan<'_> {
    type Format = Published;

    fn format(&self) -> Arc<Published> {
        Arc::clone(self.pins)
    }

    fn apply(
        &mut self,
        tx: &Transaction<'_>,
        first: u64,
        digests: Vec<Option<[u8; 32]>>,
    ) -> Result<usize> {
        for (index, digest) in (first..).zip(&digests) {
            let Some(digest) = digest else { continue };
            let place = format!("entry {index} of {}", self.origin);
            sql::add_rekor_entry(tx.db, digest, &place, tx.clock.poll)?;
        }
        Ok(digests.len())
    }
}
