//! What happens to an honest log, to the network, and to the monitor. Troubles last, so they overlap with later events.

use std::fs;
use std::time::Duration;

use anyhow::Result;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_monitor::inbox::Command;
use onlooker_monitor::status::Action;
use onlooker_tlog::Signer;
use tokio_util::sync::CancellationToken;

use crate::life::Life;
use crate::misbehaviour::Misbehaviour;
use crate::network::Trouble;
use crate::operator::Setting;
use crate::signer::TENANTS;
use crate::support::copy_folder;
use crate::support::in_process::{DAY, HOUR, MINUTE};
use crate::support::monitor::{ORIGIN, visit};

pub const SETTINGS: [Setting; 7] = [
    Setting::PinnedWitness,
    Setting::PinnedIssuer,
    Setting::WitnessWindow,
    Setting::AskWitness,
    Setting::FeedWitness,
    Setting::AskPeer,
    Setting::WithoutRecords,
];
const YEAR: i64 = 365 * DAY as i64;

/// The log's side: what its signer, its witness and the network do.
#[derive(Debug, Clone, Copy)]
enum Outside {
    Run,
    /// It fills a tile.
    LongRun,
    RenewKey,
    RotateKey,
    ChangeOrigin,
    EraseTenant,
    WitnessFailsOrReturns,
    PeerFailsOrReturns,
    TroubleBeginsOrEnds,
}

const OUTSIDE: [(Outside, u32); 9] = [
    (Outside::Run, 80),
    (Outside::LongRun, 1),
    (Outside::RenewKey, 18),
    (Outside::RotateKey, 18),
    (Outside::ChangeOrigin, 4),
    (Outside::EraseTenant, 3),
    (Outside::WitnessFailsOrReturns, 16),
    (Outside::PeerFailsOrReturns, 4),
    (Outside::TroubleBeginsOrEnds, 60),
];

/// The monitor's side: what its operator and its machine do.
#[derive(Debug, Clone, Copy)]
enum Inside {
    Nothing,
    Restart,
    KillDuringPoll,
    WrongClockForOnePoll,
    ChangeSetting,
    UpdateFlags,
    StartWithStagingKey,
    FollowStatus,
    RetireByMistake,
    DamagePublicFolder,
    BackUp,
    RestoreStore,
    RestoreFolder,
    LoseDiskAndRecover,
    RotateMonitorKey,
}

const INSIDE: [(Inside, u32); 15] = [
    (Inside::Nothing, 20),
    (Inside::Restart, 4),
    (Inside::KillDuringPoll, 6),
    (Inside::WrongClockForOnePoll, 8),
    (Inside::ChangeSetting, 16),
    (Inside::UpdateFlags, 6),
    (Inside::StartWithStagingKey, 3),
    (Inside::FollowStatus, 8),
    (Inside::RetireByMistake, 3),
    (Inside::DamagePublicFolder, 4),
    (Inside::BackUp, 12),
    (Inside::RestoreStore, 14),
    (Inside::RestoreFolder, 14),
    (Inside::LoseDiskAndRecover, 10),
    (Inside::RotateMonitorKey, 3),
];

impl Life {
    /// A few events outside, one inside, and a poll.
    pub fn honest_step(&mut self) -> Result<()> {
        for _ in 0..self.rng.u8(..=3) {
            let event = self.draw(&OUTSIDE, Self::can_happen_outside);
            self.tell(format!("{event:?}"));
            self.happen_outside(event);
        }
        let event = self.draw(&INSIDE, Self::can_happen_inside);
        self.tell(format!("{event:?}"));
        self.happen_inside(event)?;
        self.poll()
    }

    fn draw<T: Copy>(&mut self, weighted: &[(T, u32)], can_happen: fn(&Self, T) -> bool) -> T {
        let possible = weighted
            .iter()
            .filter(|&&(event, _)| can_happen(self, event));
        let lots = possible.flat_map(|&(event, weight)| (0..weight).map(move |_| event));
        let lots: Vec<_> = lots.collect();
        self.pick(&lots)
    }

