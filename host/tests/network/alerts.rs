use onlooker_host::alert::{Alert, AlertOptions, Alerter, Channel, Outbox, Severity, outbox};
use onlooker_host::sqlite::{Database, Schema};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::Notify;

use super::*;

const SCHEMA: Schema = Schema {
    application_id: 1,
    migrations: &[""],
};

fn alert(id: &str, origin: &str) -> Alert {
    let kind = "checkpoint consistency".into();
    let summary = "two roots at size 8".into();
    Alert {
        id: id.into(),
        severity: Severity::Critical,
        kind,
        origin: origin.into(),
        summary,
        time: 1,
    }
}

/// A webhook that keeps the bodies that `accepts` takes, and answers 500 to the rest.
async fn webhook(
    accepts: impl Fn(&Value) -> bool + Send + Sync + 'static,
) -> (AlertOptions, Arc<Mutex<Vec<Value>>>) {
    let taken = Arc::<Mutex<Vec<Value>>>::default();
    let bodies = taken.clone();
    let address = serve(move |request: Request| {
        assert_eq!(request.headers()["content-type"], "application/json");
        assert!(!request.headers().contains_key("authorization"));
        let body = serde_json::from_slice(request.body()).unwrap();
        if !accepts(&body) {
            return http::text(StatusCode::INTERNAL_SERVER_ERROR, "");
        }
        bodies.lock().push(body);
        http::text(StatusCode::NO_CONTENT, "")
    });
    let alert_webhook = Some(url(address.await, "/hooks/secret").to_string().into());
    (
        AlertOptions {
            alert_webhook,
            ..Default::default()
        },
        taken,
    )
}

fn alerter(options: &AlertOptions) -> Alerter {
    Alerter::new(
        options,
        &client_with("for-the-log", Default::default()).unwrap(),
    )
    .unwrap()
}

struct Store(Mutex<Database>);

impl Outbox for Store {
    async fn pending(&self, channel: Channel, after: Option<&str>) -> anyhow::Result<Vec<Alert>> {
        outbox::pending(self.0.lock().connection(), channel, after)
    }

    async fn mark_delivered(&self, channel: Channel, id: &str) -> anyhow::Result<()> {
        self.0
            .lock()
            .commit(|transaction| outbox::mark_delivered(transaction, channel, id))
    }
}

fn store_with(dir: &tempfile::TempDir, ids: &[&str]) -> Store {
    let mut database = Database::create(&dir.path().join("store.db"), &SCHEMA).unwrap();
    outbox::create(database.connection()).unwrap();
    database
        .commit(|db| {
            ids.iter()
                .try_for_each(|id| outbox::push(db, &alert(id, "log")).map(drop))
        })
        .unwrap();
    Store(database.into())
}

#[tokio::test]
async fn others_text_is_inert_and_bounded_for_slack() {
    let (options, bodies) = webhook(|_| true).await;
    let mut hostile = alert("1", "<!channel> <https://a.invalid|b> &lt;\n");
    hostile.summary = "&".repeat(5000);
    alerter(&options).deliver(&hostile).await.unwrap();
    let body = bodies.lock().pop().unwrap();
    let text = body["text"].as_str().unwrap();
    assert!(
        text.contains(r"&lt;!channel&gt; &lt;https://a.invalid|b&gt; &amp;lt;\n"),
        "{text}"
    );
    assert!(text.chars().count() <= 3000);
    assert_eq!(
        body["blocks"][0]["text"],
        serde_json::json!({"type": "plain_text", "text": text, "emoji": false})
    );
    assert_eq!(
        serde_json::from_value::<Alert>(body["alert"].clone()).unwrap(),
        hostile
    );
}

#[tokio::test]
async fn a_command_gets_the_alert_as_data() {
    let dir = tempfile::tempdir().unwrap();
    let line = format!(
        r#"cd '{}' && cat > json && printf %s "$ONLOOKER_ALERT_ORIGIN" > origin"#,
        dir.path().display()
    );
    let hostile = alert("1", "$(touch made) `touch made`'\"; touch made\0\n");
    alerter(&AlertOptions {
        alert_command: Some(line),
        ..Default::default()
    })
    .deliver(&hostile)
    .await
    .unwrap();
    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    assert_eq!(
        serde_json::from_str::<Alert>(&read("json")).unwrap(),
        hostile
    );
    assert_eq!(
        read("origin"),
        r#"$(touch made) `touch made`'"; touch made\u{0}\n"#
    );
    assert!(!dir.path().join("made").exists());
}

#[tokio::test]
#[ignore = "needs 30 seconds"]
async fn a_command_that_hangs_is_given_up_on() {
    let options = AlertOptions {
        alert_command: Some("sleep 600".into()),
        ..Default::default()
    };
    let error = alerter(&options)
        .deliver(&alert("1", "log"))
        .await
        .unwrap_err();
    assert!(format!("{error:#}").contains("more than 30 seconds"));
}

