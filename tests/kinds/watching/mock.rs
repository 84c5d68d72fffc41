//! A log of any of the four kinds, served from memory.

use std::sync::{Arc, Mutex, MutexGuard};

use onlooker_host::http::{self, Request, StatusCode};
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::merkle::{Path, Tree};
use onlooker_tlog::tile::Tile;
use onlooker_tlog::{Hash, Signer, cosignature};
use rcgen::{CertificateParams, SanType};
use serde_json::json;

use crate::support::Server;
use crate::support::anchors::p256;
use crate::watch::Watch;

pub const KINDS: [&str; 4] = ["sumdb", "sigsum", "static-ct", "rekor"];

pub struct Log {
    pub server: Server,
    state: Arc<Mutex<State>>,
}

pub struct State {
    kind: &'static str,
    pub origin: String,
    pub signer: Signer,
    tree: Tree,
    /// As a bundle holds them.
    pub entries: Vec<Vec<u8>>,
    pub requests: Vec<String>,
}

/// The one witness that cosigns a Sigsum log's tree heads.
pub fn sigsum_witness() -> Signer {
    Signer::new("witness.example/w", &[9; 32]).unwrap()
}

fn submitter(owner: &str) -> Signer {
    Signer::new("submitter", &Hash::of(owner).0).unwrap()
}

fn certificate(name: SanType) -> Vec<u8> {
    let mut certificate = CertificateParams::default();
    certificate.subject_alt_names = vec![name];
    certificate.self_signed(&p256()).unwrap().der().to_vec()
}

impl Log {
    pub fn start(kind: &'static str) -> Self {
        let signer = Signer::new("log.example", &[1; 32]).unwrap();
        let state = State {
            kind,
            origin: String::new(),
            signer,
            tree: Tree::default(),
            entries: Vec::new(),
            requests: Vec::new(),
        };
        let state = Arc::new(Mutex::new(state));
        let shared = state.clone();
        let server = Server::start(move |request: Request| {
            let mut state = shared.lock().unwrap();
            let path = &request.uri().path()[1..];
            state.requests.push(path.into());
            state
                .get(path)
                .map_or_else(http::not_found, |body| http::text(StatusCode::OK, body))
        });
        let log = Self { server, state };
        let address = log.server.address.to_string();
        let mut state = log.state();
        state.origin = match kind {
            "sumdb" => "go.sum database tree".into(),
            "sigsum" => format!(
                "sigsum.org/v1/tree/{}",
                Hash::of(state.signer.vkey().public()).to_hex()
            ),
            _ => address.clone(),
        };
        state.signer = Signer::new(
            if kind == "sigsum" {
                &state.origin
            } else {
                &address
            },
            &[1; 32],
        )
        .unwrap();
        drop(state);
        log
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// With no name, so that the monitor has to work out the name and the origin.
    pub fn key(&self) -> String {
        to_base64(self.state().signer.vkey().public())
    }

    pub fn monitor(&self) -> Watch {
        let kind = self.state().kind;
        Watch::new(kind, &self.server.url()).with("--log-key", self.key())
    }

    /// The watch that finds the entries of `owner`.
    pub fn watch_of(&self, owner: &str) -> String {
        match self.state().kind {
            "sumdb" | "static-ct" => format!("{owner}.example"),
            "sigsum" => hex::encode(submitter(owner).vkey().public()),
            _ => format!("{owner}@example.com"),
        }
    }

    /// Appends `count` entries of `owner`. Gives what `--known` would name them by.
    pub fn add(&self, owner: &str, count: usize) -> String {
        let watch = self.watch_of(owner);
        let mut state = self.state();
        let digest = Hash::of(state.entries.len().to_string());
        let (entry, known) = match state.kind {
            "sumdb" => {
                let line = format!("{watch}/app v1.0.0 h1:{digest}\n");
                (line.clone().into_bytes(), line)
            }
            "sigsum" => {
                let signer = submitter(owner);
                let signature =
                    signer.sign(&[b"sigsum.org/v1/tree-leaf\0", &digest.0[..]].concat());
                (
                    [
                        &digest.0[..],
                        &signature,
                        &Hash::of(signer.vkey().public()).0,
                    ]
                    .concat(),
                    digest.to_hex(),
                )
            }
            "static-ct" => {
                let der = certificate(SanType::DnsName(watch.try_into().unwrap()));
                (timestamped(&der), Hash::of(der).to_hex())
            }
            _ => {
                let der = to_base64(certificate(SanType::Rfc822Name(watch.try_into().unwrap())));
                let signature = json!({ "verifier": { "x509Certificate": { "rawBytes": der } } });
                let entry = json!({ "spec": { "hashedRekordV002": { "data": { "digest": digest }, "signature": signature } } });
                (entry.to_string().into_bytes(), digest.to_hex())
            }
        };
        (0..count).for_each(|_| state.push(&entry));
        known
    }
}

/// A CT log's `TimestampedEntry`.
pub fn timestamped(certificate: &[u8]) -> Vec<u8> {
    [
        &[0; 10][..],
        &(certificate.len() as u32).to_be_bytes()[1..],
        certificate,
        &[0, 0],
    ]
    .concat()
}

impl State {
    pub fn push(&mut self, entry: &[u8]) {
        let prefix: &[u8] = if self.kind == "static-ct" {
            &[0, 0]
        } else {
            &[]
        };
        self.tree.push(&[prefix, entry].concat());
        self.entries.push(match self.kind {
            "sumdb" => [entry, b"\n"].concat(),
            "static-ct" => [entry, &[0, 0]].concat(),
            "rekor" => [&(entry.len() as u16).to_be_bytes(), entry].concat(),
            _ => entry.into(),
        });
    }

