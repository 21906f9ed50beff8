# Build the image, push it where the cluster can pull it, and name it below.
# No pod starts without a key: kubectl create secret generic sut-serve --from-literal=api-keys=KEY
# Before you add replicas, read "Kubernetes" in docs/deployment.md.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sut-serve
spec:
  replicas: 1  # a result of /translate_file can be fetched only from the replica that made it
  strategy: {type: Recreate}  # the volume attaches to one node at a time
  progressDeadlineSeconds: 2400  # longer than the start-up probe waits
  selector:
    matchLabels: {app: sut-serve}
  template:
    metadata:
      labels: {app: sut-serve}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      terminationGracePeriodSeconds: 35  # the preStop sleep, --grace-period, and a little more
      automountServiceAccountToken: false
      enableServiceLinks: false  # a Service called sut would set SUT_PORT
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001  # so that the server can write to the volume
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sut-serve
          image: sut-serve:cpu
          ports: [{name: http, containerPort: 8000}]
          env:
            - {name: SUT_LOG_FORMAT, value: json}
            # A file, because the server refuses an empty one. An empty variable would mean no keys.
            - {name: SUT_API_KEYS_FILE, value: /etc/sut-serve/api-keys}
          resources:  # for the default models; the thread count follows the CPU limit
            requests: {cpu: "2", memory: 3500M}
            limits: {cpu: "2", memory: 4Gi}
          startupProbe:  # half an hour, since the first start downloads 1.1 GB
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 900
          readinessProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:  # patient, since the server replaces a failed engine by itself
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 12
          lifecycle:
            preStop:  # time for the Service to stop sending requests here
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: home, mountPath: /home/sut}
            - {name: tmp, mountPath: /tmp}
            - {name: keys, mountPath: /etc/sut-serve, readOnly: true}
      volumes:
        - {name: home, persistentVolumeClaim: {claimName: sut-serve}}
        - {name: tmp, emptyDir: {}}
        - {name: keys, secret: {secretName: sut-serve}}
---
apiVersion: v1
kind: Service
metadata:
  name: sut-serve
spec:
  selector: {app: sut-serve}
  sessionAffinity: ClientIP  # with more replicas, a client still finds its translated files
  ports: [{name: http, port: 8000, targetPort: http}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: sut-serve
spec:  # Hugging Face's cache, so that the models are downloaded only once
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 5Gi}