#[tokio::test]
async fn a_webhook_url_is_never_shown() {
    let (options, _) = webhook(|_| false).await;
    let error = alerter(&options)
        .deliver(&alert("1", "log"))
        .await
        .unwrap_err();
    let hangs_up = serve_raw(|_, _| async { Ok(()) }).await;
    let broken = AlertOptions {
        alert_webhook: Some(url(hangs_up, "/secret").to_string().into()),
        ..Default::default()
    };
    let broke = alerter(&broken)
        .deliver(&alert("1", "log"))
        .await
        .unwrap_err();
    let mistyped = AlertOptions {
        alert_webhook: Some("hooks.invalid/secret".to_owned().into()),
        ..Default::default()
    };
    let refusal = Alerter::new(&mistyped, &client()).unwrap_err();
    let shown = format!("{options:?} {error:#} {broke:#} {refusal:#}");
    assert!(
        shown.contains("500") && shown.contains("https://") && !shown.contains("secret"),
        "{shown}"
    );
}

#[tokio::test]
async fn each_channel_takes_each_alert_once_across_restarts() {
    let dir = tempfile::tempdir().unwrap();
    let (mut options, bodies) = webhook(|_| true).await;
    options.alert_command = Some(format!(
        r#"echo "$ONLOOKER_ALERT_ID" >> '{}/later/ids'"#,
        dir.path().display()
    ));
    assert!(
        alerter(&options)
            .flush(&store_with(&dir, &["a", "b", "a"]))
            .await
            .is_err()
    );

    std::fs::create_dir(dir.path().join("later")).unwrap();
    let store = Store(
        Database::open(&dir.path().join("store.db"), &SCHEMA)
            .unwrap()
            .into(),
    );
    assert!(
        !store
            .0
            .lock()
            .commit(|transaction| outbox::push(transaction, &alert("b", "log")))
            .unwrap()
    );
    for _ in 0..2 {
        alerter(&options).flush(&store).await.unwrap();
    }
    assert_eq!(bodies.lock().len(), 2);
    assert_eq!(
        std::fs::read_to_string(dir.path().join("later/ids")).unwrap(),
        "a\nb\n"
    );
}

#[tokio::test]
async fn a_refused_alert_is_retried_and_holds_up_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let refusals = Mutex::new(0..1);
    let (options, bodies) =
        webhook(move |body| body["alert"]["id"] != "a" || refusals.lock().next().is_none()).await;
    let store = store_with(&dir, &["a", "b"]);
    let alerter = alerter(&options);
    let wake = Notify::new();
    let empty = async || {
        store
            .pending(Channel::Webhook, None)
            .await
            .unwrap()
            .is_empty()
    };
    tokio::select! {
        () = alerter.run(&store, &wake, Default::default()) => unreachable!(),
        () = eventually("delivery", empty) => {}
    }
    let ids: Vec<_> = bodies
        .lock()
        .iter()
        .map(|body| body["alert"]["id"].clone())
        .collect();
    assert_eq!(ids, ["b", "a"]);
}

#[tokio::test]
async fn alerts_that_a_channel_never_takes_hold_up_no_later_one() {
    let dir = tempfile::tempdir().unwrap();
    let ids = Vec::from_iter((0..70).map(|number| number.to_string()));
    let store = store_with(
        &dir,
        &Vec::from_iter(ids.iter().map(String::as_str).chain(["fork"])),
    );
    let (mut options, _) = webhook(|body| body["alert"]["id"] == "fork").await;
    options.alert_command = Some(r#"[ "$ONLOOKER_ALERT_ID" = fork ]"#.into());
    assert!(alerter(&options).flush(&store).await.is_err());
    for channel in [Channel::Webhook, Channel::Command] {
        assert_eq!(
            store.pending(channel, Some("68")).await.unwrap(),
            [alert("69", "log")]
        );
    }
}

#[tokio::test]
async fn a_webhook_that_is_overloaded_is_not_sent_the_whole_queue() {
    let dir = tempfile::tempdir().unwrap();
    let requests = Arc::new(Mutex::new(0));
    let counted = requests.clone();
    let address = serve(move |_| {
        *counted.lock() += 1;
        http::text(StatusCode::TOO_MANY_REQUESTS, "")
    });
    let options = AlertOptions {
        alert_webhook: Some(url(address.await, "/").to_string().into()),
        ..Default::default()
    };
    assert!(
        alerter(&options)
            .flush(&store_with(&dir, &["a", "b", "c", "d", "e"]))
            .await
            .is_err()
    );
    assert_eq!(*requests.lock(), 3);
}

#[tokio::test]
async fn a_webhook_is_left_alone_for_as_long_as_it_asks_by_every_role() {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let times = asked.clone();
    let address = serve(move |_| {
        let mut times = times.lock();
        times.push(std::time::Instant::now());
        if times.len() > 1 {
            return http::text(StatusCode::OK, "");
        }
        let mut refusal = http::text(StatusCode::TOO_MANY_REQUESTS, "");
        refusal.headers_mut().insert("retry-after", 2.into());
        refusal
    });
    let options = AlertOptions {
        alert_webhook: Some(url(address.await, "/paced").to_string().into()),
        ..Default::default()
    };
    let dir = tempfile::tempdir().unwrap();
    let store = store_with(&dir, &["a", "b"]);
    assert!(alerter(&options).flush(&store).await.is_err());
    alerter(&options).insist(&alert("c", "log")).await;
    let asked = asked.lock();
    assert!(asked[1] - asked[0] >= Duration::from_secs(2));
}

#[test]
fn an_empty_command_is_refused() {
    let options = AlertOptions {
        alert_command: Some(" ".into()),
        ..Default::default()
    };
    let error = Alerter::new(&options, &client()).unwrap_err();
    assert_eq!(error.to_string(), "--alert-command is empty");
}
