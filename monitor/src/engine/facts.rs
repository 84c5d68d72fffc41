//! The names of the facts that the engine keeps in the store.

/// [`Polls`](crate::status::Polls).
pub const POLLS: &str = "polls";
/// The [`WindowClock`](crate::findings::WindowClock) of the last poll.
pub const CLOCK: &str = "clock";
/// The [`End`](onlooker_evidence::documents::statement::End) of a retired watch.
pub const END: &str = "end";
/// The [`Pins`](crate::kinds::pins::Pins) and rules that the store was judged by.
pub const PINS: &str = "pins";
/// The [`PublishFailure`](crate::status::PublishFailure), if there is one, and how often that has changed.
pub const PUBLISH_FAILURE: &str = "publish failure";
pub const PUBLISH_EPISODE: &str = "publish episode";
/// The names of those rules.
pub const RULES: &str = "rules";
/// The ends that `monitor resume` has undone.
pub const RESUMED: &str = "resumed";
/// The statement's `closed_at_seq`, which stays while the log is judged again.
pub const CLOSED_AT: &str = "closed at";
/// Whether a log with no tree has been read.
pub const HAS_READ: &str = "has read";
/// The digest of the details in the last statement.
pub const DETAILS_DIGEST: &str = "details digest";
