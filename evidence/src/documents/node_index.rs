//! The list of monitors that a node serves at its root. It is not signed: it only says where to look for a statement.

use serde::{Deserialize, Serialize};

/// Its name under the node's URL.
pub const FILE_NAME: &str = "logs.json";

/// The monitors that a node is running.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Index {
    /// One item for each monitor.
    pub logs: Vec<Listed>,
}

/// One monitor of a node.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Listed {
    /// Where its public folder is served, relative to the node's URL and ending in a slash.
    pub path: String,
    /// The origin of the log that it watches, then any origins that the log had before.
    pub origins: Vec<String>,
}

impl Index {
    /// The path of the first monitor that watches the log with this origin.
    pub fn path_of(&self, origin: &str) -> Option<&str> {
        let listed = self
            .logs
            .iter()
            .find(|log| log.origins.iter().any(|own| own == origin))?;
        Some(&listed.path)
    }
}
