image:
  # Build it from the Dockerfile, and push it to a registry of your own.
  repository: praxa
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of praxa.toml: --set-file config=praxa.toml
config: ""

# A Secret whose keys become variables of the gateway and the scheduler: ANTHROPIC_API_KEY, PRAXA_MODEL, and whatever
# the *_env settings name.
modelSecret: ""

# A Secret whose keys become variables of the gateway and the webhook dispatcher: those that jwt.client_secret_env and
# mail.password_env name.
peopleSecret: ""

# A Secret with PRAXA_OPERATOR_TOKEN, PRAXA_SERVICE_TOKEN, PRAXA_MASTER_KEYS and PRAXA_SIGNING_KEYS, and for bundled
# servers NATS_PASSWORD and POSTGRES_PASSWORD. Without one, the chart makes them once and keeps them. Tools that render
# without asking the cluster, such as Argo CD, would make new ones each time, so give one there.
existingSecret: ""

# An account for every pod that names no other, as for a cloud's workload identity. With both servers external, the
# migration has a second one with the same annotations, whose name ends in -migrate.
serviceAccount:
  create: false
  annotations: {}

grpc:
  # A Secret with `ca.crt`, `tls.crt` and `tls.key`, as cert-manager makes, for TLS between the services. The certificate
  # names each one's Service, such as praxa-billing.
  tlsSecret: ""

nats:
  # A Secret whose key `url` is your NATS's URLs, with commas. Without one, a single server is bundled, for a trial.
  urlSecret: ""
  # Secrets with `ca.crt`; with `tls.crt` and `tls.key`; and with `user.creds`.
  caSecret: ""
  certificateSecret: ""
  credentialsSecret: ""
  # The JetStream domain, if the servers are leaf nodes.
  domain: ""
  # Copies of each stream. The bundled server keeps one.
  streamReplicas: 3
  bundled:
    image: nats:2.15.1-alpine
    storage: 20Gi
    storageClass: ""
    resources:
      requests: { cpu: 100m, memory: 256Mi }
      limits: { memory: 1Gi }

postgres:
  # A Secret whose key `url` is your database's. Without one, a single server is bundled, for a trial.
  urlSecret: ""
  # A Secret with `ca.crt`. The server's certificate and name are then verified.
  caSecret: ""
  # In place of that, such as verify-ca for a certificate that does not name the host.
  sslMode: ""
  bundled:
    image: pgvector/pgvector:pg17-bookworm
    storage: 20Gi
    storageClass: ""
    resources:
      requests: { cpu: 100m, memory: 256Mi }
      limits: { memory: 2Gi }

# For every service. An entry of `services` overrides any of these.
defaults:
  replicas: 2
  resources:
    requests: { cpu: 100m, memory: 64Mi }
    limits: { memory: 512Mi }
  autoscaling:
    enabled: false
    maxReplicas: 6
    targetCpuPercent: 70
  terminationGracePeriodSeconds: 30
  env: []
  podAnnotations: {}
  podLabels: {}
  # An account of your own, as for a cloud's workload identity.
  serviceAccountName: ""
  # Containers beside each, such as a database's proxy. The migration gets those of `defaults`. Kubernetes 1.29 or later.
  sidecars: []
  serviceAnnotations: {}
  nodeSelector: {}
  tolerations: []

services:
  gateway:
    resources:
      limits: { memory: 1Gi }
    autoscaling: { enabled: true }
  scheduler:
    resources:
      limits: { memory: 2Gi }
    autoscaling: { enabled: true }
    # It waits for writes in flight, so keep this above the longest tool timeout.
    terminationGracePeriodSeconds: 90
  approval: {}
  billing: {}
  webhook-dispatcher: {}
  collector: {}

# A Gateway API route, if there are parentRefs, such as [{name: public, namespace: gateways}].
httpRoute:
  parentRefs: []
  hostnames: []
  # Event streams stay open for as long as a run does. Empty, for a controller that takes no timeouts.
  timeout: 3600s

ingress:
  enabled: false
  className: nginx
  host: praxa.example.com
  tlsSecret: ""
  # Event streams must not be buffered, and stay open for as long as a run does.
  annotations:
    nginx.ingress.kubernetes.io/proxy-buffering: "off"
    nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
    nginx.ingress.kubernetes.io/proxy-body-size: 64m

networkPolicy:
  enabled: true
  # Peers that may reach the gateway. Empty allows any.
  gatewayFrom: []
  # Peers that may scrape metrics.
  metricsFrom:
    - namespaceSelector:
        matchLabels: { kubernetes.io/metadata.name: monitoring }

observability:
  # An OTLP receiver over gRPC, such as http://collector.monitoring:4317
  otlpEndpoint: ""
  # Makes a PodMonitor and a PrometheusRule.
  prometheusOperator: false
