//! A small honest log.

use onlooker_host::http::{self, Response, StatusCode};
use onlooker_tlog::Signer;
use onlooker_tlog::merkle::Tree;
use onlooker_tlog::tile::Tile;

pub struct Log {
    signer: Signer,
    tree: Tree,
    entries: Vec<u8>,
}

impl Log {
    /// It must stay below 256 entries, which is one tile.
    pub fn new(name: &str, size: u64) -> Self {
        let signer = Signer::new(&format!("example.com/{name}"), &[7; 32]).unwrap();
        let mut log = Self {
            signer,
            tree: Tree::default(),
            entries: Vec::new(),
        };
        (0..size).for_each(|_| log.grow());
        log
    }

    /// The same log with other entries.
    pub fn forked(name: &str, size: u64) -> Self {
        let mut log = Self::new(name, 0);
        (0..size).for_each(|index| log.push(!index));
        log
    }

    pub fn grow(&mut self) {
        self.push(self.tree.size());
    }

    fn push(&mut self, number: u64) {
        let entry = number.to_be_bytes();
        self.tree.push(&entry);
        self.entries.extend([0, 8].into_iter().chain(entry));
    }

    pub fn vkey(&self) -> String {
        self.signer.vkey().to_string()
    }

    pub fn note(&self) -> String {
        self.signer
            .sign_note(&self.tree.checkpoint(self.signer.vkey().name()).text())
    }

    /// The body of an `add-checkpoint` that needs no proof: `old` is 0 or the log's size.
    pub fn submission(&self, old: u64) -> String {
        format!("old {old}\n\n{}", self.note())
    }

    /// Answers a tlog-tiles path.
    pub fn serve(&self, path: &str) -> Response {
        let tile = Tile::from_path(&path.replace("tile/entries/", "tile/0/"));
        let body = match tile {
            Some(tile) if path == tile.entries_path() => self
                .entries
                .get(..tile.span().end as usize * 10)
                .map(Vec::from),
            Some(tile) => self.tree.tile(tile),
            None => (path == "checkpoint").then(|| self.note().into()),
        };
        body.map_or_else(http::not_found, |body| {
            http::reply(StatusCode::OK, "application/octet-stream", body)
        })
    }
}
