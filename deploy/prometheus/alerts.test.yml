# promtool test rules alerts.test.yml
rule_files: [alerts.yml]
tests:
  - name: a conflict fires at once, unless the log is retired
    interval: 1m
    input_series:
      - {series: 'onlooker_monitor_conflicts{log="a"}', values: 0 1}
      - {series: 'onlooker_monitor_retired{log="a"}', values: 0 0}
      - {series: 'onlooker_monitor_conflicts{log="b"}', values: 1 1}
      - {series: 'onlooker_monitor_retired{log="b"}', values: 1 1}
    alert_rule_test:
      - {alertname: OnlookerConflict, eval_time: 0m, exp_alerts: []}
      - alertname: OnlookerConflict
        eval_time: 1m
        exp_alerts:
          - exp_labels: {log: a, severity: critical}
            exp_annotations: {summary: "a has a conflict, which fails its bundles."}

  - name: a warning is raised again before it becomes a conflict
    interval: 1m
    input_series:
      - {series: 'onlooker_monitor_next_conflict_timestamp_seconds{log="a"}', values: 3600+0x60}
    alert_rule_test:
      - {alertname: OnlookerConflictSoon, eval_time: 25m, exp_alerts: []}
      - alertname: OnlookerConflictSoon
        eval_time: 40m
        exp_alerts:
          - exp_labels: {log: a, severity: critical}
            exp_annotations: {summary: "A warning on a becomes a conflict within 30 minutes."}

  - name: witnesses and peers that fail a monitor
    interval: 1m
    input_series:
      - {series: 'onlooker_monitor_third_party_failing{log="a",role="peer",party="p"}', values: 0 1x20}
      - {series: 'onlooker_monitor_quorum_stale{log="a"}', values: 0 1x20}
    alert_rule_test:
      - {alertname: OnlookerThirdPartyFailing, eval_time: 15m, exp_alerts: []}
      - alertname: OnlookerThirdPartyFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {log: a, role: peer, party: p, severity: warning}
            exp_annotations: {summary: "The peer p gives no second opinion on a."}
      - {alertname: OnlookerQuorumStale, eval_time: 5m, exp_alerts: []}
      - alertname: OnlookerQuorumStale
        eval_time: 6m
        exp_alerts:
          - exp_labels: {log: a, severity: warning}
            exp_annotations: {summary: "The witnesses that are fed a have given no recent quorum."}

  - name: only new evidence at a witness fires
    interval: 1m
    input_series:
      - {series: 'onlooker_witness_incidents{instance="w"}', values: 2 2 3}
      - {series: 'onlooker_witness_forks_total{instance="w",severity="warning"}', values: 0 1 1}
      - {series: 'onlooker_witness_forks_total{instance="w",severity="critical"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: OnlookerWitnessFork, eval_time: 1m, exp_alerts: []}
      - alertname: OnlookerWitnessFork
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: w, severity: critical}
            exp_annotations: {summary: "w has proof that a pinned or listed log forked."}
      - {alertname: OnlookerWitnessIncident, eval_time: 1m, exp_alerts: []}
      - alertname: OnlookerWitnessIncident
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: w, severity: warning}
            exp_annotations: {summary: "w holds new proof of a fork, a clash of origins, or a listed key that changed."}

  - name: only our own targets count as down
    interval: 1m
    input_series:
      - {series: 'up{job="onlooker-witness",instance="w"}', values: 1 0x9}
      - {series: 'up{job="other",instance="o"}', values: 0x10}
    alert_rule_test:
      - {alertname: OnlookerDown, eval_time: 5m, exp_alerts: []}
      - alertname: OnlookerDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: onlooker-witness, instance: w, severity: critical}
            exp_annotations: {summary: "w does not answer."}

  - name: a node in trouble
    interval: 1m
    input_series:
      - {series: 'onlooker_node_failed_roles{instance="n"}', values: 0 1}
      - {series: 'onlooker_node_reload_failed{instance="n"}', values: 0 1x9}
    alert_rule_test:
      - {alertname: OnlookerRoleStopped, eval_time: 0m, exp_alerts: []}
      - alertname: OnlookerRoleStopped
        eval_time: 1m
        exp_alerts:
          - exp_labels: {instance: n, severity: critical}
            exp_annotations: {summary: "A role of n has stopped. Its status page names it."}
      - {alertname: OnlookerReloadRefused, eval_time: 5m, exp_alerts: []}
      - alertname: OnlookerReloadRefused
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: n, severity: warning}
            exp_annotations: {summary: "n refused its configuration and may not start with it."}

  - name: a monitor's trouble fires once it has lasted, and not for a retired log
    interval: 1m
    input_series:
      - {series: 'onlooker_monitor_warnings{log="a"}', values: 1x20}
      - {series: 'onlooker_monitor_warnings{log="b"}', values: 1x20}
      - {series: 'onlooker_monitor_retired{log="b"}', values: 1x20}
      - {series: 'onlooker_monitor_stale{log="a"}', values: 1x20}
      - {series: 'onlooker_monitor_publish_failing{log="a"}', values: 1x20}
      - {series: 'onlooker_monitor_witness_delay_seconds{log="a",witness="w",key="1"}', values: 901x20}
      - {series: 'onlooker_monitor_witness_delay_seconds{log="b",witness="w",key="1"}', values: 901x20}
    alert_rule_test:
      - {alertname: OnlookerWarning, eval_time: 4m, exp_alerts: []}
      - alertname: OnlookerWarning
        eval_time: 5m
        exp_alerts:
          - exp_labels: {log: a, severity: warning}
            exp_annotations: {summary: "a has a warning."}
      - {alertname: OnlookerMonitorStale, eval_time: 14m, exp_alerts: []}
      - alertname: OnlookerMonitorStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {log: a, severity: warning}
            exp_annotations: {summary: "The monitor of a finishes no poll, so its report is ageing."}
      - {alertname: OnlookerPublishFailing, eval_time: 14m, exp_alerts: []}
      - alertname: OnlookerPublishFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {log: a, severity: warning}
            exp_annotations: {summary: "The published copy for a is not being kept up."}
      - {alertname: OnlookerLateWitness, eval_time: 14m, exp_alerts: []}
      - alertname: OnlookerLateWitness
        eval_time: 15m
        exp_alerts:
          - exp_labels: {log: a, witness: w, key: "1", severity: warning}
            exp_annotations: {summary: "w cosigned a more than 15 minutes late."}

  - name: a witness's errors fire once they have lasted, even if requests are rare
    interval: 1m
    input_series:
      - {series: 'onlooker_witness_store_errors_total{instance="w"}', values: 0 1x9 2x9 3x9}
      - {series: 'onlooker_witness_store_errors_total{instance="once"}', values: 0 1x29}
      - {series: 'onlooker_witness_signer_errors_total{instance="w"}', values: 0+1x30}
      - {series: 'onlooker_witness_ahead_of_clock_total{instance="w"}', values: 0+1x30}
      - {series: 'onlooker_witness_list_failures_total{instance="w",list="l"}', values: 0+1x400}
    alert_rule_test:
      - {alertname: OnlookerWitnessStoreFailing, eval_time: 15m, exp_alerts: []}
      - alertname: OnlookerWitnessStoreFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: w, severity: critical}
            exp_annotations: {summary: "w cannot use its store, and answers 503."}
      - {alertname: OnlookerWitnessKeyFailing, eval_time: 15m, exp_alerts: []}
      - alertname: OnlookerWitnessKeyFailing
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: w, severity: critical}
            exp_annotations: {summary: "w cannot use its key, and answers 503."}
      - {alertname: OnlookerWitnessClockSteppedBack, eval_time: 15m, exp_alerts: []}
      - alertname: OnlookerWitnessClockSteppedBack
        eval_time: 17m
        exp_alerts:
          - exp_labels: {instance: w, severity: warning}
            exp_annotations: {summary: "The clock of w is behind the cosignatures that it has issued."}
      - {alertname: OnlookerWitnessListFailing, eval_time: 6h, exp_alerts: []}
      - alertname: OnlookerWitnessListFailing
        eval_time: 6h5m
        exp_alerts:
          - exp_labels: {instance: w, list: l, severity: warning}
            exp_annotations: {summary: "w keeps failing to load l."}

  - name: a witness's own alerts fire
    interval: 1m
    input_series:
      - {series: 'onlooker_witness_refusal_alerts_total{instance="w"}', values: 0 0 1}
      - {series: 'onlooker_witness_clock_alerts_total{instance="w"}', values: 0 0 1}
    alert_rule_test:
      - {alertname: OnlookerWitnessLogRefused, eval_time: 1m, exp_alerts: []}
      - alertname: OnlookerWitnessLogRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: w, severity: warning}
            exp_annotations: {summary: "w has refused a pinned or listed log for 15 minutes. `logs list --refused` names it."}
      - {alertname: OnlookerWitnessClockAhead, eval_time: 1m, exp_alerts: []}
      - alertname: OnlookerWitnessClockAhead
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: w, severity: warning}
            exp_annotations: {summary: "The clock of w is or was far ahead. Its log says how it knows."}
