//! What a log can do wrong, and showing it to the monitor for as long as its window lasts.

use std::fs;
use std::sync::Arc;

use anyhow::Result;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_evidence::tracekit::spell_hash;
use onlooker_monitor::inbox::Command;
use onlooker_tlog::Hash;
use serde_json::json;

use crate::life::Life;
use crate::network::Trouble;
use crate::operator::Setting;
use crate::signer::{TENANTS, TracekitSigner, the_witness, trees};
use crate::support::in_process::{DAY, HOUR, MINUTE};
use crate::support::monitor::{AVAILABILITY, CONSISTENCY, LEAVES, ORIGIN, damage_last_signature};

pub const SIGNATURES: &str = "record signatures";
pub const ANNOUNCEMENTS: &str = "key announcements";
pub const LOG_CHAIN: &str = "log chain";
pub const LEAF_WINDOW: u64 = HOUR;
pub const AVAILABILITY_WINDOW: u64 = DAY;
const REREAD_EVERY: u64 = 30 * DAY;
/// The monitor has this many polls after a window's end, a minute apart. It asks about registries in turn, and takes a
/// long pause between two polls for true only once a later poll bears it out.
const POLLS_OF_GRACE: usize = 4;
const TENANT: &str = TENANTS[0];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Misbehaviour {
    /// The log serves another history.
    Fork,
    /// The same, and the pinned witness's line on the note is bad.
    ForkWithSpoiledCosignature,
    OtherHistoryAtWitness,
    OtherRegistryAtWitness,
    OtherHistoryAtPeer,
    /// The operator submits a note of it.
    OtherHistoryInBundle,
    BrokenChain,
    RunRegisteredTwice,
    RetiredKeySigns,
    /// The issuer may be pinned only afterwards.
    RunOutsideCertificate,
    UnannouncedKey,
    WrongLeaf,
    MissingLeaf,
    WithheldEntries,
    RecordEditedAfterItWasRead,
}

use Misbehaviour::*;

const ALL: [Misbehaviour; 15] = [
    Fork,
    ForkWithSpoiledCosignature,
    OtherHistoryAtWitness,
    OtherRegistryAtWitness,
    OtherHistoryAtPeer,
    OtherHistoryInBundle,
    BrokenChain,
    RunRegisteredTwice,
    RetiredKeySigns,
    RunOutsideCertificate,
    UnannouncedKey,
    WrongLeaf,
    MissingLeaf,
    WithheldEntries,
    RecordEditedAfterItWasRead,
];

impl Misbehaviour {
    /// The rules that may report it.
    pub fn rules(self) -> &'static [&'static str] {
        match self {
            Fork
            | ForkWithSpoiledCosignature
            | OtherHistoryAtWitness
            | OtherRegistryAtWitness
            | OtherHistoryAtPeer
            | OtherHistoryInBundle => &[CONSISTENCY],
            BrokenChain => &[LOG_CHAIN],
            RunRegisteredTwice => &["one run.registered per run"],
            RetiredKeySigns | RunOutsideCertificate => &[SIGNATURES],
            UnannouncedKey => &[ANNOUNCEMENTS],
            WrongLeaf | MissingLeaf => &[LEAVES],
            WithheldEntries => &[AVAILABILITY],
            RecordEditedAfterItWasRead => &[SIGNATURES, LOG_CHAIN, AVAILABILITY],
        }
    }

    pub fn is_fork(self) -> bool {
        self.rules() == [CONSISTENCY]
    }

    /// The windows that have to pass, one after the other, before it must be a conflict.
    fn windows(self) -> &'static [u64] {
        match self {
            MissingLeaf => &[LEAF_WINDOW],
            WithheldEntries => &[AVAILABILITY_WINDOW],
            RecordEditedAfterItWasRead => &[REREAD_EVERY, AVAILABILITY_WINDOW],
            _ => &[],
        }
    }
}

impl Life {
    /// Commits one misbehaviour in the monitor's sight, and expects the conflict.
    pub fn misbehave(&mut self) -> Result<()> {
        let misbehaviour = self.pick(&ALL);
        // Leaves are missed only in a poll that reads every registry.
        self.write(|signer| signer.erased = None);
        self.calm_down()?;
        if self.signer.origin != ORIGIN {
            // A store from before the new origin may rightly refuse another history under it.
            let _ = fs::remove_dir_all(self.operator.path("backup"));
        }
        // The two histories of a fork part here.
        let common = self.signer.clone();
        self.write_audited_run(2);
        self.machine.wait(MINUTE);
        self.poll()?;

        self.tell(format!("MISBEHAVIOUR: {misbehaviour:?}"));
        self.known
            .begin(misbehaviour, &self.statement(), common.log.size());
        let honest = self.signer.clone();
        self.commit(misbehaviour, common)?;
        for &window in misbehaviour.windows() {
            self.keep_showing_for(window)?;
        }
        self.poll_until_caught()?;

        let is_served = matches!(misbehaviour, Fork | ForkWithSpoiledCosignature);
        if is_served && self.rng.bool() {
            self.tell("the log goes back to its first history");
            self.write(|signer| *signer = honest);
        }
        Ok(())
    }

