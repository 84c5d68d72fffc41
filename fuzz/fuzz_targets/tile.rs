//! Tile paths and entry bundles.

#![no_main]

use onlooker_tlog::tile::{Tile, split_entry};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Some((entry, rest)) = split_entry(input) {
        assert_eq!(2 + entry.len() + rest.len(), input.len());
    }
    if let Some(tile) = Tile::from_path(&String::from_utf8_lossy(input)) {
        assert_eq!(tile.path().as_bytes(), input);
        assert!((1..=256).contains(&tile.width) && tile.span().start <= tile.span().end);
    }
});
