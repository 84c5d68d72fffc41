//! A principal's signed statement that an agent's keys act for it over a span of time.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::keys::KeySet;
use super::seal::{self, Seal, required, text_where, time};
use super::{Check, Record, Violation, is_uuid};
use crate::anchor::Validity;

const DOMAIN: &str = "sealedrun/delegation/v1";

/// A delegation that its principal signed. Anyone can make a principal, so compare [`Self::principal_id`] with a pin.
#[derive(Debug)]
pub struct Delegation {
    /// Its `delegation_id`.
    pub id: String,
    /// Its hash in hex, by which runs name it.
    pub hash: String,
    /// Its JSON, as it was spelt.
    pub text: String,
    pub(super) principal: KeySet,
    pub(super) agent: KeySet,
    pub(super) validity: Validity,
}

impl Delegation {
    /// Reads a delegation, and checks that the principal that it names signed it.
    pub fn verify(text: &[u8]) -> Result<Self, Violation> {
        let canonical = seal::parse(text)?;
        let seal = Seal::read(canonical.json())?;
        let [id, principal_id, principal, agent_id, agent, start, end] = canonical.json().pick([
            "delegation_id",
            "principal_id",
            "principal_keys",
            "agent_id",
            "agent_keys",
            "not_before",
            "not_after",
        ]);
        let principal = required("principal_keys", KeySet::read(principal))?;
        let agent = required("agent_keys", KeySet::read(agent))?;
        let validity = Validity {
            start: required("not_before", time(start))?,
            end: required("not_after", time(end))?,
        };

        let check = Check::Delegation;
        check.requires(
            agent_id.is(&agent.id),
            "a delegation's agent_id is not of its agent_keys",
        )?;
        check.requires(
            principal_id.is(&principal.id),
            "a delegation's principal_id is not of its principal_keys",
        )?;
        check.requires(
            validity.start < validity.end,
            "a delegation ends before it starts",
        )?;
        check.requires(
            seal.is_intact(),
            "a delegation's hash is not of its content",
        )?;
        check.requires(
            seal.is_signed_by(DOMAIN, &principal),
            "a delegation is not signed by its principal",
        )?;
        Ok(Self {
            id: required("delegation_id", text_where(id, is_uuid))?,
            hash: seal.hash,
            text: String::from_utf8_lossy(text).into(),
            principal,
            agent,
            validity,
        })
    }

    /// The ID of the keys that signed it.
    pub fn principal_id(&self) -> &str {
        &self.principal.id
    }

    /// The ID of the keys that it delegates to.
    pub fn agent_id(&self) -> &str {
        &self.agent.id
    }
}

/// Delegations by their hashes.
#[derive(Debug, Clone, Default)]
pub struct Delegations(BTreeMap<String, Arc<Delegation>>);

impl Delegations {
    /// Adds one, in place of any with its hash.
    pub fn insert(&mut self, delegation: Arc<Delegation>) {
        self.0.insert(delegation.hash.clone(), delegation);
    }

    /// The one with this hash.
    pub fn get(&self, hash: &str) -> Option<&Arc<Delegation>> {
        self.0.get(hash)
    }

    /// All of them, in the order of their hashes.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Arc<Delegation>> {
        self.0.values()
    }

    /// The delegation of a run that is read from `first` on: the one that it names, or else one for its agent then.
    pub fn for_run(&self, first: &Record) -> Option<&Arc<Delegation>> {
        match &first.delegation {
            Some((_, hash)) => self.get(hash),
            None => self.iter().find(|own| {
                own.agent.id == first.agent_id && own.validity.covers(first.occurred_at)
            }),
        }
    }
}
