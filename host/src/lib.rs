//! Files, SQLite, HTTP and alerts, as the witness and the monitor both need them.
