//! The C2SP transparency log formats, with no I/O. Each module opens with the format that it implements.
//!
//! A log signs a checkpoint, a witness cosigns it, and a client checks both and then proves that an entry is in the
//! tree:
//!
//! ```
//! use onlooker_tlog::merkle::{self, Path, Tree};
//! use onlooker_tlog::{Policy, SignedCheckpoint, Signer};
//!
//! let log = Signer::new("log.example", &[1; 32])?;
//! let witness = Signer::new("witness.example", &[2; 32])?;
//! let tree: Tree = ["first", "second", "third"].into_iter().collect();
//! let text = tree.checkpoint("log.example").text();
//! let note = log.sign_note(&text) + &witness.cosign(&text, 1_800_000_000);
//! let proof = tree.proof(&Path::inclusion(1, 3)?).ok_or("no such leaf")?;
//!
//! // The client has only the two public keys, the note, the entry and its proof.
//! let policy = Policy::threshold([witness.cosignature_vkey().clone()], 1);
//! let checkpoint =
//!     SignedCheckpoint::open(note.as_bytes(), "log.example", [log.vkey()], policy.witness_keys())?;
//! assert!(policy.is_met_by(&checkpoint));
//! let leaf = merkle::leaf_hash(b"second");
//! merkle::verify_inclusion(1, &leaf, checkpoint.size, &checkpoint.root, &proof)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![deny(missing_docs)]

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
mod published_key;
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
pub use published_key::{PublishedKey, PublishedKeyError};
pub use signer::Signer;
