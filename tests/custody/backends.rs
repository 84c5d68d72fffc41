//! Keys made and held by the real OpenSSH, OpenSSL and SoftHSM.

use std::fs;
use std::process::Command;

use onlooker_tlog::encoding::from_base64;
use rustix::process::Signal;

use crate::rig::{Log, NAME, Witness, vkeys_in};
use crate::support::{Process, run};

const SOFTHSM: &str = "/usr/lib/softhsm/libsofthsm2.so";

/// Makes the key `id`, and gives its fingerprint.
pub fn ssh_keygen(witness: &Witness, algorithm: &str, passphrase: &str) -> String {
    let _ = fs::remove_file(witness.path("id"));
    witness.tool(
        "ssh-keygen",
        &["-q", "-t", algorithm, "-N", passphrase, "-f", "id"],
    );
    witness
        .tool("ssh-keygen", &["-l", "-f", "id.pub"])
        .split(' ')
        .nth(1)
        .unwrap()
        .into()
}

/// An agent on the socket `agent` that holds the key `id`.
pub fn ssh_agent(witness: &Witness) -> Process {
    let socket = witness.path("agent");
    let _ = fs::remove_file(&socket);
    let mut agent = Process::spawn(Command::new("ssh-agent").arg("-D").arg("-a").arg(&socket));
    let add = || {
        run(Command::new("ssh-add")
            .arg(witness.path("id"))
            .env("SSH_AUTH_SOCK", &socket))
        .code
            == Some(0)
    };
    agent.wait_until("it takes the key", add);
    agent
}

#[test]
#[ignore = "needs ssh-keygen and openssl"]
fn key_files_of_openssh_and_openssl_sign() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]).with_keys(&["--key=id", "--key=key.pem", "--key=key.der"]);
    witness.tool(
        "openssl",
        &[
            "genpkey",
            "-algorithm",
            "ed25519",
            "-text",
            "-out",
            "key.pem",
        ],
    );
    witness.tool(
        "openssl",
        &[
            "genpkey",
            "-algorithm",
            "ed25519",
            "-outform",
            "DER",
            "-out",
            "key.der",
        ],
    );
    for (algorithm, passphrase, cause) in [
        ("ed25519", "secret", "passphrase"),
        ("ecdsa", "", "Ed25519"),
        ("rsa", "", "Ed25519"),
    ] {
        ssh_keygen(&witness, algorithm, passphrase);
        witness.set_up(&["init"]).expect_error(cause);
    }
    ssh_keygen(&witness, "ed25519", "");
    witness.set_up(&["init"]).expect_code(0);
    let _server = witness.start();
    witness.cosigns(&log, 0, 5);

    let spki = witness.tool("openssl", &["pkey", "-in", "key.pem", "-pubout"]);
    let ssh = fs::read_to_string(witness.path("id.pub")).unwrap();
    for (vkey, public) in witness
        .vkeys()
        .iter()
        .zip([ssh.split(' ').nth(1), spki.lines().nth(1)])
    {
        assert!(
            from_base64(public.unwrap())
                .unwrap()
                .ends_with(vkey.public())
        );
    }
}

#[test]
#[ignore = "needs ssh-agent"]
fn an_agent_that_hangs_dies_or_returns_costs_only_503s() {
    let log = Log::new("log.example");
    let witness =
        Witness::of(&[&log]).with_keys(&["--ssh-agent=agent", "--key=ssh-agent:SHA256:other"]);
    let fingerprint = ssh_keygen(&witness, "ed25519", "");
    witness
        .set_up(&["init"])
        .expect_error("cannot reach ssh-agent");
    let mut agent = ssh_agent(&witness);
    witness
        .set_up(&["init"])
        .expect_error(&format!("it holds [{fingerprint}]"));

    let witness = witness.with_keys(&[
        "--ssh-agent=agent",
        &format!("--key=ssh-agent:{fingerprint}"),
    ]);
    witness.set_up(&["init"]).expect_code(0);
    let server = witness.start();
    witness.cosigns(&log, 0, 5);

    agent.signal(Signal::STOP);
    let reply = witness.add(&log, 5, 6);
    assert_eq!(
        (reply.status, reply.header("retry-after")),
        (503, Some("1"))
    );
    witness.holds(&log, 5);
    drop(agent);
    assert_eq!(witness.add(&log, 5, 6).status, 503);

    let mut agent = ssh_agent(&witness);
    (5..20).for_each(|size| witness.cosigns(&log, size, size + 1));
    agent.signal(Signal::STOP);
    server.terminate().expect_code(0);
}

