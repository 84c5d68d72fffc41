//! The commands of docs/sealedrun.md work as they are shown.

use std::fs;

use super::Recorder;
use super::sign::{Agent, Run};
use crate::watch::{Guide, read_json};

#[test]
fn every_command_of_the_guide_succeeds() {
    let agent = Agent::new();
    let (backup, principal) = (Run::start(&agent), agent.principal.id());
    let run = backup.clone().end();
    let (recorder, _) = Recorder::watched(&agent, &[&run]);
    let mut guide = Guide::open("docs/sealedrun.md");
    guide
        .fill("https://recorder.example", &recorder.server.url())
        .fill("\"$PRINCIPAL\"", &principal);
    let [on_recorder, on_folder, check_fork, verify] = &guide.commands()[..] else {
        panic!("other commands")
    };

    guide.run(on_recorder).expect_code(0);
    let vkey = fs::read_to_string(guide.path("monitor/monitor.vkey")).unwrap();
    guide
        .fill("<principal ID>", &principal)
        .fill("<monitor.vkey>", vkey.trim());
    fs::write(
        guide.path("trust.json"),
        guide
            .text
            .split("```json")
            .nth(1)
            .unwrap()
            .split("```")
            .next()
            .unwrap(),
    )
    .unwrap();
    fs::write(guide.path("run.zip"), run.bundle()).unwrap();
    assert!(
        guide
            .run(verify)
            .expect_code(0)
            .stdout
            .contains("Assurance: signed+monitored")
    );

    fs::create_dir(guide.path("bundles")).unwrap();
    fs::write(guide.path("bundles/other.zip"), backup.steps(1).bundle()).unwrap();
    guide.run(on_folder).expect_code(1);
    let finding =
        read_json(guide.path("monitor/report.json"))["statement"]["findings"][0]["id"].take();
    guide
        .run(
            &check_fork
                .replace("$FINDING", finding.as_str().unwrap())
                .replace('"', ""),
        )
        .expect_code(0);
}
