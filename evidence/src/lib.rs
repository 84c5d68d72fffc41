//! Evidence formats and their checks, with no I/O.
//!
//! | Module | What it holds |
//! |---|---|
//! | [`trust`] | The keys that a verifier or a monitor pins |
//! | [`documents`] | The report and the statement that a monitor signs |
//! | [`verify`] | Verdicts, and what monitors add to them |
//! | [`tracekit`], [`sealedrun`], [`behavry`] | The records and bundles of each kind of log |
//! | [`anchor`] | Rekor entries and RFC 3161 timestamps |
//! | [`sigsum`] | Sigsum's proofs |
//! | [`json`], [`zip`] | Strict readers for input that may be hostile |
//!
//! A monitor signs a report of the tree that it checked. An auditor who pinned its key learns from the report that a
//! checkpoint is of another history:
//!
//! ```
//! use onlooker_evidence::documents::report::Report;
//! use onlooker_evidence::trust::MonitorPin;
//! use onlooker_evidence::verify::monitors::{Opinions, Subject};
//! use onlooker_tlog::Signer;
//! use onlooker_tlog::merkle::Tree;
//!
//! let monitor = Signer::new("monitor.example", &[1; 32])?;
//! let seen: Tree = ["first", "second"].into_iter().collect();
//! let published = Report {
//!     origin: "log.example".into(),
//!     checked_size: seen.size(),
//!     checked_root: seen.root(),
//!     time: 1_800_000_000,
//!     conflicts: Vec::new(),
//!     rules_checked: Vec::new(),
//! }
//! .sign(&monitor);
//!
//! let pin: MonitorPin = serde_json::from_value(serde_json::json!({
//!     "vkey": monitor.vkey(), "class": "customer", "max_age_s": 3600
//! }))?;
//! let shown_to_us: Tree = ["first", "rewritten"].into_iter().collect();
//! let subject = Subject {
//!     checkpoint: shown_to_us.checkpoint("log.example"),
//!     registries: Vec::new(),
//!     kind: None,
//!     first_entry: 0,
//! };
//! let mut opinions = Opinions::default();
//! opinions.judge_report(&subject, &pin, &Report::open(&published, &pin.vkey)?, 1_800_000_060);
//! assert!(opinions.has_conflict());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

pub mod anchor;
pub mod behavry;
pub mod documents;
pub mod json;
pub mod sealedrun;
pub mod sigsum;
pub mod time;
pub mod tracekit;
pub mod trust;
pub mod verify;
pub mod watch;
pub mod zip;
