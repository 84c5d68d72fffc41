//! Quotas, and the commands that change logs while the witness runs.

use crate::support::witness::{Log, Site, request};

on_each_store!(
    only_growth_uses_up_the_quota,
    a_log_is_added_paused_and_resumed,
    a_head_outlasts_its_keys,
    a_new_log_flag_keeps_the_head,
);

fn only_growth_uses_up_the_quota(site: Site) {
    let log = Log {
        qpd: 24,
        ..Log::new("hourly.example")
    };
    let other = Log::new("other.example");
    let witness = site.start_with(&[&log, &other], &[]);
    for size in 1..=20 {
        site.cosign(&log, size - 1, size);
        site.cosign(&log, size, size);
        assert_eq!(site.add(&log, 0, size).status, 409);
        assert_eq!(site.add(&log.rekeyed(), size, size + 1).status, 403);
        assert_eq!(
            site.post(request(size, &[], &log.note(size + 1))).status,
            422
        );
    }
    drop(witness);

    let _witness = site.start(&[]);
    let refused = site.add(&log, 20, 21);
    assert_eq!(refused.status, 429);
    assert!(
        (3000..=3600).contains(
            &refused
                .header("retry-after")
                .unwrap()
                .parse::<u64>()
                .unwrap()
        )
    );
    site.cosign(&log, 20, 20);
    site.cosign(&other, 0, 1);
    assert_eq!(
        (
            site.add(&log.fork(0, 1), 20, 21).status,
            site.forks(&log).len()
        ),
        (422, 1)
    );

    site.admin(&["logs", "add", &log.vkey(), "--qpd", "2000000000"])
        .expect_code(0);
    site.cosign(&log, 20, 21);
}

fn a_log_is_added_paused_and_resumed(site: Site) {
    let log = Log::new("an origin with spaces");
    let _witness = site.start(&[]);
    assert_eq!(site.add(&log, 0, 1).status, 404);
    site.admin(&["logs", "pause", &log.origin])
        .expect_error("no log has the origin");
    let own_key = site.vkey().to_string();
    site.admin(&["logs", "add", &own_key])
        .expect_error("a witness's key");
    crate::support::run(&mut site.server(&["--log", &own_key])).expect_error("a witness's key");
    site.admin(&[
        "logs",
        "add",
        &log.vkey(),
        "--origin",
        &log.origin,
        "--contact",
        "ops@example.org",
    ])
    .expect_code(0);
    site.cosign(&log, 0, 1);

    site.admin(&["logs", "pause", &log.origin]).expect_code(0);
    assert_eq!(
        [site.add(&log, 1, 2).status, site.add(&log, 1, 1).status],
        [403, 403]
    );
    assert_eq!(site.get(&log, "checkpoint").status, 200);
    let table = site.admin(&["logs", "list"]).expect_code(0).stdout;
    let row: Vec<_> = table.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..5].join(" "), "1 operator - paused -");
    assert_eq!(row[7..].join(" "), "paused an origin with spaces");

    site.admin(&["logs", "resume", &log.origin]).expect_code(0);
    site.cosign(&log, 1, 2);
    assert_eq!(site.listed(&log).unwrap()["contact"], "ops@example.org");
}

fn a_head_outlasts_its_keys(site: Site) {
    let old = Log::new("rotating.example");
    let new = old.rekeyed();
    let flags = ["--log", &old.vkey()];
    let witness = site.start(&flags);
    assert_eq!(site.register(&old.registry(1)), 200);
    site.cosign(&old, 0, 3);
    site.cosign(&old.registry(1), 0, 5);

    site.admin(&["logs", "remove-key", &new.vkey()])
        .expect_error("does not have that key");
    site.admin(&["logs", "remove-key", &old.vkey()])
        .expect_code(0);
    assert_eq!(
        [
            site.add(&old, 3, 4).status,
            site.add(&old.registry(1), 5, 6).status
        ],
        [403, 403]
    );
    let added = site.admin(&["logs", "add-key", &new.vkey()]).expect_code(0);
    assert!(
        added
            .stderr
            .contains("size 3 that was cosigned still binds")
    );
    assert_eq!([site.held(&new), site.held(&new.registry(1))], [3, 5]);
    assert_eq!(site.add(&new.fork(0, 1), 3, 4).status, 422);
    drop(witness);

    let witness = site.start(&flags);
    assert!(witness.stderr().contains("that key was removed"));
    assert_eq!(site.add(&old, 3, 4).status, 403);
    site.cosign(&new, 3, 4);
}

fn a_new_log_flag_keeps_the_head(site: Site) {
    let old = Log::new("rotating.example");
    let witness = site.start(&["--log", &old.vkey()]);
    site.cosign(&old, 0, 3);
    drop(witness);

    let new = old.rekeyed();
    let witness = site.start(&["--log", &new.vkey()]);
    assert_eq!(site.held(&new), 3);
    let add = || {
        site.admin(&["logs", "add", &new.rekeyed().vkey()])
            .expect_code(0)
            .stderr
    };
    assert_eq!(
        [add(), add()].map(|said| said.contains("still binds")),
        [true, false]
    );
    assert!(
        witness
            .stderr()
            .contains(&format!("{} is still trusted", old.vkey()))
    );
}
