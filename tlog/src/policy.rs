//! Which logs and witnesses to trust, and how many witnesses are enough (c2sp.org/tlog-policy).
//! Sigsum's form, with bare hex keys, is read too.

use std::collections::{HashMap, HashSet};

use crate::encoding::{LineError, excerpt, typed_lines};
use crate::{Hash, KeyType, SignedCheckpoint, VerifierKey};

/// The most definitions that a policy may have.
pub const MAX_LINES: usize = 1000;

/// A log that a policy trusts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Log {
    /// The log's key. Its name is the log's origin.
    pub key: VerifierKey,
    /// Where the log is served.
    pub url: Option<String>,
}

/// A witness that a policy trusts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Witness {
    /// What the policy's groups call it.
    pub name: String,
    /// Its cosignature key.
    pub key: VerifierKey,
    /// Where it takes checkpoints.
    pub url: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, std::hash::Hash)]
enum Member {
    Witness(usize),
    Group(usize),
}

#[derive(Debug, Clone, PartialEq, Eq)]
struct Group {
    threshold: usize,
    members: Vec<Member>,
}

/// Trusted logs and witnesses, and a quorum of those witnesses. The default has no witness and asks for none.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Policy {
    logs: Vec<Log>,
    witnesses: Vec<Witness>,
    /// A group's members all come before it.
    groups: Vec<Group>,
    quorum: Option<Member>,
}

impl Policy {
    /// Any `required` witnesses. Keys of [one witness](VerifierKey::is_same_witness) count once between them.
    pub fn threshold(keys: impl IntoIterator<Item = VerifierKey>, required: usize) -> Self {
        let witnesses: Vec<_> = keys
            .into_iter()
            .map(|key| Witness {
                name: key.name().into(),
                key,
                url: None,
            })
            .collect();
        let mut groups: Vec<_> = keys_by_witness(&witnesses)
            .into_iter()
            .map(|keys| Group {
                threshold: 1,
                members: keys.into_iter().map(Member::Witness).collect(),
            })
            .collect();
        let quorum = Some(Member::Group(groups.len())).filter(|_| required > 0);
        groups.push(Group {
            threshold: required,
            members: (0..groups.len()).map(Member::Group).collect(),
        });
        Self {
            logs: Vec::new(),
            witnesses,
            groups,
            quorum,
        }
    }

    /// The same, except that a policy that asks for no witness asks for any one.
    pub fn at_least_one(mut self) -> Self {
        if self.quorum.is_none() {
            self.quorum = Some(Member::Group(self.groups.len()));
            self.groups.push(Group {
                threshold: 1,
                members: (0..self.witnesses.len()).map(Member::Witness).collect(),
            });
        }
        self
    }

    /// The logs, in the order of the file.
    pub fn logs(&self) -> &[Log] {
        &self.logs
    }

    /// The witnesses, in the order of the file.
    pub fn witnesses(&self) -> &[Witness] {
        &self.witnesses
    }

    /// The key of each witness.
    pub fn witness_keys(&self) -> impl Iterator<Item = &VerifierKey> + Clone {
        self.witnesses.iter().map(|witness| &witness.key)
    }

    /// Whether the witnesses for which `counts` holds make a quorum.
    pub fn is_quorum(&self, counts: impl Fn(&VerifierKey) -> bool) -> bool {
        let holds = |member: &Member, groups: &[bool]| match *member {
            Member::Witness(index) => counts(&self.witnesses[index].key),
            Member::Group(index) => groups[index],
        };
        let mut groups = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            groups.push(
                group
                    .members
                    .iter()
                    .filter(|member| holds(member, &groups))
                    .count()
                    >= group.threshold,
            );
        }
        self.quorum.is_none_or(|quorum| holds(&quorum, &groups))
    }

    /// How many witnesses the smallest quorum has.
    pub fn fewest_required(&self) -> usize {
        let size = |member: &Member, groups: &[usize]| match *member {
            Member::Witness(_) => 1,
            Member::Group(index) => groups[index],
        };
        let mut groups = Vec::with_capacity(self.groups.len());
        for group in &self.groups {
            let mut sizes: Vec<_> = group
                .members
                .iter()
                .map(|member| size(member, &groups))
                .collect();
            // A threshold that is above the number of members can never be met, and still asks for that many.
            sizes.resize(sizes.len().max(group.threshold), 1);
            sizes.sort_unstable();
            groups.push(sizes.iter().take(group.threshold).sum());
        }
        self.quorum.map_or(0, |quorum| size(&quorum, &groups))
    }

    /// Whether the cosignatures on `checkpoint` make a quorum.
    pub fn is_met_by(&self, checkpoint: &SignedCheckpoint) -> bool {
        self.is_quorum(|key| {
            checkpoint
                .cosignatures()
                .iter()
                .any(|cosignature| cosignature.key == *key)
        })
    }

    /// Reads a policy file.
    pub fn parse(text: &str) -> Result<Self, LineError> {
        let mut reader = Reader::default();
        let mut last_line = 1;
        for (count, line) in typed_lines(text)?.enumerate() {
            last_line = line.number;
            if count == MAX_LINES {
                return Err(line.error(format!("a policy has at most {MAX_LINES} definitions")));
            }
            if line
                .value
                .chars()
                .any(|c| c.is_ascii_control() && c != '\t')
            {
                return Err(line.error("it holds a control character"));
            }
            let words: Vec<_> = line.value.split_ascii_whitespace().collect();
            let has_comment = words.iter().any(|word| word.starts_with('#'));
            match reader.line(&line.keyword, &words) {
                Ok(()) => {}
                Err(_) if has_comment => {
                    return Err(line.error(
                        "a comment needs a line of its own, and cannot follow a definition",
                    ));
                }
                Err(problem) => return Err(line.error(problem)),
            }
        }
        if !reader.has_quorum {
            return Err(LineError {
                line: last_line,
                problem: "the policy has no quorum line".into(),
            });
        }
        Ok(reader.policy)
    }
}

