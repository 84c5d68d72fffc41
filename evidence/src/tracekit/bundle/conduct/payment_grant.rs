//! One `intent.grant` record: the payments that it allows, each alone and all together.

use std::collections::HashSet;
use std::sync::LazyLock;

use onlooker_tlog::Hash;
use serde_json::json;

use super::signed::{Signed, strings};
use crate::json::{self, Json, MAX_SAFE_INTEGER};
use crate::time;
use crate::tracekit::bundle::schema::shape::Shape::{self, *};
use crate::tracekit::bundle::schema::shape::{is_word, object};
use crate::tracekit::bundle::schema::values::{HASH, ID, INTEGER, OBJECT, POSITIVE, SHORT, TIME};
use crate::tracekit::spell_hash;

const MAX_LIFE: jiff::SignedDuration = jiff::SignedDuration::from_hours(24);
/// The currencies whose smallest unit Tracekit knows.
const CURRENCIES: [&str; 11] = [
    "AUD", "CAD", "CHF", "EUR", "GBP", "INR", "JPY", "SGD", "USD", "USDC", "USDT",
];

const CURRENCY_PATTERN: &str = "[A-Z][A-Z0-9]{2,9}";
const PAYEE_PATTERN: &str = "[A-Za-z0-9._:@/+=-]{1,128}";
const CURRENCY: Shape = Like(CURRENCY_PATTERN, |text| {
    matches!(text.as_bytes(), [b'A'..=b'Z', _, _, ..])
        && is_word(text, b"", 10)
        && !text.contains(char::is_lowercase)
});
const PAYEE: Shape = Like(PAYEE_PATTERN, |text| is_word(text, b"._:@/+=-", 128));
const PAYMENT: Shape = object! { amount: POSITIVE, currency: CURRENCY, payee: PAYEE };

/// A grant names its intent by the hash of the document that describes the intent's fields.
static INTENT: LazyLock<String> = LazyLock::new(|| {
    let document = json!({
        "pcm_schema": 0,
        "name": "payment.send",
        "grant": true,
        "fields": {
            "amount": { "type": "int", "min": 1, "max": MAX_SAFE_INTEGER },
            "currency": { "type": "id", "pattern": CURRENCY_PATTERN },
            "payee": { "type": "id", "pattern": PAYEE_PATTERN },
        },
    });
    format!(
        "payment.send@{}",
        spell_hash(&Hash::of(json::canonical(&document)))
    )
});

const RECORD: Shape = object! {
    name: Any, id: ID, grant: OBJECT, tools: List(1, 16, &Name(256)), used: List(1, 2, &INTEGER), self_approved: Bool,
    limits: List(1, 2, &Either(&[
        object! { op: OneOf("sum"), field: OneOf("amount"), max: POSITIVE },
        object! { op: OneOf("count"), max: POSITIVE },
    ]));
    optional description: Text(512),
    first: OrNull(&object! { open; fields: PAYMENT, approval_id: Text(usize::MAX), tool_call_id: Text(usize::MAX) })
};

const CAVEAT: Shape = Either(&[
    object! { field: OneOf("amount"), op: OneOf("== <= >= < >"), value: POSITIVE },
    object! { field: OneOf("currency"), op: OneOf("=="), value: CURRENCY },
    object! { field: OneOf("currency"), op: OneOf("in"), value: List(1, 64, &CURRENCY) },
    object! { field: OneOf("payee"), op: OneOf("=="), value: PAYEE },
    object! { field: OneOf("payee"), op: OneOf("in"), value: List(1, 64, &PAYEE) },
]);

const IDENTITY: Shape = Like("scheme:subject", |text| {
    text.split_once(':').is_some_and(|(scheme, subject)| {
        is_word(scheme, b"_", 256)
            && !scheme.contains(char::is_uppercase)
            && !subject.is_empty()
            && !subject.contains('\n')
            && text.chars().count() <= 256
    })
});

const GRANT: Shape = object! {
    open; pcm_grant: Integer(0, 0), ts: TIME, expires_at: TIME, subject: IDENTITY, intent: Text(136),
    caveats: List(0, 16, &CAVEAT), delegable: Bool, parent: OrNull(&HASH),
    issuer: object! {
        kind: OneOf("person agent"), id: SHORT, run: ID, tenant: ID; optional person: SHORT, approval_id: ID
    },
    sig: object! { key: Name(300), sig: Text(88) }
};

