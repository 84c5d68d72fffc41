//! Why a monitor proves nothing, and what the auditor can do about each cause.

use crate::documents::report::utc;

/// How the auditor reaches a monitor, which decides whether asking again can help.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Access {
    /// By its URL or its state folder.
    #[default]
    Live,
    /// By a file or a public folder, which may be a copy that nothing updates.
    Files,
    /// By a folder that an earlier `verify` or `audit` saved.
    Saved,
}

/// What keeps a monitor from proving the evidence.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Obstacle {
    /// It has not read as far as the evidence.
    Behind,
    /// Its last finished poll, at this time, is too long ago.
    Stale(u64),
    /// Its last finished poll is too far ahead of the time of judging.
    FromTheFuture,
    /// Its operator ended the watch at this time.
    Retired(u64),
    /// It has seen a run go on past where the evidence stops.
    OldEvidence,
    OtherLog,
    /// It is a tenant's monitor, and the run-set is another tenant's.
    OtherTenant,
    Unpinned,
    Unreadable,
    BadTiles,
    /// The log lost the run-set's registry, and the monitor's operator has acknowledged that.
    Lost,
    /// Only the statement could prove the evidence.
    ReportAlone,
}

impl Obstacle {
    pub fn advice(self, access: Access) -> String {
        match (self, access) {
            (Self::Behind, Access::Live) => {
                "the monitor is behind: run this again after its next poll, or give --wait; if it stays behind, the \
                 log may be showing it another history, so hand its operator this evidence"
                    .into()
            }
            (Self::Behind, _) => {
                "these files show the monitor as it was before it read this evidence: get a newer copy, or give the \
                 monitor's URL"
                    .into()
            }
            (Self::Stale(_), Access::Live) => {
                "the monitor has finished no poll within its max_age_s: ask its operator why".into()
            }
            (Self::Stale(time), _) => format!(
                "a copy of a monitor's files grows stale: give the monitor's URL, or judge the copy as of its own \
                 time with --as-of {}",
                utc(time)
            ),
            (Self::FromTheFuture, _) => {
                "the monitor's last poll is later than the time of judging: check both clocks, and --as-of".into()
            }
            (Self::Retired(time), _) => format!(
                "the monitor was retired at {} and reads no more: ask another monitor, or ask its operator to resume it",
                utc(time)
            ),
            (Self::OldEvidence, _) => "the bundle is older than what the monitor has seen: ask for a new export".into(),
            (Self::OtherLog, _) => "that monitor watches another log: give the one that watches this log".into(),
            (Self::OtherTenant, _) => {
                "that monitor is another tenant's: give this tenant's monitor, or one that follows every registry".into()
            }
            (Self::Unpinned, _) => {
                "that monitor is not pinned: have its owner confirm its monitor.vkey by another channel, then add the \
                 key to `monitors` in the trust config with `onlooker pin --monitor`"
                    .into()
            }
            (Self::Unreadable, Access::Saved) => {
                "the saved folder has nothing usable from that monitor: ask the monitor itself".into()
            }
            (Self::Unreadable, _) => {
                "check the address or the path: --monitors takes a monitor's URL, its folder or one of its signed files"
                    .into()
            }
            (Self::BadTiles, Access::Live) => {
                "the monitor's hash tiles are missing or damaged: tell its operator".into()
            }
            (Self::BadTiles, _) => {
                "these files lack the hash tiles for this evidence: give the monitor's URL or its whole public folder"
                    .into()
            }
            (Self::Lost, _) => {
                "the log has lost this tenant's registry, so no run-set of it can be proved: ask for a bundle of each run".into()
            }
            (Self::ReportAlone, _) => {
                "a report alone cannot prove this evidence: give --monitors the monitor's URL or folder".into()
            }
        }
    }
}
