# The secret `clickhouse` holds CLICKHOUSE_HOST, CLICKHOUSE_USER and DBT_ENV_SECRET_CLICKHOUSE_PASSWORD.
apiVersion: batch/v1
kind: Job
metadata:
  name: workbench-build
spec:
  backoffLimit: 1
  ttlSecondsAfterFinished: 86400
  template:
    spec:
      restartPolicy: Never
      securityContext:
        runAsNonRoot: true
      containers:
        - name: build
          image: workbench:0.2.0
          args: [dbt, build, --target, prod, --exclude-resource-type, unit_test]
          envFrom:
            - secretRef:
                name: clickhouse
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
