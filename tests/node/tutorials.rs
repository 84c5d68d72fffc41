//! The tutorials for a customer and for a witness's operator work as they are written.

use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use onlooker_host::http::{self, StatusCode};
use tempfile::TempDir;

use crate::support::witness::{Log, list};
use crate::support::{self, Process, Server, expect_parts, free_address, guide};

/// A page's steps, on free ports and in a folder of their own.
struct Tutorial {
    /// Dropped first, so that nothing writes to the folder while it is removed.
    servers: Vec<Process>,
    steps: std::vec::IntoIter<String>,
    variables: Vec<(&'static str, String)>,
    folder: TempDir,
}

impl Tutorial {
    fn open(page: &str, ports: &[(u16, SocketAddr)]) -> Self {
        let mut text = guide::read(page);
        for (port, address) in ports {
            text = text.replace(&format!("127.0.0.1:{port}"), &address.to_string());
        }
        let steps: Vec<_> = guide::scripts(&text)
            .into_iter()
            .map(String::from)
            .collect();
        Self {
            servers: Vec::new(),
            steps: steps.into_iter(),
            variables: Vec::new(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    fn shell(&self, script: &str) -> Command {
        let script = format!("PATH=\"${{PATH%%:*}}:$OUTER_PATH\"\n{script}");
        let mut shell = guide::shell(&script, self.folder.path());
        shell.env("OUTER_PATH", std::env::var_os("PATH").unwrap());
        shell.env("HOME", self.folder.path());
        shell.envs(self.variables.iter().cloned());
        shell
    }

    /// Runs the next step, and gives its output.
    #[track_caller]
    fn run(&mut self) -> String {
        let step = self.steps.next().unwrap();
        support::run(&mut self.shell(&step)).expect_code(0).stdout
    }

    /// For a step at which the reader is told to wait, and to try again.
    #[track_caller]
    fn run_until(&mut self, text: &str) {
        let step = self.steps.next().unwrap();
        support::wait_until(text, || {
            let finished = support::run(&mut self.shell(&step));
            eprintln!("{}{}", finished.stdout, finished.stderr);
            finished.code == Some(0) && finished.stdout.contains(text)
        });
    }

    /// Starts the next step, a command that keeps running, and waits until it `is_ready`.
    #[track_caller]
    fn start(&mut self, is_ready: impl Fn(&Process) -> bool) {
        let step = self.steps.next().unwrap();
        let command = step.strip_suffix(" &\n").unwrap();
        let server = Process::spawn(&mut self.shell(&format!("exec {command}")));
        support::wait_until(command, || is_ready(&server));
        self.servers.push(server);
    }
}

#[test]
#[ignore = "needs tracekit"]
fn a_customer_gets_a_monitored_verdict_in_six_commands() {
    let page = "docs/tutorial-customer.md";
    let commands = guide::scripts(&guide::read(page)).concat();
    assert!(commands.matches("onlooker ").count() <= 6);

    let [witness, signer, monitor] = [(); 3].map(|()| free_address());
    let mut tutorial = Tutorial::open(page, &[(7380, witness), (9464, signer), (7381, monitor)]);
    tutorial.start(|_| TcpStream::connect(witness).is_ok());
    tutorial.run();
    tutorial.start(|signer| (signer.stdout() + &signer.stderr()).contains(" serving"));
    tutorial.run();
    tutorial.start(|_| TcpStream::connect(monitor).is_ok());
    tutorial.run();
    tutorial.run();
    tutorial.run_until("witnessed+monitored");
    tutorial.run_until("\nClean. ");
    assert_eq!(tutorial.steps.next(), None);

    // The manual's way to close that log leaves its run monitored.
    let step = |text| guide::script_with("docs/what-to-do.md", text);
    let steps = [
        step("close-log"),
        step("monitor submit"),
        "onlooker status monitor".into(),
        step("monitor retire"),
        "onlooker verify run.tkb --trust trust.json --monitors monitor/public --as-of 2100-01-01T00:00:00Z".into(),
    ];
    tutorial.steps = Vec::from(steps).into_iter();
    tutorial.servers.remove(1).terminate();
    tutorial.run();
    tutorial.run();
    tutorial.run_until("\nClosed ");
    tutorial.run();
    expect_parts(&tutorial.run(), &["witnessed+monitored"]);
}

#[test]
#[ignore = "needs curl"]
fn a_public_witness_cosigns_a_listed_log() {
    let log = Log::new("log.example.org/listed");
    let listing = list(&[&log]);
    let lists = Server::start(move |_| http::text(StatusCode::OK, listing.clone()));
    let [witness, node] = [(); 2].map(|()| free_address());
    let mut tutorial = Tutorial::open("docs/tutorial-witness.md", &[(7380, witness), (7382, node)]);
    tutorial.variables = vec![("LIST_URL", lists.url()), ("ORIGIN", log.origin.clone())];

    expect_parts(&tutorial.run(), &["The configuration is valid: a witness."]);
    expect_parts(&tutorial.run(), &["onlooker info: "]);
    tutorial.start(|node| node.stderr().contains("running a witness"));
    expect_parts(
        &tutorial.run(),
        &["The witness is cosigning.", "witness.example.org/w1+"],
    );
    tutorial.run();
    assert_eq!(
        support::post(witness, "/add-checkpoint", log.request(0, 7)).status,
        200
    );
    expect_parts(&tutorial.run(), &[&log.origin]);
    expect_parts(
        &tutorial.run(),
        &[&log.text(7), "\n— witness.example.org/w1 "],
    );
    assert_eq!(tutorial.steps.next(), None);
}
