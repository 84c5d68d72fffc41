//! What the witness needs from a store, on both. Each test gets two handles, as two processes would have.

use std::sync::Arc;

use onlooker_tlog::Hash;
use onlooker_witness::log::{Log, Source};
use onlooker_witness::state::StateOptions;
use onlooker_witness::store::postgres::DatabaseOptions;
use onlooker_witness::store::{Fact, IncidentRow, Incidents, Logs, PAGE, Row, Store};
use tokio::task::JoinSet;

use crate::rig::Witness;
use crate::support::DEADLINE;
use crate::support::postgres::Postgres;

type Handles = [Arc<dyn Store>; 2];

async fn open(witness: &Witness) -> Handles {
    witness.set_up(&["init"]).expect_code(0);
    let database = witness.database.as_ref().map(|url| url.parse().unwrap());
    let database = DatabaseOptions {
        database,
        database_timeout: DEADLINE,
    };
    let options = StateOptions {
        state: witness.path("state"),
        database,
    };
    [options.open().await.unwrap(), options.open().await.unwrap()]
}

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                let witness = Witness::of(&[]);
                $test(open(&witness).await).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            #[ignore = "needs PostgreSQL"]
            async fn postgres() {
                let postgres = Postgres::start();
                let witness = Witness::of(&[]).on(postgres.url());
                $test(open(&witness).await).await;
            }
        }
    )*};
}

on_both_stores!(
    an_insert_never_replaces,
    one_of_many_swaps_from_a_row_wins,
    pages_and_counts_agree,
    only_lapsed_registrations_are_dropped,
    facts_are_sets,
    incidents_are_capped_and_delivered_by_channel,
);

fn log(number: usize) -> Log {
    Log::new(format!("log {number} — '); \\"), Vec::new(), Source::List)
}

fn row(number: usize, contact: &str) -> Row {
    Row::of(&Log {
        contact: contact.into(),
        ..log(number)
    })
    .unwrap()
}

async fn an_insert_never_replaces([first, second]: Handles) {
    assert_eq!(first.get(log(1).id()).await.unwrap(), None);
    assert!(!first.swap(row(1, "a").digest, row(1, "b")).await.unwrap());
    assert_eq!(first.insert(vec![row(1, "a\0")]).await.unwrap(), []);
    assert_eq!(
        second.insert(vec![row(2, "b"), row(1, "b")]).await.unwrap(),
        [row(1, "a\0")]
    );
    assert_eq!(first.get(log(2).id()).await.unwrap(), Some(row(2, "b")));
    assert_eq!(first.insert(Vec::new()).await.unwrap(), []);
}

async fn one_of_many_swaps_from_a_row_wins(stores: Handles) {
    const LOGS: usize = 50;
    let mut heads: Vec<_> = (0..LOGS).map(|number| row(number, "")).collect();
    stores[0].insert(heads.clone()).await.unwrap();
    let mut random = fastrand::Rng::with_seed(1);
    for round in 0..10 {
        let mut racers: Vec<_> = (0..6 * LOGS).collect();
        random.shuffle(&mut racers);
        let mut race = JoinSet::new();
        for racer in racers {
            let store = stores[random.usize(..2)].clone();
            let number = racer % LOGS;
            let was = heads[number].digest;
            let new = row(number, &format!("{round} {racer}"));
            race.spawn(async move {
                store
                    .swap(was, new.clone())
                    .await
                    .unwrap()
                    .then_some((number, new))
            });
        }
        let mut winners: Vec<_> = race.join_all().await.into_iter().flatten().collect();
        winners.sort_by_key(|&(number, _)| number);
        assert!(winners.iter().map(|&(number, _)| number).eq(0..LOGS));
        heads = winners.into_iter().map(|(_, row)| row).collect();
        for head in &heads {
            assert_eq!(
                stores[round % 2].get(head.id).await.unwrap().as_ref(),
                Some(head)
            );
        }
    }
}

