//! The kinds of log. Each is a folder or a file here, and this list is all that the rest of the monitor knows of them.

mod behavry;
mod interface;
pub mod pins;
mod sealedrun;
mod setup;
mod tiled;
mod tlog_tiles;
mod tracekit;

use anyhow::{Result, bail};
use clap::ValueEnum;

pub use self::interface::Source;
pub use self::setup::{LogOptions, Setup};
pub use self::tracekit::is_signers_store;

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum KindName {
    /// A Tracekit v2 signer
    Tracekit,
    /// Any C2SP tlog-tiles log
    TlogTiles,
    /// A SealedRun recorder, or a folder of its bundles
    Sealedrun,
    /// A tenant's feed of Behavry anchor heads (experimental)
    Behavry,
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
    tracekit: tracekit::TracekitOptions,
    #[command(flatten)]
    sealedrun: sealedrun::SealedRunOptions,
    #[command(flatten)]
    behavry: behavry::BehavryOptions,
}

impl KindOptions {
    /// As `--kind` and the statement spell it.
    pub fn kind_name(&self) -> String {
        self.kind
            .to_possible_value()
            .map(|value| value.get_name().into())
            .unwrap_or_default()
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
            KindName::Sealedrun => sealedrun::open(setup, &self.sealedrun),
            KindName::Behavry => behavry::open(setup, &self.behavry),
        }
    }

    /// The flags that were given, and that this kind has no use for.
    pub fn ignored_flags(&self) -> Vec<&'static str> {
        let taken = match self.kind {
            KindName::Tracekit => tracekit::FLAGS,
            KindName::TlogTiles => tlog_tiles::FLAGS,
            KindName::Sealedrun => sealedrun::FLAGS,
            KindName::Behavry => behavry::FLAGS,
        };
        let given = [
            self.log.given(),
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
