//! The real logs, on loopback. `.ci/install-logs` installs them. Two of a kind share their key, so
//! a second one with other entries is a fork of the first.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::{Command, Stdio};

use onlooker_host::http::{self, Request, StatusCode};
use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Checkpoint, Hash, Signer};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, CustomExtension, IsCa, KeyPair};
use serde_json::json;
use tempfile::TempDir;

use crate::support::anchors::p256;
use crate::support::{Process, Server, free_address, get, post, run, wait_until};

const SEED: [u8; 32] = [7; 32];

/// Debian's builds default to an older Go router, under which the servers' routes never match.
fn go_program(name: &str, dir: &Path) -> Command {
    let mut command = Command::new(name);
    command.env("GODEBUG", "httpmuxgo121=0").current_dir(dir);
    command
}

/// A log's signer, and its private key as Go's `note` package reads it.
fn note_key(name: &str) -> (Signer, String) {
    let signer = Signer::new(name, &SEED).unwrap();
    let id = hex::encode(signer.vkey().id());
    let secret = to_base64([&[1][..], &SEED].concat());
    (signer, format!("PRIVATE+KEY+{name}+{id}+{secret}"))
}

/// The checksum database server of golang.org/x/mod.
pub struct Sumdb {
    pub url: String,
    pub vkey: String,
    address: SocketAddr,
    _process: Process,
}

impl Sumdb {
    pub fn start() -> Self {
        let address = free_address();
        let (signer, secret) = note_key("sum.example");
        let mut command = go_program("sumdb-server", Path::new("/"));
        Self {
            url: format!("http://{address}"),
            vkey: signer.vkey().to_string(),
            address,
            _process: Process::listening(command.args([address.to_string(), secret]), address),
        }
    }

    pub fn add(&self, module: &str) {
        assert_eq!(
            get(self.address, &format!("/lookup/{module}@v1.0.0")).status,
            200
        );
    }
}

/// Sigsum's log server, with its tree in memory.
pub struct Sigsum {
    pub url: String,
    /// It holds `log.pub`.
    pub dir: TempDir,
    address: SocketAddr,
    _process: Process,
}

impl Sigsum {
    /// `twin` is a log whose key it shares.
    pub fn start(twin: Option<&Self>) -> Self {
        let dir = TempDir::new().unwrap();
        let tool = |name, arguments: &str| {
            run(go_program(name, dir.path()).args(arguments.split(' '))).expect_code(0)
        };
        match twin {
            Some(twin) => {
                _ = fs::copy(twin.dir.path().join("log"), dir.path().join("log")).unwrap()
            }
            None => _ = tool("sigsum-key", "generate -o log"),
        }
        tool("sigsum-mktree", "--sth-file sth --mode empty");
        let address = free_address();
        let arguments = format!(
            "--backend ephemeral --external-endpoint {address} --internal-endpoint {} \
             --interval 200ms --key-file log --sth-file sth --max-range 100",
            free_address()
        );
        let process = Process::listening(
            go_program("sigsum-log-primary", dir.path()).args(arguments.split(' ')),
            address,
        );
        Self {
            url: format!("http://{address}"),
            dir,
            address,
            _process: process,
        }
    }

    /// Logs the file `content`.
    pub fn add(&self, submitter: &Signer, content: &str) {
        let message = Hash::of(content);
        let signature =
            submitter.sign(&[b"sigsum.org/v1/tree-leaf\0", &Hash::of(message).0[..]].concat());
        let body = format!(
            "message={}\nsignature={}\npublic_key={}\n",
            message.to_hex(),
            hex::encode(signature),
            hex::encode(submitter.vkey().public())
        );
        assert!(matches!(
            post(self.address, "/add-leaf", body).status,
            200 | 202
        ));
    }

    pub fn wait_for_size(&self, size: usize) {
        wait_until("the tree head", || {
            get(self.address, "/get-tree-head")
                .text()
                .starts_with(&format!("size={size}\n"))
        });
    }

    /// Runs one of Sigsum's tools in the log's folder, and gives its output.
    pub fn tool(&self, command: &str) -> String {
        let (name, arguments) = command.split_once(' ').unwrap();
        run(go_program(name, self.dir.path()).args(arguments.split(' ')))
            .expect_code(0)
            .stdout
    }
}

/// A Sunlight CT log, served by Skylight.
pub struct Sunlight {
    pub url: String,
    /// As a CT log list has it.
    pub key: String,
    address: SocketAddr,
    authority: CertifiedIssuer<'static, KeyPair>,
    processes: Vec<Process>,
    dir: TempDir,
}