async fn pages_and_counts_agree([first, second]: Handles) {
    let sponsor = |number: usize| [None, Some(Hash([1; 32])), Some(Hash([2; 32]))][number % 3];
    let mut rows: Vec<_> = (0..6 * PAGE + 1)
        .map(|n| {
            Row::of(&Log {
                sponsor: sponsor(n),
                ..log(n)
            })
            .unwrap()
        })
        .collect();
    first.insert(rows.clone()).await.unwrap();
    rows.sort_by_key(|row| row.id);
    for which in [Logs::All, Logs::Registered, Logs::SponsoredBy([1; 32])] {
        rows.retain(|row| match which {
            Logs::All => true,
            Logs::Registered => row.sponsor.is_some(),
            Logs::SponsoredBy(id) => row.sponsor == Some(id),
        });
        let mut after = None;
        for page in rows.chunks(PAGE).chain([&[][..]]) {
            assert!(second.logs(which, after).await.unwrap() == page);
            after = page.last().map(|row| row.id);
        }
        assert_eq!(second.count(which).await.unwrap(), rows.len() as u64);
    }
}

async fn only_lapsed_registrations_are_dropped([first, second]: Handles) {
    let registered = |number, expires| {
        Row::of(&Log {
            sponsor: Some(Hash([1; 32])),
            expires,
            ..log(number)
        })
        .unwrap()
    };
    let unsponsored = Row::of(&Log {
        expires: Some(1),
        ..log(3)
    })
    .unwrap();
    let rows = vec![
        registered(0, Some(9)),
        registered(1, Some(10)),
        registered(2, Some(9)),
        unsponsored,
    ];
    first.insert(rows.clone()).await.unwrap();
    assert!(
        first
            .swap(rows[2].digest, registered(2, None))
            .await
            .unwrap()
    );
    assert_eq!(
        (
            second.drop_expired(10).await.unwrap(),
            second.drop_expired(10).await.unwrap()
        ),
        (1, 0)
    );
    assert_eq!(
        (
            first.get(rows[0].id).await.unwrap(),
            first.count(Logs::All).await.unwrap()
        ),
        (None, 3)
    );
}

async fn facts_are_sets([first, second]: Handles) {
    let long: String = (0..100)
        .map(|number| Hash::of([number]).to_string())
        .collect();
    first
        .add_facts(
            Fact::AppliedList,
            vec!["~".into(), long.clone(), "~".into()],
        )
        .await
        .unwrap();
    second
        .add_facts(Fact::AppliedList, vec![long.clone()])
        .await
        .unwrap();
    let mut facts = second.facts(Fact::AppliedList).await.unwrap();
    facts.sort();
    assert_eq!(facts, [long, "~".into()]);
}

async fn incidents_are_capped_and_delivered_by_channel(stores: Handles) {
    let incident = |id, log| IncidentRow {
        id: [id; 32],
        log: [log; 32],
        record: format!("{id}"),
        delivered: 0,
    };
    let mut race = JoinSet::new();
    for id in 1..20 {
        let store = stores[0].clone();
        race.spawn(async move { store.keep(incident(id, 1), 3).await.unwrap() });
    }
    assert_eq!(
        race.join_all()
            .await
            .into_iter()
            .filter(|&kept| kept)
            .count(),
        3
    );

    let [first, second] = stores;
    assert_eq!(
        (
            first.keep(incident(0, 2), 3).await.unwrap(),
            second.keep(incident(0, 2), 3).await.unwrap()
        ),
        (true, false)
    );
    first.mark_delivered([0; 32], 2).await.unwrap();
    assert_eq!(
        second
            .incidents(Incidents::Of([2; 32]), None)
            .await
            .unwrap(),
        [IncidentRow {
            delivered: 2,
            ..incident(0, 2)
        }]
    );
    let count = async |which, after| second.incidents(which, after).await.unwrap().len();
    assert_eq!(
        [
            count(Incidents::Undelivered(1), None).await,
            count(Incidents::Undelivered(2), None).await
        ],
        [4, 3]
    );
    assert_eq!(
        (
            count(Incidents::All, Some([0; 32])).await,
            second.count_incidents().await.unwrap()
        ),
        (3, 4)
    );
}
