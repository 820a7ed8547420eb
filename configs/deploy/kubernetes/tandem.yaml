# A coordinator with a shard, and two workers. docs/deploy.md has the commands that make the two
# secrets. Set `image` to where you have pushed it, and put the data in the claim `tandem-data`.
apiVersion: v1
kind: Service
metadata:
  name: tandem-server
spec:
  selector: {app: tandem-server}
  # A server that is terminating must still be reached, to take the workers' checkpoint.
  publishNotReadyAddresses: true
  ports:
    - {name: grpc, port: 7000}
    - {name: metrics, port: 7080}
---
# A drain evicts one pod at a time, and none while another is not ready. So no worker is evicted
# while the server is away, when the workers may hold the only copies of a model.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tandem
spec:
  maxUnavailable: 1
  selector:
    matchExpressions:
      - {key: app, operator: In, values: [tandem-server, tandem-worker]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: tandem-server
spec:
  serviceName: tandem-server
  replicas: 1
  selector:
    matchLabels: {app: tandem-server}
  template:
    metadata:
      labels: {app: tandem-server}
    spec:
      # For the checkpoint that SIGTERM starts.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        # Otherwise each start waits for the owner of every stored file to be set.
        fsGroupChangePolicy: OnRootMismatch
      containers:
        - name: server
          image: tandem:0.2.0
          command: [tandem-server, --config, /etc/tandem/server/server.txtpb]
          args:
            - --set=state_dir=/var/lib/tandem/state
            - --set=log_format=JSON
            # The page and the metrics are HTTPS, for callers with the right to read.
            - --set=http=0.0.0.0:7080
            # Uploaded data shares the claim `state` with the checkpoints, and may take half of it.
            - --set=upload_gb=10
            - --set=uploads_gb=10
          ports:
            - {name: grpc, containerPort: 7000}
            - {name: metrics, containerPort: 7080}
          # The kubelet has no certificate, so the probe that needs an answer runs in the pod.
          startupProbe:
            tcpSocket: {port: grpc}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            exec:
              command: [tandem, ping, --credentials, /etc/tandem/server]
            timeoutSeconds: 8
          livenessProbe:
            exec:
              command: [tandem, ping, --credentials, /etc/tandem/server]
            timeoutSeconds: 8
            periodSeconds: 20
          resources:
            requests: {cpu: "1", memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tandem/server, readOnly: true}
            - {name: state, mountPath: /var/lib/tandem}
      volumes:
        - name: config
          secret: {secretName: tandem-server, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 20Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: tandem-worker
spec:
  replicas: 2
  # One worker at a time, and its replacement first, so that another always has the model.
  minReadySeconds: 30
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: tandem-worker}
  template:
    metadata:
      labels: {app: tandem-worker}
    spec:
      # For the checkpoint that SIGTERM starts.
      terminationGracePeriodSeconds: 600
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: worker
          image: tandem:0.2.0
          command: [tandem-worker, --config, /etc/tandem/worker/worker.txtpb]
          args:
            - --set=name=$(POD)
            - --set=data_root=/data
            - --set=threads=2
            - --set=log_format=JSON
            # The cache is on the node's disk. A node that runs short of disk first kills the pods
            # that use more than they requested, with no time for a checkpoint.
            - --set=data_cache_gb=10
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
          # There is no liveness probe: a worker that cannot go on exits, and one that waits for the
          # coordinator may hold the only copy of a model.
          readinessProbe:
            exec:
              command: [tandem, ping, --coordinator, "tandem-server:7000", --credentials, /etc/tandem/worker]
            timeoutSeconds: 8
            periodSeconds: 20
          resources:
            requests: {cpu: "2", memory: 4Gi, ephemeral-storage: 12Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/tandem/worker, readOnly: true}
            - {name: data, mountPath: /data, readOnly: true}
            - {name: scratch, mountPath: /var/lib/tandem}
            - {name: scratch, mountPath: /tmp, subPath: tmp}
      volumes:
        - name: config
          secret: {secretName: tandem-worker, defaultMode: 0440}
        - name: data
          persistentVolumeClaim: {claimName: tandem-data, readOnly: true}
        - name: scratch
          emptyDir: {}
