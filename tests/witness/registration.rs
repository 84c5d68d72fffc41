//! `POST /register`.

use onlooker_tlog::Hash;
use serde_json::{Value, json};

use crate::support;
use crate::support::witness::{Log, Site};

on_each_store!(
    by_default_only_a_pinned_logs_registries_are_admitted,
    the_first_key_wins_and_holds_its_registries,
    each_network_has_a_limit_and_so_has_the_witness,
    an_unused_registration_is_dropped,
    a_registry_follows_its_log_whenever_it_came,
    pinning_a_registered_log_loses_no_key_of_its_own,
    an_origin_named_after_a_key_is_that_keys_alone,
);

fn by_default_only_a_pinned_logs_registries_are_admitted(site: Site) {
    let pinned = Log::new("pinned.example/log");
    let listed = Log::new("listed.example/log");
    let _witness = site.start_with(
        &[&listed],
        &["--log", &pinned.vkey(), "--max-registries", "2"],
    );
    let below = |path: &str| pinned.renamed(&format!("{}/{path}", pinned.origin));
    for (status, log) in [
        (200, pinned.clone()),
        (409, pinned.rekeyed()),
        (404, Log::new("stranger.example/log")),
        (404, listed.registry(1)),
        (404, below("registry/abc")),
        (404, below(&format!("registry/{}", "A".repeat(32)))),
        (403, pinned.rekeyed().registry(1)),
        (200, pinned.registry(1)),
        (200, pinned.registry(1)),
        (404, pinned.registry(1).registry(1)),
        (200, pinned.registry(2)),
        (403, pinned.registry(3)),
    ] {
        assert_eq!(site.register(&log), status, "{}", log.origin);
    }
    site.cosign(&pinned.registry(1), 0, 4);
    assert_eq!(site.add(&pinned.registry(3), 0, 4).status, 404);
    site.admin(&["logs", "add", &pinned.vkey(), "--qpd", "500"])
        .expect_code(0);
    assert_eq!(site.listed(&pinned.registry(1)).unwrap()["qpd"], 500);
    site.admin(&["logs", "pause", &pinned.origin])
        .expect_code(0);
    assert_eq!(site.add(&pinned.registry(1), 4, 5).status, 403);
}

fn the_first_key_wins_and_holds_its_registries(site: Site) {
    let log = Log::new("open.example/log");
    let listed = Log::new("listed.example/log");
    let _witness = site.start_with(
        &[&listed],
        &["--open-registration", "--max-registries", "1"],
    );
    let changed = |field: &str, value: Value| {
        let mut body: Value = serde_json::from_str(&log.registration()).unwrap();
        body[field] = value;
        support::post(site.address, "/register", body.to_string()).status
    };
    assert_eq!(changed("checkpoint", json!(log.rekeyed().note(0))), 403);
    assert_eq!(
        changed("checkpoint", json!(log.renamed("other.example").note(0))),
        400
    );
    assert_eq!(changed("vkey", json!(log.signer.cosignature_vkey())), 400);
    assert_eq!(changed("origin", json!("other.example")), 400);
    assert_eq!(changed("extra", json!(1)), 400);
    for (status, log) in [
        (400, Log::new(&"x".repeat(256))),
        (200, log.clone()),
        (409, log.rekeyed()),
        (409, listed.rekeyed()),
        (403, log.rekeyed().registry(1)),
        (403, listed.rekeyed().registry(1)),
        (200, log.registry(1)),
        (403, log.registry(2)),
        (200, listed.registry(1)),
    ] {
        assert_eq!(site.register(&log), status, "{}", log.origin);
    }
    site.cosign(&log, 0, 2);
}

fn each_network_has_a_limit_and_so_has_the_witness(site: Site) {
    let pinned = Log::new("pinned.example/log");
    let limits = [
        "--open-registration",
        "--registrations-per-day",
        "1",
        "--max-registered",
        "4",
        "--log",
        &pinned.vkey(),
    ];
    let register = |client: &str| {
        let header = format!("X-Forwarded-For: {client}");
        let log = Log::new(&format!("{client}/log"));
        let reply = support::http::request(
            site.address,
            "POST",
            "/register",
            &[&header],
            log.registration().as_bytes(),
        );
        let reply = reply.unwrap();
        assert_eq!(reply.header("retry-after").is_some(), reply.status == 429);
        reply.status
    };
    let witness = site.start(&limits);
    assert_eq!(["192.0.2.1", "198.51.100.1"].map(register), [200, 429]);
    drop(witness);

    let _witness = site.start(&[&limits[..], &["--trusted-proxy", "127.0.0.1"]].concat());
    let clients = [
        "198.51.100.1",
        "198.51.100.2",
        "2001:db8:1:1::1",
        "2001:db8:1:2::1",
        "2001:db8:2::1",
        "203.0.113.1",
    ];
    assert_eq!(clients.map(register), [200, 429, 200, 429, 200, 403]);
    assert_eq!(site.register(&pinned.registry(1)), 200);
}

