//! The flags that only this kind has.

use std::path::PathBuf;

use onlooker_evidence::sealedrun::parse_principal;

use crate::kinds::setup::given;

const HEADING: &str = "SealedRun recorders";

#[derive(Debug, Clone, PartialEq, clap::Args)]
pub struct SealedRunOptions {
    /// The ID of the principal whose runs these are, as in the recorder's /api/identity
    #[arg(long, value_name = "ID", allow_hyphen_values = true, value_parser = parse_principal, help_heading = HEADING)]
    pub principal: Option<String>,
    /// A delegation that the recorder no longer shows, as in the delegations/ of a bundle
    #[arg(long, value_name = "FILE", help_heading = HEADING)]
    pub delegation: Vec<PathBuf>,
    /// Put the two signed records of each fork into the report, which shows their content to its readers
    #[arg(long, help_heading = HEADING)]
    pub publish_evidence: bool,
}

impl SealedRunOptions {
    pub fn given(&self) -> Vec<&'static str> {
        given([
            ("principal", self.principal.is_some()),
            ("delegation", !self.delegation.is_empty()),
            ("publish-evidence", self.publish_evidence),
        ])
    }
}
