//! A witness that may have forgotten something does not start.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::PathBuf;

use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, Signer};

use crate::support::witness::{Log, NAME, Site, list};
use crate::support::{self, Process};

type Files = BTreeMap<PathBuf, Vec<u8>>;

fn snapshot(site: &Site) -> Files {
    let paths = fs::read_dir(&site.state)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    paths
        .map(|path| (path.clone(), fs::read(path).unwrap()))
        .collect()
}

/// Puts the files back as a snapshot of the disk would, so that each keeps its identity.
fn restore(site: &Site, files: &Files) {
    let is_progress = |path: &&PathBuf| path.to_str().unwrap().contains("witness.db.at-");
    let present = snapshot(site);
    for path in present.keys().filter(|path| !files.contains_key(*path)) {
        match files.keys().find(is_progress) {
            Some(former) if is_progress(&path) => fs::rename(path, former).unwrap(),
            _ => fs::remove_file(path).unwrap(),
        }
    }
    for (path, content) in files {
        fs::write(path, content).unwrap();
    }
}

/// A key file that is not the witness's own making.
fn key_file(site: &Site) -> String {
    let seed = Hash::of("a key for tests").0;
    let id = u32::from_be_bytes(Signer::new(NAME, &seed).unwrap().vkey().id());
    let path = site.path("note.key");
    let text = format!(
        "PRIVATE+KEY+{NAME}+{id:08x}+{}\n",
        to_base64([&[1], &seed[..]].concat())
    );
    onlooker_host::files::create_secret(path.as_ref(), text.as_bytes()).unwrap();
    path
}

#[test]
fn a_new_folder_gets_a_private_key_and_holds_one_witness() {
    let site = Site::sqlite();
    let _witness = site.start(&[]);
    assert_eq!(site.vkey().name(), NAME);
    assert_eq!(
        fs::metadata(site.state.join("witness.key"))
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o600
    );
    site.admin(&["--name", NAME, "--listen", "127.0.0.1:0"])
        .expect_error("another");
}

#[test]
fn an_existing_key_needs_init_once() {
    let site = Site::sqlite();
    let key = key_file(&site);
    site.admin(&["logs", "list"])
        .expect_error("witness.db: it is missing");
    support::run(&mut site.server(&["--key", &key])).expect_error("onlooker witness init");
    let init = ["init", "--name", NAME, "--key", &key];
    assert_eq!(
        site.admin(&init).expect_code(0).stdout,
        format!("{}\n", site.vkey())
    );
    site.admin(&init).expect_error("already has a key");
    site.start(&["--key", &key]);
}

#[test]
fn a_missing_older_newer_or_foreign_store_is_refused() {
    let site = Site::sqlite();
    let other = Site::sqlite();
    let log = Log::new("a.example");
    let store = site.state.join("witness.db");
    let mark = site.state.join("witness.db.mark");
    site.start_with(&[&log], &[]).terminate().expect_code(0);
    let older = fs::read(&store).unwrap();
    let witness = site.start(&[]);
    site.cosign(&log, 0, 3);
    witness.terminate().expect_code(0);
    other.start(&[]).terminate().expect_code(0);

    let whole = snapshot(&site);
    let refused = |cause: &str, harm: &dyn Fn() -> std::io::Result<()>| {
        restore(&site, &whole);
        harm().unwrap();
        support::run(&mut site.server(&[])).expect_error(cause);
    };
    refused("witness.db is missing", &|| {
        fs::rename(&store, site.path("aside"))
    });
    site.admin(&["init", "--name", NAME])
        .expect_error("was there before");
    fs::rename(site.path("aside"), &store).unwrap();
    refused("witness.db: it is empty", &|| fs::write(&store, ""));
    refused("older copy", &|| fs::write(&store, &older));
    refused("mark", &|| fs::remove_file(&mark));
    refused("witness.key is missing", &|| {
        fs::remove_file(site.state.join("witness.key"))
    });
    // SQLite's header has the user version at offset 60.
    refused("newer", &|| {
        fs::File::options()
            .write(true)
            .open(&store)?
            .write_all_at(&99u32.to_be_bytes(), 60)
    });
    refused("carry-over", &|| {
        fs::copy(other.state.join("witness.db"), &store)?;
        fs::copy(other.state.join("witness.db.mark"), &mark).map(drop)
    });
}

