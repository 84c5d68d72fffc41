//! Lists of logs, by the rules of witness-network.org.

use std::fs;

use onlooker_host::http::{self, Request, StatusCode};
use onlooker_tlog::{Checkpoint, Note, VerifierKey, log_list};

use crate::support::witness::{Log, Site, list, request};
use crate::support::{self, Server};

on_each_store!(
    a_list_only_adds,
    a_registered_origin_that_clashes_with_a_list_is_alerted
);

/// Serves the file `list.txt`, or 503 while there is none.
fn serve_list(site: &Site) -> Server {
    let path = site.path("list.txt");
    Server::start(move |_: Request| match fs::read(&path) {
        Ok(list) => http::text(StatusCode::OK, list),
        Err(_) => http::text(StatusCode::SERVICE_UNAVAILABLE, ""),
    })
}

fn publish(site: &Site, list: String) {
    fs::rename(site.write("next.txt", list), site.path("list.txt")).unwrap();
}

fn a_list_only_adds(site: Site) {
    let [a, b, c, d] = ["a.example", "b.example", "c.example", "d.example"].map(Log::new);
    let server = serve_list(&site);
    let mut witness = site.start(&[
        "--logs",
        &format!("{}/?secret=1", server.url()),
        "--logs-refresh",
        "50ms",
    ]);
    let is_known = |log: &Log| site.add(log, 0, 0).status != 404;
    publish(&site, list(&[&a, &b]));
    witness.wait_until("the list", || is_known(&b));

    publish(&site, list(&[&c]) + "vkey broken\n");
    witness.wait_for_stderr("line 8: a verifier key reads");
    assert!(!is_known(&c));

    publish(
        &site,
        list(&[
            &Log {
                qpd: 1,
                ..a.rekeyed()
            },
            &d,
        ]),
    );
    witness.wait_until("the changed list", || is_known(&d));
    assert_eq!(site.add(&a.rekeyed(), 0, 1).status, 403);
    assert_eq!(site.listed(&a).unwrap()["qpd"], a.qpd);
    site.cosign(&a, 0, 1);
    site.cosign(&b, 0, 1);
    assert!(
        !witness.stderr().contains("secret")
            && !support::get(site.address, "/").text().contains("secret")
    );
}

fn a_registered_origin_that_clashes_with_a_list_is_alerted(site: Site) {
    let owner = Log::new("taken.example");
    let agreed = Log::new("agreed.example");
    let squatter = owner.rekeyed();
    let server = serve_list(&site);
    let alerts = site.write("alerts", "");
    let command = format!("cat >> {alerts}");
    let flags = [
        "--open-registration",
        "--logs",
        &server.url(),
        "--logs-refresh",
        "50ms",
        "--alert-command",
        &command,
    ];
    let mut witness = site.start(&flags);
    assert_eq!(
        [site.register(&squatter), site.register(&agreed)],
        [200, 200]
    );
    let crowded = Log::new("crowded.example");
    let crowder = Log::new("crowded.example").rekeyed();
    assert_eq!(site.register(&crowder), 200);
    site.cosign(&crowder, 0, 1);
    (1..=9).for_each(|label| assert_eq!(site.add(&crowder.fork(0, label), 1, 1).status, 422));
    assert_eq!(site.forks(&crowder).len(), 4);

    publish(&site, list(&[&agreed, &owner, &crowded]));
    for log in [&owner, &crowded] {
        let is_clash = |alert: &str| alert.contains("origin clash") && alert.contains(&log.origin);
        witness.wait_until("the alert", || {
            fs::read_to_string(&alerts).unwrap().lines().any(is_clash)
        });
    }
    assert!(
        !fs::read_to_string(&alerts)
            .unwrap()
            .contains("agreed.example")
    );
    assert_eq!(site.listed(&agreed).unwrap()["source"], "list");
    assert_eq!(site.add(&owner, 0, 1).status, 403);

    site.admin(&["logs", "add", &owner.vkey()]).expect_code(0);
    assert_eq!(site.add(&squatter, 0, 1).status, 403);
    site.cosign(&owner, 0, 1);
}

