//! A real Tracekit signer and issuer, with our witness and monitor, from the signer's first start to its log's close.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use onlooker_host::time::now;
use onlooker_monitor::status::{Action, Status, Verdict};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::in_process::DAY;
use crate::support::{Finished, Process, free_address, get, onlooker, run, wait_for, wait_until};

const WITNESS: &str = "witness.example/own";
/// Tracekit's command line. Its signer waits five minutes for a witness before it records a gap, so `gap_s` sets that.
const TRACEKIT: &str = "
import os, sys
from tracekit.cli import main
from tracekit.signer import service
service.WITNESS_GAP_S = float(os.environ['gap_s'])
service.BACKOFF_S = (0.2, 0.5)
sys.exit(main())
";
const AGENT: &str = "
from tracekit.sdk.client import Client
client = Client('signer.socket')
with client.run('agent') as run:
    run.decide('call', 'Bash', {'command': 'ls'})
    run.complete('call', result='ok')
client.close()
print(run.run_id)
";

/// One folder, in which every program runs.
struct Site {
    folder: TempDir,
    witness: SocketAddr,
    signer: SocketAddr,
}

impl Site {
    fn read(&self, name: &str) -> String {
        let text = fs::read_to_string(self.folder.path().join(name)).unwrap();
        text.trim().into()
    }

    fn write(&self, name: &str, content: impl ToString) {
        let path = self.folder.path().join(name);
        fs::write(&path, content.to_string()).unwrap();
        fs::set_permissions(path, fs::Permissions::from_mode(0o600)).unwrap();
    }

    fn python(&self, program: &str) -> Command {
        let mut command = Command::new("python3");
        command.args(["-c", program]).current_dir(&self.folder);
        command.env("HOME", self.folder.path());
        command.env("no_proxy", "127.0.0.1").env("gap_s", "300");
        command
    }

    /// `line` is split at spaces.
    fn tracekit(&self, line: &str) -> Command {
        let mut command = self.python(TRACEKIT);
        command.args(line.split(' '));
        command
    }

    fn onlooker(&self, line: &str) -> Command {
        let mut command = onlooker(line.split(' '));
        command.current_dir(&self.folder);
        command
    }

    fn start_witness(&self) -> Process {
        let line = format!(
            "witness --state witness --name {WITNESS} --listen {}",
            self.witness
        );
        Process::listening(&mut self.onlooker(&line), self.witness)
    }

    fn add_to_witness(&self, vkey: &str) {
        let line = format!("witness logs add --state witness {vkey}");
        run(&mut self.onlooker(&line)).expect_code(0);
    }

    fn witness_for_tracekit(&self) -> Value {
        json!({ "url": format!("http://{}", self.witness), "vkey": self.read("witness/witness.vkey") })
    }

    /// A first start makes the log's key, which the witness must know before the signer asks it anything.
    fn introduce_signer_to_witness(&self) {
        self.start_signer("300").terminate();
        self.add_to_witness(&self.read("signer/log.vkey"));
        let mut config: Value = serde_json::from_str(&self.read("signer.yaml")).unwrap();
        config["witnesses"] = json!([self.witness_for_tracekit()]);
        config["witnesses"][0]["class"] = "public".into();
        self.write("signer.yaml", config);
    }

    /// Configures an issuer and a signer, and gives the running issuer and its pin.
    fn start_issuer(&self) -> (Process, Value) {
        let address = free_address();
        let witness = self.witness_for_tracekit();
        self.write("token", "0123456789abcdef".repeat(4));
        let issuer = json!({
            "data_dir": "issuer", "name": "issuer.example", "origin": "issuer.example/log", "witnesses": [witness],
            "http": { "listen": address, "insecure_loopback": true, "authenticators": ["token"], "token_file": "token" },
            "identities": { "token:http": { "log_ids": ["*"], "tenants": ["default"], "max_ttl_s": DAY } },
        });
        self.write("issuer.yaml", issuer);
        let pin = run(&mut self.tracekit("issuer vkey --config issuer.yaml")).expect_code(0);
        let pin: Value = serde_json::from_str(&pin.stdout).unwrap();
        self.add_to_witness(pin["issuance_log_vkey"].as_str().unwrap());
        let signer = json!({
            "data_dir": "signer", "socket": "signer.socket", "origin": "tracekit.example/log", "grace_s": 0,
            "metrics": { "listen": self.signer, "serve_records": true },
            "record_key": { "issuer": {
                "url": format!("http://{address}"), "vkey": pin["vkey"], "issuance_log_vkey": pin["issuance_log_vkey"],
                "tenants": ["default"], "ttl_s": DAY, "token_file": self.folder.path().join("token"),
            } },
        });
        self.write("signer.yaml", signer);
        let mut serve = self.tracekit("issuer serve --config issuer.yaml");
        (Process::listening(&mut serve, address), pin)
    }

    /// At each start, the signer has the issuer certify a new record key.
    fn start_signer(&self, gap_s: &str) -> Process {
        let mut serve = self.tracekit("signer serve --config signer.yaml");
        let mut signer = Process::spawn(serve.env("gap_s", gap_s).env("PYTHONUNBUFFERED", "1"));
        wait_until("the signer", || {
            assert!(signer.is_running(), "{}", signer.stderr());
            (signer.stdout() + &signer.stderr()).contains(" serving")
        });
        signer
    }

    /// Gives the run's id.
    fn run_agent(&self) -> String {
        let agent = run(&mut self.python(AGENT)).expect_code(0);
        agent.stdout.trim().into()
    }

