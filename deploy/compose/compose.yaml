# Start it with `just up`, which makes the secrets in .env. Without them, each service stops and names what it lacks.
name: praxa

x-stores: &stores
  PRAXA_CONFIG: /etc/praxa/praxa.toml
  PRAXA_NATS_URL: nats://praxa:${NATS_PASSWORD:-}@nats:4222
  PRAXA_NATS_MONITOR_URL: http://nats:8222
  PRAXA_DATABASE_URL: postgres://praxa:${POSTGRES_PASSWORD:-}@postgres:5432/postgres

x-common: &common
  <<: *stores
  PRAXA_LISTEN: 0.0.0.0:7420
  PRAXA_METRICS_LISTEN: 0.0.0.0:9464
  PRAXA_SERVICE_TOKEN: ${PRAXA_SERVICE_TOKEN:-}
  PRAXA_LOG: ${PRAXA_LOG:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-model: &model
  ANTHROPIC_API_KEY: ${ANTHROPIC_API_KEY:-}
  ANTHROPIC_BASE_URL: ${ANTHROPIC_BASE_URL:-}
  OPENAI_API_KEY: ${OPENAI_API_KEY:-}
  OPENAI_BASE_URL: ${OPENAI_BASE_URL:-}
  OLLAMA_HOST: ${OLLAMA_HOST:-}
  PRAXA_MODEL: ${PRAXA_MODEL:-}
  PRAXA_MODEL_PRICE: ${PRAXA_MODEL_PRICE:-}

x-container: &container
  image: praxa:local
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # An edit of the file changes this, so Compose replaces the containers.
  labels: { praxa.config: "${PRAXA_CONFIG_SUM:-}" }
  volumes:
    - ${PRAXA_CONFIG:-./praxa.toml}:/etc/praxa/praxa.toml:ro

x-service: &service
  <<: *container
  init: true
  restart: unless-stopped
  environment: *common
  depends_on:
    migrate: { condition: service_completed_successfully }
  healthcheck:
    test: [CMD, praxa, ready, --only-stores, 127.0.0.1:7420]
    interval: 5s
    retries: 12

services:
  nats:
    image: ${NATS_IMAGE:-nats:2.15.1-alpine}
    restart: unless-stopped
    command: [--config, /etc/nats/praxa.conf]
    environment:
      # Without the quotes, NATS would read some passwords as numbers.
      NATS_PASSWORD: '"${NATS_PASSWORD:-}"'
    volumes:
      - ./nats.conf:/etc/nats/praxa.conf:ro
      - nats:/data
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8222/healthz"]
      interval: 2s
      retries: 60

  postgres:
    image: ${POSTGRES_IMAGE:-pgvector/pgvector:pg17-bookworm}
    restart: unless-stopped
    command: [-c, max_connections=200, -c, jit=off]
    environment:
      POSTGRES_USER: praxa
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      POSTGRES_DB: postgres
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -U, praxa, -d, postgres]
      interval: 2s
      retries: 60

  migrate:
    <<: *container
    build:
      context: ../..
      args:
        BUILD_IMAGE: ${BUILD_IMAGE:-rust:1.95-bookworm}
        CARGO_PROFILE_RELEASE_LTO: ${CARGO_PROFILE_RELEASE_LTO:-thin}
        RUNTIME_IMAGE: ${RUNTIME_IMAGE:-debian:bookworm-slim}
    command: [migrate]
    environment: *stores
    depends_on:
      nats: { condition: service_healthy }
      postgres: { condition: service_healthy }

  gateway:
    <<: *service
    command: [serve, gateway]
    ports: ["127.0.0.1:${PRAXA_PORT:-7420}:7420"]
    stop_grace_period: 15s
    env_file: [{ path: people.env, required: false }]
    environment:
      <<: [*common, *model]
      PRAXA_OPERATOR_TOKEN: ${PRAXA_OPERATOR_TOKEN:-}
      PRAXA_APPROVAL_URL: http://approval:7420
      PRAXA_BILLING_URL: http://billing:7420
      PRAXA_COLLECTOR_URL: http://collector:7420
      PRAXA_SCHEDULER_URL: http://scheduler:7420
      PRAXA_WEBHOOK_DISPATCHER_URL: http://webhook-dispatcher:7420

  scheduler:
    <<: *service
    command: [serve, scheduler]
    # It waits for writes in flight, so this must be above the longest tool timeout.
    stop_grace_period: 90s
    extra_hosts: ["host.docker.internal:host-gateway"]
    # The variables that the *_env settings of praxa.toml name.
    env_file: [{ path: scheduler.env, required: false }]
    environment:
      <<: [*common, *model]
      PRAXA_MASTER_KEYS: ${PRAXA_MASTER_KEYS:-}
      PRAXA_APPROVAL_URL: http://approval:7420

  approval:
    <<: *service
    command: [serve, approval]

  billing:
    <<: *service
    command: [serve, billing]
    environment:
      <<: *common
      PRAXA_SIGNING_KEYS: ${PRAXA_SIGNING_KEYS:-}

  webhook-dispatcher:
    <<: *service
    command: [serve, webhook-dispatcher]
    env_file: [{ path: people.env, required: false }]
    extra_hosts: ["host.docker.internal:host-gateway"]
    environment:
      <<: *common
      PRAXA_MASTER_KEYS: ${PRAXA_MASTER_KEYS:-}

  collector:
    <<: *service
    command: [serve, collector]

  jaeger:
    profiles: [observe]
    image: ${JAEGER_IMAGE:-jaegertracing/all-in-one:1.65.0}
    restart: unless-stopped
    ports: ["127.0.0.1:16686:16686"]
    environment:
      COLLECTOR_OTLP_GRPC_HOST_PORT: 0.0.0.0:4317

  prometheus:
    profiles: [observe]
    image: ${PROMETHEUS_IMAGE:-prom/prometheus:v2.55.1}
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/praxa/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro

volumes:
  nats:
  postgres:
