//! C2SP tlog-proofs.

use onlooker_evidence::tracekit::Record;
use onlooker_evidence::tracekit::sample::Log;
use onlooker_tlog::Signer;
use onlooker_tlog::merkle::leaf_hash;
use onlooker_tlog::tlog_proof::HEADER;

use crate::audit::{Audit, MONITORED, ONLY_WITNESSED, Report, cosigned, new_log, witness};
use crate::export::{TENANT, inclusion};
use crate::support::run;

/// Writes `release.tlog-proof` for entry 3, that entry as `release`, and `log.policy`.
pub fn write_proof(audit: &Audit, log: &Log) {
    let path: String = inclusion(&log.records, 3)
        .iter()
        .map(|hash| format!("{hash}\n"))
        .collect();
    audit.write(
        "release.tlog-proof",
        format!("{HEADER}index 3\n{path}\n{}", log.records.note()),
    );
    audit.write(
        "release",
        Record::parse(&log.records.entries[3]).unwrap().0.hash,
    );
    audit.write(
        "log.policy",
        format!(
            "log {}\nwitness w {}\nquorum w\n",
            log.vkey(),
            witness(1).cosignature_vkey()
        ),
    );
}

const VERIFY: &str = "verify release.tlog-proof --policy log.policy";

#[test]
fn a_proof_binds_its_entry_to_a_checkpoint_that_the_policy_accepts() {
    let audit = Audit::new();
    let log = new_log();
    write_proof(&audit, &log);
    audit
        .run(&format!("{VERIFY} --entry release"))
        .says(1, &["[FAIL] witness quorum"]);
    write_proof(&audit, &cosigned(&log));
    audit
        .run(&format!("{VERIFY} --entry release --strict"))
        .says(0, &["Integrity: VERIFIED.", ONLY_WITNESSED]);
    let leaf = log.records.hashes.leaves[3];
    for hash in [leaf.to_string(), leaf.to_hex().to_uppercase()] {
        audit
            .run(&format!("{VERIFY} --leaf-hash {hash}"))
            .says(0, &["at index 3"]);
    }
    audit
        .run(&format!("{VERIFY} --entry log.policy"))
        .says(1, &["[FAIL] inclusion"]);
    audit
        .run(VERIFY)
        .expect_error("give --entry FILE or --leaf-hash HASH");
    audit
        .verify("release.tlog-proof --entry release")
        .expect_error("needs --policy");
}

#[test]
fn only_bad_evidence_fails() {
    let audit = Audit::new();
    let log = cosigned(&new_log());
    write_proof(&audit, &log);
    let proof = audit.read("release.tlog-proof");
    let verify = || audit.run(&format!("{VERIFY} --entry release"));
    for (touched, cause) in [
        (proof.replace('\n', "\r\n"), "CRLF"),
        (format!("\u{feff}{proof}"), "byte order mark"),
        (format!("{proof}\n"), "a blank line at its end"),
        (proof.trim_end().into(), "no newline at its end"),
        (format!("{} \n", proof.trim_end()), "malformed note"),
        (proof.replace('—', "-"), "malformed note"),
    ] {
        audit.write("release.tlog-proof", touched);
        verify().says(2, &[cause]);
    }
    audit.write("release.tlog-proof", proof);
    audit.export("run.tkb", &log, "first");
    let stranger = witness(9).vkey().clone();
    for (key, code, cause) in [
        (stranger.clone(), 2, "the policy names no log"),
        (
            stranger.renamed(log.origin()).unwrap(),
            1,
            "[FAIL] checkpoint",
        ),
    ] {
        audit.write("log.policy", format!("log {key}\nquorum none\n"));
        verify().says(code, &[cause]);
        audit
            .run("verify run.tkb --policy log.policy")
            .says(code, &[cause]);
    }
}

#[test]
fn a_proof_from_another_history_fails_against_a_monitor_and_can_be_handed_to_it() {
    let audit = Audit::new();
    let mut log = new_log();
    let mut forked = log.clone();
    forked.run(TENANT, "forked", 0);
    write_proof(&audit, &cosigned(&log));
    log.run(TENANT, "later", 5);
    audit.poll(&log, "").expect_code(0);
    audit.change_trust(|trust| *trust = serde_json::json!({ "monitors": trust["monitors"] }));
    let monitored = format!("{VERIFY} --entry release --trust trust.json --monitors monitor");
    audit.run(&monitored).says(0, &[MONITORED]);
    write_proof(&audit, &cosigned(&forked));
    audit
        .run(&monitored)
        .says(1, &["another root at tree size 7"]);

    audit
        .run("monitor submit --state monitor release.tlog-proof")
        .expect_code(0);
    audit.poll(&log, "").expect_code(1);
}

#[test]
fn a_log_whose_origin_is_not_its_keys_name_has_to_be_named() {
    let audit = Audit::new();
    let signer = Signer::new("sum.example", &[1; 32]).unwrap();
    let note = signer.sign_note(&format!(
        "go.sum database tree\n1\n{}\n",
        leaf_hash(b"entry")
    ));
    audit.write("release.tlog-proof", format!("{HEADER}index 0\n\n{note}"));
    audit.write("release", "entry");
    audit.write(
        "log.policy",
        format!("log {}\nquorum none\n", signer.vkey()),
    );
    let verify = |origin: &str| {
        run(audit
            .command(&format!("{VERIFY} --entry release --origin"))
            .arg(origin))
    };
    audit
        .run(&format!("{VERIFY} --entry release"))
        .says(2, &["give --origin"]);
    verify("go.sum database tree").expect_code(0);
    verify("sum.example").expect_code(1);
}
