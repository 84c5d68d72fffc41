//! The kinds of log. Each is a folder or a file here, and this list is all that the rest of the monitor knows of them.

mod behavry;
mod hint;
mod interface;
mod on_entries;
pub mod pins;
mod rekor;
mod sealedrun;
mod setup;
mod sigsum;
mod static_ct;
mod sumdb;
mod tiled;
mod tlog_tiles;
mod tracekit;
mod watching;

use anyhow::{Result, bail};
use clap::ValueEnum;

use self::hint::{Hints, Sign};
pub use self::interface::Source;
pub use self::setup::{LogOptions, Setup};
pub use self::tracekit::{MissingRun, is_signers_store, missing_runs};
pub use self::watching::{Match, Matches};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum KindName {
    /// A Tracekit v2 signer
    Tracekit,
    /// Any C2SP tlog-tiles log
    TlogTiles,
    /// Go's checksum database
    Sumdb,
    /// A Sigsum log
    Sigsum,
    /// A Certificate Transparency log with the static API
    StaticCt,
    /// A shard of Sigstore's Rekor v2
    Rekor,
    /// A SealedRun recorder, or a folder of its bundles
    Sealedrun,
    /// A tenant's feed of Behavry anchor heads (experimental)
    Behavry,
}

/// What tells the kinds apart, the most telling first, and the kinds that can read such a log.
const SIGNS: &[(&Sign, &[KindName])] = &[
    (&sumdb::SIGN, &[KindName::Sumdb]),
    (&sigsum::SIGN, &[KindName::Sigsum]),
    (&static_ct::SIGN, &[KindName::StaticCt]),
    (&tracekit::SIGN, &[KindName::Tracekit]),
    (&tlog_tiles::SIGN, &[KindName::TlogTiles, KindName::Rekor]),
    (&rekor::SIGN, &[KindName::Rekor]),
    (&static_ct::RFC_6962_SIGN, &[]),
];

impl KindName {
    fn name(self) -> String {
        self.to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
    }
}

/// The flags that say what is watched.
#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct KindOptions {
    /// The kind of log
    #[arg(long, value_enum, ignore_case = true, default_value = "tracekit")]
    pub kind: KindName,
    #[command(flatten)]
    pub log: LogOptions,
    #[command(flatten)]
    watches: watching::WatchOptions,
    #[command(flatten)]
    tracekit: tracekit::TracekitOptions,
    #[command(flatten)]
    sealedrun: sealedrun::SealedRunOptions,
    #[command(flatten)]
    behavry: behavry::BehavryOptions,
}

impl KindOptions {
    /// As `--kind` and the statement spell it.
    pub fn kind_name(&self) -> String {
        self.kind.name()
    }

    /// What to say of a log that shows the sign of another kind.
    pub fn hints(&self) -> Hints {
        let hint = |kinds: &[KindName]| match kinds {
            _ if kinds.contains(&self.kind) => None,
            [kind, ..] => Some(format!(
                "it is not served as a {} log: try --kind {}",
                self.kind.name(),
                kind.name()
            )),
            [] => Some("it is an RFC 6962 log, which serves no tiles and cannot be read".into()),
        };
        Hints(
            SIGNS
                .iter()
                .map(|(sign, kinds)| (*sign, hint(kinds)))
                .collect(),
        )
    }

    /// Reads the files that the flags name. It writes nothing and asks nobody.
    pub fn source(&self, setup: &Setup<'_>) -> Result<Source> {
        // Otherwise the operator would think that the flag is in force.
        if let Some(flag) = self.ignored_flags().first() {
            bail!("--{flag} does not apply to --kind {}", self.kind_name());
        }
        match self.kind {
            KindName::Tracekit => tracekit::open(setup, &self.tracekit),
            KindName::TlogTiles => tlog_tiles::open(setup),
            KindName::Sumdb => sumdb::open(setup, &self.watches),
            KindName::Sigsum => sigsum::open(setup, &self.watches),
            KindName::StaticCt => static_ct::open(setup, &self.watches),
            KindName::Rekor => rekor::open(setup, &self.watches),
            KindName::Sealedrun => sealedrun::open(setup, &self.sealedrun),
            KindName::Behavry => behavry::open(setup, &self.behavry),
        }
    }

    /// The flags that were given, and that this kind has no use for.
    pub fn ignored_flags(&self) -> Vec<&'static str> {
        let taken = match self.kind {
            KindName::Tracekit => tracekit::FLAGS,
            KindName::TlogTiles => tlog_tiles::FLAGS,
            KindName::Sumdb => sumdb::FLAGS,
            KindName::Sigsum => sigsum::FLAGS,
            KindName::StaticCt => static_ct::FLAGS,
            KindName::Rekor => rekor::FLAGS,
            KindName::Sealedrun => sealedrun::FLAGS,
            KindName::Behavry => behavry::FLAGS,
        };
        let given = [
            self.log.given(),
            self.watches.given(),
            self.tracekit.given(),
            self.sealedrun.given(),
            self.behavry.given(),
        ]
        .concat();
        given
            .into_iter()
            .filter(|flag| !taken.concat().contains(flag))
            .collect()
    }
}
