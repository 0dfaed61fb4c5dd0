# Workers for an existing Kafka cluster. See docs/deploy.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: consense
data:
  CONSENSE_BOOTSTRAP: kafka.example:9093
  CONSENSE_PREFIX: consense
  CONSENSE_PARTITIONS: "8"
  CONSENSE_SECURITY_PROTOCOL: SASL_SSL
  CONSENSE_SASL_MECHANISM: SCRAM-SHA-512
  CONSENSE_SASL_PASSWORD_FILE: /etc/consense/kafka/password
  CONSENSE_TLS_CA: /etc/consense/kafka/ca.pem
  # Long enough for a crashed worker to restart and keep its partitions. It also delays failover after a node failure.
  CONSENSE_SESSION_TIMEOUT: "60"
  CONSENSE_METRICS_HOST: 0.0.0.0
  CONSENSE_METRICS_PORT: "9464"
  CONSENSE_LOG_FORMAT: json
---
apiVersion: v1
kind: Service
metadata:
  name: consense
spec:
  clusterIP: None
  # Workers that are not ready must still be scraped, for diagnosis.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: consense
  ports:
    - name: metrics
      port: 9464
      targetPort: metrics
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: consense
spec:
  # `replicas` is omitted because reapplying this file would override the autoscaler.
  serviceName: consense
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: consense
  template:
    metadata:
      labels:
        app.kubernetes.io/name: consense
    spec:
      # Otherwise the Service injects environment variables that have the same prefix as the settings.
      enableServiceLinks: false
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 15
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: worker
          image: consense:0.2.0
          args: [run]
          envFrom:
            - configMapRef:
                name: consense
          env:
            - name: CONSENSE_INSTANCE_ID
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
            - name: CONSENSE_SASL_USERNAME
              valueFrom:
                secretKeyRef:
                  name: consense-kafka
                  key: username
          ports:
            - name: metrics
              containerPort: 9464
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: state, mountPath: /var/lib/consense}
            - {name: tmp, mountPath: /tmp}
            - {name: kafka, mountPath: /etc/consense/kafka, readOnly: true}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: kafka
          secret:
            secretName: consense-kafka
            defaultMode: 288  # 0440
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests:
            storage: 20Gi
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: consense
spec:
  maxUnavailable: 1
  # No worker is ready while Kafka is unavailable, and that must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: consense
