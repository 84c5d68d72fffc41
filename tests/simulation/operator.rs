//! The monitor's operator: its flags, its folders, and the commands that it gives.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use onlooker_evidence::documents::report::utc;
use onlooker_monitor::inbox::Command;
use onlooker_monitor::{RecoverOptions, rotate_key};
use onlooker_tlog::{Hash, VerifierKey};
use serde_json::json;
use tempfile::TempDir;

use crate::network::{LOG, PEER, WITNESS, the_peer};
use crate::signer::the_witness;
use crate::support::in_process::Machine;
use crate::support::issuer;

/// A flag or a pin that is either on or off.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Setting {
    PinnedWitness,
    PinnedIssuer,
    WitnessWindow,
    AskWitness,
    FeedWitness,
    AskPeer,
    WithoutRecords,
}

#[derive(Parser)]
#[command(no_binary_name = true)]
struct Recover {
    #[command(flatten)]
    options: RecoverOptions,
}

pub struct Operator {
    pub log_key: VerifierKey,
    pub settings: BTreeSet<Setting>,
    /// For `--allow`.
    pub allowed: BTreeSet<String>,
    pub publishes: bool,
    scratch: TempDir,
    key_number: u8,
    commands_given: u32,
}

impl Operator {
    pub fn new(log_key: VerifierKey) -> Self {
        // On a disk, a run would spend most of its time in fsync.
        let scratch = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir());
        let operator = Self {
            log_key,
            settings: BTreeSet::new(),
            allowed: BTreeSet::new(),
            publishes: false,
            scratch: scratch.unwrap(),
            key_number: 1,
            commands_given: 0,
        };
        fs::write(operator.key_file(), [1; 32]).unwrap();
        operator
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn state(&self) -> PathBuf {
        self.path("state")
    }

    pub fn public(&self) -> PathBuf {
        self.state().join("public")
    }

    /// Where `--publish` points.
    pub fn site(&self) -> PathBuf {
        self.path("www")
    }

    /// It is not on the disk that can be lost.
    pub fn key_file(&self) -> PathBuf {
        self.path(&format!("monitor-{}.key", self.key_number))
    }

    pub fn has(&self, setting: Setting) -> bool {
        self.settings.contains(&setting)
    }

    /// The flags that say what is watched and how. It writes the trust config that they name.
    fn flags_for(&self, state: &Path) -> Vec<String> {
        let cosigning_key = the_witness().cosignature_vkey().clone();
        let mut trust = json!({ "logs": [self.log_key], "algs": ["ed25519"] });
        if self.has(Setting::PinnedWitness) {
            trust["witnesses"] = json!([{ "vkey": cosigning_key, "class": "public" }]);
        }
        if self.has(Setting::PinnedIssuer) {
            trust["issuers"] = json!([issuer::pin()]);
        }
        let trust_file = self.path("trust.json");
        fs::write(&trust_file, trust.to_string()).unwrap();

        let mut flags = vec![
            format!("--log=https://{LOG}"),
            format!("--log-key={}", self.log_key),
            format!("--state={}", state.display()),
            format!("--trust={}", trust_file.display()),
        ];
        flags.extend(self.allowed.iter().map(|kid| format!("--allow={kid}")));
        flags.extend(self.settings.iter().filter_map(|setting| {
            match setting {
                Setting::PinnedWitness | Setting::PinnedIssuer => None,
                Setting::WitnessWindow => self
                    .has(Setting::PinnedWitness)
                    .then(|| "--witness-window=1h".into()),
                Setting::AskWitness => Some(format!("--witness={cosigning_key}@https://{WITNESS}")),
                Setting::FeedWitness => Some(format!("--feed={cosigning_key}@https://{WITNESS}")),
                Setting::AskPeer => Some(format!("--peer={}@https://{PEER}", the_peer().vkey())),
                Setting::WithoutRecords => Some("--without-records".into()),
            }
        }));
        flags
    }

    pub fn flags(&self) -> Vec<String> {
        let mut flags = self.flags_for(&self.state());
        flags.push(format!("--key={}", self.key_file().display()));
        if self.publishes {
            flags.push(format!("--publish={}", self.site().display()));
        }
        flags
    }

    pub fn flags_for_first_start(&self, now: u64) -> Vec<String> {
        let mut flags = self.flags();
        flags.push(format!("--first-use={:.10}", utc(now)));
        flags
    }

    /// For a second monitor, with the same flags and a key of its own.
    pub fn flags_for_fresh_folder(&self) -> Vec<String> {
        self.flags_for(&self.path("fresh"))
    }

    /// `onlooker monitor keys rotate`. A backup belongs to the old key, so the operator throws it away.
    pub fn rotate_key(&mut self) -> Result<()> {
        self.key_number += 1;
        fs::write(self.key_file(), Hash::of([self.key_number]).0)?;
        let _ = fs::remove_dir_all(self.path("backup"));
        let rotated = rotate_key(&self.state(), None, Some(&self.key_file()), None);
        rotated.map(drop).context("keys rotate fails")
    }

    /// `onlooker monitor recover`, from the copy at `--publish`.
    pub fn recover(&self, machine: &Machine) -> Result<()> {
        let Recover { options } = Recover::try_parse_from([
            format!("--state={}", self.state().display()),
            format!("--from={}", self.site().display()),
            format!("--key={}", self.key_file().display()),
        ])?;
        machine
            .block_on(options.recover(machine.environment()))
            .map(drop)
    }

    /// Leaves `command` for the next poll.
    pub fn give(&mut self, command: &Command) {
        self.commands_given += 1;
        let name = format!("inbox/{:04}.json", self.commands_given);
        let command = serde_json::to_vec(command).unwrap();
        fs::write(self.state().join(name), command).unwrap();
    }
}
