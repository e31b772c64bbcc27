# Needs a database server, an image built from the Dockerfile beside this file, and a Secret:
#   kubectl create secret generic tick -n tick --from-env-file=secrets.env    (TICK_DATABASE_URL=postgresql://...)
apiVersion: v1
kind: Namespace
metadata:
  name: tick
---
# A pod that cannot start, as when its image cannot be pulled, never ends, and each minute would add another.
# A deadline would cut long tasks off as well, so the number of Jobs is limited instead.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: tick
  namespace: tick
spec:
  hard:
    count/jobs.batch: "60"
    pods: "60"
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: tick
  namespace: tick
spec:
  schedule: "* * * * *"
  # Forbid would stop all scheduling behind one long task, and Replace would kill that task.
  concurrencyPolicy: Allow
  startingDeadlineSeconds: 50
  successfulJobsHistoryLimit: 1
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      # The next tick is the retry. There is no activeDeadlineSeconds either: give each task its own timeout.
      backoffLimit: 0
      template:
        metadata:
          annotations:
            cluster-autoscaler.kubernetes.io/safe-to-evict: "false"
        spec:
          restartPolicy: Never
          # Longer than shutdown_grace (30s), so that a tick can record how its runs ended.
          terminationGracePeriodSeconds: 60
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext:
            runAsNonRoot: true
            seccompProfile:
              type: RuntimeDefault
          containers:
            - name: tick
              image: registry.example.org/shop/tick:1
              args: ["run"]
              env:
                # Without this, every pod would be a new host that ticks once and is never seen again.
                - name: TICK_HOST
                  value: cluster
              envFrom:
                - secretRef:
                    name: tick
              resources:
                requests:
                  cpu: 100m
                  memory: 256Mi
              securityContext:
                allowPrivilegeEscalation: false
                capabilities:
                  drop: ["ALL"]
