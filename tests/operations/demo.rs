//! `onlooker demo`.

use std::fs;
use std::net::SocketAddr;

use crate::support::server::Host;
use crate::support::{self, Process};

#[test]
fn it_tells_its_story_whatever_the_environment_and_leaves_nothing() {
    let scratch = tempfile::tempdir().unwrap();
    let bystander = Host::new();
    let mut command = support::onlooker(["demo"]);
    command.current_dir(&scratch).env("TMPDIR", scratch.path());
    command.env(
        "ONLOOKER_DATABASE",
        bystander.url.replace("http", "postgresql"),
    );
    command.envs(["ONLOOKER_ALERT_WEBHOOK", "HTTP_PROXY"].map(|name| (name, &bystander.url)));
    let finished = support::run(&mut command).expect_code(0);
    let mut rest = finished.stdout.as_str();
    for beat in [
        "— witness.example.org ",
        "clean report",
        "conflict (registry leaves)",
        "422",
        "conflict (checkpoint consistency)",
    ] {
        rest = rest
            .split_once(beat)
            .unwrap_or_else(|| panic!("no {beat} in its place:\n{}", finished.stdout))
            .1;
    }
    assert!(!finished.stdout.contains('\x1b'));
    assert_eq!(
        (
            finished.stderr.as_str(),
            fs::read_dir(&scratch).unwrap().count(),
            bystander.requests().len()
        ),
        ("", 0, 0)
    );
}

/// A demo that stays, and the address of its page.
pub fn serve() -> (Process, SocketAddr) {
    let demo = Process::spawn(&mut support::onlooker(["demo", "--serve"]));
    let address = support::wait_for("the page's address", || {
        let stdout = demo.stdout();
        let (address, _) = stdout.split_once("http://")?.1.split_once('/')?;
        address.parse().ok()
    });
    (demo, address)
}

#[test]
fn it_can_stay_to_serve_the_page_until_its_terminal_closes() {
    let (mut demo, address) = serve();
    assert!(support::get(address, "/").text().contains("Fork caught"));
    demo.signal(rustix::process::Signal::HUP);
    demo.wait().expect_code(0);
}
