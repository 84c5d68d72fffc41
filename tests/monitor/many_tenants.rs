//! One cause gives one finding however many tenants it touches, and one tenant's loss is not the others'.

use onlooker_evidence::documents::statement::Standing::Conflict;

use crate::support::in_process::*;
use crate::support::monitor::*;

#[test]
fn an_outage_of_every_registry_is_one_finding_with_one_alert_at_each_step() {
    let mut log = sample_log();
    for tenant in 0..40 {
        log.run(&format!("tenant-{tenant}"), "run", 0);
    }
    let watch = InProcess::new(Watch::new(log.vkey(), &NO_WINDOWS), &log);
    watch.poll(0);
    watch.machine.withhold(&log, "registry/");
    for code in [2, 1] {
        watch.machine.wait(60);
        assert_eq!(alerts_in(&watch.poll(code)).len(), 1);
    }
    assert_eq!(alerts_in(&watch.see(&log, 1)).len(), 1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));
    watch.poll(0);
    assert!(watch.statement().findings[0].is_history());
}

#[test]
fn an_acknowledged_lost_registry_leaves_the_other_tenants_their_reports() {
    let mut log = sample_log();
    let watch = InProcess::new(Watch::new(log.vkey(), &NO_WINDOWS), &log);
    watch.poll(0);
    let lost = log.registries.remove(GLOBEX).unwrap();
    watch.see(&log, 2);
    watch.machine.wait(60);
    watch.poll(1);
    watch.acknowledge(&watch.finding(AVAILABILITY, Conflict));

    grow(&mut log, 5);
    watch.see(&log, 0);
    watch.vouches_for(&log.records);
    for tree in watch.statement().trees {
        assert_eq!(tree.lost, tree.origin == lost.signer.vkey().name());
    }

    log.registries.insert(GLOBEX.into(), lost);
    watch.see(&log, 0);
    assert!(watch.statement().trees.iter().all(|tree| !tree.lost));
}
