//! Why a witness must not go on with a store. Unlike an outage, trying again does not help.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Untrusted {
    /// It is known to lack something that was committed.
    #[error(
        "{0}. A witness that forgot could cosign a fork, so this key must not sign on it. Return to the newer store if \
         there is one, or run `onlooker witness carry-over` to go on under a new key"
    )]
    GoneBack(String),
    /// It is not in the place that it was bound to, so nothing shows that it is the latest.
    #[error(
        "{0}, so it is a copy and may lack checkpoints that this key cosigned. After a restore, run `onlooker witness \
         carry-over` to go on under a new key. If you stopped the witness to move it, run `onlooker witness move`"
    )]
    Copied(String),
    /// It is damaged, sealed, of a newer format, or another witness's.
    #[error("{0}")]
    Other(String),
}