    /// Starts the log's history over.
    pub fn clear(&mut self) {
        self.tree = Tree::default();
        self.entries.clear();
    }

    fn get(&self, path: &str) -> Option<Vec<u8>> {
        let (path, note, tiles, bundles) = match self.kind {
            "sumdb" => (path, "latest", "tile/8/", "data/"),
            "static-ct" => (path, "checkpoint", "tile/", "data/"),
            "rekor" => (
                path.strip_prefix("api/v2/")?,
                "checkpoint",
                "tile/",
                "entries/",
            ),
            _ => return self.get_from_sigsum(path).map(String::into_bytes),
        };
        if path == note {
            return Some(
                self.signer
                    .sign_note(&self.tree.checkpoint(&self.origin).text())
                    .into(),
            );
        }
        let rest = path.strip_prefix(tiles)?;
        let Some(rest) = rest.strip_prefix(bundles) else {
            return self.tree.tile(Tile::from_path(&format!("tile/{rest}"))?);
        };
        let span = Tile::from_path(&format!("tile/0/{rest}"))?.span();
        Some(
            self.entries
                .get(span.start as usize..span.end as usize)?
                .concat(),
        )
    }

    fn get_from_sigsum(&self, path: &str) -> Option<String> {
        let mut parts = path.split('/');
        let endpoint = parts.next()?;
        let numbers: Vec<u64> = parts.map(|part| part.parse().ok()).collect::<Option<_>>()?;
        match (endpoint, &numbers[..]) {
            ("get-tree-head", []) => {
                let head = self.tree.checkpoint(&self.origin);
                let witness = sigsum_witness();
                let time = jiff::Timestamp::now().as_second().cast_unsigned();
                Some(format!(
                    "size={}\nroot_hash={}\nsignature={}\ncosignature={} {time} {}\n",
                    head.size,
                    head.root.to_hex(),
                    hex::encode(self.signer.sign(head.text().as_bytes())),
                    Hash::of(witness.vkey().public()).to_hex(),
                    hex::encode(witness.sign(&cosignature::ed25519_message(time, &head.text())))
                ))
            }
            ("get-leaves", &[start, end]) => {
                let line = |leaf: &Vec<u8>| {
                    format!(
                        "leaf={}\n",
                        [&leaf[..32], &leaf[32..96], &leaf[96..]]
                            .map(hex::encode)
                            .join(" ")
                    )
                };
                Some(
                    self.entries
                        .get(start as usize..end as usize)?
                        .iter()
                        .take(100)
                        .map(line)
                        .collect(),
                )
            }
            ("get-consistency-proof", &[old, new]) if 0 < old && old < new => {
                let proof = self.tree.proof(&Path::consistency(old, new).ok()?)?;
                Some(
                    proof
                        .iter()
                        .map(|hash| format!("node_hash={}\n", hash.to_hex()))
                        .collect(),
                )
            }
            _ => None,
        }
    }
}