#[test]
#[ignore = "needs SoftHSM and openssl"]
fn a_pkcs11_key_signs_and_mistakes_are_named() {
    let log = Log::new("log.example");
    let witness = Witness::of(&[&log]);
    fs::create_dir(witness.path("tokens")).unwrap();
    fs::write(
        witness.path("softhsm.conf"),
        format!(
            "directories.tokendir = {}\n",
            witness.path("tokens").display()
        ),
    )
    .unwrap();
    fs::write(witness.path("pin"), "\u{feff}123456\r\n").unwrap();
    fs::write(witness.path("wrong"), "654321").unwrap();
    fs::write(witness.path("empty"), "\n").unwrap();
    fs::write(witness.path("two"), "123456\n87654321\n").unwrap();
    let softhsm = |args: &[&str]| {
        witness.tool(
            "env",
            &[
                &[
                    "SOFTHSM2_CONF=softhsm.conf",
                    "softhsm2-util",
                    "--pin=123456",
                ],
                args,
            ]
            .concat(),
        )
    };
    let made = softhsm(&[
        "--init-token",
        "--free",
        "--label",
        "My token",
        "--so-pin",
        "87654321",
    ]);
    let slot = made.split_whitespace().last().unwrap();
    for (label, id) in [("first", "01"), ("second", "02")] {
        witness.tool(
            "openssl",
            &["genpkey", "-algorithm", "ed25519", "-out", label],
        );
        softhsm(&[
            "--import", label, "--token", "My token", "--label", label, "--id", id,
        ]);
    }
    let key = |path: &str, query: &str| format!("--key=pkcs11:{path}?module-path={SOFTHSM}{query}");
    for (key, cause) in [
        (key("object=first", ""), "needs a PIN"),
        (key("object=first", "&pin-source=wrong"), "refused the PIN"),
        (key("object=first", "&pin-source=empty"), "is empty"),
        (key("object=first", "&pin-source=two"), "more than one line"),
        (
            key("slot-id=1;object=first", "&pin-source=pin"),
            "0 tokens match",
        ),
        (
            key("token=other;object=first", "&pin-source=pin"),
            "has the tokens [\"My token\"]",
        ),
        (
            key("token=My%20token", "&pin-source=pin"),
            "2 Ed25519 private keys match",
        ),
        (
            key("object=third", "&pin-source=pin"),
            "0 Ed25519 private keys match",
        ),
        (
            "--key=pkcs11:?module-path=./missing.so".into(),
            "cannot load ./missing.so",
        ),
    ] {
        witness
            .admin(&["init", "--name", NAME, &key])
            .expect_error(cause);
    }

    let keys = [
        key("token=My%20token;object=first", ""),
        key(&format!("slot-id={slot};id=%02"), "&pin-source=file:pin"),
    ];
    let witness = witness.with_keys(&[&keys[0], &keys[1]]);
    let pin = [("ONLOOKER_PKCS11_PIN", "123456\n")];
    run(witness
        .command(&["init", "--name", NAME])
        .args(&keys)
        .envs(pin))
    .expect_code(0);
    let from_files = witness
        .admin(&["keys", "add", "--key=first", "--key=second"])
        .expect_code(0);
    assert_eq!(vkeys_in(&from_files.stdout), witness.vkeys());
    let server = Process::listening(witness.server().envs(pin), witness.address);
    (0..20).for_each(|size| witness.cosigns(&log, size, size + 1));
    server.terminate().expect_code(0);
}
