//! A seeded simulation of the real monitor through years of a log's life.
//!
//! Each seed gives a run of honest events ([`events`]) and, in half the runs, one [`misbehaviour`]. The [`invariants`]
//! are checked after every poll and at the end. A seed always gives the same run, and one that fails prints its story:
//!
//! ```text
//! SEEDS=4711 cargo test --release --test simulation -- --ignored
//! SEEDS=0..10000 cargo test --release --test simulation -- --ignored
//! ```

#![cfg(test)]

mod auditor;
mod events;
#[path = "../verify/export.rs"]
mod export;
mod invariants;
mod life;
mod misbehaviour;
mod network;
mod operator;
mod signer;
#[path = "../support/mod.rs"]
mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::thread;

use onlooker_host::client::{Client, ClientOptions};

use crate::life::Life;

/// How many of the failing seeds print their whole story.
const STORIES_PRINTED: usize = 3;

struct Failure {
    seed: u64,
    broken: String,
    story: String,
}

fn simulate(seed: u64) -> Result<(), Failure> {
    let mut life = Life::new(seed);
    let broken = match catch_unwind(AssertUnwindSafe(|| life.live())) {
        Ok(Ok(())) => return Ok(()),
        Ok(Err(broken)) => format!("{broken:#}"),
        Err(_) => "a panic".into(),
    };
    Err(Failure {
        seed,
        broken,
        story: life.story.with_journal(),
    })
}

fn all_hold(seeds: impl Iterator<Item = u64> + Send) {
    // Clients share their root certificates for as long as one of them lives, and reading those is slow.
    let _client = Client::new(&ClientOptions::default()).unwrap();
    let seeds = Mutex::new(seeds);
    let next_seed = || seeds.lock().unwrap().next();
    let failures = Mutex::new(Vec::new());
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let outcome = simulate(seed);
                    failures.lock().unwrap().extend(outcome.err());
                }
            });
        }
    });
    let mut failures = failures.into_inner().unwrap();
    failures.sort_by_key(|failure| failure.seed);
    for failure in failures.iter().take(STORIES_PRINTED) {
        let Failure {
            seed,
            broken,
            story,
        } = failure;
        eprintln!("The story of seed {seed}:\n{story}{broken}\n");
    }
    for failure in &failures {
        eprintln!(
            "seed {}: {}",
            failure.seed,
            failure.broken.replace('\n', " ")
        );
    }
    assert!(failures.is_empty(), "{} seed(s) failed", failures.len());
}

#[test]
fn the_invariants_hold_for_a_few_seeds() {
    all_hold(0..8);
}

#[test]
fn the_invariants_hold_for_rare_overlaps() {
    let fork_whose_tiles_go_missing = [1347, 1641];
    let clock_behind_after_a_pause = [1850, 2309, 4089];
    let restore_between_two_new_origins = [3166, 6191];
    let restore_after_retiring_with_leaves_unread = [5092, 6300];
    let records_read_after_a_registry_is_lost = [6600];
    let seeds = [
        &fork_whose_tiles_go_missing[..],
        &clock_behind_after_a_pause,
        &restore_between_two_new_origins,
        &restore_after_retiring_with_leaves_unread,
        &records_read_after_a_registry_is_lost,
    ];
    all_hold(seeds.concat().into_iter());
}

/// `SEEDS` is one seed, or a range such as `0..10000`.
#[test]
#[ignore = "takes half a minute"]
fn the_invariants_hold_for_many_seeds() {
    let seeds = std::env::var("SEEDS").unwrap_or("0..200".into());
    let number = |text: &str| text.trim().parse::<u64>().expect("SEEDS");
    all_hold(match seeds.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&seeds)..number(&seeds) + 1,
    });
}

#[test]
fn a_seed_replays_exactly() {
    for seed in [8, 9] {
        let [first, second] = [(); 2].map(|()| {
            let mut life = Life::new(seed);
            life.live().unwrap();
            life.story.events()
        });
        assert_eq!(first, second);
    }
}
