use onlooker_tlog::tile::split_entry;
use onlooker_tlog::{Policy, log_list};

use super::super::chain::{Faults, Run};
use super::super::keys::{RecordKey, Signature, check_claims};
use super::super::{LeafType, open_note};
use super::*;

fn busy_log() -> Log {
    let mut log = Log::new("log.example/1", 1_700_000_000).unwrap();
    log.run("acme", "first", 2);
    log.gap();
    log.rotate_key(record_key("second").unwrap());
    log.run("globex", "first", 0);
    log.close();
    log
}

#[test]
fn its_records_are_signed_and_chained() {
    let log = busy_log();
    let bundle = String::from_utf8(
        log.get(&format!("/tile/entries/000.p/{}", log.size()))
            .unwrap(),
    )
    .unwrap();
    let keys = [log.origin(), "second"]
        .map(|label| RecordKey::from_spki(&spki(&record_key(label).unwrap())).unwrap());
    let mut runs = HashMap::<Hash, Run>::new();
    let mut head = ZERO_HASH;
    for (seq, line) in (0..).zip(bundle.lines()) {
        let (record, claim) = Record::parse(line.as_bytes()).unwrap();
        assert_eq!(
            (record.hash_matches, record.seq, record.prev_hash),
            (true, Some(seq), Some(head))
        );
        assert_eq!(
            check_claims(&[claim], |kid| keys.iter().find(|key| key.kid() == *kid)),
            [Signature::Good]
        );
        let run = runs.entry(record.run).or_default();
        let (next, faults) = run.step(&record);
        assert_eq!(faults, Faults::default(), "seq {seq}");
        (*run, head) = (next, record.hash);
    }
    let note = open_note(
        &log.get("checkpoint").unwrap(),
        &[log.vkey().clone()],
        &Policy::default(),
    )
    .unwrap();
    assert_eq!((note.size, bundle.lines().count()), (11, 11));
}

#[test]
fn a_registry_holds_what_is_owed_since_it_began() {
    use LeafType::*;
    let mut log = busy_log();
    let list = String::from_utf8(log.get("logs/v0").unwrap()).unwrap();
    let origins: Vec<_> = log_list::entries(&list)
        .unwrap()
        .map(|entry| entry.unwrap().origin)
        .collect();
    let owed = [
        &[RunRegistered, RunFinal, Gap, KeyRetire, LogClosed][..],
        &[RunRegistered, RunFinal, LogClosed],
    ];
    assert_eq!(origins.len(), 3);
    for (origin, owed) in origins[1..].iter().zip(owed) {
        let folder = origin.strip_prefix(log.origin()).unwrap();
        let bundle = log
            .get(&format!("{folder}/tile/entries/000.p/{}", owed.len()))
            .unwrap();
        let entries = std::iter::successors(split_entry(&bundle), |(_, rest)| split_entry(rest));
        assert_eq!(
            entries
                .map(|(leaf, _)| Leaf::parse(leaf).unwrap().leaf_type)
                .collect::<Vec<_>>(),
            owed
        );
        assert_eq!(
            log.get(&format!("{folder}/tile/0/000.p/{}", owed.len() + 1)),
            None
        );
    }
    assert_eq!(log.drop_leaf("acme").map(|leaf| leaf.seq), Some(10));
    assert_eq!(log.registries["acme"].size(), 4);
}
