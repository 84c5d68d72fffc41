//! The three requests that we make of a Sigsum log, in place of a checkpoint and tiles.

use std::ops::Range;

use bytes::Bytes;
use onlooker_evidence::sigsum::{Leaf, Malformed, ProvedNodes, TreeHead, parse_consistency_proof};
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Hash, VerifierKey, merkle, note};
use parking_lot::Mutex;

use crate::fetch::{Fetching, Layout, Remote, SignedTree, Tileless, Unreadable};

pub const TREE_HEAD: &str = "get-tree-head";
/// Twice what a leaf's line, or a proof in a tree of any size, needs.
const MAX_LINE_BYTES: usize = 528;
const MAX_PROOF_BYTES: usize = 10 << 10;
/// As many as are ever read ahead.
const MAX_SERVED: usize = 64;

pub struct Api {
    key: VerifierKey,
    /// What the last proof showed. It often holds the next node that is wanted too.
    last_proved: Mutex<Option<(SignedTree, ProvedNodes)>>,
    /// The roots of the latest bundles, not yet proved. Those read ahead let one proof do for many.
    served: Mutex<Vec<(Range<u64>, Hash)>>,
}

fn malformed(path: &str) -> impl Fn(Malformed) -> Unreadable {
    move |problem| Unreadable::Wrong(format!("the answer to {path} is not Sigsum's: {problem}"))
}

fn hash_each(leaves: &[u8]) -> Vec<Hash> {
    leaves.chunks(Leaf::BYTES).map(merkle::leaf_hash).collect()
}

impl Api {
    pub fn new(key: VerifierKey) -> Self {
        Self {
            key,
            last_proved: Mutex::default(),
            served: Mutex::default(),
        }
    }

    /// The leaves in `range`, one after the other. A log may answer with fewer than it was asked for.
    async fn leaves(&self, server: &Remote, range: Range<u64>) -> Result<Vec<u8>, Unreadable> {
        let mut leaves = Vec::new();
        let mut next = range.start;
        while next < range.end {
            let path = format!("get-leaves/{next}/{}", range.end);
            let wanted = (range.end - next) as usize;
            let text = server.get(&path, wanted * MAX_LINE_BYTES).await?;
            let before = leaves.len();
            Leaf::append_all(&text, &mut leaves).map_err(malformed(&path))?;
            next += ((leaves.len() - before) / Leaf::BYTES) as u64;
        }
        leaves.truncate((range.end - range.start) as usize * Leaf::BYTES);
        Ok(leaves)
    }

    async fn leaf_hashes(
        &self,
        server: &Remote,
        range: Range<u64>,
    ) -> Result<Vec<Hash>, Unreadable> {
        Ok(hash_each(&self.leaves(server, range).await?))
    }

    fn note_served(&self, span: Range<u64>, leaves: &[u8]) {
        let root = merkle::root(&hash_each(leaves));
        let mut served = self.served.lock();
        served.retain(|(other, _)| *other != span);
        if served.len() == MAX_SERVED {
            served.remove(0);
        }
        served.push((span, root));
    }

    /// The hash of `node`, if it takes no request.
    fn remembered(&self, tree: SignedTree, node: &Range<u64>) -> Option<Hash> {
        let mut last_proved = self.last_proved.lock();
        let (_, proved) = last_proved.as_mut().filter(|(of, _)| *of == tree)?;
        proved.hash(node).or_else(|| {
            proved.split(node, &self.served.lock());
            proved.hash(node)
        })
    }

    async fn node(
        &self,
        server: &Remote,
        tree: SignedTree,
        node: &Range<u64>,
    ) -> Result<Hash, Unreadable> {
        let (size, root) = tree;
        let mut proved = ProvedNodes::new(size, root);
        if let Some(hash) = proved.hash(node).or_else(|| self.remembered(tree, node)) {
            return Ok(hash);
        }
        let old_size = proved.old_size_for(node);
        let path = format!("get-consistency-proof/{old_size}/{size}");
        let mut proof = if old_size == 1 {
            self.leaf_hashes(server, 0..1).await?
        } else {
            Vec::new()
        };
        proof.extend(
            parse_consistency_proof(&server.get(&path, MAX_PROOF_BYTES).await?)
                .map_err(malformed(&path))?,
        );
        let hash = proved
            .insert(old_size, &proof)
            .ok()
            .and_then(|()| proved.hash(node));
        let hash = hash
            .ok_or_else(|| Unreadable::Wrong(format!("{path} does not lead to the signed root")))?;
        *self.last_proved.lock() = Some((tree, proved));
        Ok(hash)
    }
}

impl Layout for Api {
    fn note<'a>(&'a self, server: &'a Remote, witnesses: &'a [VerifierKey]) -> Fetching<'a, Bytes> {
        Box::pin(async move {
            let head = TreeHead::parse(&server.get(TREE_HEAD, note::MAX_BYTES).await?);
            Ok(head
                .map_err(malformed(TREE_HEAD))?
                .to_note(&self.key, witnesses)
                .into())
        })
    }

    fn tileless(&self) -> Option<&dyn Tileless> {
        Some(self)
    }
}

impl Tileless for Api {
    fn bundle<'a>(&'a self, server: &'a Remote, tile: Tile) -> Fetching<'a, Vec<u8>> {
        Box::pin(async move {
            let leaves = self.leaves(server, tile.span()).await?;
            self.note_served(tile.span(), &leaves);
            Ok(leaves)
        })
    }

    fn prove<'a>(
        &'a self,
        server: &'a Remote,
        tree: SignedTree,
        nodes: &'a [Range<u64>],
    ) -> Fetching<'a, Vec<Hash>> {
        Box::pin(async move {
            // The last node of a consistency proof is the old tree, and the proof for that gives all the others.
            let mut hashes = Vec::new();
            for node in nodes.iter().rev() {
                hashes.push(self.node(server, tree, node).await?);
            }
            hashes.reverse();
            Ok(hashes)
        })
    }

    fn tile<'a>(
        &'a self,
        server: &'a Remote,
        tree: SignedTree,
        tile: Tile,
    ) -> Fetching<'a, Vec<Hash>> {
        Box::pin(async move {
            if tile.level > 0 {
                let nodes: Vec<_> = tile.subtrees().collect();
                return self.prove(server, tree, &nodes).await;
            }
            let Range { start, end } = tile.span();
            let hashes = self.leaf_hashes(server, start..end).await?;
            if merkle::root(&hashes) != self.node(server, tree, &(start..end)).await? {
                return Err(Unreadable::Wrong(format!(
                    "the leaves {start} to {end} are not those that the tree holds"
                )));
            }
            Ok(hashes)
        })
    }
}