/// The positions in `witnesses` of each witness's keys. A key that is linked to two sets joins them.
fn keys_by_witness(witnesses: &[Witness]) -> Vec<Vec<usize>> {
    let mut sets: Vec<Vec<usize>> = Vec::new();
    for (index, Witness { key, .. }) in witnesses.iter().enumerate() {
        let is_linked = |set: &mut Vec<usize>| {
            set.iter()
                .any(|&other| witnesses[other].key.is_same_witness(key))
        };
        let joined = sets
            .extract_if(.., is_linked)
            .flatten()
            .chain([index])
            .collect();
        sets.push(joined);
    }
    sets
}

#[derive(Default)]
struct Reader<'a> {
    policy: Policy,
    names: HashMap<&'a str, Member>,
    grouped: HashSet<Member>,
    has_quorum: bool,
}

impl<'a> Reader<'a> {
    fn line(&mut self, keyword: &str, words: &[&'a str]) -> Result<(), String> {
        let owned = |url: &[&str]| url.first().map(|&url| url.to_owned());
        match (keyword, words) {
            ("log", [key, url @ ..]) if url.len() < 2 => self.log(key, owned(url)),
            ("witness", [name, key, url @ ..]) if url.len() < 2 => self.witness(name, key, owned(url)),
            ("group", [name, threshold, members @ ..]) => self.group(name, threshold, members),
            ("quorum", [_]) if self.has_quorum => Err("a policy has only one quorum line".into()),
            ("quorum", [name]) => {
                self.policy.quorum = if *name == "none" { None } else { Some(self.member(name)?) };
                self.has_quorum = true;
                Ok(())
            }
            _ => {
                Err("expected `log KEY [URL]`, `witness NAME KEY [URL]`, `group NAME K MEMBER...` or `quorum NAME`"
                    .into())
            }
        }
    }

    fn log(&mut self, key: &str, url: Option<String>) -> Result<(), String> {
        let key = read_key(key, "tree", KeyType::Ed25519, |key| key)?;
        if self
            .policy
            .logs
            .iter()
            .any(|log| log.key.public() == key.public())
        {
            return Err("another log has this public key".into());
        }
        self.policy.logs.push(Log { key, url });
        Ok(())
    }

    fn witness(&mut self, name: &'a str, key: &str, url: Option<String>) -> Result<(), String> {
        let key = read_key(
            key,
            "witness",
            KeyType::Cosignature,
            VerifierKey::under_any_name,
        )?;
        if !key.kind().cosigns() {
            return Err("a witness needs a cosignature key, of type 0x04 or 0x06".into());
        }
        if self
            .policy
            .witness_keys()
            .any(|other| other.public() == key.public())
        {
            return Err("another witness has this public key".into());
        }
        self.define(name, Member::Witness(self.policy.witnesses.len()))?;
        self.policy.witnesses.push(Witness {
            name: name.into(),
            key,
            url,
        });
        Ok(())
    }

    fn group(&mut self, name: &'a str, threshold: &str, names: &[&str]) -> Result<(), String> {
        let threshold = match threshold.to_ascii_lowercase().as_str() {
            "any" => Some(1),
            "all" => Some(names.len()),
            number => number.parse().ok(),
        };
        let threshold = threshold
            .filter(|threshold| (1..=names.len()).contains(threshold))
            .ok_or("the threshold is `any`, `all`, or a number from 1 to the count of members")?;
        let mut members = Vec::new();
        for name in names {
            let member = self.member(name)?;
            if !self.grouped.insert(member) {
                return Err(format!("{} is already a member of a group", excerpt(name)));
            }
            members.push(member);
        }
        self.define(name, Member::Group(self.policy.groups.len()))?;
        self.policy.groups.push(Group { threshold, members });
        Ok(())
    }

    fn define(&mut self, name: &'a str, member: Member) -> Result<(), String> {
        if name == "none" || self.names.insert(name, member).is_some() {
            return Err(format!("the name {} is taken", excerpt(name)));
        }
        Ok(())
    }

    fn member(&self, name: &str) -> Result<Member, String> {
        self.names
            .get(name)
            .copied()
            .ok_or_else(|| format!("{} is not defined on an earlier line", excerpt(name)))
    }
}

/// A vkey, or one of Sigsum's hex keys, which is named after its hash and then passed through `bare`.
fn read_key(
    text: &str,
    role: &str,
    kind: KeyType,
    bare: fn(VerifierKey) -> VerifierKey,
) -> Result<VerifierKey, String> {
    let key = match hex::decode(text) {
        Ok(public) => VerifierKey::new(
            &format!("sigsum.org/v1/{role}/{}", Hash::of(&public).to_hex()),
            kind,
            &public,
        )
        .map(bare),
        Err(_) => text.parse(),
    };
    key.map_err(|error| error.to_string())
}
