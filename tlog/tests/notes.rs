//! Keys, notes, forks, lists, policies and offline proofs.
#![cfg(test)]

use aws_lc_rs::signature::{KeyPair, ML_DSA_44_SIGNING, PqdsaKeyPair};
use onlooker_tlog::merkle::{self, Path, Tree};
use onlooker_tlog::tlog_proof::{HEADER, TlogProof, TlogProofError};
use onlooker_tlog::*;

const ORIGIN: &str = "log.example/a";

fn signer(name: &str) -> Signer {
    Signer::new(name, &Hash::of(name).0).unwrap()
}

fn open(note: &str, witnesses: &[VerifierKey]) -> Result<SignedCheckpoint, NoteError> {
    SignedCheckpoint::open(note.as_bytes(), ORIGIN, [signer(ORIGIN).vkey()], witnesses)
}

fn note(entries: &[&str], witnesses: &[&str]) -> String {
    let text = entries.iter().collect::<Tree>().checkpoint(ORIGIN).text();
    witnesses
        .iter()
        .fold(signer(ORIGIN).sign_note(&text), |note, name| {
            note + &signer(name).cosign(&text, 7)
        })
}

fn witness_key(name: &str) -> VerifierKey {
    signer(name).cosignature_vkey().clone()
}

#[test]
fn a_vkey_reads_back_and_names_what_is_wrong() {
    let vkey = signer(ORIGIN).vkey().to_string();
    assert_eq!(
        format!(" {vkey}\r\n").parse::<VerifierKey>().as_ref(),
        Ok(signer(ORIGIN).vkey())
    );
    assert_eq!(format!("x{vkey}").parse::<VerifierKey>(), Err(KeyError::Id));
    assert_eq!(
        format!("PRIVATE+KEY+{vkey}").parse::<VerifierKey>(),
        Err(KeyError::Private)
    );
    let mut unreduced = [0xff; 32];
    (unreduced[0], unreduced[31]) = (0xf0, 0x7f);
    for weak in [[0; 32], unreduced] {
        assert_eq!(
            VerifierKey::new("a", KeyType::Ed25519, &weak),
            Err(KeyError::Material(KeyType::Ed25519))
        );
    }
}

#[test]
fn no_changed_byte_of_a_note_keeps_both_signatures() {
    let note = note(&["a"], &["w"]);
    let pinned = [witness_key("w")];
    assert_eq!(open(&note, &pinned).unwrap().note(), note);
    for at in 0..note.len() {
        let mut changed = note.clone().into_bytes();
        changed[at] ^= 1;
        let opened = SignedCheckpoint::open(&changed, ORIGIN, [signer(ORIGIN).vkey()], &pinned);
        assert!(
            !opened.is_ok_and(|opened| opened.cosignatures().len() == 1),
            "byte {at}"
        );
    }
}

#[test]
fn unknown_lines_are_dropped_and_a_repeated_witness_is_refused() {
    assert_eq!(
        open(&note(&["a"], &["x", "w"]), &[witness_key("w")])
            .unwrap()
            .note(),
        note(&["a"], &["w"])
    );
    assert!(matches!(
        open(&note(&["a"], &["w", "w"]), &[witness_key("w")]),
        Err(NoteError::SignedTwice(_))
    ));
}

#[test]
fn only_notes_that_contradict_each_other_prove_a_fork() {
    let [small, same, large] =
        [&["a", "b"][..], &["a", "x"], &["a", "x", "c"]].map(|e| open(&note(e, &[]), &[]).unwrap());
    let proof = vec![merkle::leaf_hash(b"c")];
    assert_eq!(Fork::new(&same, &large, same.root, proof.clone()), None);
    assert_eq!(Fork::new(&same, &large, small.root, proof.clone()), None);
    assert_eq!(Fork::new(&small, &small, small.root, Vec::new()), None);
    for fork in [
        Fork::new(&small, &large, same.root, proof),
        Fork::new(&small, &same, same.root, Vec::new()),
    ] {
        let fork = fork.unwrap();
        assert!(
            fork.verify(ORIGIN, &[signer(ORIGIN).vkey().clone()], &[])
                .is_ok()
        );
        assert!(
            fork.verify(ORIGIN, &[signer("other").vkey().clone()], &[])
                .is_err()
        );
    }
}

#[test]
fn a_list_reads_as_typed_and_errors_name_the_line() {
    let vkey = signer(ORIGIN).vkey().to_string();
    let list = format!(
        "\u{feff}# c\r\nlogs/v0 \r\n\r\n VKEY  {vkey}\r\norigin a b\r\nqpd\t5\r\ncontact me"
    );
    let logs = log_list::parse(&list).unwrap();
    assert_eq!(
        (logs.len(), logs[0].origin.as_str(), logs[0].qpd),
        (1, "a b", 5)
    );
    assert_eq!(
        log_list::parse(&list.replace("\t5", " 0"))
            .unwrap_err()
            .line,
        6
    );
    assert_eq!(
        log_list::parse(&list.replace("a b", "a\tb"))
            .unwrap_err()
            .line,
        5
    );
    assert!(log_list::parse("").is_err());
}

#[test]
fn lines_may_all_end_in_a_carriage_return_but_not_only_some() {
    let list = format!(
        "# c\nlogs/v0\nvkey {}\nqpd 5\ncontact me\n",
        signer(ORIGIN).vkey()
    );
    assert_eq!(
        log_list::parse(&list.replace('\n', "\r")).unwrap(),
        log_list::parse(&list).unwrap()
    );
    let policy = format!("# c\nwitness w {}\nquorum w\n", witness_key("w"));
    assert_eq!(
        Policy::parse(&(policy.replace('\n', "\r") + "\n")).unwrap(),
        Policy::parse(&policy).unwrap()
    );
    let mixed = Policy::parse("\n# c\rquorum none\nquorum none\n").unwrap_err();
    assert!(mixed.line == 2 && mixed.problem.contains("carriage return"));
}