pub(super) struct Payment {
    /// In the currency's smallest unit.
    amount: u64,
    currency: String,
    payee: String,
}

impl Payment {
    pub fn read(fields: Json<'_>) -> Option<Self> {
        let [amount, currency, payee] = fields.pick(["amount", "currency", "payee"]);
        Some(Self {
            amount: amount.as_u64().filter(|_| PAYMENT.fits(fields))?,
            currency: currency.to_string(),
            payee: payee.to_string(),
        })
    }
}

/// A bound on each payment.
enum Caveat {
    Amount(std::ops::RangeInclusive<u64>),
    Currency(Vec<String>),
    Payee(Vec<String>),
}

impl Caveat {
    fn read(caveat: Json<'_>) -> Self {
        let [field, operator, value] = caveat.pick(["field", "op", "value"]);
        let choices = || {
            if value.is_array() {
                strings(value)
            } else {
                vec![value.to_string()]
            }
        };
        match value.as_u64() {
            Some(bound) => Self::Amount(match operator.to_string().as_str() {
                "<=" => 0..=bound,
                "<" => 0..=bound.saturating_sub(1),
                ">=" => bound..=u64::MAX,
                ">" => bound + 1..=u64::MAX,
                _ => bound..=bound,
            }),
            None if field.is("currency") => Self::Currency(choices()),
            None => Self::Payee(choices()),
        }
    }

    fn check(&self, payment: &Payment) -> Result<(), String> {
        let Payment {
            amount,
            currency,
            payee,
        } = payment;
        match self {
            Self::Amount(range) if !range.contains(amount) => {
                Err(format!("the amount {amount} is out of its bounds"))
            }
            Self::Currency(listed) if !listed.contains(currency) => {
                Err(format!("it is not for {currency}"))
            }
            Self::Payee(listed) if !listed.contains(payee) => {
                Err(format!("it does not list the payee {payee}"))
            }
            _ => Ok(()),
        }
    }
}

/// A bound on all payments together: on the sum of their amounts, or else on their number.
struct Limit {
    is_sum: bool,
    most: u64,
}

/// Why a record grants nothing.
pub(super) enum Refusal {
    Invalid(String),
    /// It may be valid under a part of Tracekit 1.8 whose source could not be read.
    Unfamiliar(String),
}

pub(super) struct Grant {
    /// `None` if the run's own user issued it.
    pub issuer: Option<String>,
    pub is_revoked: bool,
    /// What has been used of each limit.
    pub totals: Vec<u64>,
    tools: Vec<String>,
    caveats: Vec<Caveat>,
    limits: Vec<Limit>,
    expires_at: String,
}

fn ensure(holds: bool, otherwise: &str) -> Result<(), Refusal> {
    if holds {
        Ok(())
    } else {
        Err(Refusal::Invalid(otherwise.into()))
    }
}

fn are_distinct(names: &[String]) -> bool {
    names.iter().collect::<HashSet<_>>().len() == names.len()
}

fn check_form(record: &Signed<'_>) -> Result<(), Refusal> {
    let [id, grant] = record.data.pick(["id", "grant"]);
    ensure(
        record.event.get("source").is("signer"),
        "the signer did not write it",
    )?;
    let mut faults = RECORD.faults("data", record.data);
    faults.extend(GRANT.faults("data.grant", grant));
    if let Some(fault) = faults.into_iter().next() {
        return Err(Refusal::Invalid(fault));
    }
    let hash = Hash::of(json::canonical(&grant.to_value()));
    ensure(
        id.is(&format!("g-{:.16}", hash.to_hex())),
        "its id is not that of its content",
    )?;
    let intent = grant.get("intent").to_string();
    ensure(
        intent.starts_with("payment.send@"),
        "its intent is not payment.send",
    )?;
    if intent != *INTENT {
        return Err(Refusal::Unfamiliar(
            "it is of another version of payment.send".into(),
        ));
    }
    if matches!(GRANT, Open(known, _) if grant.members().count() > known.len()) {
        return Err(Refusal::Unfamiliar(
            "it has a member that this verifier does not know".into(),
        ));
    }
    Ok(())
}

