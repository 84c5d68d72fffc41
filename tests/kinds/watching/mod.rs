//! Go's checksum database, Sigsum, static CT and Rekor: following them, and finding watched entries.

mod guide;
mod mock;
mod real;
mod servers;
mod watches;

use std::fs;

use onlooker_evidence::documents::statement::Statement;
use serde_json::Value;

use crate::support::{onlooker, run};
use crate::watch::Watch;

impl Watch {
    /// Polls, expects `code`, and gives every match so far.
    #[track_caller]
    fn matches(&self, code: i32) -> Vec<Value> {
        self.poll().expect_code(code);
        let listed = run(onlooker(["monitor", "matches", "--json", "--state"]).arg(self.state()))
            .expect_code(0);
        listed
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Polls a clean log, and gives the index of every match so far.
    #[track_caller]
    fn matched(&self) -> Vec<u64> {
        self.matches(0)
            .iter()
            .map(|found| found["index"].as_u64().unwrap())
            .collect()
    }

    fn statement(&self) -> Statement {
        let text = fs::read(self.state().join("public/statement.json")).unwrap();
        Statement::open(&text, &self.vkey()).unwrap()
    }

    /// Expects a poll to find a fork that `check-fork` confirms under `log_key`.
    #[track_caller]
    fn expect_fork(&self, log_key: &str) {
        self.poll().expect_code(1);
        let statement = self.state().join("public/statement.json");
        let confirmed = run(onlooker(["check-fork", "--log-key", log_key]).arg(statement));
        assert!(confirmed.expect_code(0).stdout.contains("FORK PROVED"));
    }
}
