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
use rusqlite::params;

use crate::finding::Fault;
use crate::ledger::Ledger;
use crate::options::Options;
use crate::poll::Poll;
use crate::tree::stored::StoredTree;
use crate::tree::{
    Entry, Format, Framing, Reader, Remote, Start, Stop, Tree, Unreadable, sightings,
};

pub(super) const ANCHORS: &str = "rekor anchors";
const PATH: &str = "anchors";
/// Twenty years of hourly anchors.
const MAX_ANCHORS: usize = 200_000;
const MAX_LIST_BYTES: usize = 2 << 30;
const MAX_ANCHOR_BYTES: usize = 1 << 20;
const MAX_BAD_ANCHORS: usize = 100;
/// A long shard is read over many polls, so that the log's own reports stay fresh.
const SCAN_TIME: Duration = Duration::from_secs(20);
const BAD_ANCHOR: &str = "anchor/";
const IN_REKOR: &str = "rekor/";

pub(super) struct Rekor {
    pins: Arc<Published>,
    start: Option<Start>,
    /// What the shards' trees take over from the log's.
    template: Tree,
}

impl Rekor {
    pub fn new(options: &Options, log: &Tree) -> Result<Option<Self>> {
        let Some(path) = &options.rekor else {
            return Ok(None);
        };
        let root = trust::from_file(&files::read(path, trust::MAX_BYTES as u64)?)
            .with_context(|| path.display().to_string())?;
        let pins =
            Published(Pins::new(&root, &options.publishing_key()?).context("--publishing-key")?)
                .into();
        let template = Tree {
            path: None,
            policy: Policy::default().into(),
            witnesses: Arc::default(),
            open_served: Tree::open_plain,
            ..log.clone()
        };
        Ok(Some(Self {
            pins,
            start: options.rekor_start_at,
            template,
        }))
    }

