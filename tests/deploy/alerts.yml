# For `promtool test rules`. One sample per minute. Each alert also has similar cases that must not fire.
rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: one worker dies, another restarts, and then both are gone
    interval: 1m
    input_series:
      - {series: 'up{job="consense",instance="a"}', values: 1x9 0x30}
      - {series: 'up{job="consense",instance="b"}', values: 1x12 0 0 1x9 0x15}
      - {series: 'up{job="kafka",instance="c"}', values: 0x40}
    alert_rule_test:
      - {alertname: ConsenseWorkerDown, eval_time: 9m}
      - alertname: ConsenseWorkerDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, instance: a}
            exp_annotations: {summary: a does not answer scrapes.}
      - {alertname: ConsenseNoWorkers, eval_time: 14m}
      - {alertname: ConsenseNoWorkers, eval_time: 20m}
      - alertname: ConsenseNoWorkers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, job: consense}
            exp_annotations: {summary: No worker is running.}

  - name: discovery finds no worker
    interval: 1m
    input_series:
      - {series: 'up{job="consense",instance="a"}', values: 1x5 stale}
    alert_rule_test:
      - {alertname: ConsenseNoWorkers, eval_time: 5m}
      - alertname: ConsenseNoWorkers
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No worker is running.}

  - name: one worker is cut off, and another only rebalances
    interval: 1m
    input_series:
      - {series: 'consense_ready{job="consense",instance="a"}', values: 1x4 0x10}
      - {series: 'consense_ready{job="consense",instance="b"}', values: 1x9 0 0 1x3}
    alert_rule_test:
      - {alertname: ConsenseNotReady, eval_time: 8m}
      - alertname: ConsenseNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: consense, instance: a}
            exp_annotations: {summary: "a is stuck, out of its group or cut off from Kafka."}

  - name: stalled, unlike a worker that is busy, idle or rebuilding
    interval: 1m
    input_series:
      - {series: 'consense_lag_records{job="consense",instance="stuck",stage="task"}', values: 7x30}
      - {series: 'consense_transactions_total{job="consense",instance="stuck",outcome="committed"}', values: 0+9x10 90x20}
      - {series: 'consense_recovering_partitions{job="consense",instance="stuck"}', values: 0x30}
      - {series: 'consense_transactions_total{job="consense",instance="refused",outcome="failed"}', values: 0x10 1+1x20}
      - {series: 'consense_transactions_total{job="consense",instance="refused",outcome="committed"}', values: 5x30}
      - {series: 'consense_lag_records{job="consense",instance="busy",stage="task"}', values: 900x30}
      - {series: 'consense_transactions_total{job="consense",instance="busy",outcome="failed"}', values: 0+1x30}
      - {series: 'consense_transactions_total{job="consense",instance="busy",outcome="committed"}', values: 0+9x30}
      - {series: 'consense_lag_records{job="consense",instance="idle",stage="task"}', values: 0x30}
      - {series: 'consense_transactions_total{job="consense",instance="idle",outcome="committed"}', values: 5x30}
      - {series: 'consense_lag_records{job="consense",instance="rebuilding",stage="task"}', values: 900-9x30}
      - {series: 'consense_transactions_total{job="consense",instance="rebuilding",outcome="committed"}', values: 0x30}
      - {series: 'consense_recovering_partitions{job="consense",instance="rebuilding"}', values: 2x30}
    alert_rule_test:
      - {alertname: ConsenseStalled, eval_time: 14m}
      - alertname: ConsenseStalled
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical, job: consense, instance: stuck}
            exp_annotations: {summary: "stuck has work, and commits nothing."}
          - exp_labels: {severity: critical, job: consense, instance: refused}
            exp_annotations: {summary: "refused has work, and commits nothing."}

  - name: prompt, then idle, then slow
    interval: 1m
    input_series:
      - {series: 'consense_publish_delay_seconds_bucket{job="consense",le="10.0"}', values: 0+99x20 1980x19 2060+80x20}
      - {series: 'consense_publish_delay_seconds_bucket{job="consense",le="30.0"}', values: 0+100x20 2000x19 2100+100x20}
      - {series: 'consense_publish_delay_seconds_bucket{job="consense",le="+Inf"}', values: 0+100x20 2000x19 2100+100x20}
    alert_rule_test:
      - {alertname: ConsenseSlowToPublish, eval_time: 20m}
      - {alertname: ConsenseSlowToPublish, eval_time: 40m}
      - alertname: ConsenseSlowToPublish
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense}
            exp_annotations: {summary: Over 5% of verdicts come more than 10 s after their window was due.}

  - name: growing lag, unlike a burst that is worked off or a few records
    interval: 1m
    input_series:
      - {series: 'consense_lag_records{job="consense",stage="task"}', values: 0x10 200+200x30}
      - {series: 'consense_lag_records{job="consense",stage="router"}', values: 0x10 90000-1000x30}
      - {series: 'consense_lag_records{job="consense-small",stage="task"}', values: 0+1x41}
    alert_rule_test:
      - {alertname: ConsenseLagGrowing, eval_time: 20m}
      - alertname: ConsenseLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, stage: task}
            exp_annotations: {summary: The task stage is falling further behind.}

  - name: a flood of dead letters, unlike a trickle or a few on a quiet topic
    interval: 1m
    input_series:
      - {series: 'consense_inputs_total{job="consense",kind="answer",outcome="accepted"}', values: 0+1000x40}
      - {series: 'consense_dead_letters_total{job="consense",reason="bad_json"}', values: 0+2x40}
      - {series: 'consense_dead_letters_total{job="consense",reason="unknown_slot"}', values: 0x20 100+100x19}
      - {series: 'consense_inputs_total{job="consense-small",kind="answer",outcome="dead_letter"}', values: 0x20 3x19}
      - {series: 'consense_dead_letters_total{job="consense-small",reason="bad_json"}', values: 0x20 3x19}
    alert_rule_test:
      - {alertname: ConsenseDeadLettersRising, eval_time: 20m}
      - alertname: ConsenseDeadLettersRising
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, reason: unknown_slot}
            exp_annotations: {summary: Over 1% of the input is refused as unknown_slot.}

  - name: silent systems, unlike one that is rare or moves to another worker, or a pipeline at rest
    interval: 1m
    input_series:
      - {series: 'consense_system_answers_total{job="consense",instance="a",system="silent"}', values: 0+10x60 600x90}
      - {series: 'consense_system_answers_total{job="consense",instance="a",system="vanished"}', values: 0+10x60 stale}
      - {series: 'consense_system_answers_total{job="consense",instance="a",system="rare"}', values: 0+1x60 60x90}
      - {series: 'consense_system_answers_total{job="consense",instance="a",system="(other)"}', values: 0+10x60 600x90}
      - {series: 'consense_system_answers_total{job="consense",instance="a",system="moved"}', values: 0+10x60 stale}
      - {series: 'consense_system_answers_total{job="consense",instance="b",system="moved"}', values: _x60 0+10x90}
      - {series: 'consense_system_answers_total{job="consense-resting",instance="c",system="x"}', values: 0+10x60 600x90}
    alert_rule_test:
      - {alertname: ConsenseSystemSilent, eval_time: 110m}
      - alertname: ConsenseSystemSilent
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, system: silent}
            exp_annotations: {summary: "silent has not answered for an hour, while others have."}
          - exp_labels: {severity: warning, job: consense, system: vanished}
            exp_annotations: {summary: "vanished has not answered for an hour, while others have."}

  - name: a system gets worse, unlike one that was always poor, slows down or is too rare to judge
    interval: 1m
    input_series:
      - {series: 'consense_system_answers_total{job="consense",system="worse"}', values: 0+10x160}
      - {series: 'consense_system_accepted_total{job="consense",system="worse"}', values: 0+8x90 722+2x69}
      - {series: 'consense_system_answers_total{job="consense",system="poor"}', values: 0+10x160}
      - {series: 'consense_system_accepted_total{job="consense",system="poor"}', values: 0+1x160}
      - {series: 'consense_system_answers_total{job="consense",system="slower"}', values: 0+40x90 3610+10x69}
      - {series: 'consense_system_accepted_total{job="consense",system="slower"}', values: 0+20x90 1805+5x69}
      - {series: 'consense_system_answers_total{job="consense",system="rare"}', values: 0+1x160}
      - {series: 'consense_system_accepted_total{job="consense",system="rare"}', values: 0+1x90 90x69}
    alert_rule_test:
      - {alertname: ConsenseAcceptanceFalling, eval_time: 90m}
      - alertname: ConsenseAcceptanceFalling
        eval_time: 150m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, system: worse}
            exp_annotations: {summary: worse is accepted under 70% as often as in the day before.}

  - name: slots that become or always were empty, unlike sparse, unanswered, idle or rare ones
    interval: 1m
    input_series:
      - {series: 'consense_slot_verdicts_total{job="consense",slot="rejected",outcome="accepted"}', values: 0+8x90 722+2x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="rejected",outcome="empty"}', values: 0+2x90 188+8x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="abandoned",outcome="accepted"}', values: 0+8x90 720x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="abandoned",outcome="no_candidates"}', values: 0+2x90 190+10x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="broken",outcome="accepted"}', values: 0x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="broken",outcome="empty"}', values: 0+10x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="sparse",outcome="accepted"}', values: 0+1x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="sparse",outcome="empty"}', values: 0+9x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="unanswered",outcome="accepted"}', values: 0x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="unanswered",outcome="no_candidates"}', values: 0+10x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="idle",outcome="accepted"}', values: 0+8x90 720x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="idle",outcome="empty"}', values: 0+2x90 180x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="rare",outcome="accepted"}', values: 0x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="rare",outcome="empty"}', values: 0+1x160}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="(other)",outcome="accepted"}', values: 0+8x90 720x69}
      - {series: 'consense_slot_verdicts_total{job="consense",slot="(other)",outcome="empty"}', values: 0+2x90 190+10x69}
    alert_rule_test:
      - {alertname: ConsenseSlotEmpty, eval_time: 20m}
      - alertname: ConsenseSlotEmpty
        eval_time: 90m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, slot: broken}
            exp_annotations: {summary: Few or no verdicts of broken accept a filler.}
      - alertname: ConsenseSlotEmpty
        eval_time: 155m
        exp_alerts:
          - exp_labels: {severity: warning, job: consense, slot: abandoned}
            exp_annotations: {summary: Few or no verdicts of abandoned accept a filler.}
          - exp_labels: {severity: warning, job: consense, slot: broken}
            exp_annotations: {summary: Few or no verdicts of broken accept a filler.}
          - exp_labels: {severity: warning, job: consense, slot: rejected}
            exp_annotations: {summary: Few or no verdicts of rejected accept a filler.}