fn an_unused_registration_is_dropped(site: Site) {
    let [used, adopted, unused] =
        ["used.example", "adopted.example", "unused.example"].map(Log::new);
    let flags = ["--open-registration", "--registration-ttl", "1s"];
    let mut witness = site.start(&flags);
    // On a slow machine a registration may lapse before the next request.
    witness.wait_until("a cosignature", || {
        site.register(&used) == 200 && site.add(&used, 0, 1).status == 200
    });
    assert_eq!(site.register(&adopted), 200);
    witness.wait_until("the pin", || {
        site.admin(&["logs", "add", &adopted.vkey()]).code == Some(0)
    });
    let paused = Log::new("paused.example");
    let pause = || site.admin(&["logs", "pause", &paused.origin]).code == Some(0);
    witness.wait_until("the pause", || site.register(&paused) == 200 && pause());
    assert_eq!(site.register(&unused), 200);
    witness.wait_until("the drop", || site.add(&unused, 0, 0).status == 404);
    assert_eq!([site.held(&used), site.held(&adopted)], [1, 0]);
    assert_eq!(site.add(&paused, 0, 1).status, 403);
    assert_eq!(site.register(&unused.rekeyed()), 200);
}

fn a_registry_follows_its_log_whenever_it_came(site: Site) {
    let old = Log::new("rotating.example");
    let new = Log::new("rotating.example").rekeyed();
    let early = old.registry(1);
    let squatted = new.rekeyed().registry(2);
    let between = old.registry(3);
    let _witness = site.start(&["--open-registration"]);
    assert_eq!(
        [site.register(&early), site.register(&squatted)],
        [200, 200]
    );
    site.admin(&["logs", "add", &old.vkey()]).expect_code(0);
    assert_eq!(
        [
            site.add(&squatted, 0, 1).status,
            site.add(&old.registry(2), 0, 1).status
        ],
        [403, 200]
    );

    site.admin(&["logs", "add-key", &new.vkey()]).expect_code(0);
    assert_eq!(site.register(&between), 200);
    site.cosign(&new.registry(1), 0, 1);
    site.cosign(&new.registry(3), 0, 1);
    site.admin(&["logs", "add-key", &new.rekeyed().registry(1).vkey()])
        .expect_error("has its log's keys");
    site.admin(&["logs", "pause", &old.origin]).expect_code(0);
    assert_eq!(
        [
            site.add(&early, 1, 2).status,
            site.add(&between, 1, 2).status
        ],
        [403, 403]
    );
}

fn pinning_a_registered_log_loses_no_key_of_its_own(site: Site) {
    let [rotated, overlapping] = ["rotated.example", "overlapping.example"].map(Log::new);
    let witness = site.start(&["--open-registration"]);
    assert_eq!(
        [site.register(&rotated), site.register(&overlapping)],
        [200, 200]
    );
    site.admin(&["logs", "add-key", &rotated.rekeyed().vkey()])
        .expect_code(0);
    site.admin(&["logs", "remove-key", &rotated.vkey()])
        .expect_code(0);
    site.admin(&["logs", "add", &rotated.vkey()])
        .expect_error("was removed");
    site.cosign(&rotated.rekeyed(), 0, 1);
    site.cosign(&overlapping, 0, 1);
    assert_eq!(site.register(&overlapping.registry(1)), 200);
    drop(witness);

    let _witness = site.start(&[
        "--log",
        &overlapping.rekeyed().vkey(),
        "--log",
        &overlapping.vkey(),
    ]);
    assert_eq!(site.get(&overlapping, "checkpoint").status, 200);
    site.cosign(&overlapping, 1, 2);
    site.cosign(&overlapping.rekeyed(), 2, 3);
    site.cosign(&overlapping.rekeyed().registry(1), 0, 1);
}

fn an_origin_named_after_a_key_is_that_keys_alone(site: Site) {
    let key = Log::new("key");
    let log = key.renamed(&format!(
        "tracekit.local/k{}",
        Hash::of(key.signer.vkey().public()).to_hex()
    ));
    let _witness = site.start(&["--open-registration"]);
    assert_eq!(
        [
            site.register(&log.rekeyed()),
            site.register(&log.rekeyed().registry(1))
        ],
        [403, 403]
    );
    assert_eq!(
        [site.register(&log.registry(1)), site.register(&log)],
        [200, 200]
    );
    let wrapped = Hash::of_parts(&[
        onlooker_tlog::ed25519::SPKI_PREFIX,
        key.signer.vkey().public(),
    ]);
    assert_eq!(
        site.register(&key.renamed(&format!("tracekit.local/k{}", wrapped.to_hex()))),
        403
    );
    for name in ["a".repeat(32), format!("k{}", "a".repeat(32))] {
        assert_eq!(
            site.register(&Log::new(&format!("tracekit.local/{name}"))),
            200
        );
    }
}

#[test]
fn the_cap_on_registries_is_exact_though_they_are_not_counted_each_time() {
    let site = Site::sqlite();
    let log = Log::new("pinned.example/log");
    let _witness = site.start(&["--log", &log.vkey(), "--max-registries", "50"]);
    let admitted = (0..60).filter(|&tenant| site.register(&log.registry(tenant)) == 200);
    assert_eq!(admitted.collect::<Vec<_>>(), Vec::from_iter(0..50));
}
