//! The public pages: about the witness, its logs, and one log.

mod about;
mod address;
mod logs;
mod policy;
