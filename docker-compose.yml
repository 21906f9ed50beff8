# docker compose up                                    the CPU server, Prometheus and Grafana
# docker compose --profile gpu up sut-gpu grafana      the same, with the GPU server
#
# The default models need up to 3.5 GB of memory. The first start downloads 1.1 GB into the volume
# `cache`, and the log shows its progress.
#
# SUT_MODELS takes Hugging Face ids, and folders in ./models by name:
# SUT_MODELS="google-t5/t5-base my-model" docker compose up
#
# BAKE_MODELS puts Hugging Face models in the image, which then needs no network. For the default
# ones: BAKE_MODELS=en-de-cascade docker compose up --build. See docs/docker.md.

x-build: &build
  context: .
  args: [BASE_IMAGE, BAKE_MODELS, HF_ENDPOINT]

x-server: &server
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  # Each is passed on from your shell or .env. An unset one is removed from the image's own
  # environment, so the host, port and device are not listed.
  environment: [
    SUT_CONFIG, SUT_LATENCY_GOAL_MS, SUT_MAX_LOADED_MODELS, SUT_DRAFTS,
    SUT_MODELS, SUT_API_KEYS, SUT_HALTING_THRESHOLD, SUT_PRESET, SUT_MIN_HALTING_THRESHOLD,
    SUT_BACKEND, SUT_DTYPE, SUT_THREADS, SUT_MAX_BATCH, SUT_CACHE_TOKENS, SUT_CACHE_BYTES,
    SUT_INPUT_BUDGET, SUT_CUDA_GRAPHS, SUT_MAX_BODY_BYTES, SUT_MAX_UPLOAD_BYTES,
    SUT_MAX_JSON_DEPTH, SUT_MAX_TEXTS,
    SUT_MAX_CHARACTERS, SUT_MAX_SEGMENTS, SUT_MAX_BEAM_SIZE, SUT_MAX_OUTPUT_TOKENS,
    SUT_MAX_HALTING_THRESHOLD, SUT_MAX_QUEUE, SUT_REQUEST_TIMEOUT, SUT_CLIENT_TIMEOUT,
    SUT_HANG_TIMEOUT, SUT_GRACE_PERIOD, SUT_API_KEYS_FILE, SUT_CORS_ORIGINS, SUT_LOG_LEVEL,
    SUT_LOG_FORMAT, SUT_MAX_REPLY_BYTES, SUT_INSTRUCTION_SET, HF_TOKEN, HF_ENDPOINT,
    "HF_HUB_OFFLINE=${HF_HUB_OFFLINE:-${BAKE_MODELS:+1}}",
  ]
  volumes:
    - ${SUT_MODELS_DIR:-./models}:/models:ro
    - cache:/home/sut

services:
  sut:
    <<: *server
    image: sut-serve:cpu
    build: {<<: *build, target: cpu}
    ports: ["127.0.0.1:8000:8000"]
    mem_reservation: 3g  # no hard limit, since SUT_MODELS may name larger models

  sut-gpu:
    <<: *server
    profiles: [gpu]
    image: sut-serve:cuda
    build: {<<: *build, target: cuda}
    ports: ["127.0.0.1:8001:8000"]
    networks:
      default:
        aliases: [sut]  # the name that Prometheus looks up
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: 1, capabilities: [gpu]}

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/alerts.yml:/etc/prometheus/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    ports: ["127.0.0.1:3000:3000"]
    environment:  # anyone who reaches the port may look, and nobody may log in
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/provisioning/dashboards/sut-serve.json
    volumes:
      - ./deploy/grafana:/etc/grafana/provisioning:ro

volumes:
  cache:  # Hugging Face downloads and compiled kernels
  prometheus:
