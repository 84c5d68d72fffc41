//! Moving in from other witnesses.

use std::fs;
use std::process::Command;

use onlooker_tlog::{Hash, Signer};
use rusqlite::Connection;

use crate::backends::{ssh_agent, ssh_keygen};
use crate::rig::{Log, NAME, Witness, expect_cosigned_by, vkeys_in};
use crate::support::{Process, free_address, post};

const SEED: [u8; 32] = [2; 32];

fn omniwitness_id(log: &Log) -> String {
    Hash::of(format!("o:{}", log.origin)).to_hex()
}

/// A store in omniwitness's layout, with these heads cosigned by the key of `SEED`. Only `listed` have keys in it.
fn omniwitness_store(
    witness: &Witness,
    heads: &[(&Log, u64)],
    listed: &[(&Log, bool)],
) -> Connection {
    let _ = fs::remove_file(witness.path("old.db"));
    let db = Connection::open(witness.path("old.db")).unwrap();
    let tables = "CREATE TABLE chkpts (logID BLOB PRIMARY KEY, chkpt BLOB);
        CREATE TABLE logs (logID BLOB PRIMARY KEY, origin STRING, vkey STRING, contact STRING, qpd FLOAT64, disabled BOOL)";
    db.execute_batch(tables).unwrap();
    for &(log, size) in heads {
        let note = log.note(size)
            + &Signer::new(NAME, &SEED)
                .unwrap()
                .cosign(&log.text(size), 1_700_000_000);
        db.execute(
            "INSERT INTO chkpts VALUES (?, ?)",
            (omniwitness_id(log), note.into_bytes()),
        )
        .unwrap();
    }
    for &(log, disabled) in listed {
        db.execute(
            "INSERT INTO logs VALUES (?, ?, ?, '', 86400, ?)",
            (omniwitness_id(log), &log.origin, log.vkey(), disabled),
        )
        .unwrap();
    }
    db
}

#[test]
fn omniwitness_heads_stay_with_or_without_their_logs_keys() {
    let [listed, disabled, unseen, configured] =
        ["listed", "disabled", "unseen", "configured"].map(Log::new);
    let witness = Witness::of(&[]).with_note_key(SEED);
    omniwitness_store(
        &witness,
        &[(&listed, 5), (&disabled, 6), (&configured, 7)],
        &[(&listed, false), (&disabled, true), (&unseen, false)],
    );
    let imported = witness.set_up(&["import", "old.db"]).expect_code(0);
    assert!(
        imported
            .stderr
            .contains("whether the old witness still runs"),
        "{}",
        imported.stderr
    );
    assert!(
        imported.stderr.contains("\"configured\" keeps its head"),
        "{}",
        imported.stderr
    );
    fs::write(
        witness.path("list"),
        format!(
            "logs/v0\nvkey {}\nqpd 1234\ncontact me\n",
            configured.vkey()
        ),
    )
    .unwrap();
    witness
        .set_up(&["import", "old.db", "--logs=list"])
        .expect_code(0);
    assert!(
        witness
            .admin(&["logs", "list"])
            .expect_code(0)
            .stdout
            .contains("1234")
    );

    let _server = witness.start();
    assert_eq!(witness.checkpoint(&listed).text().lines().count(), 6);
    for (log, size) in [(&listed, 5), (&configured, 7)] {
        witness.holds(log, size);
        witness.cosigns(log, size, 9);
    }
    witness.cosigns(&unseen, 0, 1);
    assert_eq!(witness.add(&disabled, 6, 7).status, 403);
}

#[test]
fn what_omniwitness_stores_unchecked_or_no_longer_reads_does_not_stop_an_import() {
    let [padded, renumbered, dormant, empty] =
        ["padded", "renumbered", "dormant", "empty"].map(Log::new);
    let witness = Witness::of(&[&padded, &renumbered, &dormant, &empty]).with_note_key(SEED);
    let db = omniwitness_store(&witness, &[(&renumbered, 5)], &[]);
    let signer = Signer::new(NAME, &SEED).unwrap();
    let add = |id: String, note: String| {
        db.execute("INSERT INTO chkpts VALUES (?, ?)", (id, note.into_bytes()))
            .unwrap();
    };
    // It keeps every line of the request, and anyone can send these.
    let cosigned = padded.note(5) + &signer.cosign(&padded.text(5), 9);
    let forged = signer.cosign("other\n", 10);
    let earlier = signer.cosign(&padded.text(5), 8);
    add(
        omniwitness_id(&padded),
        format!("{cosigned}{forged}{earlier}{}", "— a AAAAAAB=\n".repeat(99)),
    );
    add("an earlier ID".into(), renumbered.note(7));
    add("another earlier ID".into(), dormant.note(3));
    let wrong_root = format!("empty\n0\n{}\n", Hash::of("not the empty tree"));
    add(omniwitness_id(&empty), empty.signer.sign_note(&wrong_root));
    witness.set_up(&["import", "old.db"]).expect_code(0);

    let _server = witness.start();
    assert_eq!(witness.checkpoint(&padded).text(), cosigned);
    witness.holds(&renumbered, 5);
    witness.holds(&dormant, 3);
    witness.cosigns(&empty, 0, 1);
}

#[test]
fn an_import_never_replaces_a_head() {
    let log = Log::new("log");
    let other = Log::new("other");
    let witness = Witness::of(&[&log]).with_note_key(SEED);
    witness.set_up(&["init"]).expect_code(0);
    let server = witness.start();
    witness.cosigns(&log, 0, 5);
    omniwitness_store(&witness, &[(&other, 1)], &[]);
    witness.set_up(&["import", "old.db"]).expect_error("in use");
    drop(server);
    for head in [(&log, 4), (&log.fork(0, 1), 5), (&log.fork(0, 1), 6)] {
        omniwitness_store(&witness, &[head, (&other, 1)], &[]);
        witness
            .set_up(&["import", "old.db"])
            .expect_error("different heads");
    }
    let _server = witness.start();
    witness.holds(&log, 5);
    assert_eq!(witness.add(&other, 0, 1).status, 404);
}

#[test]
fn a_store_that_does_not_show_what_the_key_cosigned_is_refused() {
    let log = Log::new("log");
    let witness = Witness::of(&[]).with_note_key([3; 32]);
    let refused = |cause| witness.set_up(&["import", "old.db"]).expect_error(cause);
    refused("cannot open old.db");
    fs::write(witness.path("old.db"), "text that is not a database").unwrap();
    refused("not a database");
    fs::write(witness.path("old.db"), "").unwrap();
    refused("not the store of litewitness");
    omniwitness_store(&witness, &[], &[]);
    refused("holds no log");
    let db = omniwitness_store(&witness, &[(&log, 5)], &[]);
    refused("not the store of this --key");
    db.execute("UPDATE chkpts SET chkpt = substr(chkpt, 1, 20)", [])
        .unwrap();
    refused("row 1 of chkpts is damaged");
    witness
        .admin(&["import", "old.db", "--name", NAME])
        .expect_error("name the old witness's key");
    assert!(!witness.path("state").exists());
}

#[test]
#[ignore = "needs litewitness, witnessctl and ssh-agent"]
fn the_real_litewitness_moves_in_with_its_agent() {
    let [log, idle] = ["log.example", "idle.example"].map(Log::new);
    let witness = Witness::of(&[]);
    let fingerprint = ssh_keygen(&witness, "ed25519", "");
    let _agent = ssh_agent(&witness);
    for log in [&log, &idle] {
        witness.tool(
            "witnessctl",
            &["add-log", "-db", "old.db", "-origin", &log.origin],
        );
        witness.tool(
            "witnessctl",
            &[
                "add-key",
                "-db",
                "old.db",
                "-origin",
                &log.origin,
                "-key",
                &log.vkey(),
            ],
        );
    }
    let address = free_address();
    let mut litewitness = Command::new("litewitness");
    // Debian's build defaults to an older Go router, under which its routes never match.
    litewitness
        .current_dir(witness.path(""))
        .env("GODEBUG", "httpmuxgo121=0");
    litewitness.args([
        "-name",
        NAME,
        "-db",
        "old.db",
        "-ssh-agent",
        "agent",
        "-key",
        &fingerprint,
    ]);
    let old = Process::listening(litewitness.args(["-listen", &address.to_string()]), address);
    assert_eq!(
        post(address, "/add-checkpoint", log.request(0, 3)).status,
        200
    );

    let witness = witness.with_keys(&[
        "--ssh-agent=agent",
        &format!("--key=ssh-agent:{fingerprint}"),
    ]);
    witness
        .set_up(&["import", "old.db"])
        .expect_error(&format!("process {} has it open", old.id()));
    let last = post(address, "/add-checkpoint", log.request(3, 7));
    drop(old);
    let vkeys = vkeys_in(&witness.set_up(&["import", "old.db"]).expect_code(0).stdout);
    expect_cosigned_by(&vkeys, &log, 7, &last);

    let _server = witness.start();
    witness.holds(&log, 7);
    assert_eq!(witness.checkpoint(&log).status, 404);
    witness.cosigns(&log, 7, 7);
    assert_eq!(witness.checkpoint(&log).status, 200);
    witness.cosigns(&idle, 0, 1);
}

#[test]
#[ignore = "needs tracekit"]
fn the_real_tracekit_witness_moves_in_with_its_key_file() {
    let log = Log::new("tracekit.local/0123456789abcdef0123456789abcdef");
    let registry = log.registry(1);
    let witness = Witness::of(&[]);
    let vkeys = vkeys_in(&witness.tool(
        "tracekit",
        &["public-witness", "init", "--home", "old", "--name", NAME],
    ));
    let address = free_address();
    let mut tracekit = Command::new("tracekit");
    tracekit
        .args([
            "public-witness",
            "serve",
            "--port",
            &address.port().to_string(),
            "--home",
        ])
        .arg(witness.path("old"));
    let old = Process::listening(&mut tracekit, address);
    for (log, size) in [(&log, 5), (&registry, 2)] {
        assert_eq!(post(address, "/register", log.registration()).status, 200);
        expect_cosigned_by(
            &vkeys,
            log,
            size,
            &post(address, "/add-checkpoint", log.request(0, size)),
        );
    }

    let witness = witness.with_note_key(SEED);
    witness
        .set_up(&["import", "old"])
        .expect_error("stop the old witness");
    drop(old);
    witness
        .set_up(&["import", "old"])
        .expect_error("not the store of this --key");
    let witness = witness.with_keys(&["--key=old/witness.key"]);
    witness.set_up(&["import", "old"]).expect_code(0);
    let _server = witness.start();
    assert_eq!(witness.vkeys(), vkeys);
    for (log, size) in [(&log, 5), (&registry, 2)] {
        assert_eq!(witness.register(log), 200);
        witness.holds(log, size);
        witness.cosigns(log, size, 9);
    }
}
