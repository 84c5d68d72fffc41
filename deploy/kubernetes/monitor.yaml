# A Tracekit signer with the monitor beside it, reading records over the pod's loopback. signer.yaml needs:
#   metrics: {listen: 127.0.0.1:9464, serve_records: true}
#
# Never put an agent in this pod. Containers of a pod share loopback, which no NetworkPolicy filters, and port 9464 serves
# every tenant's records to whoever connects. Agents reach the signer through the Service, on its HTTPS port.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tracekit-signer
spec:
  replicas: 1
  serviceName: tracekit-signer
  selector:
    matchLabels: {app.kubernetes.io/name: tracekit-signer}
  template:
    metadata:
      labels: {app.kubernetes.io/name: tracekit-signer}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        # Lets the monitor write to a new volume. It applies to the signer's volume too: see the init container.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # fsGroup makes every file that is on a volume group-writable, and Tracekit refuses to read such a store. This gives
        # the group no more than other users have, on the signer's own files. Use the signer's image and user here.
        - name: signer-file-modes
          image: tracekit-signer:1.4.2
          command: [find, /var/lib/tracekit-signer, -user, "10001", "!", -type, l, -perm, -g+w, -exec, chmod, g=o, "{}", +]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            runAsUser: 10001
          volumeMounts:
            - {name: signer-data, mountPath: /var/lib/tracekit-signer}
      containers:
        # Stands for your signer as you run it today.
        - name: signer
          image: tracekit-signer:1.4.2
          command: [tracekit, signer, serve, --config, /etc/tracekit/signer.yaml]
          ports:
            - {name: signer, containerPort: 8443}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            runAsUser: 10001
          volumeMounts:
            - {name: signer-data, mountPath: /var/lib/tracekit-signer}
            - {name: signer-config, mountPath: /etc/tracekit, readOnly: true}
        - name: monitor
          image: onlooker:0.1.0
          args:
            - monitor
            - --state=/var/lib/onlooker
            - --log=http://127.0.0.1:9464
            - --log-key=$(LOG_KEY)
            - --key=/run/secrets/onlooker/monitor.key
            - --first-use=$(FIRST_USE)
            - --listen=:7381
          env:
            - name: LOG_KEY
              valueFrom:
                configMapKeyRef: {name: onlooker-monitor, key: log-key}
            # The day of the first start. It expires, so a key that later loses its volume is refused.
            - name: FIRST_USE
              valueFrom:
                configMapKeyRef: {name: onlooker-monitor, key: first-use}
            - name: ONLOOKER_ALERT_WEBHOOK
              valueFrom:
                secretKeyRef: {name: onlooker-monitor, key: webhook-url, optional: true}
          ports:
            - {name: monitor, containerPort: 7381}
          livenessProbe:
            httpGet: {path: /healthz, port: monitor}
            initialDelaySeconds: 60
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: monitor-state, mountPath: /var/lib/onlooker}
            - {name: monitor-key, mountPath: /run/secrets/onlooker, readOnly: true}
            - {name: monitor-temporary, mountPath: /tmp}
      volumes:
        - name: signer-config
          secret: {secretName: tracekit-signer, defaultMode: 0440}
        - name: monitor-key
          secret:
            secretName: onlooker-monitor
            items: [{key: monitor.key, path: monitor.key}]
            defaultMode: 0440
        - {name: monitor-temporary, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: signer-data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
    - metadata: {name: monitor-state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: tracekit-signer
spec:
  selector: {app.kubernetes.io/name: tracekit-signer}
  # Each container must stay reachable while the other is down: the monitor's report matters most when the signer is.
  publishNotReadyAddresses: true
  ports:
    - {name: signer, port: 8443, targetPort: signer}
    - {name: monitor, port: 7381, targetPort: monitor}
---
# Port 9464 is in no rule, so it stays closed even if signer.yaml comes to listen beyond loopback.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: tracekit-signer
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: tracekit-signer}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: signer}]
      from:
        - podSelector:
            matchLabels: {tracekit-client: "true"}
    - ports: [{port: monitor}]