    fn can_happen_outside(&self, event: Outside) -> bool {
        let is_honest = self.known.misbehaviour.is_none();
        match event {
            Outside::RenewKey => self.signer.has_issuer,
            // These could announce a rogue key after all, or take the misbehaviour out of sight.
            Outside::RotateKey => is_honest && !self.signer.has_issuer,
            Outside::EraseTenant => is_honest,
            // A retired watch takes no new origin.
            Outside::ChangeOrigin => is_honest && !self.known.was_retired,
            _ => true,
        }
    }

    fn happen_outside(&mut self, event: Outside) {
        match event {
            Outside::Run => self.write_some_run(),
            Outside::LongRun => self.write_audited_run(250),
            Outside::RenewKey => self.write(|signer| signer.renew_key()),
            Outside::RotateKey => self.write(|signer| signer.rotate_key()),
            Outside::ChangeOrigin => {
                // The new note is cosigned only now, and the monitor has not been looking at the earlier cosignatures.
                self.known.was_cosigned_late |= !self.operator.has(Setting::PinnedWitness);
                self.write(|signer| signer.origin += "-renamed");
                if self.chance(70) {
                    self.update_flags();
                }
            }
            Outside::EraseTenant => self.write(|signer| signer.erased = Some(TENANTS[1])),
            Outside::WitnessFailsOrReturns => {
                if self.network().at_witness.is_some() {
                    self.network().at_witness = None;
                    self.known.was_cosigned_late = true;
                } else {
                    self.bring_witness_back();
                }
            }
            Outside::PeerFailsOrReturns => {
                let mut network = self.network();
                network.at_peer = network.at_peer.is_none().then(|| network.log.clone());
            }
            Outside::TroubleBeginsOrEnds => {
                let has_trouble = self.network().trouble.is_some();
                let trouble = (!has_trouble).then(|| self.some_trouble());
                self.tell(format!("  now {trouble:?}"));
                let mut network = self.network();
                network.trouble = trouble;
                network.cached = network.log.clone();
            }
        }
    }

    fn write_some_run(&mut self) {
        let calls = self.rng.u64(..3);
        let tenant = self.pick(&TENANTS);
        if tenant == TENANTS[0] || Some(tenant) == self.signer.erased {
            self.write_audited_run(calls);
        } else {
            self.write(|signer| signer.run(tenant, calls));
        }
    }

    fn some_trouble(&mut self) -> Trouble {
        let prefix = self.pick(&["tile/0", "tile/entries", "registry/", "logs/v0"]);
        match self.rng.u8(..6) {
            0 => Trouble::Outage(self.pick(&[403, 404, 500, 503])),
            1 => Trouble::Missing(prefix),
            2 => Trouble::Stale(self.pick(&["", "checkpoint", "registry/", "logs/v0"])),
            3 => Trouble::Damaged(self.pick(&[prefix, prefix, "checkpoint"])),
            4 => Trouble::DamagedSignature,
            _ => Trouble::RateLimit {
                requests: self.rng.u32(1..=4),
                says_retry_after: self.rng.bool(),
            },
        }
    }

    fn can_happen_inside(&self, event: Inside) -> bool {
        let is_honest = self.known.misbehaviour.is_none();
        let has_backup = self.operator.path("backup").exists();
        match event {
            Inside::FollowStatus => is_honest,
            Inside::RetireByMistake => self.signer.origin == ORIGIN,
            Inside::RestoreStore => has_backup,
            // With no copy elsewhere, nothing could tell the monitor what it had found.
            Inside::RestoreFolder => has_backup && (is_honest || self.operator.publishes),
            Inside::LoseDiskAndRecover => self.operator.publishes && self.monitor.is_some(),
            _ => true,
        }
    }