#[test]
fn a_list_works_as_an_editor_saves_it_and_a_bad_one_names_its_line() {
    let site = Site::sqlite();
    let log = Log::new("a.example");
    let broken = site.write("broken.txt", list(&[&log]).replace("qpd ", "qpd -"));
    support::run(&mut site.server(&["--logs", &broken])).expect_error("broken.txt: line 5: qpd is");
    let saved = site.write(
        "saved.txt",
        format!("\u{feff}{}", list(&[&log]).replace('\n', " \r\n")),
    );
    let _witness = site.start(&["--logs", &saved]);
    site.cosign(&log, 0, 1);
}

#[test]
fn a_token_goes_to_one_server_only() {
    let site = Site::sqlite();
    let private = serve_list(&site);
    let public = serve_list(&site);
    let token = site.write("token", "secret");
    let mut witness = site.server(&[
        "--logs",
        &private.url(),
        "--logs",
        &public.url(),
        "--token-file",
        &token,
    ]);
    support::run(&mut witness).expect_error("would go to every");
}

#[test]
#[ignore = "needs ../shared"]
fn the_witness_networks_lists_load() {
    let site = Site::sqlite();
    let paths = [
        "staging/log-list-100qps-40klogs.1",
        "staging/log-list-10qps-4klogs.1",
        "testing/log-list.1",
    ]
    .map(|name| support::shared("data/lists/witness-network").join(name));
    let _witness = site.start(
        &paths
            .iter()
            .flat_map(|path| ["--logs", path.to_str().unwrap()])
            .collect::<Vec<_>>(),
    );
    let known = site.admin(&["logs", "list"]).expect_code(0).stdout;
    for log in paths
        .iter()
        .flat_map(|path| log_list::parse(&fs::read_to_string(path).unwrap()).unwrap())
    {
        assert!(
            known.contains(&format!(" {}\n", log.origin)),
            "{}",
            log.origin
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_real_checkpoint_is_cosigned() {
    let paths = fs::read_dir(support::shared("data/checkpoints"))
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let notes: Vec<_> = paths
        .filter(|path| {
            path.extension()
                .is_some_and(|extension| extension == "note")
        })
        .collect();
    assert!(notes.len() >= 16);
    for path in notes {
        let site = Site::sqlite();
        let note = fs::read_to_string(&path).unwrap();
        let vkeys = path.with_extension("vkeys");
        let origin = Checkpoint::unverified(note.as_bytes()).unwrap().origin;
        let vkeys = fs::read_to_string(vkeys).unwrap();
        let mut keys = vkeys
            .lines()
            .map(|line| line.parse::<VerifierKey>().unwrap());
        let key = keys.find(|key| !key.kind().cosigns()).unwrap();
        let list = site.write(
            "list.txt",
            format!("logs/v0\nvkey {key}\norigin {origin}\nqpd 1\ncontact -\n"),
        );
        let _witness = site.start(&["--logs", &list]);
        site.expect_cosigned(
            Note::parse(note.as_bytes()).unwrap().text,
            &site.post(request(0, &[], &note)),
        );
    }
}

#[test]
fn a_lists_server_is_left_alone_for_as_long_as_it_asks() {
    let site = Site::sqlite();
    let (asked, times) = std::sync::mpsc::channel();
    let server = Server::start(move |_| {
        let _ = asked.send(std::time::Instant::now());
        let mut refusal = http::text(StatusCode::TOO_MANY_REQUESTS, "");
        refusal.headers_mut().insert("retry-after", 1.into());
        refusal
    });
    let _witness = site.start(&["--logs", &server.url(), "--logs-refresh", "10ms"]);
    let [first, second, third] = [(); 3].map(|()| times.recv_timeout(support::DEADLINE).unwrap());
    assert!((second - first).min(third - second).as_secs() >= 1);
}
