//! A node's folder, and a server of small logs for it to follow.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use onlooker_host::http::{self, Request};

use crate::log::Log;
use crate::support::{Process, Server, free_address, get, onlooker};

pub struct Site {
    pub dir: tempfile::TempDir,
    /// The node's own listener.
    pub address: SocketAddr,
    pub logs: Arc<Mutex<HashMap<String, Log>>>,
    pub server: Server,
}

impl Site {
    pub fn new() -> Self {
        let logs = Arc::<Mutex<HashMap<String, Log>>>::default();
        let served = logs.clone();
        let server = Server::start(move |request: Request| {
            let (name, path) = request.uri().path()[1..].split_once('/').unwrap();
            served
                .lock()
                .unwrap()
                .get(name)
                .map_or_else(http::not_found, |log| log.serve(path))
        });
        Self {
            dir: tempfile::tempdir().unwrap(),
            address: free_address(),
            logs,
            server,
        }
    }

    /// Starts a log of three entries, and gives the table that follows it.
    pub fn add_log(&self, name: &str) -> String {
        let log = Log::new(name, 3);
        let url = self.server.url();
        let table = format!(
            "[monitor.{name}]\nkind = 'tlog-tiles'\nlog = '{url}/{name}'\nlog-key = '{}'\n",
            log.vkey()
        );
        self.logs.lock().unwrap().insert(name.into(), log);
        table
    }

    pub fn grow(&self, name: &str) {
        self.logs.lock().unwrap().get_mut(name).unwrap().grow();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn configure(&self, tables: &str) {
        let text = format!("state = 'state'\nlisten = '{}'\n{tables}", self.address);
        std::fs::write(self.path("onlooker.toml"), text).unwrap();
    }

    /// Serves another history of the log, one entry longer than it started.
    pub fn fork(&self, name: &str) {
        self.logs
            .lock()
            .unwrap()
            .insert(name.into(), Log::forked(name, 4));
    }

    pub fn spawn(&self) -> Process {
        Process::listening(
            onlooker(["run", "--config"]).arg(self.path("onlooker.toml")),
            self.address,
        )
    }

    /// Waits until every role runs.
    pub fn start(&self) -> Process {
        let mut node = self.spawn();
        node.wait_until("readiness", || get(self.address, "/readyz").status == 200);
        node
    }

    /// The size in the log's report, if the node serves one.
    pub fn checked_size(&self, name: &str) -> Option<u64> {
        let reply = get(self.address, &format!("/logs/{name}/report.json"));
        (reply.status == 200).then(|| reply.json()["report"]["checked_size"].as_u64().unwrap())
    }

    pub fn metrics(&self) -> String {
        get(self.address, "/metrics").text().into()
    }
}
