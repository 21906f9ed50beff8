# Build the image, push it where the cluster can pull it, and name it below.
# For keys: kubectl create secret generic sut-serve --from-literal=api-keys=KEY
apiVersion: apps/v1
kind: Deployment
metadata:
  name: sut-serve
spec:
  replicas: 2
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
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: sut-serve
          image: sut-serve:cpu
          ports: [{name: http, containerPort: 8000}]
          env:
            - {name: SUT_LOG_FORMAT, value: json}
            - name: SUT_API_KEYS
              valueFrom:
                secretKeyRef: {name: sut-serve, key: api-keys, optional: true}
          resources:  # the thread count follows the CPU limit
            requests: {cpu: "2", memory: 1Gi}
            limits: {cpu: "2", memory: 2Gi}
          startupProbe:
            httpGet: {path: /ready, port: http}
            periodSeconds: 2
            failureThreshold: 150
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
      volumes:
        - {name: home, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: sut-serve
spec:
  selector: {app: sut-serve}
  ports: [{name: http, port: 8000, targetPort: http}]
