# Rules for targets whose job name starts with "onlooker".
groups:
  - name: onlooker
    rules:
      - alert: OnlookerDown
        expr: up{job=~"onlooker.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer."}
      - alert: OnlookerRoleStopped
        expr: onlooker_node_failed_roles > 0
        labels: {severity: critical}
        annotations: {summary: "A role of {{ $labels.instance }} has stopped. Its status page names it."}
      - alert: OnlookerReloadRefused
        expr: onlooker_node_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its configuration and may not start with it."}

  - name: onlooker-monitor
    rules:
      - alert: OnlookerConflict
        expr: onlooker_monitor_conflicts > 0 unless onlooker_monitor_retired == 1
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.log }} has a conflict, which fails its bundles."}
      - alert: OnlookerConflictSoon
        expr: onlooker_monitor_next_conflict_timestamp_seconds - time() < 1800 unless onlooker_monitor_retired == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "A warning on {{ $labels.log }} becomes a conflict within 30 minutes."}
      - alert: OnlookerWarning
        expr: onlooker_monitor_warnings > 0 unless onlooker_monitor_retired == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.log }} has a warning."}
      - alert: OnlookerMonitorStale
        expr: onlooker_monitor_stale == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The monitor of {{ $labels.log }} finishes no poll, so its report is ageing."}
      - alert: OnlookerPublishFailing
        expr: onlooker_monitor_publish_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The published copy for {{ $labels.log }} is not being kept up."}
      - alert: OnlookerThirdPartyFailing
        expr: onlooker_monitor_third_party_failing == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.role }} {{ $labels.party }} gives no second opinion on {{ $labels.log }}."}
      - alert: OnlookerQuorumStale
        expr: onlooker_monitor_quorum_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The witnesses that are fed {{ $labels.log }} have given no recent quorum."}
      - alert: OnlookerLateWitness
        expr: onlooker_monitor_witness_delay_seconds > 900 unless ignoring (witness, key) onlooker_monitor_retired == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.witness }} cosigned {{ $labels.log }} more than 15 minutes late."}

  - name: onlooker-witness
    rules:
      - alert: OnlookerWitnessIncident
        # The evidence is kept for ever, so this fires for a day after each new piece.
        expr: onlooker_witness_incidents > min_over_time(onlooker_witness_incidents[1d])
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} holds new proof of a fork, a clash of origins, or a listed key that changed."}
      - alert: OnlookerWitnessFork
        # Not for a stranger's log, which anyone can register and fork.
        expr: increase(onlooker_witness_forks_total{severity="critical"}[1d]) > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has proof that a pinned or listed log forked."}
      - alert: OnlookerWitnessStoreFailing
        # One error is out of the window before this fires, but a log that tries only every ten minutes keeps it up.
        expr: increase(onlooker_witness_store_errors_total[14m]) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use its store, and answers 503."}
      - alert: OnlookerWitnessKeyFailing
        expr: increase(onlooker_witness_signer_errors_total[14m]) > 0
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot use its key, and answers 503."}
      - alert: OnlookerWitnessListFailing
        expr: increase(onlooker_witness_list_failures_total[1h]) > 0
        for: 6h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} keeps failing to load {{ $labels.list }}."}
      - alert: OnlookerWitnessClockSteppedBack
        expr: rate(onlooker_witness_ahead_of_clock_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} is behind the cosignatures that it has issued."}
      - alert: OnlookerWitnessLogRefused
        expr: increase(onlooker_witness_refusal_alerts_total[1d]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has refused a pinned or listed log for 15 minutes. `logs list --refused` names it."}
      - alert: OnlookerWitnessClockAhead
        # No increase(), since the witness may see this before its first scrape. A restart ends it if the clock is right.
        expr: onlooker_witness_clock_alerts_total > 0
        labels: {severity: warning}
        annotations: {summary: "The clock of {{ $labels.instance }} is or was far ahead. Its log says how it knows."}
