//! Files, SQLite, HTTP and alerts, as the witness and the monitor both need them.

pub mod alert;
pub mod client;
pub mod cross_host_lock;
pub mod file_system;
pub mod files;
pub mod http;
pub mod listen;
pub mod mark;
pub mod ops;
pub mod page;
mod reloading;
pub mod shell;
pub mod signal;
pub mod sqlite;
pub mod text;
pub mod time;
pub mod tls;