/// Whatever is done to the files, the witness refuses to start or knows every head.
#[test]
fn cut_files_and_flipped_bits_are_refused_or_harmless() {
    let site = Site::sqlite();
    let mut rng = fastrand::Rng::with_seed(1);
    let logs: Vec<_> = (0..12)
        .map(|n| Log::new(&format!("log{n}.example")))
        .collect();
    let list = site.write(
        "logs.txt",
        list(&logs.iter().collect::<Vec<_>>()) + "# A change, so that it is read again.\n",
    );
    let witness = site.start_with(&logs.iter().collect::<Vec<_>>(), &[]);
    logs.iter().for_each(|log| _ = site.cosign(log, 0, 3));
    drop(witness);
    let crashed = snapshot(&site);
    site.start(&[]).terminate().expect_code(0);
    let stopped = snapshot(&site);

    let mut refusals = 0;
    for round in 0..if cfg!(debug_assertions) { 60 } else { 600 } {
        let (mut files, name) = if round % 3 == 0 {
            (crashed.clone(), "witness.db-wal")
        } else {
            (stopped.clone(), "witness.db")
        };
        let file = files.get_mut(&site.state.join(name)).unwrap();
        // A page's structure is in its first bytes.
        let at = if rng.bool() {
            rng.usize(..file.len())
        } else {
            rng.usize(..file.len()) / 1024 * 1024 + rng.usize(..24)
        };
        let at = at.min(file.len() - 1);
        if round % 5 == 0 {
            file.truncate(at)
        } else {
            file[at] ^= 1 << rng.u8(..8)
        }
        restore(&site, &files);

        let mut witness = Process::spawn(&mut site.server(&["--logs", &list]));
        support::wait_until("a start or a refusal", || {
            !witness.is_running() || TcpStream::connect(site.address).is_ok()
        });
        if witness.is_running() {
            for log in &logs {
                assert_eq!(site.add(log, 3, 3).status, 200, "round {round}");
            }
        } else {
            witness.wait().expect_error("store");
            refusals += 1;
        }
    }
    assert!(refusals > 20, "only {refusals} refusals");
}

#[test]
fn damage_under_a_running_witness_stops_it() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let witness = site.start_with(&[&log], &[]);
    site.cosign(&log, 0, 3);
    let store = rusqlite::Connection::open(site.state.join("witness.db")).unwrap();
    store
        .execute(r#"UPDATE logs SET record = replace(record, '"size":3', '"size":0'), digest = zeroblob(32)"#, [])
        .unwrap();
    assert_eq!(site.add(&log.fork(0, 1), 0, 3).status, 503);
    witness.wait().expect_error("damaged");
}

#[test]
fn a_store_too_large_to_check_first_is_checked_all_the_same() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    site.start_with(&[&log], &[]).terminate().expect_code(0);
    let store = rusqlite::Connection::open(site.state.join("witness.db")).unwrap();
    store
        .execute_batch(
            "PRAGMA synchronous = OFF; CREATE TABLE padding AS SELECT zeroblob(65 << 20)",
        )
        .unwrap();
    store
        .execute_batch("UPDATE logs SET record = replace(record, 'ops', 'opz')")
        .unwrap();
    drop(store);
    support::run(&mut site.server(&[])).expect_error("does not match its checksum");
}

#[test]
fn a_store_of_the_first_format_opens() {
    const FILES: [&str; 2] = ["witness.db", "witness.db.mark"];
    let fixture = support::repository("tests/witness/fixtures/v1");
    let site = Site::sqlite();
    let key = key_file(&site);
    let pinned = Log::new("pinned.example");
    let listed = Log::new("a listed log");
    let paused = Log::new("paused.example");
    fs::create_dir(&site.state).unwrap();
    FILES
        .iter()
        .for_each(|name| _ = fs::copy(fixture.join(name), site.state.join(name)).unwrap());

    let _witness = site.start(&["--key", &key]);
    assert_eq!(site.forks(&pinned).len(), 1);
    for log in [&pinned, &pinned.registry(1), &listed] {
        assert_eq!(site.add(&log.fork(0, 2), 7, 8).status, 422);
        site.cosign(log, 7, 8);
    }
    assert_eq!(site.listed(&listed).unwrap()["qpd"], 24);
    assert_eq!(site.listed(&paused).unwrap()["paused"], true);
    assert_eq!(site.register(&pinned.registry(2)), 200);
}
