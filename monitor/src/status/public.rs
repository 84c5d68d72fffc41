//! The status as strangers can know it: from a monitor's listener, or from its published statement alone.

use onlooker_evidence::documents::statement::{Standing, Statement};
use onlooker_tlog::VerifierKey;

use super::{Polls, Status};
use crate::findings::MAX_LISTED;

const WITHHELD: &str = "the cause is not served; `onlooker status` on the monitor's folder says it";

impl Status {
    /// Without the causes of failures, which can name the operator's hosts and files.
    pub fn for_public(mut self) -> Self {
        // Every field is named, so that whoever adds one must decide whether it may be served.
        let Self {
            polls,
            publish_failure,
            third_parties,
            monitor: _,
            statement: _,
            registries: _,
            log_size: _,
            read_size: _,
            checkpoints_only: _,
            every_s: _,
            witnesses: _,
            log_key: _,
            quorum: _,
            rereading: _,
            conflicts_omitted: _,
            history: _,
            is_from_copy: _,
        } = &mut self;
        polls.problems.truncate(1);
        polls.problems.fill(WITHHELD.into());
        if let Some(failure) = publish_failure {
            failure.problem = WITHHELD.into();
        }
        for trouble in third_parties
            .iter_mut()
            .flat_map(|party| &mut party.trouble)
        {
            trouble.problem = WITHHELD.into();
        }
        self
    }

    /// All that a published copy tells. `statement` is signed by `monitor`.
    pub fn of_copy(mut statement: Statement, monitor: VerifierKey) -> Self {
        let registries = statement.trees.split_off(statement.trees.len().min(1));
        let size = statement.trees.first().map_or(0, |tree| tree.size);
        // A statement does not say of which standing its omitted findings are.
        let listed = statement.findings_that_are(Standing::Conflict).count() as u64;
        Self {
            monitor,
            registries: registries.len() as u64,
            log_size: size,
            read_size: size,
            checkpoints_only: false,
            every_s: 0.0,
            polls: Polls {
                watched_since: statement.watched_since,
                checked_at: statement.checked_at,
                ..Polls::default()
            },
            witnesses: Vec::new(),
            publish_failure: None,
            third_parties: Vec::new(),
            log_key: None,
            quorum: None,
            rereading: None,
            conflicts_omitted: if listed < MAX_LISTED {
                0
            } else {
                statement.findings_omitted
            },
            history: Default::default(),
            is_from_copy: true,
            statement,
        }
    }
}
