//! Replays, which anyone can send, must not keep a slow key from the logs that grow.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use onlooker_tlog::{Hash, Signer};
use parking_lot::FairMutex;

use crate::rig::{Log, NAME, Witness};
use crate::support::{Process, wait_until};

/// An ssh-agent in front of a device that signs one message at a time.
struct Agent {
    signer: Signer,
    device: FairMutex<Device>,
}

#[derive(Default)]
struct Device {
    is_slow: bool,
    signed: Vec<String>,
}

/// SSH's encoding of some strings.
fn strings(parts: &[&[u8]]) -> Vec<u8> {
    let encode = |part: &&[u8]| [&(part.len() as u32).to_be_bytes()[..], part].concat();
    parts.iter().flat_map(encode).collect()
}

impl Agent {
    fn key_blob(&self) -> Vec<u8> {
        strings(&[b"ssh-ed25519", self.signer.vkey().public()])
    }

    fn serve(&self, mut stream: UnixStream) -> io::Result<()> {
        loop {
            let mut length = [0; 4];
            stream.read_exact(&mut length)?;
            let mut request = vec![0; u32::from_be_bytes(length) as usize];
            stream.read_exact(&mut request)?;
            let answer = if request == [11] {
                [&[12, 0, 0, 0, 1][..], &strings(&[&self.key_blob(), b""])].concat()
            } else {
                let message = &request[9 + self.key_blob().len()..request.len() - 4];
                let signature = strings(&[b"ssh-ed25519", &self.sign(message)]);
                [&[14][..], &strings(&[&signature])].concat()
            };
            stream.write_all(&strings(&[&answer]))?;
        }
    }

    fn signed_count(&self) -> usize {
        self.device.lock().signed.len()
    }

    fn sign(&self, message: &[u8]) -> [u8; 64] {
        let mut device = self.device.lock();
        let text = String::from_utf8_lossy(message);
        device.is_slow &= !text.contains("growing.example");
        if device.is_slow {
            thread::sleep(Duration::from_millis(300));
        }
        device.signed.push(text.into());
        self.signer.sign(message)
    }
}

fn start(logs: &[&Log]) -> (Witness, Process, Arc<Agent>) {
    let agent = Arc::new(Agent {
        signer: Signer::new(NAME, &[5; 32]).unwrap(),
        device: FairMutex::default(),
    });
    let fingerprint = Hash::of(agent.key_blob()).to_string();
    let key = format!(
        "--key=ssh-agent:SHA256:{}",
        fingerprint.trim_end_matches('=')
    );
    let witness = Witness::of(logs).with_keys(&[&key, "--ssh-agent=agent", "--sign-timeout=60s"]);
    let socket = UnixListener::bind(witness.path("agent")).unwrap();
    let serving = agent.clone();
    thread::spawn(move || {
        for stream in socket.incoming().flatten() {
            let agent = serving.clone();
            thread::spawn(move || agent.serve(stream));
        }
    });
    witness.set_up(&["init"]).expect_code(0);
    let server = witness.start();
    (witness, server, agent)
}

#[test]
fn growth_is_signed_before_the_replays_that_wait() {
    let growing = Log::new("growing.example");
    let idle: Vec<_> = (0..100)
        .map(|number| Log::new(&format!("idle{number}.example")))
        .collect();
    let (witness, _server, agent) = start(&idle.iter().chain([&growing]).collect::<Vec<_>>());
    idle.iter().for_each(|log| witness.cosigns(log, 0, 1));
    // Within the same second, a replay would get the signature that was just made.
    let cosigned_at = onlooker_host::time::now();
    wait_until("the next second", || {
        onlooker_host::time::now() > cosigned_at
    });
    *agent.device.lock() = Device {
        is_slow: true,
        signed: Vec::new(),
    };
    thread::scope(|scope| {
        for log in &idle {
            scope.spawn(|| witness.cosigns(log, 1, 1));
        }
        wait_until("the replays to queue", || agent.signed_count() > 1);
        witness.cosigns(&growing, 0, 1);
    });
    let signed = &agent.device.lock().signed;
    let place = signed
        .iter()
        .position(|text| text.contains("growing"))
        .unwrap();
    assert!(place < idle.len() / 2, "{place}");
}

#[test]
fn one_logs_replays_share_a_signature_each_second() {
    let log = Log::new("idle.example");
    let (witness, _server, agent) = start(&[&log]);
    witness.cosigns(&log, 0, 1);
    let before = agent.signed_count();
    let started = onlooker_host::time::now();
    (0..50).for_each(|_| witness.cosigns(&log, 1, 1));
    let seconds = onlooker_host::time::now() - started + 1;
    // A request that straddles the turn of a second may sign the earlier one again.
    assert!((agent.signed_count() - before) as u64 <= 2 * seconds);
}
