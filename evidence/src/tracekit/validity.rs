//! Whether a record key may sign a record. The monitor and the bundle verifier both ask here.
//!
//! A key is valid from the `signer.epoch` that declares it to the `last_seq` of a `key.retire`, both inclusive. A
//! certificate narrows that to a span of time and a set of tenants, and the certificate's issuer can revoke it.

use super::Record;
use super::certificate::{Certificate, Revocation};

/// What is known of one declared key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyFacts {
    /// The seq of the last `signer.epoch` that declared it.
    pub declared_at: u64,
    /// The last seq that it may sign, if it has been retired since.
    pub retired_after: Option<u64>,
    /// Its certificate, if one holds under the pinned issuers.
    pub certificate: Option<Certificate>,
    /// The last seq that its issuer still stands behind, or -1 for none, if it is revoked.
    pub revoked_after: Option<i64>,
}

/// Whether a key may sign a record, or the first reason why not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Validity {
    /// It may.
    Valid,
    /// The record comes before the key's declaration.
    NotYetDeclared,
    /// The record comes after the key's retirement.
    Retired,
    /// The record's `ts` is outside the key's certificate, or cannot be read.
    OutsideCertifiedTime,
    /// The key's certificate does not list the record's tenant.
    OutsideCertifiedTenants,
    /// The log broke no rule, but the key may have been stolen: its issuer revoked it after this seq.
    Revoked(i64),
}

impl KeyFacts {
    /// Takes a `signer.epoch` at `seq` that declares the key; start from the default for a new key. As in Tracekit's
    /// verifier, declaring a key again ends its retirement, but does not shed its certificate or its revocation.
    pub fn declare(&mut self, seq: u64, certificate: Option<Certificate>) {
        self.declared_at = seq;
        self.retired_after = None;
        self.certificate = certificate.or(self.certificate.take());
    }

    /// Takes a `key.retire`. Call it before judging that record itself, which the retired key may not sign past
    /// `last_seq`. A second retirement cannot give back what the first one took.
    pub fn retire(&mut self, last_seq: u64) {
        self.retired_after = Some(self.retired_after.unwrap_or(last_seq).min(last_seq));
    }

    /// Takes a revocation, if it is of this key's certificate. The earliest one counts.
    pub fn apply(&mut self, revocation: &Revocation) {
        if self.certificate.iter().any(|own| revocation.revokes(own)) {
            let last_seq = revocation.last_seq;
            self.revoked_after = Some(self.revoked_after.unwrap_or(last_seq).min(last_seq));
        }
    }

    /// Judges `record`, which is at `seq` in the log. Its signature is for the caller to check.
    pub fn judge(&self, seq: u64, record: &Record) -> Validity {
        if seq < self.declared_at {
            return Validity::NotYetDeclared;
        }
        if self.retired_after.is_some_and(|last_seq| seq > last_seq) {
            return Validity::Retired;
        }
        if let Some(certificate) = &self.certificate {
            if !certificate.is_valid_at(record.ts) {
                return Validity::OutsideCertifiedTime;
            }
            if !certificate.covers_tenant_of(record) {
                return Validity::OutsideCertifiedTenants;
            }
        }
        match self.revoked_after {
            Some(last_seq) if i128::from(seq) > i128::from(last_seq) => Validity::Revoked(last_seq),
            _ => Validity::Valid,
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::tracekit::sample::Log;
    use crate::tracekit::{SIGNER_RUN_ID, SIGNER_TENANT, tenant_digest};

    fn record(tenant: &str, run_id: &str, time: u64) -> Record {
        let log = Log::new("log/1", time).unwrap();
        let line = log.seal(&log.event(tenant, run_id, "error", json!({})));
        Record::parse(line.to_string().as_bytes()).unwrap().0
    }

    fn certified_key() -> KeyFacts {
        let mut key = KeyFacts::default();
        let certificate = Certificate {
            issuer: "issuer".into(),
            serial: "1".into(),
            not_before: 100,
            not_after: 200,
            tenants: vec![tenant_digest("acme")],
        };
        key.declare(0, Some(certificate));
        key
    }

    #[test]
    fn a_key_is_valid_from_its_epoch_to_its_first_retirement() {
        let record = record("acme", "run", 100);
        let mut key = KeyFacts::default();
        key.declare(5, None);
        key.retire(8);
        key.retire(20);
        assert_eq!(key.judge(4, &record), Validity::NotYetDeclared);
        assert_eq!(key.judge(5, &record), Validity::Valid);
        assert_eq!(key.judge(8, &record), Validity::Valid);
        assert_eq!(key.judge(9, &record), Validity::Retired);
        key.declare(30, None);
        assert_eq!(key.judge(31, &record), Validity::Valid);
    }

    #[test]
    fn a_certificate_bounds_the_time_and_the_tenants() {
        for (tenant, run_id, time, validity) in [
            ("acme", "run", 99, Validity::OutsideCertifiedTime),
            ("acme", "run", 100, Validity::Valid),
            ("acme", "run", 200, Validity::Valid),
            ("acme", "run", 201, Validity::OutsideCertifiedTime),
            ("other", "run", 150, Validity::OutsideCertifiedTenants),
            (
                "other",
                SIGNER_RUN_ID,
                150,
                Validity::OutsideCertifiedTenants,
            ),
            (SIGNER_TENANT, SIGNER_RUN_ID, 150, Validity::Valid),
        ] {
            let record = record(tenant, run_id, time);
            assert_eq!(certified_key().judge(1, &record), validity);
        }
    }

    #[test]
    fn declaring_a_key_again_keeps_its_certificate_and_its_revocation() {
        let mut key = certified_key();
        key.revoked_after = Some(3);
        assert_eq!(key.judge(3, &record("acme", "run", 150)), Validity::Valid);
        key.declare(7, None);
        assert_eq!(
            key.judge(8, &record("acme", "run", 150)),
            Validity::Revoked(3)
        );
        assert_eq!(
            key.judge(8, &record("acme", "run", 300)),
            Validity::OutsideCertifiedTime
        );
    }
}
