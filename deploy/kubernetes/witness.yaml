# Witness replicas on one PostgreSQL database. The Secret onlooker-witness holds witness.key and database, the URL.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: onlooker-witness
spec:
  replicas: 2
  serviceName: onlooker-witness
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/name: onlooker-witness}
  template:
    metadata:
      labels: {app.kubernetes.io/name: onlooker-witness}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: onlooker-witness}
      containers:
        - name: witness
          image: onlooker:0.1.0
          args:
            - witness
            - --state=/var/lib/onlooker
            - --name=witness.example.org/w1
            - --key=/run/secrets/onlooker/witness.key
            - --logs=https://lists.example.org/log-list.1
            - --listen=:7380
            - --metrics-listen=:7382
          env:
            - name: ONLOOKER_DATABASE
              valueFrom:
                secretKeyRef: {name: onlooker-witness, key: database}
            - name: ONLOOKER_ALERT_WEBHOOK
              valueFrom:
                secretKeyRef: {name: onlooker-witness, key: webhook-url, optional: true}
          ports:
            - {name: http, containerPort: 7380}
            - {name: metrics, containerPort: 7382}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/onlooker}
            - {name: key, mountPath: /run/secrets/onlooker, readOnly: true}
      volumes:
        - name: key
          secret:
            secretName: onlooker-witness
            items: [{key: witness.key, path: witness.key}]
            defaultMode: 0440
  # Each replica remembers here how far the database had got, so that it refuses one that has gone back.
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: onlooker-witness
spec:
  selector: {app.kubernetes.io/name: onlooker-witness}
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: onlooker-witness
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: onlooker-witness}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: onlooker-witness
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: onlooker-witness}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: http}]
    - ports: [{port: metrics}]
      from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
