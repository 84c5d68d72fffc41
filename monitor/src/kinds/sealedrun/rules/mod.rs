//! The rules on a principal's runs. They see signed records and the store, and never a server.

pub mod anchors;
pub mod coverage;
pub mod history;
pub mod identity;
pub mod retention;
