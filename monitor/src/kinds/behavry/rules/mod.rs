//! The rules on a tenant's heads and keys. They see texts and the store, and never a server.

pub mod chain;
mod fault;
pub mod heads;
pub mod keys;
pub mod witnessing;
