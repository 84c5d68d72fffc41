//! The commands of docs/witness.md work as they are shown.

use onlooker_host::http::{self, StatusCode};

use crate::support::witness::{Log, Site, list};
use crate::support::{self, Process, Server};

#[test]
fn every_command_works_and_every_metric_exists() {
    let site = Site::sqlite();
    let ops = support::free_address();
    let [log, listed, other] = [
        "tracekit.example.org/log",
        "listed.example",
        "an origin with spaces",
    ]
    .map(Log::new);
    let listing = list(&[&listed]);
    let lists = Server::start(move |_| http::text(StatusCode::OK, listing.clone()));
    let guide = support::guide::read("docs/witness.md");
    let guide = guide
        .replace("127.0.0.1:7380", &site.address.to_string())
        .replace("127.0.0.1:7382", &ops.to_string());
    let shell = |script: &str| {
        let mut shell = support::guide::shell(script, site.path("").as_ref());
        shell.envs([
            ("LOG_VKEY", log.vkey()),
            ("ORIGIN", log.origin.clone()),
            ("BASTION", support::free_address().to_string()),
            ("LIST_URL", lists.url()),
        ]);
        shell.envs([
            ("OTHER_VKEY", other.vkey()),
            ("NEXT_VKEY", other.rekeyed().vkey()),
        ]);
        shell
    };
    let [sidecar, public, commands @ ..] = &support::guide::scripts(&guide)[..] else {
        panic!("too few examples")
    };

    let witness = Process::listening(&mut shell(&format!("exec {sidecar}")), site.address);
    assert_eq!(
        [
            site.add(&log, 0, 7).status,
            site.add(&log.fork(2, 1), 7, 9).status
        ],
        [200, 422]
    );
    witness.terminate().expect_code(0);

    let _witness = Process::listening(&mut shell(&format!("exec {public}")), ops);
    assert_eq!(
        [
            site.add(&listed, 0, 1).status,
            site.register(&Log::new("new.example"))
        ],
        [200, 404]
    );
    assert_eq!(site.add(&listed.rekeyed(), 1, 2).status, 403);
    for script in commands {
        support::run(&mut shell(script)).expect_code(0);
    }
    assert_eq!(
        [
            site.add(&other, 0, 1).status,
            site.add(&other.rekeyed(), 0, 1).status
        ],
        [403, 200]
    );

    let metrics = ["/metrics", "/metrics/logs"]
        .map(|path| support::get(ops, path).text().to_owned())
        .concat();
    for name in guide
        .split_once("| `onlooker_witness_…`")
        .unwrap()
        .1
        .split('`')
        .skip(1)
        .step_by(2)
    {
        let name = name.split('{').next().unwrap();
        assert!(
            metrics.contains(&format!("\nonlooker_witness_{name}")),
            "{name}"
        );
    }
}