    /// Waits until the signer serves a cosigned note of all that it has written, the end of `run_id` included.
    fn wait_for_cosignature(&self, run_id: &str) {
        wait_until("a cosigned note", || {
            let note = get(self.signer, "/checkpoint");
            let note = note.text();
            let records = self.read("signer/store/records.jsonl");
            let is_the_end = |line: &str| line.contains(run_id) && line.contains("run.final");
            records.lines().any(is_the_end)
                && note.lines().nth(1) == Some(&records.lines().count().to_string())
                && note.contains(WITNESS)
        });
    }

    /// Runs an agent, and exports its run as `bundle`.
    fn run_and_export(&self, bundle: &str) {
        let run_id = self.run_agent();
        self.wait_for_cosignature(&run_id);
        self.export(&format!("--run {run_id} -o {bundle}"));
    }

    fn export(&self, flags: &str) {
        run(&mut self.tracekit(&format!("export --v2 --config signer.yaml {flags}")))
            .expect_code(0);
    }

    /// Polls once, which never finds a conflict.
    fn poll(&self) -> Status {
        let line = format!(
            "monitor --once --state monitor --trust trust.json --log http://{} --log-key {}",
            self.signer,
            self.read("signer/log.vkey")
        );
        let polled = run(&mut self.onlooker(&line));
        assert_ne!(polled.code, Some(1), "{}", polled.stderr);
        Status::read(&self.folder.path().join("monitor")).unwrap()
    }

    #[track_caller]
    fn poll_gives(&self, verdict: Verdict) {
        let status = self.poll();
        let findings = &status.statement.findings;
        assert_eq!(
            status.verdict(now()),
            verdict,
            "{findings:?} {:?}",
            status.polls
        );
    }

    /// Polls, and runs each command for `action` that `status` then prints.
    fn follow_status(&self, action: Action) {
        let status = self.poll();
        let mut steps = status.next_steps("monitor".as_ref(), now());
        steps.retain(|step| step.action == action);
        assert!(!steps.is_empty(), "no {action:?} in {status:#?}");
        let commands = steps
            .iter()
            .map(|step| Process::spawn(onlooker(&step.command[1..]).current_dir(&self.folder)));
        for command in commands.collect::<Vec<_>>() {
            command.wait().expect_code(0);
        }
    }

    fn verify(&self, bundle: &str, as_of: u64) -> Finished {
        let flags = format!("--strict --trust trust.json --monitors monitor --as-of {as_of}");
        run(&mut self.onlooker(&format!("verify {bundle} {flags}")))
    }

    #[track_caller]
    fn is_monitored(&self, bundle: &str, as_of: u64) {
        let verdict = self.verify(bundle, as_of).expect_code(0).stdout;
        assert!(verdict.contains("witnessed+monitored"), "{verdict}");
    }
}

#[test]
#[ignore = "needs tracekit"]
fn old_bundles_stay_monitored_through_a_key_renewal_a_witness_outage_and_the_close() {
    let site = Site {
        folder: TempDir::new().unwrap(),
        witness: free_address(),
        signer: free_address(),
    };
    let witness = site.start_witness();
    let (_issuer, issuer_pin) = site.start_issuer();
    site.introduce_signer_to_witness();
    let signer = site.start_signer("300");
    site.run_and_export("first.tkb");
    let mut trust = json!({
        "logs": [site.read("signer/log.vkey")], "algs": ["ed25519"], "issuers": [issuer_pin],
        "witnesses": [{ "vkey": site.read("witness/witness.vkey"), "class": "public" }], "witnesses_required": 1,
    });
    site.write("trust.json", &trust);
    site.poll_gives(Verdict::Clean);
    trust["monitors"] = json!([{ "vkey": site.read("monitor/monitor.vkey"), "class": "customer", "max_age_s": 3600 }]);
    site.write("trust.json", &trust);
    site.is_monitored("first.tkb", now());

    // A key renewal needs nothing of the monitor's operator.
    signer.terminate();
    let signer = site.start_signer("5");
    site.run_and_export("renewed.tkb");
    assert!(
        site.read("signer/store/records.jsonl")
            .contains("key.retire")
    );
    site.poll_gives(Verdict::Clean);
    site.is_monitored("renewed.tkb", now());

    // The signer records an outage of its witness. That is a warning until the operator acknowledges it.
    witness.terminate();
    let run_id = site.run_agent();
    let gap = wait_for("the signer's gap", || site.poll().statement.findings.pop());
    assert!(gap.detail.contains("witness_failed"), "{gap:?}");
    let _witness = site.start_witness();
    site.wait_for_cosignature(&run_id);
    site.run_and_export("after-outage.tkb");
    site.poll_gives(Verdict::Warning);
    site.verify("first.tkb", now()).expect_code(3);
    site.follow_status(Action::Acknowledge);
    site.poll_gives(Verdict::Clean);
    site.is_monitored("first.tkb", now());

    // The signer writes `log.closed` after its port has shut, so the monitor gets that from an export.
    signer.terminate();
    run(&mut site.tracekit("signer close-log --config signer.yaml")).expect_code(0);
    site.export("--run-set -o closed.tkb");
    run(&mut site.onlooker("monitor submit --state monitor closed.tkb")).expect_code(0);
    site.follow_status(Action::Retire);
    assert!(site.poll().statement.is_final());
    for bundle in ["first.tkb", "renewed.tkb", "after-outage.tkb"] {
        site.is_monitored(bundle, now() + 3650 * DAY);
    }
}
