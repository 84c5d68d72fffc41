//! Telling the operator once that a role has stopped, and once that it runs again.

use std::collections::HashMap;

use onlooker_host::alert::{Alert, Alerter, Severity};
use onlooker_host::time;
use tokio_util::task::AbortOnDropHandle;

use super::board::State;

pub struct RoleAlerts {
    alerter: Alerter,
    /// For each role that is down, the delivery of its alert.
    stopped: HashMap<String, AbortOnDropHandle<()>>,
    /// The same for the news that it runs again.
    recovered: HashMap<String, AbortOnDropHandle<()>>,
}

impl RoleAlerts {
    pub fn new(alerter: Alerter) -> Self {
        Self {
            alerter,
            stopped: HashMap::new(),
            recovered: HashMap::new(),
        }
    }

    pub fn alerter(&self) -> &Alerter {
        &self.alerter
    }

    /// Alerts that no channel has taken yet go to the new channels, at the next [`follow`](Self::follow).
    pub fn change_alerter(&mut self, alerter: Alerter) {
        self.alerter = alerter;
        self.stopped.retain(|_, delivery| delivery.is_finished());
    }

    /// Sends what has changed since the last call.
    pub fn follow(&mut self, state: &State) {
        let is_over = |table: &String, _: &mut _| !state.failed.contains_key(table);
        for (table, delivery) in self.stopped.extract_if(is_over) {
            let is_running = match table.strip_prefix("monitor.") {
                Some(name) => state.monitors.contains_key(name),
                None => state.witness.is_some(),
            };
            if is_running && delivery.is_finished() {
                let alert = alert(&table, Severity::Info, "it is running again");
                self.recovered.insert(table, insist(&self.alerter, alert));
            }
        }
        for table in state.failed.keys() {
            if !self.stopped.contains_key(table) {
                self.recovered.remove(table);
                let delivery = insist(&self.alerter, stopped(table));
                self.stopped.insert(table.clone(), delivery);
            }
        }
    }

    /// One try, for a node that is about to end.
    pub async fn tell_of_last(&self, table: &str) {
        if let Err(error) = self.alerter.deliver(&stopped(table)).await {
            tracing::warn!("{error:#}");
        }
    }
}

fn insist(alerter: &Alerter, alert: Alert) -> AbortOnDropHandle<()> {
    let alerter = alerter.clone();
    AbortOnDropHandle::new(tokio::spawn(async move { alerter.insist(&alert).await }))
}

fn stopped(table: &str) -> Alert {
    let summary = "it has stopped; the node's log says why";
    alert(table, Severity::Critical, summary)
}

fn alert(table: &str, severity: Severity, summary: &str) -> Alert {
    let time = time::now();
    Alert {
        id: format!("{table} {severity} {time}"),
        severity,
        kind: "role stopped".into(),
        origin: format!("[{table}]"),
        summary: summary.into(),
        time,
    }
}
