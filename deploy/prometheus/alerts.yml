# docs/monitoring.md has the response to each alert. To test the rules: promtool test rules tests/deploy/alerts.yml
groups:
  - name: consense-workers
    rules:
      - alert: ConsenseWorkerDown
        expr: up{job=~"consense.*"} == 0
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: ConsenseNoWorkers
        expr: max by (job) (up{job=~"consense.*"}) == 0 or absent(up{job=~"consense.*"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: No worker is running.

      - alert: ConsenseNotReady
        expr: consense_ready == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is stuck, out of its group or cut off from Kafka."

      # A worker that is idle or is rebuilding a store may make no commits.
      - alert: ConsenseStalled
        expr: |
          (
              sum by (job, instance) (consense_lag_records) > 0
            or
              sum by (job, instance) (increase(consense_transactions_total{outcome="failed"}[5m])) > 0
          )
          unless on (job, instance) increase(consense_transactions_total{outcome="committed"}[5m]) > 0
          unless on (job, instance) consense_recovering_partitions > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has work, and commits nothing."

      - alert: ConsenseSlowToPublish
        expr: histogram_quantile(0.95, sum by (job, le) (rate(consense_publish_delay_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of verdicts come more than 10 s after their window was due.

      # `for` is longer than the offset, so a single burst whose lag is decreasing does not fire the alert.
      - alert: ConsenseLagGrowing
        expr: |
          sum by (job, stage) (consense_lag_records) > 100
          and
          sum by (job, stage) (consense_lag_records) > sum by (job, stage) (consense_lag_records offset 10m)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.stage }} stage is falling further behind."

  - name: consense-input
    rules:
      - alert: ConsenseDeadLettersRising
        expr: |
          (sum by (job, reason) (increase(consense_dead_letters_total[15m])) >= 10)
          > on (job) group_left ()
          0.01 * sum by (job) (increase(consense_inputs_total[15m]))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the input is refused as {{ $labels.reason }}."

      # Uses `unless` because a restarted worker may have no series for an inactive system.
      - alert: ConsenseSystemSilent
        expr: |
          (
              sum by (job, system) (increase(consense_system_answers_total{system!="(other)"}[1d] offset 1h)) >= 100
            unless
              sum by (job, system) (increase(consense_system_answers_total[1h])) > 0
          )
          and on (job) sum by (job) (increase(consense_system_answers_total[1h])) >= 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.system }} has not answered for an hour, while others have."

      - alert: ConsenseAcceptanceFalling
        expr: |
          (
              sum by (job, system) (increase(consense_system_accepted_total{system!="(other)"}[1h]))
            /
              (sum by (job, system) (increase(consense_system_answers_total[1h])) >= 100)
          )
          < 0.7 * (
              (sum by (job, system) (increase(consense_system_accepted_total[1d] offset 1h)) >= 50)
            /
              sum by (job, system) (increase(consense_system_answers_total[1d] offset 1h))
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.system }} is accepted under 70% as often as in the day before."

      # The first condition detects a decrease. The second needs no history, so it covers a slot that never worked.
      - alert: ConsenseSlotEmpty
        expr: |
          (
              sum by (job, slot) (increase(consense_slot_verdicts_total{slot!="(other)", outcome="accepted"}[1h]))
            /
              (sum by (job, slot) (increase(consense_slot_verdicts_total[1h])) >= 100)
          )
          < 0.5 * (
              (sum by (job, slot) (increase(consense_slot_verdicts_total{outcome="accepted"}[1d] offset 1h)) >= 50)
            /
              sum by (job, slot) (increase(consense_slot_verdicts_total[1d] offset 1h))
          )
          or (
              sum by (job, slot) (increase(consense_slot_verdicts_total{slot!="(other)", outcome="empty"}[1h])) >= 100
            unless
              sum by (job, slot) (increase(consense_slot_verdicts_total{outcome="accepted"}[1h])) > 0
          )
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Few or no verdicts of {{ $labels.slot }} accept a filler."
