//! Proofs, tiles and the frontier, against the recursive definition of the root.
#![cfg(test)]

use onlooker_tlog::merkle::{self, Path, ProofError, Tree};
use onlooker_tlog::tile::{self, ProvedTiles, Tile, TileError};
use onlooker_tlog::{Frontier, Hash, Leaves};

fn tree(size: u64) -> Tree {
    (0..size).map(u64::to_be_bytes).collect()
}

fn flipped(mut hash: Hash) -> Hash {
    hash.0[7] ^= 1;
    hash
}

/// The proof with each hash corrupted in turn, then one hash short and one long.
fn spoiled(proof: &[Hash]) -> Vec<Vec<Hash>> {
    let corrupt = |at| {
        (0..)
            .zip(proof)
            .map(|(i, &hash)| if i == at { flipped(hash) } else { hash })
            .collect()
    };
    let mut all: Vec<Vec<Hash>> = (0..proof.len()).map(corrupt).collect();
    all.extend(proof.split_last().map(|(_, shorter)| shorter.to_vec()));
    all.push([proof, &[Hash::default()]].concat());
    all
}

#[test]
fn every_small_consistency_proof_holds_and_no_spoiled_one() {
    let tree = tree(40);
    for (size, old) in (0..=40).flat_map(|size| (0..=size).map(move |old| (size, old))) {
        let old_root = tree.hash(0..old).unwrap();
        let root = tree.hash(0..size).unwrap();
        let proof = tree.proof(&Path::consistency(old, size).unwrap()).unwrap();
        let check = |old_root, root, proof: &[Hash]| {
            merkle::verify_consistency(old, &old_root, size, &root, proof)
        };
        assert_eq!(check(old_root, root, &proof), Ok(()), "{old} to {size}");
        assert!(check(flipped(old_root), root, &proof).is_err());
        assert_eq!(
            check(old_root, flipped(root), &proof).is_ok(),
            old == 0 && size > 0
        );
        assert!(
            spoiled(&proof)
                .iter()
                .all(|bad| check(old_root, root, bad).is_err()),
            "{old} to {size}"
        );
    }
}

#[test]
fn every_small_inclusion_and_subtree_proof_holds_and_no_spoiled_one() {
    let tree = tree(24);
    for size in 1..=24 {
        let root = tree.hash(0..size).unwrap();
        for range in (0..size).flat_map(|start| (start + 1..=size).map(move |end| start..end)) {
            let Ok(path) = Path::subtree(range.clone(), size) else {
                assert!(
                    !range
                        .start
                        .is_multiple_of((range.end - range.start).next_power_of_two())
                );
                continue;
            };
            let hash = tree.hash(range.clone()).unwrap();
            let proof = tree.proof(&path).unwrap();
            let check = |hash, proof: &[Hash]| match range.end - range.start {
                1 => merkle::verify_inclusion(range.start, &hash, size, &root, proof),
                _ => merkle::verify_subtree(range.clone(), &hash, size, &root, proof),
            };
            assert_eq!(check(hash, &proof), Ok(()));
            assert!(check(flipped(hash), &proof).is_err());
            assert!(spoiled(&proof).iter().all(|bad| check(hash, bad).is_err()));
        }
    }
}

#[test]
fn a_proof_from_another_history_gives_that_historys_root() {
    let tree = tree(9);
    let proof = tree.proof(&Path::consistency(5, 9).unwrap()).unwrap();
    let result = merkle::verify_consistency(5, &Hash::of("other"), 9, &tree.root(), &proof);
    assert_eq!(
        result,
        Err(ProofError::OtherSubtree(tree.hash(0..5).unwrap()))
    );
}

#[test]
fn extreme_sizes_do_not_overflow() {
    let hash = Hash::default();
    for (a, b) in [
        (u64::MAX, u64::MAX),
        (u64::MAX - 1, u64::MAX),
        (1, u64::MAX),
        (1 << 63, u64::MAX),
        (5, 4),
    ] {
        assert!(merkle::verify_inclusion(a, &hash, b, &hash, &[hash]).is_err());
        assert!(merkle::verify_consistency(a, &hash, b, &hash, &[hash]).is_err());
        let nodes = [0..a, a..b];
        assert!(ProvedTiles::new(b, hash).missing(&nodes).len() < 30);
    }
}