impl Sunlight {
    pub const ORIGIN: &str = "127.0.0.1/ct";

    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(root, p256()).unwrap();
        let write = |name: &str, content: &[u8]| fs::write(dir.path().join(name), content).unwrap();
        write("roots.pem", authority.pem().as_bytes());
        write("seed", &SEED);
        let checkpoints = rusqlite::Connection::open(dir.path().join("checkpoints.db")).unwrap();
        let table = "CREATE TABLE checkpoints (logID BLOB PRIMARY KEY, body BLOB NOT NULL) STRICT";
        checkpoints.execute_batch(table).unwrap();
        fs::create_dir(dir.path().join("data")).unwrap();

        let prefix = format!("https://{}", Self::ORIGIN);
        let served =
            json!({ "shortname": "ct", "monitoringprefix": prefix, "localdirectory": "data" });
        let log = json!({
            "shortname": "ct", "monitoringprefix": prefix, "localdirectory": "data", "submissionprefix": prefix,
            "inception": jiff::Timestamp::now().strftime("%F").to_string(), "period": 50, "poolsize": 1000,
            "roots": "roots.pem", "secret": "seed", "cache": "cache.db",
            "notafterstart": "4000-01-01T00:00:00Z", "notafterlimit": "5000-01-01T00:00:00Z",
        });
        let start = |name: &str, address: SocketAddr, log| {
            let config =
                json!({ "listen": [address], "checkpoints": "checkpoints.db", "logs": [log] });
            write(&format!("{name}.yaml"), config.to_string().as_bytes());
            Process::listening(go_program(name, dir.path()).env("TZ", "UTC"), address)
        };
        let address = free_address();
        let reading = free_address();
        let processes = vec![
            start("sunlight", address, log),
            start("skylight", reading, served),
        ];
        Self {
            url: format!("http://{reading}/ct"),
            key: get(address, "/ct/log.v3.json").json()["key"]
                .as_str()
                .unwrap()
                .into(),
            address,
            authority,
            processes,
            dir,
        }
    }

    /// Logs a certificate or a precertificate for `name`, and gives it in PEM.
    pub fn add(&self, name: &str, is_precertificate: bool) -> String {
        let mut certificate = CertificateParams::new([name.into()]).unwrap();
        certificate.extended_key_usages = vec![rcgen::ExtendedKeyUsagePurpose::ServerAuth];
        certificate.distinguished_name = rcgen::DistinguishedName::new();
        if is_precertificate {
            let mut poison =
                CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 11129, 2, 4, 3], vec![5, 0]);
            poison.set_criticality(true);
            certificate.custom_extensions.push(poison);
        }
        let certificate = certificate.signed_by(&p256(), &self.authority).unwrap();
        let chain =
            json!({ "chain": [to_base64(certificate.der()), to_base64(self.authority.der())] });
        let path = if is_precertificate {
            "/ct/ct/v1/add-pre-chain"
        } else {
            "/ct/ct/v1/add-chain"
        };
        let reply = post(self.address, path, chain.to_string());
        assert_eq!(reply.status, 200, "{}", reply.text());
        certificate.pem()
    }

    /// Each submission waits for its checkpoint, so many are sent at once.
    pub fn add_others(&self, count: usize) {
        std::thread::scope(|scope| {
            for first in 0..50 {
                scope.spawn(move || {
                    for number in (first..count).step_by(50) {
                        self.add(&format!("host{number}.other.test"), number % 2 == 0);
                    }
                });
            }
        });
    }
}

impl Drop for Sunlight {
    fn drop(&mut self) {
        self.processes.clear();
        // Sunlight makes its files immutable where it can.
        let _ = Command::new("chattr")
            .args(["-R", "-f", "-i"])
            .arg(self.dir.path())
            .status();
    }
}

/// A Tessera log in a folder, served where Rekor v2 serves its own.
pub struct Tessera {
    pub url: String,
    pub signer: Signer,
    secret: String,
    dir: TempDir,
    _server: Server,
}

impl Tessera {
    pub const ORIGIN: &str = "rekor.example";

    pub fn start() -> Self {
        let dir = TempDir::new().unwrap();
        let folder = dir.path().join("log");
        let server = Server::start(move |request: Request| {
            let path = request.uri().path().strip_prefix("/api/v2/");
            match path.and_then(|path| fs::read(folder.join(path)).ok()) {
                Some(content) => http::text(StatusCode::OK, content),
                None => http::not_found(),
            }
        });
        let (signer, secret) = note_key(Self::ORIGIN);
        Self {
            url: server.url(),
            signer,
            secret,
            dir,
            _server: server,
        }
    }

    /// Appends `entries`, and gives the log's new size.
    pub fn add(&self, entries: &[String]) -> u64 {
        let input = self.dir.path().join("entries");
        fs::write(&input, entries.join("\n")).unwrap();
        let mut command = go_program("tessera-append", self.dir.path());
        command
            .args(["log", &self.secret])
            .stdin(Stdio::from(fs::File::open(input).unwrap()));
        assert!(command.status().unwrap().success());
        Checkpoint::unverified(&fs::read(self.dir.path().join("log/checkpoint")).unwrap())
            .unwrap()
            .size
    }
}
