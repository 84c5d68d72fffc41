//! The real logs: exactly the planted entries are found, and so is a fork.

use std::fs;

use onlooker_tlog::Signer;
use onlooker_tlog::encoding::{from_base64, to_base64};
use rcgen::{CertificateParams, CustomExtension, PublicKeyData, SanType};
use serde_json::json;

use super::servers::{Sigsum, Sumdb, Sunlight, Tessera};
use crate::support::anchors::p256;
use crate::support::{onlooker, run, shared};
use crate::watch::{Watch, read_json};

#[test]
#[ignore = "needs x/mod's checksum database server"]
fn a_go_checksum_database() {
    let log = Sumdb::start();
    for index in 0..300 {
        log.add(&match index {
            7 => "example.com/app".into(),
            8 => "example.com/apple".into(),
            290 => "example.com/app/tools".into(),
            _ => format!("other.org/m{index}"),
        });
    }
    let watch = Watch::new("sumdb", &log.url)
        .with("--log-key", &log.vkey)
        .with("--watch", "example.com/app");
    assert_eq!(watch.matched(), [7, 290]);
    log.add("example.com/app/late");
    assert_eq!(watch.matched(), [7, 290, 300]);

    let twin = Sumdb::start();
    twin.add("other.org/fork");
    watch.with("--log", &twin.url).expect_fork(&log.vkey);
}

#[test]
#[ignore = "needs Sigsum's log server"]
fn a_sigsum_log() {
    let log = Sigsum::start(None);
    let [ours, other] = [1, 2].map(|seed| Signer::new("submitter", &[seed; 32]).unwrap());
    for index in 0..600 {
        log.add(
            if matches!(index, 0 | 255 | 599) {
                &ours
            } else {
                &other
            },
            &format!("file {index}"),
        );
    }
    log.wait_for_size(600);
    let key = log.dir.path().join("log.pub");
    let watch = || Watch::new("sigsum", &log.url).with("--log-key", &key);
    let whole = watch().with("--watch", hex::encode(ours.vkey().public()));
    let late = watch()
        .with("--watch", hex::encode(ours.vkey().public()))
        .with("--start-at", "300");
    let heads = watch().with_switch("--checkpoints-only");
    assert_eq!(whole.matched(), [0, 255, 599]);
    assert_eq!(late.matched(), [599]);
    heads.poll().expect_code(0);
    log.add(&ours, "one more");
    log.wait_for_size(601);
    assert_eq!(whole.matched(), [0, 255, 599, 600]);

    let twin = Sigsum::start(Some(&log));
    (0..610).for_each(|index| twin.add(&other, &format!("fork {index}")));
    twin.wait_for_size(610);
    for watch in [whole, heads] {
        watch
            .with("--log", &twin.url)
            .expect_fork(key.to_str().unwrap());
    }
}

#[test]
#[ignore = "needs Sigsum's log server"]
fn a_proof_from_sigsum_submit_verifies_against_a_monitor() {
    let log = Sigsum::start(None);
    let write = |name: &str, content: &str| fs::write(log.dir.path().join(name), content).unwrap();
    write(
        "policy",
        &format!(
            "log {} {}\nquorum none\n",
            log.tool("sigsum-key to-hex -k log.pub").trim(),
            log.url
        ),
    );
    log.tool("sigsum-key generate -o submitter");
    for name in ["first", "second"] {
        write(name, name);
        log.tool(&format!("sigsum-submit -k submitter -p policy {name}"));
    }
    let watch = Watch::new("sigsum", &log.url)
        .with("--log-key", log.dir.path().join("log.pub"))
        .with("--watch", log.dir.path().join("submitter.pub"));
    assert_eq!(watch.matched(), [0, 1]);
    let monitor = json!({ "vkey": watch.vkey(), "class": "customer", "max_age_s": 3600 });
    write("trust.json", &json!({ "monitors": [monitor] }).to_string());
    for name in ["first", "second"] {
        let flags = format!(
            "verify {name}.proof --entry {name} --signer submitter.pub --policy policy --trust trust.json --monitors"
        );
        let verified = run(onlooker(flags.split(' '))
            .arg(watch.state())
            .current_dir(&log.dir));
        assert!(verified.expect_code(0).stdout.contains("monitored by"));
    }
}

#[test]
#[ignore = "needs Sunlight and Skylight"]
fn a_sunlight_log() {
    let log = Sunlight::start();
    log.add("example.com", false);
    log.add_others(300);
    log.add("*.example.com", true);
    log.add("notexample.com", false);
    let own = log.add("own.example.com", false);
    let watch = Watch::new("static-ct", &log.url)
        .with("--log-key", &log.key)
        .with("--origin", Sunlight::ORIGIN)
        .with("--watch", "example.com")
        .with_file("--known", own);
    let matches = watch.matches(0);
    assert_eq!(watch.matched(), [0, 301]);
    assert!(
        matches[1]["description"]
            .as_str()
            .unwrap()
            .starts_with("a precertificate for *.example.com")
    );

    let twin = Sunlight::start();
    twin.add("fork.test", false);
    watch.with("--log", &twin.url).expect_fork(&log.key);
}

/// The entry that Rekor's staging log holds, and others in its form that are signed with a certificate.
#[test]
#[ignore = "needs Tessera and ../shared"]
fn a_tessera_log_of_rekor_entries() {
    let real = read_json(shared("data/tracekit/golden/rekor_staging/tle.json"));
    let real = String::from_utf8(from_base64(real["canonicalizedBody"].as_str().unwrap()).unwrap())
        .unwrap();
    let body: serde_json::Value = serde_json::from_str(&real).unwrap();
    const VERIFIER: &str = "/spec/hashedRekordV002/signature/verifier";
    let real_key = body.pointer(VERIFIER).unwrap()["publicKey"]["rawBytes"]
        .as_str()
        .unwrap();
    let signed_by = |email: &str, issuer: &str| {
        let mut certificate = CertificateParams::default();
        certificate.subject_alt_names = vec![SanType::Rfc822Name(email.try_into().unwrap())];
        certificate.custom_extensions = vec![CustomExtension::from_oid_content(
            &[1, 3, 6, 1, 4, 1, 57264, 1, 1],
            issuer.into(),
        )];
        let der = to_base64(certificate.self_signed(&p256()).unwrap().der());
        let mut entry = body.clone();
        *entry.pointer_mut(VERIFIER).unwrap() = json!({ "x509Certificate": { "rawBytes": der } });
        entry.to_string()
    };
    let mut entries: Vec<_> = (0..300)
        .map(|_| real.replace(real_key, &to_base64(p256().subject_public_key_info())))
        .collect();
    entries[3] = real.clone();
    entries[260] = signed_by("ada@example.com", "https://id.example");
    entries[261] = signed_by("ada@example.com", "https://other.example");
    let log = Tessera::start();
    assert_eq!(log.add(&entries), 300);
    let key = to_base64(log.signer.vkey().public());
    let watch = Watch::new("rekor", &log.url)
        .with("--log-key", &key)
        .with("--origin", Tessera::ORIGIN)
        .with_file(
            "--watch-file",
            format!("{real_key}\nada@example.com https://id.example\n"),
        );
    assert_eq!(watch.matched(), [3, 260]);

    let twin = Tessera::start();
    twin.add(&entries[1..]);
    watch.with("--log", &twin.url).expect_fork(&key);
}
