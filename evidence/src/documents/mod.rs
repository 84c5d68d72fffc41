//! What a monitor signs: Tracekit's report and onlooker's statement, in one envelope. Also where they are found.

pub mod envelope;
pub mod node_index;
pub mod report;
pub mod statement;

/// The folder, inside a monitor's state folder, that holds all that it publishes.
pub const PUBLIC_FOLDER: &str = "public";
/// The file that holds a monitor's verifier key, in its state folder and in its public folder.
pub const VKEY_FILE: &str = "monitor.vkey";
