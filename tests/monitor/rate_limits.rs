//! Under any rate limit the monitor slows down and keeps advancing.

use std::collections::HashSet;
use std::time::Duration;

use onlooker_monitor::status::Status;

use crate::support::in_process::*;
use crate::support::monitor::*;
use crate::support::server::Answer;

#[test]
fn a_catch_up_ends_under_any_limit_and_fetches_no_bundle_twice() {
    let minute = Duration::from_secs(60);
    for (per_minute, retry_after) in [(2, Some(minute)), (3, None), (10, Some(minute)), (10, None)]
    {
        let tree = plain_log("first", 256 * 20 + 7);
        let flags = ["--availability-window", "10m"];
        let watch = InProcess::new(Watch::of_tiles(&tree, &flags), &tree);
        let (served, mut fetched) = (tree.clone(), HashSet::new());
        let (mut counted_minute, mut count) = (0, 0);
        watch.machine.answer(move |request| {
            let minute = request.time.as_secs() / 60;
            count = if minute == counted_minute {
                count + 1
            } else {
                1
            };
            counted_minute = minute;
            if count > per_minute {
                return Response::too_many_requests(retry_after);
            }
            let is_bundle = request.path.starts_with("tile/entries");
            assert!(
                !is_bundle || fetched.insert(request.path.to_owned()),
                "{} again",
                request.path
            );
            Response::file(served.get(request.path))
        });
        let has_finished = |status: &Status| status.polls.finished > 0;
        watch.machine.run_until(&watch.open(), has_finished);
        watch.vouches_for(&tree);
        watch.has_no_finding();
    }
}

#[test]
fn a_rate_limit_suggests_a_contact_which_goes_into_the_user_agent() {
    let tree = plain_log("first", 3);
    let mut watch = Watch::of_tiles(&tree, &[]);
    watch
        .host
        .answer(|_| Answer::with("429 Too Many Requests\r\nRetry-After: 3600", ""));
    assert!(watch.poll(2).stderr.contains("--contact"));

    watch.add(&["--contact", "ops@example.com"]);
    assert!(!watch.poll(2).stderr.contains("--contact"));
    let head = watch.host.requests().pop().unwrap().head;
    let user_agent = head.lines().find(|line| line.starts_with("user-agent: "));
    assert!(user_agent.unwrap().ends_with("(ops@example.com)"), "{head}");
}
