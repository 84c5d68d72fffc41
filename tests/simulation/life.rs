//! One run: a signer, a monitor and its operator, from the first poll to the last check.

use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use fastrand::Rng;
use onlooker_evidence::documents::statement::Statement;
use onlooker_monitor::Monitor;
use onlooker_monitor::inbox::Command;
use onlooker_monitor::status::{Action, Status};

use crate::auditor::Bundle;
use crate::events::SETTINGS;
use crate::invariants::Knowledge;
use crate::network::Network;
use crate::operator::{Operator, Setting};
use crate::signer::{TENANTS, TracekitSigner};
use crate::support::in_process::{DAY, HOUR, MINUTE, Machine, take_journal};
use crate::support::monitor::ORIGIN;

/// 2040-01-01.
const START: u64 = 2_208_988_800;
/// The times between two polls. They lie on both sides of each default window.
const PAUSES: [u64; 8] = [
    MINUTE,
    MINUTE,
    20 * MINUTE,
    2 * HOUR,
    25 * HOUR,
    25 * HOUR,
    40 * DAY,
    700 * DAY,
];

/// What happened, each line with what the monitor had logged by then.
#[derive(Default)]
pub struct Story(Vec<(String, String)>);

impl Story {
    pub fn events(&self) -> Vec<String> {
        self.0.iter().map(|(_, event)| event.clone()).collect()
    }

    pub fn with_journal(&self) -> String {
        let indented = |journal: &str| {
            let lines = journal.lines().map(|line| format!("{:16}| {line}\n", ""));
            lines.collect::<String>()
        };
        let told = self.0.iter();
        let told = told.map(|(journal, event)| format!("{}{event}\n", indented(journal)));
        told.collect::<String>() + &indented(&take_journal())
    }
}

pub struct Life {
    pub rng: Rng,
    pub story: Story,
    pub signer: TracekitSigner,
    pub operator: Operator,
    /// What the monitor's verdicts are held against.
    pub known: Knowledge,
    /// Of the honest history, oldest first.
    pub bundles: Vec<Bundle>,
    audited_runs: Vec<String>,
    /// `None` while it is stopped.
    pub monitor: Option<Monitor>,
    pub machine: Machine,
    network: Arc<Mutex<Network>>,
}

impl Life {
    pub fn new(seed: u64) -> Self {
        let machine = Machine::at(START);
        let mut rng = Rng::with_seed(seed);
        let signer = TracekitSigner::new(START, rng.bool());
        let network = Arc::new(Mutex::new(Network::new(signer.published.clone().into())));
        let answering = network.clone();
        machine.answer(move |request| answering.lock().unwrap().answer(request));
        Self {
            rng,
            story: Story::default(),
            operator: Operator::new(signer.vkey()),
            signer,
            known: Knowledge::default(),
            bundles: Vec::new(),
            audited_runs: Vec::new(),
            monitor: None,
            machine,
            network,
        }
    }

    pub fn live(&mut self) -> Result<()> {
        self.begin()?;
        let steps = self.rng.usize(3..=9);
        let misbehaves_at = self.rng.bool().then(|| self.rng.usize(..steps));
        for step in 0..steps {
            if misbehaves_at == Some(step) {
                self.misbehave()?;
            }
            let pause = self.pick(&PAUSES);
            self.machine.wait(pause);
            self.honest_step()?;
        }
        if misbehaves_at.is_some() {
            self.check_end_of_misbehaving_log()
        } else {
            self.check_end_of_honest_log()
        }
    }

    fn begin(&mut self) -> Result<()> {
        for setting in SETTINGS {
            let percent = match setting {
                Setting::PinnedWitness | Setting::PinnedIssuer => 70,
                Setting::WithoutRecords => 10,
                _ => 25,
            };
            if self.chance(percent) {
                self.operator.settings.insert(setting);
            }
        }
        self.operator.publishes = self.chance(30);
        let Operator {
            settings,
            publishes,
            ..
        } = &self.operator;
        self.tell(format!("first start: {settings:?}, --publish: {publishes}"));
        self.signer.run(TENANTS[1], 0);
        self.write_audited_run(0);
        let flags = self.operator.flags_for_first_start(START);
        self.monitor = Some(self.machine.open(flags)?);
        self.poll()
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub fn tell(&mut self, event: impl std::fmt::Display) {
        let age = self.machine.now() - START;
        let hours = age % DAY / HOUR;
        let minutes = age % HOUR / MINUTE;
        let line = format!("day {:4} {hours:02}:{minutes:02}  {event}", age / DAY);
        self.story.0.push((take_journal(), line));
    }

    pub fn network(&self) -> MutexGuard<'_, Network> {
        self.network.lock().unwrap()
    }

    /// Has the signer do something at today's time, and publish the result to everyone who is listening.
    pub fn write<T>(&mut self, work: impl FnOnce(&mut TracekitSigner) -> T) -> T {
        let now = self.machine.now();
        self.signer.log.time = now;
        let outcome = work(&mut self.signer);
        let mut network = self.network.lock().unwrap();
        let Network {
            log,
            at_witness,
            at_peer,
            ..
        } = &mut *network;
        self.signer.publish(at_witness.is_some().then_some(now));
        *log = self.signer.published.clone().into();
        for shown in [at_witness, at_peer].into_iter().flatten() {
            *shown = log.clone();
        }
        outcome
    }

