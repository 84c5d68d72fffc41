# Run once, for a key that has never cosigned: it makes the tables and prints the vkey.
# Never run it again to replace a lost database, since a witness that forgot would cosign a fork.
apiVersion: batch/v1
kind: Job
metadata:
  name: onlooker-witness-init
spec:
  backoffLimit: 0
  template:
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: init
          image: onlooker:0.1.0
          args:
            - witness
            - init
            - --state=/var/lib/onlooker
            - --name=witness.example.org/w1
            - --key=/run/secrets/onlooker/witness.key
          env:
            - name: ONLOOKER_DATABASE
              valueFrom:
                secretKeyRef: {name: onlooker-witness, key: database}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: state, mountPath: /var/lib/onlooker}
            - {name: key, mountPath: /run/secrets/onlooker, readOnly: true}
      volumes:
        - {name: state, emptyDir: {}}
        - name: key
          secret:
            secretName: onlooker-witness
            items: [{key: witness.key, path: witness.key}]
            defaultMode: 0440
