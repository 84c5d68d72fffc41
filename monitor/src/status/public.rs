//! The status as strangers may see it.

use super::Status;

const WITHHELD: &str = "the cause is not served; `onlooker status` on the monitor's folder says it";

impl Status {
    /// Without the causes of failures, which can name the operator's hosts and files.
    pub fn for_public(mut self) -> Self {
        self.polls.problems.truncate(1);
        self.polls.problems.fill(WITHHELD.into());
        if let Some(failure) = &mut self.publish_failure {
            failure.problem = WITHHELD.into();
        }
        for party in &mut self.third_parties {
            if let Some(trouble) = &mut party.trouble {
                trouble.problem = WITHHELD.into();
            }
        }
        self
    }
}