    /// Writes a run of the auditor's tenant, who exports it if its note is cosigned.
    pub fn write_audited_run(&mut self, calls: u64) {
        let run_id = self.write(|signer| signer.run(TENANTS[0], calls));
        self.audited_runs.push(run_id.clone());
        let is_run_set = self.rng.bool();
        if self.network().at_witness.is_some() && self.known.misbehaviour.is_none() {
            self.bundles.push(Bundle {
                published: self.signer.published.clone(),
                run_ids: if is_run_set {
                    self.audited_runs.clone()
                } else {
                    vec![run_id]
                },
                is_run_set,
                has_issuer: self.signer.has_issuer,
            });
        }
    }

    pub fn stop(&mut self) {
        self.monitor = None;
    }

    /// Starts the monitor if it is stopped, and says whether it runs.
    pub fn start(&mut self) -> Result<bool> {
        if self.monitor.is_some() {
            return Ok(true);
        }
        // A new origin is taken only with a note, which the monitor may be unable to get.
        let may_be_refused = self.signer.origin != ORIGIN
            && (self.network().trouble.is_some() || self.operator.log_key != self.signer.vkey());
        match self.machine.open(self.operator.flags()) {
            Ok(monitor) => self.monitor = Some(monitor),
            Err(_) if may_be_refused => self.tell("  the start is refused"),
            Err(error) => return Err(error).context("the monitor does not start"),
        }
        Ok(self.monitor.is_some())
    }

    /// Polls once, and holds the result to the invariants.
    pub fn poll(&mut self) -> Result<()> {
        if !self.start()? {
            return Ok(());
        }
        let outcome = self.machine.poll(self.running());
        let status = self.status();
        let findings = status.statement.findings.iter();
        let findings = findings.map(|finding| {
            let ended = if finding.ended_at.is_some() {
                ", over"
            } else {
                ""
            };
            format!(
                "{:.6} {} ({:?}{ended})",
                finding.id, finding.rule, finding.standing
            )
        });
        self.tell(format!(
            "  poll: {outcome:?}, read {} of {}, [{}]",
            status.read_size,
            status.log_size,
            findings.collect::<Vec<_>>().join("; ")
        ));
        self.check_poll(&status)
    }

    pub fn running(&self) -> &Monitor {
        self.monitor.as_ref().unwrap()
    }

    pub fn status(&self) -> Status {
        self.running().live().status()
    }

    pub fn statement(&self) -> Arc<Statement> {
        self.running().live().statement()
    }

    pub fn set(&mut self, setting: Setting, is_on: bool) {
        if self.operator.has(setting) == is_on {
            return;
        }
        self.tell(format!("{setting:?}: {is_on}"));
        self.stop();
        if is_on {
            self.operator.settings.insert(setting);
        } else {
            self.operator.settings.remove(&setting);
        }
    }

    /// Has the operator pass on all that the log's owner has told it.
    pub fn update_flags(&mut self) {
        let log_key = self.signer.vkey();
        if self.operator.log_key != log_key || self.operator.allowed != self.signer.announced {
            self.tell("the operator updates --log-key and --allow");
            self.stop();
            self.operator.log_key = log_key;
            self.operator.allowed = self.signer.announced.clone();
        }
    }

    /// Ends every trouble, and has the monitor read the records of the right log.
    pub fn calm_down(&mut self) -> Result<()> {
        self.tell("all troubles end");
        self.network().trouble = None;
        self.bring_witness_back();
        let log = self.network().log.clone();
        self.network().at_peer = Some(log);
        self.set(Setting::WithoutRecords, false);
        if self.operator.log_key != self.signer.vkey() {
            self.update_flags();
        }
        self.start()?;
        self.follow_status(&[Action::Resume]);
        Ok(())
    }

    /// A signer records an outage of its witness as a gap.
    pub fn bring_witness_back(&mut self) {
        let log = self.network().log.clone();
        if self.network().at_witness.replace(log).is_none() {
            self.write(|signer| signer.log.gap());
        }
    }

    /// Gives each command that `status` prints for one of these `actions`, and says whether there was any.
    pub fn follow_status(&mut self, actions: &[Action]) -> bool {
        let now = self.machine.now();
        let mut steps = self.status().next_steps(&self.operator.state(), now);
        steps.retain(|step| actions.contains(&step.action));
        for step in &steps {
            let reason = "As status says.".into();
            let command = match step.action {
                Action::Acknowledge => Command::Acknowledge {
                    id: step.finding.clone().unwrap(),
                    reason,
                },
                Action::Retire => Command::Retire { reason },
                Action::Resume => Command::Resume {},
                other => panic!("{other:?} has no command"),
            };
            self.tell(format!("{command:?}"));
            self.operator.give(&command);
        }
        !steps.is_empty()
    }
}
