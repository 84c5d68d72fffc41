//! Files that anyone can make without a key, built to cost memory or time or to hide a line.

use serde_json::{Value, json};

use crate::audit::{Audit, Report, cosigned, new_log};
use crate::export::{self, Files, TENANT};
use crate::support::zip::{Entry, zip};

const PROOFS: &str = "proofs/records.json";
const POINTED: &str = "registry/records.jsonl";
/// Under the cap on memory there is no room for four copies of this.
const PADDING: usize = 12 << 20;

fn run_set() -> Files {
    export::files(&cosigned(&new_log()), &["first"], true)
}

fn padded(object: &[u8], padding: &str) -> Vec<u8> {
    [b"{\"padding\":", padding.as_bytes(), b",", &object[1..]].concat()
}

/// A record that nobody signed.
fn forged_line(event: &Value) -> String {
    let hash = format!("sha256:{}", "0".repeat(64));
    format!(
        "{:256}\n",
        json!({ "v": 2, "event": event, "hash": hash, "alg": "", "kid": "", "sig": "" })
            .to_string()
    )
}

#[test]
fn the_large_json_files_are_held_one_at_a_time_and_not_copied() {
    let audit = Audit::new();
    let mut files = run_set();
    let members = (0..PADDING >> 10)
        .rev()
        .map(|key| format!("\"{key}\":\"{}\"", "x".repeat(1 << 10)));
    let padding = format!("{{{}}}", members.collect::<Vec<_>>().join(","));
    for name in [PROOFS, "registry/run-set.json"] {
        files.insert(name.into(), padded(&files[name], &padding));
    }
    let mut entries = export::entries(&files);
    entries[0] = Entry::stored("manifest.json", &padded(&entries[0].packed, &padding));
    audit.verify_in_48_mib(zip(&entries)).says(0, &["COMPLETE"]);
}

#[test]
fn a_long_path_is_not_read_again_for_each_record() {
    let audit = Audit::new();
    let mut files = run_set();
    let proofs = String::from_utf8(files[PROOFS].clone()).unwrap();
    files.insert(
        PROOFS.into(),
        proofs
            .replace("\"0\":[", &format!("\"0\":[{}", " ".repeat(PADDING)))
            .into(),
    );
    files.insert(
        "keys/records.jsonl".into(),
        files["keys/records.jsonl"].repeat(4000),
    );
    audit
        .verify_in_48_mib(zip(&export::entries(&files)))
        .says(1, &["seq 0: not a key record", "and 3979 more"]);
}

#[test]
fn records_that_no_leaf_points_to_are_not_kept() {
    let audit = Audit::new();
    let mut files = run_set();
    let template = forged_line(&json!({ "seq": 111_111 }));
    let lines = (100_000..160_000).map(|seq| template.replace("111111", &seq.to_string()));
    files
        .get_mut(POINTED)
        .unwrap()
        .extend(lines.collect::<String>().bytes());
    audit.verify_in_48_mib(zip(&export::entries(&files))).says(
        1,
        &["60002 record(s) in registry/records.jsonl for 2 leaves"],
    );
}

#[test]
fn an_unsigned_record_neither_hides_a_line_nor_adds_one() {
    let audit = Audit::new();
    let mut log = new_log();
    log.register(TENANT, "run");
    let seq = log.write(TENANT, "run", "ext", json!({ "name": "unknown" }));
    log.finish(TENANT, "run");
    log.close();
    let mut files = export::files(&cosigned(&log), &["first", "run"], true);
    audit.write_bundle("run.tkb", &files);
    let unknown = "1 record(s) carry ext.unknown";
    audit.verify("run.tkb --strict").says(3, &[unknown]);

    let change = json!({ "name": "openshell.policy", "change": "set", "observer": "shell" });
    for event in [
        json!({ "seq": seq, "ext": {} }),
        json!({ "seq": 1, "type": "ext", "source": "signer", "data": change }),
        json!({ "seq": 99, "type": "ext", "source": "signer", "data": change }),
    ] {
        files
            .get_mut(POINTED)
            .unwrap()
            .splice(..0, forged_line(&event).bytes());
        audit.write_bundle("run.tkb", &files);
        let report = audit.verify("run.tkb").says(1, &[unknown]).stdout;
        assert!(!report.contains("openshell"), "{report}");
    }
}

#[test]
fn junk_accusations_cost_little_memory() {
    let audit = Audit::new();
    let key = new_log().vkey().clone();
    let check = |evidence: String| {
        audit.write("evidence.json", evidence);
        audit.run_in_48_mib(&format!("check-fork evidence.json --log-key {key}"))
    };
    let list = |item: &str, count| format!("[{}]", vec![item; count].join(","));
    check(list(r#"{"notes":[0,0]}"#, 100_000)).expect_error("more than 10000 accusations");
    check(list(r#"{"notes":[0,0]}"#, 10_000)).says(1, &["NOT PROVED"]);
    check(format!(
        r#"{{"notes":["",""],"more":{}}}"#,
        list(r#"{"":0}"#, 100_000)
    ))
    .says(1, &["NOT PROVED"]);
}