impl Grant {
    pub fn read(record: &Signed<'_>, tenant: &str, run_id: &str) -> Result<Self, Refusal> {
        check_form(record)?;
        let [body, tools, limits, stated_totals, first, self_approved] =
            record
                .data
                .pick(["grant", "tools", "limits", "used", "first", "self_approved"]);
        let [issuer, parent, delegable, caveats, issued_at, expires_at] = body.pick([
            "issuer",
            "parent",
            "delegable",
            "caveats",
            "ts",
            "expires_at",
        ]);
        let [kind, own_run, own_tenant, person, identity] =
            issuer.pick(["kind", "run", "tenant", "person", "id"]);
        ensure(
            kind.is("person")
                && own_run.is(run_id)
                && own_tenant.is(tenant)
                && parent.is_null()
                && !delegable.is_true(),
            "it is not a person's grant for this run alone",
        )?;
        let [start, end] = [issued_at, expires_at].map(|text| time::parse(&text.to_string()));
        let life = start.zip(end).map(|(start, end)| end.duration_since(start));
        ensure(
            life.is_some_and(|life| life.is_positive() && life <= MAX_LIFE),
            "it does not expire within 24 hours of its issue",
        )?;
        let limits: Vec<_> = limits
            .items()
            .map(|limit| Limit {
                is_sum: limit.get("op").is("sum"),
                most: limit.get("max").as_u64().unwrap_or_default(),
            })
            .collect();
        let issuer = person
            .as_str()
            .filter(|name| !name.is_empty())
            .or(identity.as_str());
        let mut grant = Self {
            issuer: issuer
                .filter(|_| !self_approved.is_true())
                .map(String::from),
            is_revoked: false,
            totals: vec![0; limits.len()],
            tools: strings(tools),
            caveats: caveats.items().map(Caveat::read).collect(),
            limits,
            expires_at: expires_at.to_string(),
        };
        grant.check_bounds(caveats)?;
        // A grant that is issued from a held call starts with that call.
        if let Some(payment) = Payment::read(first.get("fields")) {
            grant.totals = grant
                .totals_after(&payment, &issued_at.to_string())
                .map_err(|why| {
                    Refusal::Invalid(format!(
                        "it does not allow the call that it was issued from: {why}"
                    ))
                })?;
        }
        ensure(
            Self::are_totals(stated_totals, &grant.totals),
            "it starts with the wrong totals",
        )?;
        Ok(grant)
    }

    fn check_bounds(&self, caveats: Json<'_>) -> Result<(), Refusal> {
        let currency = caveats
            .items()
            .filter(|caveat| caveat.get("field").is("currency"))
            .last();
        let currency = currency.unwrap_or_default().get("value");
        ensure(
            CURRENCIES.iter().any(|known| currency.is(known)),
            "it does not name one known currency",
        )?;
        let names_payees = self
            .caveats
            .iter()
            .any(|caveat| matches!(caveat, Caveat::Payee(_)));
        ensure(names_payees, "it does not name its payees")?;
        let sums = self.limits.iter().filter(|limit| limit.is_sum).count();
        ensure(sums == 1, "it does not have one limit on the total amount")?;
        let mut choices = caveats.items().map(|caveat| strings(caveat.get("value")));
        ensure(
            are_distinct(&self.tools) && choices.all(|names| are_distinct(&names)),
            "it lists a tool, a currency or a payee twice",
        )
    }

    pub fn covers(&self, tool: Json<'_>) -> bool {
        self.tools.iter().any(|own| tool.is(own))
    }

    /// The totals with this payment, made at `ts`, or why the grant does not allow it.
    pub fn totals_after(&self, payment: &Payment, ts: &str) -> Result<Vec<u64>, String> {
        if self.is_revoked {
            return Err("it was revoked".into());
        }
        // Times of this one form sort as text.
        if ts >= self.expires_at.as_str() {
            return Err(format!("it expired at {}", self.expires_at));
        }
        self.caveats
            .iter()
            .try_for_each(|caveat| caveat.check(payment))?;
        let add = |(limit, before): (&Limit, &u64)| {
            let total = before + if limit.is_sum { payment.amount } else { 1 };
            let what = if limit.is_sum {
                "total amount"
            } else {
                "number of payments"
            };
            if total > limit.most {
                return Err(format!(
                    "the {what} would be {total}, past its limit of {}",
                    limit.most
                ));
            }
            Ok(total)
        };
        self.limits.iter().zip(&self.totals).map(add).collect()
    }

    pub fn are_totals(stated: Json<'_>, totals: &[u64]) -> bool {
        stated
            .items()
            .map(Json::as_u64)
            .eq(totals.iter().copied().map(Some))
    }
}