#[test]
fn a_nested_quorum_needs_each_group() {
    let witnesses = ["a", "b", "c", "d"]
        .map(|name| format!("witness {name} {}\n", witness_key(name)))
        .concat();
    let policy = Policy::parse(&format!(
        "{witnesses}group x 2 a b c\ngroup both all x d\nquorum both\n"
    ))
    .unwrap();
    let met = |names: &str| policy.is_quorum(|key| names.contains(key.name()));
    assert_eq!(
        ["abd", "bcd", "abc", "ad", ""].map(met),
        [true, true, false, false, false]
    );
    assert_eq!(policy.fewest_required(), 3);
    for wrong in [
        "",
        "quorum z",
        "group x 3 a b\nquorum x",
        "group x any a a\nquorum x",
        "quorum a\nquorum b",
    ] {
        assert!(
            Policy::parse(&format!("{witnesses}{wrong}")).is_err(),
            "{wrong}"
        );
    }
}

#[test]
fn one_public_key_counts_once_toward_a_threshold() {
    let keys = [
        witness_key("a"),
        witness_key("a").renamed("alias").unwrap(),
        witness_key("b"),
    ];
    let policy = Policy::threshold(keys.clone(), 2);
    assert!(!policy.is_quorum(|key| key.name() != "b"));
    assert!(policy.is_quorum(|key| key.name() != "a"));
    assert!(Policy::threshold(keys.clone(), 0).is_quorum(|_| false));
    assert!(
        !Policy::threshold(keys, 0)
            .at_least_one()
            .is_quorum(|_| false)
    );
}

#[test]
fn keys_with_one_name_are_one_witness() {
    let [old, other] = ["a", "b"].map(witness_key);
    let new = witness_key("rotated").renamed("a").unwrap();
    let policy = Policy::threshold([old.clone(), other.clone(), new.clone()], 2);
    assert!(!policy.is_quorum(|key| key.name() == "a"));
    assert!(policy.is_quorum(|key| *key != old));
    // The last key shares its name with the first, and its public key with the second.
    let link = other.renamed("a").unwrap();
    assert!(!Policy::threshold([old, other, link], 2).is_quorum(|_| true));
}

#[test]
fn a_comment_after_a_definition_is_named_as_the_cause() {
    let key = witness_key("w");
    for text in [
        format!("witness w {key} https://w.example #main\nquorum w"),
        format!("witness w {key}\ngroup g any w # ours\nquorum g"),
        format!("witness w {key}\nquorum w # ours"),
    ] {
        let error = Policy::parse(&text).unwrap_err();
        assert!(error.problem.contains("comment"), "{error}");
    }
}

#[test]
fn a_subtrees_signature_is_no_cosignature_and_time_zero_dates_nothing() {
    let pair = PqdsaKeyPair::from_seed(&ML_DSA_44_SIGNING, &[7; 32]).unwrap();
    let key = VerifierKey::new("w", KeyType::MlDsa44, pair.public_key().as_ref()).unwrap();
    let head = ["a", "b"].iter().collect::<Tree>().checkpoint(ORIGIN);
    let log = signer(ORIGIN);
    let dates = |line: String| {
        let note = log.sign_note(&head.text()) + &line;
        let opened = SignedCheckpoint::open(
            note.as_bytes(),
            ORIGIN,
            [log.vkey()],
            [&key, &witness_key("e")],
        )
        .unwrap();
        opened
            .cosignatures()
            .iter()
            .map(|line| line.signed_at())
            .collect::<Vec<_>>()
    };
    let ml_dsa_line = |time| {
        let message = cosignature::subtree_message("w", time, ORIGIN, 0..2, &head.root).unwrap();
        let mut signature = vec![0; ML_DSA_44_SIGNING.signature_len()];
        pair.sign(&message, &mut signature).unwrap();
        cosignature::line(&key, time, &signature)
    };
    assert_eq!(dates(ml_dsa_line(5)), [Some(5)]);
    assert_eq!(dates(ml_dsa_line(0)), []);
    assert_eq!(dates(signer("e").cosign(&head.text(), 0)), [None]);
}

#[test]
fn an_offline_proof_needs_its_leaf_and_its_quorum() {
    let entries = ["a", "b", "c"];
    let bare_key = hex::encode(witness_key("w").public());
    let policy = Policy::parse(&format!(
        "log {}\nwitness W {bare_key}\nquorum W",
        signer(ORIGIN).vkey()
    ))
    .unwrap();
    let hashes = entries
        .iter()
        .collect::<Tree>()
        .proof(&Path::inclusion(1, 3).unwrap())
        .unwrap();
    let verify = |entry: &[u8], witnesses| {
        let text = format!(
            "{HEADER}extra AA==\nindex 1\n{}\n{}\n\n{}",
            hashes[0],
            hashes[1],
            note(&entries, witnesses)
        );
        TlogProof::parse(&text)?
            .verify(&merkle::leaf_hash(entry), &policy)
            .map(|checkpoint| checkpoint.size)
    };
    assert_eq!(verify(b"b", &["w"]), Ok(3));
    assert_eq!(verify(b"b", &["x"]), Err(TlogProofError::Quorum));
    assert!(matches!(
        verify(b"c", &["w"]),
        Err(TlogProofError::Inclusion(_))
    ));
}