    fn happen_inside(&mut self, event: Inside) -> Result<()> {
        let state = self.operator.state();
        let backup = self.operator.path("backup");
        match event {
            Inside::Nothing => {}
            Inside::Restart => self.stop(),
            Inside::KillDuringPoll => self.kill_during_poll()?,
            Inside::WrongClockForOnePoll => self.poll_with_wrong_clock()?,
            Inside::ChangeSetting => self.change_setting(),
            Inside::UpdateFlags => self.update_flags(),
            Inside::StartWithStagingKey => self.start_with_staging_key(),
            Inside::FollowStatus => {
                if self.start()? {
                    self.follow_status(&[Action::Acknowledge, Action::Resume]);
                }
            }
            Inside::RetireByMistake => {
                self.known.was_retired = true;
                let reason = "The wrong folder.".into();
                self.operator.give(&Command::Retire { reason });
            }
            Inside::DamagePublicFolder => self.damage_public_folder(),
            Inside::BackUp => {
                self.stop();
                copy_folder(&state, &backup);
                self.known.back_up();
            }
            Inside::RestoreStore => {
                self.stop();
                for name in ["monitor.db", "monitor.db.mark"] {
                    fs::copy(backup.join(name), state.join(name))?;
                }
                self.known.restore();
            }
            Inside::RestoreFolder => {
                self.stop();
                copy_folder(&backup, &state);
                self.known.restore();
            }
            Inside::LoseDiskAndRecover => {
                self.stop();
                fs::remove_dir_all(&state)?;
                self.operator.recover(&self.machine)?;
            }
            Inside::RotateMonitorKey => {
                self.stop();
                self.operator.rotate_key()?;
            }
        }
        Ok(())
    }

    /// The monitor dies while it waits for an answer.
    pub fn kill_during_poll(&mut self) -> Result<()> {
        if !self.start()? {
            return Ok(());
        }
        self.network().hangs_after = Some(self.rng.u32(..8));
        self.note_trouble();
        let never = CancellationToken::new();
        let poll = self.running().once(&never);
        self.machine.block_on(async {
            let _killed = tokio::time::timeout(Duration::from_millis(1500), poll).await;
        });
        self.stop();
        self.network().hangs_after = None;
        Ok(())
    }

    pub fn poll_with_wrong_clock(&mut self) -> Result<()> {
        let hours = 3 * HOUR as i64;
        let error = self.pick(&[-60 * YEAR, -YEAR, -hours, hours, YEAR]);
        self.tell(format!("  by {error} s"));
        if self.rng.bool() {
            self.stop();
        }
        // A new process cannot tell a clock that is ahead from time that has passed.
        if self.monitor.is_none() && error > 0 {
            self.known.add_to_trouble(error.unsigned_abs());
        }
        self.machine.set_clock_error(error);
        self.poll()?;
        self.machine.set_clock_error(0);
        self.machine.wait(MINUTE);
        Ok(())
    }

    fn change_setting(&mut self) {
        let setting = self.pick(&SETTINGS);
        // A certificate binds a key only under these pins.
        let is_needed = self.known.misbehaviour == Some(Misbehaviour::RunOutsideCertificate)
            && matches!(setting, Setting::PinnedIssuer | Setting::PinnedWitness);
        if !is_needed {
            self.set(setting, !self.operator.has(setting));
        }
    }

    /// One start with the address and key of another log, which has the same origin. It may be refused.
    fn start_with_staging_key(&mut self) {
        let mut staging = Log::new(&self.signer.origin, self.machine.now()).unwrap();
        staging.records.signer = Signer::new(&self.signer.origin, &[9; 32]).unwrap();
        for _ in 0..self.pick(&[0, self.signer.log.size().min(40)]) {
            staging.write_own("error", serde_json::json!({}));
        }
        self.stop();
        let right_key = std::mem::replace(&mut self.operator.log_key, staging.vkey().clone());
        let right_log = std::mem::replace(&mut self.network().log, staging.into());
        if let Ok(monitor) = self.machine.open(self.operator.flags()) {
            let _ = self
                .machine
                .block_on(monitor.once(&CancellationToken::new()));
        }
        self.operator.log_key = right_key;
        self.network().log = right_log;
    }

    /// Some tiles are lost or cut short, as after a copy that was taken while the monitor ran.
    fn damage_public_folder(&mut self) {
        self.stop();
        let mut tiles = Vec::new();
        visit(&self.operator.public(), &mut |path| {
            tiles.push(path.to_owned())
        });
        tiles.retain(|path| path.components().any(|part| part.as_os_str() == "tile"));
        tiles.sort();
        for tile in tiles {
            match self.rng.u8(..3) {
                0 => fs::remove_file(tile).unwrap(),
                1 => fs::write(tile, [0; 32]).unwrap(),
                _ => {}
            }
        }
    }
}
