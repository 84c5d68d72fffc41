//! How witnesses, peers and other third parties have been answering. Their trouble is the operator's to know. It is never
//! a finding, since it says nothing of the log.

use std::collections::BTreeMap;

use anyhow::Result;
use onlooker_host::alert::Severity;
use onlooker_host::text::printable;
use onlooker_tlog::Hash;
use serde::{Deserialize, Serialize};

use crate::poll::Transaction;

const FACT: &str = "third parties";
/// Trouble is told once it has lasted this many polls in a row.
const POLLS: u32 = 3;

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThirdParty {
    /// Such as `witness` or `peer`.
    pub role: String,
    pub name: String,
    /// Set once it has lasted three polls.
    pub trouble: Option<Trouble>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    pub kind: TroubleKind,
    pub since: u64,
    /// For the operator alone, as it can name their hosts.
    pub problem: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TroubleKind {
    GivesNothing,
    RefusesFeed,
    FallsBehind,
}

/// What came of asking one party in one poll.
pub enum Outcome {
    /// With the size of the log that it has seen, if it said.
    Answered(Option<u64>),
    Failed(TroubleKind, String),
}

/// All that is remembered of one party.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Standing {
    party: ThirdParty,
    asked_in_poll: u64,
    bad_polls: u32,
    good_polls: u32,
    first_bad_at: u64,
    /// Its size and ours when it last gave one.
    sizes: Option<(u64, u64)>,
    pub last_silent_at: Option<u64>,
    /// The last registry that it was asked about.
    pub registry_cursor: String,
    /// The size that it is believed to hold, and when it last cosigned for us.
    pub fed_size: u64,
    pub fed_at: u64,
    /// Whether it says that our checkpoint is not of the history that it holds.
    pub disputes_history: bool,
}

type All = BTreeMap<String, Standing>;

fn all(tx: &Transaction<'_>) -> Result<All> {
    Ok(tx.db.fact(FACT)?.unwrap_or_default())
}

/// `id` tells it from all others, as a key does.
pub fn standing(tx: &Transaction<'_>, id: &str) -> Result<Standing> {
    Ok(all(tx)?.remove(&short(id)).unwrap_or_default())
}

fn short(id: &str) -> String {
    hex::encode(&Hash::of(id).0[..8])
}

pub fn list(tx: &Transaction<'_>) -> Result<Vec<ThirdParty>> {
    let mut parties: Vec<_> = all(tx)?
        .into_values()
        .map(|standing| standing.party)
        .collect();
    parties.sort_by(|one, other| (&one.role, &one.name).cmp(&(&other.role, &other.name)));
    Ok(parties)
}

/// After a poll that asked everyone.
pub fn forget_unasked(tx: &Transaction<'_>) -> Result<()> {
    let mut all = all(tx)?;
    all.retain(|_, standing| standing.asked_in_poll == tx.clock.poll);
    tx.db.set_fact(FACT, &all)
}

impl Standing {
    pub fn named(mut self, role: &str, name: &str) -> Self {
        self.party.role = role.into();
        self.party.name = name.into();
        self
    }

    /// Stores this poll's `outcome`, and alerts trouble that has lasted, and its end. `our_size` is that of our head.
    pub fn record(
        mut self,
        tx: &Transaction<'_>,
        id: &str,
        outcome: Outcome,
        our_size: u64,
    ) -> Result<()> {
        let was_troubled = self.party.trouble.is_some();
        match outcome {
            Outcome::Answered(Some(size)) => self.judge_size(tx.now, size, our_size),
            Outcome::Answered(None) => self.recover(),
            Outcome::Failed(kind, problem) => {
                tracing::warn!("{}: {}", printable(&self.party.name), printable(&problem));
                self.last_silent_at = Some(tx.now);
                self.fail(tx.now, kind, problem);
            }
        }
        let ThirdParty {
            role,
            name,
            trouble,
        } = &self.party;
        let news = match trouble {
            // A dispute is alerted as a finding.
            Some(trouble) if !was_troubled && !self.disputes_history => Some((
                Severity::Warning,
                format!(
                    "the {role} {name} {}: {}",
                    trouble.kind.in_words(),
                    trouble.problem
                ),
            )),
            None if was_troubled => Some((
                Severity::Info,
                format!("the {role} {name} is in order again"),
            )),
            _ => None,
        };
        if let Some((severity, summary)) = news {
            tx.findings.alert(
                format!("party-{}-{}", short(id), tx.clock.poll),
                severity,
                "third party",
                summary,
            )?;
        }
        self.asked_in_poll = tx.clock.poll;
        let mut all = all(tx)?;
        all.insert(short(id), self);
        tx.db.set_fact(FACT, &all)
    }

    /// A party is behind if it has not moved, and still lacks what we had a poll ago.
    fn judge_size(&mut self, now: u64, size: u64, our_size: u64) {
        let earlier = self.sizes.replace((size, our_size));
        if earlier.is_some_and(|(its_size, our_size)| size <= its_size && size < our_size) {
            return self.fail(
                now,
                TroubleKind::FallsBehind,
                format!("it stays at size {size}, and the log has {our_size}"),
            );
        }
        // One that moves in jerks would otherwise be alerted at each.
        self.good_polls += 1;
        let was_behind = self
            .party
            .trouble
            .as_ref()
            .is_some_and(|trouble| trouble.kind == TroubleKind::FallsBehind);
        if !was_behind || size >= our_size || self.good_polls >= POLLS {
            self.recover();
        }
    }

    fn fail(&mut self, now: u64, kind: TroubleKind, problem: String) {
        if self.bad_polls == 0 {
            self.first_bad_at = now;
        }
        self.bad_polls = self.bad_polls.saturating_add(1);
        self.good_polls = 0;
        if self.bad_polls >= POLLS {
            self.party.trouble = Some(Trouble {
                kind,
                since: self.first_bad_at,
                problem,
            });
        }
    }

    fn recover(&mut self) {
        self.bad_polls = 0;
        self.good_polls = 0;
        self.party.trouble = None;
    }
}

impl TroubleKind {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::GivesNothing => "gives nothing",
            Self::RefusesFeed => "refuses our checkpoints",
            Self::FallsBehind => "falls behind",
        }
    }
}