#[test]
fn the_frontier_writes_the_trees_tiles_and_resumes_from_them() {
    let whole = tree(66_000);
    let mut frontier = Frontier::default();
    let mut filled = Vec::new();
    // Leaf by leaf, across a tile's edge, and then in whole tiles.
    for size in (1..20)
        .chain([255, 256, 257, 513])
        .chain((768..66_000).step_by(256))
        .chain([66_000])
    {
        filled.extend(frontier.extend(Leaves::new(
            whole.leaves[frontier.size() as usize..size].into(),
        )));
        if !(1024..65_536).contains(&size) {
            assert_eq!(Some(frontier.root()), whole.hash(0..size as u64));
            frontier =
                Frontier::load::<TileError>(size as u64, |tile| Ok(whole.tile(tile).unwrap()))
                    .unwrap();
        }
    }
    filled.extend(
        frontier
            .partial_tiles()
            .map(|(tile, hashes)| (tile, hashes.to_vec())),
    );
    filled.sort();
    assert!(
        filled
            .iter()
            .map(|(tile, _)| *tile)
            .eq(Tile::added(0, 66_000))
    );
    assert!(
        filled
            .iter()
            .all(|(tile, hashes)| whole.tile(*tile) == Some(tile::to_bytes(hashes)))
    );
}

#[test]
fn tiles_give_every_earlier_root_and_no_corrupted_hash_is_taken() {
    for size in [1, 255, 256, 257, 600] {
        let tree = tree(size);
        let mut tiles = ProvedTiles::new(size, tree.root());
        for old in 0..=size {
            let mut nodes = Path::consistency(old, size).unwrap().nodes();
            nodes.push(0..old);
            let hashes = tiles
                .load::<TileError>(&nodes, |tile| Ok(tree.tile(tile).unwrap()))
                .unwrap();
            let (old_root, proof) = hashes.split_last().unwrap();
            assert_eq!(Some(*old_root), tree.hash(0..old));
            assert_eq!(
                merkle::verify_consistency(old, old_root, size, &tree.root(), proof),
                Ok(())
            );
            tiles.forget_before(old);
        }
        let all: Vec<_> = Tile::added(0, size)
            .map(|tile| (tile, tree.tile(tile).unwrap()))
            .collect();
        for (which, at) in (0..all.len()).flat_map(|which| {
            (0..all[which].1.len())
                .step_by(32)
                .map(move |at| (which, at))
        }) {
            let mut damaged = all.clone();
            damaged[which].1[at] ^= 1;
            assert!(ProvedTiles::new(size, tree.root()).insert(damaged).is_err());
        }
    }
}

#[test]
fn a_partial_tile_that_is_gone_is_read_from_the_full_one() {
    let tree = tree(256);
    let partial = Tile {
        level: 0,
        index: 0,
        width: 5,
    };
    let full_ones = |tile: Tile| tree.tile(tile).filter(|_| tile.is_full()).ok_or(tile);
    assert_eq!(partial.read(full_ones).ok(), tree.tile(partial));
    let absent = Tile {
        index: 1,
        ..partial
    };
    assert_eq!(
        (absent.read(full_ones), absent.full().fallback()),
        (Err(absent), None)
    );
}

#[test]
fn tile_paths_have_one_spelling() {
    let tile = Tile {
        level: 1,
        index: 1_234_067,
        width: 5,
    };
    assert_eq!(tile.path(), "tile/1/x001/x234/067.p/5");
    assert_eq!(Tile::from_path(&tile.path()), Some(tile));
    assert_eq!(tile.full().entries_path(), "tile/entries/x001/x234/067");
    for path in [
        "tile/0/1",
        "tile/0/x000/001",
        "tile/00/001",
        "tile/0/001.p/256",
        "tile/0/001.p/0",
        "tile/0/../001",
    ] {
        assert_eq!(Tile::from_path(path), None, "{path}");
    }
}
