# A migration whose script is in a ConfigMap. Under the recommended policies, a new script runs and a new CPU request
# does not, and the TTL does not make the next apply run it again.
apiVersion: v1
kind: ConfigMap
metadata:
  name: scripts
data:
  up.sql: CREATE TABLE IF NOT EXISTS orders (id bigint);
---
apiVersion: batch/v1
kind: Job
metadata:
  name: db-migrate
spec:
  backoffLimit: 0
  ttlSecondsAfterFinished: 10
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: migrate
          image: postgres:17.2
          command: [psql, --set=ON_ERROR_STOP=1, --file=/scripts/up.sql]
          resources:
            requests: { cpu: 100m }
          volumeMounts:
            - { name: scripts, mountPath: /scripts }
      volumes:
        - name: scripts
          configMap: { name: scripts }
