//! The one zip layout and the limits. Every bundle here is verified under a cap on memory.

use serde_json::json;

use crate::audit::{Audit, Report, cosigned, new_log};
use crate::export::{self, Files, TENANT, run_file};
use crate::support::zip::{Entry, zip};

const MIB: usize = 1 << 20;

fn good_files() -> Files {
    export::files(&cosigned(&new_log()), &["first"], false)
}

#[track_caller]
fn expect_unusable(audit: &Audit, bundle: Vec<u8>, cause: &str) {
    audit.verify_in_48_mib(bundle).says(
        2,
        &[
            "[FAIL] bundle readable",
            cause,
            "Integrity: UNUSABLE BUNDLE.",
        ],
    );
}

#[test]
fn each_wrong_entry_makes_the_bundle_unusable() {
    let audit = Audit::new();
    let good = export::entries(&good_files());
    audit
        .verify_in_48_mib(zip(&good))
        .says(0, &["Integrity: VERIFIED."]);
    type Change = fn(&mut Entry);
    let changes: [(Change, &str); 18] = [
        (|entry| entry.flags = 1, "is encrypted"),
        (|entry| entry.flags = 8, "general-purpose flags"),
        (|entry| entry.method = 12, "neither stored nor deflated"),
        (|entry| entry.method = 0, "neither stored nor deflated"),
        (|entry| entry.mode = 0o120_777, "is a symlink"),
        (|entry| entry.extra = vec![1, 0, 0, 0], "extra field"),
        (|entry| entry.comment = b"hello".into(), "comment"),
        (|entry| entry.gap = 1, "does not follow"),
        (|entry| entry.crc ^= 1, "CRC-32"),
        (|entry| entry.size += 1, "shorter than its entry says"),
        (|entry| entry.size -= 1, "longer than its entry says"),
        (
            |entry| entry.size = 64 * MIB as u32 + 1,
            "larger than 64 MiB",
        ),
        (|entry| entry.size = u32::MAX, "larger than 512 MiB"),
        (
            |entry| entry.packed.push(0),
            "bytes after its deflate stream",
        ),
        (|entry| entry.packed[0] = 7, "cannot be unpacked"),
        (|entry| entry.packed.truncate(20), "bundle readable"),
        (|entry| entry.name = "manifest.json".into(), "twice"),
        (
            |entry| entry.name = "a".repeat(1025),
            "longer than 1024 bytes",
        ),
    ];
    for (change, cause) in changes {
        for index in [1, good.len() - 1] {
            let mut entries = good.clone();
            change(&mut entries[index]);
            expect_unusable(&audit, zip(&entries), cause);
        }
    }
    for name in [
        "../x", "/x", "a/./b", "a/...", "a//b", "a/", ".a", "a\\b", "a b", "é", "", "a\x1b[2J",
    ] {
        expect_unusable(
            &audit,
            zip(&[&good[..], &[Entry::stored(name, b"x")]].concat()),
            "bad entry name",
        );
    }
    expect_unusable(
        &audit,
        zip(&good[1..]),
        "\"manifest.json\" is not in the bundle",
    );
}

#[test]
fn each_wrong_frame_makes_the_bundle_unusable() {
    let audit = Audit::new();
    let good = zip(&export::entries(&good_files()));
    let end = good.len() - 22;
    let changed = |changes: &[(usize, u8)]| {
        let mut bundle = good.clone();
        changes.iter().for_each(|&(at, byte)| bundle[at] = byte);
        bundle
    };
    let zip64_locator = [&b"PK\x06\x07"[..], &[0; 16]].concat();
    for (bundle, cause) in [
        (Vec::new(), "not a zip file"),
        (good[..good.len() - 1].into(), "not a zip file"),
        ([&good[..], b"x"].concat(), "bytes after its end record"),
        ([b"x", &good[..]].concat(), "stray bytes"),
        (good.repeat(2), "stray bytes"),
        (
            [&good[..end], &zip64_locator, &good[end..]].concat(),
            "zip64",
        ),
        (
            [&changed(&[(end + 20, 1)])[..], b"x"].concat(),
            "an archive comment",
        ),
        (changed(&[(end + 4, 1)]), "several disks"),
        (changed(&[(end + 8, 1)]), "does not describe one plain zip"),
        (
            changed(&[(end + 8, 1), (end + 10, 1)]),
            "holds more than the end record counts",
        ),
        (
            changed(&[(end + 8, 9), (end + 10, 9)]),
            "bad central directory entry",
        ),
        (changed(&[(0, b'X')]), "bad local header"),
        (changed(&[(8, 8)]), "local header that differs"),
        (changed(&[(22, !good[22])]), "local header that differs"),
        (changed(&[(30, b'M')]), "another name in its local header"),
    ] {
        expect_unusable(&audit, bundle, cause);
    }
}

#[test]
fn the_limits_hold_to_the_entry_and_the_byte() {
    let audit = Audit::new();
    let mut files = good_files();
    let empty_files = 10_000 - 1 - files.len();
    files.extend((0..empty_files).map(|number| (format!("tsa/{number}.tsr"), Vec::new())));
    let mut entries = export::entries(&files);
    audit.verify_in_48_mib(zip(&entries)).says(0, &[]);
    entries.push(Entry::stored("one-more", b""));
    expect_unusable(&audit, zip(&entries), "more than 10000 entries");

    let (good, largest) = (
        export::entries(&good_files()),
        Entry::deflated("largest", &vec![b'\n'; 64 * MIB]),
    );
    let with = |added: &[Entry]| zip(&[&good[..], added].concat());
    audit
        .verify_in_48_mib(with(std::slice::from_ref(&largest)))
        .says(1, &["largest (not listed)"]);
    let eight: Vec<_> = (0..8)
        .map(|number| Entry {
            name: format!("large/{number}"),
            ..largest.clone()
        })
        .collect();
    expect_unusable(&audit, with(&eight), "larger than 512 MiB in all");
    expect_unusable(
        &audit,
        with(&[Entry {
            size: 10,
            ..largest.clone()
        }]),
        "longer than its entry says",
    );
    let blank_lines = Entry {
        name: "runs/a.jsonl".into(),
        ..largest
    };
    audit
        .verify_in_48_mib(with(&[blank_lines]))
        .says(1, &["line shorter than a signed record"]);
}

#[test]
fn a_line_holds_one_mib_and_no_more() {
    let audit = Audit::new();
    let good = good_files();
    let run = &good[&run_file("first")];
    let first_line = run.iter().position(|&byte| byte == b'\n').unwrap();
    for (length, code, text) in [
        (MIB, 0, "VERIFIED"),
        (MIB + 1, 1, "line longer than"),
        (8 * MIB, 1, "line longer than"),
    ] {
        let mut files = good.clone();
        files.insert(
            run_file("first"),
            [&vec![b' '; length - first_line][..], run].concat(),
        );
        audit
            .verify_in_48_mib(zip(&export::entries(&files)))
            .says(code, &[text]);
    }
}

#[test]
#[ignore = "needs a release build"]
fn a_run_larger_than_the_memory_verifies() {
    let audit = Audit::new();
    let mut log = new_log();
    log.register(TENANT, "long");
    for _ in 0..6000 {
        log.write(
            TENANT,
            "long",
            "error",
            json!({ "message": "", "more": "x".repeat(10_000) }),
        );
    }
    log.finish(TENANT, "long");
    let bundle = zip(&export::entries(&export::files(
        &cosigned(&log),
        &["long"],
        false,
    )));
    audit.verify_in_48_mib(bundle).says(0, &["6002 record(s)"]);
}