    fn commit(&mut self, misbehaviour: Misbehaviour, common: TracekitSigner) -> Result<()> {
        match misbehaviour {
            Fork | ForkWithSpoiledCosignature => {
                let other = self.other_history(common, &[0, 2, 5]);
                self.write(|signer| *signer = other);
                if misbehaviour == ForkWithSpoiledCosignature {
                    self.set(Setting::PinnedWitness, true);
                    let mut spoiled = self.signer.published.clone();
                    spoiled.records.cosignatures = the_witness().cosign("another text\n", 1);
                    let mut network = self.network();
                    network.log = spoiled.into();
                    network.at_witness = None;
                    network.at_peer = None;
                }
            }
            OtherHistoryAtWitness | OtherRegistryAtWitness => {
                self.set(Setting::AskWitness, true);
                let mut other = self.other_history(common, &[0, 2]).published;
                if misbehaviour == OtherRegistryAtWitness {
                    other.records = self.signer.published.records.clone();
                }
                self.network().at_witness = Some(Arc::new(other));
            }
            OtherHistoryAtPeer => {
                self.set(Setting::AskPeer, true);
                let other = self.other_history(common, &[0, 2]).published;
                self.network().at_peer = Some(Arc::new(other));
            }
            OtherHistoryInBundle => {
                let other = self.other_history(common, &[0, 2]).published;
                let notes = trees(&other).take(2).map(|tree| tree.note()).collect();
                self.operator.give(&Command::Submit {
                    notes,
                    files: Vec::new(),
                });
            }
            BrokenChain => self.write_run_with(|log, run_id| {
                let mut event = log.event(TENANT, run_id, "tool.call", json!({}));
                event["prev_hash"] = spell_hash(&Hash::of("wrong")).into();
                log.append(&log.seal(&event));
            }),
            RunRegisteredTwice => self.write_run_with(|log, run_id| {
                log.register(TENANT, run_id);
            }),
            RetiredKeySigns => {
                let mut key = self.signer.log.record_key.clone();
                self.write(|signer| signer.rotate_key());
                self.update_flags();
                self.write_run_with(|log, run_id| {
                    std::mem::swap(&mut log.record_key, &mut key);
                    log.write(TENANT, run_id, "tool.call", json!({}));
                    std::mem::swap(&mut log.record_key, &mut key);
                });
            }
            RunOutsideCertificate => {
                self.write(|signer| signer.renew_key());
                self.poll()?;
                self.write(|signer| signer.run("a tenant that is not certified", 0));
                self.poll()?;
                self.set(Setting::PinnedWitness, true);
                self.set(Setting::PinnedIssuer, true);
            }
            UnannouncedKey => {
                self.update_flags();
                self.write(|signer| signer.rotate_key_unannounced());
            }
            WrongLeaf => self.write(|signer| signer.log.add_leaf(TENANT, b"no leaf")),
            MissingLeaf => self.write(|signer| {
                signer.run(TENANT, 0);
                signer.log.drop_leaf(TENANT);
            }),
            WithheldEntries => {
                self.write(|signer| signer.run(TENANT, 1));
                self.network().trouble = Some(Trouble::Missing("tile/entries"));
            }
            RecordEditedAfterItWasRead => {
                let seq = self.rng.usize(..self.signer.log.records.entries.len());
                let edits_signature = self.rng.bool();
                self.write(|signer| {
                    let line = &mut signer.log.records.entries[seq];
                    if edits_signature {
                        damage_last_signature(line);
                    } else {
                        let text = String::from_utf8_lossy(line);
                        *line = text.replace(r#""main""#, r#""MAIN""#).into();
                    }
                });
            }
        }
        Ok(())
    }

    /// The history that goes on from `common` with another run. Ours has a run of two calls there.
    fn other_history(&mut self, mut common: TracekitSigner, calls: &[u64]) -> TracekitSigner {
        let now = self.machine.now();
        common.history = "second";
        common.log.time = now;
        common.run(TENANT, self.pick(calls));
        common.publish(Some(now));
        common
    }

    fn write_run_with(&mut self, fault: impl FnOnce(&mut Log, &str)) {
        self.write(|signer| {
            signer.log.register(TENANT, "run-id-faulty");
            fault(&mut signer.log, "run-id-faulty");
            signer.log.finish(TENANT, "run-id-faulty");
        });
    }

    /// Polls at the start and the end of `window`, with one thing in between that must not stretch it.
    fn keep_showing_for(&mut self, window: u64) -> Result<()> {
        if self.chance(20) {
            self.tell("the monitor's clock is wrong as it first sees it");
            self.poll_with_wrong_clock()?;
        }
        self.poll()?;
        self.machine.wait(MINUTE);
        match self.rng.u8(..4) {
            0 => return self.answer_now_and_then_for(window),
            1 => {
                self.tell("the monitor's clock is wrong once");
                self.poll_with_wrong_clock()?;
                self.poll()?;
            }
            2 => {
                self.tell("the monitor is killed");
                self.kill_during_poll()?;
                self.poll()?;
            }
            _ => {}
        }
        self.machine.wait(window);
        Ok(())
    }

    /// The log is down most of the time. One outage is forgiven, so this lasts that much longer than `window`.
    fn answer_now_and_then_for(&mut self, window: u64) -> Result<()> {
        self.tell("the log answers only now and then");
        for _ in 0..3 {
            let trouble = self.network().trouble.replace(Trouble::Outage(503));
            self.poll()?;
            self.machine.wait(window / 2);
            self.network().trouble = trouble;
            self.poll()?;
            self.machine.wait(MINUTE);
        }
        Ok(())
    }

    fn poll_until_caught(&mut self) -> Result<()> {
        for _ in 0..POLLS_OF_GRACE {
            self.poll()?;
            if self.known.take_as_caught(&self.statement()) {
                return Ok(());
            }
            self.machine.wait(MINUTE);
        }
        let misbehaviour = self.known.misbehaviour.unwrap();
        anyhow::bail!("invariant 2: {misbehaviour:?} is no conflict after its window")
    }
}
