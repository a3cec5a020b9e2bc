# PostgreSQL and Redis are your own. docs/deployment.md creates the Secret and the ConfigMap.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: agent-reach
spec:
  replicas: 3
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app: agent-reach}
  template:
    metadata:
      labels: {app: agent-reach}
    spec:
      terminationGracePeriodSeconds: 70 # above server.drain_ms and twice server.shutdown_timeout_ms
      automountServiceAccountToken: false
      enableServiceLinks: false
      shareProcessNamespace: true # so that what MCP servers and commands leave behind is reaped
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: agent-reach}
      containers:
        - name: gateway
          image: registry.example.com/agent-reach:0.1.0 # where you pushed it
          ports: [{name: http, containerPort: 8080}]
          envFrom: [{secretRef: {name: agent-reach}}]
          resources:
            requests: {cpu: "1", memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          volumeMounts:
            - {name: config, mountPath: /etc/agent-reach, readOnly: true}
            - {name: state, mountPath: /var/lib/agent-reach}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: agent-reach}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: agent-reach
spec:
  selector: {app: agent-reach}
  ports: [{name: http, port: 8080, targetPort: http}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: agent-reach
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: agent-reach}
