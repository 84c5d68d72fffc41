//! The commands of docs/monitor.md work as they are shown.

use crate::support::monitor::*;
use crate::support::{self, guide};

#[test]
fn its_commands_watch_a_log_and_retire_it() {
    let log = sample_log();
    let mut watch = Watch::of(&log, &[]);
    watch.state.set_file_name("monitor");
    let trust = serde_json::json!({ "logs": [log.vkey()], "algs": ["ed25519"] });
    std::fs::write(watch.state.with_file_name("trust.json"), trust.to_string()).unwrap();

    let page = guide::read("docs/monitor.md");
    for script in guide::scripts(&page) {
        let mut shell = guide::shell(script, watch.state.parent().unwrap());
        support::run(
            shell
                .env("LOG_URL", &watch.log_url)
                .env("LOG_VKEY", log.vkey().to_string()),
        )
        .expect_code(0);
    }
    watch.poll(0);
    assert_eq!(
        watch.statement().end.unwrap().reason,
        "The signer was shut down"
    );
}
