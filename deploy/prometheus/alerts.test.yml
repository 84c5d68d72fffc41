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
            exp_annotations: {summary: "w holds new proof of a fork, or a clash of origins."}
