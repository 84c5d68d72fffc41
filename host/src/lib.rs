//! Files, SQLite, HTTP and alerts, as the witness and the monitor both need them.

pub mod alert;
pub mod client;
pub mod files;
pub mod http;
pub mod listen;
pub mod ops;
pub mod page;
mod reloading;
pub mod signal;
pub mod sqlite;
pub mod text;
pub mod time;
pub mod tls;
