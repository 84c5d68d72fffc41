//! Concurrent forks, replays and rollbacks, with the witness killed again and again, against a model: all that is
//! cosigned for a log lies on one history, and nothing cosigned is forgotten.

use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use fastrand::Rng;

use crate::support;
use crate::support::disk::Disk;
use crate::support::witness::{Log, Site};

const LOGS: usize = 4;
const CLIENTS: u64 = 8;
/// Logs are replaced this often, which keeps their trees small.
const KILLS_PER_GENERATION: u64 = 10;

on_each_store!(holds_through_ten_kills);

fn holds_through_ten_kills(site: Site) {
    run(&site, 10, |_| ());
}

#[test]
#[ignore = "needs a few minutes"]
fn holds_through_many_kills() {
    run(&Site::sqlite(), setting("KILLS").unwrap_or(100), |_| ());
}

/// `kill -9` leaves the page cache, and so hides a missing fsync.
#[test]
#[ignore = "needs root, a loop device and xfs_io"]
fn holds_through_power_cuts() {
    let mut site = Site::sqlite();
    let disk = Disk::ext4(&site.state);
    site.state.push("new/folder");
    run(&site, setting("KILLS").unwrap_or(30), |rng| {
        disk.cut_power(&site.state, rng)
    });
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(format!("ONLOOKER_TEST_{name}"))
        .ok()
        .map(|value| value.parse().unwrap())
}

/// A history and a size.
type Head = (Log, u64);

struct Model {
    /// The largest tree that was cosigned.
    cosigned: Head,
    /// Larger trees that got no answer, any of which the witness may hold.
    in_doubt: Vec<Head>,
}

impl Model {
    fn record(&mut self, head: Head) {
        let (larger, smaller) = if head.1 > self.cosigned.1 {
            (&head, &self.cosigned)
        } else {
            (&self.cosigned, &head)
        };
        assert_eq!(
            larger.0.text(smaller.1),
            smaller.0.text(smaller.1),
            "a fork was cosigned"
        );
        self.cosigned = larger.clone();
        self.in_doubt.retain(|doubted| doubted.1 > self.cosigned.1);
    }

    /// The old size and the tree of a request.
    fn pick(&self, rng: &mut Rng) -> (u64, Head) {
        let (log, size) = self
            .in_doubt
            .get(rng.usize(..=self.in_doubt.len()))
            .unwrap_or(&self.cosigned);
        let grown = size + rng.u64(1..4);
        let earlier = rng.u64(..=*size);
        match rng.u8(..8) {
            0 => (*size, (log.clone(), *size)),
            1 => (earlier, (log.clone(), earlier)),
            2 => (earlier, (log.fork(earlier, rng.u64(..)), grown)),
            3 => (
                *size,
                (log.fork(earlier, rng.u64(..)), rng.u64(*size..=grown)),
            ),
            _ => (*size, (log.fork(*size, rng.u64(..)), grown)),
        }
    }
}

fn run(site: &Site, kills: u64, after_kill: impl Fn(&mut Rng)) {
    let seed = setting("SEED").unwrap_or(1);
    let mut rng = Rng::with_seed(seed);
    for generation in 0..kills.div_ceil(KILLS_PER_GENERATION) {
        let logs: [_; LOGS] =
            std::array::from_fn(|n| Log::new(&format!("model.example/{seed}/{generation}/{n}")));
        let models = logs.clone().map(|log| {
            Mutex::new(Model {
                cosigned: (log, 0),
                in_doubt: Vec::new(),
            })
        });
        let mut witness = site.start_with(&logs.each_ref(), &[]);
        for _ in 0..KILLS_PER_GENERATION {
            let cosigned = AtomicU64::new(0);
            let killed = AtomicBool::new(false);
            let enough = rng.u64(5..60);
            thread::scope(|scope| {
                let clients: Vec<_> = (0..CLIENTS)
                    .map(|_| {
                        let mut rng = rng.fork();
                        let models = &models;
                        let cosigned = &cosigned;
                        let killed = &killed;
                        scope.spawn(move || {
                            while !killed.load(SeqCst) {
                                cosigned.fetch_add(
                                    step(site, &models[rng.usize(..LOGS)], &mut rng).into(),
                                    SeqCst,
                                );
                            }
                        })
                    })
                    .collect();
                let started = std::time::Instant::now();
                let has_failed = thread::ScopedJoinHandle::is_finished;
                while cosigned.load(SeqCst) < enough
                    && started.elapsed() < support::DEADLINE
                    && !clients.iter().any(has_failed)
                {
                    thread::sleep(std::time::Duration::from_micros(200));
                }
                witness.signal(rustix::process::Signal::KILL);
                killed.store(true, SeqCst);
            });
            assert!(
                cosigned.into_inner() >= enough,
                "the witness stopped cosigning"
            );
            drop(witness);
            after_kill(&mut rng);
            witness = site.start(&[]);
            for (log, model) in logs.iter().zip(&models) {
                let held = site.held(log);
                let model = model.lock().unwrap();
                let possible = model
                    .in_doubt
                    .iter()
                    .chain([&model.cosigned])
                    .any(|head| head.1 == held);
                assert!(
                    possible,
                    "it holds {held} after cosigning {}",
                    model.cosigned.1
                );
            }
        }
    }
}

/// Sends one request, checks the answer, and says whether it was a cosignature.
fn step(site: &Site, model: &Mutex<Model>, rng: &mut Rng) -> bool {
    let (floor, (old, head)) = {
        let model = model.lock().unwrap();
        (model.cosigned.1, model.pick(rng))
    };
    let body = head.0.request(old, head.1);
    let reply = support::http::request(
        site.address,
        "POST",
        "/add-checkpoint",
        &[],
        body.as_bytes(),
    );
    let Some(reply) = reply.ok().filter(|reply| reply.body.ends_with(b"\n")) else {
        model.lock().unwrap().in_doubt.push(head);
        return false;
    };
    match reply.status {
        200 => {
            assert!(old >= floor, "a step from {old} was cosigned after {floor}");
            site.expect_cosigned(&head.0.text(head.1), &reply);
            model.lock().unwrap().record(head);
        }
        409 => assert!(
            reply.text().trim_end().parse::<u64>().unwrap() >= floor,
            "the witness went back"
        ),
        status => assert_eq!(status, 422, "{}", reply.text()),
    }
    reply.status == 200
}
