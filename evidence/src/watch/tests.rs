use onlooker_tlog::encoding::to_base64;
use onlooker_tlog::{Hash, Signer, ed25519};
use serde_json::json;

use super::shards::{List, ListKind};
use super::*;
use crate::sigsum::Leaf;

const H1: &str = "h1:47DEQpj8HBSa+/TImW+5JCeuQeRkm5NMpJWZG3hSuFU=";

fn watching<W: Watchlist + Default>(watches: &[&str]) -> W {
    let mut list = W::default();
    for watch in watches {
        list.add(watch).unwrap();
    }
    list
}

fn found_unless(list: &impl Watchlist, entry: &[u8], known: &str) -> Vec<String> {
    let mut own = Known::default();
    own.add(known).unwrap();
    let matches = list.matches(entry, &own).unwrap();
    matches.into_iter().map(|found| found.watch).collect()
}

fn found(list: &impl Watchlist, entry: &[u8]) -> Vec<String> {
    found_unless(list, entry, "")
}

fn der(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [
        &[tag, 0x82][..],
        &(content.len() as u16).to_be_bytes(),
        &content,
    ]
    .concat()
}

fn signer(seed: u8) -> Signer {
    Signer::new("a", &[seed; 32]).unwrap()
}

fn spki(seed: u8) -> Vec<u8> {
    [ed25519::SPKI_PREFIX, signer(seed).vkey().public()].concat()
}

/// A `TBSCertificate` for the key `seed`, with tagged alternative names and further extensions.
fn tbs(seed: u8, common_name: &str, names: &[(u8, &str)], more: &[u8]) -> Vec<u8> {
    let attribute = der(
        0x30,
        &[
            b"\x06\x03\x55\x04\x03",
            &der(0x0c, &[common_name.as_bytes()]),
        ],
    );
    let subject = der(0x30, &[&der(0x31, &[&attribute])]);
    let names: Vec<u8> = names
        .iter()
        .flat_map(|(tag, name)| der(*tag, &[name.as_bytes()]))
        .collect();
    let names = der(
        0x30,
        &[
            b"\x06\x03\x55\x1d\x11\x01\x01\xff",
            &der(4, &[&der(0x30, &[&names])]),
        ],
    );
    let extensions = der(0xa3, &[&der(0x30, &[&names, more])]);
    let version_serial_algorithm_issuer_validity =
        b"\xa0\x03\x02\x01\x02\x02\x01\x07\x30\0\x30\0\x30\0";
    der(
        0x30,
        &[
            version_serial_algorithm_issuer_validity,
            &subject,
            &spki(seed),
            &extensions,
        ],
    )
}

fn certificate(tbs: &[u8]) -> Vec<u8> {
    der(0x30, &[tbs, b"\x30\0\x03\x01\0"])
}

fn pem(label: &str, der: &[u8]) -> String {
    format!(
        "-----BEGIN {label}-----\r\n{}\r\n-----END {label}-----\r\n",
        to_base64(der)
    )
}

fn ct_entry(tbs: &[u8], is_precertificate: bool) -> Vec<u8> {
    let (kind, der) = if is_precertificate {
        ([&[0, 1][..], &[9; 32]].concat(), tbs.to_vec())
    } else {
        (vec![0, 0], certificate(tbs))
    };
    [
        &[0; 8][..],
        &kind,
        &(der.len() as u32).to_be_bytes()[1..],
        &der,
        &[0, 0],
    ]
    .concat()
}

fn rekor_entry(verifier: &str, der: &[u8]) -> Vec<u8> {
    let signature = json!({ "verifier": { verifier: { "rawBytes": to_base64(der) } } });
    let entry = json!({ "data": { "digest": Hash::of("artifact") }, "signature": signature });
    json!({ "spec": { "hashedRekordV002": entry } })
        .to_string()
        .into()
}

#[test]
fn a_module_path_matches_itself_and_those_below_it() {
    let list: sumdb::Modules = watching(&[" Example.com/app/ ", "other.org/..."]);
    let record =
        |module: &str| format!("{module} v1.0.0 {H1}\n{module} v1.0.0/go.mod {H1}\n").into_bytes();
    for module in ["example.com/app", "example.com/app/v2", "example.com/APP"] {
        assert_eq!(found(&list, &record(module)), ["example.com/app"]);
    }
    for module in ["example.com/apple", "example.com", "x.org/example.com/app"] {
        assert!(found(&list, &record(module)).is_empty(), "{module}");
    }
    assert_eq!(
        found(&list, &[record("a.org/b"), record("other.org/c")].concat()),
        ["other.org"]
    );
    assert!(list.matches(b"\xff\n", &Known::default()).is_err());
    assert!(
        sumdb::Modules::default()
            .add("example.com/app@v1.0.0")
            .is_err()
    );

    let own = record("example.com/app");
    let zip = format!("example.com/app v1.0.0 {H1}\n");
    assert!(found_unless(&list, &own, &zip).is_empty());
    for known in [
        zip.replace("v1.0.0", "v1.0.0/go.mod"),
        format!("{zip}example.com/app v1.0.0/go.mod h1:other"),
    ] {
        assert_eq!(found_unless(&list, &own, &known).len(), 1, "{known}");
    }
    let tile = [&own[..], b"\n", &own].concat();
    assert_eq!(sumdb::split_record(&tile), Some((&own[..], &own[..])));
    assert_eq!(sumdb::split_record(&own), None);
}