    /// The list is unsigned, so an anchor that does not verify is a lapse: it may have been damaged on the way.
    pub async fn check_anchors(&self, poll: &Poll<'_>, log: &Tree) -> Result<()> {
        let lapse = |ledger: &Ledger<'_>, which: &str, problem: String| {
            let fault = Fault::new(ANCHORS, format!("{BAD_ANCHOR}{which}"), problem);
            if !ledger.is_acknowledged(&fault)? {
                poll.unfinished(&fault.detail);
            }
            ledger.lapse(fault, log.availability_window)
        };
        let (mut number, mut bad, mut met) = (0, 0, HashSet::new());
        let checked = log
            .remote
            .for_each_line(PATH, MAX_LIST_BYTES, MAX_ANCHOR_BYTES, |line| {
                number += 1;
                match poll.write(|ledger| self.check_anchor(ledger, log, line))? {
                    Ok(digest) if met.insert(digest) => poll.advanced(),
                    Ok(_) => {}
                    Err(problem) => {
                        bad += 1;
                        let problem = format!("anchor {number} of the list {problem}");
                        poll.write(|ledger| lapse(ledger, &number.to_string(), problem))?;
                    }
                }
                let excess = match (number, bad) {
                    (MAX_ANCHORS.., _) => format!("it serves {MAX_ANCHORS} or more"),
                    (_, MAX_BAD_ANCHORS..) => format!("{MAX_BAD_ANCHORS} of them do not verify"),
                    _ => return Ok(()),
                };
                Err(Unreadable::Wrong(excess).into())
            });
        match checked.await {
            Err(Stop::Unreadable(problem)) => {
                poll.unfinished(format!("the anchors cannot be read: {problem}"));
                poll.write(|ledger| {
                    lapse(
                        ledger,
                        "list",
                        format!("the anchors cannot be read: {}", problem.public()),
                    )
                })
            }
            Err(stop) => log.give_up(poll, stop, false),
            Ok(()) => poll.write(|ledger| ledger.sweep(BAD_ANCHOR)),
        }
    }

    /// Gives the digest that one line of the list anchors, or what is wrong with the line.
    fn check_anchor(
        &self,
        ledger: &Ledger<'_>,
        log: &Tree,
        line: &[u8],
    ) -> Result<Result<Hash, &'static str>> {
        let line_hash = Hash::of(line).0;
        if let Some(digest) = ledger.row(
            "SELECT digest FROM anchors WHERE line = ?",
            [line_hash],
            |row| row.get(0),
        )? {
            return Ok(Ok(Hash(digest)));
        }
        let anchor = json::parse(line).unwrap_or_default();
        let open = |note: &str| {
            SignedCheckpoint::open(note.as_bytes(), &log.origin, log.keys.first(), []).ok()
        };
        let Some(checkpoint) = anchor["note"].as_str().and_then(open) else {
            return Ok(Err("holds no note of this log"));
        };
        let (note, response) = (
            checkpoint.log_note(),
            anchor["tsa"]
                .as_str()
                .and_then(from_base64)
                .unwrap_or_default(),
        );
        let stored =
            StoredTree::find(ledger, &log.origin)?.filter(|stored| stored.holds(checkpoint.size));
        let ours = stored
            .map(|stored| stored.root_at(ledger, checkpoint.size))
            .transpose()?;
        if ours != Some(checkpoint.root) {
            // That is where the fork's evidence is made, and where a note ahead of ours waits.
            sightings::add(ledger, &checkpoint, "its anchors")?;
        }
        if ours.is_some_and(|root| root != checkpoint.root) {
            let detail = format!(
                "the signer anchored a tree of size {} that is not the log's",
                checkpoint.size
            );
            ledger.proof(Fault::new(
                ANCHORS,
                format!("anchored fork/{}", checkpoint.size),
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
        ledger.execute("INSERT INTO anchors VALUES (?, ?)", [line_hash, digest.0])?;
        let sql = "INSERT INTO shards VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET first_anchor = min(first_anchor, ?3)";
        ledger.execute(
            sql,
            params![anchored.shard.origin, anchored.shard.id().0, anchored.index],
        )?;
        Ok(Ok(digest))
    }

    /// All that this finds is a warning. Rekor sees only a digest, and anyone can make an ECDSA signature that verifies
    /// for some digest; nor is Rekor's outage the log's fault.
    pub async fn scan(&self, poll: &Poll<'_>) -> Result<()> {
        let sql = "SELECT origin, id, first_anchor FROM shards";
        for (origin, id, first_anchor) in poll
            .write(|ledger| ledger.rows(sql, [], |row| <(String, [u8; 32], u64)>::try_from(row)))?
        {
            let Some(shard) = self.shard(Hash(id), &origin)? else {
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
            let problem = match tokio::time::timeout(SCAN_TIME, read).await {
                Ok(Ok(())) => continue,
                Ok(Err(Stop::Failed(error))) => return Err(error),
                Ok(Err(Stop::Unreadable(problem))) => Unreadable::public(&problem),
                Ok(Err(Stop::Reported(problem))) => problem,
                Err(_) => "reading it takes more than one poll".into(),
            };
            let fault = Fault::new(
                ANCHORS,
                format!("{IN_REKOR}shard/{origin}"),
                format!("{origin} is not read to its end: {problem}"),
            );
            poll.write(|ledger| ledger.warn(fault, None))?;
        }
        poll.write(|ledger| {
            ledger.execute(
                "DELETE FROM rekor_entries WHERE digest IN (SELECT digest FROM anchors)",
                [],
            )?;
            // An entry gets one poll for its anchor to be served.
            let sql = "SELECT place FROM rekor_entries WHERE poll < ? ORDER BY poll LIMIT 100";
            for place in ledger.rows(sql, [ledger.clock.poll], |row| row.get::<_, String>(0))? {
                let detail = format!(
                    "{place} is under the publishing key, but the signer serves no anchor for it"
                );
                ledger.warn(
                    Fault::new(ANCHORS, format!("{IN_REKOR}entry/{place}"), detail),
                    None,
                )?;
            }
            ledger.sweep(IN_REKOR)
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
        let remote = Remote::new(log.client.anonymous(), url, log.width()).under("api/v2");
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
        ledger: &Ledger<'_>,
        first: u64,
        digests: Vec<Option<[u8; 32]>>,
    ) -> Result<usize> {
        for (index, digest) in (first..)
            .zip(&digests)
            .filter(|(_, digest)| digest.is_some())
        {
            let place = format!("entry {index} of {}", self.origin);
            ledger.execute(
                "INSERT OR IGNORE INTO rekor_entries VALUES (?, ?, ?)",
                params![digest, place, ledger.clock.poll],
            )?;
        }
        Ok(digests.len())
    }
}
