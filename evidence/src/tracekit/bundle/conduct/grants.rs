//! `intent grants`: a person lets a run make payments within bounds, and each payment so released must keep to them.

use std::collections::{BTreeSet, HashMap};

use super::Reader;
use super::payment_grant::{Grant, Payment, Refusal};
use super::signed::{Id, Signed};
use crate::json::Json;
use crate::tracekit::bundle::runs::{Run, Runs};
use crate::tracekit::bundle::tally::Tally;
use crate::tracekit::bundle::{Source, Stop};
use crate::verify::verdict::{Check, Problems, Status};

const CHECK: &str = "intent grants";

#[derive(Default)]
struct Grants {
    /// The current run's grant records, by their id.
    in_run: HashMap<Id, Result<Grant, Refusal>>,
    issued: u64,
    self_approved: u64,
    revoked: u64,
    issuers: BTreeSet<String>,
    releases_by_tier: Tally,
    /// Releases that break their grant, or have none.
    broken: Problems,
    /// Records that a signer does not write, and that released nothing.
    misshapen: Problems,
    doubts: Problems,
}

pub(super) fn check<R: Source>(
    reader: &mut Reader<'_, R>,
    runs: &Runs,
) -> Result<Option<Check>, Stop> {
    if !runs.all.values().any(|run| run.outline.has_grants) {
        return Ok(None);
    }
    let mut grants = Grants::default();
    for run in runs.all.values().filter(|run| run.outline.has_grants) {
        grants.in_run.clear();
        reader.each_record(run, |record| grants.take(record, run))?;
    }
    let issuers = match Vec::from_iter(grants.issuers).join(", ") {
        names if names.is_empty() => names,
        names => format!(" by {names:.200}"),
    };
    let detail = format!(
        "{} grant(s){issuers} ({} self-approved, {} revoked); {} call(s) released within them, by tier: {}",
        grants.issued,
        grants.self_approved,
        grants.revoked,
        grants.releases_by_tier.total(),
        grants.releases_by_tier
    );
    if !grants.doubts.is_empty() {
        reader.doubts.insert(CHECK, grants.doubts);
    }
    let status = if grants.broken.is_empty() {
        Status::Warn
    } else {
        Status::Fail
    };
    grants.broken.append(grants.misshapen);
    Ok(Some(
        Check::pass(CHECK, detail).listing(grants.broken, status),
    ))
}

impl Grants {
    fn take(&mut self, record: &Signed<'_>, run: &Run) {
        let seq = record.seq;
        let field = |name| record.data.get(name);
        if record.kind == "ext" && field("name").is("intent.grant") {
            self.take_grant(record, run);
        } else if record.kind == "ext" && field("name").is("intent.revoked") {
            match self.in_run.get_mut(&Id::of_string(field("id"))) {
                Some(Ok(grant)) if !grant.is_revoked && record.event.get("source").is("signer") => {
                    grant.is_revoked = true;
                    self.revoked += 1;
                }
                _ => self.misshapen.push(format_args!(
                    "seq {seq}: revokes no grant that is live in its run"
                )),
            }
        }
        let release = record.ext.get("grant");
        let is_released = record.kind == "policy.decision"
            && field("rule_ids").items().any(|id| id.is("TK-GRANT"));
        if !is_released {
            if release.exists() {
                self.misshapen.push(format_args!(
                    "seq {seq}: ext.grant is not on a decision that a grant released"
                ));
            }
        } else if let Err(fault) = self.take_release(record, release) {
            self.broken.push(format_args!("seq {seq}: {fault}"));
        }
    }

    fn take_grant(&mut self, record: &Signed<'_>, run: &Run) {
        let id = record.data.get("id");
        let grant = Grant::read(record, &run.tenant, &run.run_id);
        match &grant {
            Ok(grant) => {
                self.issued += 1;
                self.self_approved += u64::from(grant.issuer.is_none());
                if self.issuers.len() < Problems::SHOWN {
                    self.issuers.extend(grant.issuer.clone());
                }
            }
            Err(Refusal::Invalid(why) | Refusal::Unfamiliar(why)) => {
                self.misshapen
                    .push(format_args!("seq {}: grant {id:.24}: {why}", record.seq));
            }
        }
        // A bad record does not undo a good one of the same id.
        if grant.is_ok() || !matches!(self.in_run.get(&Id::of_string(id)), Some(Ok(_))) {
            self.in_run.insert(Id::of_string(id), grant);
        }
    }

    /// Takes a decision that names the rule `TK-GRANT`, with its `ext.grant`.
    fn take_release(&mut self, record: &Signed<'_>, release: Json<'_>) -> Result<(), String> {
        if !release.exists() {
            return Err(
                "a decision flagged TK-GRANT has no ext.grant, so it names no grant".into(),
            );
        }
        let id = release.get("id");
        let mut doubt = |why: &str| {
            self.doubts.push(format_args!(
                "seq {}: released under grant {id:.24}: {why}",
                record.seq
            ));
            Ok(())
        };
        let grant = match self
            .in_run
            .get_mut(&Id::of_string(id))
            .filter(|_| id.is_string())
        {
            Some(Ok(grant)) => grant,
            Some(Err(Refusal::Unfamiliar(why))) => return doubt(why),
            Some(Err(Refusal::Invalid(_))) => {
                return Err(format!("released under grant {id:.24}, which is not valid"));
            }
            None => {
                return Err(format!(
                    "names grant {id:.24}, which is not earlier in its run"
                ));
            }
        };
        let [decision, tool] = record.data.pick(["decision", "tool"]);
        let members = release.exactly(["id", "fields", "used", "tier"]);
        let Some([_, fields, totals, stated_tier]) = members.filter(|_| decision.is("flag")) else {
            return doubt("the release is not of the form that a signer writes");
        };
        let payment =
            Payment::read(fields).ok_or("the fields that it records are not a payment's")?;
        if !grant.covers(tool) {
            return Err(format!(
                "released a call of '{tool:.64}', a tool that grant {id} does not cover"
            ));
        }
        let after = grant
            .totals_after(&payment, &record.ts.to_string())
            .map_err(|why| format!("released a call that grant {id} does not allow: {why}"))?;
        if !Grant::are_totals(totals, &after) {
            return Err(format!("records the totals {totals:.64}, not {after:?}"));
        }
        let tier = if record.event.get("tier").is("T2") {
            "T2"
        } else {
            "T1"
        };
        if !stated_tier.is(tier) {
            return Err(format!(
                "says tier {stated_tier:.8}, but the record is of tier {tier}"
            ));
        }
        grant.totals = after;
        self.releases_by_tier.add(tier);
        Ok(())
    }
}