#[test]
fn a_dns_name_matches_its_subdomains_and_the_wildcards_that_cover_it() {
    let list: static_ct::Names = watching(&["WWW.Example.com.", "*.bücher.example"]);
    for (name, expected) in [
        ("www.example.com", true),
        ("a.b.WWW.example.com.", true),
        ("*.www.example.com", true),
        ("*.example.com", true),
        ("w*.example.com", true),
        ("www.example.com\0.evil.test", true),
        ("shop.xn--bcher-kva.example", true),
        ("example.com", false),
        ("*.com", false),
        ("awww.example.com", false),
        ("www.example.com.evil.test", false),
    ] {
        for is_precertificate in [false, true] {
            for tbs in [
                tbs(1, "", &[(0x82, "other.test"), (0x82, name)], &[]),
                tbs(1, name, &[], &[]),
            ] {
                let matches = found(&list, &ct_entry(&tbs, is_precertificate));
                assert_eq!(matches.len(), usize::from(expected), "{name}");
            }
        }
    }
    for watch in ["https://example.com", "", "a b", "10.0.0.1", "a..b"] {
        assert!(static_ct::Names::default().add(watch).is_err(), "{watch}");
    }
}

#[test]
fn a_known_certificate_covers_its_precertificate_and_no_other_key() {
    let list: static_ct::Names = watching(&["example.com"]);
    let own = tbs(1, "example.com", &[], &[]);
    for known in [
        pem("CERTIFICATE", &certificate(&own)),
        pem("PUBLIC KEY", &spki(1)),
        format!("# Ours\r{}\r", Hash::of(spki(1)).to_hex()),
    ] {
        assert!(found_unless(&list, &ct_entry(&own, true), &known).is_empty());
        assert!(found_unless(&list, &ct_entry(&own, false), &known).is_empty());
        assert_eq!(
            found_unless(
                &list,
                &ct_entry(&tbs(2, "example.com", &[], &[]), true),
                &known
            )
            .len(),
            1
        );
    }
    assert_eq!(
        Known::default()
            .add("# mine\n\nexample.com")
            .unwrap_err()
            .line,
        3
    );
}

#[test]
fn a_changed_ct_entry_is_read_or_unparsable_and_a_short_tile_is_incomplete() {
    let list: static_ct::Names = watching(&["example.com"]);
    let entry = ct_entry(&tbs(1, "a", &[(0x82, "example.com")], &[]), true);
    let tile = [&entry[..], b"\0\0\x01p", b"\0\x02ch"].concat();
    assert_eq!(static_ct::split_entry(&tile), Some((&entry[..], &[][..])));
    assert!((0..tile.len()).all(|length| static_ct::split_entry(&tile[..length]).is_none()));
    let unparsable = (0..entry.len()).filter(|at| {
        let mut changed = entry.clone();
        changed[*at] ^= 0x81;
        list.matches(&changed, &Known::default()).is_err()
    });
    assert!((20..entry.len() / 2).contains(&unparsable.count()));
}

#[test]
fn a_rekor_identity_matches_under_its_issuer_and_a_key_in_either_place() {
    const WORKFLOW: &str = "https://github.com/org/app/.github/workflows/r.yml@refs/tags/v1";
    let issuer = der(
        0x30,
        &[
            b"\x06\x0a\x2b\x06\x01\x04\x01\x83\xbf\x30\x01\x08",
            &der(4, &[&der(0x0c, &[b"https://id.example"])]),
        ],
    );
    let signed_by = |tag, name| {
        rekor_entry(
            "x509Certificate",
            &certificate(&tbs(1, "", &[(tag, name)], &issuer)),
        )
    };
    let email = signed_by(0x81, "Ada@example.com");
    let workflow = signed_by(0x86, WORKFLOW);
    let key = pem("PUBLIC KEY", &spki(1));
    for (watch, entry, expected) in [
        ("ada@example.com", &email, true),
        ("ada@example.com  https://id.example/", &email, true),
        ("ada@example.com https://other.example", &email, false),
        ("*@example.com", &email, true),
        ("*@ample.com", &email, false),
        (WORKFLOW, &workflow, true),
        ("https://github.com/org/*", &workflow, true),
        ("https://github.com/or/*", &workflow, false),
        (&key, &email, true),
        (&key, &rekor_entry("publicKey", &spki(1)), true),
        (&key, &rekor_entry("publicKey", &spki(2)), false),
    ] {
        let list: rekor::Signers = watching(&[watch]);
        assert_eq!(found(&list, entry).len(), usize::from(expected), "{watch}");
        let known = format!("{}  artifact.tar", Hash::of("artifact").to_hex());
        assert!(found_unless(&list, entry, &known).is_empty());
    }
    let list: rekor::Signers = watching(&[&key]);
    let signatures = [2, 1, 1]
        .map(|seed| json!({ "verifier": { "publicKey": { "rawBytes": to_base64(spki(seed)) } } }));
    let dsse = json!({ "spec": { "dsseV002": { "signatures": signatures } } }).to_string();
    assert_eq!(found(&list, dsse.as_bytes()).len(), 1);
    for entry in [
        &b"{}"[..],
        b"\xff",
        &rekor_entry("x509Certificate", b"no"),
        &rekor_entry("pgp", b""),
    ] {
        assert!(list.matches(entry, &Known::default()).is_err());
    }
}

