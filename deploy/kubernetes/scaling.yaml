# Scales the workers on consumer group lag. Requires KEDA. See docs/deploy.md.
apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: consense-kafka
spec:
  secretTargetRef:
    - {parameter: username, name: consense-kafka, key: username}
    - {parameter: password, name: consense-kafka, key: password}
    - {parameter: ca, name: consense-kafka, key: ca.pem}
---
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: consense
spec:
  scaleTargetRef:
    apiVersion: apps/v1
    kind: StatefulSet
    name: consense
  # At least 1: open windows do not count as lag, and they close on time only while a worker runs.
  minReplicaCount: 1
  # The journal's partition count. An additional worker would be assigned no partition.
  maxReplicaCount: 8
  advanced:
    horizontalPodAutoscalerConfig:
      # A reassigned partition lags while its store is rebuilt, so each scaling step has a stabilization window.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 180
          policies:
            - {type: Pods, value: 2, periodSeconds: 600}
        scaleDown:
          stabilizationWindowSeconds: 1800
          policies:
            - {type: Pods, value: 1, periodSeconds: 900}
  # Thresholds are in records per worker. Keep them far above the partition count, because a transaction
  # marker occupies an offset and can leave a small lag on an idle partition.
  triggers:
    - type: kafka
      name: answers
      authenticationRef: {name: consense-kafka}
      metadata:
        bootstrapServersFromEnv: CONSENSE_BOOTSTRAP
        consumerGroup: consense
        topic: consense.answers
        lagThreshold: "5000"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
    - type: kafka
      name: journal
      authenticationRef: {name: consense-kafka}
      metadata:
        bootstrapServersFromEnv: CONSENSE_BOOTSTRAP
        consumerGroup: consense
        topic: consense.journal
        lagThreshold: "500"
        offsetResetPolicy: earliest
        sasl: scram_sha512
        tls: enable
