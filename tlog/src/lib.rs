//! The C2SP transparency log formats, with no I/O. Each module opens with the format that it implements.

mod checkpoint;
pub mod cosignature;
pub mod ed25519;
pub mod encoding;
mod fork;
mod frontier;
mod hash;
mod key;
pub mod log_list;
pub mod merkle;
pub mod note;
pub mod policy;
mod signature;
mod signer;
pub mod tile;
pub mod tlog_proof;

pub use checkpoint::{Checkpoint, Cosignature, SignedCheckpoint};
pub use fork::{Fork, ForkError};
pub use frontier::{Frontier, Leaves};
pub use hash::Hash;
pub use key::{KeyError, KeyType, VerifierKey};
pub use note::{Note, NoteError};
pub use policy::Policy;
pub use signer::Signer;