#[test]
fn a_rekor_watch_is_taken_only_if_a_certificate_could_match_it() {
    let is_taken = |watch| rekor::Signers::default().add(watch).is_ok();
    for watch in [
        "ada@*",
        "ada!example.com",
        "41898282+github-actions[bot]@users.noreply.github.com",
        "spiffe://example.com/app",
        "https://gitlab.com/org/app//.gitlab-ci.yml@* https://gitlab.com",
    ] {
        assert!(is_taken(watch), "{watch}");
    }
    for watch in [
        "cosign.pub",
        "*",
        "https://github.com/org*",
        "@example.com",
        "a@b c",
        "\"ada@example.com\"",
        "<ada@example.com>",
        "mailto:ada@example.com",
        "ada@example.com,",
        "ada@example.com,bob@example.com",
        "ada@example.com;https://id.example",
        "ada@example.com https://id.example,",
        "https://a.example/app,https://id.example",
        "^ada@example\\.com$",
        "https://github\\.com/org/*",
        "\u{feff}ada@example.com",
    ] {
        assert!(!is_taken(watch), "{watch}");
    }
}

#[test]
fn a_sigsum_leaf_matches_by_key_or_hash_and_a_forged_one_is_never_known() {
    let submitter = signer(1);
    let file = Hash::of("file");
    let checksum = Hash::of(file);
    let leaf = Leaf {
        checksum,
        signature: submitter.sign(&[b"sigsum.org/v1/tree-leaf\0", &checksum.0[..]].concat()),
        key_hash: Hash::of(submitter.vkey().public()),
    };
    let forged = Leaf {
        signature: [1; 64],
        ..leaf.clone()
    };
    let by_key: sigsum::Submitters = watching(&[&hex::encode_upper(submitter.vkey().public())]);
    let by_hash: sigsum::Submitters = watching(&[&leaf.key_hash.to_hex()]);
    let said = |list: &sigsum::Submitters, leaf: &Leaf| {
        list.matches(&leaf.to_bytes(), &Known::default())
            .unwrap()
            .remove(0)
            .description
    };
    assert!(said(&by_key, &leaf).ends_with("its signature verifies"));
    assert!(said(&by_key, &forged).contains("does NOT verify"));
    assert!(said(&by_hash, &leaf).contains("not checked"));
    for known in [file, checksum] {
        assert!(found_unless(&by_key, &leaf.to_bytes(), &known.to_hex()).is_empty());
        assert_eq!(
            found_unless(&by_key, &forged.to_bytes(), &known.to_hex()).len(),
            1
        );
    }
}

#[test]
fn a_list_gives_its_shards_in_use_and_names_what_cannot_be_read() {
    let now = "2027-01-01T00:00:00Z".parse().unwrap();
    let tiled = |name: &str, state: &str, end: &str| {
        json!({
            "key": to_base64(spki(1)), "state": { state: {} }, "temporal_interval": { "end_exclusive": end },
            "submission_url": format!("https://ct.example/{name}/"), "monitoring_url": format!("https://mon.example/{name}/"),
        })
    };
    let tiled_logs = [
        tiled("a", "usable", "2027-07-01"),
        tiled("b", "retired", "2027-07-01"),
        tiled("c", "usable", "2026-07-01"),
    ];
    let text = json!({ "operators": [{ "tiled_logs": tiled_logs, "logs": [{ "url": "https://old.example/" }] }] }).to_string();
    let list = List::parse(text.as_bytes(), ListKind::StaticCt, now).unwrap();
    let shards: Vec<_> = list
        .shards
        .iter()
        .map(|shard| (shard.key.name(), shard.url.as_str()))
        .collect();
    assert_eq!(shards, [("ct.example/a", "https://mon.example/a/")]);
    assert_eq!(list.unreadable[0].url, "https://old.example/");
    assert!(List::parse(text.as_bytes(), ListKind::Rekor, now).is_err());
}
